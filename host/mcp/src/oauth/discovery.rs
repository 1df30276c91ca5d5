//! From a server's URL to its authorization server (RFC 9728 and RFC 8414).

use std::time::Duration;

use http::{HeaderMap, header};
use oncegate::settings;
use oncegate_api::explain;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use super::Step;
use crate::fetching::{fixed_headers, whole_body};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// What a server says when it refuses a token.
#[derive(Default)]
pub(crate) struct Challenge {
    metadata_url: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(crate) lacks_scope: bool,
    /// The answer was a 401.
    pub(super) is_given: bool,
}

#[derive(Deserialize)]
pub(super) struct Resource {
    pub(super) resource: String,
    authorization_servers: Vec<String>,
    #[serde(default)]
    pub(super) scopes_supported: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Authority {
    pub(super) issuer: String,
    pub(super) authorization_endpoint: String,
    pub(super) token_endpoint: String,
    pub(super) registration_endpoint: Option<String>,
    pub(super) scopes_supported: Vec<String>,
    pub(super) code_challenge_methods_supported: Vec<String>,
    pub(super) token_endpoint_auth_methods_supported: Vec<String>,
    pub(super) client_id_metadata_document_supported: bool,
    pub(super) authorization_response_iss_parameter_supported: bool,
}

impl Challenge {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut own = Self::default();
        let values = headers
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let challenges =
            values.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok));
        for (name, value) in challenges
            .filter(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
            .flat_map(|challenge| challenge.params)
        {
            let value = value.to_unescaped();
            match name.to_ascii_lowercase().as_str() {
                "resource_metadata" => own.metadata_url = Some(value),
                "scope" => own.scopes = value.split_whitespace().map(Into::into).collect(),
                "error" => own.lacks_scope = value == "insufficient_scope",
                _ => {}
            }
        }
        own
    }

    /// What the server answers to a request with no token.
    pub(super) async fn provoke(
        client: &reqwest::Client,
        server: &Url,
        settings: &settings::Upstream,
    ) -> Step<Self> {
        let request =
            client.post(server.clone()).headers(fixed_headers(settings)?).timeout(TIMEOUT);
        let request = request
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::CONTENT_TYPE, "application/json");
        let response =
            request.body(r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#).send().await;
        let response = response.map_err(explain)?;
        Ok(Self {
            is_given: response.status() == http::StatusCode::UNAUTHORIZED,
            ..Self::of(response.headers())
        })
    }
}

pub(super) async fn discover(
    client: &reqwest::Client,
    server: &Url,
    settings: &settings::Upstream,
    challenge: &Challenge,
) -> Step<(Resource, Authority)> {
    endpoint(server.as_str(), server)?;
    let name = "oauth-protected-resource";
    let places = match &challenge.metadata_url {
        Some(url) => vec![endpoint(url, server)?],
        None => vec![well_known(server, name, server.path()), well_known(server, name, "")],
    };
    let resource: Resource = match (first_of(client, places).await, &settings.issuer) {
        (Some(published), _) => published,
        // Few plain APIs publish any, and the settings have said whom to ask.
        (None, Some(issuer)) if settings.login == settings::Login::ClientCredentials => Resource {
            resource: server.as_str().trim_end_matches('/').into(),
            authorization_servers: vec![issuer.clone()],
            scopes_supported: Vec::new(),
        },
        (None, _) => return Err("the server publishes no OAuth metadata".into()),
    };
    // Otherwise it could collect a token that is meant for another server.
    let path = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    if !Url::parse(&resource.resource).is_ok_and(|named| {
        named.origin() == server.origin() && path(server).starts_with(&path(&named))
    }) {
        return Err(format!(
            "the server's metadata is about another server, {:.200}",
            resource.resource
        ));
    }
    let named = resource
        .authorization_servers
        .iter()
        .find(|named| settings.issuer.as_ref().is_none_or(|issuer| issuer == *named));
    let named =
        named.ok_or("the server names no authorization server, or not the one in `issuer`")?;
    let issuer = endpoint(named, server)?;
    let mut places = Vec::from(
        ["oauth-authorization-server", "openid-configuration"]
            .map(|name| well_known(&issuer, name, issuer.path())),
    );
    places.extend(issuer.join(&format!("{}.well-known/openid-configuration", path(&issuer))));
    places.dedup();
    let authority: Authority = first_of(client, places)
        .await
        .ok_or_else(|| format!("{named:.200} publishes no OAuth metadata"))?;
    if authority.issuer.trim_end_matches('/') != named.trim_end_matches('/') {
        return Err(format!("the metadata of {named:.200} is about another issuer"));
    }
    Ok((resource, authority))
}

/// A URL that `server` has named. Only a server on loopback may send the gate there.
pub(super) fn endpoint(text: &str, server: &Url) -> Step<Url> {
    let is_safe = |url: &Url| match url.scheme() {
        "http" | "https" if is_loopback(url) => is_loopback(server),
        scheme => scheme == "https",
    };
    Url::parse(text)
        .ok()
        .filter(is_safe)
        .ok_or_else(|| "OAuth needs HTTPS, unless the server is on loopback".into())
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn well_known(base: &Url, name: &str, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("/.well-known/{name}{}", path.trim_end_matches('/')));
    url.set_query(None);
    url
}

async fn first_of<T: DeserializeOwned>(client: &reqwest::Client, places: Vec<Url>) -> Option<T> {
    for place in places {
        if let Ok(response) = client.get(place).timeout(TIMEOUT).send().await
            && response.status().is_success()
            && let Ok(body) = whole_body(response).await
            && let Some(document) = without_nulls(&body)
        {
            return Some(document);
        }
    }
    None
}

/// Some servers write `null` for what they do not have.
fn without_nulls<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let mut members: serde_json::Map<_, _> = serde_json::from_slice(body).ok()?;
    members.retain(|_, value| !value.is_null());
    serde_json::from_value(members.into()).ok()
}
