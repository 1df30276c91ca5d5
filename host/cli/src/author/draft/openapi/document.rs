//! The operations of a document, whichever version of OpenAPI it is written in.

use anyhow::{Context, Result, bail, ensure};
use glob::Pattern;
use heck::ToSnakeCase;
use oncegate_json::Value;

use crate::author::draft::schema::{self, list, members, text};

const METHODS: [&str; 7] = ["get", "head", "post", "put", "patch", "delete", "options"];
const REFERENCES_MAX: usize = 16;

pub(super) struct Document<'d> {
    pub(super) root: &'d Value<'d>,
}

pub(super) struct Operation<'d> {
    /// In capitals.
    pub(super) method: String,
    pub(super) path: &'d str,
    pub(super) whole: &'d Value<'d>,
    /// What its path says of all its operations.
    pub(super) shared: &'d Value<'d>,
}

impl<'d> Document<'d> {
    pub(super) fn new(root: &'d Value<'d>) -> Result<Self> {
        let version = root.get("openapi").or(root.get("swagger")).map(Value::to_plain_text);
        let version =
            version.context("it has no `openapi` or `swagger`, so it is no OpenAPI document")?;
        ensure!(version.starts_with(['2', '3']), "its version is {version:.20}; expected 2 or 3");
        Ok(Self { root })
    }

    pub(super) fn title(&self) -> &'d str {
        self.root.get("info").and_then(|info| text(info, "title")).unwrap_or_default()
    }

    pub(super) fn operations(&self) -> Result<Vec<Operation<'d>>> {
        let mut operations = Vec::new();
        for (path, item) in members(self.root, "paths").filter(|(path, _)| !path.starts_with("x-"))
        {
            let shared = match self.follow(item) {
                Ok(shared) => shared,
                Err(cause) => bail!("the path {path}: {cause}; bundle the document into one file"),
            };
            for method in METHODS {
                let Some(whole) = shared.get(method) else { continue };
                operations.push(Operation { method: method.to_uppercase(), path, whole, shared });
            }
        }
        Ok(operations)
    }

    /// Only within the file: a draft never fetches.
    pub(super) fn follow(&self, mut value: &'d Value<'d>) -> Result<&'d Value<'d>, String> {
        for _ in 0..REFERENCES_MAX {
            let Some(reference) = text(value, "$ref") else { return Ok(value) };
            let target = schema::resolve(self.root, reference);
            value = target
                .ok_or_else(|| format!("it refers to {reference}, which is not in the file"))?;
        }
        Err("its references go in a circle".into())
    }

    /// The operation's own come first, and override those of its path.
    pub(super) fn parameters(
        &self,
        operation: &Operation<'d>,
    ) -> Result<Vec<&'d Value<'d>>, String> {
        let mut parameters: Vec<&Value<'_>> = Vec::new();
        let all = [operation.whole, operation.shared].map(|holder| list(holder, "parameters"));
        for parameter in all.into_iter().flatten() {
            let parameter = self.follow(parameter)?;
            let is_same = |other: &&Value<'_>| {
                ["name", "in"].iter().all(|key| other.get(key) == parameter.get(key))
            };
            if !parameters.iter().any(is_same) {
                parameters.push(parameter);
            }
        }
        Ok(parameters)
    }

    /// Whether a parameter carries the credential, which is the gate's to add.
    pub(super) fn is_credential(&self, parameter: &Value<'_>) -> bool {
        let name = parameter.get("name").and_then(Value::as_str).unwrap_or_default();
        let components = self.root.get("components").unwrap_or(self.root);
        let mut schemes =
            members(components, "securitySchemes").chain(members(self.root, "securityDefinitions"));
        let described = parameter.get("description").and_then(Value::as_str).unwrap_or_default();
        name == "token" && described.to_lowercase().starts_with("authentication token")
            || schemes.any(|(_, scheme)| {
                scheme.get("in") == parameter.get("in")
                    && text(scheme, "name").is_some_and(|own| own.eq_ignore_ascii_case(name))
            })
    }
}

impl<'d> Operation<'d> {
    pub(super) fn id(&self) -> Option<&'d str> {
        text(self.whole, "operationId").filter(|id| !id.trim().is_empty())
    }

    pub(super) fn name(&self) -> String {
        self.id().map_or_else(|| self.name_by_route(), |id| format!("{:.120}", id.trim()))
    }

    pub(super) fn name_by_route(&self) -> String {
        format!("{:.120}", format!("{} {}", self.method, self.path).to_snake_case())
    }

    pub(super) fn summary(&self) -> &'d str {
        text(self.whole, "summary").or(text(self.whole, "description")).unwrap_or_default()
    }

    pub(super) fn matches(&self, glob: &Pattern) -> bool {
        glob.matches(self.path) || self.id().is_some_and(|id| glob.matches(id))
    }

    /// The names of a path's parameters do not count.
    pub(super) fn has_route(&self, method: &str, path: &str) -> bool {
        let literals = |path: &str| {
            String::from_iter(path.split(['{', '}']).step_by(2).flat_map(|text| [text, "{}"]))
        };
        self.method.eq_ignore_ascii_case(method) && literals(self.path) == literals(path)
    }
}
