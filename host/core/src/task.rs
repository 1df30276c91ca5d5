//! A task: one conversation between a user and an agent, and what calls ask of it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Caller, Code, Digest, TaskId, Time};

/// The start of a keyed hash of a task, a kind and a value. No fact is kept in any other form.
pub type FactKey = [u8; 16];

/// One conversation. Its facts are stored apart from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Its name.
    pub id: TaskId,
    /// The audit record with which it began.
    pub began_with: u64,
    /// Whose it is, and the most that its calls may claim.
    pub caller: Caller,
    /// A heading for approvers.
    pub title: Option<String>,
    /// How long it lives past its last use. A standing task has no such end.
    pub idle_seconds: Option<u32>,
    /// When it was last used, or else when it ended.
    pub used_at: Time,
    /// The audit record of that use.
    pub used_with: u64,
    /// Once it is over, the code that its open intents answer with.
    pub end: Option<Code>,
    /// The marks that its own calls have set.
    pub marks: BTreeSet<String>,
    /// How many facts it holds.
    pub facts: u32,
    /// The hash of its key.
    pub key: Option<Digest>,
    /// The hash of the API key that began it, which its own key does not outlive.
    pub maker_key: Option<Digest>,
    /// For a standing task that has a name, its [`Task::session_key`].
    pub session: Option<Digest>,
}

/// What an intent knows of its task.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskLink {
    /// Which.
    pub id: TaskId,
    /// It keeps its marks until someone ends it.
    pub is_standing: bool,
    /// Looked up while the intent is open, and never stored with it.
    pub title: Option<String>,
}

/// What one tool has to do with tasks and targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskRule {
    /// The marks that its calls may set.
    pub marks: BTreeSet<String>,
    /// Each kind of value that its result vouches for, with a place in the result.
    pub vouches: BTreeSet<(String, String)>,
    /// If there are any, the only targets that it may name.
    pub targets: BTreeSet<String>,
}

/// A value that needs a person unless the call's task vouches for it.
#[derive(Clone, Debug)]
pub struct Need {
    /// Such as `account`.
    pub kind: String,
    /// The argument that holds it.
    pub field: String,
    /// Any of these facts vouches for it. There are none outside a task.
    pub met_by: Vec<FactKey>,
    /// The facts that a person's approval of the call adds.
    pub approval_adds: Vec<FactKey>,
}

/// What the audit log says of one of a call's needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NeedRecord {
    /// The argument that holds the value.
    pub field: String,
    /// Such as `account`.
    pub kind: String,
    /// The `seq` of the record that vouched for it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vouched_by: Option<u64>,
}

/// What a task says to one call's terms.
#[derive(Clone, Debug, Default)]
pub struct TaskFacts {
    /// For each need, the record that vouched for it. One that is missing here is not vouched.
    pub vouched_by: Vec<Option<u64>>,
    /// Of the marks after which the call asks, those that are known not to be set.
    pub unset_marks: Vec<String>,
}

impl Task {
    /// What finds the session of this name, among those of one user and agent.
    pub fn session_key(caller: &Caller, name: &str) -> Digest {
        Digest::of_parts(&["session", &caller.user, &caller.agent, name].map(str::as_bytes))
    }

    /// When it runs out unless it is used.
    pub fn deadline(&self) -> Option<Time> {
        self.idle_seconds.map(|seconds| self.used_at.plus_seconds(seconds))
    }

    /// Whether calls can be made in it.
    pub fn is_live(&self) -> bool {
        self.end.is_none()
    }

    /// Whether it lives until it is ended, as a session does and the one that proxies share.
    pub fn is_standing(&self) -> bool {
        self.idle_seconds.is_none()
    }

    /// The state in one word.
    pub fn state(&self) -> &'static str {
        match self.end {
            None => "live",
            Some(Code::Expired) => "expired",
            Some(_) => "ended",
        }
    }

    /// What its intents keep of it.
    pub fn link(&self) -> TaskLink {
        TaskLink { id: self.id, is_standing: self.is_standing(), title: None }
    }
}

impl TaskRule {
    /// Whether a call may name this target.
    pub fn admits_target(&self, target: &str) -> bool {
        self.targets.is_empty() || self.targets.contains(target)
    }
}

impl TaskId {
    /// The key of a call in `task`, from that of the same call in none.
    pub fn scope(task: Option<Self>, call_key: Digest) -> Digest {
        match task {
            Some(task) => Digest::of_parts(&[b"task", &task.0, &call_key.0]),
            None => call_key,
        }
    }
}

impl TaskFacts {
    /// The record that vouched for the need at `index`.
    pub fn voucher(&self, index: usize) -> Option<u64> {
        self.vouched_by.get(index).copied().flatten()
    }

    /// For the audit record of the call with these needs.
    pub fn to_records(&self, needs: &[Need]) -> Vec<NeedRecord> {
        let records = needs.iter().enumerate().map(|(index, need)| NeedRecord {
            field: need.field.clone(),
            kind: need.kind.clone(),
            vouched_by: self.voucher(index),
        });
        records.collect()
    }
}
