//! A person's sign-in, by the authorization code flow with PKCE.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use oncegate::{Clock, Digest, Error, Result, SystemClock, Time};
use serde::{Deserialize, Serialize};

use super::account::Kept;
use super::discovery::{Challenge, discover, endpoint};
use super::grants::{Client, error_code};
use super::{Account, Step};
use crate::fetching;

/// Under this, a sign-in waits for the browser, which may come back to another replica.
const BEGUN: &str = "begun";
const BEGUN_SECONDS: i64 = 600;

#[derive(Serialize, Deserialize)]
struct Begun {
    client: Client,
    issuer: String,
    promises_issuer: bool,
    redirect: String,
    state: String,
    verifier: String,
    scopes: Vec<String>,
    until: Time,
}

impl Account {
    /// Returns the page at which a person signs in, and which then sends them to `redirect`.
    pub async fn begin_sign_in(&self, redirect: &str) -> Result<String> {
        self.begin(redirect)
            .await
            .map_err(|cause| Error::Invalid(format!("cannot sign in: {cause}")))
    }

    /// Takes the query with which the browser came back. `false` if that is not for this sign-in.
    pub async fn finish_sign_in(&self, query: &str) -> Result<bool> {
        self.finish(query)
            .await
            .map_err(|cause| Error::Invalid(format!("the sign-in failed: {cause}")))
    }

    /// Whether the server refuses the gate until someone signs in.
    pub async fn needs_sign_in(&self) -> bool {
        let probe = async {
            let challenge =
                Challenge::provoke(&fetching::client()?, &self.url()?, &self.settings).await?;
            Ok::<_, String>(challenge.is_given && self.read::<Kept>("").await?.is_none())
        };
        probe.await.unwrap_or_default()
    }

    /// Forgets the tokens.
    pub async fn sign_out(&self) -> Result<()> {
        self.write::<Kept>("", None, None).await.map(drop).map_err(Error::Unavailable)
    }

    async fn begin(&self, redirect: &str) -> Step<String> {
        let (http, url) = (fetching::client()?, self.url()?);
        let challenge = Challenge::provoke(&http, &url, &self.settings).await?;
        let (resource, authority) = discover(&http, &url, &self.settings, &challenge).await?;
        let methods = &authority.code_challenge_methods_supported;
        // Entra and Cognito take PKCE without saying so. Both need a client that an operator has made.
        let is_chosen = methods.is_empty() && self.settings.client_id.is_some();
        if !is_chosen && !methods.iter().any(|method| method == "S256") {
            return Err(
                "the authorization server does not offer PKCE with S256; if it takes that \
                        without saying so, set the upstream's `client_id`"
                    .into(),
            );
        }
        let mut page = endpoint(&authority.authorization_endpoint, &url)?;
        let client =
            Client::get(&http, &url, &self.settings, &resource, &authority, Some(redirect)).await?;
        let mut scopes = self.scopes(challenge, resource.scopes_supported);
        scopes.extend(self.read::<Kept>("").await?.into_iter().flat_map(|kept| kept.scopes));
        let is_offline = |scope: &String| scope == "offline_access";
        scopes.extend(authority.scopes_supported.into_iter().filter(is_offline));
        scopes.sort();
        scopes.dedup();

        let [state, verifier] =
            [(); 2].map(|()| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let (scope, proof) =
            (scopes.join(" "), BASE64_URL_SAFE_NO_PAD.encode(Digest::of(&verifier).0));
        let query = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", redirect),
            ("state", &state),
            ("code_challenge", &proof),
            ("code_challenge_method", "S256"),
            ("resource", &client.resource),
            ("scope", &scope),
            // OpenID Connect gives a refresh token only after asking.
            ("prompt", if scopes.iter().any(is_offline) { "consent" } else { "" }),
        ];
        page.query_pairs_mut()
            .extend_pairs(query.into_iter().filter(|(_, value)| !value.is_empty()));
        let (issuer, promises_issuer) =
            (authority.issuer, authority.authorization_response_iss_parameter_supported);
        let until = SystemClock.now().plus_seconds(BEGUN_SECONDS);
        let begun = Begun {
            client,
            issuer,
            promises_issuer,
            redirect: redirect.into(),
            state,
            verifier,
            scopes,
            until,
        };
        self.write(BEGUN, None, Some(&begun)).await.map(|_| page.into())
    }

    async fn finish(&self, query: &str) -> Step<bool> {
        let answer: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let given = |name: &str| answer.get(name).map(AsRef::as_ref);
        let is_ours =
            |begun: &Begun| given("state").map(Digest::of) == Some(Digest::of(&begun.state));
        let Some(begun) = self.read::<Begun>(BEGUN).await?.filter(is_ours) else {
            return Ok(false);
        };
        if !self.write(BEGUN, Some(&begun), None).await? || SystemClock.now() >= begun.until {
            return Err("it has been used, or has run out".into());
        }
        // RFC 9207: a code from another issuer must not go to this one.
        if given("iss").map_or(begun.promises_issuer, |issuer: &str| issuer != begun.issuer) {
            return Err(
                "the answer does not come from the authorization server that was asked".into()
            );
        }
        let code = given("code").ok_or_else(|| {
            format!("the authorization server refused: {}", error_code(given("error")))
        })?;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &begun.redirect),
            ("code_verifier", &begun.verifier),
        ];
        let tokens = begun
            .client
            .tokens(&fetching::client()?, &grant)
            .await
            .map_err(|refused| refused.cause)?;
        self.write(
            "",
            None,
            Some(&Kept {
                client: begun.client,
                tokens,
                scopes: begun.scopes,
                refreshing_until: None,
            }),
        )
        .await
    }
}
