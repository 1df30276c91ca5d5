//! Values as this replica last saw them.

use std::collections::HashMap;

use crate::store::Values;

const VALUE_BYTES_MAX: usize = 16 << 10;
const BYTES_MAX: usize = 8 << 20;
/// What the map and the allocator add to each.
const OVERHEAD_BYTES: usize = 96;

/// INVARIANT: only ever guesses, which the database must confirm.
#[derive(Default)]
pub(super) struct Hints {
    values: HashMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
    /// INVARIANT: the log was no longer than this when any of the values was seen. So a record that
    /// is numbered from here comes after every brake that they tell of.
    length: u64,
}

impl Hints {
    /// A key that has not been seen is taken to be absent.
    pub(super) fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.values.get(key).cloned()
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// Notes what some keys held when the log had this `length`.
    pub(super) fn learn(&mut self, values: &Values, length: u64) {
        let size = |key: &[u8], value: &[u8]| key.len() + value.len() + OVERHEAD_BYTES;
        self.length = self.length.max(length);
        for (key, value) in values {
            if self.values.get(key) == value.as_ref() {
                continue;
            }
            if let Some(old) = self.values.remove(key) {
                self.bytes -= size(key, &old);
            }
            let Some(value) = value.as_ref().filter(|value| value.len() <= VALUE_BYTES_MAX) else {
                continue;
            };
            if self.bytes > BYTES_MAX {
                (self.values, self.bytes) = Default::default();
            }
            self.bytes += size(key, value);
            self.values.insert(key.clone(), value.clone());
        }
    }
}
