//! The gate's own answers, in a shape from which vendors' SDKs take the message for their exceptions.

use futures_util::StreamExt;
use http::{HeaderValue, Response, StatusCode, header};
use oncegate::{Code, Decision, IntentId};
use oncegate_api::Problem;
use oncegate_executor::{explain, undecided};
use serde::Serialize;

use super::Body;

/// An extension of the answer, by which a run's proxy tells the gate's refusal from an API's own.
#[derive(Clone)]
pub(crate) struct Refused(pub(crate) String);

/// Why the API's own answer is not coming.
pub(super) enum Refusal {
    /// The call does not run.
    Decided { status: StatusCode, decision: Box<Decision> },
    /// It was allowed, and the API has not answered.
    Failed { id: IntentId, failure: Failure },
}

/// Why there is no answer.
pub(super) enum Failure {
    /// The request surely did not reach the API.
    Unsent(String),
    /// It may have.
    Unknown { cause: String, is_late: bool },
}

#[derive(Serialize)]
struct WithError<'b, T> {
    #[serde(flatten)]
    body: &'b T,
    error: SdkError<'b>,
}

#[derive(Serialize)]
struct SdkError<'b> {
    r#type: &'static str,
    code: &'b str,
    message: &'b str,
}

#[derive(Serialize)]
struct Unanswered<'b> {
    message: &'b str,
    intent_id: IntentId,
    may_have_run: bool,
}

impl Refusal {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Box::new(Decision::new(code, message)).into()
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArguments, message)
    }

    pub(super) fn malformed(message: impl Into<String>) -> Self {
        Self::invalid(message).with_status(StatusCode::BAD_REQUEST)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        match self {
            Self::Decided { decision, .. } => Self::Decided { status, decision },
            failed @ Self::Failed { .. } => failed,
        }
    }

    pub(super) fn into_response(self) -> Response<Body> {
        match self {
            Self::Decided { status, mut decision } => {
                decision.message = match decision.code {
                    // `explain` says that the call did not run, which is not so for an earlier try.
                    Code::Replay => format!(
                        "The gate did not send this call again (REPLAY): {}.",
                        decision.message
                    ),
                    _ => explain(&decision),
                };
                let mut response =
                    respond(status, &decision, decision.code.as_str(), &decision.message);
                response.extensions_mut().insert(Refused(decision.message));
                response
            }
            Self::Failed { id, failure } => unanswered(id, &failure),
        }
    }
}

impl From<Box<Decision>> for Refusal {
    fn from(decision: Box<Decision>) -> Self {
        let status = match decision.code {
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        };
        Self::Decided { status, decision }
    }
}

impl From<oncegate::Error> for Refusal {
    fn from(error: oncegate::Error) -> Self {
        let has_lapsed = matches!(error, oncegate::Error::CredentialLapsed);
        let refusal = Self::from(Box::new(undecided(error)));
        if has_lapsed { refusal.with_status(StatusCode::UNAUTHORIZED) } else { refusal }
    }
}

/// For a request that never came to a decision, such as one with no key.
pub fn problem_response(problem: &Problem) -> Response<Body> {
    #[derive(Serialize)]
    struct WithMessage<'p> {
        #[serde(flatten)]
        problem: &'p Problem,
        message: &'p str,
    }
    let body = WithMessage { problem, message: &problem.detail };
    respond(problem.status(), &body, &problem.title, &problem.detail)
}

fn unanswered(intent_id: IntentId, failure: &Failure) -> Response<Body> {
    let (code, message) = match failure {
        Failure::Unsent(cause) => (
            "API_UNREACHABLE",
            format!("The gate could not reach the API, so the call was not sent: {cause}."),
        ),
        Failure::Unknown { cause, .. } => (
            "OUTCOME_UNKNOWN",
            format!(
                "The gate has no answer from the API, so the call may have run, and stays charged: {cause}."
            ),
        ),
    };
    let status = match failure {
        Failure::Unknown { is_late: true, .. } => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    let may_have_run = matches!(failure, Failure::Unknown { .. });
    respond(status, &Unanswered { message: &message, intent_id, may_have_run }, code, &message)
}

fn respond(status: StatusCode, body: &impl Serialize, code: &str, message: &str) -> Response<Body> {
    let error = SdkError { r#type: "oncegate", code, message };
    let json = serde_json::to_vec(&WithError { body, error }).unwrap_or_default();
    let length = json.len();
    let mut response = Response::new(futures_util::stream::iter([Ok(json.into())]).boxed());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    response
}
