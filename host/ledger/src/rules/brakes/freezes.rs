//! The read-only switch, for everyone or for one agent, user or tool. Each spend checks it.

use oncegate_core::{Code, Digest, Event, Freeze, FreezeScope, Intent, Record, Verdict};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::Strikes;
use crate::{BulkRevocation, Result, Txn};

const LISTED_MAX: usize = 1000;

/// What a thaw did.
pub enum Thawed {
    /// The scope is no longer frozen, and these revocations are to be closed.
    Lifted(Vec<BulkRevocation>),
    /// It had no freeze of its own to lift.
    Nothing,
}

impl Txn<'_> {
    /// Voids the open intents and the grants in `scope`, and refuses more, unless they only read.
    pub fn freeze(&mut self, scope: &FreezeScope, mut record: Record) -> Result<()> {
        record.seq = self.next_seq()?;
        record.event = Event::Freeze;
        name_scope(scope, &mut record);
        record.in_any_case = *scope != FreezeScope::All;
        record.lifts =
            self.get::<Freeze>(Space::Freeze, &scope.key().0)?.map(|earlier| earlier.record);
        let grants = match scope {
            FreezeScope::Agent(name) => Some(Whose::Agent(name).key()),
            FreezeScope::User(name) => Some(Whose::User(name).key()),
            FreezeScope::Tool(name) => Some(Whose::Tool(name).key()),
            _ => None,
        };
        match grants {
            Some(key) => {
                self.head.scoped_freezes += u64::from(!self.has_freeze(scope)?);
                self.end_grants(&[key], &mut record)?;
            }
            None => (self.head.frozen, self.head.frozen_seq) = (true, record.seq),
        }
        self.put(Space::Freeze, &scope.key().0, &Freeze::from(&record))?;
        self.append(record)
    }

    /// Lifts the freeze of this very scope. A revocation keeps void what a freeze with a scope has voided,
    /// and the caller closes those as it would for a revocation.
    pub fn thaw(&mut self, scope: &FreezeScope, mut record: Record) -> Result<Thawed> {
        name_scope(scope, &mut record);
        if *scope == FreezeScope::All {
            if !self.head.frozen && self.head.scoped_freezes > 0 {
                return Ok(Thawed::Nothing);
            }
            self.head.frozen = false;
            return self.lift(scope.key(), record).map(|()| Thawed::Lifted(Vec::new()));
        }
        let mut revocations = Vec::new();
        for key in [scope.key(), scope.key_as_written()] {
            if self.get_bytes(Space::Freeze, &key.0)?.is_some() {
                self.head.scoped_freezes = self.head.scoped_freezes.saturating_sub(1);
                let bulk = BulkRevocation { seq: self.next_seq()?, at: self.now, whose: vec![key] };
                self.head.revocations.push(bulk.clone());
                revocations.push(bulk);
                record.in_any_case = key == scope.key();
                self.lift(key, record.clone())?;
            }
        }
        Ok(if revocations.is_empty() { Thawed::Nothing } else { Thawed::Lifted(revocations) })
    }

    fn lift(&mut self, key: Digest, mut record: Record) -> Result<()> {
        if let Some(freeze) = self.get::<Freeze>(Space::Freeze, &key.0)? {
            record.lifts = Some(freeze.record);
            let seq = self.next_seq()?;
            self.note_end(&key, seq)?;
        }
        self.delete(Space::Freeze, &key.0);
        self.append(record)
    }

    /// The freezes that are on, oldest first.
    pub fn freezes(&mut self) -> Result<Vec<Freeze>> {
        let mut freezes = Vec::new();
        if self.head.frozen || self.head.scoped_freezes > 0 {
            self.scan(Space::Freeze, &[], |txn, _, freeze: Freeze| {
                // The first release sets the switch, and knows nothing of these.
                if freeze.scope != "all" || txn.head.frozen && freeze.record == txn.head.frozen_seq
                {
                    freezes.push(freeze);
                }
                Ok(freezes.len() < LISTED_MAX)
            })?;
        }
        freezes.sort_by_key(|freeze| freeze.record);
        Ok(freezes)
    }

    /// How many freezes are on, of which [`Txn::freezes`] lists a thousand.
    pub fn freeze_count(&self) -> u64 {
        self.head.scoped_freezes + u64::from(self.head.frozen)
    }

    /// Lets `erase` take names and reasons out of each freeze, which stays on.
    pub fn erase_in_freezes(&mut self, erase: impl Fn(&mut Freeze)) -> Result<()> {
        self.scan(Space::Freeze, &[], |txn, key, stored: Freeze| {
            let mut freeze = stored.clone();
            erase(&mut freeze);
            if freeze != stored {
                txn.put(Space::Freeze, key, &freeze)?;
            }
            Ok(true)
        })
    }

    /// Whether a call like that of `intent` is refused now, unless it only reads.
    pub(crate) fn is_frozen_for(&self, intent: &Intent) -> Result<bool> {
        if self.head.frozen || self.head.scoped_freezes == 0 {
            return Ok(self.head.frozen);
        }
        for key in FreezeScope::keys_of(&intent.caller.agent, &intent.caller.user, &intent.tool) {
            if self.get_bytes(Space::Freeze, &key.0)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a freeze has voided this stored intent. None can begin in a scope that is frozen.
    pub(crate) fn is_frozen_out(&self, intent: &Intent) -> Result<bool> {
        Ok(self.predates_freeze(intent) || !intent.only_reads && self.is_frozen_for(intent)?)
    }

    /// Whether any freeze has passed this stored intent by, because its tool only read.
    pub(crate) fn has_outlived_freeze(&self, intent: &Intent) -> Result<bool> {
        let Some(since) = intent.stored_with.filter(|_| intent.only_reads) else {
            return Ok(false);
        };
        let mut scopes =
            FreezeScope::keys_of(&intent.caller.agent, &intent.caller.user, &intent.tool);
        scopes.push(FreezeScope::All.key());
        Ok(intent.request.outlived_freeze
            || since < self.head.frozen_seq
            || self.has_ended(&scopes, since)?)
    }

    /// A swap may have made more than a read of an open intent's tool. Then the freezes that passed it by
    /// void it after all.
    pub(crate) fn hold_to_freezes(&mut self, intent: &mut Intent, only_reads: bool) -> Result<()> {
        if only_reads || !intent.state.is_open() {
            return Ok(());
        }
        if self.has_outlived_freeze(intent)? {
            intent.request.was_frozen = true;
            return self.void(intent, Code::Revoked);
        }
        intent.only_reads = false;
        Ok(())
    }

    /// [`Txn::is_frozen_out`] for a freeze of everyone, even if that has been lifted.
    pub(crate) fn predates_freeze(&self, intent: &Intent) -> bool {
        !intent.only_reads && intent.stored_with.is_some_and(|seq| seq < self.head.frozen_seq)
    }

    /// Adds the record of a call that got nowhere, and freezes an agent that has had too many.
    pub(crate) fn append_refusal(&mut self, record: Record) -> Result<()> {
        let limits = self.options.auto_freeze;
        let is_mismatch = record.reason_code == Some(Code::IntentMismatch);
        // These say nothing against the agent.
        let is_blameless = matches!(
            record.reason_code,
            Some(
                Code::ReadOnly
                    | Code::Unavailable
                    | Code::Replay
                    | Code::PolicyFault
                    | Code::PolicyChanged
            )
        );
        let is_call = matches!(
            record.event,
            Event::Propose | Event::Issue | Event::Authorize | Event::Redeem
        );
        let counts = self.will_commit
            && is_call
            && record.decision == Some(Verdict::Deny)
            && !is_blameless
            && (limits.refusals > 0 || limits.mismatches > 0 && is_mismatch);
        let agent = record.personal.actor.clone().filter(|_| counts);
        let now = record.ts;
        self.append_within_allowance(record)?;
        let Some(scope) = agent.map(FreezeScope::Agent) else { return Ok(()) };
        if self.has_freeze(&scope)? {
            return Ok(());
        }

        let key = scope.key().0;
        let mut strikes: Strikes = self.get(Space::Strikes, &key)?.unwrap_or_default();
        for (times, most, what, is_one) in [
            (&mut strikes.mismatches, limits.mismatches, "mismatches", is_mismatch),
            (&mut strikes.refusals, limits.refusals, "refusals", true),
        ] {
            times.retain(|at| now.is_within(*at, at.plus_seconds(limits.window_seconds)));
            times.extend((is_one && most > 0).then_some(now));
            if most > 0 && times.len() >= most.into() {
                self.delete(Space::Strikes, &key);
                let mut record = Record::new(Event::Freeze, now).by("auto_freeze");
                record.personal.note =
                    Some(format!("{most} {what} within {} seconds", limits.window_seconds));
                return self.freeze(&scope, record);
            }
        }
        self.put(Space::Strikes, &key, &strikes)
    }

    fn has_freeze(&self, scope: &FreezeScope) -> Result<bool> {
        Ok(self.get_bytes(Space::Freeze, &scope.key().0)?.is_some())
    }
}

fn name_scope(scope: &FreezeScope, record: &mut Record) {
    let (kind, name) = scope.parts();
    record.scope = name.map(|_| kind.into());
    record.personal.subject = name.map(Into::into);
    if let FreezeScope::User(user) = scope {
        record.personal.acting_on_behalf_of = Some(user.clone());
    }
}
