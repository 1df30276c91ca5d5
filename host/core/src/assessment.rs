//! Does this call need a person, and why? Propose, spend, replay and backtest all ask [`assess`].

use std::fmt;

use crate::{Approval, Balances, Overrun, Risk, Shortfall, Terms};

/// One reason to ask a person.
#[derive(Clone, Copy, Debug)]
pub enum Ask<'t> {
    /// The module wants one, in these words.
    Module(&'t str),
    /// The tool can do what others are denied.
    Wide,
    /// The call's risk is high or critical.
    Risk(Risk),
    /// It does not fit a budget that asks instead of refusing.
    Overrun(Shortfall<'t>),
}

/// What stands between a call and its allow.
#[derive(Debug)]
pub struct Assessment<'t> {
    /// A budget that refuses the call, whoever agrees.
    pub refused_by: Option<Shortfall<'t>>,
    /// Every reason to ask, the most telling first.
    pub asks: Vec<Ask<'t>>,
    /// Whether the people who would have to agree already have.
    pub is_approved: bool,
}

/// Holds a call for `user`, with these terms and balances, against the approvals that it has.
pub fn assess<'t>(
    terms: &'t Terms,
    balances: &Balances<'t>,
    approvals: &[Approval],
    user: &str,
) -> Assessment<'t> {
    let mut asks = Vec::new();
    if let Some(reason) = &terms.module_asks {
        asks.push(Ask::Module(reason));
    }
    asks.extend(Ask::for_tool(terms.wide, terms.risk));
    if let Some(shortfall) = balances.shortfall(Overrun::Ask) {
        asks.push(Ask::Overrun(shortfall));
    }
    Assessment {
        refused_by: balances.shortfall(Overrun::Deny),
        asks,
        is_approved: terms.quorum.missing(approvals, user) == 0,
    }
}

impl Ask<'_> {
    /// The reasons that hold whatever a call's arguments are.
    pub fn for_tool(wide: bool, risk: Risk) -> Vec<Self> {
        let mut asks = Vec::new();
        if wide {
            asks.push(Self::Wide);
        }
        if risk >= Risk::High {
            asks.push(Self::Risk(risk));
        }
        asks
    }
}

impl<'t> Assessment<'t> {
    /// The first reason for which the call cannot go on until a person agrees.
    pub fn waits_for(&self) -> Option<Ask<'t>> {
        if self.is_approved { None } else { self.asks.first().copied() }
    }

    /// Whether it would need a person even if every budget had room.
    pub fn waits_whatever_the_budgets(&self) -> bool {
        self.waits_for().is_some_and(|ask| !matches!(ask, Ask::Overrun(_)))
    }
}

/// Completes "a person is needed because ...".
impl fmt::Display for Ask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Module(reason) => f.write_str(reason),
            Self::Wide => f.write_str("the tool is wide: it can do what others are denied"),
            Self::Risk(risk) => write!(f, "the call's risk is {risk}"),
            Self::Overrun(shortfall) => shortfall.fmt(f),
        }
    }
}
