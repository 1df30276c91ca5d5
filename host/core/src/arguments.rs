//! What the host does with arguments: mask their secrets and compare them.
//! It never respells them; that is the policy module's job.

use std::fmt;
use std::sync::Arc;

use oncegate_json::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// What stands in place of a secret.
pub const MASK: &str = "[secret]";
/// No setting allows deeper arguments.
pub const DEPTH_MAX: usize = 200;
/// Enough to explain a refusal, and a bound on what one can add to the log.
const NAMES_MAX: usize = 32;

/// JSON that is passed on digit for digit. In JSON output it stands as itself, not as a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonText(Arc<str>);

impl JsonText {
    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For the ledger, which gives back the text that it was given.
    #[doc(hidden)]
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<&Value<'_>> for JsonText {
    fn from(value: &Value<'_>) -> Self {
        Self(value.to_text().into())
    }
}

impl fmt::Display for JsonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(|raw| Self(raw.get().into()))
    }
}

/// Arguments with their secrets taken out.
pub struct Masked {
    /// Safe to store and show.
    pub text: JsonText,
    secrets: Vec<String>,
}

impl Masked {
    /// Masks what the JSON Pointers in `secrets` name. `text` is `arguments` already written out,
    /// which is shared where there is nothing to mask.
    pub fn new<'s>(
        mut arguments: Value<'_>,
        secrets: impl IntoIterator<Item = &'s String>,
        text: Option<&JsonText>,
    ) -> Self {
        let mut taken = Vec::new();
        for pointer in secrets {
            let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
            let steps: Vec<_> = pointer.split('/').skip(1).map(unescape).collect();
            mask(&mut arguments, &steps, &mut taken);
        }
        let text = text
            .filter(|_| taken.is_empty())
            .map_or_else(|| JsonText::from(&arguments), Clone::clone);
        Self { text, secrets: taken }
    }

    /// Whether the call held a secret.
    pub fn hides_something(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Whether a module's `text` quotes a secret. Very short ones would match by chance.
    pub fn is_quoted_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| secret.len() >= 4 && text.contains(secret))
    }
}

fn mask(value: &mut Value<'_>, steps: &[String], taken: &mut Vec<String>) {
    match (value, steps) {
        (value, []) => {
            let secret = std::mem::replace(value, Value::String(MASK.into()));
            taken.push(secret.to_plain_text().into());
        }
        (Value::Object(members), [step, rest @ ..]) => {
            members.get_mut(step).into_iter().for_each(|member| mask(member, rest, taken));
        }
        (Value::List(items), [step, rest @ ..]) => {
            let index = step.parse().ok();
            let chosen =
                items.iter_mut().enumerate().filter(|(i, _)| step == "*" || index == Some(*i));
            chosen.for_each(|(_, item)| mask(item, rest, taken));
        }
        _ => {}
    }
}

/// The top-level keys of arguments that never reached canonical form. Deeper keys may be data.
pub fn field_names(arguments: &Value<'_>) -> Vec<String> {
    let members = arguments.as_object().into_iter().flat_map(|members| members.iter());
    members.take(NAMES_MAX).map(|(name, _)| format!("{name:.64}")).collect()
}

/// Where two masked calls with different hashes differ. If nothing visible does, a secret does.
pub fn differing_fields(approved: &JsonText, shown: &JsonText) -> Vec<String> {
    let [Ok(approved), Ok(shown)] =
        [approved, shown].map(|t| oncegate_json::parse_in_order(&t.0, DEPTH_MAX))
    else {
        return Vec::new();
    };
    let mut names = Vec::new();
    compare(Some(&approved), Some(&shown), "", approved == shown, &mut names);
    names
}

fn compare(
    a: Option<&Value<'_>>,
    b: Option<&Value<'_>>,
    path: &str,
    blame_secrets: bool,
    names: &mut Vec<String>,
) {
    match (a, b) {
        _ if names.len() == NAMES_MAX => {}
        (Some(Value::Object(a)), Some(Value::Object(b))) => {
            let shared_in_a = a.iter().map(|(key, _)| key).filter(|key| b.get(key).is_some());
            let shared_in_b = b.iter().map(|(key, _)| key).filter(|key| a.get(key).is_some());
            if shared_in_a.ne(shared_in_b) {
                return names.push(path.into());
            }
            for (key, _) in a.iter().chain(b.iter().filter(|(key, _)| a.get(key).is_none())) {
                let path = format!("{path}{}{key:.64}", if path.is_empty() { "" } else { "." });
                compare(a.get(key), b.get(key), &path, blame_secrets, names);
            }
        }
        (Some(Value::List(a)), Some(Value::List(b))) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                compare(Some(a), Some(b), &format!("{path}[{index}]"), blame_secrets, names);
            }
        }
        _ if a != b || blame_secrets && a.and_then(Value::as_str) == Some(MASK) => {
            names.push(path.into());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str, secrets: &[&str]) -> Masked {
        let secrets: Vec<String> = secrets.iter().map(|&pointer| pointer.into()).collect();
        Masked::new(oncegate_json::parse_in_order(text, 9).unwrap(), &secrets, None)
    }

    #[test]
    fn masks_through_lists_and_escaped_names() {
        let call =
            masked(r#"{"a/b":1234,"c":[{"d":"x","e":"y"},{"e":"z"}]}"#, &["/a~1b", "/c/*/d"]);
        assert_eq!(
            call.text.as_str(),
            r#"{"a/b":"[secret]","c":[{"d":"[secret]","e":"y"},{"e":"z"}]}"#
        );
        assert!(call.is_quoted_in("pin 1234") && !call.is_quoted_in("x"));
    }

    #[test]
    fn names_changed_added_and_removed_fields_or_else_the_secrets() {
        let differing = |a, b| differing_fields(&masked(a, &["/s"]).text, &masked(b, &["/s"]).text);
        let approved = r#"{"a":1,"b":{"c":[1,2]},"gone":0,"s":1}"#;
        assert_eq!(
            differing(approved, r#"{"a":1,"b":{"c":[1,3]},"new":0,"s":1}"#),
            ["b.c[1]", "gone", "new"]
        );
        assert_eq!(differing(approved, r#"{"a":1,"b":{"c":[1,2]},"gone":0,"s":2}"#), ["s"]);
        assert_eq!(
            differing(r#"{"b":{"y":1,"x":1},"s":1}"#, r#"{"b":{"x":1,"y":1},"s":1}"#),
            ["b"]
        );
    }
}
