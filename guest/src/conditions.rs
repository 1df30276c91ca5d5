//! What a policy asks the host to hold against a call's task, and the rules that the call met.

use std::ops::Range;

use crate::contract::{self, ValueAsk};
use crate::{GrantOffer, Need, Quorum, Refusal, Source, Sum, Terms, Verdict};

/// The contract allows this many values, and as many needs.
const CONDITIONS_MAX: usize = 1024;
const CHECKS_MAX: usize = 1024;

/// What one tool has to do with tasks and targets.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct TaskRule {
    /// The only marks that its calls may set.
    pub marks: Vec<String>,
    /// What its result vouches for.
    pub vouches: Vec<Source>,
    /// If there are any, the only targets that it may name, and those on which it vouches.
    pub targets: Vec<String>,
}

/// What one tool has to do with the people who approve it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ApprovalRule {
    /// Who must usually agree, so that the gate can warn if too few people could.
    pub quorum: Option<Quorum>,
    /// What a person may grant. Each call must then state its [`Conditions::sums`].
    pub grant: Option<GrantOffer>,
    /// That grant is tied to no task, so it holds in the user's next conversation too.
    pub grant_is_lasting: bool,
    /// How many seconds an approval waits for its call, if not as long as the gate's settings say.
    pub waits: Option<u32>,
}

/// The part of a call's terms that depends on its task, or is reported as data.
#[derive(Debug, Default)]
pub struct Conditions {
    /// The marks that the call sets when it is spent.
    pub sets_marks: Vec<String>,
    /// The marks after which it needs a person.
    pub asks_after: Vec<String>,
    /// For a tool that offers a grant, the money that the call carries.
    pub sums: Vec<Sum>,
    /// The call's values, for guards.
    pub(crate) typed: Option<String>,
    needs: Vec<Need>,
    values: Vec<ValueAsk>,
    /// More values need a person than the contract can carry.
    has_overflowed: bool,
    refusing_rule: Option<String>,
    refusing_entry: Option<String>,
    /// Kept only for an explanation.
    checks: Option<Vec<Check>>,
}

/// One rule that a call met.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// Such as `max_per_call`.
    pub rule: String,
    /// The argument that it is about.
    pub field: Option<String>,
    /// What came of it.
    pub verdict: Verdict,
    /// Where it stands in the configuration.
    pub bytes: Option<Range<usize>>,
}

impl Check {
    /// One with no place in the configuration yet.
    pub fn new(rule: &str, field: Option<String>, verdict: Verdict) -> Self {
        Self { rule: rule.into(), field, verdict, bytes: None }
    }
}

impl Conditions {
    /// Makes the call need a person unless its task vouches for a value. `rule` wants that.
    pub fn need(&mut self, rule: &str, need: Need) {
        if self.needs.len() == CONDITIONS_MAX {
            self.has_overflowed = true;
            return;
        }
        self.note(rule, || Some(need.field.clone()), Verdict::Need(need.kind.clone()));
        self.needs.push(need);
    }

    /// Makes the call need a person for the value of `field`, whatever its task knows. `message`
    /// completes "a person is needed because ...".
    pub fn ask(&mut self, rule: &str, field: String, message: String) {
        let ask = ValueAsk { field, message };
        if self.values.len() == CONDITIONS_MAX {
            self.has_overflowed = true;
        } else if self.values.last() != Some(&ask) {
            self.note(rule, || Some(ask.field.clone()), Verdict::Asks);
            self.values.push(ask);
        }
    }

    /// The values that need a person, whatever the task knows.
    pub fn values(&self) -> &[ValueAsk] {
        &self.values
    }

    /// The values that need a person unless the task vouches for them.
    pub fn needs(&self) -> &[Need] {
        &self.needs
    }

    /// Names the cause of `refusal`, and gives that back.
    pub fn refuse(&mut self, rule: &str, entry: Option<&str>, refusal: Refusal) -> Refusal {
        self.note(rule, || refusal.field.clone(), Verdict::Refuses);
        self.refusing_rule = Some(rule.into());
        self.refusing_entry = entry.map(Into::into);
        refusal
    }

    /// Notes a rule that the call met, if anyone has asked for an explanation.
    pub fn note(&mut self, rule: &str, field: impl FnOnce() -> Option<String>, verdict: Verdict) {
        if let Some(checks) = &mut self.checks
            && (checks.len() < CHECKS_MAX || verdict == Verdict::Refuses)
        {
            checks.push(Check::new(rule, field(), verdict));
        }
    }

    /// Keeps a person's approval of this call from vouching for its values.
    pub fn keep_approval_to_this_call(&mut self) {
        self.needs.iter_mut().for_each(|need| need.vouched_by_approval = false);
    }

    /// What was left out could be about any field, so no grant may cover it.
    pub(crate) fn ask_if_overflowed(&self, terms: &mut Terms) {
        if self.has_overflowed {
            terms.ask(format!("more than {CONDITIONS_MAX} of the call's values may need one"));
        }
    }

    pub(crate) fn explaining() -> Self {
        Self { checks: Some(Vec::new()), ..Self::default() }
    }

    pub(crate) fn into_checks(self) -> Vec<Check> {
        self.checks.unwrap_or_default()
    }

    pub(crate) fn into_outcome(
        self,
        evaluated: Result<Terms, Refusal>,
    ) -> Result<(Terms, contract::Conditions), contract::Objection> {
        let terms = evaluated.map_err(|refusal| contract::Objection {
            refusal,
            rule: self.refusing_rule,
            entry: self.refusing_entry,
        })?;
        let Self { values, needs, sets_marks, asks_after, sums, typed, .. } = self;
        let typed =
            typed.map(|value| crate::Extra { name: crate::TYPED.into(), value, required: false });
        Ok((
            terms,
            contract::Conditions {
                values,
                needs,
                sets_marks,
                asks_after,
                sums,
                extras: Vec::from_iter(typed),
            },
        ))
    }
}
