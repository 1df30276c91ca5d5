//! Beginning a task, telling it what the user said, and ending it.

use std::collections::HashSet;

use oncegate_core::{Caller, Digest, Event, Record, Task, TaskId};
use oncegate_ledger::{self as ledger, FACTS_MAX, Facts, Txn, Vouched};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::keys::secret::task_key;
use crate::model::checks::{check_caller, check_permission};
use crate::model::{NewTask, RESULT_BYTES_MAX, view};
use crate::vouching;

const TITLE_BYTES_MAX: usize = 1024;

impl Gate {
    /// Begins a conversation. Calls that name it pass unasked where the policy wants a value
    /// vouched for and the user's words, a trusted tool or an approval has done so.
    pub fn begin_task(&self, new: &NewTask) -> Result<view::BegunTask> {
        let NewTask { caller, prompt, title, ttl, session } = new;
        check_caller(caller).map_err(Error::Invalid)?;
        caller.permissions.iter().try_for_each(|permission| check_permission(permission))?;
        self.actor.may_state(caller).map_err(Error::Forbidden)?;
        if title.as_ref().is_some_and(|title| title.len() > TITLE_BYTES_MAX) {
            return Err(Error::Invalid(format!(
                "the title is longer than {TITLE_BYTES_MAX} bytes"
            )));
        }
        if *ttl == Some(0) {
            return Err(Error::Invalid("a task must live at least a second".into()));
        }
        if ttl.is_some() && session.is_some() {
            return Err(Error::Invalid(
                "a session lives until it is ended, so it takes no `ttl`".into(),
            ));
        }
        let mut record = self.record(Event::TaskBegin);
        let mut task = new_task(caller, &mut record);
        task.title =
            title.as_deref().map(str::trim).filter(|title| !title.is_empty()).map(Into::into);
        record.personal.title.clone_from(&task.title);
        task.session = session.as_ref().map(|name| Task::session_key(caller, name));
        task.maker_key = self.actor.api_key;
        let mut key = String::new();
        if session.is_none() {
            task.idle_seconds = Some(ttl.unwrap_or(self.settings().lifetimes.task_seconds));
            key = task_key(task.id);
            task.key = Some(Digest::of(&key));
        }

        let new_id = task.id;
        let (facts, warning) = self.facts_of_prompt(task.id, prompt);
        let mut task = self.ledger().commit(move |txn| {
            let (task, vouched) = txn.begin_task(&task, &facts, record.clone())?;
            after_vouching(txn, task, vouched)
        })?;
        if task.task_id != new_id {
            return Ok(view::BegunTask { key, task: self.say(task.task_id, prompt)? });
        }
        task.warning = task.warning.or(warning);
        Ok(view::BegunTask { key, task })
    }

    /// Tells a task a later message of its user's. Pass only what they typed.
    pub fn say(&self, id: TaskId, prompt: &str) -> Result<view::Task> {
        self.require_say_in(id)?;
        let (facts, warning) = self.facts_of_prompt(id, prompt);
        let record = self.task_record(Event::TaskSay, id);
        let mut task = self.ledger().commit(move |txn| {
            let (task, vouched) = txn.say(id, &facts, record.clone())?;
            after_vouching(txn, task, vouched)
        })?;
        task.warning = task.warning.or(warning);
        Ok(task)
    }

    /// Ends a task, which voids its open intents and its key, and forgets its facts.
    pub fn end_task(&self, id: TaskId) -> Result<view::Task> {
        self.require_say_in(id)?;
        let record = self.task_record(Event::TaskEnd, id);
        Ok(self.ledger().commit(move |txn| {
            let task = txn.end_task(id, record.clone())?;
            task_view(txn, task)
        })?)
    }

    /// A credential with a ceiling has a say only in tasks that it could have begun.
    fn require_say_in(&self, id: TaskId) -> Result<()> {
        if self.actor.has_ceiling()
            && let Some(task) = self.shared.ledger.read(|txn| txn.task(id))?
        {
            let mut reach = task.caller;
            let is_own = task.maker_key.is_some() && task.maker_key == self.actor.api_key;
            if reach.permissions.is_empty() && !is_own {
                // Its calls may have any.
                reach.permissions.push("*:*".into());
            }
            self.actor.may_state(&reach).map_err(Error::Forbidden)?;
        }
        Ok(())
    }

    fn task_record(&self, event: Event, id: TaskId) -> Record {
        let mut record = self.own_record(event);
        record.task_id = Some(id);
        record
    }

    fn facts_of_prompt(&self, id: TaskId, prompt: &str) -> (Facts, Option<String>) {
        let mut read = prompt;
        let mut warning = None;
        if prompt.len() > RESULT_BYTES_MAX {
            // Up to a space, since a word that is cut would vouch for a part of itself.
            let start =
                prompt.get(..prompt.floor_char_boundary(RESULT_BYTES_MAX)).unwrap_or_default();
            read = start.rsplit_once(char::is_whitespace).map_or("", |(whole, _)| whole);
            warning = Some(format!("only the first {RESULT_BYTES_MAX} bytes of the prompt vouch"));
        }
        let mut seen = HashSet::new();
        let words = vouching::words(read);
        let words = words.iter().map(|word| &**word).filter(|word| seen.insert(*word));
        // One more than fits, so that the ledger says that it is full.
        let words = words.take(FACTS_MAX as usize + 1);
        let keys = vouching::fact_keys(&self.shared.secret, id, None, words);
        (Facts { keys, is_result: false }, warning)
    }
}

/// A standing task for `caller`, which `record` begins.
pub(super) fn new_task(caller: &Caller, record: &mut Record) -> Task {
    let id = TaskId::new(record.ts, rand::random());
    record.task_id = Some(id);
    record.set_caller(caller);
    Task {
        id,
        began_with: 0,
        caller: caller.clone(),
        title: None,
        idle_seconds: None,
        used_at: record.ts,
        used_with: 0,
        end: None,
        marks: Default::default(),
        facts: 0,
        key: None,
        maker_key: None,
        session: None,
    }
}

pub(super) fn warning_if_full(vouched: Vouched) -> Option<String> {
    let words =
        || format!("a task holds at most {FACTS_MAX} facts, so calls about the rest will ask");
    vouched.is_full.then(words)
}

fn after_vouching(txn: &Txn<'_>, task: Task, vouched: Vouched) -> ledger::Result<view::Task> {
    Ok(view::Task { warning: warning_if_full(vouched), ..task_view(txn, task)? })
}

pub(crate) fn task_view(txn: &Txn<'_>, task: Task) -> ledger::Result<view::Task> {
    Ok(view::Task {
        task_id: task.id,
        state: task.state().into(),
        created_at: task.id.time(),
        expires_at: task.deadline().filter(|_| task.is_live()),
        standing: task.is_standing(),
        marks: if task.is_live() {
            txn.marks_of(&task)?
        } else {
            Vec::from_iter(task.marks.clone())
        },
        every_mark: task.is_live() && txn.has_every_mark(&task),
        facts: task.facts,
        user: task.caller.user,
        agent: task.caller.agent,
        permissions: task.caller.permissions,
        attributes: task.caller.attributes,
        title: task.title,
        warning: None,
    })
}
