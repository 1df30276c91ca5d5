//! Registering with an authorization server, and getting tokens from it.

use http::header;
use oncegate::{Clock, SystemClock, Time, settings};
use oncegate_api::explain;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::Step;
use super::discovery::{Authority, Resource, TIMEOUT, endpoint};
use crate::fetching::whole_body;

const PUBLIC: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// The gate as one authorization server knows it, for one resource.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) id: String,
    secret: Option<String>,
    method: String,
    token_endpoint: String,
    pub(super) resource: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub(super) access: String,
    pub(super) refresh: Option<String>,
    /// A little before the access token runs out.
    pub(super) stale_at: Option<Time>,
}

/// Why there are no tokens.
pub(super) struct Refused {
    pub(super) cause: String,
    /// The grant is dead, so that only signing in again helps.
    pub(super) is_final: bool,
}

impl Client {
    /// The one in the settings, or else the gate's own document, or else a new one (RFC 7591) for
    /// `redirect`.
    pub(super) async fn get(
        http: &reqwest::Client,
        server: &Url,
        settings: &settings::Upstream,
        resource: &Resource,
        authority: &Authority,
        redirect: Option<&str>,
    ) -> Step<Self> {
        let token_endpoint = endpoint(&authority.token_endpoint, server)?.into();
        let offered = &authority.token_endpoint_auth_methods_supported;
        let first_offered = |methods: &[&str]| {
            methods
                .iter()
                .find(|method| offered.iter().any(|own| own == *method))
                .unwrap_or(&BASIC)
                .to_string()
        };
        let resource = resource.resource.clone();
        if let Some(id) = settings.client_id.clone() {
            let secret = settings.client_secret.as_ref().map(|secret| secret.reveal().into());
            return Ok(Self {
                id,
                secret,
                method: first_offered(&[BASIC, POST]),
                token_endpoint,
                resource,
            });
        }
        if let Some(redirect) = redirect.filter(|redirect| redirect.starts_with("https:"))
            && authority.client_id_metadata_document_supported
            && settings.client_document
        {
            let id = document_url(redirect);
            return Ok(Self { id, secret: None, method: PUBLIC.into(), token_endpoint, resource });
        }
        let (Some(registration), Some(redirect)) = (&authority.registration_endpoint, redirect)
        else {
            return Err("the gate cannot register by itself; set the upstream's `client_id`".into());
        };
        let method = first_offered(&[PUBLIC, BASIC, POST]);
        let about = about(redirect, &method);
        let request = http
            .post(endpoint(registration, server)?)
            .header(header::CONTENT_TYPE, "application/json");
        let answer =
            send(request.body(about.to_string())).await.map_err(|refused| refused.cause)?;
        let id = text(&answer, "client_id").ok_or("the registration gave no `client_id`")?;
        let method = text(&answer, "token_endpoint_auth_method").unwrap_or(method);
        Ok(Self { id, secret: text(&answer, "client_secret"), method, token_endpoint, resource })
    }

    pub(super) async fn tokens(
        &self,
        http: &reqwest::Client,
        grant: &[(&str, &str)],
    ) -> Result<Tokens, Refused> {
        let mut request = http
            .post(&self.token_endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields =
            Vec::from_iter(grant.iter().copied().filter(|(_, value)| !value.is_empty()));
        fields.push(("resource", &self.resource));
        let encoded =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        match (&self.secret, self.method.as_str()) {
            (Some(secret), BASIC) => {
                request = request.basic_auth(encoded(&self.id), Some(encoded(secret)))
            }
            (Some(secret), POST) => {
                fields.extend([("client_id", &*self.id), ("client_secret", secret)])
            }
            _ => fields.push(("client_id", &self.id)),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let answer = send(request.body(form)).await?;
        let access = text(&answer, "access_token").ok_or(Refused {
            cause: "the authorization server gave no token".into(),
            is_final: false,
        })?;
        let life = answer.get("expires_in").and_then(Value::as_i64);
        let stale_at =
            life.map(|seconds| SystemClock.now().plus_seconds(seconds - (seconds / 4).min(30)));
        Ok(Tokens { access, refresh: text(&answer, "refresh_token"), stale_at })
    }
}

/// The client ID metadata document of a gate whose sign-ins come back to `redirect`. It is served
/// at that address with `/client.json` added.
pub fn client_document(redirect: &str) -> Value {
    let mut document = about(redirect, PUBLIC);
    if let Some(members) = document.as_object_mut() {
        members.insert("client_id".into(), document_url(redirect).into());
    }
    document
}

fn document_url(redirect: &str) -> String {
    format!("{redirect}/client.json")
}

fn about(redirect: &str, method: &str) -> Value {
    json!({
        "client_name": "Oncegate", "redirect_uris": [redirect], "token_endpoint_auth_method": method,
        "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
        "application_type": if redirect.starts_with("https:") { "web" } else { "native" },
    })
}

impl Tokens {
    pub(super) fn is_fresh(&self) -> bool {
        self.stale_at.is_none_or(|end| SystemClock.now() < end)
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<Value, Refused> {
    let unreachable = |cause| Refused {
        cause: format!("the authorization server cannot be reached: {cause}"),
        is_final: false,
    };
    let response = request
        .header(header::ACCEPT, "application/json")
        .timeout(TIMEOUT)
        .send()
        .await
        .map_err(explain)
        .map_err(unreachable)?;
    let status = response.status();
    let answer: Value = serde_json::from_slice(&whole_body(response).await.map_err(unreachable)?)
        .unwrap_or_default();
    match text(&answer, "error") {
        None if status.is_success() => Ok(answer),
        // Its description may quote what was sent.
        code => Err(Refused {
            cause: format!(
                "the authorization server answered {status} {}",
                error_code(code.as_deref())
            ),
            is_final: matches!(code.as_deref(), Some("invalid_grant" | "invalid_client")),
        }),
    }
}

/// Only what has the shape of one, since it is shown.
pub(super) fn error_code(code: Option<&str>) -> &str {
    code.filter(|code| {
        code.len() <= 40 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    })
    .unwrap_or_default()
}

fn text(answer: &Value, name: &str) -> Option<String> {
    answer.get(name)?.as_str().map(Into::into)
}
