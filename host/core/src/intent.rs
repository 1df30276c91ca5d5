use crate::{
    Action, Approval, Caller, Code, Debit, Decimal, Digest, IntentId, JsonText, Quorum, Reason,
    Request, Risk, TaskId, TaskLink, Time, words,
};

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

words! {
    /// Where an intent stands, in one word.
    IntentState {
        /// It waits for a person.
        Pending = "pending",
        /// It waits for collection.
        Approved = "approved",
        /// Its token is out.
        Issued = "issued",
        /// It ran or is running, and its outcome is unknown.
        Spent = "spent",
        /// It took effect.
        Done = "done",
        /// It took none, and its charge was returned.
        Failed = "failed",
        /// A person said no.
        Rejected = "rejected",
        /// Its time ran out.
        Expired = "expired",
        /// An operator or its caller took it back.
        Revoked = "revoked",
        /// The policy changed, or the signer failed.
        Void = "void",
    }
}

impl State {
    /// Whether the intent may still run.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Pending | Self::Approved | Self::Issued { .. })
    }

    /// The state in one word.
    pub fn name(&self) -> IntentState {
        match self {
            Self::Pending => IntentState::Pending,
            Self::Approved => IntentState::Approved,
            Self::Issued { .. } => IntentState::Issued,
            Self::Spent { outcome: None, .. } => IntentState::Spent,
            Self::Spent { outcome: Some(Outcome::Done), .. } => IntentState::Done,
            Self::Spent { outcome: Some(Outcome::Failed), .. } => IntentState::Failed,
            Self::Rejected { .. } => IntentState::Rejected,
            Self::Void(Code::Expired) => IntentState::Expired,
            Self::Void(Code::Revoked) => IntentState::Revoked,
            Self::Void(_) => IntentState::Void,
        }
    }
}

/// How an intent is found by the id that its caller gave the call. Both parts outlive an erasure, so
/// that an erased call does not run again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallId {
    /// A keyed hash of the id, with the user, agent, task, target and tool.
    pub id_key: Digest,
    /// Of that and the arguments.
    pub key: Digest,
}

impl CallId {
    /// For the call with these arguments.
    pub fn new(id_key: Digest, args_hash: &Digest) -> Self {
        Self { id_key, key: Digest::of_parts(&[&id_key.0, &args_hash.0]) }
    }

    /// The key of a call under `id`, from that of the same call under none.
    pub fn scope(id: Option<Self>, call_key: Digest) -> Digest {
        id.map_or(call_key, |id| Digest::of_parts(&[b"call id", &id.id_key.0, &call_key.0]))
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
    /// The conversation that it belongs to.
    pub task: Option<TaskLink>,
    /// If its caller gave the call an id.
    pub call_id: Option<CallId>,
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
    /// Each reason that they were shown.
    pub asks: Vec<Reason>,
    /// Whether their approval also vouches for its values, for the rest of its task.
    pub approval_vouches: bool,
    /// Who must agree.
    pub quorum: Quorum,
    /// Who has, each person once.
    pub approvals: Vec<Approval>,
    /// The rest of what asking people has left.
    pub request: Request,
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
        let attributes = self
            .caller
            .attributes
            .iter()
            .chain(&self.request.context)
            .flat_map(|(name, value)| [name, value]);
        let texts = self
            .caller
            .permissions
            .iter()
            .chain(attributes)
            .chain([&self.summary])
            .chain(&self.ask)
            .chain(self.asks.iter().flat_map(|reason| &reason.message));
        let arguments = self.arguments.as_ref().map_or(0, |text| text.as_str().len());
        let edited =
            self.request.replacement.as_ref().map_or(0, |edit| edit.arguments.as_str().len());
        512 + 128 * self.asks.len() + arguments + edited + texts.map(String::len).sum::<usize>()
    }

    /// Without all that it says of anyone. If it was open, it is void.
    #[must_use]
    pub fn erased(mut self) -> Self {
        match &mut self.state {
            State::Spent { executor, .. } => executor.clear(),
            State::Rejected { reason } => reason.clear(),
            State::Void(_) => {}
            open => *open = State::Void(Code::Revoked),
        }
        Self {
            caller: Caller::default(),
            target: None,
            arguments: None,
            args_hash: Digest([0; 32]),
            summary: String::new(),
            ask: None,
            asks: Vec::new(),
            approvals: Vec::new(),
            request: Request::default(),
            ..self
        }
    }

    /// Whether all that it said of anyone has been erased. No call has a user without a name.
    pub fn is_erased(&self) -> bool {
        self.caller.user.is_empty()
    }

    /// The key under which its call is found again.
    pub fn call_key(&self) -> Digest {
        self.call_key_on(self.target.as_deref())
    }

    /// The key of its call as an executor shows it, on a target that it may have left open.
    pub fn call_key_on(&self, target: Option<&str>) -> Digest {
        let key = self.caller.call_key_on(target, &self.tool, &self.args_hash);
        CallId::scope(self.call_id, TaskId::scope(self.task_id(), key))
    }

    /// The id of its task.
    pub fn task_id(&self) -> Option<TaskId> {
        self.task.as_ref().map(|task| task.id)
    }

    /// The budgets that its approvers were shown that it would overrun.
    pub fn shown_overruns(&self) -> Vec<String> {
        self.asks.iter().filter_map(|reason| reason.budget.clone()).collect()
    }

    /// Whether the approvals so far satisfy `quorum`.
    pub fn meets(&self, quorum: &Quorum) -> bool {
        quorum.missing(&self.approvals, &self.caller.user) == 0
    }
}
