//! Lists of values, globs, patterns and host names that a canonical value is held against.

use serde::{Deserialize, Serialize};

use super::{Field, Kind, spelling};
use crate::{Decimal, Value};

/// One entry of `one_of`, `none_of` or `ask_unless`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matcher(Entry);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Entry {
    /// Canonical JSON.
    Exact(String),
    /// In lower case.
    Glob(String),
    /// Money compares by value, since its spelling depends on the call's currency.
    Amount(Decimal),
    Either(Box<[Matcher; 2]>),
}

impl Matcher {
    /// An entry that lets a value of `field` through. A plain value must match in letter case too.
    pub fn allowing(field: &Field, mut entry: Value<'_>) -> Result<Self, String> {
        match (&field.kind, &entry) {
            (Kind::Money(_), Value::Number(_) | Value::String(_)) => {
                let amount = Decimal::from_value(&entry).map_err(|e| format!("this value {e}"))?;
                return Ok(Self(Entry::Amount(amount)));
            }
            (kind, Value::String(text)) if takes_globs(kind) && text.contains(['*', '?', '[']) => {
                return match kind {
                    Kind::Path { base: Some(base), .. }
                        if !text.starts_with(['/', '~']) && !text.starts_with("**/") =>
                    {
                        Self::glob(kind, &format!("{}/{text}", glob::Pattern::escape(base)))
                    }
                    _ => Self::glob(kind, text),
                };
            }
            _ => {}
        }
        let canonical = field.canonicalize("value", &mut entry);
        canonical.map_err(|refusal| refusal.message.replacen("`value`", "this value", 1))?;
        Ok(Self(Entry::Exact(entry.to_text())))
    }

    /// An entry that stops a value of `field`. A token, address or path is stopped in any letter
    /// case, and a bare file name in any folder.
    pub fn refusing(field: &Field, entry: Value<'_>) -> Result<Self, String> {
        match (&field.kind, &entry) {
            // A folder may really be named `[id]`, so both readings are stopped.
            (kind @ Kind::Path { .. }, Value::String(text)) if text.contains('[') => {
                let literal = text.replace('[', "[[]");
                Ok(Self(Entry::Either(Box::new([
                    Self::glob(kind, text)?,
                    Self::glob(kind, &literal)?,
                ]))))
            }
            (kind @ Kind::Path { .. }, Value::String(text)) => Self::glob(kind, text),
            (kind, Value::String(_)) if takes_globs(kind) => {
                Ok(match Self::allowing(field, entry)?.0 {
                    Entry::Exact(json) => {
                        let value = oncegate_json::parse(&json, 0).map_err(|e| e.to_string())?;
                        Self::glob(kind, &glob::Pattern::escape(&value.to_plain_text()))?
                    }
                    glob => Self(glob),
                })
            }
            _ => Self::allowing(field, entry),
        }
    }

    fn glob(kind: &Kind, text: &str) -> Result<Self, String> {
        let glob = match kind {
            Kind::Path { .. } if text.starts_with("~/") => {
                return Err(
                    "the gate does not expand `~`; write the whole path, or start with `**/`"
                        .into(),
                );
            }
            Kind::Path { .. } if text.starts_with('/') => spelling::path(text, None),
            // Canonical paths are absolute, so a relative glob would never match.
            Kind::Path { .. } => spelling::path(text, Some("/")).map(|path| format!("**{path}")),
            Kind::Email { .. } => Ok(match text.trim().rsplit_once('@') {
                Some((local, domain)) if let Ok(domain) = host_pattern(domain) => {
                    format!("{local}@{domain}")
                }
                _ => text.trim().into(),
            }),
            _ => Ok(text.trim().into()),
        };
        let glob = glob.map_err(|cause| format!("this glob {cause}"))?.to_lowercase();
        glob::Pattern::new(&glob).map_err(|error| format!("this is not a glob: {}", error.msg))?;
        Ok(Self(Entry::Glob(glob)))
    }

    /// The entry as a message shows it.
    pub(super) fn text(&self) -> &str {
        match &self.0 {
            Entry::Exact(text) | Entry::Glob(text) => text,
            Entry::Amount(amount) => amount.as_str(),
            Entry::Either(readings) => readings.first().map_or("", Self::text),
        }
    }
}

fn takes_globs(kind: &Kind) -> bool {
    matches!(kind, Kind::Token { .. } | Kind::Email { .. } | Kind::Path { .. })
}

pub(super) fn any_matches(matchers: &[Matcher], kind: &Kind, value: &Value<'_>) -> bool {
    if matchers.is_empty() {
        return false;
    }
    let json = value.to_text();
    let lower = value.as_str().map(str::to_lowercase);
    let is_path = matches!(kind, Kind::Path { .. });
    let options = glob::MatchOptions { require_literal_separator: is_path, ..Default::default() };
    matchers.iter().any(|Matcher(entry)| match entry {
        Entry::Exact(exact) => *exact == json,
        Entry::Either(readings) => any_matches(&**readings, kind, value),
        Entry::Amount(amount) => Decimal::from_value(value).is_ok_and(|value| value == *amount),
        Entry::Glob(glob) => lower.as_ref().is_some_and(|text| {
            // `dir/**` covers the folder itself, which could otherwise be listed or moved.
            let folder = glob.strip_suffix("/**").filter(|_| is_path);
            [Some(glob.as_str()), folder].into_iter().flatten().any(|glob| {
                glob::Pattern::new(glob).is_ok_and(|glob| glob.matches_with(text, options))
            })
        }),
    })
}

/// Says what is wrong with a token's `pattern`, if anything.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    // Alone first: `a)|(b` would escape the anchors.
    let checked = regex_lite::Regex::new(pattern).and_then(|_| whole_match(pattern));
    checked.map(drop).map_err(|error| error.to_string())
}

pub(super) fn whole_match(pattern: &str) -> Result<regex_lite::Regex, regex_lite::Error> {
    regex_lite::Regex::new(&format!(r"\A(?:{pattern})\z"))
}

/// The canonical form of an entry of `hosts` or `domains`: a name or address, perhaps after `*.`
/// and before `:port`.
pub fn host_pattern(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (wildcard, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    let (name, port) = match rest.rsplit_once(':') {
        Some((name, port)) if let Ok(port) = port.parse::<u16>() => (name, format!(":{port}")),
        _ => (rest, String::new()),
    };
    let name = match url::Host::parse(name) {
        Ok(url::Host::Domain(_)) | Err(_) => spelling::domain(name),
        Ok(address) => wildcard.is_empty().then(|| address.to_string()),
    };
    let name = name.ok_or("this is not a host name such as `example.com` or `*.example.com`")?;
    Ok(format!("{wildcard}{name}{port}"))
}

pub(super) fn host_matches(patterns: &[String], host: &str, port: Option<u16>) -> bool {
    let with_port = port.map(|port| format!("{host}:{port}"));
    patterns.iter().any(|pattern| {
        [Some(host), with_port.as_deref()].into_iter().flatten().any(|host| {
            match pattern.strip_prefix('*') {
                Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
                None => host == pattern,
            }
        })
    })
}
