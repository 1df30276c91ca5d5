//! The proxy that every HTTP client here takes from the environment.

use reqwest::{NoProxy, Proxy};

const VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

/// It only tunnels HTTPS. Plain HTTP is for this host, and a proxy could read its credentials and
/// forge its answers, such as an identity provider's keys.
#[doc(hidden)]
pub fn https_only_proxy() -> Proxy {
    let named = VARIABLES.iter().flat_map(std::env::var).find(|url| !url.is_empty());
    match named.map(Proxy::https) {
        Some(Ok(proxy)) => proxy.no_proxy(NoProxy::from_env()),
        // A client that is given no proxy looks for one by itself.
        _ => Proxy::custom(|_| None::<String>),
    }
}
