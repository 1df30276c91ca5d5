//! A call that gets nowhere costs its caller nothing, so it must not be a way to fill the disk.

use oncegate_core::{Digest, JsonText, Record};

use crate::format::Space;
use crate::values::Allowance;
use crate::{Result, Txn};

/// Text up to this size is always kept.
const SMALL_BYTES: usize = 2048;
const BYTES_PER_HOUR: u64 = 4 << 20;

impl Txn<'_> {
    /// Adds the record of a call that was refused, or that asks again for what already waits. Past
    /// its caller's allowance, large arguments leave only their hash and their size.
    pub(crate) fn append_within_allowance(&mut self, mut record: Record) -> Result<()> {
        let personal = &mut record.personal;
        let length = |text: &Option<JsonText>| text.as_ref().map_or(0, |text| text.as_str().len());
        let sent =
            length(&personal.arguments) + personal.raw_arguments.as_ref().map_or(0, String::len);
        let bytes = sent + length(&personal.approved_arguments);
        if !self.will_commit || bytes <= SMALL_BYTES {
            return self.append(record);
        }
        // With one byte for a key there are few rows, and none has to be pruned or erased.
        let names = [&personal.via, &personal.actor, &personal.acting_on_behalf_of];
        let [key, ..] =
            Digest::of_parts(&names.map(|name| name.as_deref().unwrap_or_default().as_bytes())).0;
        let mut allowance: Allowance = self.get(Space::Allowance, &[key])?.unwrap_or_default();
        if !self.now.is_within(allowance.since, allowance.since.plus_seconds(3600)) {
            allowance = Allowance { since: self.now, used_bytes: 0 };
        }
        allowance.used_bytes += bytes as u64;
        if allowance.used_bytes <= BYTES_PER_HOUR {
            self.put(Space::Allowance, &[key], &allowance)?;
        } else {
            let raw = personal.raw_arguments.take();
            personal.args_hash = raw.map(Digest::of).or(personal.args_hash);
            (personal.arguments, personal.approved_arguments) = (None, None);
            personal.arguments_bytes = Some(sent as u64);
            record.replayable = Some(false);
        }
        self.append(record)
    }
}
