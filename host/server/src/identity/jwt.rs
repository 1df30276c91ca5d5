//! JWTs from an identity provider, checked against its JWKS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use oncegate::{Error, Identity, Role, Time, check_identity, settings};
use oncegate_api::Problem;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

use super::signature::Unverified;
use super::unauthorized;

/// How long a key that the provider has withdrawn may still be believed.
const KEYS_FRESH: Duration = Duration::from_secs(300);
/// And how long, while the provider cannot be reached.
const KEYS_USABLE: Duration = Duration::from_secs(3600);
/// Anyone can send an unknown `kid`, and must not make the gate hammer the provider.
const FETCH_GAP: Duration = Duration::from_secs(2);

pub(super) struct Provider {
    settings: settings::Identity,
    url: url::Url,
    keys: RwLock<Option<(Arc<[Value]>, Instant)>>,
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

impl Provider {
    pub(super) fn new(
        settings: &settings::Identity,
        hosts_servers: bool,
    ) -> oncegate::Result<Option<Self>> {
        let Some(url) = &settings.jwks_url else { return Ok(None) };
        let is_safe = |url: &url::Url| {
            url.scheme() == "https"
                || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
        };
        let invalid = |message: &str| Error::Invalid(message.into());
        let url = (url::Url::parse(url).ok().filter(is_safe))
            .ok_or_else(|| invalid("`identity.jwks_url` must be an HTTPS URL, or on loopback"))?;
        if settings.issuer.is_empty() || settings.audience.is_empty() && !hosts_servers {
            return Err(invalid(
                "`identity.jwks_url` needs `identity.issuer` and `identity.audience`",
            ));
        }
        if let Some(key) = settings
            .permissions
            .keys()
            .chain(settings.roles.keys())
            .find(|key| *key != "*" && !key.contains('='))
        {
            return Err(invalid(&format!(
                "`{key}` in `identity.permissions` or `identity.roles` must be CLAIM=VALUE or *"
            )));
        }
        settings
            .permissions
            .values()
            .flatten()
            .try_for_each(|permission| oncegate::check_permission(permission))?;
        let (keys, last_fetch) = Default::default();
        Ok(Some(Self { settings: settings.clone(), url, keys, last_fetch }))
    }

    /// Whom the token proves, and until when. One for any of `resources`, which name a hosted server,
    /// is always an agent's.
    pub(super) async fn verify(
        &self,
        token: &str,
        resources: &[String],
        now: Time,
    ) -> Result<(Identity, Time), Problem> {
        let token = Unverified::read(token).ok_or(Error::CredentialLapsed)?;
        let refused = |cause: &str| unauthorized(&format!("the JWT is refused: {cause:.100}"));
        let claims = self.keys(&token).await?.iter().find_map(|key| token.claims(key));
        let claims =
            claims.ok_or_else(|| refused("it is not signed by a key of the identity provider"))?;

        let is_for = |audience: &String| {
            !audience.is_empty()
                && claims.get("aud").is_some_and(|own| {
                    own == audience
                        || own.as_array().is_some_and(|all| all.iter().any(|own| own == audience))
                })
        };
        let is_for_resource = resources.iter().any(is_for);
        let time =
            |claim: &Value| claim.as_f64().map(|seconds| Time::from_unix_seconds(seconds as i64));
        let latest_start = now.plus_seconds(self.settings.clock_skew_seconds);
        if claims.get("iss").is_none_or(|issuer| *issuer != self.settings.issuer) {
            return Err(refused("its `iss` is not `identity.issuer`"));
        } else if !is_for_resource && !is_for(&self.settings.audience) {
            return Err(refused("its `aud` is another's"));
        } else if claims
            .get("nbf")
            .is_some_and(|start| time(start).is_none_or(|start| start > latest_start))
        {
            return Err(refused("its `nbf` is in the future"));
        }
        let until = claims.get("exp").and_then(time).ok_or_else(|| refused("it has no `exp`"))?;
        Ok((self.identity(&claims, is_for_resource).map_err(|cause| refused(&cause))?, until))
    }

    fn identity(&self, claims: &Value, is_agent: bool) -> Result<Identity, String> {
        let settings = &self.settings;
        // A name with dots may be a URL, or a way into nested claims.
        let claim = |name: &str| {
            claims.get(name).or_else(|| name.split('.').try_fold(claims, |v, step| v.get(step)))
        };
        let text = |name: &str| claim(name).and_then(Value::as_str);
        let list = |name: &str| match claim(name) {
            // Any other string is one name, which may hold a space.
            Some(Value::String(words))
                if ["scope", "scp", &settings.permissions_claim].contains(&name) =>
            {
                words.split_whitespace().map(String::from).collect()
            }
            Some(Value::String(one)) => vec![one.clone()],
            Some(Value::Array(items)) => {
                items.iter().filter_map(|i| Some(i.as_str()?.into())).collect()
            }
            _ => Vec::<String>::new(),
        };
        let user =
            text(&settings.user_claim).ok_or(format!("it has no `{}`", settings.user_claim))?;
        let fits = |key: &str| {
            key.split_once('=')
                .is_none_or(|(name, value)| list(name).iter().any(|own| own == value))
        };
        let mut roles: Vec<Role> =
            list(&settings.roles_claim).iter().filter_map(|role| role.parse().ok()).collect();
        roles.extend(
            settings.roles.iter().filter(|(key, _)| fits(key)).flat_map(|(_, roles)| roles),
        );

        // Only the outermost actor counts (RFC 8693), and it gets none of its user's roles.
        let mut identity = match claims.get("act") {
            Some(actor) => {
                let agent =
                    actor.get("sub").and_then(Value::as_str).ok_or("its `act` has no `sub`")?;
                Identity::new(agent, [Role::Agent])
            }
            None if is_agent || roles.contains(&Role::Agent) => Identity::new(
                settings.client_claims.iter().find_map(|name| text(name)).unwrap_or(user),
                [Role::Agent],
            ),
            // The prefix keeps it from settling what an API key of the same name has spent.
            None => Identity::new(format!("jwt:{user}"), roles),
        };
        identity.user = Some(user.into());
        identity.groups = list(&settings.groups_claim);
        // They are its user's own, and so no ceiling on what an executor states for others.
        if identity.has(&[Role::Agent]) {
            identity.permissions = list(&settings.permissions_claim);
            identity.permissions.extend(
                settings
                    .permissions
                    .iter()
                    .filter(|(key, _)| fits(key))
                    .flat_map(|(_, mapped)| mapped.clone()),
            );
        }
        identity.permissions.retain(|permission| oncegate::check_permission(permission).is_ok());
        let attributes = settings.attribute_claims.iter().filter_map(|name| {
            Some((name.clone(), text(name).map_or(claim(name)?.to_string(), Into::into)))
        });
        identity.attributes = attributes.collect();
        match identity.roles.is_empty() {
            // It is a good token, so each route answers that a role is missing.
            true => Ok(identity),
            false => {
                check_identity(&identity).map(|()| identity).map_err(|error| error.to_string())
            }
        }
    }

    async fn keys(&self, token: &Unverified<'_>) -> Result<Vec<Value>, Problem> {
        let find = |age: Duration| {
            let keys = self.keys.read().clone().filter(|(_, fetched)| fetched.elapsed() < age)?.0;
            Some(Vec::from_iter(keys.iter().filter(|key| token.may_be_signed_by(key)).cloned()))
        };
        if let Some(keys) = find(KEYS_FRESH).filter(|keys| !keys.is_empty()) {
            return Ok(keys);
        }
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|last| last.elapsed() >= FETCH_GAP) {
            match self.fetch().await {
                Ok(keys) => *self.keys.write() = Some((keys, Instant::now())),
                Err(error) => tracing::error!(event = "jwks_failed", error),
            }
            *last_fetch = Some(Instant::now());
        }
        let unreachable = "the identity provider's keys cannot be fetched";
        find(KEYS_USABLE).ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, unreachable))
    }

    async fn fetch(&self) -> Result<Arc<[Value]>, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let request = crate::http_client()?.get(self.url.clone()).timeout(Duration::from_secs(3));
        let body = async { request.send().await?.error_for_status()?.bytes().await }.await;
        let set: Set = serde_json::from_slice(&body.map_err(oncegate_api::explain)?)
            .map_err(|e| e.to_string())?;
        Ok(set.keys.into())
    }
}
