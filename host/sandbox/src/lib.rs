//! Loads, limits and calls policy modules. It knows no key and no ledger.
//!
//! Nothing that a guest returns leaves this crate unchecked. This crate is a part of `oncegate`.

mod cache;
mod checked;
mod checked_approvals;
mod checked_routes;
mod checked_tasks;
mod contract;
mod engine;
mod guard;
mod instance;
mod limiter;
mod room;

use oncegate_core::{Caller, Decimal, Decision, Diagnostic, Quorum, Risk, TaskId, Time};

pub use checked_approvals::Label;
pub use checked_tasks::{Check, Conditions};
pub use engine::{Module, Sandbox};
pub use guard::{Found, Judged, Judgement, fields_of};
pub use instance::Instance;

/// What a guest may use.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Of linear memory, for each instance.
    pub memory_bytes: usize,
    /// For one decision. Loading gets this much again for each MiB of configuration.
    pub fuel: u64,
    /// Of one answer about a call.
    pub output_bytes: usize,
}

/// All that a module is told of a call besides its arguments.
#[derive(Clone, Copy)]
pub struct Circumstances<'c> {
    /// Who it is for.
    pub caller: &'c Caller,
    /// When it came.
    pub now: Time,
    /// Where it will run.
    pub target: Option<&'c str>,
    /// The conversation that it belongs to.
    pub task: Option<TaskId>,
}

/// Why a module gave no usable answer. The text never quotes the call.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// It failed, or broke the contract.
    #[error("{0}")]
    Module(String),
    /// The machine could not run it, as when it is out of memory.
    #[error("{0}")]
    Host(String),
    /// A brief instance was not enough, or there was no room for one at once.
    #[error("the module needs a thread of its own")]
    NeedsOwnThread,
}

/// Why a policy did not load.
#[derive(Debug)]
pub enum LoadError {
    /// The module is at fault.
    Module(Fault),
    /// The module found errors in the configuration.
    Config(Vec<Diagnostic>),
}

/// Why a call got no further.
#[derive(Debug)]
pub enum Stop {
    /// The module refused it, with a code that guests may use.
    Refused(Box<Decision>),
    /// The module failed.
    Fault(Fault),
}

impl Fault {
    /// For a module whose canonical text is not its own canonical text.
    pub fn unstable() -> Self {
        Self::Module("the module changes its own canonical text when given it again".into())
    }
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self::Module(fault)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What a module makes of a call as it was sent.
pub struct Reading {
    /// Its spelling of the arguments. The gate checks that this is canonical JSON.
    pub arguments: String,
    /// For that spelling.
    pub terms: Result<Evaluation, Stop>,
}

/// A module's terms for one call, within the contract's bounds.
#[derive(Debug)]
pub struct Evaluation {
    /// As the module sees it.
    pub risk: Risk,
    /// A heading for approvers.
    pub summary: String,
    /// Why the module wants a person.
    pub ask: Option<String>,
    /// Who that must be.
    pub quorum: Quorum,
    /// Added up, one for each counter.
    pub costs: Vec<Cost>,
    /// What depends on the call's task, and the values that ask.
    pub conditions: Conditions,
}

/// What a call costs one counter.
#[derive(Debug)]
pub struct Cost {
    /// The budget's name, which the gate must find in the manifest.
    pub budget: String,
    /// Whose counter.
    pub owner: Owner,
    /// Of the amount and the limit.
    pub unit: String,
    /// The sum.
    pub amount: Decimal,
    /// The least of the limits.
    pub limit: Decimal,
}

pub use contract::guest::{Fact, Need, Owner, Verdict};
