//! Signed checkpoints of the audit log.

use crate::format::Space;
use crate::{Result, TreeEdge, Txn};

impl Txn<'_> {
    /// Up to `limit` signed checkpoints of a log longer than `after`, shortest first.
    pub fn checkpoints(&mut self, after: u64, limit: usize) -> Result<Vec<String>> {
        self.page(Space::Checkpoint, &after.to_be_bytes(), limit)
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
}
