//! The frame around every decision: what is known so far, the one place where a failure becomes a
//! refusal, and the retry when the policy has just been swapped.

use oncegate_core::arguments::field_names;
use oncegate_core::{
    Caller, Code, Decision, Digest, Event, IntentId, Record, Risk, State, Tool, Verdict,
};
use oncegate_ledger::{self as ledger, Executor, Refusal, Ruling, Txn, Wait};
use oncegate_sandbox::Fault;

use crate::judge::{Arguments, Canonical};
use crate::request::check_name;
use crate::settings::Settings;
use crate::{Call, Error, Gate, Policy, Redemption};

/// An operation that decides a call, with that call.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Question<C, R> {
    Check(C),
    Propose(C),
    Issue(C),
    Authorize(C),
    Redeem(R),
}

impl<C, R> Question<C, R> {
    pub fn as_ref(&self) -> Question<&C, &R> {
        match self {
            Self::Check(call) => Question::Check(call),
            Self::Propose(call) => Question::Propose(call),
            Self::Issue(call) => Question::Issue(call),
            Self::Authorize(call) => Question::Authorize(call),
            Self::Redeem(redemption) => Question::Redeem(redemption),
        }
    }
}

/// Why a decision ended before the ledger ruled on it.
pub(crate) enum Halt {
    Refused(Box<Decision>),
    Ledger(ledger::Error),
    /// It would hold up a thread that serves others. Nothing has been written.
    NotBrief,
}

pub(crate) fn refuse(code: Code, message: impl Into<String>) -> Halt {
    Halt::Refused(Box::new(Decision::new(code, message)))
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Module(message) => refuse(Code::PolicyFault, message),
            Fault::Host(message) => refuse(Code::Unavailable, message),
            Fault::NotBrief => Self::NotBrief,
        }
    }
}

impl From<ledger::Error> for Halt {
    fn from(error: ledger::Error) -> Self {
        Self::Ledger(error)
    }
}

/// A stored policy could not be loaded.
impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(message) => refuse(Code::Unavailable, message),
            error => refuse(Code::PolicyFault, format!("the policy does not load here: {error}")),
        }
    }
}

/// What has been established about one call.
pub(crate) struct Case<'c> {
    /// Grows with each step, so that a refusal at any point is recorded with all that was known.
    pub(crate) record: Record,
    /// For `check`, which writes nothing.
    dry_run: bool,
    pub(crate) wait: Wait,
    tool: &'c str,
    raw_arguments: &'c str,
    /// Whether the raw text may be stored if the call gets no further.
    keep_raw: bool,
    pub(crate) canonical: Option<Canonical>,
    /// Set once it is known that the caller, not a token, states the permissions.
    pub(crate) shown: Option<(Digest, Caller)>,
    pub(crate) expired: Option<IntentId>,
}

impl<'c> Case<'c> {
    /// Step 3: the tool must be declared.
    pub(crate) fn tool<'p>(&mut self, policy: &'p Policy) -> Result<&'p Tool, Halt> {
        let Some(tool) = policy.manifest.tools.get(self.tool) else {
            self.record.risk = Some(Risk::Critical);
            let message = format!("the policy does not declare the tool `{:.256}`", self.tool);
            return Err(refuse(Code::ToolNotAllowed, message));
        };
        self.record.action = Some(tool.action);
        self.record.resource = Some(tool.resource.clone());
        self.record.risk = Some(tool.risk);
        Ok(tool)
    }

    pub(crate) fn arguments(&self, settings: &Settings) -> Result<Arguments<'c>, Halt> {
        Arguments::check(self.raw_arguments, &settings.limits)
    }

    /// From here on, the call is recorded by its canonical form.
    pub(crate) fn reached(&mut self, canonical: Canonical) -> &Canonical {
        self.record.personal.arguments = Some(canonical.masked.text.clone());
        self.record.personal.args_hash = Some(canonical.hash);
        self.record.replayable = canonical.masked.hides_something().then_some(false);
        self.canonical.insert(canonical)
    }

    /// `tool` has secret fields, which the raw text would show.
    pub(crate) fn guard_secrets(&mut self, tool: Option<&Tool>) {
        self.keep_raw &= tool.is_none_or(|tool| tool.secrets.is_empty());
    }

    /// The audit record as it stands.
    pub(crate) fn to_record(&self, settings: &Settings) -> Record {
        let mut record = self.record.clone();
        if self.canonical.is_none() {
            // Such a call may hide a secret under any name.
            record.replayable = Some(false);
            let names = self.arguments(settings).map(|arguments| field_names(&arguments.value));
            record.personal.field_names = names.unwrap_or_default();
            let fits = self.raw_arguments.len() <= settings.limits.arguments_bytes;
            record.personal.raw_arguments =
                (self.keep_raw && fits).then(|| self.raw_arguments.into());
        }
        record
    }
}

impl Gate {
    /// For a server, on whose few threads a call is judged if that is brief. A thread for each call
    /// would spend most of its time on switching.
    #[doc(hidden)]
    pub async fn decide_async(&self, question: Question<Call, Redemption>) -> Decision {
        if let Some(decision) = self.try_decide(question.as_ref(), Wait::Elsewhere).await {
            return decision;
        }
        let gate = self.clone();
        blocking::unblock(move || gate.decide(question.as_ref())).await
    }

    /// The same, for a caller that has a thread to itself.
    #[doc(hidden)]
    pub fn decide(&self, question: Question<&Call, &Redemption>) -> Decision {
        let decision = pollster::block_on(self.try_decide(question, Wait::Here));
        decision.unwrap_or_else(|| Decision::new(Code::Unavailable, Fault::NotBrief.to_string()))
    }

    /// Judges a call under the active policy, until a commit confirms that it still is the active
    /// one. `None` if it may not wait here, and is not brief.
    async fn try_decide(
        &self,
        question: Question<&Call, &Redemption>,
        wait: Wait,
    ) -> Option<Decision> {
        const BRIEF_BYTES: usize = 32 << 10;
        let (event, tool, raw_arguments) = match question {
            Question::Check(call) => (Event::Propose, &call.tool, &call.arguments),
            Question::Propose(call) => (Event::Propose, &call.tool, &call.arguments),
            Question::Issue(call) => (Event::Issue, &call.tool, &call.arguments),
            Question::Authorize(call) => (Event::Authorize, &call.tool, &call.arguments),
            Question::Redeem(shown) => (Event::Redeem, &shown.tool, &shown.arguments),
        };
        if wait == Wait::Elsewhere && raw_arguments.len() > BRIEF_BYTES {
            return None;
        }
        let dry_run = matches!(question, Question::Check(_));
        let policies = &self.shared.policies;
        let mut version = *policies.likely_active.lock();
        // Each further round means that an operator's swap was committed, so callers cannot spin.
        loop {
            let mut record = self.record(event);
            (record.tool, record.policy_version) = (Some(format!("{tool:.256}")), Some(version));
            let keep_raw = self.settings().audit.raw_arguments;
            let (canonical, shown, expired) = (None, None, None);
            let mut case = Case {
                record,
                dry_run,
                wait,
                tool,
                raw_arguments,
                keep_raw,
                canonical,
                shown,
                expired,
            };

            let decided = match self.rule_on(question, &mut case, version).await {
                Ok(ruling) => Ok(self.announce(ruling, &case).await),
                Err(Halt::Refused(decision)) => {
                    self.record_refusal(*decision, &case, version).await
                }
                Err(Halt::Ledger(error)) => Err(error),
                Err(Halt::NotBrief) => return None,
            };
            match decided {
                Ok(decision) => return Some(complete(decision, case)),
                Err(ledger::Error::Stale(active)) => {
                    version = active;
                    *policies.likely_active.lock() = active;
                }
                Err(error) => {
                    tracing::error!(event = "unavailable", %error);
                    return Some(Decision::new(Code::Unavailable, error.to_string()));
                }
            }
        }
    }

    async fn rule_on(
        &self,
        question: Question<&Call, &Redemption>,
        case: &mut Case<'_>,
        version: Digest,
    ) -> Result<Ruling, Halt> {
        let policy = self.policy_for(case.wait, version).inspect_err(|_| case.keep_raw = false)?;
        case.guard_secrets(policy.manifest.tools.get(case.tool));
        match question {
            Question::Redeem(redemption) => self.judge_redemption(redemption, case, &policy).await,
            Question::Check(call)
            | Question::Propose(call)
            | Question::Issue(call)
            | Question::Authorize(call) => {
                let proposal = self.judge_call(call, case, &policy)?;
                Ok(self.apply(case, move |txn| txn.propose(&proposal)).await?)
            }
        }
    }

    /// Commits `rule`, or for `check` only tries it. Every decision comes through here.
    pub(crate) async fn apply<T: Send + 'static>(
        &self,
        case: &Case<'_>,
        rule: impl Fn(&mut Txn<'_>) -> ledger::Result<T> + Send + Sync + 'static,
    ) -> ledger::Result<T> {
        let (key, now, ledger) = (self.actor.api_key, case.record.ts, &self.shared.ledger);
        let rule = move |txn: &mut Txn<'_>| {
            key.map_or(Ok(()), |hash| txn.require_api_key(&hash, now)).and_then(|()| rule(txn))
        };
        if case.dry_run {
            ledger.read_async(case.wait, rule).await
        } else {
            ledger.commit_async(case.wait, rule).await
        }
    }

    /// A record of something that is done now, through this handle.
    pub(crate) fn record(&self, event: Event) -> Record {
        let mut record = Record::new(event, self.now());
        record.personal.via = self.actor.name.as_deref().map(Into::into);
        record
    }

    pub(crate) fn executor(
        &self,
        attempt: Option<&String>,
        case: &mut Case<'_>,
    ) -> Result<Executor, Halt> {
        let checked = attempt.map_or(Ok(()), |attempt| check_name("attempt id", attempt));
        checked.map_err(|message| refuse(Code::InvalidArguments, message))?;
        case.record.personal.attempt = attempt.cloned();
        Ok(Executor { name: self.actor.name().into(), attempt: attempt.cloned() })
    }

    /// Adds the token to a ruling whose intent is issued.
    pub(crate) async fn sign(&self, ruling: Ruling, record: &Record, wait: Wait) -> Decision {
        let Ruling { mut decision, intent } = ruling;
        if let (State::Issued { at }, Verdict::Allow) = (&intent.state, decision.verdict) {
            match self.shared.tokens.sign(&intent, *at, wait).await {
                Ok(token) => decision.token = Some(token),
                Err(error) => {
                    tracing::error!(event = "unavailable", %error);
                    decision =
                        Decision::new(Code::Unavailable, format!("the signer failed: {error}"));
                    let (id, record, refusal) = (intent.id, record.clone(), decision.clone());
                    // The answer is a refusal whether or not this is recorded too.
                    _ = self
                        .shared
                        .ledger
                        .commit_async(wait, move |txn| txn.not_signed(id, &record, &refusal))
                        .await;
                }
            }
        }
        decision.intent_id = Some(intent.id);
        decision
    }

    async fn announce(&self, ruling: Ruling, case: &Case<'_>) -> Decision {
        if !case.dry_run {
            return self.sign(ruling, &case.record, case.wait).await;
        }
        let Ruling { mut decision, intent } = ruling;
        decision.intent_id = Some(intent.id).filter(|id| Some(*id) != case.record.intent_id);
        decision.expires_at = None;
        decision
    }

    async fn record_refusal(
        &self,
        mut decision: Decision,
        case: &Case<'_>,
        version: Digest,
    ) -> ledger::Result<Decision> {
        let mut record = case.to_record(self.settings());
        record.set_decision(&decision);
        let (shown, expired) = (case.shown.clone(), case.expired);
        let refusal = Refusal { record, judged_by: version, shown, expired };
        self.apply(case, move |txn| txn.refuse(&refusal)).await?;

        decision.intent_id = case.record.intent_id.filter(|_| !case.dry_run);
        let (intent_id, tool) =
            (decision.intent_id.map(tracing::field::display), &case.record.tool);
        match decision.code {
            Code::IntentMismatch => {
                let (agent, fields) = (&case.record.personal.actor, &decision.fields);
                tracing::warn!(event = "intent_mismatch", intent_id, tool, agent, ?fields);
            }
            Code::PolicyFault => {
                tracing::error!(event = "policy_fault", tool, error = decision.message)
            }
            _ => {}
        }
        Ok(decision)
    }
}

/// Adds what the case knows. Secrets go only to the executor that is to run the call.
fn complete(mut decision: Decision, case: Case<'_>) -> Decision {
    decision.risk = case.record.risk;
    decision.policy_version = case.record.policy_version;
    decision.args_hash = case.record.personal.args_hash;
    let runs = decision.code == Code::Ok || decision.same_attempt;
    if let Some(Canonical { text, masked, .. }) = case.canonical {
        if runs || decision.verdict != Verdict::Deny && !masked.hides_something() {
            decision.arguments_text = Some(text.to_string());
            decision.arguments = Some(text);
        } else if decision.verdict != Verdict::Deny {
            decision.arguments = Some(masked.text);
        }
    }
    decision
}
