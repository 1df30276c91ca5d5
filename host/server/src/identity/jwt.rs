//! JWTs from an identity provider, checked against its JWKS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use oncegate::{Error, Identity, Role, Time, check_identity, settings};
use oncegate_api::Problem;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;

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
    keys: RwLock<Option<(Arc<[Jwk]>, Instant)>>,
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
    ) -> Result<(Identity, Time), Problem> {
        let header = jsonwebtoken::decode_header(token).ok();
        let is_credential = |header: &Header| {
            header.alg.family() != AlgorithmFamily::Hmac
                && !header.typ.as_deref().is_some_and(|t| t.starts_with("oncegate-"))
        };
        let header = header.filter(is_credential).ok_or(Error::CredentialLapsed)?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&Vec::from_iter(
            resources
                .iter()
                .chain([&self.settings.audience])
                .filter(|audience| !audience.is_empty()),
        ));
        // The leeway is for a provider whose clock is ahead; `exp` is held exactly when it is used.
        (validation.leeway, validation.validate_nbf) =
            (self.settings.clock_skew_seconds.into(), true);
        let refused = |cause: &dyn std::fmt::Display| {
            unauthorized(&format!("the JWT is refused: {cause:.100}"))
        };
        let keys = self.keys(&header).await?;
        let mut tries =
            keys.iter().map(|key| jsonwebtoken::decode::<Value>(token, key, &validation));
        let is_other_key = |error: &jsonwebtoken::errors::Error| {
            matches!(
                error.kind(),
                ErrorKind::InvalidSignature
                    | ErrorKind::InvalidAlgorithm
                    | ErrorKind::InvalidKeyFormat
            )
        };
        let decoded = tries.find(|decoded| !decoded.as_ref().is_err_and(is_other_key));
        let claims = decoded
            .ok_or_else(|| refused(&"it is not signed by a key of the identity provider"))?
            .map_err(|error| refused(&error))?
            .claims;
        let names = |audience: &Value| resources.iter().any(|resource| audience == resource);
        let is_for_resource = claims.get("aud").is_some_and(|audience| {
            names(audience) || audience.as_array().is_some_and(|all| all.iter().any(names))
        });
        let identity = self.identity(&claims, is_for_resource).map_err(|cause| refused(&cause))?;
        let until = claims.get("exp").and_then(Value::as_f64).unwrap_or_default();
        Ok((identity, Time::from_unix_seconds(until as i64)))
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

    /// The one that the header names or, if it names none, each that could have signed.
    async fn keys(&self, header: &Header) -> Result<Vec<DecodingKey>, Problem> {
        let find = |age: Duration| {
            let keys = self.keys.read().clone().filter(|(_, fetched)| fetched.elapsed() < age)?.0;
            Some(Vec::from_iter(
                keys.iter()
                    .filter(|key| fits(key, header))
                    .filter_map(|key| DecodingKey::from_jwk(key).ok()),
            ))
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

    async fn fetch(&self) -> Result<Arc<[Jwk]>, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let request = crate::http_client()?.get(self.url.clone()).timeout(Duration::from_secs(3));
        let body = async { request.send().await?.error_for_status()?.bytes().await }.await;
        let set: Set = serde_json::from_slice(&body.map_err(oncegate_api::explain)?)
            .map_err(|e| e.to_string())?;
        // A key of a kind that is unknown here must not hide the others.
        Ok(set.keys.into_iter().filter_map(|key| serde_json::from_value(key).ok()).collect())
    }
}

fn fits(key: &Jwk, header: &Header) -> bool {
    let key = &key.common;
    (header.kid.is_none() || key.key_id == header.kid)
        && key.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
        && key
            .key_algorithm
            .is_none_or(|algorithm| algorithm.to_string() == format!("{:?}", header.alg))
}
