//! The hours in which an agent has intents for a user, so that its list passes over all other hours.
//! An entry for each intent would cost each decision a page on the disk. No brake relies on this.

use oncegate_core::{Intent, IntentId, Time};

use super::{IntentPage, IntentSet};
use crate::format::Space;
use crate::rules::Whose;
use crate::{Result, Txn, damaged};

const HOUR_SECONDS: i64 = 3600;

impl Txn<'_> {
    /// [`Txn::intent_page_of`], which goes on to the next hour if this one has nothing of `whose`.
    pub fn listed_intent_page(
        &mut self,
        set: IntentSet,
        whose: &Whose<'_>,
        after: Option<IntentId>,
    ) -> Result<IntentPage> {
        let mut page = self.intent_page_of(set, whose, after)?;
        if let (Whose::Both(_), Some(last)) = (whose, page.next) {
            let hour = hour_of(last.time());
            if hour >= self.first_complete_hour()?
                && self.get_bytes(Space::Hours, &entry(hour, whose))?.is_none()
            {
                let end = Time::from_unix_ms((hour + 1) * HOUR_SECONDS * 1000 - 1);
                page.next = Some(IntentId::new(end, [u8::MAX; 12]));
            }
        }
        Ok(page)
    }

    /// It reads nothing, so it spoils no replica's guess.
    pub(super) fn note_hour(&mut self, intent: &Intent) {
        self.put_bytes(Space::Hours, &entry_of(intent), vec![1]);
    }

    /// Other intents of that hour may stay for longer.
    pub(crate) fn forget_hour(&mut self, intent: &Intent) -> Result<()> {
        self.delete(Space::Hours, &entry_of(intent));
        if hour_of(intent.id.time()) >= self.first_complete_hour()? {
            self.trust_hours_after(intent.id.time());
        }
        Ok(())
    }

    pub(crate) fn trust_hours_after(&mut self, time: Time) {
        self.put_bytes(Space::Hours, &[], (hour_of(time) + 1).to_be_bytes().into());
    }

    fn first_complete_hour(&self) -> Result<i64> {
        let Some(bytes) = self.get_bytes(Space::Hours, &[])? else { return Ok(i64::MAX) };
        Ok(i64::from_be_bytes(bytes[..].try_into().map_err(damaged)?))
    }
}

fn hour_of(time: Time) -> i64 {
    time.unix_seconds() / HOUR_SECONDS
}

fn entry_of(intent: &Intent) -> Vec<u8> {
    entry(hour_of(intent.id.time()), &Whose::Both(&intent.caller))
}

/// Two owners whose hashes start alike only make each other's list slower.
fn entry(hour: i64, owner: &Whose<'_>) -> Vec<u8> {
    [&hour.to_be_bytes(), &owner.key().0[..3]].concat()
}
