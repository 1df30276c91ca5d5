//! The OpenAPI document, made from the table of operations and the types that they take and give.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::Method;
use oncegate::Decision;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Value, json};

use crate::operations::each_operation;
use crate::problem::{PROBLEM_MEDIA_TYPE, Problem};
use crate::route::{CallOperation, Kind, Operation, Visitor, WAIT_SECONDS_MAX};

const JSON: &str = "application/json";
const PROBLEMS: [(u16, &str); 11] = [
    (400, "The request is malformed"),
    (401, "There is no credential, or it does not hold"),
    (403, "The credential may not do this"),
    (404, "There is no such thing, or it is not the caller's"),
    (408, "The body took too long"),
    (409, "The operation does not fit the state"),
    (413, "The body is too large"),
    (422, "The request is well formed, but a value cannot be used"),
    (429, "The credential has too many requests"),
    (431, "The headers are too large"),
    (503, "The gate is overloaded, or its ledger or signer has failed"),
];
const PUBLIC: [[&str; 3]; 5] = [
    ["/.well-known/jwks.json", "The public keys that verify tokens", JSON],
    ["/openapi.json", "This document", JSON],
    ["/metrics", "Prometheus metrics", "application/openmetrics-text"],
    ["/healthz", "Whether the process answers", JSON],
    ["/readyz", "Whether the ledger answers and the active policy loads", JSON],
];

struct Document {
    outputs: SchemaGenerator,
    paths: BTreeMap<&'static str, BTreeMap<String, Value>>,
}

/// The OpenAPI 3.1 document of the API.
pub fn document() -> &'static Value {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(build);
    &DOCUMENT
}

fn build() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|s| s.definitions_path = "/components/schemas".into());
    let mut document =
        Document { outputs: settings.for_serialize().into_generator(), paths: BTreeMap::new() };
    each_operation(&mut document);
    let problem = document.outputs.subschema_for::<Problem>();
    for [path, summary, media_type] in PUBLIC {
        let responses = json!({
            "200": {"description": summary, "content": {media_type: {}}},
            "503": {"description": "Not now", "content": {PROBLEM_MEDIA_TYPE: {"schema": problem}}},
        });
        let get = json!({"summary": summary, "security": [], "responses": responses});
        document.paths.insert(path, [("get".into(), get)].into());
    }
    let content = json!({PROBLEM_MEDIA_TYPE: {"schema": problem}});
    let problem = |(status, text)| (status, json!({"description": text, "content": content}));
    let problems = BTreeMap::from(PROBLEMS.map(problem));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Oncegate", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"bearer": []}],
        "paths": document.paths,
        "components": {
            "responses": problems,
            "schemas": document.outputs.take_definitions(true),
            "securitySchemes": {"bearer": {
                "type": "http", "scheme": "bearer", "description": "An API key, or an identity provider's JWT",
            }},
        },
    })
}

impl Visitor for Document {
    fn call<O: CallOperation>(&mut self) {
        self.add::<O>(None);
    }

    fn waiting<O: Operation<Output = Decision>>(&mut self) {
        let description =
            format!("Seconds to wait for an answer, of which {WAIT_SECONDS_MAX} are granted");
        let schema = json!({"type": "integer", "minimum": 0, "maximum": u32::MAX});
        let wait =
            json!({"name": "wait", "in": "query", "description": description, "schema": schema});
        self.add::<O>(Some(wait));
    }

    fn other<O: Operation>(&mut self) {
        self.add::<O>(None);
    }
}

impl Document {
    fn add<O: Operation>(&mut self, extra_parameter: Option<Value>) {
        let route = O::ROUTE;
        let (output, problem) =
            (self.outputs.subschema_for::<O::Output>(), self.outputs.subschema_for::<Problem>());
        let mut responses = BTreeMap::new();
        let mut respond = |status: u16, description, media_type, schema: &schemars::Schema| {
            let (_, content) = responses.entry(status).or_insert((description, BTreeMap::new()));
            content.insert(media_type, json!({"schema": schema}));
        };
        if let Kind::Decision { pending } = route.kind {
            respond(200, "Allow", JSON, &output);
            respond(403, "Not allowed, or the credential may not ask", JSON, &output);
            respond(pending.as_u16(), "Pending", JSON, &output);
            respond(503, "`UNAVAILABLE`", JSON, &output);
            respond(403, "", PROBLEM_MEDIA_TYPE, &problem);
            respond(503, "", PROBLEM_MEDIA_TYPE, &problem);
        } else {
            respond(200, "Done", JSON, &output);
        }
        let mut responses: BTreeMap<_, _> = (responses.into_iter())
            .map(|(status, (description, content))| {
                (status, json!({"description": description, "content": content}))
            })
            .collect();

        for (status, _) in PROBLEMS {
            let shared = json!({"$ref": format!("#/components/responses/{status}")});
            responses.entry(status).or_insert(shared);
        }
        let inline = SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = true);
        let mut input = inline.into_generator().subschema_for::<O::Input>();
        RecursiveTransform(state_maximum).transform(&mut input);
        let mut parameters = Vec::new();
        if route.path.contains("{id}") {
            let schema = json!({"type": "string", "minLength": 1});
            parameters
                .push(json!({"name": "id", "in": "path", "required": true, "schema": schema}));
        }
        parameters.extend(extra_parameter);
        let mut operation = BTreeMap::from([
            ("operationId", json!(route.name)),
            ("summary", json!(route.summary.trim())),
            ("x-roles", json!(route.roles)),
            ("responses", json!(responses)),
        ]);
        if route.method == Method::GET {
            let mut members = Vec::from_iter(
                input.get("properties").and_then(Value::as_object).into_iter().flatten(),
            );
            // A generated client takes them by position, so later ones come last.
            members.sort_by_key(|(name, _)| ["approver", "task", "text"].contains(&name.as_str()));
            parameters.extend(members.into_iter().map(
                |(name, schema)| json!({"name": name, "in": "query", "schema": never_null(schema)}),
            ));
        } else {
            let required = input.get("required").is_some();
            operation.insert(
                "requestBody",
                json!({"required": required, "content": {JSON: {"schema": input}}}),
            );
        }
        operation.insert("parameters", parameters.into());
        self.paths
            .entry(route.path)
            .or_default()
            .insert(route.method.as_str().to_lowercase(), json!(operation));
    }
}

fn state_maximum(schema: &mut schemars::Schema) {
    let most = match schema.get("format").and_then(Value::as_str) {
        Some("uint32") => u32::MAX.into(),
        Some("uint64") => u64::MAX,
        _ => return,
    };
    schema.insert("maximum".into(), most.into());
}

/// A query leaves a member out; it has no way to say null.
fn never_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(types) = schema.get_mut("type")
        && let Some(first) = types.get(0).cloned()
    {
        *types = first;
    }
    schema
}
