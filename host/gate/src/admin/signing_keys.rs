//! Rotating and retiring the key that signs tokens.

use oncegate_core::Event;
use oncegate_ledger::Wait;

use crate::base::files::read_key;
use crate::base::private::write_private;
use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::keys::{Algorithm, KeySigner};
use crate::model::view::SigningKey;

impl Admin {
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
        Ok(self.ledger().commit(move |txn| txn.retire_signing_key(&id, record.clone()))?)
    }
}
