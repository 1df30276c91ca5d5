//! Passkeys' signatures: challenges, and answers that a person has signed.

use oncegate_core::{Approval, Assertion, Decision, Digest, Passkey, Person, Role, Time};
use oncegate_ledger::{self as ledger, Answer, Txn};
use serde::Serialize;

use crate::base::{Error, Result};
use crate::decision::{about, rejection};
use crate::gate::Gate;
use crate::keys::secret::random_text;
use crate::keys::webauthn::{self, Purpose};
use crate::model::Approver;

const CHALLENGE_SECONDS: i64 = 300;

/// The web origin at which people reach the gate, and its host name, to which passkeys are bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// Such as `https://gate.example.com`.
    pub origin: String,
    /// Such as `gate.example.com`.
    pub rp_id: String,
}

impl Site {
    /// The site at `origin`, whose passkeys are bound to `rp_id`.
    pub fn new(origin: impl Into<String>, rp_id: impl Into<String>) -> Self {
        Self { origin: origin.into(), rp_id: rp_id.into() }
    }
}

/// What a browser asks a passkey to sign.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Challenge {
    /// WebAuthn's `challenge`, in base64url.
    pub challenge: String,
    /// To be sent back with the signature.
    pub nonce: String,
}

/// A signature that is good, unless it has been used. Only [`Gate::verify`] makes one.
pub(super) struct Signed {
    person_key: Digest,
    passkey: Passkey,
    counter: u32,
    challenged_at: Time,
}

impl Gate {
    /// A fresh challenge. Nothing is stored until it is answered.
    pub fn challenge(&self, purpose: Purpose<'_>) -> Challenge {
        let fresh = format!("{}.{}", self.now().unix_ms(), random_text());
        let nonce = format!("{fresh}.{}", self.shared.secret.nonce_tag(&fresh));
        Challenge { challenge: purpose.challenge(self.shared.tokens.issuer(), &nonce), nonce }
    }

    /// Approves or rejects with a passkey's signature over [`Gate::challenge`] for `purpose`.
    /// `handle` names the person. The signature works once, and goes into the audit log.
    pub fn answer_signed(
        &self,
        handle: Digest,
        purpose: Purpose<'_>,
        assertion: &Assertion,
        site: &Site,
    ) -> Result<Decision> {
        let (id, args_hash, answer) = match purpose {
            Purpose::Approve(id, args_hash) => (id, args_hash, Answer::Approve),
            Purpose::Reject(id, args_hash, reason) => (id, args_hash, rejection(reason)?),
            _ => return Err(Error::Invalid("this signature is not for an answer".into())),
        };
        if self.intent(id)?.args_hash != args_hash {
            return Err(Error::Conflict("this is not the call that the page showed".into()));
        }
        let signed = self.verify(handle, assertion, purpose, site)?;
        let mut record = self.record(answer.event());
        record.personal.assertion = Some(assertion.clone());
        let ruling = self.shared.ledger.commit(move |txn| {
            let identity = signed.spend(txn)?.identity;
            if !identity.has(&[Role::Approver]) {
                return Err(oncegate_ledger::Error::Forbidden("you are not an approver".into()));
            }
            let person =
                Approval { passkey: true, ..Approver::from(&identity).approval(record.ts) };
            txn.answer(id, &person, &answer, record.clone().by(&person.name))
        })?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    pub(super) fn verify(
        &self,
        person_key: Digest,
        assertion: &Assertion,
        purpose: Purpose<'_>,
        site: &Site,
    ) -> Result<Signed> {
        let challenged_at = self.challenged_at(&assertion.nonce)?;
        let person = self.shared.ledger.read(|txn| txn.person(&person_key))?;
        let mut passkeys = person.into_iter().flat_map(|p| p.passkeys).map(|held| held.passkey);
        let passkey = passkeys.find(|passkey| passkey.id == assertion.passkey_id);
        let passkey = passkey.ok_or_else(|| forbidden(UNKNOWN_PASSKEY))?;
        let challenge = purpose.challenge(self.shared.tokens.issuer(), &assertion.nonce);
        let counter = webauthn::verify(&passkey, assertion, &challenge, Some(&site.origin));
        Ok(Signed { person_key, passkey, counter: counter.map_err(forbidden)?, challenged_at })
    }

    pub(super) fn challenged_at(&self, nonce: &str) -> Result<Time> {
        let made_at = || {
            let (fresh, tag) = nonce.rsplit_once('.')?;
            // Hashing both sides keeps the comparison from leaking the tag.
            let expected = self.shared.secret.nonce_tag(fresh).to_string();
            let ms = fresh.split('.').next().filter(|_| Digest::of(tag) == Digest::of(&expected));
            ms?.parse().ok().map(Time::from_unix_ms)
        };
        let is_fresh =
            |at: &Time| (self.now().unix_seconds() - at.unix_seconds()).abs() < CHALLENGE_SECONDS;
        made_at().filter(is_fresh).ok_or_else(|| forbidden("the challenge has run out; try again"))
    }
}

const UNKNOWN_PASSKEY: &str = "this passkey is not one that is enrolled here for you";

impl Signed {
    /// Uses the signature up, and returns its person as they now stand.
    pub(super) fn spend(&self, txn: &mut Txn<'_>) -> ledger::Result<Person> {
        let refused = |reason: &str| ledger::Error::Forbidden(reason.into());
        let mut person = txn.person(&self.person_key)?.ok_or_else(|| refused(UNKNOWN_PASSKEY))?;
        let held = person.passkeys.iter_mut().find(|held| held.passkey == self.passkey);
        let held = held.ok_or_else(|| refused(UNKNOWN_PASSKEY))?;
        // A challenge from a clock that was far ahead must not lock its owner out until then.
        let is_believed =
            held.last_challenge < self.challenged_at.plus_seconds(3 * CHALLENGE_SECONDS);
        if self.challenged_at <= held.last_challenge && is_believed {
            return Err(refused("this signature has already been used"));
        }
        if held.counter > 0 && self.counter <= held.counter {
            return Err(refused("the passkey's counter went back, so it may have been copied"));
        }
        (held.counter, held.last_challenge) = (self.counter, self.challenged_at);
        txn.save_person(&person).map(|()| person)
    }
}

pub(super) fn forbidden(reason: &str) -> Error {
    Error::Forbidden(reason.into())
}
