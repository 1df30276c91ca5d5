//! Reads a request's body, once there is room for it.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use oncegate::Digest;
use oncegate_api::Problem;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::memory::Reserved;
use crate::routes::{Incoming, malformed};

/// A body up to this size is bounded by the number of connections alone, and never waits.
const SMALL_BYTES: usize = 32 << 10;

/// The most that a route takes, and what says so.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: usize,
    pub(crate) source: &'static str,
}

impl Incoming {
    pub(crate) fn body_limit(&self) -> Limit {
        Limit { bytes: self.app.gate.settings().server.body_bytes, source: "`server.body_bytes`" }
    }

    /// For a caller who has proved no credential.
    pub(crate) async fn small_body(&mut self) -> Result<Vec<u8>, Problem> {
        let limit = Limit { bytes: SMALL_BYTES, source: "fixed for the pages" };
        let (mut body, mut bytes) = (self.body_within(limit)?, Vec::new());
        match read_past(&mut body, &mut bytes, limit.bytes, self.app.patience()).await? {
            Read::Whole => Ok(bytes),
            Read::Part => Err(limit.exceeded()),
        }
    }

    pub(crate) async fn body(
        &mut self,
        credential: Digest,
        limit: Limit,
    ) -> Result<(Vec<u8>, Reserved), Problem> {
        let (mut body, mut bytes) = (self.body_within(limit)?, Vec::new());
        let (app, patience) = (&self.app, self.app.patience());
        let declared = body.size_hint().exact().and_then(|bytes| usize::try_from(bytes).ok());
        // One that comes in chunks is taken for small until it proves otherwise.
        if declared.is_none_or(|bytes| bytes <= SMALL_BYTES) {
            let most = SMALL_BYTES.min(limit.bytes);
            match read_past(&mut body, &mut bytes, most, patience).await? {
                Read::Whole => return Ok((bytes, Reserved::default())),
                Read::Part if bytes.len() > limit.bytes => return Err(limit.exceeded()),
                Read::Part => {}
            }
        }
        let mut reserved = match app.reserve_body(credential, declared.unwrap_or(limit.bytes)).await
        {
            Ok(reserved) => reserved,
            Err(problem) => {
                self.put_back(body);
                return Err(problem);
            }
        };
        let declared = declared.unwrap_or_default();
        bytes.reserve_exact(declared);
        // A large body, which only an operator may send, gets as long again for each 4 MiB.
        let patience = patience.saturating_mul(1 + (declared >> 22) as u32);
        match read_past(&mut body, &mut bytes, limit.bytes, patience).await? {
            Read::Whole => reserved.shrink_to(bytes.len()),
            Read::Part => return Err(limit.exceeded()),
        }
        Ok((bytes, reserved))
    }

    fn body_within(&mut self, limit: Limit) -> Result<Body, Problem> {
        let body = self.take_body();
        if body.size_hint().lower() > limit.bytes as u64 {
            return Err(limit.exceeded());
        }
        Ok(body)
    }
}

impl Limit {
    fn exceeded(self) -> Problem {
        let Self { bytes, source } = self;
        let detail =
            format!("the body is larger than this route's limit of {bytes} bytes ({source})");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }
}

/// No body at all reads as `{}`.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    match body.trim_ascii_start() {
        [] => serde_json::from_str("{}"),
        object @ [b'{', ..] => serde_json::from_slice(object),
        // serde would read a list as the fields in their order.
        _ => return Err(malformed("the body must be a JSON object")),
    }
    .map_err(|error| malformed(&format!("the body does not fit this route: {error}")))
}

/// [`parse`], for a large body on a thread that serves no socket.
pub(crate) async fn parse_aside<T: DeserializeOwned + Send + 'static>(
    body: Vec<u8>,
) -> Result<T, Problem> {
    if body.len() <= SMALL_BYTES {
        parse(&body)
    } else {
        crate::blocking(move || Ok(parse(&body))).await?
    }
}

enum Read {
    Whole,
    Part,
}

/// Reads until the body ends, or `bytes` holds more than `most`. Each chunk is copied at once, since
/// even a tiny one would keep a whole buffer alive.
async fn read_past(
    body: &mut Body,
    bytes: &mut Vec<u8>,
    most: usize,
    patience: Duration,
) -> Result<Read, Problem> {
    let deadline = Instant::now() + patience;
    while bytes.len() <= most {
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(Some(Err(_))) => return Err(malformed("the body broke off")),
            Ok(None) => return Ok(Read::Whole),
            Err(_) => {
                let detail = "the body took too long to arrive (`server.client_timeout_seconds`)";
                return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, detail));
            }
        }
    }
    Ok(Read::Part)
}
