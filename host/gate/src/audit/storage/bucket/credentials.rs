//! Credentials from the variables that AWS's own tools read: keys, a web identity or a container's role.

use oncegate_core::Time;
use parking_lot::Mutex;
use rusty_s3::Credentials;
use serde::Deserialize;

use super::http::send;
use crate::base::{Clock, SystemClock};

/// Where ECS answers for a task's role.
const CONTAINER_HOST: &str = "http://169.254.170.2";
/// A role's credentials are renewed this long before they run out.
const MARGIN_SECONDS: i64 = 300;

/// A process has one environment, and so one role.
static HELD: Mutex<Option<RoleKeys>> = Mutex::new(None);

pub(super) enum Source {
    Keys(Credentials),
    WebIdentity { token_file: String, role: String, endpoint: String },
    Container { url: String },
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleKeys {
    access_key_id: String,
    secret_access_key: String,
    token: String,
    expiration: Time,
}

/// The first of these that is set.
pub(super) fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Source {
    pub(super) fn from_environment(region: &str) -> Option<Self> {
        let web_identity = || {
            Some(Self::WebIdentity {
                token_file: variable(&["AWS_WEB_IDENTITY_TOKEN_FILE"])?,
                role: variable(&["AWS_ROLE_ARN"])?,
                endpoint: variable(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"])
                    .unwrap_or(format!("https://sts.{region}.amazonaws.com")),
            })
        };
        let container = || {
            let url = match variable(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]) {
                Some(path) => format!("{CONTAINER_HOST}{path}"),
                None => variable(&["AWS_CONTAINER_CREDENTIALS_FULL_URI"])?,
            };
            Some(Self::Container { url })
        };
        Credentials::from_env().map(Self::Keys).or_else(web_identity).or_else(container)
    }

    pub(super) fn credentials(&self) -> Result<Credentials, String> {
        match self {
            Self::Keys(keys) => Ok(keys.clone()),
            Self::WebIdentity { token_file, role, endpoint } => {
                held_or(|| assume_role(token_file, role, endpoint))
            }
            Self::Container { url } => held_or(|| ask_container(url)),
        }
    }
}

fn held_or(fetch: impl FnOnce() -> Result<RoleKeys, String>) -> Result<Credentials, String> {
    let mut held = HELD.lock();
    let soon = SystemClock.now().plus_seconds(MARGIN_SECONDS);
    let keys = match held.clone().filter(|keys| keys.expiration > soon) {
        Some(keys) => keys,
        None => held.insert(fetch()?).clone(),
    };
    Ok(Credentials::new_with_token(keys.access_key_id, keys.secret_access_key, keys.token))
}

fn assume_role(token_file: &str, role: &str, endpoint: &str) -> Result<RoleKeys, String> {
    let token = read_token(token_file)?;
    let session = variable(&["AWS_ROLE_SESSION_NAME"]).unwrap_or("oncegate".into());
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("Action", "AssumeRoleWithWebIdentity")
        .append_pair("Version", "2011-06-15")
        .append_pair("RoleArn", role)
        .append_pair("RoleSessionName", &session)
        .append_pair("WebIdentityToken", &token)
        .finish();
    let answer = send(|client| {
        let request = client.post(endpoint).body(form.clone());
        request.header("content-type", "application/x-www-form-urlencoded")
    })
    .map_err(|cause| format!("STS cannot be reached: {cause}"))?;
    let keys = || {
        Some(RoleKeys {
            access_key_id: answer.element("AccessKeyId")?,
            secret_access_key: answer.element("SecretAccessKey")?,
            token: answer.element("SessionToken")?,
            expiration: answer.element("Expiration")?.parse().ok()?,
        })
    };
    keys().ok_or_else(|| format!("STS gave no credentials for {role}, and {}", answer.refusal()))
}

fn ask_container(url: &str) -> Result<RoleKeys, String> {
    let authorization = match variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]) {
        Some(file) => Some(read_token(&file)?),
        None => variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN"]),
    };
    let answer = send(|client| match &authorization {
        Some(token) => client.get(url).header("authorization", token),
        None => client.get(url),
    })
    .map_err(|cause| format!("the container's endpoint cannot be reached: {cause}"))?;
    serde_json::from_slice(&answer.body).map_err(|_| {
        format!("the container's endpoint gave no credentials, and {}", answer.refusal())
    })
}

/// It is read for each use, since Kubernetes replaces it.
fn read_token(file: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(file).map_err(|cause| format!("{file}: {cause}"))?;
    Ok(text.trim().into())
}
