//! A new module takes seconds to compile, and calls would wait for that. So an activation first
//! announces it, and each server compiles it while the old policy still decides.

use std::time::{Duration, Instant};

use oncegate_core::Digest;
use oncegate_ledger::Upcoming;

use crate::base::Result;
use crate::gate::Admin;
use crate::policy::Policy;

/// Servers look several times in this long. One that misses it compiles at its first call.
const NOTICE: Duration = Duration::from_millis(700);
/// For a server that has died at its work.
const WAIT_MAX: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

impl Admin {
    /// For a server, several times a second: loads the policy that is about to become active.
    #[doc(hidden)]
    pub fn compile_upcoming(&self, last_tried: &mut Option<Digest>) -> Result<()> {
        let announced = self.shared.ledger.read(|txn| txn.upcoming())?.version;
        let is_new = std::mem::replace(last_tried, announced) != announced;
        let Some(version) = announced.filter(|_| is_new) else { return Ok(()) };
        let own = rand::random();
        self.change_upcoming(version, move |upcoming| upcoming.compiling.push(own))?;
        let loaded = self.policy(version);
        self.change_upcoming(version, move |upcoming| {
            upcoming.compiling.retain(|other| *other != own)
        })?;
        loaded.map(drop)
    }

    /// Returns once the servers that are running have the modules of `policy`, or have had their time.
    pub(super) fn let_servers_compile(
        &self,
        policy: &Policy,
        active: Option<&Policy>,
    ) -> Result<()> {
        let is_compiled =
            |digest| active.is_some_and(|active| active.module_with(digest).is_some());
        if policy.layers.values().all(|layer| is_compiled(layer.module.digest())) {
            return Ok(());
        }
        let (ledger, version) = (&self.shared.ledger, policy.version);
        let (stack, now) = (policy.stack.clone(), self.now());
        let announced = Upcoming { version: Some(version), compiling: Vec::new() };
        ledger.commit(move |txn| txn.keep_stack(&stack, now).and(txn.set_upcoming(&announced)))?;
        let start = Instant::now();
        std::thread::sleep(NOTICE);
        while start.elapsed() < WAIT_MAX && !ledger.read(|txn| txn.upcoming())?.compiling.is_empty()
        {
            std::thread::sleep(POLL);
        }
        self.change_upcoming(version, |upcoming| *upcoming = Upcoming::default())
    }

    /// Changes nothing if another policy has been announced since.
    fn change_upcoming(
        &self,
        version: Digest,
        change: impl Fn(&mut Upcoming) + Send + Sync + 'static,
    ) -> Result<()> {
        Ok(self.ledger().commit(move |txn| {
            let mut upcoming = txn.upcoming()?;
            if upcoming.version != Some(version) {
                return Ok(());
            }
            change(&mut upcoming);
            txn.set_upcoming(&upcoming)
        })?)
    }
}
