//! Why a call asks for a person: as data, and in the words that are made from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

/// A message spells out this many reasons of one kind, and counts the rest.
pub(crate) const SPELT_OUT_MAX: usize = 8;

words! {
    /// A kind of reason to ask a person.
    #[non_exhaustive]
    Why {
        /// The tool's declared risk is high or critical.
        Risk = "risk",
        /// The tool can do what others are denied.
        Wide = "wide",
        /// A value is past a threshold, or not on a list.
        Value = "value",
        /// Nothing in the task vouches for a value.
        Unvouched = "unvouched",
        /// The task has a mark after which this tool asks.
        Mark = "mark",
        /// The call does not fit a budget that asks.
        Overrun = "overrun",
        /// The policy module has a reason of its own.
        Module = "module",
        /// A rule holds for the call.
        Rule = "rule",
    }
}

/// One reason for which a call needs a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reason {
    /// Its kind.
    pub why: Why,
    /// For `value` and `unvouched`, the argument.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For `unvouched`, the kind of value, such as `account`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// For `mark`, its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
    /// For `overrun`, the budget's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
    /// For `rule`, its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// For `rule`, the layer that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// For `value`, `module` and `rule`, the policy's words, which complete "a person is needed because ...".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Reason {
    /// One with no details.
    pub fn new(why: Why) -> Self {
        Self {
            why,
            field: None,
            kind: None,
            mark: None,
            budget: None,
            rule: None,
            layer: None,
            message: None,
        }
    }

    /// The field, mark, budget or rule that it is about.
    pub fn subject(&self) -> Option<&String> {
        self.field.as_ref().or(self.mark.as_ref()).or(self.budget.as_ref()).or(self.rule.as_ref())
    }

    /// Whether it follows from what the call's task knows.
    pub fn is_from_task(&self) -> bool {
        matches!(self.why, Why::Unvouched | Why::Mark)
    }

    /// Completes "a person is needed because ...", if it is from the task. `user` is "you" or
    /// "the user".
    pub(crate) fn in_words(&self, user: &str) -> Option<String> {
        match (self.why, &self.field, &self.kind, &self.mark) {
            (Why::Unvouched, Some(field), Some(kind), _) => Some(format!(
                "{user} did not name this {kind} (`{field}`), and no trusted tool returned it"
            )),
            (Why::Mark, _, _, Some(mark)) => {
                Some(format!("the agent may have seen something that is marked `{mark}`"))
            }
            _ => None,
        }
    }
}

/// A request's reasons for a person to read. `first` is the first one's own wording.
pub fn reasons_in_words(first: &str, reasons: &[Reason], user: &str) -> Vec<String> {
    let of = |why| reasons.iter().filter(move |reason| reason.why == why);
    let mut lines = Vec::new();
    if !reasons.first().is_some_and(Reason::is_from_task) {
        lines.push(first.into());
    }
    let own = of(Why::Value).take(SPELT_OUT_MAX).chain(of(Why::Module)).chain(of(Why::Rule));
    lines.extend(own.filter_map(|reason| reason.message.clone()).filter(|words| words != first));
    if let Some(more @ 1..) = of(Why::Value).count().checked_sub(SPELT_OUT_MAX) {
        lines.push(format!("{more} more values need one"));
    }
    lines.extend(of(Why::Unvouched).take(SPELT_OUT_MAX).filter_map(|reason| reason.in_words(user)));
    if let Some(more @ 1..) = of(Why::Unvouched).count().checked_sub(SPELT_OUT_MAX) {
        lines.push(format!("the same goes for {more} more"));
    }
    lines.extend(of(Why::Mark).filter_map(|reason| reason.in_words(user)));
    lines
}
