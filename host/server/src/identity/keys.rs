//! An identity provider's public keys, fetched as they are needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use oncegate_api::Problem;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::signature::Unverified;

/// How long a key that the provider has withdrawn may still be believed.
const KEYS_FRESH: Duration = Duration::from_secs(300);
/// And how long, while the provider cannot be reached.
const KEYS_USABLE: Duration = Duration::from_secs(3600);
/// Anyone can send an unknown `kid`, and must not make the gate hammer the provider.
const FETCH_GAP: Duration = Duration::from_secs(2);
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Keys {
    fetched: RwLock<Option<(Arc<[Value]>, Instant)>>,
    last_try: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Keys {
    /// The claims of `token`, if one of the keys at `url` has signed them.
    pub(super) async fn claims(
        &self,
        url: &Url,
        token: &Unverified<'_>,
    ) -> Result<Option<Value>, Problem> {
        Ok(self.candidates(url, token).await?.iter().find_map(|key| token.claims(key)))
    }

    async fn candidates(&self, url: &Url, token: &Unverified<'_>) -> Result<Vec<Value>, Problem> {
        let find = |age: Duration| {
            let keys = self.fetched.read().clone().filter(|(_, at)| at.elapsed() < age)?.0;
            Some(Vec::from_iter(keys.iter().filter(|key| token.may_be_signed_by(key)).cloned()))
        };
        if let Some(keys) = find(KEYS_FRESH).filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        let mut last_try = self.last_try.lock().await;
        if last_try.is_none_or(|last| last.elapsed() >= FETCH_GAP) {
            match fetch::<KeySet>(url, None).await {
                Ok(set) => *self.fetched.write() = Some((set.keys.into(), Instant::now())),
                Err(error) => tracing::error!(event = "jwks_failed", error),
            }
            *last_try = Some(Instant::now());
        }
        let unreachable = "the identity provider's keys cannot be fetched";
        find(KEYS_USABLE).ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, unreachable))
    }
}

/// One of the provider's JSON documents.
pub(super) async fn fetch<T: DeserializeOwned>(
    url: &Url,
    token: Option<&str>,
) -> Result<T, String> {
    let mut request = crate::http_client()?.get(url.clone()).timeout(TIMEOUT);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let body = async { request.send().await?.error_for_status()?.bytes().await }.await;
    serde_json::from_slice(&body.map_err(oncegate_api::explain)?)
        .map_err(|error| oncegate::settings::without_values(&error.to_string()))
}

/// Whether nobody on the way can read or change what is sent there.
pub(super) fn is_protected(url: &Url) -> bool {
    url.scheme() == "https" || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}
