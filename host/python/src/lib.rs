//! The native part of the Python package: a connection to a gate, in this process or behind a URL.
//! It lets go of the interpreter while the gate works.

mod decision;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use oncegate::{
    Clock, Code, Error, Gate, Identity, ManualClock, PolicySource, Role, Settings, SystemClock,
};
use oncegate_api::wire::{Arguments, CallRequest, Nothing, RedeemRequest};
use oncegate_api::{self as api, Operation};
use pyo3::prelude::*;

use decision::Decision;

pyo3::create_exception!(
    oncegate,
    GateError,
    pyo3::exceptions::PyException,
    "An operation was not carried out."
);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Connection, Decision, GateError};
}

#[pyclass(frozen)]
struct Connection {
    way: api::Connection,
    /// Only a throw-away gate has one.
    clock: Option<ManualClock>,
}

/// A tool, its arguments and its target.
type ToolCall = (String, String, Option<String>);

/// A life for the token, an attempt, a call id and a context.
type Extras = (Option<u64>, Option<String>, Option<String>, Option<BTreeMap<String, String>>);
/// A user, an agent, permissions, attributes and a task.
type Caller = (
    Option<String>,
    Option<String>,
    Option<Vec<String>>,
    Option<BTreeMap<String, String>>,
    Option<String>,
);

#[pymethods]
impl Connection {
    #[staticmethod]
    fn open(py: Python<'_>, dir: PathBuf) -> PyResult<Self> {
        py.detach(|| Gate::open(dir)).map(Self::embed).map_err(raise)
    }

    #[staticmethod]
    fn init(
        py: Python<'_>,
        dir: PathBuf,
        policy: PathBuf,
        module: Option<PathBuf>,
    ) -> PyResult<Self> {
        let source =
            || PolicySource::read(&policy, module.as_deref(), &Settings::read(&dir)?.limits);
        py.detach(|| Gate::init(&dir, &source()?)).map(Self::embed).map_err(raise)
    }

    #[staticmethod]
    fn connect(url: &str, key: &str, timeout: f64) -> PyResult<Self> {
        let patience = Duration::try_from_secs_f64(timeout).map_err(raise)?;
        let way = api::Connection::remote(url, key, patience).map_err(raise)?;
        Ok(Self { way, clock: None })
    }

    fn submit(
        &self,
        py: Python<'_>,
        operation: &str,
        call: ToolCall,
        caller: Caller,
        extras: Extras,
    ) -> PyResult<Decision> {
        let (ttl, attempt, call_id, context) = extras;
        let ((tool, arguments, target), (user, agent, permissions, attributes, task)) =
            (call, caller);
        let arguments = Arguments(arguments);
        let call = CallRequest {
            tool,
            arguments,
            user,
            agent,
            permissions,
            attributes,
            target,
            task,
            ttl,
            attempt,
            call_id,
            context,
            refusal: None,
        };
        match operation {
            "check" => self.decide::<api::Check>(py, "", call),
            "propose" => self.decide::<api::Propose>(py, "", call),
            "issue" => self.decide::<api::Issue>(py, "", call),
            "authorize" => self.decide::<api::Authorize>(py, "", call),
            other => Err(raise(format!("there is no operation `{other}`"))),
        }
    }

    fn redeem(
        &self,
        py: Python<'_>,
        call: ToolCall,
        token: String,
        agent: String,
        attempt: Option<String>,
    ) -> PyResult<Decision> {
        let (tool, arguments, target) = (call.0, Arguments(call.1), call.2);
        self.decide::<api::Redeem>(
            py,
            "",
            RedeemRequest { tool, arguments, token, agent, target, attempt },
        )
    }

    fn collect(&self, py: Python<'_>, id: &str) -> PyResult<Decision> {
        self.decide::<api::Collect>(py, id, Nothing {})
    }

    #[staticmethod]
    fn temporary(py: Python<'_>, policy: PathBuf, module: Option<PathBuf>) -> PyResult<Self> {
        let clock = ManualClock::new(SystemClock.now());
        let make = || {
            let source = PolicySource::read(
                &policy,
                module.as_deref(),
                &Settings::from_environment()?.limits,
            )?;
            Gate::builder().clock(clock.clone()).temporary(&source)
        };
        let embedded = py.detach(make).map(Self::embed).map_err(raise)?;
        Ok(Self { clock: Some(clock), ..embedded })
    }

    fn advance(&self, seconds: i64) -> PyResult<()> {
        let clock = self
            .clock
            .as_ref()
            .ok_or_else(|| raise("only a throw-away gate has a clock to move"))?;
        clock.advance(seconds);
        Ok(())
    }

    /// Returns why the result vouches for less than it might, if it does.
    fn settle(
        &self,
        py: Python<'_>,
        id: &str,
        outcome: &str,
        result: Option<&str>,
    ) -> PyResult<Option<String>> {
        let outcome = outcome.parse().map_err(raise)?;
        Ok(py.detach(|| self.way.settle(id, outcome, result)).map_err(raise)?.warning)
    }

    /// The other operations, as JSON.
    fn send(&self, py: Python<'_>, operation: &str, id: &str, input: &str) -> PyResult<String> {
        py.detach(|| match operation {
            "begin_task" => self.send_json::<api::BeginTask>(id, input),
            "say" => self.send_json::<api::Say>(id, input),
            "end_task" => self.send_json::<api::EndTask>(id, input),
            "task" => self.send_json::<api::GetTask>(id, input),
            "tasks" => self.send_json::<api::ListTasks>(id, input),
            "approve" => self.send_json::<api::Approve>(id, input),
            "reject" => self.send_json::<api::Reject>(id, input),
            "approve_all" => self.send_json::<api::ApproveAll>(id, input),
            "reject_all" => self.send_json::<api::RejectAll>(id, input),
            "settle" => self.send_json::<api::Settle>(id, input),
            "intent" => self.send_json::<api::GetIntent>(id, input),
            "withdraw" => self.send_json::<api::Withdraw>(id, input),
            "grants" => self.send_json::<api::ListGrants>(id, input),
            "revoke_grant" => self.send_json::<api::RevokeGrant>(id, input),
            "revoke" => self.send_json::<api::Revoke>(id, input),
            "revoke_all" => self.send_json::<api::RevokeAll>(id, input),
            "freeze" => self.send_json::<api::Freeze>(id, input),
            "thaw" => self.send_json::<api::Thaw>(id, input),
            "intents" => self.send_json::<api::ListIntents>(id, input),
            other => Err(raise(format!("there is no operation `{other}`"))),
        })
    }
}

impl Connection {
    fn embed(gate: Gate) -> Self {
        let identity = Identity::new("python", [Role::Operator]);
        let origin =
            gate.settings().server.public_url.as_deref().map(|url| url.trim_end_matches('/'));
        Self { way: api::Connection::local(&gate, identity, origin), clock: None }
    }

    fn decide<O: Operation<Output = oncegate::Decision>>(
        &self,
        py: Python<'_>,
        id: &str,
        input: O::Input,
    ) -> PyResult<Decision> {
        match py.detach(|| self.way.send::<O>(id, input)) {
            Err(Error::Unavailable(cause)) => Ok(oncegate::Decision::new(Code::Unavailable, cause)),
            answer => answer.map_err(raise),
        }
        .map(Decision)
    }

    fn send_json<O: Operation>(&self, id: &str, input: &str) -> PyResult<String> {
        let output = self.way.send::<O>(id, serde_json::from_str(input).map_err(raise)?);
        serde_json::to_string(&output.map_err(raise)?).map_err(raise)
    }
}

fn raise(error: impl std::fmt::Display) -> PyErr {
    GateError::new_err(error.to_string())
}
