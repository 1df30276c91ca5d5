//! Serves each operation, and the routes that need no credential.

use std::any::Any;
use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use oncegate::{Code, Decision, Error, KEY_LAPSED, Verdict};
use serde::Deserialize;
use serde_json::json;

use super::{Context, Operation, Visitor, decision_of, each_operation, status_of};
use crate::identity::Credential;
use crate::problem::Problem;
use crate::routes::{Answer, Incoming, Routes, json};
use crate::{App, metrics};

pub(super) const WAIT_SECONDS_MAX: u32 = 60;
const POLL: Duration = Duration::from_millis(100);

pub(crate) fn mount(routes: &mut Routes<'_>) {
    each_operation(routes);
    routes.add(Method::GET, "/healthz", async |_| json(StatusCode::OK, &json!({"status": "ok"})));
    routes.add(Method::GET, "/readyz", async |Incoming { app, .. }| {
        if app.stopping.is_cancelled() {
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the gate is stopping"));
        }
        let unready = |error: Error| Error::Unavailable(error.to_string());
        let gate = app.gate.clone();
        app.work(move || gate.active_policy().map_err(unready)).await?;
        json(StatusCode::OK, &json!({"status": "ok"}))
    });
    routes.add(Method::GET, "/metrics", async |Incoming { app, .. }| {
        let gate = app.gate.clone();
        let text = app.metrics.render(app.work(move || gate.status()).await.ok());
        Ok(([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text).into_response())
    });
    routes.add(Method::GET, "/.well-known/jwks.json", async |Incoming { app, .. }| {
        let gate = app.gate.clone();
        Ok(([(header::CONTENT_TYPE, "application/json")], app.work(move || gate.jwks()).await?)
            .into_response())
    });
    routes.add(Method::GET, "/openapi.json", async |_| json(StatusCode::OK, super::openapi()));
}

impl Visitor for Routes<'_> {
    fn visit<O: Operation>(&mut self) {
        self.add(O::ROUTE.method, O::ROUTE.path, serve::<O>);
    }
}

async fn serve<O: Operation>(mut request: Incoming) -> Answer {
    let output = answer::<O>(&mut request).await?;
    if let Some(decision) = decision_of::<O>(&output) {
        request
            .app
            .metrics
            .decision(O::ROUTE.path.rsplit('/').next().unwrap_or_default(), decision);
    }
    json(status_of::<O>(&output), &output)
}

async fn answer<O: Operation>(request: &mut Incoming) -> Result<O::Output, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wait {
        #[serde(default)]
        wait: u32,
    }

    let credential = match request.credential(O::ROUTE.roles).await {
        Err(problem) if problem.status == 503 => return unavailable::<O>(problem),
        credential => credential?,
    };
    let (app, settings) = (request.app.clone(), request.app.gate.settings());
    let most = match O::ROUTE.name {
        "PushPolicy" => settings.limits.pack_bytes() / 3 * 4 + settings.server.body_bytes,
        _ => settings.server.body_bytes,
    };
    let input: O::Input =
        if O::ROUTE.method == Method::GET { request.query()? } else { request.json(most).await? };

    if O::ROUTE.name == "Collect" {
        let end = Instant::now()
            + Duration::from_secs(request.query::<Wait>()?.wait.min(WAIT_SECONDS_MAX).into());
        while Instant::now() + POLL < end && !app.stopping.is_cancelled() {
            let output = run::<O>(&app, &credential, request.id.clone(), input.clone()).await?;
            if decision_of::<O>(&output).is_none_or(|d| d.verdict != Verdict::Pending) {
                return Ok(output);
            }
            tokio::time::sleep(POLL).await;
        }
    }
    run::<O>(&app, &credential, std::mem::take(&mut request.id), input).await
}

/// Runs an operation, if the ledger says that its credential still holds.
async fn run<O: Operation>(
    app: &App,
    credential: &Credential,
    id: String,
    input: O::Input,
) -> Result<O::Output, Problem> {
    let (context, shown) = (Context::served(app, credential), credential.clone());
    let ran = if O::BLOCKS {
        let work = move || match shown.confirm(&context.gate)? {
            Ok(()) => pollster::block_on(O::run(&context, &id, input)).map(Ok),
            Err(lapsed) => Ok(Err(lapsed)),
        };
        // The switch is needed most when the gate is flooded.
        match O::ROUTE.name {
            "Freeze" => crate::blocking(work).await.map_err(Problem::from),
            _ => app.work(work).await,
        }
        .flatten()
    } else {
        // The gate checks an API key in the decision's own commit, which saves a read.
        let decided = match app.place() {
            // A task of its own keeps its place even if the client goes.
            Ok(place) => {
                let task =
                    tokio::spawn(async move { (O::run(&context, &id, input).await, place).0 });
                task.await.map_err(crate::unavailable).flatten().map_err(Problem::from)
            }
            Err(shed) => Err(shed),
        };
        let is_lapsed = |d: &Decision| d.code == Code::Unavailable && d.message == KEY_LAPSED;
        decided.and_then(|output| match decision_of::<O>(&output).is_some_and(is_lapsed) {
            true => Err(shown.lapse()),
            false => Ok(output),
        })
    };
    match ran {
        Err(problem) if problem.status == 503 => unavailable::<O>(problem),
        answer => answer,
    }
}

/// A call is answered with a decision, whichever part of the gate has failed.
fn unavailable<O: Operation>(problem: Problem) -> Result<O::Output, Problem> {
    let decision: Box<dyn Any> = Box::new(Decision::new(Code::Unavailable, &problem.detail));
    decision.downcast().ok().filter(|_| O::ROUTE.decides()).map(|decision| *decision).ok_or(problem)
}
