//! Does this call need a person, and why? Propose, spend, replay and backtest all ask [`assess`].

use std::fmt;

use crate::reason::SPELT_OUT_MAX;
use crate::{
    Approval, Balances, Code, Decision, Grant, GrantOffer, IntentId, Need, Overrun, Quorum, Reason,
    Risk, RuleEffect, RuleFinding, Shortfall, TaskFacts, Terms, Why,
};

const NO_TARGET: &str = "the call names no target, and the policy allows its tool only on some";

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
    /// A rule holds.
    Rule(&'t RuleFinding),
    /// The tool can do what others are denied.
    Wide,
    /// The tool's declared risk is high or critical.
    Risk(Risk),
    /// The module has raised the call's risk this far, and given no reason.
    RaisedRisk(Risk),
    /// It does not fit a budget that asks instead of refusing.
    Overrun(Shortfall<'t>),
}

/// What refuses a call, whoever agrees.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle<'t> {
    /// A rule whose mark the task has.
    Rule(&'t RuleFinding),
    /// A budget with no room.
    Budget(Shortfall<'t>),
}

impl Obstacle<'_> {
    /// The answer to the call.
    pub fn refusal(&self) -> Decision {
        match self {
            Self::Rule(finding) => {
                let mut decision = Decision::new(Code::ValueNotAllowed, &finding.reason);
                decision.rule = Some(finding.rule.clone());
                decision.entry.clone_from(&finding.after);
                decision.layer = Some(finding.layer.clone());
                decision
            }
            Self::Budget(shortfall) => {
                let mut decision = Decision::new(shortfall.code(), shortfall.to_string());
                decision.rule = Some("budgets".into());
                decision.entry = Some(shortfall.budget().into());
                decision.layer = Some(shortfall.layer().into());
                decision
            }
        }
    }
}

/// What people have agreed to that may bear on one call.
#[derive(Clone, Copy)]
pub struct Agreed<'a> {
    /// The call's user.
    pub user: &'a str,
    /// The call's own approvals.
    pub approvals: &'a [Approval],
    /// The budgets that its approvers were shown that it would overrun. `None` for an approval that
    /// is given at this very moment.
    pub overruns: Option<&'a [String]>,
    /// Grants that have not ended.
    pub grants: &'a [Grant],
}

/// What stands between a call and its allow.
#[derive(Debug)]
pub struct Assessment<'t> {
    /// What refuses the call, whoever agrees.
    pub refused_by: Option<Obstacle<'t>>,
    /// Every reason to ask, the most telling first.
    pub asks: Vec<Ask<'t>>,
    /// That of the terms, or `high` if the task gives a reason to ask.
    pub risk: Risk,
    /// Who must agree to a call of that risk.
    pub quorum: Quorum,
    /// Whether they already have.
    pub is_approved: bool,
    /// A budget that it overruns, though its approvers were not shown that.
    pub unseen_overrun: Option<Shortfall<'t>>,
    /// The grant that answers for every ask, where the call has too few approvals of its own.
    pub grant_id: Option<IntentId>,
}

/// Holds a call against its task's facts, its budgets and what people have agreed to.
pub fn assess<'t>(
    terms: &'t Terms,
    facts: &TaskFacts,
    balances: &Balances<'t>,
    Agreed { user, approvals, overruns, grants }: Agreed<'_>,
) -> Assessment<'t> {
    let mut asks = Vec::from_iter(terms.values.iter().map(|(field, why)| Ask::Value(field, why)));
    asks.extend(terms.module_asks.as_deref().map(Ask::Module));
    if terms.lacks_target {
        asks.push(Ask::Module(NO_TARGET));
    }
    let own_reasons = asks.len();
    for (index, need) in terms.needs.iter().enumerate() {
        if facts.voucher(index).is_none() {
            asks.push(Ask::Unvouched(need));
        }
    }
    for mark in terms.asks_after.iter().filter(|mark| !facts.unset_marks.contains(mark)) {
        asks.push(Ask::Mark(mark));
    }
    let is_in_force = |finding: &&RuleFinding| {
        finding.after.as_ref().is_none_or(|mark| !facts.unset_marks.contains(mark))
    };
    let (refusing, asking): (Vec<_>, Vec<_>) = terms
        .rules
        .iter()
        .filter(is_in_force)
        .partition(|finding| matches!(finding.effect, RuleEffect::Refuse));
    asks.extend(asking.into_iter().map(Ask::Rule));
    let risk = if asks.len() > own_reasons { terms.risk.max(Risk::High) } else { terms.risk };

    if terms.wide {
        asks.push(Ask::Wide);
    }
    if terms.declared_risk >= Risk::High {
        asks.push(Ask::Risk(terms.risk));
    } else if terms.risk >= Risk::High && own_reasons == 0 {
        asks.push(Ask::RaisedRisk(terms.risk));
    }
    let over = balances.shortfalls(Overrun::Ask);
    asks.extend(over.iter().copied().map(Ask::Overrun));
    let was_shown = |over: &Shortfall<'_>| {
        overruns.is_none_or(|shown| shown.iter().any(|budget| budget == over.budget()))
    };
    let unseen_overrun = over.into_iter().find(|over| !was_shown(over));

    let passkeys = terms.passkeys_from.is_some_and(|least| risk >= least);
    let quorum = Quorum { passkeys, ..quorum_for(&asks, &terms.quorum) };
    let is_approved = quorum.missing(approvals, user) == 0;

    let mut grant_id = None;
    if let Some(scope) = &terms.scope
        && !is_approved
        && !asks.is_empty()
        && risk < Risk::Critical
        && asks.iter().all(|ask| ask.is_answered_by(&scope.offer))
    {
        let covers =
            |grant: &&Grant| grant.reaches(scope) && quorum.missing(&grant.approvals, user) == 0;
        grant_id = grants.iter().find(covers).map(|grant| grant.id);
    }
    let over_budget = || balances.shortfalls(Overrun::Deny).first().copied().map(Obstacle::Budget);
    let refused_by = refusing.first().copied().map(Obstacle::Rule).or_else(over_budget);
    Assessment { refused_by, asks, risk, quorum, is_approved, unseen_overrun, grant_id }
}

/// Each rule that names a quorum brings it. The tool's `own` answers all other asks, and takes a person
/// of its own only if it says more than "anyone".
fn quorum_for(asks: &[Ask<'_>], own: &Quorum) -> Quorum {
    let named = |ask: &Ask<'_>| match ask {
        Ask::Rule(RuleFinding { effect: RuleEffect::Ask(quorum), .. }) => quorum.clone(),
        _ => None,
    };
    let mut parts = Vec::from_iter(asks.iter().filter_map(named));
    if parts.is_empty() || parts.len() < asks.len() && !own.is_anyone() {
        parts.insert(0, own.clone());
    }
    let first = parts.remove(0);
    Quorum { also: parts, ..first }
}

impl Ask<'_> {
    fn is_answered_by(&self, offer: &GrantOffer) -> bool {
        match self {
            Self::Risk(_) | Self::Wide => true,
            Self::Value(field, _) => offer.keeps(field),
            Self::Unvouched(need) => offer.keeps(&need.field),
            Self::Module(_)
            | Self::RaisedRisk(_)
            | Self::Mark(_)
            | Self::Rule(_)
            | Self::Overrun(_) => false,
        }
    }

    /// The same, as data.
    pub fn reason(&self) -> Reason {
        let text = |text: &str| Some(text.to_owned());
        match *self {
            Self::Value(field, words) => {
                Reason { field: text(field), message: text(words), ..Reason::new(Why::Value) }
            }
            Self::Module(words) => Reason { message: text(words), ..Reason::new(Why::Module) },
            Self::RaisedRisk(_) => Reason::new(Why::Module),
            Self::Unvouched(need) => Reason {
                field: text(&need.field),
                kind: text(&need.kind),
                ..Reason::new(Why::Unvouched)
            },
            Self::Mark(mark) => Reason { mark: text(mark), ..Reason::new(Why::Mark) },
            Self::Rule(RuleFinding { layer, rule, reason, .. }) => Reason {
                rule: text(rule),
                layer: text(layer),
                message: text(reason),
                ..Reason::new(Why::Rule)
            },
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
        match (self.grant_id, self.is_approved) {
            (Some(_), _) => None,
            (None, true) => self.unseen_overrun.map(Ask::Overrun),
            (None, false) => self.asks.first().copied(),
        }
    }

    /// The layer that wants a person: that of the first rule that asks, or else of the first reason.
    pub fn asking_layer(&self, terms: &'t Terms) -> Option<&'t str> {
        let rule = self.asks.iter().find(|ask| matches!(ask, Ask::Rule(_)));
        self.waits_for().map(|first| match rule.unwrap_or(&first) {
            Ask::Rule(finding) => &finding.layer,
            Ask::Overrun(shortfall) => shortfall.layer(),
            _ => &terms.layer,
        })
    }

    /// Whether it would need a person even if every budget had room.
    pub fn waits_whatever_the_budgets(&self) -> bool {
        self.waits_for().is_some_and(|ask| !matches!(ask, Ask::Overrun(_)))
    }

    /// Its asks as data. Several links in one text are one reason.
    pub fn reasons(&self) -> Vec<Reason> {
        let mut reasons = Vec::from_iter(self.asks.iter().map(Ask::reason));
        reasons.dedup();
        // Their words are stored, and nobody is shown more.
        for reason in
            reasons.iter_mut().filter(|reason| reason.why == Why::Value).skip(SPELT_OUT_MAX)
        {
            reason.message = None;
        }
        reasons
    }

    /// The budgets that it overruns.
    pub fn overruns(&self) -> Vec<String> {
        self.asks
            .iter()
            .filter(|ask| matches!(ask, Ask::Overrun(_)))
            .filter_map(|ask| ask.reason().budget)
            .collect()
    }

    /// Whether the task or a rule gives a reason to ask that is not among those that people were `shown`.
    pub fn goes_beyond(&self, shown: &[Reason]) -> bool {
        self.reasons().iter().any(|reason| {
            (reason.is_from_task() || reason.why == Why::Rule) && !shown.contains(reason)
        })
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
            Self::Rule(finding) => f.write_str(&finding.reason),
            Self::Wide => f.write_str("the tool is wide: it can do what others are denied"),
            Self::Risk(risk) | Self::RaisedRisk(risk) => write!(f, "the call's risk is {risk}"),
            Self::Overrun(shortfall) => shortfall.fmt(f),
        }
    }
}
