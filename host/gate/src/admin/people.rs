//! People who sign in and answer with passkeys: invitations, enrolment and sessions.

use oncegate_core::{Assertion, Digest, Event, HeldPasskey, Identity, Passkey, Person, Role, Time};
use oncegate_ledger::{self as ledger, Txn};
use serde::Deserialize;

use super::passkeys::{Site, forbidden};
use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::keys::secret::random_text;
use crate::keys::webauthn::{self, Purpose};
use crate::model::checks::check_identity;
use crate::model::view::{Invitation, PersonEntry};

const SESSIONS_MAX: usize = 16;
const PASSKEYS_MAX: usize = 16;
const FROM_PROVIDER: &str = "this person's roles and groups come from the identity provider, and \
    they add a passkey by signing in with it";
const NO_INVITATION: &str = "this invitation has been used or has run out; ask for a new one";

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

impl Admin {
    /// Invites a person to enrol a passkey. Someone who is already known keeps their passkeys, and
    /// their roles or groups unless `identity` has others. A new person is by default an approver.
    pub fn invite(&self, identity: &Identity) -> Result<Invitation> {
        if identity.has(&[Role::Agent, Role::Executor, Role::Issuer, Role::ApprovalApp])
            || identity.user.is_some()
            || !identity.permissions.is_empty()
        {
            let message = "a person is an approver, operator or auditor, under their own name and with no permissions";
            return Err(Error::Invalid(message.into()));
        }
        let mut newcomer = identity.clone();
        if newcomer.roles.is_empty() {
            newcomer.roles.insert(Role::Approver);
        }
        check_identity(&newcomer)?;
        let record = self.own_record(Event::PersonInvite);
        let key = Person::key(&identity.name);
        let (code, hash) = new_secret(key);
        let expires_at = record.ts.plus_seconds(self.settings().lifetimes.invitation_seconds);
        let given = identity.clone();
        let (before, after) = self.ledger().commit(move |txn| {
            let new_person = || Person { identity: newcomer.clone(), ..Person::default() };
            let mut person = txn.person(&key)?.unwrap_or_else(new_person);
            if person.membership.is_some() {
                return Err(ledger::Error::Conflict(FROM_PROVIDER.into()));
            }
            let before = person.identity.clone();
            if !given.roles.is_empty() {
                person.identity.roles.clone_from(&given.roles);
            }
            if !given.groups.is_empty() {
                person.identity.groups.clone_from(&given.groups);
            }
            person.invitation = Some((hash, expires_at));
            txn.save_person(&person)?;
            let mut record = record.clone();
            record.set_identity(&person.identity);
            txn.append(record).map(|()| (before, person.identity))
        })?;
        let dropped_roles = before.roles.difference(&after.roles).copied().collect();
        let mut dropped_groups = before.groups;
        dropped_groups.retain(|group| !after.groups.contains(group));
        Ok(Invitation { code, expires_at, url: None, dropped_groups, dropped_roles })
    }

    /// Everyone who has been invited.
    pub fn people(&self) -> Result<Vec<PersonEntry>> {
        let people = self.shared.ledger.read(|txn| txn.people())?;
        let mut people: Vec<_> = people.into_iter().map(PersonEntry::from).collect();
        people.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        Ok(people)
    }

    /// Whom an open invitation is for.
    pub fn invited(&self, code: &str) -> Result<PersonEntry> {
        let person = self.holder(code, self.settings().lifetimes.invitation_seconds, |person| {
            person.invitation.as_slice()
        })?;
        person.map(Into::into).ok_or_else(|| Error::Forbidden(NO_INVITATION.into()))
    }

    /// Who is signed in with `session`, if anyone.
    pub fn signed_in(&self, session: &str) -> Result<Option<PersonEntry>> {
        Ok(self
            .holder(session, self.settings().lifetimes.session_seconds, |person| &person.sessions)?
            .map(Into::into))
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
            client_data,
            authenticator_data,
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
        Ok(self.ledger().commit(move |txn| {
            let Some(mut person) = txn.person(&person.handle)? else { return Ok(()) };
            person.sessions.retain(|(other, _)| *other != hash);
            txn.save_person(&person)
        })?)
    }

    pub(super) fn start_session(
        &self,
        key: Digest,
        admit: impl Fn(&mut Txn<'_>) -> ledger::Result<Person> + Send + Sync + 'static,
    ) -> Result<String> {
        let (session, hash) = new_secret(key);
        let end = self.now().plus_seconds(self.settings().lifetimes.session_seconds);
        self.ledger().commit(move |txn| {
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
        life_seconds: u32,
        held: fn(&Person) -> &[(Digest, Time)],
    ) -> Result<Option<Person>> {
        let key = secret.split_once('.').and_then(|(key, _)| key.parse().ok());
        let Some(key) = key else { return Ok(None) };
        let (hash, now) = (Digest::of(secret), self.now());
        let person = self.shared.ledger.read(|txn| txn.person(&key))?;
        let is_it = |(own, end): &(Digest, Time)| {
            *own == hash && now.is_within(end.plus_seconds(-i64::from(life_seconds)), *end)
        };
        let person = person.filter(|person| person.check_standing(now).is_ok());
        Ok(person.filter(|person| held(person).iter().any(is_it)))
    }
}

/// It starts with its holder's key, so that it needs no index. Also returns its hash.
pub(super) fn new_secret(person_key: Digest) -> (String, Digest) {
    let secret = format!("{person_key}.{}", random_text());
    let hash = Digest::of(&secret);
    (secret, hash)
}

fn push_within<T>(items: &mut Vec<T>, item: T, most: usize) {
    items.push(item);
    items.drain(..items.len().saturating_sub(most));
}
