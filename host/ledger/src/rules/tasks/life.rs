//! A task's life: it begins, is used, and ends or runs out. Its open intents are void from then on,
//! since each asks for its task when it is loaded.

use oncegate_core::{Caller, Code, Digest, Record, Task, TaskId};

use crate::format::Space;
use crate::rules::{Facts, Vouched, Whose};
use crate::values::{Pair, Session, Sweep};
use crate::{Error, Result, Txn};

/// More than one, so that pruning keeps up however fast tasks begin.
const SWEPT_FOR_EACH_NEW: usize = 3;

impl Txn<'_> {
    /// The task as it stands: one that has run out is closed here.
    pub fn task(&mut self, id: TaskId) -> Result<Option<Task>> {
        self.get(Space::Task, &id.0)?.map(|task| self.lapse_task(task)).transpose()
    }

    /// Up to `limit` tasks that follow `after`, oldest first.
    pub fn tasks(&mut self, after: Option<TaskId>, limit: usize) -> Result<Vec<Task>> {
        let stored =
            self.page::<Task>(Space::Task, after.as_ref().map_or(&[], |id| &id.0), limit)?;
        stored.into_iter().map(|task| self.lapse_task(task)).collect()
    }

    /// The live task of a session or, with none, the one that proxies share for this user and agent.
    pub fn standing_task(
        &mut self,
        caller: &Caller,
        session: Option<Digest>,
    ) -> Result<Option<Task>> {
        let id = match session {
            Some(key) => self.get(Space::Session, &key.0)?.and_then(|Session { task }| task),
            None => self.pair(caller)?.standing,
        };
        match id {
            Some(id) => self.task(id),
            None => Ok(None),
        }
    }

    /// Stores a new task with the facts of its prompt. A second standing task is the first one.
    pub fn begin_task(
        &mut self,
        new: &Task,
        facts: &Facts,
        mut record: Record,
    ) -> Result<(Task, Vouched)> {
        if new.is_standing()
            && let Some(first) = self.standing_task(&new.caller, new.session)?
        {
            return Ok((first, Vouched::default()));
        }
        self.sweep_tasks(SWEPT_FOR_EACH_NEW)?;
        let seq = self.next_seq()?;
        let mut task = Task { began_with: seq, used_with: seq, used_at: self.now, ..new.clone() };
        let mut pair = self.pair(&task.caller)?;
        pair.live_tasks += 1;
        if let Some(key) = task.session {
            self.put(Space::Session, &key.0, &Session { task: Some(task.id) })?;
        } else if task.is_standing() {
            pair.standing = Some(task.id);
        }
        self.save_pair(&task.caller, &pair)?;
        let vouched = self.add_facts(&mut task, facts, &mut record)?;
        self.put(Space::Task, &task.id.0, &task)?;
        self.append(record)?;
        Ok((task, vouched))
    }

    /// Adds the facts of a later message of the user's.
    pub fn say(
        &mut self,
        id: TaskId,
        facts: &Facts,
        mut record: Record,
    ) -> Result<(Task, Vouched)> {
        let mut task = self.task(id)?.ok_or(Error::UnknownTask(id))?;
        record.personal.acting_on_behalf_of = Some(task.caller.user.clone());
        if !task.is_live() {
            let message = format!("task {id} has {}; begin a new one", task.state());
            return self.decline(record, Error::Conflict(message));
        }
        let vouched = self.add_facts(&mut task, facts, &mut record)?;
        self.use_task(&mut task)?;
        self.append(record)?;
        Ok((task, vouched))
    }

    /// Ends a task. Ending it again changes nothing.
    pub fn end_task(&mut self, id: TaskId, mut record: Record) -> Result<Task> {
        let mut task = self.task(id)?.ok_or(Error::UnknownTask(id))?;
        if task.is_live() {
            record.personal.acting_on_behalf_of = Some(task.caller.user.clone());
            self.close_task(&mut task, Code::Revoked)?;
            self.append(record)?;
        }
        Ok(task)
    }

    /// The task whose key has this hash, if it is live and its maker's key still holds.
    pub fn task_with_key(&mut self, id: TaskId, hash: &Digest) -> Result<Option<Task>> {
        let task = self.task(id)?.filter(|task| task.is_live() && task.key == Some(*hash));
        match task.as_ref().and_then(|task| task.maker_key) {
            Some(maker) if self.api_key(&maker)?.is_none() => Ok(None),
            _ => Ok(task),
        }
    }

    /// Starts its idle time again. Calls come in bursts, so it is not written for each.
    pub(crate) fn use_task(&mut self, task: &mut Task) -> Result<()> {
        let slack_ms = task.idle_seconds.map_or(1000, |seconds| 10 * u64::from(seconds)).min(1000);
        if self.now.unix_ms().abs_diff(task.used_at.unix_ms()) < slack_ms {
            return Ok(());
        }
        task.used_at = self.now;
        task.used_with = self.seq_past_brakes()?;
        self.put(Space::Task, &task.id.0, task)
    }

    pub(crate) fn close_task(&mut self, task: &mut Task, code: Code) -> Result<()> {
        let mut pair = self.pair(&task.caller)?;
        pair.live_tasks = pair.live_tasks.saturating_sub(1);
        pair.standing.take_if(|standing| *standing == task.id);
        self.save_pair(&task.caller, &pair)?;
        if let Some(key) = task.session.take() {
            self.delete(Space::Session, &key.0);
        }
        self.forget_facts(task);
        task.used_at = task.deadline().map_or(self.now, |deadline| deadline.min(self.now));
        task.end = Some(code);
        task.key = None;
        task.maker_key = None;
        self.put(Space::Task, &task.id.0, task)
    }

    /// Looks at the next few tasks, round and round: it closes those that have run out, forgets
    /// those that ended long ago, and drops idle ones' lapsed facts. Says whether it found such facts.
    pub(crate) fn sweep_tasks(&mut self, count: usize) -> Result<bool> {
        let Sweep { after } = self.get(Space::Sweep, &[])?.unwrap_or_default();
        let mut tasks = self.tasks(after, count)?;
        let mut had_lapsed_facts = false;
        for task in &mut tasks {
            had_lapsed_facts |= self.drop_facts_if_idle(task)?;
        }
        let horizon = self.horizon(self.now);
        for task in tasks.iter().filter(|task| !task.is_live() && task.used_at < horizon) {
            self.delete(Space::Task, &task.id.0);
        }
        let last = tasks.last().filter(|_| tasks.len() == count).map(|task| task.id);
        if last != after {
            self.put(Space::Sweep, &[], &Sweep { after: last })?;
        }
        Ok(had_lapsed_facts)
    }

    pub(crate) fn pair(&self, caller: &Caller) -> Result<Pair> {
        Ok(self.get(Space::Pair, &Whose::Both(caller).key().0)?.unwrap_or_default())
    }

    pub(crate) fn save_pair(&mut self, caller: &Caller, pair: &Pair) -> Result<()> {
        let key = Whose::Both(caller).key();
        if pair.live_tasks == 0 {
            self.delete(Space::Pair, &key.0);
            return Ok(());
        }
        self.put(Space::Pair, &key.0, pair)
    }

    fn lapse_task(&mut self, mut task: Task) -> Result<Task> {
        if let (true, Some(deadline)) = (task.is_live(), task.deadline())
            && self.is_past(task.used_at, deadline, Some(task.used_with))?
        {
            self.close_task(&mut task, Code::Expired)?;
        }
        Ok(task)
    }
}
