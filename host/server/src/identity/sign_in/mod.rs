//! People sign in through the company's OpenID Connect provider, by the code flow with PKCE.
//!
//! Nothing is stored for a sign-in that has begun. Its state, nonce and verifier all follow from one
//! secret in the browser's cookie, so any replica can finish it, and only for that browser.

mod endpoints;
mod recheck;

use axum::http::StatusCode;
use oauth2::{
    AuthorizationCode, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, Scope, TokenResponse,
};
use oncegate::{Actor, Digest, Error, Gate, Member, Time, settings};
use oncegate_api::Problem;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

use super::claims::Claims;
use super::keys::{Keys, TIMEOUT, fetch, is_protected};
use super::signature::Unverified;
use endpoints::{Endpoints, Http, Tokens, explain_failure};
pub(crate) use recheck::keep_checking;

/// Where the provider sends the browser back.
pub(crate) const CALLBACK_PATH: &str = "/sign-in/callback";
/// Asked for by default, as far as the provider has them.
const USUAL_SCOPES: [&str; 5] = ["profile", "email", "groups", "roles", "offline_access"];
/// Anyone can begin a sign-in, and must not make the gate hammer the provider.
const AT_ONCE_MAX: usize = 8;

pub(crate) struct SignIn {
    settings: settings::Identity,
    client_id: String,
    discovery_url: Url,
    redirect: Url,
    keys: Keys,
    turns: Semaphore,
}

/// The query with which the browser comes back.
#[derive(Deserialize)]
pub(crate) struct Callback {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

impl SignIn {
    pub(super) fn new(
        settings: &settings::Identity,
        origin: &str,
    ) -> oncegate::Result<Option<Self>> {
        let Some(client_id) = settings.client_id.clone() else { return Ok(None) };
        let issuer = settings.issuer.trim_end_matches('/');
        let discovery_url = Url::parse(&format!("{issuer}/.well-known/openid-configuration"));
        let discovery_url = discovery_url.ok().filter(is_protected).ok_or_else(|| {
            Error::Invalid("`identity.client_id` needs an HTTPS URL as `identity.issuer`".into())
        })?;
        if !(1..=3600).contains(&settings.recheck_seconds) {
            return Err(Error::Invalid("`identity.recheck_seconds` must be from 1 to 3600".into()));
        }
        Ok(Some(Self {
            settings: settings.clone(),
            client_id,
            discovery_url,
            redirect: Url::parse(&format!("{origin}{CALLBACK_PATH}"))
                .map_err(crate::unavailable)?,
            keys: Keys::default(),
            turns: Semaphore::new(AT_ONCE_MAX),
        }))
    }

    /// `gate`, with the provider named in the log for the changes that it causes.
    pub(crate) fn acting(gate: &Gate) -> Gate {
        gate.acting_as(Actor::operator("identity provider").with_credential("jwt"))
    }

    /// The provider's page for the browser that holds `secret`.
    pub(crate) async fn begin(&self, secret: &str) -> Result<Url, Problem> {
        let _turn = self.turn().await?;
        let endpoints = self.discover().await?;
        let offered = USUAL_SCOPES.iter().filter(|scope| endpoints.has_scope(scope));
        let mut scopes = self.settings.sign_in_scopes.clone();
        if scopes.is_empty() {
            scopes.extend(offered.map(ToString::to_string));
        }
        scopes.retain(|scope| scope != "openid");
        let client = self.client(&endpoints);
        let mut request = client
            .authorize_url(|| CsrfToken::new(derive(secret, "state")))
            .add_scope(Scope::new("openid".into()))
            .add_scopes(scopes.into_iter().map(Scope::new))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier(secret)))
            .add_extra_param("nonce", derive(secret, "nonce"));
        for (name, value) in &self.settings.sign_in_parameters {
            request = request.add_extra_param(name, value);
        }
        Ok(request.url().0)
    }

    /// Who has signed in, and the token with which to ask about them later.
    pub(crate) async fn finish(
        &self,
        secret: &str,
        callback: Callback,
        now: Time,
    ) -> Result<(Member, Option<String>), Problem> {
        // Hashing both sides keeps the comparison from leaking the state.
        if callback.state.map(Digest::of) != Some(Digest::of(derive(secret, "state"))) {
            return Err(refused(
                "its state is not that of the last sign-in that this browser began",
            ));
        }
        if callback.iss.is_some_and(|issuer| issuer != self.settings.issuer) {
            return Err(refused("the answer comes from another issuer than `identity.issuer`"));
        }
        let Some(code) = callback.code else {
            let error = callback.error.unwrap_or("no code".into());
            return Err(refused(&format!("the identity provider answered with {error:.40}")));
        };
        let _turn = self.turn().await?;
        let endpoints = self.discover().await?;
        let client = self.client(&endpoints);
        let request = client.exchange_code(AuthorizationCode::new(code));
        let tokens = request.set_pkce_verifier(verifier(secret)).request_async(&Http).await;
        let tokens = tokens.map_err(explain_failure)?;
        let token = tokens.extra_fields().id_token.as_deref();
        let token = token.ok_or_else(|| refused("the identity provider gave no ID token"))?;
        let claims = self.verify(&endpoints, token, now).await?;
        if claims.get("nonce").is_none_or(|nonce| *nonce != derive(secret, "nonce")) {
            return Err(refused("the ID token's nonce is not that of this sign-in"));
        }
        let member = self.member(&endpoints, &tokens, Some(claims)).await?;
        Ok((member, tokens.refresh_token().map(|token| token.secret().clone())))
    }

    /// The claims of an ID token that the provider has made for this gate.
    async fn verify(
        &self,
        endpoints: &Endpoints,
        token: &str,
        now: Time,
    ) -> Result<Value, Problem> {
        let bad = |cause: &str| refused(&format!("the ID token is no good, since {cause}"));
        let token = Unverified::read(token).ok_or_else(|| bad("no public key has signed it"))?;
        let all = self.keys.claims(&endpoints.jwks_uri, &token).await?;
        let all = all.ok_or_else(|| bad("no key of the identity provider has signed it"))?;
        let claims = Claims { settings: &self.settings, all: &all };
        let end = claims.end(now).map_err(|cause| bad(&cause))?;
        if !claims.is_for(&self.client_id)
            || claims.text("azp").is_some_and(|it| it != self.client_id)
        {
            return Err(bad("its audience (`aud`) is not `identity.client_id`"));
        }
        if now >= end {
            return Err(bad("it has run out"));
        }
        Ok(all)
    }

    /// Some providers put roles and groups in the ID token, and others only in their UserInfo answer.
    async fn member(
        &self,
        endpoints: &Endpoints,
        tokens: &Tokens,
        of_id_token: Option<Value>,
    ) -> Result<Member, Problem> {
        let mut all = match of_id_token {
            Some(Value::Object(claims)) => claims,
            _ => serde_json::Map::new(),
        };
        if let Some(url) = &endpoints.userinfo_endpoint {
            let more: serde_json::Map<_, _> =
                fetch(url, Some(tokens.access_token().secret())).await.map_err(unreachable)?;
            if all.get("sub").is_some_and(|subject| Some(subject) != more.get("sub")) {
                return Err(refused("the identity provider's UserInfo is about someone else"));
            }
            all.extend(more);
        }
        let claims = Claims { settings: &self.settings, all: &all.into() };
        let unusable = |cause: &str| refused(&format!("the account cannot be used, since {cause}"));
        let subject = claims.text("sub").ok_or_else(|| unusable("it has no `sub`"))?.into();
        Ok(Member { identity: claims.user().map_err(|cause| unusable(&cause))?, subject })
    }

    async fn turn(&self) -> Result<SemaphorePermit<'_>, Problem> {
        let turn = tokio::time::timeout(2 * TIMEOUT, self.turns.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| unreachable("too many sign-ins wait for it"))
    }
}

fn derive(secret: &str, purpose: &str) -> String {
    Digest::of_parts(&[b"sign-in", purpose.as_bytes(), secret.as_bytes()]).to_string()
}

fn verifier(secret: &str) -> PkceCodeVerifier {
    PkceCodeVerifier::new(derive(secret, "verifier"))
}

fn refused(cause: &str) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, format!("the sign-in failed: {cause}"))
}

fn unreachable(cause: impl std::fmt::Display) -> Problem {
    let detail = format!("the identity provider cannot be reached: {cause}");
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
}
