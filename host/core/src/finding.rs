//! What a rule has found about a call.

use crate::Quorum;

/// A rule that holds for a call, or will once its task has a mark.
#[derive(Clone, Debug)]
pub struct RuleFinding {
    /// Whose rule it is.
    pub layer: String,
    /// Its name there.
    pub rule: String,
    /// That mark.
    pub after: Option<String>,
    /// In the layer's words.
    pub reason: String,
    /// What follows.
    pub effect: RuleEffect,
}

/// What follows from a rule, other than a charge.
#[derive(Clone, Debug)]
pub enum RuleEffect {
    /// The call is refused.
    Refuse,
    /// It needs these people, or else those whom its tool names.
    Ask(Option<Quorum>),
}
