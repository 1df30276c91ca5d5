//! Errors as problem details (RFC 9457), and back again for a client.

use http::StatusCode;
use oncegate::{Error, Report};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The media type of a [`Problem`].
pub const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

/// Why a request has no answer.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Always `about:blank`.
    r#type: String,
    /// The status in words.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// The cause.
    pub detail: String,
    /// For a policy that does not load, each fault with its line.
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<Box<Report>>,
}

impl Problem {
    /// A problem with this status and cause.
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            detail: detail.into(),
            report: None,
        }
    }

    /// Its status.
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Invalid(_) | Error::Rejected(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::UnknownIntent(_) | Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::CredentialLapsed => StatusCode::UNAUTHORIZED,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Conflict(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let problem = Self::new(status, error.to_string());
        match error {
            Error::Rejected(report) => Self { report: Some(report), ..problem },
            _ => problem,
        }
    }
}

impl From<Problem> for Error {
    fn from(Problem { status, detail, report, .. }: Problem) -> Self {
        match (status, report) {
            (_, Some(report)) => Self::Rejected(report),
            (401 | 403, _) => Self::Forbidden(detail),
            (404, _) => Self::NotFound(detail),
            (409, _) => Self::Conflict(detail),
            (413 | 414 | 431, _) => Self::TooLarge(detail),
            (400 | 422, _) => Self::Invalid(detail),
            _ => Self::Unavailable(detail),
        }
    }
}

/// An HTTP client's error with its causes, and without its URL, which may hold a secret.
pub fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The pause that an answer asks for, if it gives one in seconds, up to an hour.
pub fn retry_after(headers: &http::HeaderMap) -> Option<std::time::Duration> {
    let seconds: f64 = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    std::time::Duration::try_from_secs_f64(seconds.min(3600.0)).ok()
}
