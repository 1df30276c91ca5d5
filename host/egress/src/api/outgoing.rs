//! From a call's canonical arguments and its route to the request that the API gets.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use oncegate::{BodyFormat, Route, Routes};
use oncegate_json::{Object, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::form;
use super::upstream::{Outgoing, Upstream};

const DEPTH_MAX: usize = 256;
/// A `;` is escaped too, since some servers drop what follows it.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// INVARIANT: each argument is sent once, in the part that the route names, or nothing is sent.
pub(super) fn build(
    upstream: &Upstream,
    routes: &Routes,
    tool: &str,
    canonical: &str,
) -> Result<Outgoing, String> {
    let route = routes.of(tool).ok_or("the tool has no route")?;
    let Ok(Value::Object(arguments)) = oncegate_json::parse_in_order(canonical, DEPTH_MAX) else {
        return Err("the arguments are not an object".into());
    };
    let value_of = |name: &str| Some(form::single(arguments.get(name)?)?.into_owned());
    let mut path = encode_path(&routes.path_for(&upstream.name, tool, value_of)?, route);

    let mut headers = HeaderMap::new();
    let mut query = Vec::new();
    let mut body = Vec::new();
    for (name, value) in arguments.iter().filter(|(name, _)| !routes.is_in_path(tool, name)) {
        if let Some(header) = route.headers.get(name) {
            let header = HeaderName::try_from(header)
                .ok()
                .filter(|name| !upstream.headers.is_the_gates(name));
            let header = header.ok_or_else(|| {
                format!("the route gives `{name}` a header that only the gate sets")
            })?;
            headers.insert(
                header,
                header_value(value).ok_or_else(|| format!("`{name}` does not fit in a header"))?,
            );
        } else if route.query.iter().any(|listed| listed == name) {
            query.push((name, value));
        } else {
            body.push((name, value));
        }
    }
    if !query.is_empty() {
        path = format!("{path}?{}", form::encode(&query, route)?);
    }
    let method =
        Method::from_bytes(route.method.as_bytes()).map_err(|_| "the route has no method")?;
    let body = encode_body(&body, route, &method)?;
    if body.is_some() {
        let is_form = route.body == BodyFormat::Form;
        let media_type =
            if is_form { "application/x-www-form-urlencoded" } else { "application/json" };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    }
    Ok(Outgoing { method, path, headers, body })
}

/// What the route itself spells, such as the colon in `/{name}:cancel`, stays as it is.
fn encode_path(segments: &[String], route: &Route) -> String {
    let mut path = String::new();
    for segment in segments {
        let spelt = route.path.split('/').filter_map(|own| {
            let Some((before, rest)) = own.split_once('{') else {
                return (own == segment).then_some((own, "", ""));
            };
            let (_, after) = rest.split_once('}')?;
            Some((before, segment.strip_prefix(before)?.strip_suffix(after)?, after))
        });
        let closest = spelt.min_by_key(|(_, value, _)| value.len());
        let (before, value, after) = closest.unwrap_or(("", segment, ""));
        path.push_str(&format!("/{before}{}{after}", utf8_percent_encode(value, ESCAPED)));
    }
    path
}

fn encode_body(
    members: &[(&str, &Value<'_>)],
    route: &Route,
    method: &Method,
) -> Result<Option<String>, String> {
    let uncarried = |name: &str| Err(format!("no part of the route carries `{name:.64}`"));
    if let Some(whole) = &route.whole_body {
        return match members.iter().find(|(name, _)| name != whole) {
            Some((name, _)) => uncarried(name),
            None => Ok(members.first().map(|(_, value)| value.to_text())),
        };
    }
    match (route.body, members.first()) {
        (BodyFormat::None, Some((name, _))) => uncarried(name),
        (BodyFormat::None, None) => Ok(None),
        (_, None) if method == Method::DELETE => Ok(None),
        (BodyFormat::Form, _) => form::encode(members, route).map(Some),
        (BodyFormat::Json, _) => {
            let mut object = Object::default();
            for (name, value) in members {
                object.insert(*name, (*value).clone());
            }
            Ok(Some(Value::Object(object).to_text()))
        }
    }
}

/// A server would trim spaces at its ends, and read other bytes in a character set of its choice.
fn header_value(value: &Value<'_>) -> Option<HeaderValue> {
    let text = form::single(value).filter(|text| text.is_ascii() && text.trim() == text)?;
    HeaderValue::try_from(&*text).ok()
}
