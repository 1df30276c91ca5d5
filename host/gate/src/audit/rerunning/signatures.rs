//! Holds people's answers against the passkeys that were enrolled, and against what those signed.

use std::collections::HashMap;

use oncegate_core::{Assertion, Event, Passkey, Person, Record, SignedAnswer};

use crate::keys::webauthn::{self, Purpose};

type Checked<T> = Result<T, String>;

#[derive(Default)]
pub(super) struct Signatures<'s> {
    issuer: &'s str,
    /// How many have been verified.
    pub(super) verified: u64,
    /// How many could not be, since their passkey's record is erased.
    pub(super) unverified: u64,
    /// By id, with the person who enrolled each.
    passkeys: HashMap<String, (String, Passkey)>,
    has_erased_passkeys: bool,
    /// By its record, each signed answer with its signer and the requests that it has not reached yet.
    /// `None` if that record is erased.
    answers: HashMap<u64, Option<(String, SignedAnswer)>>,
}

impl<'s> Signatures<'s> {
    pub(super) fn new(issuer: &'s str) -> Self {
        Self { issuer, ..Self::default() }
    }

    pub(super) fn enrol(&mut self, record: &Record) {
        match record.personal.passkey.clone().zip(record.personal.actor.clone()) {
            Some((passkey, name)) => {
                drop(self.passkeys.insert(passkey.id.clone(), (name, passkey)))
            }
            None => self.has_erased_passkeys = true,
        }
    }

    /// Takes in a `sign` record.
    pub(super) fn sign(&mut self, record: &Record) -> Checked<()> {
        let personal = &record.personal;
        let signed = match (&personal.actor, &personal.assertion, &personal.signed) {
            _ if personal.erased.is_some() => None,
            (Some(name), Some(assertion), Some(answer)) => {
                self.verify(name, assertion, Purpose::Answer(answer))?;
                Some((name.clone(), answer.clone()))
            }
            _ => return Err("it holds no signature".into()),
        };
        self.answers.insert(record.seq, signed);
        Ok(())
    }

    /// Whether a passkey of `name` signed the answer in `record`. One that signed something else fails.
    pub(super) fn has_signed(&mut self, name: &str, record: &Record) -> Checked<bool> {
        let personal = &record.personal;
        match (record.signed_with, &personal.assertion, record.intent_id.zip(personal.args_hash)) {
            (Some(seq), ..) => self.use_answer(seq, name, record)?,
            (None, Some(_), _) if record.grant.is_some() || !record.overruns.is_empty() => {
                return Err("it agrees to more than its passkey signed".into());
            }
            (None, Some(assertion), Some((id, hash))) => {
                let purpose = match record.event {
                    Event::Approve => Purpose::Approve(id, hash),
                    _ => Purpose::Reject(id, hash, personal.note.as_deref().unwrap_or_default()),
                };
                self.verify(name, assertion, purpose)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn use_answer(&mut self, seq: u64, name: &str, record: &Record) -> Checked<()> {
        let signed = self
            .answers
            .get_mut(&seq)
            .ok_or_else(|| format!("record {seq} signs nothing that is left"))?;
        let Some((signer, answer)) = signed else { return Ok(()) };
        let personal = &record.personal;
        let is_edits_rejection = answer.edit.is_some() && record.event == Event::Reject;
        let is_listed = match answer.edit {
            Some(hash) if !is_edits_rejection => {
                record.replaces.and_then(|id| answer.requests.remove(&id)).is_some()
                    && personal.args_hash == Some(hash)
            }
            Some(_) => {
                record.intent_id.and_then(|id| answer.requests.get(&id).copied())
                    == personal.args_hash
            }
            None => {
                record.intent_id.and_then(|id| answer.requests.remove(&id)) == personal.args_hash
            }
        };
        let reason =
            (record.event == Event::Reject).then(|| personal.note.as_deref().unwrap_or_default());
        let is_same = is_listed
            && personal.args_hash.is_some()
            && Person::key(signer) == Person::key(name)
            && (is_edits_rejection || reason == answer.rejection.as_deref().map(str::trim))
            && (record.grant, &record.overruns) == (answer.grant, &answer.overruns);
        if answer.requests.is_empty() {
            self.answers.remove(&seq);
        }
        if is_same { Ok(()) } else { Err(format!("it is not what record {seq} signs")) }
    }

    fn verify(&mut self, name: &str, assertion: &Assertion, purpose: Purpose<'_>) -> Checked<()> {
        match self.passkeys.get(&assertion.passkey_id) {
            Some((holder, passkey)) if Person::key(holder) == Person::key(name) => {
                webauthn::verify(
                    passkey,
                    assertion,
                    &purpose.challenge(self.issuer, &assertion.nonce),
                    None,
                )?;
                self.verified += 1;
            }
            None if self.has_erased_passkeys => self.unverified += 1,
            _ => return Err("its passkey was never enrolled for that person".into()),
        }
        Ok(())
    }
}
