//! What is done to the audit log besides adding to it: checkpoints and erasure.

use oncegate_core::{Caller, Code, Digest, Entry, Record, State};

use crate::format::Space;
use crate::{Result, TreeEdge, Txn, damaged};

impl Txn<'_> {
    /// Up to `limit` signed checkpoints of a log longer than `after`, shortest first.
    pub fn checkpoints(&mut self, after: u64, limit: usize) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        self.scan(Space::Checkpoint, &after.to_be_bytes(), |_, _, note| {
            notes.push(note);
            Ok(notes.len() < limit)
        })?;
        Ok(notes)
    }

    /// The latest checkpoint.
    pub fn tree_edge(&self) -> Result<Option<TreeEdge>> {
        self.get(Space::TreeEdge, &[])
    }

    /// Stores a checkpoint, unless another process has stored a later one.
    pub fn add_checkpoint(&mut self, edge: &TreeEdge) -> Result<()> {
        if self.tree_edge()?.is_some_and(|latest| latest.size >= edge.size) {
            return Ok(());
        }
        self.put(Space::Checkpoint, &edge.size.to_be_bytes(), &edge.checkpoint)?;
        self.put(Space::TreeEdge, &[], edge)
    }

    /// Erases the personal parts of `entries`, and what their intents and counters say of anyone.
    /// An intent that was open is voided. `record` says which records these were.
    pub fn erase(&mut self, entries: &[Entry], mut record: Record) -> Result<()> {
        for entry in entries {
            let erased = entry.parse().map_err(damaged)?;
            for debit in &erased.charges {
                self.counter(debit, true)?.owner = None;
            }
            if let Some(mut intent) =
                erased.intent_id.map(|id| self.intent(id, record.ts)).transpose()?.flatten()
            {
                self.unlist(&intent, record.ts)?;
                match &mut intent.state {
                    State::Spent { executor, .. } => executor.clear(),
                    State::Rejected { reason } => reason.clear(),
                    State::Void(_) => {}
                    open => *open = State::Void(Code::Revoked),
                }
                (intent.caller, intent.args_hash) = (Caller::default(), Digest([0; 32]));
                (intent.arguments, intent.ask, intent.summary, intent.approvals) =
                    Default::default();
                self.save(&mut intent, record.ts)?;
            }
            self.replace_with_hash(entry.clone());
            record.erased_records.push(entry.seq);
        }
        self.append(record)
    }
}
