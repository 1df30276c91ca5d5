//! Intents and their indexes, to and from what is stored.

use std::collections::BTreeMap;

use oncegate_core::{
    Action, Approval, CallId, Caller, Debit, Digest, Intent, IntentId, JsonText, Outcome, OwnerKey,
    Quorum, Reason, Risk, State, TaskId, TaskLink, Why,
};
use serde::{Deserialize, Serialize};

use super::grant::{Credentials, StoredRequest, join_approvals, split_credentials};
use super::scalars::{decimal, time};
use super::{NothingAdded, Stored, v1};
use crate::values::Listed;
use crate::{Result, damaged};

/// Converts both ways between two enums whose variants have the same names.
macro_rules! same_variants {
    ($name:ident: $($variant:ident)*) => {
        impl From<$name> for v1::$name {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$variant,)*
                }
            }
        }

        impl From<v1::$name> for $name {
            fn from(stored: v1::$name) -> Self {
                match stored {
                    $(v1::$name::$variant => Self::$variant,)*
                }
            }
        }
    };
}

same_variants!(Action: Read Write Send Delete Execute);
same_variants!(Risk: Low Medium High Critical);
same_variants!(Outcome: Done Failed);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToIntent {
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_id: Option<[Digest; 2]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_standing: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    approval_vouches: bool,
    /// Each is its kind, and then its field, kind of value, mark and budget.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    asks: Vec<(String, [Option<String>; 4])>,
    /// For each ask of a rule, in their order, its layer and its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<[String; 2]>,
    /// Each is a count, groups, and whether the user counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    more_quorums: Vec<(u8, Vec<String>, bool)>,
    /// By their places in `asks`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    ask_messages: BTreeMap<usize, String>,
    #[serde(skip_serializing_if = "StoredRequest::is_empty")]
    request: StoredRequest,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    credentials: Credentials,
}

/// The first fields of [`v1::Intent`], up to its user and its agent.
type Start<'b> = (v1::IntentId, u64, v1::State, v1::Time, u32, &'b str, &'b str);

/// The id, the user and the agent of a stored intent, whose rest is not decoded.
pub(crate) fn peek_at_intent(stored: &[u8]) -> Result<(IntentId, &str, &str)> {
    let (id, .., user, agent): Start<'_> = postcard::from_bytes(stored).map_err(damaged)?;
    Ok((IntentId(id), user, agent))
}

impl Stored for Intent {
    type Fixed = v1::Intent;
    type Added = AddedToIntent;

    fn split(&self) -> Result<(v1::Intent, AddedToIntent)> {
        let Caller { user, agent, permissions, attributes, .. } = self.caller.clone();
        let Quorum { count, groups, user_counts, passkeys, also } = self.quorum.clone();
        let approval = |Approval { name, groups, at, passkey, .. }| v1::Approval {
            name,
            groups,
            at: at.unix_ms(),
            passkey,
        };
        let debit = |Debit { budget, owner, amount, unit }| v1::Debit {
            budget,
            owner: owner.0,
            amount: amount.to_string(),
            unit,
        };
        let fixed = v1::Intent {
            id: self.id.0,
            seq: self.stored_with.ok_or_else(|| damaged("an intent has no record"))?,
            state: self.state.clone().into(),
            deadline: self.deadline.unix_ms(),
            ttl_seconds: self.ttl_seconds,
            caller: v1::Caller { user, agent, permissions, attributes: Vec::from_iter(attributes) },
            tool: self.tool.clone(),
            action: self.action.into(),
            resource: self.resource.clone(),
            only_reads: self.only_reads,
            risk: self.risk.into(),
            arguments: self.arguments.as_ref().map(|text| text.as_str().into()),
            has_secrets: self.has_secrets,
            args_hash: self.args_hash.0,
            policy_version: self.policy_version.0,
            summary: self.summary.clone(),
            ask: self.ask.clone(),
            quorum: v1::Quorum { count, groups, user_counts, passkeys },
            approvals: self.approvals.iter().cloned().map(approval).collect(),
            debits: self.debits.iter().cloned().map(debit).collect(),
            limits: self.limits.iter().map(ToString::to_string).collect(),
        };
        let ask = |Reason { why, field, kind, mark, budget, .. }| {
            (why.to_string(), [field, kind, mark, budget])
        };
        let added = AddedToIntent {
            target: self.target.clone(),
            task: self.task_id(),
            call_id: self.call_id.map(|id| [id.id_key, id.key]),
            is_standing: self.task.as_ref().is_some_and(|task| task.is_standing),
            approval_vouches: self.approval_vouches,
            asks: self.asks.iter().cloned().map(ask).collect(),
            rules: self
                .asks
                .iter()
                .filter_map(|ask| Some([ask.layer.clone()?, ask.rule.clone()?]))
                .collect(),
            more_quorums: also
                .into_iter()
                .map(|more| (more.count, more.groups, more.user_counts))
                .collect(),
            ask_messages: (self.asks.iter().enumerate())
                .filter_map(|(place, reason)| Some((place, reason.message.clone()?)))
                .collect(),
            request: StoredRequest::split(self.request.clone()),
            credentials: split_credentials(&self.approvals),
        };
        Ok((fixed, added))
    }

    fn join(fixed: v1::Intent, added: AddedToIntent) -> Result<Self> {
        let mut caller = Caller::new(fixed.caller.user, fixed.caller.agent);
        caller.permissions = fixed.caller.permissions;
        caller.attributes.extend(fixed.caller.attributes);
        let v1::Quorum { count, groups, user_counts, passkeys } = fixed.quorum;
        let debit = |v1::Debit { budget, owner, amount, unit }| {
            Ok(Debit { budget, owner: OwnerKey(owner), amount: decimal(&amount)?, unit })
        };
        let more_quorums = added.more_quorums.into_iter();
        let more_quorums = more_quorums
            .map(|(count, groups, user_counts)| Quorum::new(count, groups, user_counts));
        let mut rules = added.rules.into_iter();
        let ask = |(place, (why, details)): (usize, (String, [_; 4]))| {
            let mut reason = Reason::new(why.parse().map_err(damaged)?);
            [reason.field, reason.kind, reason.mark, reason.budget] = details;
            reason.message = added.ask_messages.get(&place).cloned();
            if reason.why == Why::Rule {
                [reason.layer, reason.rule] =
                    rules.next().ok_or_else(|| damaged("an ask lacks its rule"))?.map(Some);
            }
            Ok(reason)
        };
        Ok(Self {
            id: IntentId(fixed.id),
            stored_with: Some(fixed.seq),
            state: fixed.state.into(),
            deadline: time(fixed.deadline),
            ttl_seconds: fixed.ttl_seconds,
            caller,
            tool: fixed.tool,
            target: added.target,
            call_id: added.call_id.map(|[id_key, key]| CallId { id_key, key }),
            task: added.task.map(|id| TaskLink { id, is_standing: added.is_standing, title: None }),
            asks: added.asks.into_iter().enumerate().map(ask).collect::<Result<_>>()?,
            approval_vouches: added.approval_vouches,
            request: added.request.join()?,
            action: fixed.action.into(),
            resource: fixed.resource,
            only_reads: fixed.only_reads,
            risk: fixed.risk.into(),
            arguments: fixed.arguments.as_deref().map(JsonText::from_stored),
            has_secrets: fixed.has_secrets,
            args_hash: Digest(fixed.args_hash),
            policy_version: Digest(fixed.policy_version),
            summary: fixed.summary,
            ask: fixed.ask,
            quorum: Quorum { count, groups, user_counts, passkeys, also: more_quorums.collect() },
            approvals: join_approvals(fixed.approvals, added.credentials),
            debits: fixed.debits.into_iter().map(debit).collect::<Result<_>>()?,
            limits: fixed.limits.iter().map(|limit| decimal(limit)).collect::<Result<_>>()?,
        })
    }
}

impl From<State> for v1::State {
    fn from(state: State) -> Self {
        match state {
            State::Pending => Self::Pending,
            State::Approved => Self::Approved,
            State::Issued { at } => Self::Issued { at: at.unix_ms() },
            State::Spent { at, executor, attempt, outcome } => Self::Spent {
                at: at.unix_ms(),
                executor,
                attempt: attempt.map(|key| key.0),
                outcome: outcome.map(Into::into),
            },
            State::Rejected { reason } => Self::Rejected { reason },
            State::Void(code) => Self::Void { code: code.as_str().into() },
        }
    }
}

impl From<v1::State> for State {
    fn from(stored: v1::State) -> Self {
        match stored {
            v1::State::Pending => Self::Pending,
            v1::State::Approved => Self::Approved,
            v1::State::Issued { at } => Self::Issued { at: time(at) },
            v1::State::Spent { at, executor, attempt, outcome } => Self::Spent {
                at: time(at),
                executor,
                attempt: attempt.map(Digest),
                outcome: outcome.map(Into::into),
            },
            v1::State::Rejected { reason } => Self::Rejected { reason },
            v1::State::Void { code } => Self::Void(code.as_str().into()),
        }
    }
}

impl Stored for Vec<Listed> {
    type Fixed = Vec<v1::Listed>;
    type Added = NothingAdded;

    fn split(&self) -> Result<(Self::Fixed, NothingAdded)> {
        let line = |&Listed { id, deadline, issued }| v1::Listed {
            id: id.0,
            deadline: deadline.unix_ms(),
            issued,
        };
        Ok((self.iter().map(line).collect(), NothingAdded {}))
    }

    fn join(fixed: Self::Fixed, _: NothingAdded) -> Result<Self> {
        let line = |v1::Listed { id, deadline, issued }| Listed {
            id: IntentId(id),
            deadline: time(deadline),
            issued,
        };
        Ok(fixed.into_iter().map(line).collect())
    }
}
