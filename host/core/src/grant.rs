//! A grant: people's approval of one call, and of a few later calls like it.

use std::collections::BTreeSet;

use oncegate_json::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::DEPTH_MAX;
use crate::{Approval, Decimal, Digest, IntentId, JsonText, Quorum, TaskId, Time};

/// What follows an argument's name in `same`, to keep only the hosts of its URLs.
const HOST: &str = ".host";

/// What one tool has to do with the people who approve it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalRule {
    /// Who must usually agree, unless any one approver will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Quorum>,
    /// The most that they may grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantOffer>,
    /// How long an approval waits for its call, if not as long as the gate's settings say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_seconds: Option<u32>,
}

/// The most that a policy lets people grant for one tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantOffer {
    /// The arguments that must keep their values. `NAME.host` keeps only the host of each URL in one.
    pub same: Vec<String>,
    /// How long, and for how many calls.
    #[serde(flatten)]
    pub most: GrantTerms,
    /// The grant is tied to no task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lasting: bool,
}

/// How far a grant reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantTerms {
    /// From the last approval that the call needed.
    pub seconds: u32,
    /// The later calls; the approved one does not count.
    pub calls: u32,
}

/// The grant that an approver wants to give. What is left out is the most that the policy offers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GrantRequest {
    /// How long it lasts.
    pub seconds: Option<u32>,
    /// How many later calls it covers.
    pub calls: Option<u32>,
}

/// One call, as a grant sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantScope {
    /// A keyed hash of the user, agent, target, tool, its rule, the values in `offer.same` and, unless
    /// the offer is lasting, the task.
    pub key: Digest,
    /// What the policy allows.
    pub offer: GrantOffer,
    /// The call's money.
    pub sums: Vec<MoneySum>,
}

/// All that one money field carries in one unit.
#[derive(Clone, Debug, PartialEq)]
pub struct MoneySum {
    /// In the module's own words.
    pub field: String,
    /// Such as `EUR`.
    pub unit: String,
    /// `None` is above any amount, since to many tools no amount means all of it.
    pub amount: Option<Decimal>,
}

/// A grant that has been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// That of the intent with which it was given.
    pub id: IntentId,
    /// The approved call.
    pub scope: GrantScope,
    /// On whose behalf.
    pub user: String,
    /// For which agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// Where its calls run, if they say.
    pub target: Option<String>,
    /// The task that it ends with.
    pub task: Option<TaskId>,
    /// The approved call's heading.
    pub summary: String,
    /// For people to read, the start of each value that it keeps, with secrets masked.
    pub values: Vec<String>,
    /// Its givers.
    pub approvals: Vec<Approval>,
    /// The narrowest that any of them gave.
    pub terms: GrantTerms,
    /// When it was given.
    pub began_at: Time,
    /// The audit record with which it was.
    pub began_with: u64,
    /// How many later calls have been spent under it.
    pub used: u32,
}

impl GrantTerms {
    /// For so long, and so many later calls.
    pub fn new(seconds: u32, calls: u32) -> Self {
        Self { seconds, calls }
    }

    /// How long it lasts, such as `8 hours`.
    pub fn life_in_words(self) -> String {
        let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
        let fits = |(size, _): &(u32, &str)| self.seconds.is_multiple_of(*size);
        let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "second"));
        let count = self.seconds / size;
        format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
    }

    /// What both allow.
    #[must_use]
    pub fn narrowest(self, other: Self) -> Self {
        Self::new(self.seconds.min(other.seconds), self.calls.min(other.calls))
    }
}

impl GrantRequest {
    /// At most so long, and so many later calls.
    pub fn new(seconds: Option<u32>, calls: Option<u32>) -> Self {
        Self { seconds, calls }
    }
}

impl GrantOffer {
    /// An offer of at most these terms.
    pub fn new(same: Vec<String>, most: GrantTerms) -> Self {
        Self { same, most, lasting: false }
    }

    /// The terms that `request` comes to, or why it cannot be given.
    pub fn accept(&self, request: GrantRequest) -> Result<GrantTerms, String> {
        let GrantTerms { seconds, calls } = self.most;
        let terms =
            GrantTerms::new(request.seconds.unwrap_or(seconds), request.calls.unwrap_or(calls));
        if terms.seconds == 0 || terms.calls == 0 {
            return Err("a grant is for at least one second and one call".into());
        }
        if terms.narrowest(self.most) != terms {
            return Err(format!(
                "the policy offers a grant of at most {seconds} seconds and {calls} calls"
            ));
        }
        Ok(terms)
    }

    /// Whether `field`, such as `to[0]`, is in an argument that must keep its value.
    pub fn keeps(&self, field: &str) -> bool {
        let hosts = self.same.iter().filter_map(|entry| entry.strip_suffix(HOST));
        let names = self.same.iter().map(String::as_str).chain(hosts);
        let mut rests = names.filter_map(|name| field.strip_prefix(name));
        rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// For each entry of `same`, the text that later calls must share with the one that has `arguments`.
    #[doc(hidden)]
    pub fn kept_values(&self, arguments: &JsonText) -> Option<Vec<String>> {
        let arguments = oncegate_json::parse_in_order(arguments.as_str(), DEPTH_MAX).ok()?;
        let kept = self.same.iter().map(|entry| {
            // No JSON text is empty, so an absent value is like no other.
            let own = arguments.get(entry).map(Value::to_text).unwrap_or_default();
            // An argument that is itself named `url.host` must not set `url` free.
            match entry.strip_suffix(HOST).and_then(|name| arguments.get(name)) {
                Some(urls) if own.is_empty() => hosts(urls),
                Some(urls) => format!("{own} and {}", hosts(urls)),
                None => own,
            }
        });
        Some(kept.collect())
    }

    /// The task to which a grant is tied, if it is given with a call in `task`.
    pub fn task_of_grant(&self, task: Option<TaskId>) -> Option<TaskId> {
        task.filter(|_| !self.lasting)
    }
}

/// Another port is another service, so it counts as another host. What has no host is kept whole,
/// between characters that no host has.
fn hosts(urls: &Value<'_>) -> String {
    let host = |value: &Value<'_>| {
        let url = url::Url::parse(value.as_str()?).ok()?;
        // Plain HTTP is on another port than HTTPS.
        let port = if url.scheme() == "https" { url.port() } else { url.port_or_known_default() };
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{}{port}", url.host_str()?))
    };
    let hosts: Option<BTreeSet<_>> = match urls {
        Value::List(items) if !items.is_empty() => items.iter().map(host).collect(),
        _ => host(urls).map(|only| [only].into()),
    };
    hosts.map_or_else(|| format!("<{}>", urls.to_text()), |hosts| Vec::from_iter(hosts).join(", "))
}

impl Grant {
    /// When its time is up.
    pub fn deadline(&self) -> Time {
        self.began_at.plus_seconds(self.terms.seconds)
    }

    /// Whether it has a call left, and `call` is like the approved one and carries no more money.
    pub(crate) fn reaches(&self, call: &GrantScope) -> bool {
        let is_within = |sum: &MoneySum| {
            let mut approved =
                self.scope.sums.iter().filter(|own| own.field == sum.field && own.unit == sum.unit);
            approved.any(|own| {
                own.amount.is_none_or(|most| sum.amount.is_some_and(|amount| amount <= most))
            })
        };
        self.used < self.terms.calls
            && self.scope.key == call.key
            && call.sums.iter().all(is_within)
    }
}
