//! What an operator has done since a connection was allowed. It is read from the log, and no call is
//! decided again, so a tunnel that took a grant's last call stays open.

use std::collections::{HashMap, HashSet};

use oncegate::{Caller, Event, Gate, IntentId, Record, TaskId};
use tokio_util::sync::CancellationToken;

use super::place::Place;

pub(super) const TOOL: &str = "connect";

pub(super) struct Brakes {
    /// The last record that has been read.
    seen: u64,
    /// The places that a person has agreed to in this run, with no grant.
    pub(super) agreed: HashSet<Place>,
    /// Closes every tunnel that is open, and is then replaced.
    pub(super) all: CancellationToken,
    by_grant: HashMap<IntentId, CancellationToken>,
}

impl Brakes {
    pub(super) fn new(gate: &Gate) -> oncegate::Result<Self> {
        let seen = gate.admin().brief_status()?.audit_records;
        Ok(Self {
            seen,
            agreed: HashSet::new(),
            all: CancellationToken::new(),
            by_grant: HashMap::new(),
        })
    }

    pub(super) fn of_grant(&mut self, grant: IntentId) -> CancellationToken {
        self.by_grant.entry(grant).or_default().clone()
    }

    /// A gate that cannot be read may have been frozen, and so closes all.
    pub(super) fn catch_up(&mut self, gate: &Gate, caller: &Caller, task: TaskId) {
        loop {
            match gate.audit().records(self.seen, 256) {
                Ok(records) if records.is_empty() => return,
                Ok(records) => records.iter().for_each(|record| self.note(record, caller, task)),
                Err(_) => return self.close_all(),
            }
        }
    }

    fn note(&mut self, record: &Record, caller: &Caller, task: TaskId) {
        self.seen = record.seq;
        let is = |name: &Option<String>, own: &str| {
            name.as_ref().is_none_or(|name| name.to_lowercase() == own.to_lowercase())
        };
        let subject = &record.personal.subject;
        let stops_all = match record.event {
            Event::Freeze => match record.scope.as_deref() {
                Some("agent") => is(subject, &caller.agent),
                Some("user") => is(subject, &caller.user),
                Some("tool") => is(subject, TOOL),
                _ => true,
            },
            Event::Revoke => {
                record.intent_id.is_none()
                    && is(subject, &caller.agent)
                    && is(&record.personal.acting_on_behalf_of, &caller.user)
            }
            Event::TaskEnd => record.task_id == Some(task),
            // Their answers end with them.
            Event::PersonRemove => true,
            _ => false,
        };
        if stops_all {
            self.close_all();
        } else if let (Event::GrantRevoke, Some(grant)) =
            (record.event, record.grant_id.or(record.intent_id))
        {
            self.of_grant(grant).cancel();
        }
    }

    fn close_all(&mut self) {
        self.agreed.clear();
        std::mem::take(&mut self.all).cancel();
    }
}
