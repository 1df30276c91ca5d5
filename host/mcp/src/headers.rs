//! The HTTP headers that repeat parts of a request's body, for whatever routes it on the way.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;

use crate::message::{HEADER_MISMATCH, META_VERSION, Object, error};

pub(crate) const SESSION: &str = "mcp-session-id";
pub(crate) const VERSION: &str = "mcp-protocol-version";
const ENCODED: [&str; 2] = ["=?base64?", "?="];

/// Each header's name, and the value that the body gives it, if any.
pub(crate) type Mirrored = Vec<(String, Option<String>)>;

pub(crate) fn of_request(method: &str, params: &Object) -> Mirrored {
    let name = match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    };
    let version =
        params.part("_meta").get(META_VERSION).map(|version| (VERSION.into(), Some(version)));
    [("mcp-method".into(), Some(method.into())), ("mcp-name".into(), name)]
        .into_iter()
        .chain(version)
        .collect()
}

/// For the properties that a tool's schema marks with `x-mcp-header`.
pub(crate) fn of_arguments(schema: &Object, arguments: &Object) -> Mirrored {
    let mut headers = Vec::new();
    let properties = schema
        .get::<Object>("properties")
        .filter(|_| schema.raw("properties").is_some_and(|p| p.get().contains("x-mcp-header")));
    for name in properties.iter().flat_map(|properties| properties.0.keys()) {
        let property = schema.part("properties").part(name);
        if let Some(header) = property.get::<String>("x-mcp-header") {
            let scalar =
                arguments.raw(name).map(|value| value.get().into()).filter(|value| value != "null");
            headers.push((
                format!("mcp-param-{}", header.to_lowercase()),
                arguments.get(name).or(scalar),
            ));
        }
        headers.extend(of_arguments(&property, &arguments.part(name)));
    }
    headers
}

/// With `required`, a header may not be left out either.
pub(crate) fn check(
    headers: &HeaderMap,
    mirrored: &Mirrored,
    required: bool,
) -> Result<(), Object> {
    for (name, expected) in mirrored {
        let sent: Vec<_> =
            headers.get_all(name).iter().map(|value| decode(value.to_str().ok()?)).collect();
        let agrees = match (&sent[..], expected) {
            ([], _) => expected.is_none() || !required,
            ([Some(sent)], Some(expected)) => sent == expected,
            _ => false,
        };
        if !agrees {
            return Err(error(
                HEADER_MISMATCH,
                format!("the header {name} is missing, or disagrees with the body"),
            ));
        }
    }
    Ok(())
}

pub(crate) fn encode(value: &str) -> String {
    let is_plain = value.bytes().all(|b| (b' '..=b'~').contains(&b))
        && value.trim() == value
        && !value.starts_with(ENCODED[0]);
    if is_plain {
        value.into()
    } else {
        [ENCODED[0], &BASE64_STANDARD.encode(value), ENCODED[1]].concat()
    }
}

fn decode(value: &str) -> Option<String> {
    match value.strip_prefix(ENCODED[0]).and_then(|rest| rest.strip_suffix(ENCODED[1])) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.into()),
    }
}
