//! One API as the settings describe it, and the sending of a request to it.

use std::time::Duration;

use http::{HeaderMap, Method};
use oncegate::settings;
use oncegate_api::explain;
use url::Url;

use super::credential::Credential;
use super::headers::HeaderRules;
use super::refusal::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Upstream {
    pub(super) name: String,
    pub(super) url: Url,
    pub(super) credential: Credential,
    pub(super) headers: HeaderRules,
    pub(super) wait: Duration,
    client: reqwest::Client,
}

/// A request that holds none of the agent's bytes, but for headers that may pass.
pub(super) struct Outgoing {
    pub(super) method: Method,
    /// Encoded, with any query.
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<String>,
}

impl Upstream {
    pub(super) fn new(name: &str, settings: &settings::Api) -> Result<Self, String> {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(
                "its name is part of a URL, so it has only letters, digits, `-` and `_`".into()
            );
        }
        let is_plain = |url: &Url| {
            let has_more = url.query().or(url.fragment()).or(url.password()).is_some();
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && !has_more
        };
        let url = Url::parse(&settings.url).ok().filter(is_plain);
        let url =
            url.ok_or("`url` must be like https://api.example.com, with no user and no query")?;
        let client = reqwest::Client::builder()
            .proxy(oncegate::https_only_proxy())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(Duration::from_secs(settings.timeout_seconds.max(1).into()))
            // A request that meets a connection as it closes has an unknown outcome.
            .pool_idle_timeout(Duration::from_secs(2));
        Ok(Self {
            name: name.into(),
            url,
            credential: Credential::new(name, settings)?,
            headers: HeaderRules::new(name, settings)?,
            wait: Duration::from_secs(settings.wait_seconds.into()),
            client: client.build().map_err(explain)?,
        })
    }

    /// Its URL, to which a path can be added.
    pub(super) fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub(super) async fn send(&self, outgoing: Outgoing) -> Result<reqwest::Response, Failure> {
        let Outgoing { method, path, headers, body } = outgoing;
        let mut request =
            self.client.request(method, format!("{}{path}", self.base())).headers(headers);
        if let Some(body) = body {
            request = request.body(body);
        }
        request.send().await.map_err(|error| {
            let is_unsent = error.is_connect() || error.is_builder();
            let is_late = error.is_timeout();
            // This leaves out the URL, which may hold a secret argument.
            let cause = explain(error);
            if is_unsent { Failure::Unsent(cause) } else { Failure::Unknown { cause, is_late } }
        })
    }
}
