use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Approval, Assertion, Caller, Code, Debit, Decision, Digest, GrantTerms, Identity,
    Intent, IntentId, JsonText, NeedRecord, Outcome, Passkey, Reason, Risk, SignedAnswer, TaskId,
    Time, Verdict, words,
};

/// A refusal costs its caller nothing, so each text about it is cut to this.
const WHY_CHARS_MAX: usize = 500;

words! {
    /// The operation that left a record.
    #[derive(Default)]
    #[non_exhaustive]
    Event {
        /// An agent proposed a call.
        #[default]
        Propose = "propose",
        /// An application vouched for its user's approval.
        Issue = "issue",
        /// A person agreed.
        Approve = "approve",
        /// A person refused.
        Reject = "reject",
        /// A token's life began.
        Collect = "collect",
        /// An executor showed a token.
        Redeem = "redeem",
        /// An executor asked with no token.
        Authorize = "authorize",
        /// An outcome was reported.
        Settle = "settle",
        /// A call was to be sent to its API again, under the same idempotency key.
        Resend = "resend",
        /// An operator voided intents.
        Revoke = "revoke",
        /// The read-only switch went on.
        Freeze = "freeze",
        /// The read-only switch went off.
        Thaw = "thaw",
        /// A policy was stored.
        PolicyPush = "policy_push",
        /// A policy became active.
        PolicyActivate = "policy_activate",
        /// The previous policy became active again.
        PolicyRollback = "policy_rollback",
        /// A layer left the active policy.
        PolicyRemove = "policy_remove",
        /// A public key for tokens was first used.
        SigningKeyAdd = "signing_key_add",
        /// Such a key stopped verifying.
        SigningKeyRetire = "signing_key_retire",
        /// An API key was made.
        KeyAdd = "key_add",
        /// An API key was revoked.
        KeyRevoke = "key_revoke",
        /// A person was invited, or given other roles.
        PersonInvite = "person_invite",
        /// A person was removed.
        PersonRemove = "person_remove",
        /// A person enrolled a passkey.
        PasskeyAdd = "passkey_add",
        /// Personal data was erased.
        Erase = "erase",
        /// A task began.
        TaskBegin = "task_begin",
        /// A task's user said more.
        TaskSay = "task_say",
        /// A task was ended.
        TaskEnd = "task_end",
        /// A passkey signed an answer, which the records after it carry out.
        Sign = "sign",
        /// A person took back their approval of a request that still waited.
        Retract = "retract",
        /// A grant was taken back.
        GrantRevoke = "grant_revoke",
        /// One owner was given more of a budget, for a time.
        BudgetRaise = "budget_raise",
        /// What an intent had been charged was put right.
        BudgetCorrect = "budget_correct",
        /// Old records were moved to the archive.
        Archive = "archive",
    }
}

/// One entry of the audit log. It never holds a key, a credential, a token or a secret field.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Record {
    /// Its place in the log, from 1, with no gaps.
    pub seq: u64,
    /// The gate's clock, which is also the time that the policy saw.
    pub ts: Time,
    /// What was asked.
    pub event: Event,
    /// The intent concerned. A refused proposal gets an id too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent_id: Option<IntentId>,
    /// The task concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    /// The tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The tool's action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    /// The tool's resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The call's risk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    /// The answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Verdict>,
    /// Its reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<Code>,
    /// For a refusal, the policy's rule that caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The entry of that rule that matched, or the budget that had no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// The policy that decided, or that was pushed or activated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_version: Option<Digest>,
    /// The policy that an activation replaced, or that recorded a redeemed intent, if another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_version: Option<Digest>,
    /// The layer that refused the call or asked about it, or that was pushed or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// For a change of the active policy, the version that this layer now runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer_version: Option<Digest>,
    /// The public key that signed the pack in which that version came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// What was charged or, by a failed outcome, returned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Debit>,
    /// The marks that were set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// How many facts it vouched for, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<u32>,
    /// For a policy that was moved to a newer built-in module: by tool, the digest under which grants
    /// go on knowing its rule.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inherited_rules: BTreeMap<String, Digest>,
    /// For an activation: it changed what tools mark or vouch for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_task_rules: bool,
    /// The grant under which a call passed, or that was given or taken back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<IntentId>,
    /// For an approval, the grant that this person gave with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantTerms>,
    /// The budgets that people were shown that the call would overrun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overruns: Vec<String>,
    /// The request of which this call is an edit, or whose approvals it has taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<IntentId>,
    /// For a rejection, the edit that took the request's place. For a call that was never sent, the
    /// intent that has its approvals now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<IntentId>,
    /// For an answer, the `sign` record that holds its signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed_with: Option<u64>,
    /// What was settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// `false` where the record lacks an input of its decision: a secret, or arguments that never
    /// reached canonical form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayable: Option<bool>,
    /// For an erasure, the records whose personal parts it took.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erased_records: Vec<u64>,
    /// The kind of `subject`, for a freeze, a thaw or a raise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// What a raise adds, or what an intent is charged after a correction.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adjusted: Vec<Debit>,
    /// When a raise ends, or a key that has been rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// For a thaw, the record of the freeze that it lifts; for a freeze, of the one that it renews.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifts: Option<u64>,
    /// For a freeze or a thaw: its subject is meant in any letter case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_any_case: bool,
    /// On the first record that was written in a ledger's format, from format 3 on, that format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<u8>,
    /// Stored apart, so that it can be erased.
    #[serde(flatten, skip_deserializing)]
    pub personal: Personal,
}

/// The part of a record that may say something about a person.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Personal {
    /// The agent, or the person who answered or operated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// The user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acting_on_behalf_of: Option<String>,
    /// The executor, issuer or other credential that spoke to the gate, if not the actor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// How the gate knew who spoke: `key ID`, `jwt`, `certificate`, `passkey`, or `directory` for the
    /// command line on the gate's own. An embedded gate's caller has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// The agent, user or tool that was frozen, thawed or revoked, or the owner whose budget was raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The user's permissions, as the policy saw them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<String>,
    /// The attributes that the policy saw.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    /// The name of a tool that the policy does not declare. Reading a record moves it to `tool`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    #[doc(hidden)]
    pub undeclared_tool: Option<String>,
    /// Where the call was to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Canonical, with secrets masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<JsonText>,
    /// The size of refused arguments that were not kept, or of which only the field at fault was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_bytes: Option<u64>,
    /// Of the canonical text before masking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args_hash: Option<Digest>,
    /// The names of arguments whose values were not kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub field_names: Vec<String>,
    /// Such arguments as they were sent, where a setting asks for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_arguments: Option<String>,
    /// For a mismatch, what had been approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_arguments: Option<JsonText>,
    /// For a mismatch, the tool that had been approved, if it was another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_tool: Option<String>,
    /// For a mismatch, where it had been approved to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_target: Option<String>,
    /// For a refusal, what its caller was told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For a refusal, the argument at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The arguments at fault, or those that differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// Each value that had to be vouched for, with the record that did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<NeedRecord>,
    /// For a new request, why it needs a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<Reason>,
    /// A task's title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The token life that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u64>,
    /// The caller's own id for the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// What the caller says about the call, unverified.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub context: BTreeMap<String, String>,
    /// The executor's id for this attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// Who had agreed by then, and when.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<Approval>,
    /// The signature with which a person answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assertion: Option<Assertion>,
    /// For a `sign` record, what that signature agrees to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed: Option<SignedAnswer>,
    /// Hashes of the users, agents, tools or givers whose grants this record ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ends_grants: Vec<Digest>,
    /// The passkey that was enrolled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passkey: Option<Passkey>,
    /// Whom a key or an invitation is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// A rejection's reason, why an operation was refused, or what an operator acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Random, so that erased data cannot be guessed from its hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<String>,
    /// Once this part has been erased, its hash, and nothing else is here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<Digest>,
}

impl Record {
    /// A record of `event`, which the ledger will number.
    pub fn new(event: Event, ts: Time) -> Self {
        Self { event, ts, ..Self::default() }
    }

    /// Reads a record as it serializes, which is with its personal part inside it.
    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        Ok(Self { personal: serde_json::from_str(text)?, ..serde_json::from_str(text)? })
    }

    /// Names who did it.
    #[must_use]
    pub fn by(mut self, actor: &str) -> Self {
        self.personal.actor = Some(actor.into());
        self
    }

    /// Notes the inputs that come from the caller.
    pub fn set_caller(&mut self, caller: &Caller) {
        self.personal.actor = Some(caller.agent.clone());
        self.personal.acting_on_behalf_of = Some(caller.user.clone());
        self.personal.permissions.clone_from(&caller.permissions);
        self.personal.attributes.clone_from(&caller.attributes);
    }

    /// Notes whom a key, an invitation or a passkey is for.
    pub fn set_identity(&mut self, identity: &Identity) {
        self.personal.acting_on_behalf_of = Some(identity.person().into());
        self.personal.identity = Some(identity.clone());
    }

    /// Whether it made `policy_version` the active policy.
    pub fn is_swap(&self) -> bool {
        matches!(self.event, Event::PolicyActivate | Event::PolicyRollback | Event::PolicyRemove)
            && self.decision.is_none()
    }

    /// Ties the record to `intent`, keeping what it already says of the call.
    pub fn set_intent(&mut self, intent: &Intent) {
        self.intent_id = Some(intent.id);
        self.task_id = self.task_id.or(intent.task_id());
        self.replaces = intent.request.replaces;
        self.tool.get_or_insert_with(|| intent.tool.clone());
        self.action.get_or_insert(intent.action);
        self.resource.get_or_insert_with(|| intent.resource.clone());
        self.risk.get_or_insert(intent.risk);
        self.policy_version.get_or_insert(intent.policy_version);
        self.personal.acting_on_behalf_of.get_or_insert_with(|| intent.caller.user.clone());
        self.personal.args_hash.get_or_insert(intent.args_hash);
        self.personal.approvers.clone_from(&intent.approvals);
        if self.personal.target.is_none() {
            self.personal.target.clone_from(&intent.target);
        }
    }

    /// Notes the answer and, for a refusal, why.
    pub fn set_decision(&mut self, decision: &Decision) {
        self.decision = Some(decision.verdict);
        self.reason_code = Some(decision.code.clone());
        self.grant_id = decision.grant_id;
        self.layer.clone_from(&decision.layer);
        self.personal.fields = decision.field.iter().chain(&decision.fields).cloned().collect();
        // A rejection's words are its approver's, and are erased with that person's own record.
        if decision.verdict == Verdict::Deny && decision.code != Code::Rejected {
            let cut = |text: &String| format!("{text:.WHY_CHARS_MAX$}");
            self.rule = decision.rule.as_ref().map(cut);
            self.entry = decision.entry.as_ref().map(cut);
            self.personal.field = decision.field.as_ref().map(cut);
            self.personal.message = Some(cut(&decision.message));
        }
    }
}
