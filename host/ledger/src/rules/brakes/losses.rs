//! A ledger that has lost commits, or is a backup, does not know all that has run. So nothing that is
//! open in it may run, and it is frozen until an operator has looked.

use oncegate_core::{Event, FreezeScope, Record};

use super::Whose;
use crate::{Result, Txn};

impl Txn<'_> {
    /// Voids every open intent, grant, invitation and session, and freezes everyone with `freeze`.
    pub fn shut_down(&mut self, freeze: &Record) -> Result<()> {
        for mut person in self.people()? {
            person.invitation = None;
            person.sessions.clear();
            self.save_person(&person)?;
        }
        let mut revocation = freeze.clone();
        revocation.event = Event::Revoke;
        self.revoke_in_bulk(&[Whose::All.key()], revocation)?;
        self.freeze(&FreezeScope::All, freeze.clone())
    }

    /// Shuts down if the log is shorter than it is known to have been, as after a failover to a standby
    /// that was behind.
    pub(crate) fn notice_lost_commits(&mut self, known_length: u64) -> Result<()> {
        // The exact length holds up other replicas, so it is asked for only in doubt.
        if self.next_seq_at_least()? > known_length || self.next_seq()? > known_length {
            return Ok(());
        }
        let mut freeze = Record::new(Event::Freeze, self.now).by("failover");
        freeze.personal.note = Some(format!(
            "the database has lost commits: its log had {known_length} records and has {}; put right \
             the calls, charges and revocations that it forgot, and then run `oncegate thaw`",
            self.next_seq()? - 1
        ));
        self.shut_down(&freeze)
    }
}
