//! A Merkle tree of which only the right edge is kept, so that a log of any length fits in memory.

use oncegate_core::Digest;
use tlog_tiles::{Hash, node_hash};

#[derive(Default)]
pub(super) struct Tree {
    pub(super) size: u64,
    /// The roots of its complete subtrees, the largest first.
    pub(super) edge: Vec<Digest>,
}

impl Tree {
    /// `made` gets the leaf and each node that it completes, in the order of `tlog_tiles`' indexes.
    pub(super) fn push(&mut self, leaf: Digest, mut made: impl FnMut(Digest)) {
        let mut node = leaf;
        made(node);
        for _ in 0..self.size.trailing_ones() {
            node = self.edge.pop().map_or(node, |left| parent(left, node));
            made(node);
        }
        self.edge.push(node);
        self.size += 1;
    }

    pub(super) fn root(&self) -> Digest {
        let nodes = self.edge.iter().copied().rev();
        nodes.reduce(|right, left| parent(left, right)).unwrap_or_else(|| Digest::of([]))
    }
}

fn parent(left: Digest, right: Digest) -> Digest {
    Digest(node_hash(Hash(left.0), Hash(right.0)).0)
}
