//! Passkeys' signatures: challenges, and answers that a person has signed.

use oncegate_core::{
    Approval, Assertion, Decision, Digest, Event, GrantRequest, Passkey, Person, Role,
    SignedAnswer, Time,
};
use oncegate_ledger::{self as ledger, Answer, Txn};
use serde::Serialize;

use crate::base::{Error, Result};
use crate::decision::{about, check_overruns, each_answered, rejection};
use crate::gate::Admin;
use crate::keys::secret::random_text;
use crate::keys::webauthn::{self, Purpose};
use crate::model::Approver;
use crate::model::view::Answered;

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

/// A signature that is good, unless it has been used. Only [`Admin::verify`](crate::Admin::verify) makes one.
pub(super) struct Signed {
    person_key: Digest,
    passkey: Passkey,
    counter: u32,
    challenged_at: Time,
}

impl Admin {
    /// A fresh challenge. Nothing is stored until it is answered.
    pub fn challenge(&self, purpose: Purpose<'_>) -> Challenge {
        let fresh = format!("{}.{}", self.now().unix_ms(), random_text());
        let nonce = format!("{fresh}.{}", self.shared.secret.nonce_tag(&fresh));
        Challenge { challenge: purpose.challenge(self.shared.tokens.issuer(), &nonce), nonce }
    }

    /// Approves or rejects with a passkey's signature over [`Admin::challenge`](crate::Admin::challenge) for `purpose`.
    /// `handle` names the person. The signature works once, and goes into the audit log.
    pub fn answer_signed(
        &self,
        handle: Digest,
        purpose: Purpose<'_>,
        assertion: &Assertion,
        site: &Site,
    ) -> Result<Decision> {
        let (id, args_hash, answer) = match purpose {
            Purpose::Approve(id, args_hash) => (id, args_hash, Answer::PLAIN_YES),
            Purpose::Reject(id, args_hash, reason) => (id, args_hash, rejection(reason)?),
            _ => return Err(Error::Invalid("this signature is not for an answer".into())),
        };
        if self.intent(id)?.args_hash != args_hash {
            return Err(Error::Conflict(NOT_SHOWN.into()));
        }
        let signed = self.verify(handle, assertion, purpose, site)?;
        let mut record = self.record(answer.event());
        record.personal.assertion = Some(assertion.clone());
        let ruling = self.ledger().commit(move |txn| {
            let person = approval_of(Some(signed.spend(txn)?), record.ts)?;
            txn.answer(id, &person, &answer, record.clone().by(&person.name))
        })?;
        Ok(about(&ruling.intent, ruling.decision))
    }

    /// Carries out an answer whose [`Purpose::Answer`] a passkey has signed. `edited` are the arguments
    /// whose hash it names, if it names one. The requests must all be for one user, so that the record
    /// of the signature can be erased with theirs.
    pub fn answer_all_signed(
        &self,
        handle: Digest,
        answer: &SignedAnswer,
        edited: Option<&str>,
        assertion: &Assertion,
        site: &Site,
    ) -> Result<Vec<Answered>> {
        let (each, user) = (answer_to_each(answer, edited)?, self.user_of(answer)?);
        let signed = self.verify(handle, assertion, Purpose::Answer(answer), site)?;
        let mut record = self.record(Event::Sign);
        let personal = &mut record.personal;
        (personal.assertion, personal.signed, personal.acting_on_behalf_of) =
            (Some(assertion.clone()), Some(answer.clone()), Some(user));
        let (signer, seq) = self.ledger().commit(move |txn| {
            let (person, seq) =
                (approval_of(Some(signed.spend(txn)?), record.ts)?, txn.next_seq()?);
            txn.append(record.clone().by(&person.name)).map(|()| (person, seq))
        })?;
        let each = std::sync::Arc::new(each);
        each_answered(&Vec::from_iter(answer.requests.keys().copied()), |id| {
            let mut record = self.record(each.event()).by(&signer.name);
            record.signed_with = Some(seq);
            // They may have been removed, or have lost a group, since they signed.
            let person = move |txn: &Txn<'_>, at| approval_of(txn.person(&handle)?, at);
            let Some(arguments) = edited else {
                let each = each.clone();
                let ruling = self.ledger().commit(move |txn| {
                    txn.answer(id, &person(txn, record.ts)?, &each, record.clone())
                })?;
                return Ok(about(&ruling.intent, ruling.decision));
            };
            self.edit(id, &signer, arguments, |edit| {
                if answer.edit != Some(edit.intent.args_hash) {
                    return Err(ledger::Error::Conflict(NOT_SHOWN.into()));
                }
                let record = record.clone();
                self.ledger().commit(move |txn| txn.edit(&edit, &person(txn, record.ts)?, &record))
            })
        })
    }

    fn user_of(&self, answer: &SignedAnswer) -> Result<String> {
        let mut users = std::collections::BTreeSet::new();
        for (id, args_hash) in &answer.requests {
            let intent = self.intent(*id)?;
            if intent.args_hash != *args_hash {
                return Err(Error::Conflict(NOT_SHOWN.into()));
            }
            users.insert(intent.user);
        }
        let only = users.pop_first().filter(|_| users.is_empty());
        only.ok_or_else(|| Error::Invalid("one signature answers the requests of one user".into()))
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

/// What each request is answered with.
fn answer_to_each(answer: &SignedAnswer, edited: Option<&str>) -> Result<Answer> {
    let SignedAnswer { requests, rejection: reason, overruns, grant, edit, .. } = answer;
    check_overruns(overruns)?;
    let kinds = [reason.is_some(), edit.is_some(), grant.is_some() || !overruns.is_empty()];
    let is_for_one = grant.is_some() || edit.is_some();
    if kinds.iter().filter(|is_it| **is_it).count() > 1
        || is_for_one && requests.len() != 1
        || edit.is_some() != edited.is_some()
    {
        return Err(Error::Invalid(
            "an answer rejects, approves, or approves one request with a grant or an edit".into(),
        ));
    }
    let grant = grant.map(|terms| GrantRequest::new(Some(terms.seconds), Some(terms.calls)));
    reason.as_deref().map_or(Ok(Answer::Approve { grant, overruns: overruns.clone() }), rejection)
}

fn approval_of(person: Option<Person>, at: Time) -> ledger::Result<Approval> {
    let identity =
        person.map(|person| person.identity).filter(|identity| identity.has(&[Role::Approver]));
    let identity =
        identity.ok_or_else(|| ledger::Error::Forbidden("you are not an approver".into()))?;
    Ok(Approval { passkey: true, ..Approver::from(&identity).approval(at) })
}

const NOT_SHOWN: &str = "this is not the call that the page showed";
const UNKNOWN_PASSKEY: &str = "this passkey is not one that is enrolled here for you";

impl Signed {
    /// Uses the signature up, and returns its person as they now stand.
    pub(super) fn spend(&self, txn: &mut Txn<'_>) -> ledger::Result<Person> {
        let refused = |reason: &str| ledger::Error::Forbidden(reason.into());
        let mut person = txn.person(&self.person_key)?.ok_or_else(|| refused(UNKNOWN_PASSKEY))?;
        txn.require_standing(&person)?;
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
