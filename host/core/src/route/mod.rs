//! Where a tool stands in an HTTP API, and which tool a request is for.

mod table;
mod template;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use table::{RouteFault, RouteMatch, Routes};

/// One tool's method and path, and the part of a request that carries each of its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// In capitals.
    pub method: String,
    /// With `{NAME}` for each argument in it.
    pub path: String,
    /// The arguments in the query.
    pub query: Vec<String>,
    /// For each argument in a header, that header's name.
    pub headers: BTreeMap<String, String>,
    /// How all other arguments are sent.
    pub body: BodyFormat,
    /// Another format in which an SDK may send them to the gate.
    pub also: BodyFormat,
    /// An SDK may send a POST instead.
    pub also_post: bool,
    /// The argument that is the whole JSON body.
    pub whole_body: Option<String>,
    /// The argument in the path that may hold slashes, if any.
    pub slashes: Vec<String>,
    /// In a form or a query, the arguments that are JSON text.
    pub as_json: Vec<String>,
    /// There, the lists that are written `id=1&id=2`.
    pub repeated: Vec<String>,
    /// There, the lists that are written `id=1,2`.
    pub commas: Vec<String>,
    /// JSON Pointers to the objects whose keys may be numbers, which a form would read as lists.
    pub maps: Vec<String>,
    /// Paths that `path` would take, and that belong to other operations.
    pub not_for: Vec<String>,
}

/// How a request's body is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BodyFormat {
    /// There is none.
    #[default]
    None,
    /// `application/json`
    Json,
    /// `application/x-www-form-urlencoded`
    Form,
}
