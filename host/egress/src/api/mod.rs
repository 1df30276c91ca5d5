//! The gate stands in for an HTTP API: the agent gets a base URL, and the credential stays here.
//!
//! What goes upstream is built from the canonical arguments and the policy's route alone.

mod answer;
mod credential;
mod exchange;
mod form;
mod headers;
mod incoming;
mod links;
mod mask;
mod outgoing;
mod refusal;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::{Request, Response, StatusCode};
use oncegate::{Actor, Caller, Error, Gate};
use oncegate_api::Problem;

use exchange::Exchange;
pub(crate) use refusal::Refused;
pub use refusal::problem_response;
use upstream::Upstream;

/// An answer's body, which may be large or never end.
pub type Body = BoxStream<'static, std::io::Result<Bytes>>;

/// All the APIs in a gate's settings.
pub struct Apis {
    gate: Gate,
    by_name: BTreeMap<String, Arc<Upstream>>,
}

/// Who sends a request, as the way in has authenticated them.
#[derive(Clone)]
pub struct Agent {
    /// Whom its calls are for.
    pub caller: Caller,
    /// The task of its calls.
    pub task: String,
    /// With its credential, which the log names and each decision's commit checks.
    pub actor: Actor,
    /// Fails once that credential has lapsed. It may block.
    pub still_holds: Arc<dyn Fn() -> oncegate::Result<()> + Send + Sync>,
    /// The origin of the approval pages.
    pub pages: Option<String>,
    /// The URL by which it reaches this API, to which links in answers lead back.
    pub base_url: String,
}

impl Apis {
    /// Fails if an API's settings cannot work.
    pub fn new(gate: &Gate) -> oncegate::Result<Self> {
        let mut by_name = BTreeMap::new();
        for (name, settings) in &gate.settings().apis {
            let upstream = Upstream::new(name, settings);
            let upstream =
                upstream.map_err(|cause| Error::Invalid(format!("`apis.{name}`: {cause}")))?;
            by_name.insert(name.clone(), Arc::new(upstream));
        }
        Ok(Self { gate: gate.clone(), by_name })
    }

    /// Each API's name, with its own URL.
    pub fn urls(&self) -> impl Iterator<Item = (&str, &url::Url)> {
        self.by_name.iter().map(|(name, upstream)| (name.as_str(), &upstream.url))
    }

    /// Judges `request`, whose path is the part after the API's own URL, and sends it if it may run.
    pub async fn answer(
        &self,
        name: &str,
        agent: Agent,
        request: Request<Bytes>,
    ) -> Response<Body> {
        let Some(upstream) = self.by_name.get(name) else {
            let detail = format!("the gate's settings have no `[apis.{name:.64}]`");
            return problem_response(&Problem::new(StatusCode::NOT_FOUND, detail));
        };
        let exchange = Exchange::new(&self.gate, upstream.clone(), agent);
        exchange.run(request).await.unwrap_or_else(refusal::Refusal::into_response)
    }
}
