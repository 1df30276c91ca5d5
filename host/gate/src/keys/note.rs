//! Ed25519 keys and signed notes in the C2SP format, for checkpoints and packs. No such key can sign
//! a token, and no token key can sign a note.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use signed_note::{Note, StandardSigner, StandardVerifier, VerifierList};
use zeroize::Zeroizing;

use crate::base::{Error, Result};

const ED25519: &[u8] = &[1];
const PRIVATE: &str = "PRIVATE+KEY+";

/// A key that signs notes.
pub(crate) struct NoteKey {
    pub(crate) private: Zeroizing<String>,
    /// `NAME+ID+KEY`
    pub(crate) public: String,
}

impl NoteKey {
    pub(crate) fn new(name: &str, seed: &[u8]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok();
        let pair = pair
            .filter(|_| signed_note::is_key_name_valid(name) && !name.contains(char::is_control));
        let pair =
            pair.ok_or_else(|| Error::Invalid("a key's name has no space and no `+`".into()))?;
        let public = [ED25519, pair.public_key().as_ref()].concat();
        let label = format!("{name}+{:08x}", signed_note::key_id(name, &public));
        Ok(Self {
            private: format!(
                "{PRIVATE}{label}+{}",
                BASE64_STANDARD.encode([ED25519, seed].concat())
            )
            .into(),
            public: format!("{label}+{}", BASE64_STANDARD.encode(public)),
        })
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().strip_prefix(PRIVATE)?.splitn(3, '+');
        let (name, seed) =
            (parts.next()?, Zeroizing::new(BASE64_STANDARD.decode(parts.nth(1)?).ok()?));
        Self::new(name, seed.strip_prefix(ED25519)?).ok().filter(|key| *key.private == text.trim())
    }

    pub(crate) fn sign(&self, text: &[u8]) -> Result<String> {
        let signed = || {
            let mut note = Note::new(text, &[]).ok()?;
            note.add_sigs(&[&StandardSigner::new(&self.private).ok()?]).ok()?;
            String::from_utf8(note.to_bytes()).ok()
        };
        signed().ok_or_else(|| Error::Unavailable("the key did not sign".into()))
    }
}

/// The name in a public key, if it is one.
pub(crate) fn key_name(public: &str) -> Option<&str> {
    StandardVerifier::new(public).ok().and(public.split('+').next())
}

/// The text of `note`, if the holder of `public` signed it.
pub(crate) fn open(note: &str, public: &str) -> Option<String> {
    let note = Note::from_bytes(note.as_bytes()).ok()?;
    note.verify(&VerifierList::new(vec![Box::new(StandardVerifier::new(public).ok()?)])).ok()?;
    String::from_utf8(note.text().into()).ok()
}
