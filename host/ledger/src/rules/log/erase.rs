//! Taking names and arguments out of records, intents and counters. No amount changes.

use oncegate_core::{Caller, Code, Debit, Entry, IntentId, Record, State, TaskId, Time};

use crate::format::Space;
use crate::rules::approvals::remove_approvals;
use crate::{Error, Result, Txn};

impl Txn<'_> {
    /// Leaves only the hash of each entry's personal part. `record` says which records these were.
    pub fn erase_entries(&mut self, entries: &[Entry], mut record: Record) -> Result<()> {
        if let Some(archive) = self.archive()? {
            if entries.iter().any(|entry| entry.seq <= archive.length) {
                return Err(Error::Overtaken);
            }
            // A file that is being written may hold them as they were.
            self.give_up_reserved_segments()?;
        }
        for entry in entries {
            self.replace_with_hash(entry.clone());
            record.erased_records.push(entry.seq);
        }
        self.append(record)
    }

    /// Erases all that an intent says of anyone. If it was open, it is voided.
    pub fn erase_intent(&mut self, id: IntentId) -> Result<()> {
        let Some(intent) = self.intent(id)?.filter(|intent| !intent.is_erased()) else {
            return Ok(());
        };
        self.unlist(&intent)?;
        self.forget_hour(&intent)?;
        self.save(&mut intent.erased())
    }

    /// Takes one person out of someone else's intent. If it could run on their approval, it is voided.
    pub fn erase_helper(&mut self, id: IntentId, is_them: impl Fn(&str) -> bool) -> Result<()> {
        let Some(mut intent) = self.intent(id)? else { return Ok(()) };
        if intent.approvals.iter().any(|approval| is_them(&approval.name))
            && matches!(intent.state, State::Approved | State::Issued { .. })
        {
            intent.state = State::Void(Code::Revoked);
        }
        // The indexes follow only an intent in which a person is involved.
        if !intent.state.is_open() && intent.ask.is_none() {
            self.unlist(&intent)?;
        }
        remove_approvals(&mut intent, |approval| is_them(&approval.name));
        intent.request.filed_by.take_if(|name| is_them(name));
        if let State::Spent { executor, .. } = &mut intent.state
            && is_them(executor)
        {
            executor.clear();
        }
        self.save(&mut intent)
    }

    /// Erases who rejected an intent, and in what words. It stays rejected.
    pub fn erase_reason(&mut self, id: IntentId) -> Result<()> {
        let Some(mut intent) = self.intent(id)? else { return Ok(()) };
        let State::Rejected { reason } = &mut intent.state else { return Ok(()) };
        reason.clear();
        intent.request.rejected_by = None;
        self.save(&mut intent)
    }

    /// Erases a task's title and, once it is over, whose it was. With `ends`, it is over now.
    pub fn erase_task(&mut self, id: TaskId, ends: bool) -> Result<()> {
        let Some(mut task) = self.task(id)? else { return Ok(()) };
        if ends && task.is_live() {
            self.close_task(&mut task, Code::Revoked)?;
        }
        task.title = None;
        if !task.is_live() {
            task.caller = Caller::default();
        }
        self.put(Space::Task, &id.0, &task)
    }

    /// Erases the owner's name from the counter of `debit`, if `chosen` accepts that name and the
    /// date of the counter's latest charge.
    pub fn erase_owner(
        &mut self,
        debit: &Debit,
        chosen: impl Fn(&str, Time) -> bool,
    ) -> Result<()> {
        let counter = self.counter(debit)?;
        if counter.owner.as_ref().is_some_and(|owner| chosen(owner, counter.last_charged())) {
            self.counter_mut(debit)?.owner = None;
        }
        Ok(())
    }
}
