//! Memory that requests reserve before they use it. No credential can take all of a pool, and those
//! who wait are served in order, so each waits behind at most one share of each other credential's.

use std::collections::HashMap;
use std::sync::Arc;

use oncegate::Digest;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// The unit of the semaphores, which count in 32 bits.
const KIB: usize = 1024;

pub(crate) struct Pool {
    /// Its key in `[server]`.
    pub(crate) setting: &'static str,
    all: Arc<Semaphore>,
    share_kib: u32,
    shares: Mutex<HashMap<Digest, Arc<Semaphore>>>,
}

/// Dropping it gives the memory back. The default is none.
#[derive(Default)]
pub(crate) struct Reserved(Option<[OwnedSemaphorePermit; 2]>);

/// What was still full when the time to wait ran out.
pub(crate) enum Full {
    Share,
    Pool,
}

impl Pool {
    /// One credential may take `quarters` of its four.
    pub(crate) fn new(setting: &'static str, bytes: usize, quarters: u32) -> Self {
        let all_kib = kib(bytes).clamp(4, u32::MAX >> 3);
        let all = Arc::new(Semaphore::new(all_kib as usize));
        Self { setting, all, share_kib: all_kib / 4 * quarters, shares: Mutex::default() }
    }

    /// More than a share takes the whole share, so that any one request can pass.
    pub(crate) async fn reserve(
        &self,
        credential: Digest,
        bytes: usize,
        deadline: Instant,
    ) -> Result<Reserved, Full> {
        let wanted = kib(bytes).min(self.share_kib);
        let new_share = || Arc::new(Semaphore::new(self.share_kib as usize));
        let share = self.shares.lock().entry(credential).or_insert_with(new_share).clone();
        let take = async |from: Arc<Semaphore>| {
            timeout_at(deadline, from.acquire_many_owned(wanted)).await.ok()?.ok()
        };
        let of_share = take(share).await.ok_or(Full::Share)?;
        let of_all = take(self.all.clone()).await.ok_or(Full::Pool)?;
        Ok(Reserved(Some([of_share, of_all])))
    }

    pub(crate) fn fits_a_share(&self, bytes: usize) -> bool {
        kib(bytes) <= self.share_kib
    }

    pub(crate) fn forget_idle(&self) {
        self.shares.lock().retain(|_, share| Arc::strong_count(share) > 1);
    }
}

impl Reserved {
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        for permit in self.0.iter_mut().flatten() {
            drop(permit.split(permit.num_permits().saturating_sub(kib(bytes) as usize)));
        }
    }
}

/// About the most that deciding on `json` takes, told without parsing it.
///
/// Text is only copied, but each value becomes a node in two trees, and a list or an object starts
/// with room for four. Strings count like the rest, since arguments may come as one.
pub(crate) fn working_bytes(json: &[u8]) -> usize {
    const COPIES: usize = 12;
    const OBJECT: usize = 448;
    let nodes = json.iter().enumerate().map(|(index, byte)| match byte {
        b'{' => OBJECT,
        b'[' => 256,
        b',' => 128,
        b':' => 96,
        // It may spell any of those.
        b'\\' if json.get(index + 1..index + 4) == Some(b"u00") => OBJECT,
        _ => 0,
    });
    nodes.fold(json.len().saturating_mul(COPIES), usize::saturating_add)
}

fn kib(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(KIB)).unwrap_or(u32::MAX)
}
