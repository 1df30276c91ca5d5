//! Templates. All text is escaped, and has its hidden characters written out, unless a template
//! asks for them to be marked.

use std::sync::LazyLock;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use oncegate::visible;
use oncegate_api::Problem;
use serde_json::{Value, json};

use crate::routes::Answer;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Past this, hidden characters in a row share a mark, which is far larger than one of them.
const SINGLE_MARKS_MAX: usize = 1000;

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
    templates.add_filter("pieces", |text: String, is_prose: bool| {
        minijinja::Value::from(Serde(pieces(&text, is_prose)))
    });
    let all = templates!("frame.html" "parts.html" "inbox.html" "request.html" "audit.html" "answers.html" "edited.html" "gate.html" "gate-parts.html" "records.html" "sign-in.html" "enrol.html" "connected.html" "problem.html");
    all.into_iter()
        .try_for_each(|(name, text)| templates.add_template(name, text))
        .map(|()| templates)
});

pub(super) fn page(status: StatusCode, template: &str, context: &Value) -> Answer {
    let html = part(template, context)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    Ok((status, headers, Html(html)).into_response())
}

pub(super) fn problem(problem: Problem) -> Answer {
    page(problem.status(), "problem.html", &json!({"page": problem}))
}

/// A part of a page, for its script to put in place.
pub(super) fn part(template: &str, context: &Value) -> oncegate::Result<String> {
    let templates = TEMPLATES.as_ref().map_err(crate::unavailable)?;
    templates
        .get_template(template)
        .and_then(|t| t.render(Serde(context)))
        .map_err(crate::unavailable)
}

/// Runs of plain text, and between them each hidden character with its kind: `hidden`, or in
/// `is_prose` one that ordinary writing has, which is `line`, `space` or `joiner`.
fn pieces(text: &str, is_prose: bool) -> Vec<(String, &'static str)> {
    let mut pieces: Vec<(String, &str)> = Vec::new();
    let (mut characters, mut before) = (text.chars().peekable(), None);
    while let Some(c) = characters.next() {
        let kind = match ordinary_kind(before, c, characters.peek().copied()).filter(|_| is_prose) {
            Some(kind) => kind,
            None if is_hidden(c) => "hidden",
            None => "plain",
        };
        let has_many = pieces.len() > SINGLE_MARKS_MAX;
        match (pieces.last_mut(), kind) {
            (Some((run, "plain")), "plain") => run.push(c),
            // A line feed's mark is followed by a break.
            (Some((run, "hidden")), "hidden") if has_many && c != '\n' && run != "\n" => {
                run.push(c)
            }
            (_, "plain" | "hidden") => pieces.push((c.into(), kind)),
            _ if c == '\r' => {}
            _ => pieces.push((u32::from(c).to_string(), kind)),
        }
        // One selector may stand between an emoji and its joiner.
        before = if c == '\u{fe0f}' && kind == "joiner" && characters.peek() == Some(&'\u{200d}') {
            before
        } else {
            Some(c)
        };
    }
    pieces
}

fn ordinary_kind(before: Option<char>, c: char, after: Option<char>) -> Option<&'static str> {
    // Latin letters never join, so a joiner beside one only hides something.
    let may_join =
        |other: Option<char>| other.is_some_and(|other| other > '\u{5ff}' && !is_hidden(other));
    match c {
        '\n' => Some("line"),
        '\r' if after == Some('\n') => Some("line"),
        '\t' | '\u{a0}' | '\u{202f}' | '\u{3000}' => Some("space"),
        '\u{200c}' | '\u{200d}' if may_join(before) && may_join(after) => Some("joiner"),
        '\u{fe0e}' | '\u{fe0f}' if may_join(before) => Some("joiner"),
        _ => None,
    }
}

pub(super) fn is_hidden(c: char) -> bool {
    visible(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8()
}
