//! `report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use oncegate::Time;
use oncegate::audit::{self, AskReport, Export};

use crate::options::{GlobalOptions, time};
use crate::output::{Output, Status, table, text};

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
        Some(folder) => audit::report(&Export::open(folder)?, 0, *since)?,
        None => audit::report(&options.connect()?, 0, *since)?,
    };
    out.show(&report, || describe(&report))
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
