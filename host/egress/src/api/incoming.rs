//! From an agent's request to a call's arguments: the members of its path, query, headers and body.

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, header};
use oncegate::settings::Limits;
use oncegate::{BodyFormat, Route, RouteMatch};
use oncegate_json::{Object, Value};
use percent_encoding::percent_decode_str;

use super::form;
use super::refusal::Refusal;

/// The segments of `path`, each decoded by itself.
pub(super) fn segments(path: &str) -> Result<Vec<String>, Refusal> {
    let encoded = path.strip_prefix('/').unwrap_or(path).split('/');
    let decoded = encoded.map(|segment| percent_decode_str(segment).decode_utf8().map(Into::into));
    decoded.collect::<Result<_, _>>().map_err(|_| Refusal::malformed("the path is not UTF-8"))
}

/// The call's arguments as JSON text. It does not matter which part of the request held a member,
/// since the route alone says which part takes it to the API.
pub(super) fn arguments(
    request: &Request<Bytes>,
    found: &RouteMatch<'_>,
    limits: &Limits,
) -> Result<String, Refusal> {
    let route = found.route;
    let query = request.uri().query().unwrap_or_default();
    let query = form::decode(query.as_bytes(), route).map_err(Refusal::invalid)?;
    let mut members = body(request, route, limits)?;
    let mut add = |name: &str, value: Value<'static>| {
        if members.get(name).is_some() {
            return Err(Refusal::invalid(format!("the name `{name:.64}` comes twice")));
        }
        members.insert(name.to_owned(), value);
        Ok(())
    };
    for (name, value) in &found.values {
        add(name, Value::String(value.clone().into()))?;
    }
    for (name, value) in query.iter() {
        add(name, value.clone())?;
    }
    for (name, header) in &route.headers {
        for value in request.headers().get_all(header) {
            let text = value
                .to_str()
                .map_err(|_| Refusal::malformed(format!("`{header}` is not ASCII")))?;
            add(name, Value::String(text.to_owned().into()))?;
        }
    }
    Ok(Value::Object(members).to_text())
}

fn body<'r>(
    request: &'r Request<Bytes>,
    route: &Route,
    limits: &Limits,
) -> Result<Object<'r>, Refusal> {
    let bytes = request.body();
    if bytes.is_empty() {
        return Ok(Object::default());
    }
    let format = format_of(request.headers())?;
    // A form's escapes take three bytes for one.
    let most =
        limits.arguments_bytes.saturating_mul(if format == BodyFormat::Form { 3 } else { 1 });
    if bytes.len() > most {
        let message = format!("the body is larger than {most} bytes (`limits.arguments_bytes`)");
        return Err(Refusal::invalid(message).with_status(StatusCode::PAYLOAD_TOO_LARGE));
    }
    let is_in_place_of_query = route.also_post && request.method() != route.method.as_str();
    if ![route.body, route.also].contains(&format) && !is_in_place_of_query {
        return Err(unsupported(format!(
            "the body is {}, and this route takes {}",
            name(format),
            name(route.body)
        )));
    }
    if format == BodyFormat::Form {
        return form::decode(bytes, route).map_err(Refusal::invalid);
    }
    let text = str::from_utf8(bytes).map_err(|_| Refusal::malformed("the body is not UTF-8"))?;
    let value =
        oncegate_json::parse_in_order(text.trim_start_matches('\u{feff}'), limits.arguments_depth);
    let value = value.map_err(|error| {
        Refusal::malformed(format!("the body is not strict JSON: {error:.300}"))
    })?;
    match (&route.whole_body, value) {
        (Some(name), value) => {
            let mut members = Object::default();
            members.insert(name.clone(), value);
            Ok(members)
        }
        (None, Value::Object(members)) => Ok(members),
        (None, other) => {
            Err(Refusal::malformed(format!("the body is {}, not an object", other.kind())))
        }
    }
}

fn format_of(headers: &HeaderMap) -> Result<BodyFormat, Refusal> {
    if headers.get_all(header::CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
        return Err(unsupported(
            "the body is compressed (`Content-Encoding`); send it plain".into(),
        ));
    }
    let types = Vec::from_iter(headers.get_all(header::CONTENT_TYPE));
    let [stated] = types[..] else {
        return Err(unsupported("a body needs exactly one `Content-Type`".into()));
    };
    let stated = stated.to_str().unwrap_or_default().to_ascii_lowercase();
    let mut parts = stated.split(';').map(str::trim);
    let media_type = parts.next().unwrap_or_default();
    let charset =
        parts.find_map(|part| part.strip_prefix("charset=")).map(|name| name.trim_matches('"'));
    if let Some(other) = charset.filter(|name| !matches!(*name, "utf-8" | "utf8" | "us-ascii")) {
        return Err(unsupported(format!("the body is in {other:.32}; send it in UTF-8")));
    }
    match media_type {
        "application/x-www-form-urlencoded" => Ok(BodyFormat::Form),
        json if is_json(json) => Ok(BodyFormat::Json),
        other => Err(unsupported(format!("the gate reads only JSON and forms, not `{other:.64}`"))),
    }
}

pub(super) fn is_json(media_type: &str) -> bool {
    media_type == "application/json" || media_type.ends_with("+json")
}

fn name(format: BodyFormat) -> &'static str {
    match format {
        BodyFormat::None => "no body",
        BodyFormat::Json => "JSON (`application/json`)",
        BodyFormat::Form => "a form (`application/x-www-form-urlencoded`)",
    }
}

fn unsupported(message: String) -> Refusal {
    Refusal::invalid(message).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE)
}
