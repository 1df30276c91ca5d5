//! Serves the table of operations.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use oncegate::{Code, Decision, Error, Role, Verdict};
use oncegate_api::{CallOperation, Kind, Operation, Problem, Visitor, WAIT_SECONDS_MAX};
use serde::Deserialize;

use crate::App;
use crate::admission::Reads;
use crate::body::{self, Limit};
use crate::identity::Credential;
use crate::memory::Reserved;
use crate::routes::{Answer, Incoming, Routes, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wait {
    #[serde(default)]
    wait: u32,
}

impl Visitor for Routes<'_> {
    fn call<O: CallOperation>(&mut self) {
        self.add(O::ROUTE.method, O::ROUTE.path, async |mut request: Incoming| {
            let decided = decide::<O>(&mut request).await;
            answer_decision::<O>(&request.app, decided)
        });
    }

    fn waiting<O: Operation<Output = Decision>>(&mut self) {
        self.add(O::ROUTE.method, O::ROUTE.path, async |mut request: Incoming| {
            let decided = wait_out::<O>(&mut request).await;
            let decided = decided.inspect(|decision| count::<O>(&request.app, decision));
            answer_decision::<O>(&request.app, decided)
        });
    }

    fn other<O: Operation>(&mut self) {
        let handle = async |mut request: Incoming| {
            let (credential, input, reserved) = read::<O>(&mut request).await?;
            // A large answer is written out on the operation's thread, within its reservation.
            let finish = move |output| (json(O::status(&output), &output), reserved).0;
            run::<O, _>(&request, &credential, input, finish).await?
        };
        match O::ROUTE.kind {
            Kind::Brake => self.add_brake(O::ROUTE.method, O::ROUTE.path, handle),
            _ => self.add(O::ROUTE.method, O::ROUTE.path, handle),
        }
    }
}

/// Who calls, their input, and the memory that working on it may take.
async fn read<O: Operation>(
    request: &mut Incoming,
) -> Result<(Credential, O::Input, Reserved), Problem> {
    let credential = request.credential(O::ROUTE.roles).await?;
    if O::ROUTE.method == Method::GET {
        return Ok((credential, request.query()?, Reserved::default()));
    }
    let limit = request.body_limit();
    if O::ROUTE.kind == Kind::Upload {
        let bytes = limit.bytes + request.app.gate.settings().limits.pack_bytes() / 3 * 4;
        let source = "`limits.module_bytes` and `limits.config_bytes`";
        let (body, kept) = request.body(credential.id, Limit { bytes, source }).await?;
        // Compiling takes seconds, for which calls must not lack the memory to work in.
        return Ok((credential, body::parse(&body)?, kept));
    }
    let (body, _kept) = request.body(credential.id, limit).await?;
    let working = request.app.reserve_working(credential.id, &body).await?;
    Ok((credential, body::parse(&body)?, working))
}

/// The gate checks an API key in the decision's own commit, which saves a read.
async fn decide<O: CallOperation>(request: &mut Incoming) -> Result<Decision, Problem> {
    let credential = request.credential(O::ROUTE.roles).await?;
    let (body, kept) = request.body(credential.id, request.body_limit()).await?;
    let turn = match credential.identity.has(&[Role::Agent]) {
        true => Some(request.app.turn(credential.id, body.len()).await?),
        false => None,
    };
    let reserved = request.app.reserve_working(credential.id, &body).await?;
    let input = body::parse_aside(body).await?;
    drop(kept);
    let (context, place) = (credential.context(&request.app), request.app.place()?);
    let traceparent = request.header("traceparent").map(String::from);
    // A task of its own keeps its place even if the client goes.
    let task = tokio::spawn(async move {
        let _held = (place, reserved, turn);
        context.decide::<O>(input, traceparent.as_deref()).await
    });
    let decided = task.await.map_err(crate::unavailable)?;
    // Answers, too, are written faster many in a row than each after its decision.
    futures_lite::future::yield_now().await;
    match decided {
        Err(Error::CredentialLapsed) => Err(credential.lapse().into()),
        decided => Ok(decided?),
    }
}

async fn wait_out<O: Operation<Output = Decision>>(
    request: &mut Incoming,
) -> Result<Decision, Problem> {
    let (credential, input, _) = read::<O>(request).await?;
    let seconds = request.query::<Wait>()?.wait.min(WAIT_SECONDS_MAX);
    let request = &*request;
    let look = || run::<O, _>(request, &credential, input.clone(), |decision| decision);
    let is_waiting = |seen: &Result<Decision, Problem>| {
        let is_pending = seen.as_ref().is_ok_and(|decision| decision.verdict == Verdict::Pending);
        is_pending && !request.app.stopping.is_cancelled()
    };
    oncegate_executor::wait_while(Duration::from_secs(seconds.into()), look, is_waiting).await
}

/// Runs an operation on a thread of its own, if the ledger says that its credential still holds.
async fn run<O: Operation, T: Send + 'static>(
    request: &Incoming,
    credential: &Credential,
    input: O::Input,
    finish: impl FnOnce(O::Output) -> T + Send + 'static,
) -> Result<T, Problem> {
    let (context, shown) = (credential.context(&request.app), credential.clone());
    let id = request.id.clone();
    let work = move || {
        shown.confirm(&context.gate)?;
        O::run(&context, &id, input).map(finish)
    };
    let reads = if O::ROUTE.method == Method::GET { Reads::Page } else { Reads::OneIntent };
    request.work(credential.id, reads, work).await
}

/// A call is answered with a decision, whichever part of the gate has failed.
fn answer_decision<O: Operation<Output = Decision>>(
    app: &App,
    decided: Result<Decision, Problem>,
) -> Answer {
    let decision = match decided {
        Ok(decision) => decision,
        Err(problem) if problem.status() == StatusCode::SERVICE_UNAVAILABLE => {
            let refusal = Decision::new(Code::Unavailable, problem.detail);
            count::<O>(app, &refusal);
            refusal
        }
        Err(problem) => return Err(problem),
    };
    json(O::status(&decision), &decision)
}

/// For an answer that is not the gate's decision about a call, since the gate reports those itself.
fn count<O: Operation>(app: &App, decision: &Decision) {
    let operation = O::ROUTE.path.rsplit('/').next().unwrap_or_default();
    app.metrics.decisions.count(operation, None, decision);
}
