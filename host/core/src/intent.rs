use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Action, Approval, Code, Debit, Decimal, Digest, IntentId, JsonText, Quorum, Risk, Time, words,
};

/// Who a call is for. It comes from a credential or a trusted application, never from the model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// The person on whose behalf the agent acts.
    pub user: String,
    /// The agent that makes the call.
    pub agent: String,
    /// What the user may touch, as `action:resource`.
    pub permissions: Vec<String>,
    /// Facts that a policy may use, such as a customer's tier.
    pub attributes: BTreeMap<String, String>,
}

impl Caller {
    /// `agent`, acting for `user`, who has no permissions yet.
    pub fn new(user: impl Into<String>, agent: impl Into<String>) -> Self {
        Self { user: user.into(), agent: agent.into(), ..Self::default() }
    }

    /// Adds permissions.
    #[must_use]
    pub fn permissions(mut self, permissions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.permissions.extend(permissions.into_iter().map(Into::into));
        self
    }

    /// Adds an attribute.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// The key under which the same call (user, agent, tool, hash and target) is found again.
    pub fn call_key_on(&self, target: Option<&str>, tool: &str, args_hash: &Digest) -> Digest {
        let key = self.call_key(tool, args_hash);
        match target {
            Some(target) => Digest::of_parts(&[&key.0, target.as_bytes()]),
            None => key,
        }
    }

    /// [`Caller::call_key_on`] for a call with no target.
    pub fn call_key(&self, tool: &str, args_hash: &Digest) -> Digest {
        Digest::of_parts(&[
            self.user.as_bytes(),
            self.agent.as_bytes(),
            tool.as_bytes(),
            &args_hash.0,
        ])
    }
}

words! {
    /// What came of a call that ran.
    Outcome {
        /// It took effect.
        Done = "done",
        /// It surely took no effect, so its charge is returned.
        Failed = "failed",
    }
}

/// Where an intent stands. It only moves down this list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits for a person.
    Pending,
    /// It waits for collection.
    Approved,
    /// Its token is out.
    Issued {
        /// The token's `iat`.
        at: Time,
    },
    /// It ran, or is running.
    Spent {
        /// When it was charged.
        at: Time,
        /// Who may settle it.
        executor: String,
        /// The key of the attempt that won.
        attempt: Option<Digest>,
        /// Once settled.
        outcome: Option<Outcome>,
    },
    /// A person said no.
    Rejected {
        /// In their words.
        reason: String,
    },
    /// It can no longer run, for this reason.
    Void(Code),
}

impl State {
    /// Whether the intent may still run.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Pending | Self::Approved | Self::Issued { .. })
    }

    /// The state in one word.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Issued { .. } => "issued",
            Self::Spent { outcome: None, .. } => "spent",
            Self::Spent { outcome: Some(outcome), .. } => outcome.as_str(),
            Self::Rejected { .. } => "rejected",
            Self::Void(Code::Expired) => "expired",
            Self::Void(Code::Revoked) => "revoked",
            Self::Void(_) => "void",
        }
    }
}

/// One exact call on its way from proposal to settlement.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    /// Its name.
    pub id: IntentId,
    /// Once it is stored, the audit record with which it last got a deadline.
    pub stored_with: Option<u64>,
    /// Where it stands.
    pub state: State,
    /// When an open state runs out, or a rejection stops answering for the same call.
    pub deadline: Time,
    /// The life of its token.
    pub ttl_seconds: u32,
    /// As last shown.
    pub caller: Caller,
    /// The tool's name.
    pub tool: String,
    /// The only place where it may run, if it names one.
    pub target: Option<String>,
    /// The tool's action.
    pub action: Action,
    /// The tool's resource.
    pub resource: String,
    /// Whether a freeze leaves it alone.
    pub only_reads: bool,
    /// The call's risk.
    pub risk: Risk,
    /// Canonical, with secrets masked. Left to the audit log for a call that was spent at once.
    pub arguments: Option<JsonText>,
    /// Whether anything was masked.
    pub has_secrets: bool,
    /// Of the canonical text before masking.
    pub args_hash: Digest,
    /// The policy that recorded it.
    pub policy_version: Digest,
    /// A heading for approvers.
    pub summary: String,
    /// Why a person was asked, if one was.
    pub ask: Option<String>,
    /// Who must agree.
    pub quorum: Quorum,
    /// Who has, each person once.
    pub approvals: Vec<Approval>,
    /// What it will be charged or, once spent, what it was.
    pub debits: Vec<Debit>,
    /// While it is open, the limit that the policy set for each debit.
    pub limits: Vec<Decimal>,
}

impl Intent {
    /// Whether the ledger has it. A call that is only being judged has an intent too.
    pub fn is_stored(&self) -> bool {
        self.stored_with.is_some()
    }

    /// About how much memory it takes, and how much room in an answer.
    pub fn bytes(&self) -> usize {
        let attributes = self.caller.attributes.iter().flat_map(|(name, value)| [name, value]);
        let texts = self
            .caller
            .permissions
            .iter()
            .chain(attributes)
            .chain([&self.summary])
            .chain(&self.ask);
        let arguments = self.arguments.as_ref().map_or(0, |text| text.as_str().len());
        512 + arguments + texts.map(String::len).sum::<usize>()
    }

    /// Whether all that it said of anyone has been erased. No call has a user without a name.
    pub fn is_erased(&self) -> bool {
        self.caller.user.is_empty()
    }

    /// The key under which its call is found again.
    pub fn call_key(&self) -> Digest {
        self.caller.call_key_on(self.target.as_deref(), &self.tool, &self.args_hash)
    }

    /// Whether the approvals so far satisfy `quorum`.
    pub fn meets(&self, quorum: &Quorum) -> bool {
        quorum.missing(&self.approvals, &self.caller.user) == 0
    }
}
