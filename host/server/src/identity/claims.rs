//! What a provider's claims mean, by `[identity]`. The API and the pages read them the same way.

use oncegate::{Error, Identity, Role, Time, check_identity, settings};
use serde_json::Value;

/// Claims whose signature is good.
pub(super) struct Claims<'c> {
    pub(super) settings: &'c settings::Identity,
    pub(super) all: &'c Value,
}

pub(super) fn check_settings(settings: &settings::Identity) -> oncegate::Result<()> {
    let mut keys = settings.permissions.keys().chain(settings.roles.keys());
    if let Some(key) = keys.find(|key| *key != "*" && !key.contains('=')) {
        return Err(Error::Invalid(format!(
            "`{key}` in `identity.permissions` or `identity.roles` must be CLAIM=VALUE or *"
        )));
    }
    let mut permissions = settings.permissions.values().flatten();
    permissions.try_for_each(|permission| oncegate::check_permission(permission))
}

impl Claims<'_> {
    pub(super) fn is_for(&self, audience: &str) -> bool {
        !audience.is_empty() && self.list("aud").iter().any(|own| own == audience)
    }

    /// When they end, if they are the provider's own and have begun.
    pub(super) fn end(&self, now: Time) -> Result<Time, String> {
        let time =
            |claim: &Value| claim.as_f64().map(|seconds| Time::from_unix_seconds(seconds as i64));
        let latest_start = now.plus_seconds(self.settings.clock_skew_seconds);
        let is_early = |start| time(start).is_none_or(|start| start > latest_start);
        if self.text("iss") != Some(&self.settings.issuer) {
            return Err("its issuer (`iss`) is not `identity.issuer`".into());
        }
        if self.all.get("nbf").is_some_and(is_early) {
            return Err("its `nbf` is in the future".into());
        }
        self.all.get("exp").and_then(time).ok_or_else(|| "it has no `exp`".into())
    }

    /// Their user, with the roles and groups that they give.
    pub(super) fn user(&self) -> Result<Identity, String> {
        let settings = self.settings;
        let name = self.text(&settings.user_claim);
        let name = name.ok_or(format!("it has no `{}`", settings.user_claim))?;
        // Some providers let anyone put any address in their profile.
        let verified = self.all.get("email_verified");
        if settings.user_claim == "email" && verified.is_some_and(|it| it == false || it == "false")
        {
            return Err("its `email` is not verified".into());
        }
        let stated = self.list(&settings.roles_claim);
        let mut user = Identity::new(name, stated.iter().filter_map(|role| role.parse().ok()));
        let mapped = settings.roles.iter().filter(|(key, _)| self.fits(key));
        user.roles.extend(mapped.flat_map(|(_, roles)| roles));
        user.groups = self.list(&settings.groups_claim);
        Ok(user)
    }

    /// Whom they prove as a bearer token.
    pub(super) fn bearer(&self, is_agent: bool) -> Result<Identity, String> {
        let settings = self.settings;
        let user = self.user()?;
        // Only the outermost actor counts (RFC 8693), and it gets none of its user's roles.
        let mut identity = match self.all.get("act") {
            Some(actor) => {
                let agent =
                    actor.get("sub").and_then(Value::as_str).ok_or("its `act` has no `sub`")?;
                Identity::new(agent, [Role::Agent])
            }
            None if is_agent || user.has(&[Role::Agent]) => {
                let client = settings.client_claims.iter().find_map(|name| self.text(name));
                Identity::new(client.unwrap_or(&user.name), [Role::Agent])
            }
            // The prefix keeps it from settling what an API key of the same name has spent.
            None => Identity::new(format!("jwt:{}", user.name), user.roles),
        };
        identity.user = Some(user.name);
        identity.groups = user.groups;
        // They are its user's own, and so no ceiling on what an executor states for others.
        if identity.has(&[Role::Agent]) {
            identity.permissions = self.list(&settings.permissions_claim);
            let mapped = settings.permissions.iter().filter(|(key, _)| self.fits(key));
            identity.permissions.extend(mapped.flat_map(|(_, mapped)| mapped.clone()));
        }
        identity.permissions.retain(|permission| oncegate::check_permission(permission).is_ok());
        let attributes = settings.attribute_claims.iter().filter_map(|name| {
            Some((name.clone(), self.text(name).map_or(self.claim(name)?.to_string(), Into::into)))
        });
        identity.attributes = attributes.collect();
        // With no role it is still a good token, so each route answers that a role is missing.
        if !identity.roles.is_empty() {
            check_identity(&identity).map_err(|error| error.to_string())?;
        }
        Ok(identity)
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.claim(name)?.as_str()
    }

    /// A name with dots may be a URL, or a way into nested claims.
    fn claim(&self, name: &str) -> Option<&Value> {
        self.all.get(name).or_else(|| name.split('.').try_fold(self.all, |own, step| own.get(step)))
    }

    fn list(&self, name: &str) -> Vec<String> {
        match self.claim(name) {
            // Any other string is one name, which may hold a space.
            Some(Value::String(words))
                if ["scope", "scp", &self.settings.permissions_claim].contains(&name) =>
            {
                words.split_whitespace().map(String::from).collect()
            }
            Some(Value::String(one)) => vec![one.clone()],
            Some(Value::Array(items)) => {
                items.iter().filter_map(|item| Some(item.as_str()?.into())).collect()
            }
            _ => Vec::new(),
        }
    }

    /// `key` is `CLAIM=VALUE`, or `*`.
    fn fits(&self, key: &str) -> bool {
        key.split_once('=')
            .is_none_or(|(name, value)| self.list(name).iter().any(|own| own == value))
    }
}
