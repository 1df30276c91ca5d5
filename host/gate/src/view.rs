//! What a gate shows of its state. Reading changes nothing.

use oncegate_core::{self as stored, State};
use oncegate_ledger::Counter;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Approval, Debit, Decimal, Digest, Error, Gate, IntentId, JsonText, OwnerKey, Quorum,
    Record, Result, Risk, Time, Window,
};

/// What holds for every decision right now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The active policy.
    pub policy_version: Digest,
    /// The read-only switch.
    pub frozen: bool,
    /// The `iss` of this gate's tokens.
    pub issuer: String,
    /// Their `aud`.
    pub audience: String,
    /// The `seq` of the latest audit record.
    pub audit_records: u64,
}

/// A stored policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PolicyEntry {
    /// Its version.
    pub policy_version: Digest,
    /// Whether it is the active one.
    pub active: bool,
    /// The name of the file that it came from.
    pub name: String,
    /// When it was first pushed.
    pub pushed_at: Time,
}

/// A change of the active policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Swap {
    /// Now active.
    pub policy_version: Digest,
    /// Active until now.
    pub previous_version: Option<Digest>,
}

/// One call on its way from proposal to settlement.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intent {
    /// Its id.
    pub intent_id: IntentId,
    /// `pending`, `approved`, `issued`, `spent`, `done`, `failed`, `rejected`, `expired`, `revoked`
    /// or `void`.
    pub state: String,
    /// When it was proposed.
    pub created_at: Time,
    /// When an open state runs out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// On whose behalf.
    pub user: String,
    /// By which agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// The tool's action.
    pub action: Action,
    /// The tool's resource.
    pub resource: String,
    /// The call's risk.
    pub risk: Risk,
    /// The policy's heading. It never replaces the arguments.
    pub summary: String,
    /// Why a person was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Canonical, with secrets masked. For a call that was spent at once, see the audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<JsonText>,
    /// Of the canonical text.
    pub args_hash: Digest,
    /// The policy that recorded it.
    pub policy_version: Digest,
    /// Who must agree when a person is needed.
    pub quorum: Quorum,
    /// Who has.
    pub approvers: Vec<Approval>,
    /// What it will be, or was, charged.
    pub charges: Vec<Debit>,
}

/// Which intents to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct IntentFilter {
    /// Only those in this [`Intent::state`].
    pub state: Option<String>,
    /// Only this user's.
    pub user: Option<String>,
    /// Only this agent's.
    pub agent: Option<String>,
    /// Only those that this person may answer.
    pub approver: Option<crate::Approver>,
}

/// One owner's use of one budget of the active policy, in one unit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Balance {
    /// The budget's name.
    pub budget: String,
    /// Such as `user alice`. Absent where it may be a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The owner as audit records name it.
    pub owner_key: OwnerKey,
    /// Of the three amounts.
    pub unit: String,
    /// In the current window.
    pub spent: Decimal,
    /// The policy's or, where it depends on the call, the last one applied.
    pub limit: Decimal,
    /// Never below zero.
    pub remaining: Decimal,
    /// Which charges count.
    pub window: Window,
    /// Give it as `after` to go on from here.
    pub cursor: String,
}

impl Gate {
    /// The active policy and the read-only switch.
    pub fn status(&self) -> Result<Status> {
        let (head, next_seq) =
            self.shared.ledger.read(|txn| Ok((txn.head().clone(), txn.next_seq()?)))?;
        Ok(Status {
            policy_version: head
                .active
                .ok_or_else(|| Error::Unavailable("no policy is active".into()))?,
            frozen: head.frozen,
            issuer: self.shared.tokens.issuer().into(),
            audience: self.settings().signing.audience.clone(),
            audit_records: next_seq - 1,
        })
    }

    /// Every stored policy, oldest first.
    pub fn policies(&self) -> Result<Vec<PolicyEntry>> {
        let (active, stored) =
            self.shared.ledger.read(|txn| Ok((txn.head().active, txn.policies()?)))?;
        let entries = stored.into_iter().map(|policy| PolicyEntry {
            policy_version: policy.version,
            active: active == Some(policy.version),
            name: policy.name,
            pushed_at: policy.pushed_at,
        });
        Ok(entries.collect())
    }

    /// One intent, unless it has been pruned.
    pub fn intent(&self, id: IntentId) -> Result<Intent> {
        let intent = self.shared.ledger.read(|txn| txn.intent(id, self.now()))?;
        intent.map(Intent::from).ok_or(Error::UnknownIntent(id))
    }

    /// Up to `limit` intents past `after`, oldest first.
    pub fn intents(
        &self,
        filter: &IntentFilter,
        after: Option<IntentId>,
        limit: usize,
    ) -> Result<Vec<Intent>> {
        let only_open = matches!(filter.state.as_deref(), Some("pending" | "approved" | "issued"));
        let wanted = |intent: &stored::Intent| filter.accepts(intent);
        let found = self
            .shared
            .ledger
            .read(|txn| txn.intents(after, limit, only_open, self.now(), wanted))?;
        Ok(found.into_iter().map(Intent::from).collect())
    }

    /// Up to `limit` balances past the cursor `after`, for each owner that has ever been charged.
    pub fn balances(&self, after: Option<&str>, limit: usize) -> Result<Vec<Balance>> {
        let after = hex::decode(after.unwrap_or_default())
            .map_err(|_| Error::Invalid("this is not the cursor of a balance".into()))?;
        let (policy, now) = (self.active_policy()?, self.now());
        let budgets = &policy.manifest.budgets;
        let declared = |counter: &Counter| budgets.contains_key(&counter.budget);
        let counters = self.shared.ledger.read(|txn| txn.counters(&after, limit, declared))?;

        let balances = counters.into_iter().take(limit).filter_map(|(cursor, counter)| {
            let budget = budgets.get(&counter.budget)?;
            let limit = budget.limits.get(&counter.unit).copied().unwrap_or(counter.limit);
            let scaled = |mut amount: Decimal| {
                amount.rescale(amount.scale().max(limit.scale()));
                amount
            };
            let spent = counter.spent_since(budget.window.start(now).ok()?);
            Some(Balance {
                remaining: scaled(if spent < limit { limit - spent } else { Decimal::ZERO }),
                spent: scaled(spent),
                limit,
                window: budget.window.clone(),
                cursor: hex::encode(cursor),
                budget: counter.budget,
                owner: counter.owner,
                owner_key: counter.owner_key,
                unit: counter.unit,
            })
        });
        Ok(balances.collect())
    }

    /// Up to `limit` audit records with a `seq` above `after`; fewer if they are large, and none
    /// only at the end of the log.
    pub fn audit(&self, after: u64, limit: usize) -> Result<Vec<Record>> {
        Ok(self.shared.ledger.read(|txn| txn.records(after, limit))?)
    }

    /// The public keys that verify this gate's tokens, as a JSON Web Key Set.
    pub fn jwks(&self) -> Result<String> {
        let keys = self.shared.ledger.read(|txn| txn.signing_keys())?;
        Ok(format!(r#"{{"keys":[{}]}}"#, keys.join(",")))
    }
}

impl IntentFilter {
    /// The requests that wait for a person.
    pub fn pending() -> Self {
        Self { state: Some(State::Pending.as_str().into()), ..Self::default() }
    }

    fn accepts(&self, intent: &stored::Intent) -> bool {
        let fits =
            |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|w| w == actual);
        let may_answer = |approver: &crate::Approver| {
            let (name, groups) = (approver.name.clone(), approver.groups.clone());
            let person = Approval { name, groups, at: Time::default() };
            intent.ask.is_some() && intent.quorum.admits(&person, &intent.caller.user).is_ok()
        };
        fits(&self.state, intent.state.as_str())
            && fits(&self.user, &intent.caller.user)
            && fits(&self.agent, &intent.caller.agent)
            && self.approver.as_ref().is_none_or(may_answer)
    }
}

impl From<stored::Intent> for Intent {
    fn from(intent: stored::Intent) -> Self {
        Self {
            intent_id: intent.id,
            state: intent.state.as_str().into(),
            created_at: intent.id.time(),
            expires_at: intent.state.is_open().then_some(intent.deadline),
            user: intent.caller.user,
            agent: intent.caller.agent,
            tool: intent.tool,
            action: intent.action,
            resource: intent.resource,
            risk: intent.risk,
            summary: intent.summary,
            reason: intent.ask,
            arguments: intent.arguments,
            args_hash: intent.args_hash,
            policy_version: intent.policy_version,
            quorum: intent.quorum,
            approvers: intent.approvals,
            charges: intent.debits,
        }
    }
}
