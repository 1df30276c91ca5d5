//! What replay and backtest work out about freezes from the records so far.

use std::collections::HashMap;

use oncegate_core::{Digest, Event, FreezeScope, Record};

#[derive(Default)]
pub(super) struct Freezes {
    /// The latest freeze of each scope.
    latest: HashMap<Digest, Freeze>,
    /// An erased record may have frozen anyone, so a refusal for a freeze cannot be checked.
    has_unknown: bool,
}

struct Freeze {
    seq: u64,
    kind: &'static str,
    is_on: bool,
}

impl Freezes {
    /// Takes in a freeze or a thaw.
    pub(super) fn follow(&mut self, record: &Record) {
        match (record.event, FreezeScope::of(record), record.lifts) {
            (Event::Freeze, Some(scope), _) => {
                self.latest.insert(
                    scope.key_in(record),
                    Freeze { seq: record.seq, kind: scope.parts().0, is_on: true },
                );
            }
            (Event::Freeze, None, renews) => {
                self.has_unknown = true;
                for freeze in self.latest.values_mut().filter(|freeze| Some(freeze.seq) == renews) {
                    freeze.seq = record.seq;
                }
            }
            (_, Some(scope), lifts) => {
                let lifted = Freeze { seq: 0, kind: scope.parts().0, is_on: false };
                let freeze = self.latest.entry(scope.key_in(record)).or_insert(lifted);
                // The freeze's own record may have been erased.
                freeze.seq = freeze.seq.max(lifts.unwrap_or_default());
                freeze.is_on = false;
            }
            (_, None, Some(lifts)) => self.lift(|freeze| freeze.seq == lifts),
            // Before format 3, a thaw did not say which freeze it lifted.
            (_, None, None) => {
                self.has_unknown = true;
                self.lift(|freeze| Some(freeze.kind) == record.scope.as_deref());
            }
        }
    }

    /// Whether the record's call is in a scope that is surely frozen.
    pub(super) fn are_on(&self, record: &Record) -> bool {
        self.of(record).any(|freeze| freeze.is_on)
    }

    /// Whether a freeze may have refused it, for all that the log says. A token's tool may have done more
    /// than read when the token was given.
    pub(super) fn may_refuse(&self, record: &Record, only_reads: bool) -> bool {
        (!only_reads || record.event == Event::Redeem) && (self.has_unknown || self.are_on(record))
    }

    /// Whether it has been frozen at any time after the record `seq`.
    pub(super) fn came_after(&self, record: &Record, seq: u64) -> bool {
        self.of(record).any(|freeze| freeze.seq > seq)
    }

    fn lift(&mut self, is_lifted: impl Fn(&Freeze) -> bool) {
        for freeze in self.latest.values_mut().filter(|freeze| is_lifted(freeze)) {
            freeze.is_on = false;
        }
    }

    fn of(&self, record: &Record) -> impl Iterator<Item = &Freeze> {
        let mut keys = Vec::new();
        if !self.latest.is_empty() {
            let agent = record.personal.actor.as_deref().unwrap_or_default();
            let user = record.personal.acting_on_behalf_of.as_deref().unwrap_or_default();
            keys.extend(FreezeScope::keys_of(
                agent,
                user,
                record.tool.as_deref().unwrap_or_default(),
            ));
            keys.push(FreezeScope::All.key());
        }
        keys.into_iter().filter_map(|key| self.latest.get(&key))
    }
}
