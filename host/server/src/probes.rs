//! The routes that need no credential.

use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use oncegate_api::Problem;
use serde_json::json;

use crate::metrics;
use crate::routes::{Incoming, Routes, json};

pub(crate) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/healthz", async |_| json(StatusCode::OK, &json!({"status": "ok"})));
    routes.add(Method::GET, "/readyz", async |Incoming { app, .. }| {
        if app.stopping.is_cancelled() {
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the gate is stopping"));
        }
        app.work(|gate| gate.admin().check_ready().map_err(crate::unavailable)).await?;
        json(StatusCode::OK, &json!({"status": "ok"}))
    });
    routes.add(Method::GET, "/metrics", async |Incoming { app, .. }| {
        let state =
            app.work(|gate| Ok((gate.admin().brief_status()?, gate.waiting_times()?))).await;
        let text = app.metrics.render(state.ok(), app.gate.now());
        Ok(([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text).into_response())
    });
    routes.add(Method::GET, "/.well-known/jwks.json", async |Incoming { app, .. }| {
        let keys = app.work(|gate| gate.admin().jwks()).await?;
        Ok(([(header::CONTENT_TYPE, "application/json")], keys).into_response())
    });
    routes
        .add(Method::GET, "/openapi.json", async |_| json(StatusCode::OK, oncegate_api::openapi()));
}
