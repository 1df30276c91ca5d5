//! A draft from an OpenAPI 3.0, 3.1 or Swagger 2.0 document: one tool and route for each operation.

mod document;
mod guess;
mod request;
mod siblings;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use heck::ToKebabCase;
use oncegate::{BodyFormat, Route, Routes};

use self::document::{Document, Operation};
use self::request::Request;
use super::quote::quoted;
use super::{Definition, FILE_DEPTH_MAX, render};

const DOCUMENT_BYTES_MAX: usize = 64 << 20;

/// What to draft from a document.
pub(crate) struct Wanted<'w> {
    /// The API's name; by default the document's title.
    pub(crate) api: Option<&'w str>,
    /// Operations' ids or paths; all if there are none.
    pub(crate) only: &'w [Pattern],
    /// The routes that a policy has already.
    pub(crate) declared: &'w [(String, String)],
}

pub(crate) struct Drafted {
    /// Their TOML, for the end of a policy.
    pub(crate) tools: String,
    /// The header by which the document says that the API tells a retry from a new call.
    pub(crate) idempotency_header: Option<String>,
}

pub(crate) fn draft(file: &Path, wanted: &Wanted<'_>) -> Result<Drafted> {
    let text = oncegate::read_text(file, DOCUMENT_BYTES_MAX, "an OpenAPI document")?;
    draft_text(text, wanted).with_context(|| file.display().to_string())
}

fn draft_text(text: String, wanted: &Wanted<'_>) -> Result<Drafted> {
    let json = if text.trim_start().starts_with('{') { text } else { yaml_as_json(&text)? };
    let root = oncegate_json::parse(&json, FILE_DEPTH_MAX).context("this is not strict JSON")?;
    let document = Document::new(&root)?;
    let operations = document.operations()?;
    for glob in wanted.only {
        let fits = |operation: &Operation<'_>| operation.matches(glob);
        ensure!(operations.iter().any(fits), "no operation has an id or a path like `{glob}`");
    }
    let title = Some(document.title().to_kebab_case()).filter(|title| !title.is_empty());
    let api =
        wanted.api.map_or_else(|| format!("{:.64}", title.as_deref().unwrap_or("api")), Into::into);

    let mut tools = String::new();
    let mut routes = Routes::default();
    let mut drafted = Vec::new();
    let mut left_out = Vec::new();
    for operation in &operations {
        let is_wanted =
            wanted.only.is_empty() || wanted.only.iter().any(|glob| operation.matches(glob));
        if !is_wanted
            || wanted.declared.iter().any(|(method, path)| operation.has_route(method, path))
        {
            left_out.push(operation);
            continue;
        }
        match admit(&document, operation, &api, &mut routes) {
            Ok((name, request)) => drafted.push((operation, name, request)),
            Err(cause) => {
                tools.push('\n');
                let Operation { method, path, .. } = operation;
                render::comment(
                    &format!("Left out, and so refused: {method} {path}: {cause}."),
                    &mut tools,
                );
                left_out.push(operation);
            }
        }
    }
    ensure!(
        !drafted.is_empty() || !wanted.declared.is_empty(),
        "it has no operation that the gate can serve{tools}"
    );

    let mut idempotency_header = None;
    for (operation, name, mut request) in drafted {
        request.route.not_for = siblings::of(&request.route, &left_out);
        idempotency_header = idempotency_header.or(request.idempotency_header.take());
        let description = operation.summary();
        let tool = Definition { name, description, schema: None, whole: operation.whole };
        let guess = guess::operation(operation, &tool, &request.arguments);
        let more = [("targets", list(std::slice::from_ref(&api))), ("http", http(&request.route))];
        render::table(&tool, &request.arguments, guess, &more, &mut tools);
    }
    Ok(Drafted { tools, idempotency_header })
}

/// The tool's name and request, or why the gate cannot serve it.
fn admit<'d>(
    document: &Document<'d>,
    operation: &Operation<'d>,
    api: &str,
    routes: &mut Routes,
) -> Result<(String, Request), String> {
    let request = Request::of(document, operation)?;
    let mut names = [operation.name(), operation.name_by_route()].into_iter();
    let name = names.find(|name| routes.of(name).is_none()).ok_or("another has its name")?;
    let apis = BTreeSet::from([api.to_owned()]);
    routes.add(&name, request.route.clone(), apis).map_err(|fault| fault.message)?;
    Ok((name, request))
}

fn yaml_as_json(text: &str) -> Result<String> {
    // `no` and `on` are a country and a setting far more often than a truth.
    let mut options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    if let Some(budget) = &mut options.budget {
        budget.max_events = DOCUMENT_BYTES_MAX / 8;
        budget.max_nodes = DOCUMENT_BYTES_MAX / 16;
        budget.enforce_alias_anchor_ratio = false;
    }
    let value: serde_json::Value = serde_saphyr::from_str_with_options(text, options)
        .context("this is neither JSON nor YAML")?;
    Ok(value.to_string())
}

fn http(route: &Route) -> String {
    let mut keys = vec![("method", quoted(&route.method)), ("path", quoted(&route.path))];
    let lists = [
        ("query", &route.query),
        ("slashes", &route.slashes),
        ("as_json", &route.as_json),
        ("repeated", &route.repeated),
        ("commas", &route.commas),
        ("not_for", &route.not_for),
    ];
    let format = |format| match format {
        BodyFormat::None => quoted("none"),
        BodyFormat::Json => quoted("json"),
        BodyFormat::Form => quoted("form"),
    };
    if !matches!(&*route.method, "GET" | "HEAD") && route.body != BodyFormat::Json {
        keys.push(("body", format(route.body)));
    }
    keys.extend((route.also != BodyFormat::None).then(|| ("also", format(route.also))));
    keys.extend(route.also_post.then(|| ("also_post", "true".into())));
    keys.extend(route.whole_body.iter().map(|name| ("whole_body", quoted(name))));
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    keys.extend(lists.map(|(key, names)| (key, list(names))));
    if !route.headers.is_empty() {
        let headers = route.headers.iter().map(|(field, header)| (&**field, quoted(header)));
        keys.push(("headers", render::inline_table(&Vec::from_iter(headers))));
    }
    render::inline_table(&keys)
}

fn list(texts: &[String]) -> String {
    format!("[{}]", Vec::from_iter(texts.iter().map(|text| quoted(text))).join(", "))
}
