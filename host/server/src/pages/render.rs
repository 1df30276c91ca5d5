//! Templates. All text is escaped, and has its hidden characters written out, unless a template
//! asks for them to be marked.

use std::sync::LazyLock;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use oncegate::{JsonText, visible};
use oncegate_api::Problem;
use oncegate_json::Value as Json;
use serde_json::{Value, json};

use crate::routes::Answer;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Past this, the arguments are shown as their one text.
const ROWS_MAX: usize = 500;

macro_rules! templates {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../assets/", $name))),)*] };
}

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.set_formatter(|out, state, value| {
        match value.as_str().filter(|_| !value.is_safe()) {
            Some(text) => {
                minijinja::escape_formatter(out, state, &visible(text).into_owned().into())
            }
            None => minijinja::escape_formatter(out, state, value),
        }
    });
    templates.add_filter("pieces", |text: String| minijinja::Value::from(Serde(pieces(&text))));
    let all = templates!("frame.html" "parts.html" "inbox.html" "request.html" "audit.html" "gate.html" "sign-in.html" "enrol.html" "problem.html");
    all.into_iter()
        .try_for_each(|(name, text)| templates.add_template(name, text))
        .map(|()| templates)
});

pub(super) fn page(status: StatusCode, template: &str, context: &Value) -> Answer {
    let failed = |error: &minijinja::Error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    };
    let html = TEMPLATES
        .as_ref()
        .map_err(failed)?
        .get_template(template)
        .and_then(|t| t.render(Serde(context)));
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    Ok((status, headers, Html(html.map_err(|error| failed(&error))?)).into_response())
}

/// Runs of plain text, and between them each hidden character, with `true`.
fn pieces(text: &str) -> Vec<(String, bool)> {
    let mut pieces: Vec<(String, bool)> = Vec::new();
    for c in text.chars() {
        let is_hidden = visible(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8();
        match pieces.last_mut() {
            Some((run, false)) if !is_hidden => run.push(c),
            _ => pieces.push((c.into(), is_hidden)),
        }
    }
    pieces
}

/// One row for each value in the arguments, in full.
pub(super) fn rows(arguments: Option<&JsonText>) -> Vec<Value> {
    let (mut rows, text) = (Vec::new(), arguments.map_or("{}", JsonText::as_str));
    let is_listed = oncegate_json::parse_in_order(text, usize::MAX)
        .is_ok_and(|value| flatten(&value, "", &mut rows));
    if is_listed { rows } else { vec![json!({"path": "(all)", "kind": "JSON", "text": text})] }
}

fn flatten(value: &Json<'_>, path: &str, rows: &mut Vec<Value>) -> bool {
    match value {
        Json::Object(members) if path.is_empty() || members.iter().next().is_some() => {
            members.iter().all(|(key, value)| {
                // A key with a dot must not pass for a nested field.
                let is_plain =
                    !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
                let key = if is_plain { key.into() } else { Value::from(key).to_string() };
                flatten(
                    value,
                    &format!("{path}{}{key}", if path.is_empty() { "" } else { "." }),
                    rows,
                )
            })
        }
        Json::List(items) if !items.is_empty() => {
            items.iter().enumerate().all(|(i, item)| flatten(item, &format!("{path}[{i}]"), rows))
        }
        _ => {
            let kind = if value.as_str().is_some() {
                "text"
            } else {
                value.kind().rsplit(' ').next().unwrap_or_default()
            };
            rows.push(json!({"path": path, "kind": kind, "text": value.to_plain_text()}));
            rows.len() <= ROWS_MAX && path.len() < 4096
        }
    }
}
