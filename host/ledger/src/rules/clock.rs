//! Clocks that step back, run ahead or disagree.
//!
//! What any commit's clock has passed stays run out, and what is dated well ahead of this clock
//! counts as run out too. Neither touches what is stored afterwards, so a clock that was wrong for a
//! while does no lasting harm.

use oncegate_core::{Intent, State, Time};

use crate::format::Space;
use crate::values::ClockHistory;
use crate::{Result, Txn};

const PEAKS_MAX: usize = 32;

impl Txn<'_> {
    /// Whether an open intent has run out, by this clock or by any since it got its deadline.
    pub(super) fn has_run_out(&mut self, intent: &Intent) -> Result<bool> {
        let began = match intent.state {
            State::Issued { at } => Some(at),
            State::Approved => intent.approvals.iter().map(|approval| approval.at).max(),
            _ => None,
        };
        self.is_past(began.unwrap_or(intent.id.time()), intent.deadline, intent.stored_with)
    }

    /// The same for any life from `start` to `end`, which was set with the record `set_with`.
    pub(super) fn is_past(
        &mut self,
        start: Time,
        end: Time,
        set_with: Option<u64>,
    ) -> Result<bool> {
        if !self.now.is_within(start, end) {
            return Ok(true);
        }
        let has_passed =
            |(peak, seq): &(Time, u64)| *peak >= end && set_with.is_some_and(|own| own < *seq);
        Ok(self.clock_history()?.peaks.iter().any(has_passed))
    }

    /// Whether a counter may hold a charge that is dated well ahead of this clock.
    pub fn may_have_future_charges(&mut self) -> Result<bool> {
        let now = self.now;
        Ok(self.clock_history()?.charged_until.is_well_after(now))
    }

    pub(super) fn note_charge(&mut self, dated: Time) -> Result<()> {
        let dated = Time::from_unix_seconds(dated.unix_seconds());
        if dated > self.clock_history()?.charged_until
            && let Some((history, has_changed)) = &mut self.clock_history
        {
            (history.charged_until, *has_changed) = (dated, true);
        }
        Ok(())
    }

    /// The last step of a commit. With one clock, it writes at most once a second.
    pub(crate) fn keep_clock_history(&mut self) -> Result<()> {
        if self.has_changes() {
            self.clock_history()?;
            if let Some((history, true)) = self.clock_history.take() {
                self.put(Space::Clock, &[], &history)?;
            }
        }
        Ok(())
    }

    /// With this transaction's own time in it.
    pub(super) fn clock_history(&mut self) -> Result<&ClockHistory> {
        let known = match self.clock_history.take() {
            Some(known) => known,
            None => self.read_clock_history()?,
        };
        Ok(&self.clock_history.insert(known).0)
    }

    fn read_clock_history(&mut self) -> Result<(ClockHistory, bool)> {
        let mut history: ClockHistory = self.get(Space::Clock, &[])?.unwrap_or_default();
        let now = Time::from_unix_seconds(self.now.unix_seconds());
        let before = std::mem::replace(&mut history.latest, now);
        history.peaks.retain(|(peak, _)| *peak > now);
        if now < before {
            let mut peak = before;
            if history.peaks.len() == PEAKS_MAX {
                // Standing in for the one before it can only end more intents.
                peak = history.peaks.pop().map_or(before, |(earlier, _)| earlier);
            }
            history.peaks.push((peak, self.first_seq()?));
        }
        Ok((history, now != before))
    }
}
