//! Does this call need a person, and why? Propose, spend, replay and backtest all ask [`assess`].

use std::fmt;

use crate::{
    Approval, Balances, Need, Overrun, Quorum, Reason, Risk, Shortfall, TaskFacts, Terms, Why,
};

/// One reason to ask a person.
#[derive(Clone, Copy, Debug)]
pub enum Ask<'t> {
    /// A field's value needs one, in these words.
    Value(&'t str, &'t str),
    /// The module wants one, in these words.
    Module(&'t str),
    /// Nothing in the task vouches for a value.
    Unvouched(&'t Need),
    /// The task has this mark.
    Mark(&'t str),
    /// The tool can do what others are denied.
    Wide,
    /// The tool's declared risk is high or critical.
    Risk(Risk),
    /// The module has raised the call's risk this far, and given no reason.
    RaisedRisk(Risk),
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
    /// That of the terms, or `high` if the task gives a reason to ask.
    pub risk: Risk,
    /// Who must agree to a call of that risk.
    pub quorum: Quorum,
    /// Whether they already have.
    pub is_approved: bool,
}

/// Holds a call for `user` against its task's facts, its budgets and the approvals that it has.
pub fn assess<'t>(
    terms: &'t Terms,
    facts: &TaskFacts,
    balances: &Balances<'t>,
    approvals: &[Approval],
    user: &str,
) -> Assessment<'t> {
    let mut asks = Vec::from_iter(terms.values.iter().map(|(field, why)| Ask::Value(field, why)));
    asks.extend(terms.module_asks.as_deref().map(Ask::Module));
    let own_reasons = asks.len();
    for (index, need) in terms.needs.iter().enumerate() {
        if facts.voucher(index).is_none() {
            asks.push(Ask::Unvouched(need));
        }
    }
    for mark in terms.asks_after.iter().filter(|mark| !facts.unset_marks.contains(mark)) {
        asks.push(Ask::Mark(mark));
    }
    let risk = if asks.len() > own_reasons { terms.risk.max(Risk::High) } else { terms.risk };

    if terms.wide {
        asks.push(Ask::Wide);
    }
    if terms.declared_risk >= Risk::High {
        asks.push(Ask::Risk(terms.risk));
    } else if terms.risk >= Risk::High && own_reasons == 0 {
        asks.push(Ask::RaisedRisk(terms.risk));
    }
    asks.extend(balances.shortfall(Overrun::Ask).map(Ask::Overrun));

    let passkeys = terms.passkeys_from.is_some_and(|least| risk >= least);
    let quorum = Quorum { passkeys, ..terms.quorum.clone() };
    let is_approved = quorum.missing(approvals, user) == 0;
    Assessment { refused_by: balances.shortfall(Overrun::Deny), asks, risk, quorum, is_approved }
}

impl Ask<'_> {
    /// The same, as data.
    pub fn reason(&self) -> Reason {
        let text = |text: &str| Some(text.to_owned());
        match *self {
            Self::Value(field, _) => Reason { field: text(field), ..Reason::new(Why::Value) },
            Self::Module(_) | Self::RaisedRisk(_) => Reason::new(Why::Module),
            Self::Unvouched(need) => Reason {
                field: text(&need.field),
                kind: text(&need.kind),
                ..Reason::new(Why::Unvouched)
            },
            Self::Mark(mark) => Reason { mark: text(mark), ..Reason::new(Why::Mark) },
            Self::Wide => Reason::new(Why::Wide),
            Self::Risk(_) => Reason::new(Why::Risk),
            Self::Overrun(shortfall) => {
                Reason { budget: text(shortfall.budget()), ..Reason::new(Why::Overrun) }
            }
        }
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

    /// Its asks as data. Several links in one text are one reason.
    pub fn reasons(&self) -> Vec<Reason> {
        let mut reasons = Vec::from_iter(self.asks.iter().map(Ask::reason));
        reasons.dedup();
        reasons
    }

    /// Whether the task gives a reason to ask that is not among those that people were `shown`.
    pub fn goes_beyond(&self, shown: &[Reason]) -> bool {
        self.reasons().iter().any(|reason| reason.is_from_task() && !shown.contains(reason))
    }
}

/// Completes "a person is needed because ...".
impl fmt::Display for Ask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(_, words) | Self::Module(words) => f.write_str(words),
            Self::Unvouched(_) | Self::Mark(_) => {
                f.write_str(&self.reason().in_words("the user").unwrap_or_default())
            }
            Self::Wide => f.write_str("the tool is wide: it can do what others are denied"),
            Self::Risk(risk) | Self::RaisedRisk(risk) => write!(f, "the call's risk is {risk}"),
            Self::Overrun(shortfall) => shortfall.fmt(f),
        }
    }
}
