//! The API's real credential: fixed headers, or a token from OAuth client credentials.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use oncegate::settings::{self, Login};
use oncegate_mcp::oauth::Account;

use super::headers::is_harmless;
use super::mask::Secrets;

pub(super) struct Credential {
    fixed: Arc<Proof>,
    account: Option<Account>,
}

/// The headers for one request, with what must not come back in its answer.
pub(super) struct Proof {
    pub(super) headers: HeaderMap,
    pub(super) secrets: Secrets,
    token: Option<String>,
}

impl Credential {
    pub(super) fn new(name: &str, settings: &settings::Api) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let name = HeaderName::try_from(name);
            let name = name.map_err(|_| "a name in `headers` is not a header's")?;
            headers.insert(name, sensitive(value.reveal())?);
        }
        if let Some(token) = &settings.token {
            headers.insert(header::AUTHORIZATION, bearer(token.reveal())?);
        }
        let account = match (settings.login, &settings.client_id) {
            (None, None) => None,
            (None | Some(Login::ClientCredentials), Some(_))
                if !headers.contains_key(header::AUTHORIZATION) =>
            {
                Some(Account::new(name, as_upstream(settings), None, ""))
            }
            _ => {
                return Err(
                    "set either `token`, or `login = \"client_credentials\"` with `client_id` and \
                            `client_secret`"
                        .into(),
                );
            }
        };
        Ok(Self { fixed: Arc::new(Proof::new(headers, None)?), account })
    }

    pub(super) async fn proof(&self) -> Result<Arc<Proof>, String> {
        let Some(account) = &self.account else { return Ok(self.fixed.clone()) };
        let token =
            account.own_token().await.map_err(|cause| format!("it wants a token, and {cause}"))?;
        let mut headers = self.fixed.headers.clone();
        headers.insert(header::AUTHORIZATION, bearer(&token)?);
        Ok(Arc::new(Proof::new(headers, Some(token))?))
    }

    /// The API has refused `proof`, so the next request gets a new token.
    pub(super) async fn forget(&self, proof: &Proof) {
        if let (Some(account), Some(token)) = (&self.account, &proof.token) {
            account.forget_own_token(token).await;
        }
    }
}

impl Proof {
    fn new(headers: HeaderMap, token: Option<String>) -> Result<Self, String> {
        let secret = headers.iter().filter(|(name, _)| !is_harmless(name.as_str()));
        let secrets = Secrets::new(secret.map(|(_, value)| value.as_bytes()))?;
        Ok(Self { headers, secrets, token })
    }
}

fn as_upstream(api: &settings::Api) -> settings::Upstream {
    let mut upstream = settings::Upstream::default();
    upstream.url = Some(api.url.clone().into());
    upstream.login = Login::ClientCredentials;
    upstream.client_id.clone_from(&api.client_id);
    upstream.client_secret.clone_from(&api.client_secret);
    upstream.issuer.clone_from(&api.issuer);
    upstream.scopes.clone_from(&api.scopes);
    upstream
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    sensitive(&format!("Bearer {}", token.trim()))
}

fn sensitive(text: &str) -> Result<HeaderValue, String> {
    let value = HeaderValue::try_from(text.trim());
    let mut value = value.map_err(|_| "its credential has a character that no header can hold")?;
    value.set_sensitive(true);
    Ok(value)
}
