//! Erasing personal data, which leaves the proof and the budgets as they are.

use oncegate_core::{
    Debit, Decimal, Event, Freeze, Identity, Intent, Record, State, Task, Time, folded_name,
};
use oncegate_ledger::{self as ledger, Counter, IntentSet, Rewrite, Segment, Txn, Whose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::archive::until_undisturbed;
use crate::audit::{Entry, Source};
use crate::base::{Error, Result};
use crate::gate::{Audit, STEP};
use crate::keys::secret::{EVERYONE, VALUE};
use crate::model::checks::check_name;

const MENTIONS_MAX: usize = 100;

/// Whose data to erase.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Erasure {
    /// Each record that names this person, in any letter case, as user, approver or operator or in a
    /// reason. Their keys and passkeys go too, since those hold the name.
    User(String),
    /// Each record from before this time.
    Before(Time),
}

/// One person, however their name is written.
#[derive(Clone)]
struct Name(String);

/// Which records to erase.
#[derive(Clone)]
enum Scope {
    Person(Name),
    Before(Time),
}

/// What an erasure did, and what it had to leave.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Erased {
    /// The number of records.
    pub erased: u64,
    /// Other people's records that have the name in a call's arguments or a task's title, up to 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_mentioned_in: Vec<u64>,
    /// The same records in the archive of the gate that this one is a backup of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub originals: Vec<String>,
}

impl Audit {
    /// Erases the personal parts of records, and the same data in intents, budgets and the store's
    /// files. An open intent that loses its user or its approval is voided. If a file of the store or
    /// the archive still holds the data, the error names it.
    pub fn erase(&self, erasure: &Erasure) -> Result<Erased> {
        self.erase_then(erasure, Rewrite::IfSmall)
    }

    /// [`Audit::erase`](crate::Audit::erase), which then writes the store's files anew at once, while decisions wait.
    pub fn erase_and_rewrite(&self, erasure: &Erasure) -> Result<Erased> {
        self.erase_then(erasure, Rewrite::Always)
    }

    fn erase_then(&self, erasure: &Erasure, rewrite: Rewrite) -> Result<Erased> {
        let scope = match erasure {
            Erasure::Before(time) => Scope::Before(*time),
            Erasure::User(name) => {
                check_name("user", name).map_err(Error::Invalid)?;
                self.admin().forget_logins(name)?;
                let name = Name::new(name);
                self.remove_credentials(&name)?;
                self.erase_in_intents(&name)?;
                self.erase_in_tasks(&name)?;
                self.erase_in_counters(&name)?;
                Scope::Person(name)
            }
        };
        let own = scope.clone();
        self.step(move |txn| txn.erase_in_freezes(|freeze| own.erase_from_freeze(freeze)))?;
        let mut reached = 0;
        let mut done = Erased::default();
        // The second pass is for what calls that were under way have added during the first.
        for _ in 0..2 {
            let length = self.admin().brief_status()?.audit_records;
            while reached < length {
                let end = until_undisturbed(|| self.erase_after(reached, &scope, &mut done))?;
                reached = if end > reached { end } else { length };
            }
            if matches!(scope, Scope::Before(_)) {
                break;
            }
        }
        let locked = self.tidy_archive()?;
        self.shared.ledger.scrub(rewrite)?;
        let unlisted = || self.unlisted_files(|entries| !scope.covered(entries).is_empty());
        let mut files = unlisted()?;
        if !files.strays.is_empty() {
            // An archive run that this erasure has overtaken removes its file in a moment.
            std::thread::sleep(std::time::Duration::from_secs(2));
            files = unlisted()?;
        }
        let not_listed = |file| {
            format!(
                "{file}, which this ledger does not list, as after a restore; erase in the gate that wrote it, or delete it"
            )
        };
        let left = Vec::from_iter(files.strays.iter().map(not_listed).chain(locked));
        if !left.is_empty() {
            return Err(Error::Conflict(format!(
                "{} records are erased, but such data is left in: {}",
                done.erased,
                left.join("; ")
            )));
        }
        Ok(Erased { originals: files.originals, ..done })
    }

    /// It comes first, since it leaves records that name them.
    fn remove_credentials(&self, name: &Name) -> Result<()> {
        let unless_gone = |removed: Result<()>| match removed {
            Err(Error::NotFound(_)) => Ok(()),
            removed => removed,
        };
        for key in self.admin().keys()?.iter().filter(|key| name.is_in(&key.identity)) {
            unless_gone(self.admin().revoke_keys(&key.id).map(drop))?;
        }
        for person in self.admin().people()?.iter().filter(|person| name.is_in(&person.identity)) {
            unless_gone(self.admin().remove_person(&person.identity.name).map(drop))?;
        }
        Ok(())
    }

    /// Their records cannot lead the way, since another person's erasure may have taken those.
    fn erase_in_intents(&self, name: &Name) -> Result<()> {
        let is_theirs = |intent: &Intent| name.is_caller_of(intent) || name.has_helped(intent);
        for set in [IntentSet::Open, IntentSet::Closed] {
            self.each_step_of(set, &Whose::All, is_theirs, |intents| {
                let name = name.clone();
                self.step(move |txn| {
                    intents.iter().try_for_each(|intent| name.erase_from(intent, txn))
                })
            })?;
        }
        Ok(())
    }

    fn erase_in_tasks(&self, name: &Name) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.shared.ledger.read(|txn| txn.tasks(after, 8 * STEP))?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.id);
            for Task { id, .. } in page
                .into_iter()
                .filter(|task| name.is(&task.caller.user) || name.is(&task.caller.agent))
            {
                self.step(move |txn| txn.erase_task(id, true))?;
            }
        }
    }

    fn erase_in_counters(&self, name: &Name) -> Result<()> {
        let mut after = Vec::new();
        loop {
            let page = self.shared.ledger.read(|txn| txn.counters(&after, 1024, |_| true))?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after.clone_from(last);
            for (_, Counter { budget, owner_key, owner, unit, .. }) in page {
                if owner
                    .is_some_and(|owner| owner.split_once(' ').is_some_and(|(_, who)| name.is(who)))
                {
                    let debit = Debit { budget, owner: owner_key, amount: Decimal::ZERO, unit };
                    self.ledger().commit(move |txn| txn.erase_owner(&debit, |_, _| true))?;
                }
            }
        }
    }

    /// Erases in the next segment or page, and returns where that ends, unless the archive changed meanwhile.
    fn erase_after(&self, reached: u64, scope: &Scope, done: &mut Erased) -> Result<Option<u64>> {
        if let Some((segment, entries)) = self.archived_after(reached)? {
            scope.note_mentions(&entries, done);
            return self.erase_in_segment(&segment, entries.to_vec(), scope, &mut done.erased);
        }
        let page = self.entries(reached)?;
        scope.note_mentions(&page, done);
        for step in scope.covered(&page).chunks(STEP) {
            let (entries, records): (Vec<_>, Vec<_>) = step.iter().cloned().unzip();
            let (own, scope) = (self.erasure_record(scope), scope.clone());
            let is_erased = self.step(move |txn| {
                records.iter().try_for_each(|record| scope.erase_around(record, txn))?;
                match txn.erase_entries(&entries, own.clone()) {
                    Err(ledger::Error::Overtaken) => Ok(false),
                    erased => erased.map(|()| true),
                }
            })?;
            if !is_erased {
                return Ok(None);
            }
            done.erased += step.len() as u64;
        }
        Ok(Some(page.last().map_or(reached, |entry| entry.seq)))
    }

    fn erase_in_segment(
        &self,
        segment: &Segment,
        mut entries: Vec<Entry>,
        scope: &Scope,
        count: &mut u64,
    ) -> Result<Option<u64>> {
        let covered = Vec::from_iter(scope.covered(&entries).into_iter().map(|(_, record)| record));
        if covered.is_empty() {
            return Ok(Some(segment.last));
        }
        for records in covered.chunks(STEP).map(<[_]>::to_vec) {
            let scope = scope.clone();
            self.step(move |txn| {
                records.iter().try_for_each(|record| scope.erase_around(record, txn))
            })?;
        }
        let mut own = self.erasure_record(scope);
        own.erased_records = covered.iter().map(|record| record.seq).collect();
        entries
            .iter_mut()
            .filter(|entry| own.erased_records.binary_search(&entry.seq).is_ok())
            .for_each(Entry::erase);
        let replaced = self.replace_segment(segment, &entries, own)?;
        *count += replaced.as_ref().map_or(0, |_| covered.len() as u64);
        Ok(replaced.map(|segment| segment.last))
    }

    fn erasure_record(&self, scope: &Scope) -> Record {
        let mut own = self.own_record(Event::Erase);
        if matches!(scope, Scope::Person(_)) && scope.covers(&own) {
            own.personal.actor = None;
        }
        own
    }
}

impl Scope {
    fn covered(&self, entries: &[Entry]) -> Vec<(Entry, Record)> {
        let records = entries
            .iter()
            .filter(|entry| !entry.is_erased())
            .filter_map(|entry| Some((entry, entry.parse().ok()?)));
        records
            .filter(|(_, record)| self.covers(record))
            .map(|(entry, record)| (entry.clone(), record))
            .collect()
    }

    fn covers(&self, record: &Record) -> bool {
        let name = match self {
            Self::Before(time) => return record.ts < *time,
            Self::Person(name) => name,
        };
        let personal = &record.personal;
        let named =
            [&personal.actor, &personal.acting_on_behalf_of, &personal.via, &personal.subject];
        named.into_iter().flatten().any(|named| name.is(named))
            || personal.approvers.iter().any(|approval| name.is(&approval.name))
            || personal.identity.as_ref().is_some_and(|identity| name.is_in(identity))
            || reason_in(record).is_some_and(|reason| name.is_mentioned_in(reason))
    }

    /// Notes the records that stay although an agent has put the name into them.
    fn note_mentions(&self, entries: &[Entry], done: &mut Erased) {
        let Self::Person(name) = self else { return };
        for record in entries.iter().filter_map(|entry| entry.parse().ok()) {
            let personal = &record.personal;
            let texts =
                [personal.arguments.as_ref().map(|text| text.as_str()), personal.title.as_deref()];
            let noted = &mut done.still_mentioned_in;
            if noted.len() < MENTIONS_MAX
                && texts.into_iter().flatten().any(|text| name.is_mentioned_in(text))
                && !self.covers(&record)
                && !noted.contains(&record.seq)
            {
                noted.push(record.seq);
            }
        }
    }

    /// By age, the name stays, since an operator must be able to see whom to thaw.
    fn erase_from_freeze(&self, freeze: &mut Freeze) {
        let is_covered = match self {
            Self::Before(time) => freeze.at < *time,
            Self::Person(name) => {
                freeze.name.take_if(|own| name.is(own)).is_some()
                    || freeze.by.as_ref().is_some_and(|by| name.is(by))
                    || freeze.reason.as_ref().is_some_and(|reason| name.is_mentioned_in(reason))
            }
        };
        if is_covered {
            (freeze.by, freeze.reason) = (None, None);
        }
    }

    /// Erases what the intent and the counters of a covered record repeat of it.
    fn erase_around(&self, record: &Record, txn: &mut Txn<'_>) -> ledger::Result<()> {
        if let (Some(id), Some(_)) = (record.intent_id, record.decision) {
            txn.forget_grant(id)?;
        }
        match self {
            Self::Before(time) => {
                for debit in record.charges.iter().chain(&record.adjusted) {
                    txn.erase_owner(debit, |owner, last| last < *time && owner != EVERYONE)?;
                }
                if let (Event::TaskBegin | Event::TaskEnd, Some(id)) =
                    (record.event, record.task_id)
                {
                    // Ending it would take away its marks.
                    txn.erase_task(id, false)?;
                }
                record.intent_id.map_or(Ok(()), |id| txn.erase_intent(id))
            }
            Self::Person(name) => {
                if record.personal.acting_on_behalf_of.as_ref().is_some_and(|user| name.is(user)) {
                    erase_value_owners(&record.charges, txn)?;
                }
                match record.intent_id {
                    Some(id) if record.event == Event::Reject => txn.erase_reason(id),
                    _ => Ok(()),
                }
            }
        }
    }
}

impl Name {
    fn new(name: &str) -> Self {
        Self(folded_name(name))
    }

    /// An identity provider's user is `jwt:NAME` when they act themselves.
    fn is(&self, other: &str) -> bool {
        Self::new(other).0 == self.0
            || other.strip_prefix("jwt:").is_some_and(|user| Self::new(user).0 == self.0)
    }

    /// Whether `text` has the name, and not merely as a part of a longer word.
    fn is_mentioned_in(&self, text: &str) -> bool {
        let text = folded_name(text);
        // Scripts that set no spaces between words have no letter case either.
        let goes_on = |c: char| c.is_lowercase() || c.is_ascii_digit();
        text.match_indices(&self.0).any(|(start, name)| {
            let before = text.get(..start).unwrap_or_default();
            let after = text.get(start + name.len()..).unwrap_or_default();
            !before.ends_with(goes_on) && !after.starts_with(goes_on)
        })
    }

    fn is_in(&self, identity: &Identity) -> bool {
        self.is(&identity.name) || self.is(identity.person())
    }

    fn is_caller_of(&self, intent: &Intent) -> bool {
        self.is(&intent.caller.user) || self.is(&intent.caller.agent)
    }

    fn has_helped(&self, intent: &Intent) -> bool {
        intent.approvals.iter().any(|approval| self.is(&approval.name))
            || intent.request.filed_by.as_ref().is_some_and(|name| self.is(name))
            || matches!(&intent.state, State::Spent { executor, .. } if self.is(executor))
    }

    fn erase_from(&self, intent: &Intent, txn: &mut Txn<'_>) -> ledger::Result<()> {
        if !self.is_caller_of(intent) {
            return txn.erase_helper(intent.id, |other| self.is(other));
        }
        erase_value_owners(&intent.debits, txn)?;
        txn.erase_intent(intent.id)
    }
}

/// What a person gave as the reason for what the record tells.
fn reason_in(record: &Record) -> Option<&str> {
    use Event::{BudgetCorrect, BudgetRaise, Freeze, Reject, Sign, Thaw};
    match record.event {
        Freeze | Thaw | Reject | BudgetRaise | BudgetCorrect => record.personal.note.as_deref(),
        Sign => record.personal.signed.as_ref()?.rejection.as_deref(),
        _ => None,
    }
}

/// A counter for each value of an argument, such as an order's id, repeats that argument.
fn erase_value_owners(debits: &[Debit], txn: &mut Txn<'_>) -> ledger::Result<()> {
    let is_value = |owner: &str, _| owner.split(' ').next() == Some(VALUE);
    debits.iter().try_for_each(|debit| txn.erase_owner(debit, is_value))
}
