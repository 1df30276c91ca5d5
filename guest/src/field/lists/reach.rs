//! Finds an entry that no call can match, because the field's other options refuse it first.

use super::{Matcher, Test, globs};
use crate::field::matching::host_matches;
use crate::field::{Currency, Field, Kind, bounds, fold, windows};
use crate::module::DEPTH_MAX;
use crate::{Decimal, Diagnostic, Value};

pub(super) fn why_never(field: &Field, matcher: &Matcher) -> Option<Diagnostic> {
    let causes = matcher.tests.iter().map(|test| why_unreachable(field, test));
    let cause = causes.collect::<Option<Vec<_>>>()?.into_iter().next()?;
    let warning = Diagnostic::new(format!("this entry can never apply: {cause}"));
    Some(match field.kind {
        Kind::Path { .. } => {
            warning.help("a leading `/` is the root of the disk; write the whole path, or `**/`")
        }
        _ => warning.help("correct the entry, or the option that refuses it"),
    })
}

fn why_unreachable(field: &Field, test: &Test) -> Option<String> {
    match (test, &field.kind) {
        (Test::Exact(json), _) => refusal(field, &oncegate_json::parse(json, DEPTH_MAX).ok()?),
        (Test::Amount(amount), Kind::Money(money)) => {
            let Currency::Fixed(_) = money.currency else { return None };
            let mut value = Value::from(amount.clone());
            match field.canonicalize("it", &mut value) {
                Err(refusal) => Some(refusal.message.replacen("`it`", "it", 1)),
                Ok(()) if Decimal::from_value(&value).as_ref() != Ok(amount) => {
                    Some("it has more decimals than the amount".into())
                }
                Ok(()) => refusal(field, &value),
            }
        }
        (Test::Glob(glob), Kind::Path { under: Some(folders), .. }) => {
            let reaches = folders.iter().any(|folder| {
                reaches_into(glob, folder)
                    || windows::without_drive(folder).is_some_and(|rest| reaches_into(glob, rest))
            });
            (!reaches).then(|| "it is outside the folders of `under`".into())
        }
        (Test::Glob(glob), Kind::Email { domains: Some(domains) }) => {
            let (_, domain) = glob.rsplit_once('@')?;
            is_outside(domains, domain).then(|| "its domain is not in `domains`".into())
        }
        (Test::Url(pattern), Kind::Url { hosts: Some(hosts), .. }) => {
            is_outside(hosts, &pattern.host).then(|| "its host is not in `hosts`".into())
        }
        _ => None,
    }
}

fn refusal(field: &Field, value: &Value<'_>) -> Option<String> {
    let refusal = bounds::evaluate_alone(field, "it", value).err()?;
    Some(refusal.message.replacen("`it`", "it", 1))
}

fn reaches_into(glob: &str, folder: &str) -> bool {
    let mut steps = glob.split('/').filter(|step| !step.is_empty());
    for name in folder.split('/').filter(|name| !name.is_empty()) {
        match steps.next() {
            Some("**") => return true,
            Some(step) if globs::matches(step, &fold::caseless(name), true) => {}
            _ => return false,
        }
    }
    true
}

fn is_outside(hosts: &[String], host: &str) -> bool {
    let names = hosts.iter().map(|host| match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name.to_owned(),
        _ => host.clone(),
    });
    !globs::has_wildcard(host) && !host_matches(&Vec::from_iter(names), host, None)
}
