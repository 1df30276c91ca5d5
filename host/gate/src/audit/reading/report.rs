//! Which rules ask most, and how people answer them.

use std::collections::{BTreeMap, HashMap};

use oncegate_core::{Code, Event, IntentId, Reason, Record, Time, Verdict, Why};
use serde::Serialize;

use crate::audit::{Source, each_page, parse};
use crate::base::Result;

/// An ask this soon after a like one was approved is one that a grant might have covered.
const GRANT_SECONDS: i64 = 3600;

/// The requests in a part of the log.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AskReport {
    /// How many calls ran.
    pub ran: u64,
    /// How many requests were put to a person.
    pub asked: u64,
    /// Those that ask most come first. A request with several reasons counts for each.
    pub rules: Vec<RuleAsks>,
}

/// One reason for which one tool asks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RuleAsks {
    /// The tool's name.
    pub tool: String,
    /// As in a decision's `asks`. Absent for a record from the first release.
    pub why: Option<Why>,
    /// The field, mark or budget.
    pub about: Option<String>,
    /// How many requests.
    pub asked: u64,
    /// Of those, how many got all their approvals.
    pub approved: u64,
    /// How many were rejected or edited.
    pub rejected: u64,
    /// How many had no other reason, and so would pass without this one.
    pub only_reason: u64,
    /// How many came within an hour after the same user, agent and task had one approved.
    pub repeats: u64,
    /// The median wait for an answer.
    pub median_seconds: Option<i64>,
    /// What would remove these asks.
    pub remedy: String,
}

type Rule = (String, Option<Why>, Option<String>);
/// A rule's number, and the user, agent and task of a request.
type Occasion = (usize, [Option<String>; 3]);

#[derive(Default)]
struct Count {
    report: AskReport,
    numbers: BTreeMap<Rule, usize>,
    waits: HashMap<usize, Vec<i64>>,
    open: HashMap<IntentId, (Time, Vec<Occasion>)>,
    last_approved: HashMap<Occasion, Time>,
}

/// Counts the requests that were filed from `since` on, in the records past `after`. It changes nothing.
pub fn report(source: &dyn Source, after: u64, since: Option<Time>) -> Result<AskReport> {
    let mut count = Count::default();
    each_page(source, after, u64::MAX, |page| {
        for entry in &page {
            let record = parse(entry)?;
            if since.is_none_or(|since| record.ts >= since) {
                count.follow(&record);
            }
        }
        Ok(())
    })?;
    for (number, rule) in count.report.rules.iter_mut().enumerate() {
        let mut waits = count.waits.remove(&number).unwrap_or_default();
        waits.sort_unstable();
        (rule.median_seconds, rule.remedy) = (waits.get(waits.len() / 2).copied(), remedy(rule));
    }
    count.report.rules.sort_by_key(|rule| std::cmp::Reverse(rule.asked));
    Ok(count.report)
}

impl Count {
    fn follow(&mut self, record: &Record) {
        let (Some(id), Some(code)) = (record.intent_id, &record.reason_code) else { return };
        match (record.event, record.decision) {
            (Event::Approve, Some(Verdict::Allow)) | (Event::Reject, _) => self.answer(id, record),
            (Event::Propose | Event::Issue | Event::Authorize, Some(Verdict::Pending))
                if id.time() == record.ts
                    && record.replaces.is_none()
                    && !self.open.contains_key(&id) =>
            {
                self.ask(id, record)
            }
            (Event::Resend, _) => {}
            _ => self.report.ran += u64::from(*code == Code::Ok),
        }
    }

    fn ask(&mut self, id: IntentId, record: &Record) {
        let (personal, tool) = (&record.personal, record.tool.clone().unwrap_or_default());
        let rule = |ask: &Reason| (tool.clone(), Some(ask.why), ask.subject().cloned());
        let mut rules = Vec::from_iter(personal.asks.iter().map(rule));
        rules.sort();
        rules.dedup();
        // The first release recorded no reasons. An erased request counts for no rule.
        let is_unexplained = rules.is_empty() && personal.erased.is_none();
        rules.extend(is_unexplained.then_some((tool, None, None)));
        let who = [
            personal.acting_on_behalf_of.clone(),
            personal.actor.clone(),
            record.task_id.map(|id| id.to_string()),
        ];
        let (is_only, mut occasions) = (rules.len() == 1, Vec::new());
        for rule in rules {
            let number = *self.numbers.entry(rule).or_insert_with_key(|(tool, why, about)| {
                self.report.rules.push(RuleAsks {
                    tool: tool.clone(),
                    why: *why,
                    about: about.clone(),
                    ..RuleAsks::default()
                });
                self.report.rules.len() - 1
            });
            let occasion = (number, who.clone());
            let is_repeat = self
                .last_approved
                .get(&occasion)
                .is_some_and(|at| record.ts < at.plus_seconds(GRANT_SECONDS));
            if let Some(counts) = self.report.rules.get_mut(number) {
                counts.asked += 1;
                counts.only_reason += u64::from(is_only);
                counts.repeats += u64::from(is_repeat);
            }
            occasions.push(occasion);
        }
        self.report.asked += 1;
        self.open.insert(id, (record.ts, occasions));
    }

    fn answer(&mut self, id: IntentId, record: &Record) {
        let Some((asked_at, occasions)) = self.open.remove(&id) else { return };
        for occasion in occasions {
            self.waits
                .entry(occasion.0)
                .or_default()
                .push(record.ts.unix_seconds() - asked_at.unix_seconds());
            match (self.report.rules.get_mut(occasion.0), record.event) {
                (Some(counts), Event::Approve) => {
                    counts.approved += 1;
                    self.last_approved.insert(occasion, record.ts);
                }
                (Some(counts), _) => counts.rejected += 1,
                (None, _) => {}
            }
        }
    }
}

fn remedy(RuleAsks { why, about, rejected, repeats, .. }: &RuleAsks) -> String {
    let about = about.as_deref().unwrap_or_default();
    let mut remedy = match why {
        Some(Why::Risk) => {
            "lower its `risk`, and ask only past `ask_above` or with `ask_unless_vouched`".into()
        }
        Some(Why::Wide) => "give its wide fields narrower types".into(),
        Some(Why::Value) => format!(
            "add the usual values of `{about}` to its `ask_unless` or, if it is a number, raise its `ask_above`"
        ),
        Some(Why::Unvouched) => format!(
            "let the tool that looks up `{about}` vouch for it, or add the usual values to its `ask_unless`"
        ),
        Some(Why::Mark) => {
            format!("end tasks with their conversations, or take `{about}` out of its `ask_after`")
        }
        Some(Why::Rule) => format!("narrow the `when` of the rule `{about}`"),
        Some(Why::Overrun) => format!("raise the limit of the budget `{about}`"),
        _ => "see what `oncegate check --explain` says of such a call".to_owned(),
    };
    if *repeats > 0 && matches!(why, Some(Why::Risk | Why::Wide | Why::Value | Why::Unvouched)) {
        remedy.push_str(&format!(
            "; or approve with a `grant`, which could have covered up to {repeats}"
        ));
    }
    if *rejected > 0 {
        remedy.push_str(&format!("; but people said no to {rejected}"));
    }
    remedy
}
