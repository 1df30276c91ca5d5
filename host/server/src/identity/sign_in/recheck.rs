//! Asks the provider about each member again and again, so that what it takes away is soon gone here.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::StreamExt;
use oauth2::{RefreshToken, TokenResponse};
use oncegate::{Digest, Finding, MemberCheck};
use oncegate_api::Problem;

use super::endpoints::{Endpoints, Failure, Http, explain_failure};
use super::{AT_ONCE_MAX, SignIn};
use crate::App;

/// The errors with which providers refuse to refresh the sign-in of someone whom they have disabled.
const DISOWNING: [&str; 4] =
    ["invalid_grant", "access_denied", "interaction_required", "login_required"];

/// Ends once the server stops, but never in a check, which would lose a refresh token that works once.
pub(crate) async fn keep_checking(app: Arc<App>) {
    let Some(sign_in) = &app.identities.sign_in else { return };
    let pause = Duration::from_secs(sign_in.settings.recheck_seconds.into()) / 4;
    while app.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
        if let Err(problem) = sign_in.check_those_due(&app).await {
            tracing::error!(event = "members_not_checked", error = problem.detail);
        }
    }
}

impl SignIn {
    async fn check_those_due(&self, app: &App) -> Result<(), Problem> {
        let due = app.with_gate(|gate| Self::acting(gate).admin().members_to_check()).await?;
        if due.is_empty() {
            return Ok(());
        }
        let endpoints = self.discover().await?;
        let checks = futures_util::stream::iter(due)
            .take_until(app.stopping.cancelled())
            .map(|handle| self.check(app, &endpoints, handle))
            .buffer_unordered(AT_ONCE_MAX);
        checks.collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn check(&self, app: &App, endpoints: &Endpoints, handle: Digest) -> Result<(), Problem> {
        let check = app.with_gate(move |gate| gate.admin().begin_member_check(handle)).await?;
        let Some(mut check) = check else { return Ok(()) };
        let (finding, outcome) = match self.ask(app, endpoints, &mut check).await {
            Ok(finding) => (finding, Ok(())),
            Err(problem) => (Finding::Unknown, Err(problem)),
        };
        app.with_gate(move |gate| Self::acting(gate).admin().end_member_check(check, finding))
            .await?;
        outcome
    }

    async fn ask(
        &self,
        app: &App,
        endpoints: &Endpoints,
        check: &mut MemberCheck,
    ) -> Result<Finding, Problem> {
        let client = self.client(endpoints);
        let token = RefreshToken::new(check.refresh_token.reveal().into());
        let tokens = match client.exchange_refresh_token(&token).request_async(&Http).await {
            Err(Failure::ServerResponse(answer))
                if DISOWNING.contains(&answer.error().as_ref()) =>
            {
                return Ok(Finding::Disowned);
            }
            answer => answer.map_err(explain_failure)?,
        };
        if let Some(next) = tokens.refresh_token() {
            check.refresh_token = next.secret().clone().into();
        }
        let claims = match &tokens.extra_fields().id_token {
            Some(token) => Some(self.verify(endpoints, token, app.gate.now()).await?),
            None => None,
        };
        match self.member(endpoints, &tokens, claims).await {
            Err(problem) if problem.status() == StatusCode::FORBIDDEN => Ok(Finding::Disowned),
            member => Ok(Finding::Member(member?.into())),
        }
    }
}
