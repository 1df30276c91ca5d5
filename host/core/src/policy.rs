//! What a policy declares and demands, once the host has checked it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use jiff::ToSpan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ApprovalRule, Decimal, GrantScope, Need, OwnerKey, Quorum, Routes, RuleFinding, TaskRule, Time,
    words,
};

/// The unit of a budget that counts calls.
const CALLS_UNIT: &str = "calls";

words! {
    /// What a tool does.
    Action {
        /// Changes nothing.
        Read = "read",
        /// Changes something.
        Write = "write",
        /// Reaches someone outside.
        Send = "send",
        /// Removes something.
        Delete = "delete",
        /// Runs something.
        Execute = "execute",
    }
}

words! {
    /// How much harm a call can do.
    Risk {
        /// Passes without a person.
        Low = "low",
        /// Passes without a person.
        Medium = "medium",
        /// Needs a person.
        High = "high",
        /// Needs a person.
        Critical = "critical",
    }
}

words! {
    /// What happens to a call that does not fit in a budget.
    Overrun {
        /// It is refused.
        Deny = "deny",
        /// It needs a person.
        Ask = "ask",
    }
}

/// All that a policy declares.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The allowlist, by name.
    pub tools: BTreeMap<String, Tool>,
    /// The budgets that calls may charge, by name.
    pub budgets: BTreeMap<String, Budget>,
    /// By tool, for those that have to do with tasks or targets.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub task_rules: BTreeMap<String, TaskRule>,
    /// By tool, for those that have a quorum of their own or offer a grant.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub approval_rules: BTreeMap<String, ApprovalRule>,
    /// Where its tools stand in HTTP APIs.
    #[serde(skip)]
    pub routes: Routes,
    /// By tool, its [`FieldShape`](crate::FieldShape)s as JSON, which is read only if there are rules.
    #[serde(skip)]
    pub fields: BTreeMap<String, String>,
    /// Whether its module has rules to load as a guard.
    #[serde(skip)]
    pub has_rules: bool,
    /// For the author.
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
}

/// A declared tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    /// The first half of the permission that it needs.
    pub action: Action,
    /// The second half.
    pub resource: String,
    /// The least risk of any call.
    pub risk: Risk,
    /// It takes any command, query, nested tool or URL.
    pub wide: bool,
    /// JSON Pointers to the arguments that are never stored or shown.
    pub secrets: Vec<String>,
    /// Of the upstream's definition when the policy was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition_digest: Option<String>,
    /// The module's own encoding of its rules for this tool.
    #[serde(skip)]
    pub rule: Vec<u8>,
}

impl Tool {
    /// Whether it may run while the gate is frozen.
    pub fn only_reads(&self) -> bool {
        self.action == Action::Read && !self.wide
    }

    /// Whether each of its calls needs a person, whatever the arguments.
    pub fn always_asks(&self) -> bool {
        self.wide || self.risk >= Risk::High
    }

    /// Whether one of `permissions` is its `action:resource`. Either half may be `*`.
    pub fn is_permitted_by(&self, permissions: &[String]) -> bool {
        crate::Permission { action: self.action.as_str(), resource: &self.resource }
            .is_within(permissions)
    }
}

/// A declared budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// Which charges count.
    pub window: Window,
    /// What happens past the limit.
    pub overrun: Overrun,
    /// By unit, for display. Empty where the limit depends on the call.
    #[schemars(with = "BTreeMap<String, String>")]
    pub limits: BTreeMap<String, Decimal>,
}

/// The stretch of time whose charges count against a budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Window {
    /// Since midnight in this time zone.
    Day(String),
    /// Since Monday's midnight in this time zone.
    Week(String),
    /// Since the first of the month in this time zone.
    Month(String),
    /// The last so many seconds.
    Rolling(u32),
    /// All time.
    Lifetime,
}

impl Window {
    /// The first instant that counts at `now`. Fails for an unknown time zone.
    pub fn start(&self, now: Time) -> Result<Time, jiff::Error> {
        let zone = match self {
            Self::Day(zone) | Self::Week(zone) | Self::Month(zone) => {
                jiff::tz::TimeZone::get(zone)?
            }
            Self::Rolling(seconds) => {
                let edge = now.plus_seconds(-i64::from(*seconds));
                return Ok(Time::from_unix_ms(edge.unix_ms().saturating_add(1)));
            }
            Self::Lifetime => return Ok(Time::from_unix_ms(i64::MIN)),
        };
        let today = zone.to_datetime(now.timestamp()).date();
        let first_day = match self {
            Self::Week(_) => today.checked_sub(today.weekday().to_monday_zero_offset().days())?,
            Self::Month(_) => today.first_of_month(),
            _ => today,
        };
        // Where a clock change skips or repeats midnight, this is the day's earliest instant.
        Ok(zone.to_timestamp(first_day.at(0, 0, 0, 0))?.into())
    }
}

/// Completes "82.00 CNY left ...".
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY_SECONDS: u32 = 24 * 3600;
        match self {
            Self::Day(_) => f.write_str("today"),
            Self::Week(_) => f.write_str("this week"),
            Self::Month(_) => f.write_str("this month"),
            Self::Rolling(DAY_SECONDS) => f.write_str("in any 1 day"),
            Self::Rolling(seconds) if seconds % DAY_SECONDS == 0 => {
                write!(f, "in any {} days", seconds / DAY_SECONDS)
            }
            Self::Rolling(seconds) => {
                write!(f, "in any {:#}", jiff::SignedDuration::from_secs((*seconds).into()))
            }
            Self::Lifetime => f.write_str("in all"),
        }
    }
}

/// A problem in a policy's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// What to try.
    pub help: Option<String>,
    /// The text at fault, on character boundaries.
    pub bytes: Option<Range<usize>>,
}

/// The conditions on which one call may run.
#[derive(Clone, Debug)]
pub struct Terms {
    /// The layer of its tool.
    pub layer: String,
    /// At least the tool's.
    pub risk: Risk,
    /// The tool's own.
    pub declared_risk: Risk,
    /// A heading for approvers.
    pub summary: String,
    /// Whether the tool is wide.
    pub wide: bool,
    /// Why the module wants a person, if it does.
    pub module_asks: Option<String>,
    /// The tool lists its targets, and the call names none, so it could run anywhere.
    pub lacks_target: bool,
    /// Each field whose value needs a person, and why.
    pub values: Vec<(String, String)>,
    /// The values that need a person unless they are vouched.
    pub needs: Vec<Need>,
    /// Whether the tool's result may vouch for values.
    pub result_vouches: bool,
    /// The marks that it sets when it is spent.
    pub sets_marks: Vec<String>,
    /// The marks after which it needs a person.
    pub asks_after: Vec<String>,
    /// The rules that ask, and those that refuse once its task has a mark.
    pub rules: Vec<RuleFinding>,
    /// Who must agree when a person is needed.
    pub quorum: Quorum,
    /// From this risk on, they must sign with passkeys.
    pub passkeys_from: Option<Risk>,
    /// How long their approval waits for the call, if the tool says.
    pub approval_waits_seconds: Option<u32>,
    /// The call as a grant sees it, if its tool offers one.
    pub scope: Option<GrantScope>,
    /// One for each counter.
    pub charges: Vec<Charge>,
}

impl Terms {
    /// The marks on which the call's answer depends.
    pub fn marks_read(&self) -> impl Iterator<Item = &String> {
        self.asks_after.iter().chain(self.rules.iter().filter_map(|finding| finding.after.as_ref()))
    }

    /// Whether there are any.
    pub fn reads_marks(&self) -> bool {
        self.marks_read().next().is_some()
    }
}

/// A debit with what the ledger needs to hold it against its budget.
#[derive(Clone, Debug)]
pub struct Charge {
    /// The counter and the amount.
    pub debit: Debit,
    /// The layer of its budget.
    pub layer: String,
    /// The owner in words, unless it may be a secret.
    pub owner: Option<String>,
    /// Before format 3, each spelling of an owner had a counter of its own. These are the keys of the
    /// likely ones, of which the call's own is the first.
    pub spellings: Vec<OwnerKey>,
    /// The most that the counter may reach.
    pub limit: Decimal,
    /// The budget's window.
    pub window: Window,
    /// Where that window starts now.
    pub since: Time,
    /// What happens past the limit.
    pub overrun: Overrun,
}

/// An amount on one counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Debit {
    /// The budget's name.
    pub budget: String,
    /// Whose counter.
    pub owner: OwnerKey,
    /// How much.
    #[schemars(with = "String")]
    pub amount: Decimal,
    /// Of what.
    pub unit: String,
}

impl Charge {
    /// Its debit on each earlier counter of its owner, whose spending still counts.
    pub fn earlier_debits(&self) -> impl Iterator<Item = Debit> {
        let others = self.spellings.iter().filter(|owner| **owner != self.debit.owner);
        others.map(|owner| Debit { owner: *owner, ..self.debit.clone() })
    }
}

impl Debit {
    /// What a call costs, whichever budgets bear it. Being counted is no cost, so that a new rate
    /// limit voids no approval.
    pub fn costs<'d>(debits: impl IntoIterator<Item = &'d Debit>) -> BTreeSet<(&'d str, Decimal)> {
        let priced = debits.into_iter().filter(|debit| debit.unit != CALLS_UNIT);
        priced.map(|debit| (debit.unit.as_str(), debit.amount)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_start_at_local_midnight_across_clock_changes() {
        let zone = String::from;
        for (window, now, start) in [
            (Window::Day(zone("Asia/Shanghai")), "2026-03-02T15:59:59Z", "2026-03-01T16:00:00Z"),
            (Window::Day(zone("Europe/Paris")), "2026-10-25T22:59:59Z", "2026-10-24T22:00:00Z"),
            // Santiago skips this midnight, and Havana has this one twice.
            (Window::Day(zone("America/Santiago")), "2026-09-06T12:00:00Z", "2026-09-06T04:00:00Z"),
            (Window::Day(zone("America/Havana")), "2026-11-01T12:00:00Z", "2026-11-01T04:00:00Z"),
            (Window::Week(zone("Europe/Paris")), "2026-03-29T21:59:59Z", "2026-03-22T23:00:00Z"),
            (Window::Month(zone("UTC")), "2028-02-29T23:59:59Z", "2028-02-01T00:00:00Z"),
            (Window::Rolling(3600), "2026-01-01T01:00:00Z", "2026-01-01T00:00:00.001Z"),
        ] {
            assert_eq!(
                window.start(now.parse().unwrap()).unwrap(),
                start.parse().unwrap(),
                "{now}"
            );
        }
    }
}
