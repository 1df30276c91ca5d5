//! JSON-RPC messages. What the proxy does not need to understand stays the very text that it was.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_json::Value;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The stateless revision.
pub(crate) const MODERN: &str = "2026-07-28";
/// The revisions that start with `initialize`, the newest first.
pub(crate) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(crate) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub(crate) const PARSE_ERROR: i32 = -32700;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const METHOD_NOT_FOUND: i32 = -32601;
pub(crate) const INVALID_PARAMS: i32 = -32602;
pub(crate) const INTERNAL_ERROR: i32 = -32603;
pub(crate) const HEADER_MISMATCH: i32 = -32020;
pub(crate) const MISSING_CAPABILITY: i32 = -32021;
pub(crate) const UNSUPPORTED_VERSION: i32 = -32022;
pub(crate) const URL_ELICITATION: i32 = -32042;

/// No more than this is ever held of one message.
pub(crate) const MESSAGE_BYTES_MAX: usize = 64 << 20;
const DEPTH_MAX: usize = 200;
/// Of an object that is kept while a request runs. Each takes far more memory than its text.
pub(crate) const MEMBERS_MAX: usize = 64;

/// A JSON object whose values are not parsed until they are asked for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Object(pub(crate) BTreeMap<String, Box<RawValue>>);

/// A result, or an error object.
pub(crate) type Reply = Result<Object, Object>;

macro_rules! object {
    ($($key:expr => $value:expr),* $(,)?) => {
        Object::default()$(.with($key, &$value))*
    };
}
pub(crate) use object;

impl Object {
    pub(crate) fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(AsRef::as_ref)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    /// Empty if it is absent or no string.
    pub(crate) fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default()
    }

    /// Empty if it is absent or no object.
    pub(crate) fn part(&self, key: &str) -> Self {
        self.get(key).unwrap_or_default()
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// A null removes the member.
    pub(crate) fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::value::to_raw_value(value) {
            Ok(value) if value.get() != "null" => self.0.insert(key.into(), value),
            _ => self.0.remove(key),
        };
        self
    }

    pub(crate) fn only(mut self, keeps: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| keeps(key));
        self
    }

    /// A line end in JSON is always between tokens, so a space can stand for it.
    pub(crate) fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default().replace(['\n', '\r'], " ")
    }

    /// A gateway's own JSON may have an `error` too, and says nothing of what the server did.
    pub(crate) fn is_response(&self) -> bool {
        self.text("jsonrpc") == "2.0"
            && (self.has("result") || self.part("error").get::<i64>("code").is_some())
    }

    /// A response's result or error.
    pub(crate) fn reply(&self) -> Reply {
        match (self.get("error"), self.get("result")) {
            (Some(error), _) => Err(error),
            (None, Some(result)) => Ok(result),
            (None, None) => Err(error(INTERNAL_ERROR, "the answer holds no result")),
        }
    }
}

pub(crate) fn error(code: i32, message: impl Into<String>) -> Object {
    object! {"code" => code, "message" => message.into()}
}

/// A request, or with no id a notification.
pub(crate) fn request(id: impl Serialize, method: &str, params: &Object) -> Object {
    object! {"jsonrpc" => "2.0", "id" => id, "method" => method, "params" => params}
}

pub(crate) fn response(id: Option<&RawValue>, reply: &Reply) -> Object {
    let mut response = object! {"jsonrpc" => "2.0", "result" => reply.as_ref().ok(), "error" => reply.as_ref().err()};
    response.0.insert("id".into(), id.unwrap_or(RawValue::NULL).to_owned());
    response
}

/// The refusal of a message that is too large. Without its id, the client would wait for ever.
pub(crate) fn too_large(start: &[u8], limit: usize) -> Object {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
    }
    let id = serde_json::from_slice::<Envelope<'_>>(start).ok().map(|envelope| envelope.id);
    let why = format!("the message is larger than {limit} bytes (`server.body_bytes`)");
    response(id.filter(|id| id.get().len() <= limit), &Err(error(INVALID_REQUEST, why)))
}

/// Reads a client's message, if no parser could read it another way. The error is the response.
pub(crate) fn read(bytes: &[u8]) -> Result<Object, Object> {
    let text = str::from_utf8(bytes)
        .map_err(|_| response(None, &Err(error(PARSE_ERROR, "the message is not UTF-8"))))?;
    let text = text.trim_start_matches('\u{feff}');
    let message: Object = serde_json::from_str(text).unwrap_or_default();
    let id = message
        .raw("id")
        .filter(|id| id.get().starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit()));
    let refuse = |code, why: String| Err(response(id, &Err(error(code, why))));
    let is_known = |key: &&String| {
        ["jsonrpc", "id", "method", "params", "result", "error"].contains(&key.as_str())
    };
    match oncegate_json::parse(text, DEPTH_MAX) {
        Err(fault) => refuse(
            if message.0.is_empty() { PARSE_ERROR } else { INVALID_REQUEST },
            format!("the message is not strict JSON: {fault}"),
        ),
        Ok(Value::List(_)) => {
            refuse(INVALID_REQUEST, "a batch is refused; send one message at a time".into())
        }
        Ok(ref value) if let Some(key) = twin_key_outside_values(value) => {
            refuse(INVALID_REQUEST, appears_twice(key))
        }
        _ if let Some(key) = message.0.keys().find(|key| !is_known(key)) => {
            refuse(INVALID_REQUEST, format!("JSON-RPC has no member \"{key:.64}\""))
        }
        _ if message.text("jsonrpc") != "2.0" || message.has("id") != id.is_some() => refuse(
            INVALID_REQUEST,
            "this is not a JSON-RPC 2.0 message whose id is a string or a number".into(),
        ),
        _ if message.raw("params").is_some_and(|params| !params.get().starts_with(['{', 'n'])) => {
            refuse(INVALID_PARAMS, "`params` must be an object".into())
        }
        Ok(ref value) if value.get("params").is_some_and(has_too_many_members) => {
            refuse(INVALID_PARAMS, format!("`params` has more than {MEMBERS_MAX} members"))
        }
        _ if message.has("method") == (message.has("result") || message.has("error")) => {
            refuse(INVALID_REQUEST, "a message is either a request or a response".into())
        }
        _ if id.is_none() && !message.text("method").starts_with("notifications/") => {
            refuse(INVALID_REQUEST, "a request needs an id; nothing was done".into())
        }
        _ => Ok(message),
    }
}

fn has_too_many_members(value: &Value<'_>) -> bool {
    value.as_object().is_some_and(|members| members.iter().count() > MEMBERS_MAX)
}

pub(crate) fn appears_twice(key: &str) -> String {
    format!("the key \"{key:.64}\" appears twice, in different letter case")
}

/// A key at any depth that has a twin.
pub(crate) fn twin_key_in(text: &str) -> Option<String> {
    twin_key(&oncegate_json::parse(text, DEPTH_MAX).ok()?, None).map(Into::into)
}

/// Whether the values of a tool's arguments may hold twins depends on the tool.
fn twin_key_outside_values<'v>(message: &'v Value<'_>) -> Option<&'v str> {
    let is_call = message.get("method").and_then(Value::as_str) == Some("tools/call");
    let arguments = message.get("params").and_then(|params| params.get("arguments"));
    twin_key(message, arguments.filter(|_| is_call))
}

/// Some parsers match keys in any case, also through letters such as the long s. The search goes
/// no deeper than the keys of `last`.
fn twin_key<'v>(value: &'v Value<'_>, last: Option<&Value<'_>>) -> Option<&'v str> {
    let is_last = last.is_some_and(|last| std::ptr::addr_eq(last, value));
    match value {
        Value::List(items) => items.iter().find_map(|item| twin_key(item, last)),
        Value::Object(members) => {
            let mut seen = BTreeSet::new();
            for (key, member) in members.iter() {
                if !seen.insert(key.to_uppercase().to_lowercase()) {
                    return Some(key);
                }
                if !is_last && let Some(key) = twin_key(member, last) {
                    return Some(key);
                }
            }
            None
        }
        _ => None,
    }
}
