//! What a layer's rules are, and what they read of each tool.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

use crate::Budget;

/// One argument of a tool, or a part of one, as its module describes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FieldShape {
    /// A JSON Pointer, in which `*` is any item of a list or a map.
    pub pointer: String,
    /// A type's name, such as `money`.
    pub kind: String,
    /// For money that is always in one currency.
    pub currency: Option<String>,
    /// Whatever else decides how its values are read.
    #[serde(default)]
    pub detail: String,
    /// Whether it can add to a call's `destinations`.
    #[serde(default)]
    pub is_destination: bool,
}

/// All that one layer's guard declares.
#[derive(Debug, Default)]
pub struct Rulebook {
    /// By name.
    pub rules: BTreeMap<String, Rule>,
    /// By tool, for those that any rule is about.
    pub watches: BTreeMap<String, Watch>,
    /// Those that a module declares only as a guard.
    pub budgets: BTreeMap<String, Budget>,
}

/// One declared rule.
#[derive(Debug)]
pub struct Rule {
    /// It holds only once the task has this mark.
    pub after: Option<String>,
    /// Where it stands in the configuration.
    pub bytes: Option<Range<usize>>,
}

/// A guard's hold on one tool.
#[derive(Debug)]
pub struct Watch {
    /// The rules that are about it.
    pub rules: Vec<String>,
    /// `action`, `resource`, `amounts`, `destinations`, or a top-level field's pointer.
    pub reads: Vec<String>,
    /// The module's own encoding of those rules.
    pub program: Vec<u8>,
}
