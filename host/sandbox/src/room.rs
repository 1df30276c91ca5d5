//! What all instances of one sandbox share: slots, and memory to grow into.
//!
//! Any one instance may grow to its limit, but only one at a time. The others grow within a common
//! allowance, or wait for that turn. Fuel bounds how long anything is held.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::Fault;

/// An instance may grow by this much without asking, so that a small call never waits.
const OWN_GROWTH_BYTES: usize = 2 << 20;
const COMMON_GROWTH_BYTES: usize = 32 << 20;

pub(crate) struct Room {
    slots: u32,
    /// Only brief instances take these, so that slow calls cannot keep out quick ones.
    brief_slots: u32,
    free_slots: Mutex<u32>,
    slot_freed: Condvar,
    free_memory: Mutex<FreeMemory>,
    memory_freed: Condvar,
}

struct FreeMemory {
    common_bytes: usize,
    has_turn: bool,
}

/// Room for one instance.
pub(crate) struct Slot<'r>(&'r Arc<Room>);

/// What one instance holds of the memory to grow into.
pub(crate) struct Growth {
    room: Arc<Room>,
    grown_bytes: usize,
    common_bytes: usize,
    has_turn: bool,
}

impl Room {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let slow_slots = u32::try_from(cores * 2).unwrap_or(u32::MAX).clamp(8, 128);
        let brief_slots = slow_slots / 4;
        Self {
            slots: slow_slots + brief_slots,
            brief_slots,
            free_slots: Mutex::new(slow_slots + brief_slots),
            slot_freed: Condvar::new(),
            free_memory: FreeMemory { common_bytes: COMMON_GROWTH_BYTES, has_turn: true }.into(),
            memory_freed: Condvar::new(),
        }
    }

    pub(crate) fn slots(&self) -> u32 {
        self.slots
    }

    /// A brief instance fails instead of waiting.
    pub(crate) fn slot(self: &Arc<Self>, is_brief: bool) -> Result<Slot<'_>, Fault> {
        let mut free = self.free_slots.lock();
        self.slot_freed.wait_while(&mut free, |free| !is_brief && *free <= self.brief_slots);
        *free = free.checked_sub(1).ok_or(Fault::NeedsOwnThread)?;
        Ok(Slot(self))
    }
}

impl Slot<'_> {
    pub(crate) fn growth(&self) -> Growth {
        Growth { room: self.0.clone(), grown_bytes: 0, common_bytes: 0, has_turn: false }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free_slots.lock() += 1;
        self.0.slot_freed.notify_one();
    }
}

impl Growth {
    /// A brief instance fails instead of waiting.
    pub(crate) fn add(&mut self, bytes: usize, is_brief: bool) -> Result<(), Fault> {
        self.grown_bytes += bytes;
        let lacking = self.grown_bytes.saturating_sub(OWN_GROWTH_BYTES + self.common_bytes);
        if self.has_turn || lacking == 0 {
            return Ok(());
        }
        let mut free = self.room.free_memory.lock();
        // INVARIANT: whoever has the turn never waits, so those who wait for it cannot deadlock.
        while free.common_bytes < lacking && !free.has_turn {
            if is_brief {
                return Err(Fault::NeedsOwnThread);
            }
            self.room.memory_freed.wait(&mut free);
        }
        if free.common_bytes >= lacking {
            free.common_bytes -= lacking;
            self.common_bytes += lacking;
        } else {
            (free.has_turn, self.has_turn) = (false, true);
            free.common_bytes += std::mem::take(&mut self.common_bytes);
            self.room.memory_freed.notify_all();
        }
        Ok(())
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        if self.has_turn || self.common_bytes > 0 {
            let mut free = self.room.free_memory.lock();
            free.common_bytes += self.common_bytes;
            free.has_turn |= self.has_turn;
            self.room.memory_freed.notify_all();
        }
    }
}
