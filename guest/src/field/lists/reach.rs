//! Finds an entry that no call can match, because the field's other options refuse it first.

use super::{Doubt, Matcher, Test, globs};
use crate::field::matching::names_host;
use crate::field::{Currency, Field, Kind, fold, paths, windows};
use crate::{DEPTH_MAX, Decimal, Diagnostic, Value};

pub(super) fn why_never(field: &Field, matcher: &Matcher) -> Option<Doubt> {
    let causes = matcher.tests.iter().map(|test| why_unreachable(field, test));
    let cause = causes.collect::<Option<Vec<_>>>()?.into_iter().next()?;
    let diagnostic = Diagnostic::new(format!("this entry can never apply: {cause}"));
    Some(match field.kind {
        // `/secrets` was most likely meant for the project's own folder of that name.
        Kind::Path { .. } => Doubt {
            diagnostic: diagnostic
                .help("a leading `/` is the root of the disk; write the whole path, or `**/`"),
            lets_through: matcher.stops,
        },
        _ => Doubt {
            diagnostic: diagnostic.help("correct the entry, or the option that refuses it"),
            lets_through: false,
        },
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
            let glob = &fold::caseless(glob);
            let reaches = folders.iter().any(|folder| {
                // A folder above the open ones is refused as it is, and that is all that it can mean.
                paths::is_under(&fold::caseless(folder), glob)
                    || reaches_into(glob, folder)
                    || windows::without_drive(folder).is_some_and(|rest| reaches_into(glob, rest))
            });
            (!reaches).then(|| "it is outside the folders of `under`".into())
        }
        (Test::Glob(glob), Kind::Email { domains: Some(domains) }) => {
            let (_, domain) = glob.rsplit_once('@')?;
            is_outside(domains, &fold::caseless(domain))
                .then(|| "its domain is not in `domains`".into())
        }
        (Test::Url(pattern), Kind::Url { hosts: Some(hosts), .. }) => {
            is_outside(hosts, &pattern.host).then(|| "its host is not in `hosts`".into())
        }
        _ => None,
    }
}

fn refusal(field: &Field, value: &Value<'_>) -> Option<String> {
    let refusal = field.judge("it", value).err()?;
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
    !globs::has_wildcard(host) && !names_host(hosts, host)
}
