//! `report`.

mod frequent;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use oncegate::Time;
use oncegate::audit::{self, AskReport, Export, Source};
use oncegate_api::Connection;
use serde::Serialize;

use crate::options::{GlobalOptions, time};
use crate::output::{Output, Status, table, text};
use frequent::Frequent;

#[derive(Args)]
pub(crate) struct Report {
    /// Count only from this time on, such as 30d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Read this export instead of a gate
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
}

pub(crate) fn run(
    options: &GlobalOptions,
    Report { since, export }: &Report,
    out: Output,
) -> Result<Status> {
    let report = match export {
        Some(folder) => Whole::read(&Export::open(folder)?, *since, None)?,
        None => {
            let gate = options.connect()?;
            Whole::read(&gate, *since, Some(&gate))?
        }
    };
    out.show(&report, || [describe(&report.rules), report.frequent.describe()].concat())
}

#[derive(Serialize)]
struct Whole {
    #[serde(flatten)]
    rules: AskReport,
    #[serde(flatten)]
    frequent: Frequent,
}

impl Whole {
    fn read(log: &dyn Source, since: Option<Time>, gate: Option<&Connection>) -> Result<Self> {
        Ok(Self {
            rules: audit::report(log, 0, since)?,
            frequent: Frequent::read(log, since, gate)?,
        })
    }
}

fn describe(AskReport { ran, asked, rules, .. }: &AskReport) -> Vec<String> {
    let mut lines = vec![format!("{ran} calls ran, and {asked} asked a person")];
    let why = |rule: &audit::RuleAsks| {
        Vec::from_iter([text(&rule.why), rule.about.clone()].into_iter().flatten()).join(" ")
    };
    let rows = rules.iter().map(|rule| {
        let [asked, only, yes, no] = [rule.asked, rule.only_reason, rule.approved, rule.rejected]
            .map(|count| count.to_string());
        [
            rule.tool.clone(),
            why(rule),
            asked,
            only,
            yes,
            no,
            rule.median_seconds.map(|seconds| format!("{seconds} s")).unwrap_or_default(),
        ]
    });
    if !rules.is_empty() {
        lines.extend(table(
            [["TOOL", "WHY", "ASKED", "FOR THIS ALONE", "YES", "NO", "MEDIAN WAIT"]
                .map(Into::into)]
            .into_iter()
            .chain(rows),
        ));
        lines.push("to ask less, try one of these with `oncegate policy backtest`:".into());
        lines.extend(rules.iter().map(|rule| format!("  {}: {}", rule.tool, rule.remedy)));
    }
    lines
}
