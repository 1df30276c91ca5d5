//! One request's way: to a call, to the gate's allow, to the API, and to its settlement.

use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::yield_now;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use oncegate::{
    Code, Decision, Digest, Error, Gate, Identity, IntentId, Outcome, Policy, Role, Why,
};
use oncegate_api::Context;
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_executor::{Executor, Permit, blocking};

use super::answer::Answer;
use super::credential::Proof;
use super::links::Links;
use super::refusal::{Failure, Refusal};
use super::upstream::{Outgoing, Upstream};
use super::{Agent, Body, incoming, outgoing};

/// How often one idempotency key is decided afresh after its call was not sent.
const UNSENT_TRIES_MAX: usize = 16;
/// A larger request is not parsed on a thread that serves others.
const BRIEF_BYTES: usize = 8 << 10;

pub(super) struct Exchange {
    gate: Gate,
    executor: Executor,
    upstream: Arc<Upstream>,
    agent: Agent,
}

/// A request that has been read by one policy's routes.
struct Reading {
    policy: Arc<Policy>,
    call: CallRequest,
    passing: HeaderMap,
}

/// The gate's leave to send a request.
struct Leave {
    id: IntentId,
    arguments: String,
    /// A repeat has none. The API knows the intent's key, and so repeats its answer without running
    /// the call again.
    permit: Option<Box<Permit>>,
}

impl Exchange {
    pub(super) fn new(gate: &Gate, upstream: Arc<Upstream>, agent: Agent) -> Self {
        let name = format!("api/{}", upstream.name);
        let actor = agent.actor.through(&name);
        let identity = Identity::new(name, [Role::Executor]);
        let context = Context::new(gate, identity.into(), actor, agent.pages.as_deref());
        Self {
            gate: context.gate.clone(),
            executor: Executor::new(context.into()),
            upstream,
            agent,
        }
    }

    pub(super) async fn run(self, request: Request<Bytes>) -> Result<Response<Body>, Refusal> {
        let still_holds = self.agent.still_holds.clone();
        let answer = self.relay(request).await;
        // No commit decides anything for a lapsed credential, whose holder is told only that.
        if matches!(answer, Err(Refusal::Decided { .. }))
            && let Err(lapsed @ Error::CredentialLapsed) = blocking(move || still_holds()).await
        {
            return Err(lapsed.into());
        }
        answer
    }

    async fn relay(self, request: Request<Bytes>) -> Result<Response<Body>, Refusal> {
        let reading = self.read(request).await?;
        let leave = self.clear(&reading).await?;
        // Each stage runs faster for many calls in a row, as a decision's do.
        yield_now().await;
        let outgoing = match self.prepare(&reading, &leave).await {
            Ok(outgoing) => outgoing,
            Err(refusal) => {
                leave.give_up().await;
                return Err(self.recorded(&reading.call, refusal).await);
            }
        };
        let id = leave.id;
        // The call is settled even if the agent hangs up.
        let sending = tokio::spawn(async move {
            yield_now().await;
            self.send(&reading, leave, outgoing).await
        });
        let sent = sending.await;
        yield_now().await;
        let interrupted =
            || Failure::Unknown { cause: "the gate was interrupted".into(), is_late: false };
        sent.unwrap_or_else(|_| Err(interrupted()))
            .map_err(|failure| Refusal::Failed { id, failure })
    }

    async fn read(&self, request: Request<Bytes>) -> Result<Reading, Refusal> {
        let policy = self.gate.policy_async(self.gate.active_version_async().await?).await?;
        let gate = self.gate.clone();
        let upstream = self.upstream.clone();
        let bytes = request.body().len() + request.uri().query().map_or(0, str::len);
        let mut call = self.call(format!("{} {:.200}", request.method(), request.uri().path()));
        let read = move || {
            let passing = read_into(&mut call, &request, &policy, &upstream, &gate);
            Ok((policy, call, passing))
        };
        let (policy, call, passing) =
            if bytes <= BRIEF_BYTES { read()? } else { blocking(read).await? };
        match passing {
            Ok(passing) => Ok(Reading { policy, call, passing }),
            Err(refusal) => Err(self.recorded(&call, refusal).await),
        }
    }

    async fn clear(&self, reading: &Reading) -> Result<Leave, Refusal> {
        let mut call = reading.call.clone();
        let wait = self.upstream.wait;
        let mut tries = 0;
        loop {
            let repeat = match self.executor.clear_within(&call, wait, |_| {}).await {
                Ok(permit) => return Ok(Leave::first(permit)),
                Err(repeat) if repeat.same_attempt => repeat,
                Err(refusal) => return Err(refusal.into()),
            };
            match (repeat.intent_id, repeat.outcome) {
                // Each repeat takes the same steps, so it finds the same later try.
                (Some(unsent), Some(Outcome::Failed)) if tries < UNSENT_TRIES_MAX => {
                    call.attempt = Some(format!("after {unsent}"));
                    tries += 1;
                }
                _ => return self.clear_repeat(reading, repeat).await,
            }
        }
    }

    async fn clear_repeat(
        &self,
        reading: &Reading,
        mut repeat: Box<Decision>,
    ) -> Result<Leave, Refusal> {
        let route = reading.policy.manifest.routes.of(&reading.call.tool);
        let has_key = self.upstream.headers.idempotency.is_some()
            && route.is_some_and(|route| takes_key(&route.method));
        let (true, Some(id), Some(arguments)) =
            (has_key, repeat.intent_id, repeat.arguments.take())
        else {
            repeat.arguments_text = None;
            repeat.message = "this idempotency key has been used for this call, which may have run, and \
                              the API has no `idempotency_header` under which it would be safe to repeat"
                .into();
            return Err(repeat.into());
        };
        // It has been charged and agreed to, but the policy or the user's permissions may refuse it by now.
        let afresh = self.executor.check(&reading.call).await;
        if afresh.verdict == oncegate::Verdict::Deny
            && !matches!(afresh.code, Code::OverBudget | Code::OverDailyCap | Code::TooManyPending)
        {
            return Err(self.recorded(&reading.call, Box::new(afresh).into()).await);
        }
        let gate = self.gate.clone();
        let spent = blocking(move || gate.intent(id)).await?;
        // Its own charge may be what overruns a budget.
        let mut asks = afresh.asks.iter().filter(|ask| ask.why != Why::Overrun);
        if asks.any(|ask| {
            !spent.asks.contains(ask) || afresh.policy_version != Some(spent.policy_version)
        }) {
            let message =
                "the call has a new reason to ask since its first try, which may have run";
            return Err(self.recorded(&reading.call, Refusal::new(Code::Replay, message)).await);
        }
        let gate = self.gate.clone();
        let decision = blocking(move || gate.resend(id)).await?;
        match decision.code {
            Code::Ok => Ok(Leave { id, arguments: arguments.to_string(), permit: None }),
            _ => Err(Box::new(decision).into()),
        }
    }

    /// INVARIANT: a call is sent only on the route on which it was read, asked about and decided.
    async fn prepare(&self, reading: &Reading, leave: &Leave) -> Result<Outgoing, Refusal> {
        let id = leave.id;
        let decision = leave.permit.as_deref().map(Permit::decision);
        let asked_under = match decision.and_then(|decision| decision.asked_under) {
            Some(version) => version,
            None => self.policy_of_earlier(id).await?,
        };
        let decided_under = decision.and_then(|decision| decision.policy_version);
        let asked = self.gate.policy_async(asked_under).await?;
        let decided =
            self.gate.policy_async(decided_under.unwrap_or(reading.policy.version)).await?;
        let tool = &reading.call.tool;
        let route = decided.manifest.routes.of(tool);
        if [&reading.policy, &asked].iter().any(|policy| policy.manifest.routes.of(tool) != route) {
            return Err(Refusal::new(
                Code::PolicyChanged,
                "the tool's route has changed since the call was made",
            ));
        }
        let built =
            outgoing::build(&self.upstream, &decided.manifest.routes, tool, &leave.arguments);
        let mut outgoing = built.map_err(Refusal::invalid)?;
        let from_arguments = std::mem::replace(&mut outgoing.headers, reading.passing.clone());
        outgoing.headers.extend(from_arguments);
        outgoing.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(name) = self
            .upstream
            .headers
            .idempotency
            .as_ref()
            .filter(|_| takes_key(outgoing.method.as_str()))
        {
            let key = HeaderValue::try_from(format!("oncegate-{id}"));
            outgoing
                .headers
                .insert(name, key.map_err(|error| Refusal::invalid(error.to_string()))?);
        }
        Ok(outgoing)
    }

    /// That of an intent which an earlier commit has spent, if the agent's credential still holds.
    async fn policy_of_earlier(&self, id: IntentId) -> oncegate::Result<Digest> {
        let gate = self.gate.clone();
        let still_holds = self.agent.still_holds.clone();
        blocking(move || still_holds().and_then(|()| Ok(gate.intent(id)?.policy_version))).await
    }

    async fn send(
        &self,
        reading: &Reading,
        leave: Leave,
        mut outgoing: Outgoing,
    ) -> Result<Response<Body>, Failure> {
        let id = leave.id;
        let proof = match self.upstream.credential.proof().await {
            Ok(proof) => proof,
            Err(cause) => return Err(leave.fail_unsent(cause).await),
        };
        outgoing.headers.extend(proof.headers.clone());
        let links = self.links(reading, &outgoing);
        let running = leave.into_permit().map(Permit::begin);
        let response = match (self.upstream.send(outgoing).await, running) {
            (Ok(response), Some(running)) if response.status() == StatusCode::UNAUTHORIZED => {
                running.unsent().await;
                response
            }
            (Ok(response), _) => response,
            (Err(unsent @ Failure::Unsent(_)), Some(running)) => {
                running.unsent().await;
                return Err(unsent);
            }
            (Err(Failure::Unsent(cause)), None) => {
                return Err(Failure::Unknown { cause, is_late: false });
            }
            (Err(unknown), _) => return Err(unknown),
        };
        Ok(self.settle(reading, id, response, &proof).await?.into_response(&links))
    }

    /// An error may come after the effect, so none returns the charge. Only a 2xx vouches.
    async fn settle(
        &self,
        reading: &Reading,
        id: IntentId,
        response: reqwest::Response,
        proof: &Proof,
    ) -> Result<Answer, Failure> {
        yield_now().await;
        let rule = reading.policy.manifest.task_rules.get(&reading.call.tool);
        let vouches =
            response.status().is_success() && rule.is_some_and(|rule| !rule.vouches.is_empty());
        let answer = Answer::read(response, &proof.secrets, vouches).await;
        let answer = answer.map_err(|cause| Failure::Unknown { cause, is_late: false })?;
        match answer.status {
            StatusCode::UNAUTHORIZED => self.upstream.credential.forget(proof).await,
            // The call may still be running, or may have been cut short.
            StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {}
            status if status.is_server_error() => {}
            _ => {
                let result = answer.text().filter(|_| vouches).map(String::from);
                self.executor.settle(id, Outcome::Done, result).await;
            }
        }
        Ok(answer)
    }

    fn call(&self, tool: String) -> CallRequest {
        let Agent { caller, task, .. } = &self.agent;
        CallRequest { tool, ..CallRequest::by(caller, Some(task.clone()), &self.upstream.name) }
    }

    fn links(&self, reading: &Reading, outgoing: &Outgoing) -> Links {
        Links {
            policy: reading.policy.clone(),
            api: self.upstream.name.clone(),
            api_url: self.upstream.base().into(),
            gate_url: self.agent.base_url.clone(),
            path: outgoing.path.split('?').next().unwrap_or_default().into(),
        }
    }

    /// Puts a refusal of this way in's own into the log.
    async fn recorded(&self, call: &CallRequest, refusal: Refusal) -> Refusal {
        let Refusal::Decided { status, decision } = refusal else { return refusal };
        let call = CallRequest { attempt: None, ..call.clone() };
        Refusal::Decided {
            status,
            decision: Box::new(self.executor.refuse(&call, *decision).await),
        }
    }
}

/// Fills in `call` as far as the request can be read, and returns the headers that pass.
fn read_into(
    call: &mut CallRequest,
    request: &Request<Bytes>,
    policy: &Policy,
    upstream: &Upstream,
    gate: &Gate,
) -> Result<HeaderMap, Refusal> {
    let routes = &policy.manifest.routes;
    let path = incoming::segments(request.uri().path())?;
    let Some(found) = routes.find(&upstream.name, request.method().as_str(), &path) else {
        let message =
            format!("no tool in the policy has the route `{}` in `{}`", call.tool, upstream.name);
        return Err(Refusal::new(Code::ToolNotAllowed, message));
    };
    call.tool = found.tool.into();
    // So that nobody is asked about a path that cannot be sent.
    let value_of = |name: &str| Some(found.values.iter().find(|(own, _)| own == name)?.1.clone());
    routes.path_for(&upstream.name, found.tool, value_of).map_err(Refusal::invalid)?;
    call.arguments = Arguments(incoming::arguments(request, &found, &gate.settings().limits)?);
    call.attempt =
        upstream.headers.key_in(request.headers()).map(|key| Digest::of(key).to_string());
    upstream.headers.passing(request.headers(), found.route)
}

/// APIs ignore an idempotency key on a request that is meant only to read.
fn takes_key(method: &str) -> bool {
    method != Method::GET && method != Method::HEAD
}

impl Leave {
    fn first(permit: Permit) -> Self {
        let arguments = permit.arguments().into();
        Self { id: permit.intent_id(), arguments, permit: Some(Box::new(permit)) }
    }

    fn into_permit(self) -> Option<Permit> {
        self.permit.map(|permit| *permit)
    }

    /// Returns the charge. The approval is not kept, since the same call would be refused again.
    async fn give_up(self) {
        if let Some(permit) = self.into_permit() {
            permit.begin().failed().await;
        }
    }

    async fn fail_unsent(self, cause: String) -> Failure {
        match self.into_permit() {
            Some(permit) => {
                permit.give_up().await;
                Failure::Unsent(cause)
            }
            None => Failure::Unknown { cause, is_late: false },
        }
    }
}
