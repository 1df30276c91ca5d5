//! Where a gate's own keys come from.

use std::path::PathBuf;
use std::sync::Arc;

use super::secret::Secret;
use super::{Algorithm, KeySigner, Signer, VerifyingKey};
use crate::base::Result;
use crate::base::files::read_key;
use crate::base::private::{
    create_private_dir, hide_contents_from_git, write_private, write_secret,
};
use crate::settings::Signing;

pub(crate) const KEYS_FOLDER: &str = "keys";
pub(crate) const SECRET_FILE: &str = "keys/secret.key";
/// HS256 has no public half for the ledger, so each such key is kept here by its id.
const SHARED_SECRETS: &str = "keys/hs256";

/// The places that the settings name, unless the application brought its own signer.
pub(crate) struct KeySource {
    pub(crate) dir: PathBuf,
    pub(crate) settings: Signing,
    pub(crate) own: Option<Arc<dyn Signer>>,
}

impl KeySource {
    /// Makes the keys that live in files, unless they are already there.
    pub(crate) fn create(&self, algorithm: Algorithm) -> Result<()> {
        create_private_dir(&self.dir.join(KEYS_FOLDER))?;
        if self.settings.secret.is_none() && !self.dir.join(SECRET_FILE).exists() {
            hide_contents_from_git(&self.dir.join(KEYS_FOLDER))?;
            write_private(&self.dir.join(SECRET_FILE), Secret::generate().as_bytes(), false)?;
        }
        match self.key_file() {
            Some(file) if !file.exists() => {
                write_secret(&file, KeySigner::generate_pem(algorithm)?.as_bytes(), false)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn secret(&self) -> Result<Secret> {
        match &self.settings.secret {
            Some(secret) => Secret::parse(secret.reveal()),
            None => Secret::parse(&read_key(&self.dir.join(SECRET_FILE))?),
        }
    }

    pub(crate) fn signer(&self) -> Result<Arc<dyn Signer>> {
        Ok(match (&self.own, &self.settings.key, &self.settings.vault_url) {
            (Some(own), _, _) => own.clone(),
            (_, Some(pem), _) => Arc::new(KeySigner::from_pem(pem.reveal())?),
            #[cfg(feature = "vault")]
            (_, _, Some(url)) => {
                Arc::new(super::vault::Transit::connect(url, &self.settings, &self.dir)?)
            }
            #[cfg(not(feature = "vault"))]
            (_, _, Some(_)) => {
                let message = "`signing.vault_url` needs a build with the Cargo feature `vault`";
                return Err(crate::base::Error::Invalid(message.into()));
            }
            _ => {
                Arc::new(KeySigner::from_pem(&read_key(&self.dir.join(&self.settings.key_file))?)?)
            }
        })
    }

    /// The HS256 key with this id, which comes from an unverified token.
    pub(super) fn shared_secret(&self, id: &str) -> Option<VerifyingKey> {
        let is_thumbprint = id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        let file = is_thumbprint.then(|| self.dir.join(SHARED_SECRETS).join(id))?;
        Some(KeySigner::from_pem(&read_key(&file).ok()?).ok()?.verifying_key().clone())
    }

    pub(crate) fn key_file(&self) -> Option<PathBuf> {
        let Signing { key, vault_url, key_file, .. } = &self.settings;
        (self.own.is_none() && key.is_none() && vault_url.is_none())
            .then(|| self.dir.join(key_file))
    }

    pub(crate) fn keep_if_shared(&self, pem: &str) -> Result<Algorithm> {
        let signer = KeySigner::from_pem(pem)?;
        let (key, folder) = (signer.verifying_key(), self.dir.join(SHARED_SECRETS));
        if key.public_jwk.is_none() {
            create_private_dir(&folder)?;
            write_secret(&folder.join(key.id()), pem.as_bytes(), false)?;
        }
        Ok(key.algorithm())
    }
}
