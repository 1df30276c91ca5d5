//! Removing a person, with all that they could still cause.

use oncegate_core::{ApiKey, Event, Identity, Intent, Person, Record, Role, State};
use oncegate_ledger::{IntentSet, Whose};

use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::model::checks::check_name;
use crate::model::view::{Grant, PersonEntry};

impl Admin {
    /// Removes a person with their passkeys, sessions and own API keys. The grants that they gave end,
    /// and so do their approvals of calls that have not run. Agents that act for them keep their keys.
    pub fn remove_person(&self, name: &str) -> Result<PersonEntry> {
        check_name("name", name).map_err(Error::Invalid)?;
        let key = Person::key(name);
        let is_theirs = |own: &ApiKey| {
            !own.identity.has(&[Role::Agent]) && Person::key(own.identity.person()) == key
        };
        let (person, keys) = self
            .shared
            .ledger
            .read(|txn| Ok((txn.person(&key)?, txn.find_api_keys(is_theirs)?)))?;
        if person.is_none() && keys.is_empty() && !self.has_say_in_what_is_open(name)? {
            return Err(Error::NotFound(format!("nobody is named {name}")));
        }
        let person = person
            .unwrap_or_else(|| Person { identity: Identity::new(name, []), ..Person::default() });
        let (mut record, of_keys) =
            (self.own_record(Event::PersonRemove), self.own_record(Event::KeyRevoke));
        record.set_identity(&person.identity);
        let first = record.clone();
        let keys = self.ledger().commit(move |txn| {
            txn.remove_person(&key);
            let removed = txn.remove_api_keys(&keys, &of_keys)?;
            txn.append(first.clone()).map(|()| removed)
        })?;
        self.end_approvals_of(&person.identity, &keys, &record)?;
        Ok(person.into())
    }

    /// Ends the grants and unspent approvals of a person, and of `keys` that were theirs. A request that
    /// still waits only loses their approval, with a copy of `record`.
    pub(super) fn end_approvals_of(
        &self,
        person: &Identity,
        keys: &[ApiKey],
        record: &Record,
    ) -> Result<()> {
        // Before the revocation, so that no request gains its last approval beside theirs after that.
        self.retract_approvals(&person.name, record)?;
        let mut whose = vec![Whose::Approver(&person.name).key()];
        whose.extend(keys.iter().flat_map(Whose::keys_of_api_key));
        let mut revoking = self.own_record(Event::Revoke);
        revoking.set_identity(person);
        revoking.personal.note = Some("all grants and unspent approvals of this person".into());
        let bulk = self.ledger().commit(move |txn| txn.revoke_in_bulk(&whose, revoking.clone()))?;
        self.close_revoked(&Whose::All, vec![bulk], &self.own_record(Event::Revoke)).map(drop)
    }

    fn retract_approvals(&self, name: &str, record: &Record) -> Result<()> {
        let waits = |intent: &Intent| intent.state == State::Pending && has_approved(name, intent);
        self.each_step_of(IntentSet::Open, &Whose::All, waits, |intents| {
            let (name, mut record) = (name.to_owned(), record.clone());
            record.personal.acting_on_behalf_of = None;
            self.step(move |txn| {
                intents
                    .iter()
                    .try_for_each(|intent| txn.retract(intent.id, &name, record.clone()).map(drop))
            })
        })
    }

    /// Someone who answers with `--as` or through an identity provider is known only by that.
    fn has_say_in_what_is_open(&self, name: &str) -> Result<bool> {
        let mut found = false;
        let is_theirs = |intent: &Intent| has_approved(name, intent);
        self.each_step_of(IntentSet::Open, &Whose::All, is_theirs, |_| {
            found = true;
            Ok(())
        })?;
        let has_given = |grant: &Grant| grant.approvers.iter().any(|approval| approval.is_by(name));
        Ok(found || !self.find_grants(has_given, 1)?.is_empty())
    }
}

fn has_approved(name: &str, intent: &Intent) -> bool {
    intent.approvals.iter().any(|approval| approval.is_by(name))
}
