//! Signed statements of the log's length and root.

use oncegate_ledger::TreeEdge;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tree::Tree;
use super::{signed_root, verify};
use crate::audit::Source;
use crate::base::{Error, Result};
use crate::gate::Audit;
use crate::keys::note::NoteKey;

/// The log as it stood. Keep it where the operator cannot reach: only then does it show a log that
/// was cut short or written again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The signed note, in the C2SP format.
    pub checkpoint: String,
    /// How many records it covers.
    pub size: u64,
    /// The key that verifies it.
    pub public_key: String,
}

impl Audit {
    /// The key that verifies this gate's checkpoints. It never changes.
    pub fn checkpoint_key(&self) -> Result<String> {
        Ok(self.note_key()?.public)
    }

    /// The latest checkpoint that has been signed, if any.
    pub fn last_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let (latest, public_key) =
            (self.shared.ledger.read(|txn| txn.tree_edge())?, self.checkpoint_key()?);
        Ok(latest.map(|TreeEdge { size, checkpoint, .. }| Checkpoint {
            checkpoint,
            size,
            public_key,
        }))
    }

    /// Signs the log as it stands, unless nothing has been added since the last checkpoint.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let (key, ledger) = (self.note_key()?, &self.shared.ledger);
        let damaged =
            |fault: &str| Error::Conflict(format!("the log is not signed, because {fault}"));
        let (latest, length) = ledger.read(|txn| Ok((txn.tree_edge()?, txn.next_seq()? - 1)))?;
        let mut tree = Tree::default();
        // INVARIANT: a checkpoint only ever extends the one before it.
        if let Some(TreeEdge { size, checkpoint, roots }) = latest {
            tree = Tree { size, edge: roots };
            if signed_root::open(&checkpoint, &key.public) != Some((size, tree.root()))
                || length < size
            {
                return Err(damaged("it does not fit its last checkpoint"));
            } else if length == size {
                return Ok(Checkpoint { checkpoint, size, public_key: key.public });
            }
        }
        while tree.size < length {
            let page = self.entries(tree.size)?;
            page.first().ok_or_else(|| damaged("its end is gone"))?;
            for entry in &page {
                verify::check_entry(entry, tree.size + 1)
                    .map_err(|fault| damaged(&fault.message))?;
                tree.push(entry.hash, drop);
            }
        }
        let text = tlog_tiles::Checkpoint::new(
            self.shared.tokens.issuer(),
            tree.size,
            tlog_tiles::Hash(tree.root().0),
            "",
        );
        let checkpoint =
            key.sign(&text.map_err(|error| damaged(&error.to_string()))?.to_bytes())?;
        let size = tree.size;
        let edge = TreeEdge { size, checkpoint: checkpoint.clone(), roots: tree.edge };
        ledger.commit(move |txn| txn.add_checkpoint(&edge))?;
        Ok(Checkpoint { checkpoint, size, public_key: key.public })
    }

    fn note_key(&self) -> Result<NoteKey> {
        NoteKey::new(self.shared.tokens.issuer(), &self.shared.secret.checkpoint_seed().0)
    }
}
