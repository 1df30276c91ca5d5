//! Members: people whose roles and groups come from an identity provider, for as long as it goes on
//! confirming them. This keeps their standing; a server talks to the provider.

use oncegate_core::{Digest, Event, Identity, Membership, Person, Record, Role, Time};
use oncegate_ledger::{self as ledger, Txn};

use super::people::new_secret;
use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::model::checks::check_identity;
use crate::settings::Sensitive;

const ROLES: [Role; 3] = [Role::Approver, Role::Operator, Role::Auditor];
/// How long a member's standing outlasts a check that is due, as while the provider is down.
const GRACE_SECONDS: u32 = 180;
/// How long other replicas leave a check to the one that has begun it. It outlasts its requests.
const CHECK_SECONDS: u32 = 30;
/// How long after signing in a member may enrol a passkey.
const ENROL_SECONDS: u32 = 600;

/// What the provider says of someone.
#[doc(hidden)]
pub struct Member {
    /// Their name, roles and groups.
    pub identity: Identity,
    /// The provider's own id for them.
    pub subject: String,
}

/// What a member's browser gets.
#[doc(hidden)]
pub struct MemberSession {
    /// For its cookie.
    pub session: String,
    /// The code with which to enrol a passkey, if they need or want one.
    pub invitation: Option<String>,
}

/// One replica's turn to ask the provider about a member.
#[doc(hidden)]
pub struct MemberCheck {
    /// With which to ask. A provider may replace it, also in a check that then fails.
    pub refresh_token: Sensitive,
    handle: Digest,
    sealed: Vec<u8>,
}

/// What came of a check.
#[doc(hidden)]
pub enum Finding {
    /// The provider knows them as this.
    Member(Box<Member>),
    /// It no longer vouches for them.
    Disowned,
    /// It did not say.
    Unknown,
}

#[doc(hidden)]
impl Admin {
    /// Starts a session for someone whom the provider has just signed in. Someone of that name who
    /// was invited becomes a member, and keeps their passkeys.
    pub fn sign_in_member(
        &self,
        member: &Member,
        refresh_token: Option<&str>,
        wants_passkey: bool,
    ) -> Result<MemberSession> {
        let identity = as_person(&member.identity)?;
        let handle = Person::key(&identity.name);
        let account = self.account_of(member);
        self.disown_other_names(account, handle)?;
        let known = self.shared.ledger.read(|txn| txn.person(&handle))?;
        let no_role = || {
            Error::Forbidden(format!(
                "the identity provider gives {} none of the roles approver, operator and auditor",
                identity.name
            ))
        };
        if identity.roles.is_empty() && known.as_ref().is_none_or(|own| own.membership.is_none()) {
            return Err(no_role());
        }

        let sealed = refresh_token.map(|token| self.seal_token(handle, token)).transpose()?;
        let record = self.own_record(Event::PersonInvite);
        let confirmed = self.confirmed(account);
        let (code, hash) = new_secret(handle);
        let enrols = wants_passkey || known.is_none_or(|person| person.passkeys.is_empty());
        let stated = identity.clone();
        let session = self.start_session(handle, move |txn| {
            let mut person = txn.person(&handle)?.unwrap_or_default();
            let mut membership = confirmed.clone();
            if let Some(earlier) = person.membership.take() {
                if earlier.account != account {
                    return Err(ledger::Error::Forbidden(format!(
                        "the name {0} belongs to another account at the identity provider; an \
                         operator can free it with `oncegate person remove {0}`",
                        stated.name
                    )));
                }
                membership.refresh_token = earlier.refresh_token;
                membership.has_lost_power = earlier.has_lost_power;
            }
            membership.refresh_token = sealed.clone().or(membership.refresh_token);
            person.membership = Some(membership);
            person.invitation = enrols.then(|| (hash, record.ts.plus_seconds(ENROL_SECONDS)));
            restate(txn, &mut person, &stated, &record).map(|()| person)
        })?;
        self.end_lost_power(handle)?;
        if identity.roles.is_empty() {
            return Err(no_role());
        }
        Ok(MemberSession { session, invitation: enrols.then_some(code) })
    }

    /// The handles of the members about whom the provider should be asked now.
    pub fn members_to_check(&self) -> Result<Vec<Digest>> {
        let mut due = Vec::new();
        for person in self.shared.ledger.read(|txn| txn.people())? {
            let handle = Person::key(&person.identity.name);
            let Some(membership) = person.membership else { continue };
            if membership.has_lost_power {
                self.end_lost_power(handle)?;
            }
            // Nobody can ask the provider about them, so their grants must not outlast its word.
            if is_beyond_checking(&membership, self.now()) && !person.identity.roles.is_empty() {
                self.disown_if(handle, is_beyond_checking)?;
            }
            if is_due(&membership, self.now()) {
                due.push(handle);
            }
        }
        Ok(due)
    }

    /// Takes the turn to check a member, unless another replica has. A refresh token that is used
    /// twice may end their sign-in.
    pub fn begin_member_check(&self, handle: Digest) -> Result<Option<MemberCheck>> {
        let now = self.now();
        let sealed = self.ledger().commit(move |txn| {
            let Some(mut person) = txn.person(&handle)? else { return Ok(None) };
            let Some(membership) = person.membership.as_mut().filter(|own| is_due(own, now)) else {
                return Ok(None);
            };
            membership.check_at = now.plus_seconds(CHECK_SECONDS);
            let sealed = membership.refresh_token.clone();
            txn.save_person(&person).map(|()| sealed)
        })?;
        Ok(sealed.and_then(|sealed| {
            let refresh_token = self.shared.secret.unseal(&handle.0, &sealed)?.into();
            Some(MemberCheck { refresh_token, handle, sealed })
        }))
    }

    /// Stores what a check has found, unless the member has signed in again meanwhile.
    pub fn end_member_check(&self, check: MemberCheck, finding: Finding) -> Result<()> {
        let MemberCheck { refresh_token, handle, sealed } = check;
        let resealed = self.seal_token(handle, refresh_token.reveal())?;
        let is_known = !matches!(finding, Finding::Unknown);
        let confirmed = match finding {
            Finding::Member(member) => as_person(&member.identity)
                .ok()
                .map(|identity| (identity, self.confirmed(self.account_of(&member)))),
            Finding::Disowned | Finding::Unknown => None,
        };
        let record = self.own_record(Event::PersonInvite);
        self.ledger().commit(move |txn| {
            let Some(mut person) = txn.person(&handle)? else { return Ok(()) };
            let is_checked = |own: &&mut Membership| own.refresh_token.as_ref() == Some(&sealed);
            let Some(membership) = person.membership.as_mut().filter(is_checked) else {
                return Ok(());
            };
            membership.refresh_token = Some(resealed.clone());
            match &confirmed {
                Some((identity, fresh))
                    if fresh.account == membership.account
                        && Person::key(&identity.name) == handle =>
                {
                    membership.check_at = fresh.check_at;
                    membership.good_until = fresh.good_until;
                    restate(txn, &mut person, identity, &record)?;
                }
                _ if is_known => disown(txn, &mut person, &record)?,
                _ => {}
            }
            txn.save_person(&person)
        })?;
        self.end_lost_power(handle)
    }

    /// Fails if the provider has disowned the member of this name, whose other credentials then
    /// count for nothing either.
    pub fn refuse_if_disowned(&self, name: &str) -> Result<()> {
        Ok(self.shared.ledger.read(|txn| txn.refuse_if_disowned(name))?)
    }

    /// One account must not count twice in a quorum because it has been renamed.
    fn disown_other_names(&self, account: Digest, handle: Digest) -> Result<()> {
        for person in self.shared.ledger.read(|txn| txn.people())? {
            let other = Person::key(&person.identity.name);
            if other == handle || person.membership.is_none_or(|own| own.account != account) {
                continue;
            }
            self.disown_if(other, |_, _| true)?;
        }
        Ok(())
    }

    /// `holds` is asked in the commit, since they may have signed in again meanwhile.
    fn disown_if(&self, handle: Digest, holds: fn(&Membership, Time) -> bool) -> Result<()> {
        let record = self.own_record(Event::PersonInvite);
        self.ledger().commit(move |txn| {
            let is_meant =
                |person: &Person| person.membership.iter().any(|own| holds(own, record.ts));
            let Some(mut person) = txn.person(&handle)?.filter(is_meant) else { return Ok(()) };
            disown(txn, &mut person, &record)?;
            txn.save_person(&person)
        })?;
        self.end_lost_power(handle)
    }

    /// The ledger notes that this is owed, so a server that is killed on the way leaves it to the next.
    fn end_lost_power(&self, handle: Digest) -> Result<()> {
        let person = self.shared.ledger.read(|txn| txn.person(&handle))?;
        let has_lost = |person: &Person| person.membership.iter().any(|own| own.has_lost_power);
        let Some(Person { identity, .. }) = person.filter(has_lost) else { return Ok(()) };
        let mut record = self.own_record(Event::PersonRemove);
        record.set_identity(&identity);
        self.end_approvals_of(&identity, &[], &record)?;
        Ok(self.ledger().commit(move |txn| {
            let unchanged = txn.person(&handle)?.filter(|person| person.identity == identity);
            let Some(mut person) = unchanged else { return Ok(()) };
            person.membership.iter_mut().for_each(|own| own.has_lost_power = false);
            txn.save_person(&person)
        })?)
    }

    fn confirmed(&self, account: Digest) -> Membership {
        let check_at = self.now().plus_seconds(self.settings().identity.recheck_seconds);
        let good_until = check_at.plus_seconds(GRACE_SECONDS);
        Membership { account, check_at, good_until, refresh_token: None, has_lost_power: false }
    }

    fn account_of(&self, member: &Member) -> Digest {
        let issuer = &self.settings().identity.issuer;
        self.fingerprint(&format!("account {issuer:?} {:?}", member.subject))
    }

    fn seal_token(&self, handle: Digest, token: &str) -> Result<Vec<u8>> {
        let sealed = self.shared.secret.seal(&handle.0, token);
        sealed.ok_or_else(|| Error::Unavailable("a refresh token cannot be encrypted".into()))
    }
}

/// Only what a person can hold. It may have no role.
fn as_person(stated: &Identity) -> Result<Identity> {
    let mut identity = Identity::new(stated.person(), ROLES);
    identity.groups.clone_from(&stated.groups);
    identity.groups.sort();
    check_identity(&identity)?;
    identity.roles.retain(|role| stated.roles.contains(role));
    Ok(identity)
}

fn is_beyond_checking(membership: &Membership, now: Time) -> bool {
    membership.refresh_token.is_none() && now >= membership.good_until
}

fn is_due(membership: &Membership, now: Time) -> bool {
    // Not only when its time has come: a clock that was far ahead may have set that time.
    let waits = now < membership.check_at
        && membership.check_at <= now.plus_seconds(Membership::LIFE_SECONDS_MAX);
    membership.refresh_token.is_some() && !waits
}

/// Gives a member the roles and groups that the provider now states, and logs any change.
fn restate(
    txn: &mut Txn<'_>,
    person: &mut Person,
    stated: &Identity,
    record: &Record,
) -> ledger::Result<()> {
    let before = std::mem::replace(&mut person.identity, stated.clone());
    if before == *stated {
        return Ok(());
    }
    let keeps_power = stated.has(&[Role::Approver])
        && before.groups.iter().all(|own| stated.groups.contains(own));
    if let Some(membership) = &mut person.membership {
        membership.has_lost_power |= before.has(&[Role::Approver]) && !keeps_power;
    }
    let mut record = record.clone();
    record.set_identity(stated);
    record.personal.note = Some("as the identity provider states".into());
    txn.append(record)
}

/// They keep their passkeys, for a sign-in that the provider allows again.
fn disown(txn: &mut Txn<'_>, person: &mut Person, record: &Record) -> ledger::Result<()> {
    person.sessions.clear();
    person.invitation = None;
    person.membership.iter_mut().for_each(|own| own.refresh_token = None);
    let nobody = Identity::new(&person.identity.name, []);
    restate(txn, person, &nobody, record)
}
