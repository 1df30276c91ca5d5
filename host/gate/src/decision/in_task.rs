//! Who a call is for: what its caller states, held within what its task was begun with.

use std::borrow::Cow;

use oncegate_core::{Caller, Code, Event, Task, TaskId};
use oncegate_ledger::Facts;

use super::early_exit::{EarlyExit, refuse};
use super::progress::CallProgress;
use super::tasks::new_task;
use crate::gate::Gate;
use crate::model::checks::check_caller;
use crate::model::{Call, SESSION_PREFIX, STANDING_TASK};

impl Gate {
    /// The task may be over. A refusal on the way is recorded with whatever caller is known.
    pub(super) async fn caller_and_task<'c>(
        &self,
        call: &'c Call,
        progress: &mut CallProgress<'_>,
    ) -> Result<(Cow<'c, Caller>, Option<Task>), EarlyExit> {
        let session = call.task.as_deref().and_then(|named| named.strip_prefix(SESSION_PREFIX));
        let Some(named) =
            call.task.as_deref().filter(|named| *named != STANDING_TASK && session.is_none())
        else {
            self.note_stated(&call.caller, progress)?;
            let task = match call.task {
                Some(_) => self.standing_task(&call.caller, session, progress).await?,
                None => None,
            };
            progress.record.task_id = task.as_ref().map(|task| task.id);
            return Ok((Cow::Borrowed(&call.caller), task));
        };
        let task = match named.trim().parse::<TaskId>() {
            Ok(id) => self.shared.ledger.read_async(progress.wait, move |txn| txn.task(id)).await?,
            Err(_) => None,
        };
        let mut caller = call.caller.clone();
        if let Some(task) = &task {
            for (stated, own) in
                [(&mut caller.user, &task.caller.user), (&mut caller.agent, &task.caller.agent)]
            {
                if stated.is_empty() {
                    stated.clone_from(own);
                }
            }
        }
        let is_theirs = |task: &Task| {
            (&task.caller.user, &task.caller.agent) == (&caller.user, &caller.agent)
                && !caller.user.is_empty()
        };
        let Some(task) = task.filter(is_theirs) else {
            if check_caller(&call.caller).is_ok() {
                progress.record.set_caller(&call.caller);
            }
            return Err(refuse(Code::InvalidTask, "this user and agent have no task with that id"));
        };
        progress.record.task_id = Some(task.id);
        self.note_stated(&caller, progress)?;
        self.hold_within(&mut caller, &task.caller)?;
        check_caller(&caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        progress.record.set_caller(&caller);
        Ok((Cow::Owned(caller), Some(task)))
    }

    fn note_stated(
        &self,
        caller: &Caller,
        progress: &mut CallProgress<'_>,
    ) -> Result<(), EarlyExit> {
        check_caller(caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        progress.record.set_caller(caller);
        self.actor.may_state(caller).map_err(|message| refuse(Code::PermissionDenied, message))
    }

    /// A call may add attributes and narrow the permissions, and nothing else.
    fn hold_within(&self, caller: &mut Caller, task: &Caller) -> Result<(), EarlyExit> {
        for (name, value) in &task.attributes {
            if caller
                .attributes
                .insert(name.clone(), value.clone())
                .is_some_and(|stated| stated != *value)
            {
                let message = format!("the task has another value for the attribute `{name:.64}`");
                return Err(refuse(Code::PermissionDenied, message));
            }
        }
        if task.permissions.is_empty() {
            return Ok(());
        }
        caller.permissions = match (&caller.permissions[..], self.actor.most_permissions()) {
            ([], None) => task.permissions.clone(),
            ([], Some(most)) | (most, _) => in_common(most, &task.permissions),
        };
        Ok(())
    }

    /// The first call makes it. `check` makes nothing, and is then judged as in no task.
    async fn standing_task(
        &self,
        caller: &Caller,
        session: Option<&str>,
        progress: &CallProgress<'_>,
    ) -> Result<Option<Task>, EarlyExit> {
        let owner = Caller::new(&caller.user, &caller.agent);
        let mut record = self.record(Event::TaskBegin);
        let mut new = new_task(&owner, &mut record);
        let session = session.map(|name| Task::session_key(caller, name));
        (new.session, new.maker_key) = (session, session.and(self.actor.api_key));
        let found = self
            .shared
            .ledger
            .read_async(progress.wait, move |txn| txn.standing_task(&owner, session))
            .await?;
        if found.is_some() || progress.dry_run {
            return Ok(found);
        }
        let begun = self
            .apply(progress, move |txn| txn.begin_task(&new, &Facts::default(), record.clone()));
        Ok(Some(begun.await?.0))
    }
}

/// The permissions that allow just what both lists do.
fn in_common(some: &[String], others: &[String]) -> Vec<String> {
    fn narrower<'h>(a: &'h str, b: &'h str) -> Option<&'h str> {
        match (a, b) {
            ("*", half) | (half, "*") => Some(half),
            _ => (a == b).then_some(a),
        }
    }
    let both = |a: &String, b: &String| {
        let (a, b) = (a.split_once(':')?, b.split_once(':')?);
        Some(format!("{}:{}", narrower(a.0, b.0)?, narrower(a.1, b.1)?))
    };
    let common = some.iter().flat_map(|a| others.iter().filter_map(|b| both(a, b)));
    Vec::from_iter(std::collections::BTreeSet::from_iter(common))
}
