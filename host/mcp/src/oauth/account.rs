//! One upstream as one user reaches it, and the token that they hold for it.

use std::sync::Arc;
use std::time::Duration;

use oncegate::settings::{self, Login};
use oncegate::{Clock, Gate, SystemClock, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Step;
use super::discovery::{Challenge, discover};
use super::grants::{Client, Tokens};
use crate::fetching;

/// How long other processes leave a refresh to the one that has begun it. It outlasts one request.
const REFRESH_SECONDS: i64 = 15;

/// One upstream as one user reaches it.
pub struct Account {
    pub(crate) settings: settings::Upstream,
    name: String,
    /// Where logins are kept. A proxy that uses a served gate has none.
    gate: Option<Gate>,
    /// Empty where all users share a login.
    user: String,
    pages: Option<String>,
    /// From client credentials, which can always get another.
    own_tokens: tokio::sync::Mutex<Option<Tokens>>,
}

/// What is kept of a sign-in.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) client: Client,
    pub(super) tokens: Tokens,
    /// Those that were asked for, and any that the server has wanted since.
    pub(super) scopes: Vec<String>,
    pub(super) refreshing_until: Option<Time>,
}

impl Account {
    /// The upstream `name` for `user`, with logins from `gate`.
    pub fn new(name: &str, settings: settings::Upstream, gate: Option<&Gate>, user: &str) -> Self {
        let user = if settings.login == Login::EachUser { user.into() } else { String::new() };
        Self {
            settings,
            name: name.into(),
            gate: gate.cloned(),
            user,
            pages: None,
            own_tokens: Default::default(),
        }
    }

    /// Where a user can connect their own account.
    #[must_use]
    pub(crate) fn with_pages(self, origin: &str) -> Self {
        Self { pages: Some(origin.into()), ..self }
    }

    pub(crate) fn url(&self) -> Step<Url> {
        let url = self.settings.url.as_ref().ok_or("it has no URL")?;
        url.reveal().parse().map_err(|_| "its URL is malformed".into())
    }

    /// The token to send, if there is one.
    pub(crate) async fn token(self: &Arc<Self>) -> Step<Option<String>> {
        if self.has_fixed_credential() {
            return Ok(None);
        }
        let tokens = match self.settings.login {
            Login::ClientCredentials => self.own_tokens.lock().await.clone(),
            _ => self.read::<Kept>("").await?.map(|kept| kept.tokens),
        };
        match tokens {
            Some(stale) if !stale.is_fresh() && stale.refresh.is_some() => {
                self.renew(Some(stale.access), Challenge::default()).await.map(Some)
            }
            tokens => Ok(tokens.map(|tokens| tokens.access)),
        }
    }

    /// Another token than `refused`. The error completes "the server ...".
    pub(crate) async fn renew(
        self: &Arc<Self>,
        refused: Option<String>,
        challenge: Challenge,
    ) -> Step<String> {
        match self.settings.login {
            _ if self.has_fixed_credential() => Err(self.advice()),
            Login::ClientCredentials => self
                .renew_own(refused, challenge)
                .await
                .map_err(|cause| format!("wants a token, and {cause}")),
            _ => {
                // A refresh that is cancelled half way would lose a refresh token that works once.
                let account = self.clone();
                let refreshed = tokio::spawn(async move { account.refresh(refused).await }).await;
                refreshed.unwrap_or_else(|_| Err(self.advice()))
            }
        }
    }

    /// Keeps the scopes for the next sign-in, and says that one is needed.
    pub(crate) async fn note_wanted_scope(&self, challenge: Challenge) -> String {
        if let Ok(Some(kept)) = self.read::<Kept>("").await {
            let mut wider = kept.clone();
            wider.scopes.extend(
                challenge.scopes.into_iter().filter(|scope| !kept.scopes.contains(scope)).take(32),
            );
            _ = self.write("", Some(&kept), Some(&wider)).await;
        }
        format!("lacks a scope in the gate's token, and {}", self.advice())
    }

    /// Completes "the server ...".
    pub(crate) fn advice(&self) -> String {
        let name = &self.name;
        match (self.settings.login, &self.pages) {
            _ if self.has_fixed_credential() => {
                "refuses the credential in the gate's settings (HTTP 401)".into()
            }
            (Login::ClientCredentials, _) => {
                "refuses the gate's own token; check its `scopes`".into()
            }
            (Login::EachUser, Some(pages)) => {
                format!("wants the user to connect their account, at {pages}/connect/{name}")
            }
            _ if name.is_empty() => {
                "wants a sign-in; give it a name with `oncegate mcp add`, which signs in".into()
            }
            _ => format!("wants a sign-in: run `oncegate mcp login {name}`"),
        }
    }

    fn has_fixed_credential(&self) -> bool {
        self.settings.token.is_some()
            || self.settings.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
    }

    /// A token from the client credentials that has not run out.
    pub async fn own_token(&self) -> Step<String> {
        let stale = self.own_tokens.lock().await.take_if(|tokens| !tokens.is_fresh());
        self.renew_own(stale.map(|tokens| tokens.access), Challenge::default()).await
    }

    /// The server has refused `token`, so the next one is new.
    pub async fn forget_own_token(&self, token: &str) {
        self.own_tokens.lock().await.take_if(|tokens| tokens.access == token);
    }

    async fn renew_own(&self, refused: Option<String>, challenge: Challenge) -> Step<String> {
        let mut held = self.own_tokens.lock().await;
        if let Some(tokens) =
            held.as_ref().filter(|tokens| Some(&tokens.access) != refused.as_ref())
        {
            return Ok(tokens.access.clone());
        }
        let (http, url) = (fetching::client()?, self.url()?);
        let (resource, authority) = discover(&http, &url, &self.settings, &challenge).await?;
        let client = Client::get(&http, &url, &self.settings, &resource, &authority, None).await?;
        let scope = self.scopes(challenge, resource.scopes_supported).join(" ");
        let tokens =
            client.tokens(&http, &[("grant_type", "client_credentials"), ("scope", &scope)]).await;
        Ok(held.insert(tokens.map_err(|refused| refused.cause)?).access.clone())
    }

    /// Processes that share a gate take turns, since a refresh token that is used twice may end the login.
    async fn refresh(&self, refused: Option<String>) -> Step<String> {
        loop {
            let kept = self.read::<Kept>("").await?.ok_or_else(|| self.advice())?;
            if Some(&kept.tokens.access) != refused.as_ref() {
                return Ok(kept.tokens.access);
            }
            let (refresh, now) =
                (kept.tokens.refresh.clone().ok_or_else(|| self.advice())?, SystemClock.now());
            let claimed =
                Kept { refreshing_until: Some(now.plus_seconds(REFRESH_SECONDS)), ..kept.clone() };
            let is_taken = kept
                .refreshing_until
                .is_some_and(|end| now.is_within(end.plus_seconds(-REFRESH_SECONDS), end));
            if is_taken || !self.write("", Some(&kept), Some(&claimed)).await? {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
            let grant = [("grant_type", "refresh_token"), ("refresh_token", &*refresh)];
            let answer = kept.client.tokens(&fetching::client()?, &grant).await;
            let tokens = match &answer {
                Ok(new) => Tokens { refresh: new.refresh.clone().or(Some(refresh)), ..new.clone() },
                Err(refused) if refused.is_final => Tokens { refresh: None, ..claimed.tokens },
                Err(_) => claimed.tokens,
            };
            self.end_refresh(&kept.tokens, tokens).await?;
            return answer.map(|tokens| tokens.access).map_err(|refused| match refused.is_final {
                true => self.advice(),
                false => format!("wants a fresh token, and {}", refused.cause),
            });
        }
    }

    /// Another request may have noted a scope meanwhile. A new sign-in stays as it is.
    async fn end_refresh(&self, old: &Tokens, new: Tokens) -> Step<()> {
        let is_same_login = |kept: &Kept| kept.tokens.access == old.access;
        while let Some(kept) = self.read::<Kept>("").await?.filter(is_same_login) {
            let ended = Kept { tokens: new.clone(), refreshing_until: None, ..kept.clone() };
            if self.write("", Some(&kept), Some(&ended)).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn scopes(&self, challenge: Challenge, supported: Vec<String>) -> Vec<String> {
        [self.settings.scopes.clone(), challenge.scopes, supported]
            .into_iter()
            .find(|scopes| !scopes.is_empty())
            .unwrap_or_default()
    }

    /// What is kept under `label`. The URL is part of the key, so a new one gets no old token.
    pub(super) async fn read<T: DeserializeOwned>(&self, label: &str) -> Step<Option<T>> {
        let Some(gate) = self.gate.clone() else { return Ok(None) };
        let (user, server) = (self.user.clone(), self.key(label)?);
        let text =
            crate::blocking(move || gate.admin().login(&user, &server)).await.map_err(unkept)?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// With `expected`, only if that is still what is kept.
    pub(super) async fn write<T: Serialize>(
        &self,
        label: &str,
        expected: Option<&T>,
        new: Option<&T>,
    ) -> Step<bool> {
        let gate = self
            .gate
            .clone()
            .ok_or("a login is kept in a gate's directory, not through --server")?;
        let (user, server) = (self.user.clone(), self.key(label)?);
        let [expected, new] =
            [expected, new].map(|value| value.and_then(|value| serde_json::to_string(value).ok()));
        crate::blocking(move || {
            gate.admin().set_login(&user, &server, expected.as_deref(), new.as_deref())
        })
        .await
        .map_err(unkept)
    }

    fn key(&self, label: &str) -> Step<String> {
        Ok(format!("{label} {:?} {}", self.name, self.url()?))
    }
}

fn unkept(error: oncegate::Error) -> String {
    format!("needs a login that the gate cannot reach: {error}")
}
