//! A canonical value, with each way in which a tool could read it.

use std::cell::OnceCell;

use super::{Test, globs, urls};
use crate::field::{Kind, fold, windows};
use crate::{Decimal, Value};

/// A value that is held against lists. Each reading is worked out once, and only if it is needed.
pub(in crate::field) struct Candidate<'c> {
    kind: &'c Kind,
    value: &'c Value<'c>,
    /// Its letter case cannot make it another value.
    any_case: bool,
    json: OnceCell<String>,
    loose: OnceCell<String>,
    readings: OnceCell<Vec<String>>,
    url: OnceCell<Option<urls::Readings>>,
}

impl<'c> Candidate<'c> {
    pub(in crate::field) fn new(kind: &'c Kind, value: &'c Value<'c>) -> Self {
        let any_case = match kind {
            Kind::Path { .. } => value.as_str().is_some_and(windows::has_drive),
            _ => matches!(kind, Kind::Email { .. }),
        };
        Self {
            kind,
            value,
            any_case,
            json: OnceCell::new(),
            loose: OnceCell::new(),
            readings: OnceCell::new(),
            url: OnceCell::new(),
        }
    }

    pub(super) fn in_any_case(self) -> Self {
        Self { any_case: true, ..self }
    }

    pub(super) fn passes(&self, test: &Test, stops: bool) -> bool {
        let is_path = matches!(self.kind, Kind::Path { .. });
        match test {
            Test::Exact(json) => json == self.json(),
            Test::Loose(text) => text == self.loose(),
            Test::Amount(amount) => Decimal::from_value(self.value).as_ref() == Ok(amount),
            Test::Glob(glob) if stops => globs::matches_any(glob, self.readings(), is_path),
            Test::Glob(glob) => {
                let text = self.text();
                // A token such as `docs/../keys` is not within `docs/*` to a tool that opens it.
                let climbs = !is_path && text.split(['/', '\\']).any(|step| step == "..");
                let is_listed = |text: &str| {
                    let on_any_drive = windows::without_drive(text).filter(|_| is_path);
                    [Some(text), on_any_drive]
                        .iter()
                        .flatten()
                        .any(|text| globs::lets_through(glob, text, is_path, self.any_case))
                };
                // To Windows, `run.sh:a.md` is a stream of `run.sh`, so that must be listed too.
                let names_stream = self.may_be_stream() && !last_name(glob).contains(':');
                let stream = last_name(text).find(':').and_then(|at| last_name(text).get(at..));
                let file =
                    stream.filter(|_| names_stream).and_then(|stream| text.strip_suffix(stream));
                !climbs && is_listed(text) && file.is_none_or(is_listed)
            }
            Test::Url(pattern) => (self.url.get_or_init(|| urls::Readings::of(self.text())))
                .as_ref()
                .is_some_and(|url| pattern.matches(url, stops, self.any_case)),
        }
    }

    pub(super) fn may_be_stream(&self) -> bool {
        matches!(self.kind, Kind::Path { .. }) && last_name(self.text()).contains(':')
    }

    /// With sorted keys, since the tables of a policy have no order.
    pub(super) fn json(&self) -> &str {
        self.json.get_or_init(|| match self.value {
            Value::List(_) | Value::Object(_) => {
                let mut sorted = self.value.clone();
                sort_keys(&mut sorted);
                sorted.to_text()
            }
            single => single.to_text(),
        })
    }

    /// Many tools trim text, or read a run of spaces as one.
    pub(super) fn loose(&self) -> &str {
        self.loose.get_or_init(|| {
            let text = self.value.as_str().unwrap_or_else(|| self.json());
            let words = Vec::from_iter(text.split_whitespace().map(fold::loose));
            words.join(" ").trim().into()
        })
    }

    pub(super) fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }

    fn readings(&self) -> &[String] {
        self.readings.get_or_init(|| {
            let loose = fold::loose(self.text());
            let further = match self.kind {
                Kind::Path { .. } => opened_files(&loose),
                Kind::Email { .. } => mailboxes(&loose),
                _ => Vec::new(),
            };
            let mut readings = vec![fold::caseless(self.text()), loose];
            readings.extend(further);
            readings.dedup();
            readings
        })
    }
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// An entry that starts with a slash is about every drive.
fn opened_files(path: &str) -> Vec<String> {
    let path = windows::without_drive(path).unwrap_or(path);
    vec![path.into(), Vec::from_iter(path.split('/').map(windows::opened_name)).join("/")]
}

/// Mail to `ceo+news@` reaches `ceo@`, and Gmail also ignores dots.
fn mailboxes(address: &str) -> Vec<String> {
    let Some((local, domain)) = address.rsplit_once('@') else { return Vec::new() };
    let untagged = local.split_once('+').map_or(local, |(name, _)| name);
    let mut mailboxes = vec![format!("{untagged}@{domain}")];
    mailboxes.extend(gmail_account(&format!("{untagged}@{domain}")));
    mailboxes
}

/// The one spelling of an address at Gmail.
pub(super) fn gmail_account(address: &str) -> Option<String> {
    let local = address.strip_suffix("@gmail.com").or(address.strip_suffix("@googlemail.com"))?;
    Some(format!("{}@gmail.com", local.replace('.', "")))
}

fn sort_keys(value: &mut Value<'_>) {
    match value {
        Value::List(items) => items.iter_mut().for_each(sort_keys),
        Value::Object(members) => {
            members.sort();
            members.iter_mut().for_each(|(_, member)| sort_keys(member));
        }
        _ => {}
    }
}
