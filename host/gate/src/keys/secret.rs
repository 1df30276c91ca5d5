//! The gate's own secret, under which it hashes what must not be guessed.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use oncegate_core::{Caller, Digest, FactKey, OwnerKey, TaskId, folded_name};
use oncegate_sandbox::Owner;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::base::{Error, Result};

/// Unlike the signing key it is never rotated: budgets are kept under it.
#[derive(Clone)]
pub(crate) struct Secret(Hmac<Sha256>);

impl Secret {
    /// A new secret, as its file holds it.
    pub(crate) fn generate() -> Zeroizing<String> {
        Zeroizing::new(hex::encode(Zeroizing::new(rand::random::<[u8; 32]>())))
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let bytes = hex::decode(text.trim()).map(Zeroizing::new).ok().filter(|b| b.len() == 32);
        let mac = bytes.and_then(|bytes| Hmac::new_from_slice(&bytes).ok());
        mac.map(Self)
            .ok_or_else(|| Error::Invalid("the gate's secret must be 64 hex digits".into()))
    }

    /// Shows that two processes hold the same secret.
    pub(crate) fn check(&self) -> Digest {
        self.hash("check", "")
    }

    pub(crate) fn args_hash(&self, canonical: &str) -> Digest {
        self.hash("arguments", canonical)
    }

    /// The values that a grant keeps the same may be secret.
    pub(crate) fn grant_key(&self, scope: Digest) -> Digest {
        self.hash("grant", &scope.to_string())
    }

    /// It outlives an erasure, so the id and the names must not be guessed from it.
    pub(crate) fn call_id_key(&self, scope: Digest) -> Digest {
        self.hash("call id", &scope.to_string())
    }

    /// Shows that a challenge's nonce is the gate's own.
    pub(crate) fn nonce_tag(&self, nonce: &str) -> Digest {
        self.hash("nonce", nonce)
    }

    pub(crate) fn fingerprint(&self, text: &str) -> Digest {
        self.hash("fingerprint", text)
    }

    /// For hashing many facts of one task, kind and form.
    pub(crate) fn fact_hasher(
        &self,
        task: TaskId,
        kind: &str,
        form: u8,
    ) -> impl Fn(&str) -> FactKey + use<> {
        let start = self.0.clone().chain_update("fact\0").chain_update(task.0).chain_update([form]);
        let start = start.chain_update((kind.len() as u64).to_be_bytes()).chain_update(kind);
        move |value| {
            let hash: [u8; 32] = start.clone().chain_update(value).finalize().into_bytes().into();
            hash.first_chunk().copied().unwrap_or_default()
        }
    }

    /// Encrypts `text` so that it opens only under the same `id`.
    pub(crate) fn seal(&self, id: &[u8], text: &str) -> Option<Vec<u8>> {
        let mut bytes = text.as_bytes().to_vec();
        let nonce = self.sealing_key()?.seal_in_place_append_tag(Aad::from(id), &mut bytes).ok()?;
        Some([&nonce.as_ref()[..], &bytes].concat())
    }

    pub(crate) fn unseal(&self, id: &[u8], sealed: &[u8]) -> Option<String> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let mut bytes = Zeroizing::new(rest.to_vec());
        let text = self
            .sealing_key()?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(id), &mut bytes)
            .ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    fn sealing_key(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &self.hash("sealing key", "").0).ok()
    }

    pub(crate) fn checkpoint_seed(&self) -> Digest {
        self.hash("checkpoint key", "")
    }

    /// Of an owner as [`describe_owner`] gives it, however the name is written.
    pub(crate) fn key_of_owner(&self, kind: &str, name: &str) -> OwnerKey {
        self.key_of_spelling(kind, &folded_name(name))
    }

    /// For [`oncegate_core::Charge::spellings`]: `name` itself, and then as `Dave.lee@x`,
    /// `Dave.Lee@x` and `DAVE.LEE@x`.
    pub(crate) fn keys_of_spellings(&self, kind: &str, name: &str) -> Vec<OwnerKey> {
        let capitalized = |word: &str| {
            let mut letters = word.chars();
            String::from_iter(
                letters.next().into_iter().flat_map(char::to_uppercase).chain(letters),
            )
        };
        let folded = folded_name(name);
        let (local, domain) = folded.split_at(folded.find('@').unwrap_or(folded.len()));
        let words = local.split_inclusive(|letter: char| !letter.is_alphanumeric());
        let mut spellings = vec![name.to_owned()];
        for local in [capitalized(local), words.map(capitalized).collect(), local.to_uppercase()] {
            let spelling = local + domain;
            if !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        spellings.iter().map(|spelling| self.key_of_spelling(kind, spelling)).collect()
    }

    pub(crate) fn key_of_spelling(&self, kind: &str, name: &str) -> OwnerKey {
        let digest = self.hash(kind, name);
        OwnerKey(digest.0.first_chunk().copied().unwrap_or_default())
    }

    /// No label holds a NUL, so no text can pass for another purpose's.
    fn hash(&self, label: &str, text: &str) -> Digest {
        let mac = self.0.clone().chain_update(label).chain_update([0]).chain_update(text);
        Digest(mac.finalize().into_bytes().into())
    }
}

/// The kinds of owner that name no user or agent.
pub(crate) const EVERYONE: &str = "everyone";
pub(crate) const VALUE: &str = "value";

/// The kind of owner, and which one.
pub(crate) fn describe_owner<'o>(owner: &'o Owner, caller: &'o Caller) -> (&'static str, &'o str) {
    match owner {
        Owner::User => ("user", &caller.user),
        Owner::Agent => ("agent", &caller.agent),
        Owner::Everyone => (EVERYONE, ""),
        Owner::Other(name) => (VALUE, name),
    }
}

/// 256 bits, so that a plain hash keeps it from being guessed.
pub(crate) fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

/// What every API key starts with, so that a scanner can find a leaked one.
pub const API_KEY_PREFIX: &str = "ogk_";

/// A new key for a task. It ends with the task's id, so that it needs no index.
pub(crate) fn task_key(task: TaskId) -> String {
    format!("{API_KEY_PREFIX}{}.{task}", random_text())
}

/// The task that `key` claims to be for.
pub(crate) fn task_of_key(key: &str) -> Option<TaskId> {
    key.rsplit_once('.')?.1.parse().ok()
}
