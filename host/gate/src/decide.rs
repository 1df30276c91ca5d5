//! `check`, `propose`, `issue` and `authorize`: calls that come without a token.

use oncegate_core::{Code, Decision, Event, Intent, IntentId, State};
use oncegate_ledger::{Proposal, Step};

use crate::case::{Case, Halt, Question, refuse};
use crate::judge::Judge;
use crate::request::check_caller;
use crate::{Call, Clearance, Gate, Policy};

impl Gate {
    /// Says what [`Gate::propose`] would say, and writes nothing. An allow here permits nothing.
    pub fn check(&self, call: &Call) -> Decision {
        self.decide(Question::Check(call))
    }

    /// Records an intent. The answer has a token if no person is needed, and is otherwise pending.
    /// While the same call waits for a person or for collection, this finds that intent.
    pub fn propose(&self, call: &Call) -> Decision {
        self.decide(Question::Propose(call))
    }

    /// For a trusted application whose user has just confirmed this call: a new intent, that user's
    /// approval and a token, in one step. Where the policy wants more, the answer is pending.
    pub fn issue(&self, call: &Call) -> Decision {
        self.decide(Question::Issue(call))
    }

    /// Proposes and redeems in one commit, with no token on the way. It spends the same call's
    /// approved intent if there is one.
    pub fn authorize(&self, call: &Call) -> Clearance {
        Clearance::new(self.decide(Question::Authorize(call)))
    }

    pub(crate) fn judge_call(
        &self,
        call: &Call,
        case: &mut Case<'_>,
        policy: &Policy,
    ) -> Result<Proposal, Halt> {
        let Call { caller, tool: name, .. } = call;
        let now = case.record.ts;
        let id = *case.record.intent_id.insert(IntentId::new(now, rand::random()));
        check_caller(caller).map_err(|message| refuse(Code::InvalidArguments, message))?;
        case.record.set_caller(caller);
        case.record.personal.ttl = call.ttl;
        let ttl_seconds = self.token_life(call.ttl)?;
        let step = match case.record.event {
            Event::Authorize => Step::Authorize(self.executor(call.attempt.as_ref(), case)?),
            Event::Issue => Step::Issue,
            _ => Step::Propose,
        };

        let tool = case.tool(policy)?;
        let arguments = case.arguments(self.settings())?;
        let mut judge = Judge::new(self.court(case.wait), policy, name, tool)?;
        let canonical = judge.canonicalize(&arguments, &[])?;
        judge.require_stable(&arguments, &canonical)?;
        let (args_hash, has_secrets) = (canonical.hash, canonical.masked.hides_something());
        let terms = judge.evaluate(case.reached(canonical), caller, now).inspect_err(|_| {
            case.shown = Some((caller.call_key(name, &args_hash), caller.clone()));
        })?;
        case.record.risk = Some(terms.risk);

        let intent = Intent {
            id,
            seq: 0,
            state: State::Pending,
            deadline: now,
            ttl_seconds,
            caller: caller.clone(),
            tool: name.clone(),
            action: tool.action,
            resource: tool.resource.clone(),
            only_reads: tool.only_reads(),
            risk: terms.risk,
            arguments: case.record.personal.arguments.clone(),
            has_secrets,
            args_hash,
            policy_version: policy.version,
            summary: terms.summary.clone(),
            ask: None,
            quorum: terms.quorum.clone(),
            approvals: Vec::new(),
            limits: terms.charges.iter().map(|charge| charge.limit).collect(),
            debits: terms.charges.iter().map(|charge| charge.debit.clone()).collect(),
        };
        Ok(Proposal { intent, terms, step, record: case.record.clone() })
    }

    /// The life that was asked for, if it is allowed.
    pub(crate) fn token_life(&self, asked: Option<u64>) -> Result<u32, Halt> {
        let most = self.settings().lifetimes.token_seconds;
        match asked.map(u32::try_from) {
            None => Ok(most),
            Some(Ok(0)) => {
                Err(refuse(Code::InvalidArguments, "a token must live at least a second"))
            }
            Some(Ok(seconds)) if seconds <= most => Ok(seconds),
            Some(_) => {
                let message =
                    format!("a token may live at most {most} seconds (`lifetimes.token_seconds`)");
                Err(refuse(Code::TtlTooLong, message))
            }
        }
    }
}
