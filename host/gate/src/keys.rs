//! Where a gate's own keys come from, and rotating the one that signs tokens.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use oncegate_core::Event;
use oncegate_ledger::Wait;
use zeroize::Zeroizing;

use crate::files::{create_private_dir, write_private};
use crate::secret::Secret;
use crate::settings::Signing;
use crate::view::SigningKey;
use crate::{Algorithm, Error, Gate, KeySigner, Result, Signer, VerifyingKey, read_text};

const SECRET_FILE: &str = "keys/secret.key";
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
        create_private_dir(&self.dir.join("keys"))?;
        if self.settings.secret.is_none() {
            write_private(&self.dir.join(SECRET_FILE), Secret::generate().as_bytes(), false)?;
        }
        match self.key_file() {
            Some(file) if !file.exists() => {
                write_private(&file, KeySigner::generate_pem(algorithm)?.as_bytes(), false)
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
            (_, _, Some(url)) => Arc::new(crate::vault::Transit::connect(url, self)?),
            #[cfg(not(feature = "vault"))]
            (_, _, Some(_)) => {
                let message = "`signing.vault_url` needs a build with the Cargo feature `vault`";
                return Err(Error::Invalid(message.into()));
            }
            _ => {
                Arc::new(KeySigner::from_pem(&read_key(&self.dir.join(&self.settings.key_file))?)?)
            }
        })
    }

    /// The HS256 key with this id, which comes from an unverified token.
    pub(crate) fn shared_secret(&self, id: &str) -> Option<VerifyingKey> {
        let is_thumbprint = id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        let file = is_thumbprint.then(|| self.dir.join(SHARED_SECRETS).join(id))?;
        Some(KeySigner::from_pem(&read_key(&file).ok()?).ok()?.verifying_key().clone())
    }

    fn key_file(&self) -> Option<PathBuf> {
        let Signing { key, vault_url, key_file, .. } = &self.settings;
        (self.own.is_none() && key.is_none() && vault_url.is_none())
            .then(|| self.dir.join(key_file))
    }

    fn keep_if_shared(&self, pem: &str) -> Result<Algorithm> {
        let signer = KeySigner::from_pem(pem)?;
        let (key, folder) = (signer.verifying_key(), self.dir.join(SHARED_SECRETS));
        if key.public_jwk.is_none() {
            create_private_dir(&folder)?;
            write_private(&folder.join(key.id()), pem.as_bytes(), false)?;
        }
        Ok(key.algorithm())
    }
}

impl Gate {
    /// Replaces the key file with a new key, by default of the same kind. Tokens that the old one
    /// signed stay good.
    pub fn rotate_signing_key(&self, algorithm: Option<Algorithm>) -> Result<SigningKey> {
        let source = &self.shared.tokens.source;
        let file = source.key_file().ok_or_else(|| {
            let message = "the signing key is not in a file; rotate it where it is kept";
            Error::Conflict(message.into())
        })?;
        let current = source.keep_if_shared(&read_key(&file)?)?;
        let pem = KeySigner::generate_pem(algorithm.unwrap_or(current))?;
        source.keep_if_shared(&pem)?;
        write_private(&file, pem.as_bytes(), true)?;
        self.reload_signing_key()
    }

    /// Reads the signing key again from its file or from Vault. A server does so by itself.
    pub fn reload_signing_key(&self) -> Result<SigningKey> {
        let signer = self.shared.tokens.source.signer()?;
        let key = self.publish(signer.verifying_key())?;
        self.shared.tokens.sign_with(signer);
        Ok(key)
    }

    /// Takes a key that no longer signs out of the JWKS, and refuses its tokens from now on.
    pub fn retire_signing_key(&self, key_id: &str) -> Result<()> {
        if self.reload_signing_key()?.key_id == key_id {
            return Err(Error::Conflict("this key still signs; rotate it first".into()));
        }
        if pollster::block_on(self.shared.tokens.key(key_id, &self.shared.ledger, Wait::Here))?
            .is_none()
        {
            return Err(Error::NotFound("no signing key has that id".into()));
        }
        let (id, record) = (key_id.to_owned(), self.own_record(Event::SigningKeyRetire));
        Ok(self.shared.ledger.commit(move |txn| txn.retire_signing_key(&id, record.clone()))?)
    }

    /// Writes nothing unless the key is new, so that a gate opens while another holds the lock.
    pub(crate) fn publish(&self, key: &VerifyingKey) -> Result<SigningKey> {
        let (id, ledger) = (key.id().to_owned(), &self.shared.ledger);
        let (is_retired, is_known) = ledger.read(|txn| {
            Ok((txn.head().retired_keys.contains(&id), txn.signing_key(&id)?.is_some()))
        })?;
        if is_retired {
            return Err(Error::Invalid(format!(
                "the signing key {id} is retired; use its successor"
            )));
        }
        if let (Some(jwk), false) = (key.public_jwk.clone(), is_known) {
            let (id, record) = (id.clone(), self.own_record(Event::SigningKeyAdd));
            ledger.commit(move |txn| txn.add_signing_key(&id, &jwk, record.clone()))?;
        }
        Ok(SigningKey { key_id: id, algorithm: key.algorithm().to_string() })
    }
}

pub(crate) fn read_key(path: &Path) -> Result<Zeroizing<String>> {
    read_text(path, 64 << 10, "a key file").map(Zeroizing::new)
}
