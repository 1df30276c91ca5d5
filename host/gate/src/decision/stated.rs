//! The first stage of a call: what is stated beside its arguments, checked, and its caller held within
//! what its task was begun with.

use std::borrow::Cow;

use oncegate_core::{Caller, Code, Event, Permission, Task, TaskId, Time};
use oncegate_ledger::Facts;
use oncegate_sandbox::Circumstances;

use super::early_exit::{EarlyExit, refuse};
use super::evidence::{Evidence, checked_name};
use super::round::Round;
use super::tasks::new_task;
use crate::model::checks::{check_caller, check_context};
use crate::model::{Call, TaskRef};

/// A call whose caller may be spoken for, and whose task is theirs.
pub(super) struct Stated<'c> {
    pub(super) call: &'c Call,
    pub(super) caller: Cow<'c, Caller>,
    /// It may be over.
    pub(super) task: Option<Task>,
    pub(super) ttl_seconds: u32,
    now: Time,
}

impl Stated<'_> {
    pub(super) fn circumstances(&self) -> Circumstances<'_> {
        Circumstances {
            caller: &self.caller,
            now: self.now,
            target: self.call.target.as_deref(),
            task: self.task.as_ref().map(|task| task.id),
        }
    }
}

impl Round<'_> {
    pub(super) async fn check_stated<'c>(
        self,
        call: &'c Call,
        evidence: &mut Evidence<'_>,
    ) -> Result<Stated<'c>, EarlyExit> {
        let (caller, task) = match call.task.as_deref().map(TaskRef::parse) {
            Some(TaskRef::Id(id)) => {
                let (caller, task) = self.caller_in_task(&call.caller, id, evidence).await?;
                (Cow::Owned(caller), Some(task))
            }
            Some(standing) => {
                self.note_caller(&call.caller, evidence)?;
                let task = self.standing_task(&call.caller, standing).await?;
                evidence.record.task_id = task.as_ref().map(|task| task.id);
                (Cow::Borrowed(&call.caller), task)
            }
            None => {
                self.note_caller(&call.caller, evidence)?;
                (Cow::Borrowed(&call.caller), None)
            }
        };
        evidence.note_target(call.target.as_deref())?;
        let call_id = checked_name("call id", call.call_id.as_deref())?;
        check_context(&call.context).map_err(|message| refuse(Code::InvalidArguments, message))?;
        evidence.record.personal.call_id = call_id;
        evidence.record.personal.context.clone_from(&call.context);
        evidence.record.personal.ttl = call.ttl;
        let ttl_seconds = self.token_life(call.ttl)?;
        Ok(Stated { call, caller, task, ttl_seconds, now: evidence.record.ts })
    }

    /// What the caller leaves empty is the task's.
    async fn caller_in_task(
        self,
        stated: &Caller,
        id: &str,
        evidence: &mut Evidence<'_>,
    ) -> Result<(Caller, Task), EarlyExit> {
        let task = match id.trim().parse::<TaskId>() {
            Ok(id) => self.read(move |txn| txn.task(id)).await?,
            Err(_) => None,
        };
        let fits =
            |stated: &str, own: &str| !own.is_empty() && (stated.is_empty() || stated == own);
        let is_theirs = |task: &Task| {
            fits(&stated.user, &task.caller.user) && fits(&stated.agent, &task.caller.agent)
        };
        let Some(task) = task.filter(is_theirs) else {
            if check_caller(stated).is_ok() {
                evidence.record.set_caller(stated);
            }
            return Err(refuse(Code::InvalidTask, "this user and agent have no task with that id"));
        };
        let mut caller = stated.clone();
        caller.user.clone_from(&task.caller.user);
        caller.agent.clone_from(&task.caller.agent);
        evidence.record.task_id = Some(task.id);
        self.note_caller(&caller, evidence)?;
        self.hold_within(&mut caller, &task.caller)?;
        check_caller(&caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        evidence.record.set_caller(&caller);
        Ok((caller, task))
    }

    fn note_caller(self, caller: &Caller, evidence: &mut Evidence<'_>) -> Result<(), EarlyExit> {
        check_caller(caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        evidence.record.set_caller(caller);
        self.gate.actor.may_state(caller).map_err(|message| refuse(Code::PermissionDenied, message))
    }

    /// A call may add attributes and narrow the permissions, and nothing else.
    fn hold_within(self, caller: &mut Caller, task: &Caller) -> Result<(), EarlyExit> {
        for (name, value) in &task.attributes {
            let stated = caller.attributes.insert(name.clone(), value.clone());
            if stated.is_some_and(|stated| stated != *value) {
                let message = format!("the task has another value for the attribute `{name:.64}`");
                return Err(refuse(Code::PermissionDenied, message));
            }
        }
        if task.permissions.is_empty() {
            return Ok(());
        }
        caller.permissions = match (&caller.permissions[..], self.gate.actor.most_permissions()) {
            ([], None) => task.permissions.clone(),
            ([], Some(most)) | (most, _) => Permission::in_common(most, &task.permissions),
        };
        Ok(())
    }

    /// The first call makes it. `check` makes nothing, and is then judged as in no task.
    async fn standing_task(
        self,
        caller: &Caller,
        named: TaskRef<'_>,
    ) -> Result<Option<Task>, EarlyExit> {
        let owner = Caller::new(&caller.user, &caller.agent);
        let mut record = self.gate.record(Event::TaskBegin);
        let mut new = new_task(&owner, &mut record);
        if let TaskRef::Session(name) = named {
            new.session = Some(Task::session_key(caller, name));
            new.maker_key = self.gate.actor.api_key;
        }
        let session = new.session;
        let found = self.read(move |txn| txn.standing_task(&owner, session)).await?;
        if found.is_some() || self.is_dry_run {
            return Ok(found);
        }
        let (begun, _) =
            self.apply(move |txn| txn.begin_task(&new, &Facts::default(), record.clone())).await?;
        Ok(Some(begun))
    }
}
