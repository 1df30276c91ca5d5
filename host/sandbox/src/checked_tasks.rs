//! The same checks as in `checked`, for what version 2 of the contract adds.

use oncegate_core::{Manifest, MoneySum, Risk, TaskRule};

use crate::checked::{self, cut, name, require};
use crate::contract::guest;
use crate::{Evaluation, Fault, Need, Stop, Verdict, checked_approvals};

const CONDITIONS_MAX: usize = 1024;
const SPELLINGS_MAX: usize = 16;
const CHECKS_MAX: usize = 2048;
/// The extras of `load`. The value of each is a tool's name.
const LASTING_GRANT: &str = "lasting-grant";
const GRANT_BY_HOST: &str = "grant-by-host";

/// The part of a module's terms that depends on the call's task, or is reported as data.
#[derive(Debug, Default)]
pub struct Conditions {
    /// Each field whose value needs a person, and why.
    pub values: Vec<(String, String)>,
    /// The values that need a person unless they are vouched.
    pub needs: Vec<Need>,
    /// The gate must find each in the manifest.
    pub sets_marks: Vec<String>,
    /// The marks after which a person is needed.
    pub asks_after: Vec<String>,
    /// The money that a grant compares.
    pub sums: Vec<MoneySum>,
    /// The call's values for guards, if they were asked for.
    pub typed: Option<String>,
}

/// One rule that a call met.
#[derive(Debug)]
pub struct Check {
    /// In the module's words.
    pub rule: String,
    /// The argument that it is about.
    pub field: Option<String>,
    /// What came of it.
    pub verdict: Verdict,
    /// Its line in the configuration, from 1.
    pub line: Option<usize>,
}

pub(crate) fn loaded(loaded: guest::Loaded, config: &str) -> Result<Manifest, Fault> {
    extras(&loaded.extras, &[LASTING_GRANT, GRANT_BY_HOST])?;
    let mut manifest = checked::manifest(loaded.manifest, config)?;
    for guest::TaskRule { tool, marks, vouches, targets } in loaded.task_rules {
        let mut rule = TaskRule::default();
        (rule.marks, rule.targets) = (names(marks)?, names(targets)?);
        for source in vouches {
            rule.vouches.insert((name(source.kind)?, source.place));
        }
        require(manifest.tools.contains_key(&tool), "a task rule for a tool that it lacks")?;
        require(manifest.task_rules.insert(tool, rule).is_none(), "two task rules for one tool")?;
    }
    for rule in loaded.approval_rules {
        let is_lasting = loaded
            .extras
            .iter()
            .any(|extra| extra.name == LASTING_GRANT && extra.value == rule.tool);
        checked_approvals::add_rule(&mut manifest, rule, is_lasting)?;
    }
    for extra in loaded.extras.iter().filter(|extra| extra.name == "fields") {
        let described =
            extra.value.rsplit_once('\n').filter(|(tool, _)| manifest.tools.contains_key(*tool));
        require(described.is_some(), "the fields of a tool that it lacks")?;
        manifest.fields.extend(described.map(|(tool, fields)| (tool.into(), fields.into())));
    }
    Ok(manifest)
}

pub(crate) fn outcome(
    outcome: Result<(guest::Terms, guest::Conditions), guest::Objection>,
) -> Result<Evaluation, Stop> {
    let (terms, conditions) = outcome.map_err(objection)?;
    let guest::Conditions { values, mut needs, sets_marks, asks_after, sums, extras: added } =
        conditions;
    extras(&added, &[])?;
    let lengths = [values.len(), needs.len(), sets_marks.len(), asks_after.len(), sums.len()];
    require(
        lengths.iter().all(|length| *length <= CONDITIONS_MAX),
        "over 1024 conditions of a kind",
    )?;
    for need in &mut needs {
        let spellings = need.spellings.len();
        require((1..=SPELLINGS_MAX).contains(&spellings), "a need without 1 to 16 spellings")?;
        need.kind = name(std::mem::take(&mut need.kind))?;
        need.field = format!("{:.256}", need.field);
    }
    let value = |ask: guest::ValueAsk| (format!("{:.256}", ask.field), cut(ask.message));
    let conditions = Conditions {
        values: values.into_iter().map(value).collect(),
        needs,
        sets_marks: names(sets_marks)?,
        typed: added.into_iter().find(|extra| extra.name == "typed").map(|extra| extra.value),
        asks_after: names(asks_after)?,
        sums: sums.into_iter().map(checked_approvals::sum).collect::<Result<_, _>>()?,
    };
    let mut evaluation = checked::terms(terms)?;
    if !conditions.values.is_empty() {
        evaluation.risk = evaluation.risk.max(Risk::High);
    }
    Ok(Evaluation { conditions, ..evaluation })
}

pub(crate) fn checks(checks: Vec<guest::Check>, config: &str) -> Vec<Check> {
    let line_ends = Vec::from_iter(config.match_indices('\n').map(|(index, _)| index));
    let line = |start: u32| 1 + line_ends.partition_point(|end| *end < start as usize);
    let checked = checks.into_iter().take(CHECKS_MAX).map(|check| Check {
        rule: format!("{:.256}", check.rule),
        field: check.field.map(|field| format!("{field:.256}")),
        verdict: check.verdict,
        line: check.bytes.map(|(start, _)| line(start)),
    });
    checked.collect()
}

fn objection(objection: guest::Objection) -> Stop {
    let mut stop = checked::refusal(objection.refusal);
    if let Stop::Refused(decision) = &mut stop {
        (decision.rule, decision.entry) = (objection.rule.map(cut), objection.entry.map(cut));
    }
    stop
}

fn extras(extras: &[guest::Extra], known: &[&str]) -> Result<(), Fault> {
    match extras.iter().find(|extra| extra.required && !known.contains(&extra.name.as_str())) {
        None => Ok(()),
        Some(extra) => Err(Fault::Module(format!(
            "the module requires `{:.64}`, which this gate does not know; upgrade the gate",
            extra.name
        ))),
    }
}

fn names<Names: FromIterator<String>>(names: Vec<String>) -> Result<Names, Fault> {
    names.into_iter().map(name).collect()
}
