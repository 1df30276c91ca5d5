//! Which headers cross the gate. One can change what a call does, so an unknown one is refused.

use glob::Pattern;
use http::{HeaderMap, HeaderName, HeaderValue};
use oncegate::{Code, Route, settings};

use super::refusal::Refusal;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// They say who the client is or how it wants the answer. A final `*` stands for any ending.
const HARMLESS: &str = "accept accept-language user-agent if-match if-none-match if-modified-since \
    if-unmodified-since traceparent tracestate x-request-id x-correlation-id stripe-version \
    x-stripe-client-* x-github-api-version anthropic-version notion-version square-version \
    x-stainless-* x-goog-api-client";
/// They are about one connection.
const HOP_BY_HOP: &str =
    "connection keep-alive proxy-* te trailer transfer-encoding upgrade content-length";
/// The agent's credential, what the gate writes itself, and what proxies and `fetch` add. An answer
/// must come plain and in one character set, or the credential could not be masked in it.
const DROPPED: &str = "authorization x-api-key cookie host expect content-type content-encoding \
    accept-encoding accept-charset idempotency-key cache-control pragma priority forwarded via \
    x-forwarded-* x-real-ip sec-fetch-*";
/// They would take a request to another route than the one that was judged.
const OVERRIDING: &str =
    "x-http-method* x-method-override x-original-* x-rewrite-url x-override-url";
/// The API's answer comes from the gate's own origin, for which the API must not speak.
const NOT_RETURNED: &str = "set-cookie clear-site-data strict-transport-security alt-svc \
    access-control-* service-worker-allowed www-authenticate refresh";

pub(super) struct HeaderRules {
    api: String,
    pass: Vec<Pattern>,
    drop: Vec<Pattern>,
    /// Those that the settings fill in.
    fixed: Vec<String>,
    /// The header under which the API answers a repeat without running it again.
    pub(super) idempotency: Option<HeaderName>,
}

impl HeaderRules {
    pub(super) fn new(api: &str, settings: &settings::Api) -> Result<Self, String> {
        let globs = |key: &str, globs: &[String]| -> Result<Vec<Pattern>, String> {
            let parsed = globs.iter().map(|glob| Pattern::new(&glob.to_ascii_lowercase()));
            parsed
                .collect::<Result<_, _>>()
                .map_err(|error| format!("`{key}` has a bad glob: {error}"))
        };
        let idempotency =
            settings.idempotency_header.as_ref().map(HeaderName::try_from).transpose();
        Ok(Self {
            api: api.into(),
            pass: globs("pass_headers", &settings.pass_headers)?,
            drop: globs("drop_headers", &settings.drop_headers)?,
            fixed: settings.headers.keys().map(|name| folded(name)).collect(),
            idempotency: idempotency.map_err(|_| "`idempotency_header` is not a header's name")?,
        })
    }

    /// The SDK's own key for this request, which its retries repeat.
    pub(super) fn key_in<'h>(&self, sent: &'h HeaderMap) -> Option<&'h [u8]> {
        let key =
            self.idempotency.iter().chain([&IDEMPOTENCY_KEY]).find_map(|name| sent.get(name))?;
        Some(key.as_bytes()).filter(|key| !key.is_empty())
    }

    /// Those of the agent's headers that go to the API as they are.
    pub(super) fn passing(&self, sent: &HeaderMap, route: &Route) -> Result<HeaderMap, Refusal> {
        let mut passing = HeaderMap::new();
        for (header, value) in sent {
            let name = header.as_str();
            let is_field = route.headers.values().any(|own| folded(own) == folded(name));
            if is_field
                || self.is_the_gates(header)
                || self.drop.iter().any(|glob| glob.matches(name))
            {
                continue;
            }
            if is_among(OVERRIDING, &folded(name)) {
                return Err(Refusal::invalid(format!(
                    "the header `{name:.64}` would change the route"
                )));
            }
            if !is_harmless(name) && !self.pass.iter().any(|glob| glob.matches(name)) {
                return Err(self.unknown(name));
            }
            if name == "accept" && names_a_wide_charset(value) {
                return Err(Refusal::invalid("`Accept` asks for UTF-16 or UTF-32; take UTF-8"));
            }
            passing.append(header, value.clone());
        }
        Ok(passing)
    }

    /// Whether neither an agent nor a route may set it.
    pub(super) fn is_the_gates(&self, header: &HeaderName) -> bool {
        let name = folded(header.as_str());
        is_among(HOP_BY_HOP, &name)
            || is_among(DROPPED, &name)
            || self.fixed.contains(&name)
            || self.idempotency.as_ref().is_some_and(|own| folded(own.as_str()) == name)
    }

    fn unknown(&self, name: &str) -> Refusal {
        let message = format!(
            "the header `{name:.64}` could change what the call does; declare it as a field in the \
             route's `headers`, or add `pass_headers = [\"{name:.64}\"]` or `drop_headers = \
             [\"{name:.64}\"]` to `[apis.{}]`",
            self.api
        );
        Refusal::new(Code::UnschemedField, message)
    }
}

pub(super) fn is_harmless(name: &str) -> bool {
    is_among(HARMLESS, name)
}

/// Whether a header of the API's answer goes on to the agent.
pub(super) fn is_returned(name: &str) -> bool {
    !is_among(HOP_BY_HOP, name) && !is_among(NOT_RETURNED, name)
}

/// In such a character set, the credential would not be found and masked.
pub(super) fn names_a_wide_charset(value: &HeaderValue) -> bool {
    let letters =
        String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().replace(['-', '_', '"'], "");
    ["utf16", "utf32", "=ucs", "=unicode"].iter().any(|name| letters.contains(name))
}

/// Some servers read `_` as `-`.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

fn is_among(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| match listed.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == listed,
    })
}
