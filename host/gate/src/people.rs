//! People who sign in and answer with passkeys: invitations, enrolment and sessions.

use oncegate_core::{Assertion, Digest, Event, HeldPasskey, Identity, Passkey, Person, Role, Time};
use oncegate_ledger::{self as ledger, Txn};
use serde::{Deserialize, Serialize};

use crate::access::{check_identity, random_text};
use crate::view::{Invitation, PersonEntry};
use crate::webauthn::{self, Purpose};
use crate::{Error, Gate, Result};

const CHALLENGE_SECONDS: i64 = 300;
const SESSIONS_MAX: usize = 16;
const PASSKEYS_MAX: usize = 16;
const NO_INVITATION: &str = "this invitation has been used or has run out; ask for a new one";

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

/// A new passkey, as the browser gave it. Bytes are in base64url.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    invitation: String,
    nonce: String,
    passkey_id: String,
    public_key: String,
    algorithm: i32,
    authenticator_data: String,
    client_data: String,
}

/// A signature that is good, unless it has been used. Only [`Gate::verify`] makes one.
pub(crate) struct Signed {
    person_key: Digest,
    passkey: Passkey,
    counter: u32,
    challenged_at: Time,
}

impl Gate {
    /// Invites a person to enrol a passkey. For someone already known, this sets their roles and
    /// groups, and their passkeys stay.
    pub fn invite(&self, identity: &Identity) -> Result<Invitation> {
        check_identity(identity)?;
        if identity.has(&[Role::Agent, Role::Executor, Role::Issuer]) || identity.user.is_some() {
            let message = "a person is an approver, operator or auditor, under their own name";
            return Err(Error::Invalid(message.into()));
        }
        let mut record = self.own_record(Event::PersonInvite);
        record.set_identity(identity);
        let (key, identity) = (Person::key(&identity.name), identity.clone());
        let (code, hash) = new_secret(key);
        let expires_at = record.ts.plus_seconds(self.settings().lifetimes.invitation_seconds);
        self.shared.ledger.commit(move |txn| {
            let (identity, invitation) = (identity.clone(), Some((hash, expires_at)));
            txn.save_person(&Person {
                identity,
                invitation,
                ..txn.person(&key)?.unwrap_or_default()
            })?;
            txn.append(record.clone())
        })?;
        Ok(Invitation { code, expires_at, url: None })
    }

    /// Everyone who has been invited.
    pub fn people(&self) -> Result<Vec<PersonEntry>> {
        let people = self.shared.ledger.read(|txn| txn.people())?;
        let mut people: Vec<_> = people.into_iter().map(PersonEntry::from).collect();
        people.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        Ok(people)
    }

    /// Removes a person, with their passkeys and sessions. The answers that they gave stand.
    pub fn remove_person(&self, name: &str) -> Result<PersonEntry> {
        let (key, record) = (Person::key(name), self.own_record(Event::PersonRemove));
        let removed = self.shared.ledger.commit(move |txn| {
            let Some(person) = txn.person(&key)? else { return Ok(None) };
            let mut record = record.clone();
            record.set_identity(&person.identity);
            txn.remove_person(&key);
            txn.append(record).map(|()| Some(person.into()))
        })?;
        removed.ok_or_else(|| Error::NotFound(format!("nobody is named {name:.256}")))
    }

    /// Whom an open invitation is for.
    pub fn invited(&self, code: &str) -> Result<PersonEntry> {
        let person = self.holder(code, |person| person.invitation.as_slice())?;
        person.map(Into::into).ok_or_else(|| Error::Forbidden(NO_INVITATION.into()))
    }

    /// Who is signed in with `session`, if anyone.
    pub fn signed_in(&self, session: &str) -> Result<Option<PersonEntry>> {
        Ok(self.holder(session, |person| &person.sessions)?.map(Into::into))
    }

    /// A fresh challenge. Nothing is stored until it is answered.
    pub fn challenge(&self, purpose: Purpose<'_>) -> Challenge {
        let fresh = format!("{}.{}", self.now().unix_ms(), random_text());
        let nonce = format!("{fresh}.{}", self.shared.secret.nonce_tag(&fresh));
        Challenge { challenge: purpose.challenge(self.shared.tokens.issuer(), &nonce), nonce }
    }

    /// Spends an invitation on a new passkey, and returns a session.
    pub fn enrol(&self, enrolment: &Enrolment, site: &Site) -> Result<String> {
        let Enrolment { invitation, nonce, client_data, authenticator_data, .. } = enrolment;
        let identity = self.invited(invitation)?.identity;
        let passkey = Passkey {
            id: enrolment.passkey_id.clone(),
            public_key: enrolment.public_key.clone(),
            algorithm: enrolment.algorithm,
            rp_id: site.rp_id.clone(),
        };
        let last_challenge = self.challenged_at(nonce)?;
        let challenge = Purpose::Enrol.challenge(self.shared.tokens.issuer(), nonce);
        let counter = webauthn::check_new(
            &passkey,
            (client_data, authenticator_data),
            &challenge,
            &site.origin,
        );
        let held = HeldPasskey { counter: counter.map_err(forbidden)?, passkey, last_challenge };

        let mut record = self.record(Event::PasskeyAdd).by(&identity.name);
        record.set_identity(&identity);
        record.personal.passkey = Some(held.passkey.clone());
        let (key, invitation) = (Person::key(&identity.name), Digest::of(invitation));
        self.start_session(key, move |txn| {
            let is_invited = |person: &Person| person.invitation.is_some_and(|i| i.0 == invitation);
            let refused = || ledger::Error::Forbidden(NO_INVITATION.into());
            let mut person = txn.person(&key)?.filter(is_invited).ok_or_else(refused)?;
            person.invitation = None;
            person.passkeys.retain(|other| other.passkey.id != held.passkey.id);
            push_within(&mut person.passkeys, held.clone(), PASSKEYS_MAX);
            txn.append(record.clone()).map(|()| person)
        })
    }

    /// Starts a session for the person whom the passkey names by its user handle.
    pub fn sign_in(&self, handle: Digest, assertion: &Assertion, site: &Site) -> Result<String> {
        let signed = self.verify(handle, assertion, Purpose::SignIn, site)?;
        self.start_session(handle, move |txn| signed.spend(txn))
    }

    /// Ends a session.
    pub fn sign_out(&self, session: &str) -> Result<()> {
        let Some(person) = self.signed_in(session)? else { return Ok(()) };
        let hash = Digest::of(session);
        Ok(self.shared.ledger.commit(move |txn| {
            let Some(mut person) = txn.person(&person.handle)? else { return Ok(()) };
            person.sessions.retain(|(other, _)| *other != hash);
            txn.save_person(&person)
        })?)
    }

    pub(crate) fn verify(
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

    fn challenged_at(&self, nonce: &str) -> Result<Time> {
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

    fn start_session(
        &self,
        key: Digest,
        admit: impl Fn(&mut Txn<'_>) -> ledger::Result<Person> + Send + Sync + 'static,
    ) -> Result<String> {
        let (session, hash) = new_secret(key);
        let end = self.now().plus_seconds(self.settings().lifetimes.session_seconds);
        self.shared.ledger.commit(move |txn| {
            let mut person = admit(txn)?;
            push_within(&mut person.sessions, (hash, end), SESSIONS_MAX);
            txn.save_person(&person)
        })?;
        Ok(session)
    }

    /// The person who has `secret`, unexpired, among the hashes that `held` gives.
    fn holder(
        &self,
        secret: &str,
        held: fn(&Person) -> &[(Digest, Time)],
    ) -> Result<Option<Person>> {
        let key = secret.split_once('.').and_then(|(key, _)| key.parse().ok());
        let Some(key) = key else { return Ok(None) };
        let (hash, now) = (Digest::of(secret), self.now());
        let person = self.shared.ledger.read(|txn| txn.person(&key))?;
        Ok(person.filter(|person| held(person).iter().any(|(h, end)| *h == hash && now < *end)))
    }
}

const UNKNOWN_PASSKEY: &str = "this passkey is not one that is enrolled here for you";

impl Signed {
    /// Uses the signature up, and returns its person as they now stand.
    pub(crate) fn spend(&self, txn: &mut Txn<'_>) -> ledger::Result<Person> {
        let refused = |reason: &str| ledger::Error::Forbidden(reason.into());
        let mut person = txn.person(&self.person_key)?.ok_or_else(|| refused(UNKNOWN_PASSKEY))?;
        let held = person.passkeys.iter_mut().find(|held| held.passkey == self.passkey);
        let held = held.ok_or_else(|| refused(UNKNOWN_PASSKEY))?;
        if self.challenged_at <= held.last_challenge {
            return Err(refused("this signature has already been used"));
        }
        if held.counter > 0 && self.counter <= held.counter {
            return Err(refused("the passkey's counter went back, so it may have been copied"));
        }
        (held.counter, held.last_challenge) = (self.counter, self.challenged_at);
        txn.save_person(&person).map(|()| person)
    }
}

/// It starts with its holder's key, so that it needs no index. Also returns its hash.
fn new_secret(person_key: Digest) -> (String, Digest) {
    let secret = format!("{person_key}.{}", random_text());
    let hash = Digest::of(&secret);
    (secret, hash)
}

fn push_within<T>(items: &mut Vec<T>, item: T, most: usize) {
    items.push(item);
    items.drain(..items.len().saturating_sub(most));
}

fn forbidden(reason: &str) -> Error {
    Error::Forbidden(reason.into())
}
