//! What an operation is, and how it stands in HTTP.

use http::{Method, StatusCode};
use oncegate::{Call, Code, Decision, DecisionRequest, Redemption, Result, Role, Verdict};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::spans::Span;

/// The longest that one request may wait for a person.
pub const WAIT_SECONDS_MAX: u32 = 60;

/// How an operation stands in HTTP.
pub struct Route {
    pub(crate) name: &'static str,
    /// GET or POST.
    pub method: Method,
    /// With `{id}` for its parameter, if it has one.
    pub path: &'static str,
    /// A caller needs one of them.
    pub roles: &'static [Role],
    pub(crate) summary: &'static str,
    /// What sets it apart.
    pub kind: Kind,
}

/// What a server or a client must do differently for an operation.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its status follows the verdict of its decision.
    Decision {
        /// The status of a call that waits for a person.
        pending: StatusCode,
    },
    /// It stops calls, and so is needed most when the gate is flooded.
    Brake,
    /// Its body may hold a module.
    Upload,
    /// Nothing.
    Plain,
}

/// One thing that can be asked of a gate.
pub trait Operation: 'static {
    /// Its route.
    const ROUTE: Route;
    /// A POST's body, or a GET's query.
    type Input: Serialize + DeserializeOwned + JsonSchema + Clone + Send + Sync + 'static;
    /// Its answer.
    type Output: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Carries it out, and blocks. `id` is the path's parameter, and the caller's role has been
    /// checked.
    fn run(context: &Context, id: &str, input: Self::Input) -> Result<Self::Output>;

    /// The status that goes with an answer.
    fn status(_: &Self::Output) -> StatusCode {
        StatusCode::OK
    }
}

/// An operation that decides a call, which a server can do without a thread of its own.
pub trait CallOperation: Operation<Output = Decision> {
    /// What the gate is to decide.
    fn request(context: &Context, input: Self::Input) -> Result<DecisionRequest<Call, Redemption>>;
}

impl Context {
    /// Decides a call without a thread of its own, if that is brief.
    pub async fn decide<O: CallOperation>(
        &self,
        input: O::Input,
        traceparent: Option<&str>,
    ) -> Result<Decision> {
        let request = O::request(self, input)?;
        let span = Span::begin(&self.gate, &request, traceparent);
        let decision = self.gate.decide_async(request).await?;
        span.into_iter().for_each(|span| span.end(&decision));
        Ok(self.with_link(decision))
    }
}

/// Something that is made from the table of operations.
pub trait Visitor {
    /// One that decides a call.
    fn call<O: CallOperation>(&mut self);

    /// One whose pending answer a caller may wait out, with `?wait=SECONDS`.
    fn waiting<O: Operation<Output = Decision>>(&mut self);

    /// Any other.
    fn other<O: Operation>(&mut self);
}

pub(crate) fn decision_status(decision: &Decision, pending: StatusCode) -> StatusCode {
    match decision.verdict {
        Verdict::Allow => StatusCode::OK,
        Verdict::Pending => pending,
        Verdict::Deny if decision.code == Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Verdict::Deny => StatusCode::FORBIDDEN,
    }
}
