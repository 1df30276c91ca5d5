//! Intent tokens: compact JWS with their own `typ`.
//!
//! Single use rests on the intent's id, never on a token's bytes: anyone can turn one valid ECDSA
//! signature into another.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Header, Validation};
use oncegate_core::{Debit, Digest, Intent, IntentId, Time};
use oncegate_ledger::{Ledger, Wait};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::signed::LatelySigned;
use super::{KeySource, Signer, VerifyingKey};
use crate::base::{Error, Result};

const TYPE: &str = "oncegate-intent+jwt";
const TOKEN_BYTES_MAX: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Claims {
    iss: String,
    aud: String,
    pub(crate) jti: IntentId,
    /// The user.
    sub: String,
    agent: String,
    tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    args_hash: Digest,
    /// Each distinct cost, such as `18.00 CNY`.
    amount: Vec<String>,
    policy_version: Digest,
    pub(crate) iat: i64,
    pub(crate) exp: i64,
}

/// Claims that this deployment signed. Only [`Tokens::verify`] makes one.
pub(crate) struct Verified {
    claims: Claims,
    pub(crate) key_id: String,
    /// Whether the ledger says that its key has been withdrawn.
    pub(crate) is_retired: bool,
}

impl Verified {
    /// Whether it says just what `intent` does, under a key that is still good.
    pub(crate) fn is_for(&self, intent: &Intent) -> bool {
        let Intent { caller, tool, target, args_hash, policy_version, .. } = intent;
        !self.is_retired
            && (&self.sub, &self.agent) == (&caller.user, &caller.agent)
            && (&self.tool, &self.target, &self.args_hash) == (tool, target, args_hash)
            && self.policy_version == *policy_version
    }
}

impl std::ops::Deref for Verified {
    type Target = Claims;

    fn deref(&self) -> &Claims {
        &self.claims
    }
}

pub(crate) struct Tokens {
    issuer: String,
    pub(crate) source: KeySource,
    signer: RwLock<Arc<dyn Signer>>,
    /// By id. Public keys that are not here yet are looked up in the ledger.
    keys: RwLock<HashMap<String, Arc<VerifyingKey>>>,
    signed: LatelySigned,
}

impl Tokens {
    pub(crate) fn new(deployment: &str, source: KeySource, signer: Arc<dyn Signer>) -> Self {
        let tokens = Self {
            issuer: format!("urn:oncegate:{deployment}"),
            source,
            signer: RwLock::new(signer.clone()),
            keys: RwLock::default(),
            signed: LatelySigned::default(),
        };
        tokens.sign_with(signer);
        tokens
    }

    pub(crate) fn sign_with(&self, signer: Arc<dyn Signer>) {
        let key = signer.verifying_key().clone();
        self.keys.write().insert(key.id().into(), Arc::new(key));
        *self.signer.write() = signer;
    }

    pub(crate) fn issuer(&self) -> &str {
        &self.issuer
    }

    pub(crate) async fn sign(
        &self,
        intent: &Intent,
        issued_at: Time,
        wait: Wait,
    ) -> Result<String> {
        let costs = Debit::costs(&intent.debits);
        let claims = Claims {
            iss: self.issuer.clone(),
            aud: self.source.settings.audience.clone(),
            jti: intent.id,
            sub: intent.caller.user.clone(),
            agent: intent.caller.agent.clone(),
            tool: intent.tool.clone(),
            target: intent.target.clone(),
            args_hash: intent.args_hash,
            amount: costs.iter().map(|(unit, amount)| format!("{amount} {unit}")).collect(),
            policy_version: intent.policy_version,
            iat: issued_at.unix_seconds(),
            exp: intent.deadline.unix_seconds(),
        };
        let signer = self.signer.read().clone();
        let key = signer.verifying_key();
        let mut header = Header::new(key.algorithm().jose());
        (header.typ, header.kid) = (Some(TYPE.into()), Some(key.id().into()));

        let signed = format!("{}.{}", encode(&header)?, encode(&claims)?);
        let (message, wait) =
            (signed.clone(), if signer.is_in_memory() { Wait::Here } else { wait });
        let signature = wait.run(move || signer.sign(message.as_bytes())).await?;
        let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        self.signed.add(&token);
        Ok(token)
    }

    /// `None` for any token that this deployment did not sign. Times are the caller's to check.
    pub(crate) async fn verify(
        &self,
        token: &str,
        ledger: &Ledger,
        wait: Wait,
    ) -> oncegate_ledger::Result<Option<Verified>> {
        let header = (token.len() <= TOKEN_BYTES_MAX).then(|| jsonwebtoken::decode_header(token));
        let header =
            header.and_then(Result::ok).filter(|header| header.typ.as_deref() == Some(TYPE));
        let Some(id) = header.and_then(|header| header.kid) else { return Ok(None) };
        let Some(key) = self.key(&id, ledger, wait).await? else { return Ok(None) };

        let claims = match self.signed.has(token) {
            true => jsonwebtoken::dangerous::insecure_decode_claims(token),
            false => signed_claims(token, &key),
        };
        let claims =
            claims.ok().filter(|c| c.iss == self.issuer && c.aud == self.source.settings.audience);
        Ok(claims.map(|claims| Verified { claims, key_id: id, is_retired: false }))
    }

    pub(crate) async fn key(
        &self,
        id: &str,
        ledger: &Ledger,
        wait: Wait,
    ) -> oncegate_ledger::Result<Option<Arc<VerifyingKey>>> {
        if let Some(key) = self.keys.read().get(id) {
            return Ok(Some(key.clone()));
        }
        let wanted = id.to_owned();
        let jwk = ledger.read_async(wait, move |txn| txn.signing_key(&wanted)).await?;
        let key = jwk.and_then(|jwk| VerifyingKey::from_jwk(&jwk).ok());
        let key = key.or_else(|| self.source.shared_secret(id)).map(Arc::new);
        if let Some(key) = &key {
            self.keys.write().insert(id.into(), key.clone());
        }
        Ok(key)
    }
}

fn signed_claims(token: &str, key: &VerifyingKey) -> jsonwebtoken::errors::Result<Claims> {
    // The library's own checks use the system clock, allow leeway and pass absent claims.
    let mut only_signature = Validation::new(key.algorithm().jose());
    only_signature.required_spec_claims.clear();
    (only_signature.validate_exp, only_signature.validate_aud) = (false, false);
    Ok(jsonwebtoken::decode(token, &key.key, &only_signature)?.claims)
}

fn encode(part: &impl Serialize) -> Result<String> {
    let json = serde_json::to_vec(part).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(json))
}
