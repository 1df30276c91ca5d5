//! The tokens that this process has lately signed. Their bytes prove as much as their signatures, which
//! take far longer to check.

use std::collections::HashSet;

use oncegate_core::Digest;
use parking_lot::Mutex;

const GENERATION_MAX: usize = 100_000;

/// Hashes of whole tokens, the newer ones first. A token that is not here is verified as usual.
#[derive(Default)]
pub(super) struct LatelySigned(Mutex<[HashSet<Digest>; 2]>);

impl LatelySigned {
    pub(super) fn add(&self, token: &str) {
        let hash = Digest::of(token);
        let [newer, older] = &mut *self.0.lock();
        if newer.len() == GENERATION_MAX {
            std::mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(hash);
    }

    pub(super) fn has(&self, token: &str) -> bool {
        let hash = Digest::of(token);
        self.0.lock().iter().any(|generation| generation.contains(&hash))
    }
}
