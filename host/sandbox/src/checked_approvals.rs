//! The same checks as in `checked`, for what a module says about grants and for approvers.

use oncegate_core::{ApprovalRule, Decimal, GrantOffer, GrantTerms, Manifest, MoneySum, Risk};

use crate::Fault;
use crate::checked::{self, decimal, name, require};
use crate::contract::guest;

const SECONDS_MAX: u32 = 30 * 86_400;
const SAME_MAX: usize = 1024;
const LABELS_MAX: usize = 2048;

/// How to show one argument, or a part of one, to an approver.
#[derive(Debug)]
#[non_exhaustive]
pub struct Label {
    /// Such as `items[0].price`.
    pub field: String,
    /// It says where the effect goes.
    pub is_destination: bool,
    /// An amount and its unit, if it is money.
    pub money: Option<(Decimal, String)>,
}

pub(crate) fn add_rule(
    manifest: &mut Manifest,
    said: guest::ApprovalRule,
    is_lasting: bool,
) -> Result<(), Fault> {
    let risk = manifest.tools.get(&said.tool).map(|tool| tool.risk);
    require(risk.is_some(), "an approval rule for a tool that it lacks")?;
    let mut rule = ApprovalRule::default();
    rule.quorum = said.quorum.map(checked::quorum).transpose()?;
    let is_bounded = said.waits.is_none_or(|seconds| (1..=SECONDS_MAX).contains(&seconds));
    require(is_bounded, "an approval that waits no time, or over 30 days")?;
    rule.waits_seconds = said.waits;
    if let Some(guest::GrantOffer { same, seconds, calls }) = said.grant {
        require(risk != Some(Risk::Critical), "a grant for a critical tool")?;
        let is_bounded =
            (1..=SECONDS_MAX).contains(&seconds) && calls > 0 && same.len() <= SAME_MAX;
        require(
            is_bounded,
            "a grant of no calls, of no time, of over 30 days or with over 1024 fields",
        )?;
        let same = same.into_iter().map(name).collect::<Result<_, _>>()?;
        let mut offer = GrantOffer::new(same, GrantTerms::new(seconds, calls));
        offer.lasting = is_lasting;
        rule.grant = Some(offer);
    }
    require(
        manifest.approval_rules.insert(said.tool, rule).is_none(),
        "two approval rules for one tool",
    )
}

pub(crate) fn sum(sum: guest::Sum) -> Result<MoneySum, Fault> {
    let amount = sum.amount.map(|amount| decimal(amount.steps, amount.scale)).transpose()?;
    require(sum.unit.len() <= 256, "a unit of over 256 bytes")?;
    Ok(MoneySum { field: name(sum.field)?, unit: sum.unit, amount })
}

pub(crate) fn labels(labels: Vec<guest::Label>) -> Result<Vec<Label>, Fault> {
    let money = |amount: guest::Amount| {
        Ok::<_, Fault>((decimal(amount.steps, amount.scale)?, name(amount.unit)?))
    };
    let label = |guest::Label { field, is_destination, money: amount }| {
        Ok(Label { field, is_destination, money: amount.map(money).transpose()? })
    };
    labels.into_iter().take(LABELS_MAX).map(label).collect()
}
