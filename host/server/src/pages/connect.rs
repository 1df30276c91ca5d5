//! A person connects their own account at a hosted server.
//!
//! Both steps need their session, so a link that is sent to someone else connects nothing for the sender.

use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect};
use oncegate::Error;
use oncegate::settings::{Login, Upstream};
use oncegate_api::Problem;
use oncegate_mcp::oauth::{Account, client_document};
use serde_json::json;

use super::{own_name, render};
use crate::routes::{Answer, Incoming, Routes};

pub(super) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/connect/{id}", async |request: Incoming| {
        if let Some(redirect) = own_name(&request) {
            return Ok(redirect);
        }
        let Some(person) = request.person().await? else {
            return super::sign_in::page(&request);
        };
        let _place = request.app.admit(person.handle)?;
        connect(&request, &person.identity.name).await.or_else(render::problem)
    });
    routes.add(Method::GET, "/connect/{id}/client.json", async |request: Incoming| {
        upstream(&request)?;
        let page = request.head.uri.path().trim_end_matches("/client.json");
        let redirect = format!("{}{page}", request.app.site.origin);
        crate::routes::json(StatusCode::OK, &client_document(&redirect))
    });
}

fn upstream(request: &Incoming) -> oncegate::Result<&Upstream> {
    let named = request.app.gate.settings().upstreams.get(&request.id);
    named.filter(|upstream| upstream.login == Login::EachUser).ok_or_else(|| {
        Error::NotFound("no server of that name takes each user's own account".into())
    })
}

async fn connect(request: &Incoming, user: &str) -> Answer {
    let (app, name) = (&request.app, &request.id);
    let upstream = upstream(request)?;
    let account = Account::new(name, upstream.clone(), Some(&app.gate), user);
    let Some(query) = request.head.uri.query() else {
        let page = account
            .begin_sign_in(&format!("{}{}", app.site.origin, request.head.uri.path()))
            .await?;
        return Ok(Redirect::to(&page).into_response());
    };
    if !account.finish_sign_in(query).await? {
        return Err(Problem::new(StatusCode::FORBIDDEN, "this is not the sign-in that you began"));
    }
    render::page(StatusCode::OK, "connected.html", &json!({"server": name, "user": user}))
}
