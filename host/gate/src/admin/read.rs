//! Reading a gate's state.

use oncegate_ledger::Counter;

use crate::base::{Error, Result};
use crate::gate::Admin;
use crate::model::view::{FutureCharge, Status};

const FUTURE_CHARGES_MAX: usize = 20;

impl Admin {
    /// The active policy, the read-only switch, and what an operator should look at.
    pub fn status(&self) -> Result<Status> {
        let mut status = self.brief_status()?;
        let now = self.now();
        let is_ahead = |counter: &Counter| counter.last_charged().is_well_after(now);
        let counters = self.shared.ledger.read(|txn| match txn.may_have_future_charges()? {
            true => txn.counters(&[], FUTURE_CHARGES_MAX, is_ahead),
            false => Ok(Vec::new()),
        })?;
        if let Ok(policy) = self.policy(status.policy_version) {
            let broken = policy.layers.values().flat_map(|layer| &layer.broken_rules.problems);
            status.broken_rules = broken.cloned().collect();
        }
        status.layers = self.layers()?;
        let named = self.settings().layers.keys().cloned();
        status.absent_layers = named.filter(|name| !status.layers.contains_key(name)).collect();
        status.short_quorums = self.short_quorums()?;
        status.freezes = self.freezes()?;
        for (_, counter) in counters {
            let (amount, until) = (counter.spent_since(now), counter.last_charged());
            let owner = counter.owner.unwrap_or_else(|| counter.owner_key.to_string());
            let (budget, unit) = (counter.budget, counter.unit);
            if !amount.is_zero() {
                status.future_charges.push(FutureCharge { budget, owner, amount, unit, until });
            }
        }
        Ok(status)
    }

    /// [`Admin::status`](crate::Admin::status) without its warnings, for those who ask often.
    #[doc(hidden)]
    pub fn brief_status(&self) -> Result<Status> {
        let (head, freeze_count, next_seq) = self
            .shared
            .ledger
            .read(|txn| Ok((txn.head().clone(), txn.freeze_count(), txn.next_seq()?)))?;
        Ok(Status {
            policy_version: head
                .active
                .ok_or_else(|| Error::Unavailable("no policy is active".into()))?,
            layers: Default::default(),
            absent_layers: Vec::new(),
            frozen: head.frozen,
            freezes: Vec::new(),
            freeze_count,
            issuer: self.shared.tokens.issuer().into(),
            audience: self.settings().signing.audience.clone(),
            audit_records: next_seq - 1,
            version: env!("CARGO_PKG_VERSION").into(),
            broken_rules: Vec::new(),
            future_charges: Vec::new(),
            short_quorums: Vec::new(),
        })
    }

    /// Fails unless calls can be decided: the policy loads, and commits work.
    #[doc(hidden)]
    pub fn check_ready(&self) -> Result<()> {
        self.active_policy()?;
        Ok(self.shared.ledger.check_writable()?)
    }

    /// Lets the process `holder` follow the log for `reader` for so many `seconds`, and notes that
    /// it has dealt with all up to `reached`. Returns where to go on, unless another process has
    /// the turn. A new reader starts at the end of the log.
    pub fn follow_audit(
        &self,
        reader: &str,
        holder: u64,
        reached: u64,
        seconds: u32,
    ) -> Result<Option<u64>> {
        let (reader, now) = (reader.to_owned(), self.now());
        let turn = (now, now.plus_seconds(seconds));
        Ok(self.ledger().commit(move |txn| txn.hold_cursor(&reader, holder, reached, turn))?)
    }

    /// The public keys that verify this gate's tokens, as a JSON Web Key Set.
    pub fn jwks(&self) -> Result<String> {
        let keys = self.shared.ledger.read(|txn| txn.signing_keys())?;
        Ok(format!(r#"{{"keys":[{}]}}"#, keys.join(",")))
    }
}
