//! Asks a gate in this process, or one behind a URL, for the same operations.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use http::{Method, StatusCode, header};
use oncegate::audit::{Entry, Source};
use oncegate::{
    Digest, Error, Gate, Identity, Outcome, PolicySource, RESULT_BYTES_MAX, Result, view,
};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::context::Context;
use crate::operations::{GetPolicyFiles, GetStatus, ListCheckpoints, ListEntries, Settle};
use crate::problem::{PROBLEM_MEDIA_TYPE, Problem, explain};
use crate::route::{Kind, Operation};
use crate::wire::{After, Nothing, Settlement, ToolResult};

/// Long enough for a large module to compile.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A way to a gate. Its methods block.
#[derive(Clone)]
pub struct Connection(Way);

#[derive(Clone)]
enum Way {
    Local(Context),
    Remote { client: reqwest::blocking::Client, url: url::Url, key: Arc<str>, patience: Duration },
}

impl Connection {
    /// Whoever holds a gate holds its keys, so no role is checked. `origin` is that of its pages.
    pub fn local(gate: &Gate, identity: Identity, origin: Option<&str>) -> Self {
        let actor = (&identity).into();
        Self(Way::Local(Context {
            is_local: true,
            ..Context::new(gate, identity.into(), actor, origin)
        }))
    }

    /// To the server at `url`, with an API key or a JWT. `patience` is the wait for a decision.
    pub fn remote(url: &str, key: &str, patience: Duration) -> Result<Self> {
        let url = url::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Invalid("a server is named by a URL, such as http://127.0.0.1:8470".into())
        })?;
        let client = (reqwest::blocking::Client::builder()
            .proxy(oncegate::https_only_proxy())
            .redirect(reqwest::redirect::Policy::none()))
        .connect_timeout(Duration::from_secs(5))
        // Below the server's own limit, so that no request meets a connection as it closes.
        .pool_idle_timeout(Duration::from_secs(5))
        .build();
        let client = client.map_err(|error| Error::Unavailable(explain(error)))?;
        Ok(Self(Way::Remote { client, url, key: key.trim().into(), patience }))
    }

    /// The gate, unless it is served.
    pub fn gate(&self) -> Option<&Gate> {
        self.context().map(|context| &context.gate)
    }

    /// What its operations run in, unless the gate is served.
    pub fn context(&self) -> Option<&Context> {
        match &self.0 {
            Way::Local(context) => Some(context),
            Way::Remote { .. } => None,
        }
    }

    /// A hash of `text` from which nobody can guess it without this connection's secret.
    pub fn fingerprint(&self, text: &str) -> Digest {
        match &self.0 {
            Way::Local(context) => context.gate.fingerprint(text),
            Way::Remote { key, .. } => Digest::of_parts(&[key.as_bytes(), text.as_bytes()]),
        }
    }

    /// Settles an intent. A `result` that the gate would refuse is left out, and the answer says so,
    /// since the call has run whatever its result is like.
    pub fn settle(&self, id: &str, outcome: Outcome, result: Option<&str>) -> Result<view::Intent> {
        let settle =
            |result| self.send::<Settle>(id, Settlement { outcome, result, unsent: false });
        let Some(text) = result.filter(|_| outcome == Outcome::Done) else { return settle(None) };
        let cause =
            match (text.len() <= RESULT_BYTES_MAX).then(|| RawValue::from_string(text.into())) {
                None => format!("it is larger than {RESULT_BYTES_MAX} bytes"),
                Some(Err(_)) => "it is not JSON".into(),
                Some(Ok(raw)) => match settle(Some(ToolResult(raw))) {
                    Err(Error::TooLarge(cause)) => cause,
                    settled => return settled,
                },
            };
        let mut settled = settle(None)?;
        settled.warning = Some(format!("the result vouches for nothing: {cause}"));
        Ok(settled)
    }

    /// Carries out an operation. `id` is its path's parameter, if it has one.
    pub fn send<O: Operation>(&self, id: &str, input: O::Input) -> Result<O::Output> {
        let (client, mut url, key, patience) = match &self.0 {
            Way::Local(context) => return O::run(context, id, input),
            Way::Remote { client, url, key, patience } => (client, url.clone(), key, *patience),
        };
        if let Ok(mut path) = url.path_segments_mut() {
            let steps = O::ROUTE.path.split('/').skip(1);
            path.pop_if_empty().extend(steps.map(|step| if step == "{id}" { id } else { step }));
        }
        let unwritable = |error: serde_json::Error| Error::Invalid(error.to_string());
        let request = if O::ROUTE.method == Method::GET {
            let members = serde_json::to_value(&input).map_err(unwritable)?;
            for (name, value) in members.as_object().into_iter().flatten() {
                match value {
                    Value::Null => {}
                    Value::String(text) => drop(url.query_pairs_mut().append_pair(name, text)),
                    other => drop(url.query_pairs_mut().append_pair(name, &other.to_string())),
                }
            }
            client.get(url)
        } else {
            let body = serde_json::to_vec(&input).map_err(unwritable)?;
            client.post(url).header(header::CONTENT_TYPE, "application/json").body(body)
        };

        let unreachable =
            |error| Error::Unavailable(format!("the server did not answer: {}", explain(error)));
        let timeout =
            if matches!(O::ROUTE.kind, Kind::Decision { .. }) { patience } else { TIMEOUT };
        let response = request.bearer_auth(key).timeout(timeout).send().map_err(unreachable)?;
        let status = response.status();
        let is_problem =
            response.headers().get(header::CONTENT_TYPE).is_some_and(|t| t == PROBLEM_MEDIA_TYPE);
        let body = response.bytes().map_err(unreachable)?;
        let strange =
            || Error::Unavailable(format!("the server's answer ({status}) is not a gate's"));
        if is_problem {
            return Err(
                serde_json::from_slice::<Problem>(&body).map_or_else(|_| strange(), Into::into)
            );
        }
        // A proxy in front, or the HTTP layer itself, may refuse before the gate can say why.
        if let Some(part) = part_too_large(status) {
            return Err(Error::TooLarge(format!(
                "the request is too large for the server: {part}"
            )));
        }
        let output = serde_json::from_slice(&body).ok();
        output.filter(|output| O::status(output) == status).ok_or_else(strange)
    }
}

impl From<Context> for Connection {
    fn from(context: Context) -> Self {
        Self(Way::Local(context))
    }
}

impl Source for Connection {
    fn entries(&self, after: u64) -> Result<Vec<Entry>> {
        self.send::<ListEntries>("", After { after })
    }

    fn checkpoints(&self, after: u64) -> Result<Vec<String>> {
        self.send::<ListCheckpoints>("", After { after })
    }

    fn policy_source(&self, version: Digest) -> Result<PolicySource> {
        let files = self.send::<GetPolicyFiles>(&version.to_string(), Nothing {})?;
        let module = base64::prelude::BASE64_STANDARD.decode(files.module).unwrap_or_default();
        Ok(PolicySource::new(&files.config).module(module))
    }

    fn active_version(&self) -> Result<Digest> {
        Ok(self.send::<GetStatus>("", Nothing {})?.policy_version)
    }
}

fn part_too_large(status: StatusCode) -> Option<&'static str> {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => Some("its body (`server.body_bytes`, or a proxy's limit)"),
        StatusCode::URI_TOO_LONG | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => {
            Some("its URL and headers (`server.header_bytes`, or a proxy's limit)")
        }
        _ => None,
    }
}

/// As much of a prompt as a gate reads, and a little more, so that it says that there was more.
pub fn prompt_to_send(mut prompt: String) -> String {
    prompt.truncate(prompt.floor_char_boundary(RESULT_BYTES_MAX + 8));
    prompt
}
