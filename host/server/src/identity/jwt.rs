//! JWTs from an identity provider, as bearer tokens.

use oncegate::{Error, Identity, Time, settings};
use oncegate_api::Problem;

use super::claims::Claims;
use super::keys::{Keys, is_protected};
use super::signature::Unverified;
use super::unauthorized;

pub(super) struct Provider {
    settings: settings::Identity,
    url: url::Url,
    keys: Keys,
}

impl Provider {
    pub(super) fn new(
        settings: &settings::Identity,
        hosts_servers: bool,
    ) -> oncegate::Result<Option<Self>> {
        let Some(url) = &settings.jwks_url else { return Ok(None) };
        let invalid = |message: &str| Error::Invalid(message.into());
        let url = (url::Url::parse(url).ok().filter(is_protected))
            .ok_or_else(|| invalid("`identity.jwks_url` must be an HTTPS URL, or on loopback"))?;
        let has_use =
            !settings.audience.is_empty() || hosts_servers || settings.client_id.is_some();
        if settings.issuer.is_empty() || !has_use {
            return Err(invalid(
                "`identity.jwks_url` needs `identity.issuer` and `identity.audience`",
            ));
        }
        Ok(Some(Self { settings: settings.clone(), url, keys: Keys::default() }))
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
        let all = self.keys.claims(&self.url, &token).await?;
        let all =
            all.ok_or_else(|| refused("it is not signed by a key of the identity provider"))?;
        let claims = Claims { settings: &self.settings, all: &all };
        let until = claims.end(now).map_err(|cause| refused(&cause))?;
        let is_for_resource = resources.iter().any(|resource| claims.is_for(resource));
        if !is_for_resource && !claims.is_for(&self.settings.audience) {
            return Err(refused("its `aud` is another's"));
        }
        Ok((claims.bearer(is_for_resource).map_err(|cause| refused(&cause))?, until))
    }
}
