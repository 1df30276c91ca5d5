//! HTTP as the proxy speaks it, to an upstream and to its authorization server.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use oncegate::settings;
use oncegate_api::explain;
use reqwest::Response;

use crate::message::MESSAGE_BYTES_MAX;

/// It follows a redirect only within one origin, and only one that keeps the request whole.
pub(crate) fn client() -> Result<reqwest::Client, String> {
    let redirects = reqwest::redirect::Policy::custom(|next| {
        let is_near = next.previous().len() < 5
            && next.previous().iter().all(|url| url.origin() == next.url().origin());
        if is_near && matches!(next.status().as_u16(), 307 | 308) {
            next.follow()
        } else {
            next.stop()
        }
    });
    let client = reqwest::Client::builder()
        .proxy(oncegate::https_only_proxy())
        .redirect(redirects)
        .retry(reqwest::retry::never())
        .referer(false);
    let client = client.user_agent(concat!("Oncegate/", env!("CARGO_PKG_VERSION")));
    client
        .connect_timeout(Duration::from_secs(10))
        .pool_idle_timeout(Duration::from_secs(2))
        .build()
        .map_err(explain)
}

pub(crate) fn fixed_headers(settings: &settings::Upstream) -> Result<HeaderMap, String> {
    let token =
        settings.token.iter().map(|token| ("authorization", format!("Bearer {}", token.reveal())));
    let others =
        settings.headers.iter().map(|(name, value)| (name.as_str(), value.reveal().into()));
    let header = |(name, value): (&str, String)| {
        let both = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        both.ok_or_else(|| {
            format!("its header `{name:.64}` has a character that no header can hold")
        })
    };
    token.chain(others).map(header).collect()
}

pub(crate) const TOO_LONG: &str = "its message is too long";

pub(crate) async fn whole_body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut whole = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        whole.extend(chunk);
        if whole.len() > MESSAGE_BYTES_MAX {
            return Err(TOO_LONG.into());
        }
    }
    Ok(whole)
}
