//! A call's arguments, as they came and in their one spelling.

use std::borrow::Cow;

use oncegate_core::arguments::Masked;
use oncegate_core::{Code, Digest, JsonText};
use oncegate_json::Value;

use super::early_exit::{EarlyExit, refuse};
use crate::settings::Limits;

/// Text that is one JSON object within the limits, with no duplicate key.
pub(crate) struct Arguments<'a> {
    pub(super) text: Cow<'a, str>,
    pub(crate) value: Value<'a>,
}

/// A call in its one spelling.
pub(crate) struct Canonical {
    pub(crate) text: JsonText,
    pub(crate) hash: Digest,
    pub(crate) masked: Masked,
}

impl<'a> Arguments<'a> {
    pub(crate) fn check(text: &'a str, limits: &Limits) -> Result<Self, EarlyExit> {
        let arguments = match parse(text, "the arguments are", limits)? {
            Value::String(inner) => {
                let value = parse(&inner, "the string of arguments is", limits)?.into_owned();
                Self { text: inner, value }
            }
            value => Self { text: text.into(), value },
        };
        match arguments.value {
            Value::Object(_) => Ok(arguments),
            Value::Null => Ok(Self { text: "{}".into(), value: Value::Object(Default::default()) }),
            other => {
                let message = format!("the arguments must be a JSON object, not {}", other.kind());
                Err(refuse(Code::InvalidArguments, message))
            }
        }
    }
}

pub(super) fn parse<'t>(
    text: &'t str,
    subject: &str,
    limits: &Limits,
) -> Result<Value<'t>, EarlyExit> {
    let invalid = |fault: String| refuse(Code::InvalidArguments, format!("{subject} {fault}"));
    if text.len() > limits.arguments_bytes {
        let most = limits.arguments_bytes;
        return Err(invalid(format!(
            "larger than the limit of {most} bytes (`limits.arguments_bytes`)"
        )));
    }
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    oncegate_json::parse(text, limits.arguments_depth).map_err(|error| match error.is_too_deep() {
        true => invalid(format!("{} (`limits.arguments_depth`)", error.cause)),
        false => invalid(format!("not strict JSON: {error}")),
    })
}
