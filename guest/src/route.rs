//! Where a tool stands in an HTTP API.

use serde::{Deserialize, Serialize};

use crate::{Extra, Object, Value};

/// A tool's method and path in each API that its `targets` name. The fields are those of `http` in the
/// policy reference, by the same names. The host checks the path, and that no two routes tie.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the policy reference has them")]
#[non_exhaustive]
pub struct Route {
    pub method: String,
    pub path: String,
    pub query: Vec<String>,
    /// Each field with its header's name.
    pub headers: Vec<(String, String)>,
    pub body: BodyFormat,
    pub also: BodyFormat,
    pub also_post: bool,
    pub whole_body: Option<String>,
    pub slashes: Vec<String>,
    pub as_json: Vec<String>,
    pub repeated: Vec<String>,
    pub commas: Vec<String>,
    /// JSON Pointers to the objects whose keys may be numbers, which a form would read as lists.
    pub maps: Vec<String>,
    pub not_for: Vec<String>,
}

/// How a request's body is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum BodyFormat {
    /// There is none.
    #[default]
    None,
    /// `application/json`
    Json,
    /// `application/x-www-form-urlencoded`
    Form,
}

impl Route {
    /// A route whose arguments, but for those in `path`, are sent as `body`.
    pub fn new(method: &str, path: &str, body: BodyFormat) -> Self {
        Self { method: method.into(), path: path.into(), body, ..Self::default() }
    }

    /// A gate that skips it serves no API, so it is not required.
    pub(crate) fn to_extra(&self, tool: &str) -> Extra {
        let mut headers = Object::default();
        for (field, header) in &self.headers {
            headers.insert(field, text(header));
        }
        let mut route = Object::default();
        route.insert("method", text(&self.method));
        route.insert("path", text(&self.path));
        route.insert("headers", Value::Object(headers));
        route.insert("body", text(self.body.name()));
        route.insert("also", text(self.also.name()));
        route.insert("also_post", Value::Bool(self.also_post));
        route.insert("whole_body", self.whole_body.as_deref().map_or(Value::Null, text));
        for (key, names) in [
            ("query", &self.query),
            ("slashes", &self.slashes),
            ("as_json", &self.as_json),
            ("repeated", &self.repeated),
            ("commas", &self.commas),
            ("maps", &self.maps),
            ("not_for", &self.not_for),
        ] {
            route.insert(key, Value::List(names.iter().map(|name| text(name)).collect()));
        }
        let mut whole = Object::default();
        whole.insert("tool", text(tool));
        whole.insert("http", Value::Object(route));
        Extra { name: "route".into(), value: Value::Object(whole).to_text(), required: false }
    }
}

impl BodyFormat {
    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Json => "json",
            Self::Form => "form",
        }
    }
}

fn text(text: &str) -> Value<'_> {
    Value::String(text.into())
}
