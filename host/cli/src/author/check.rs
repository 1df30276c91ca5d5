use anyhow::Result;
use clap::Args;
use oncegate::{Checker, Error, Settings};
use serde_json::json;

use crate::options::{Files, OtherLayers};
use crate::output::{Output, Status, count};

#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    others: OtherLayers,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub(super) fn run(check: &Check, settings: &Settings, out: Output) -> Result<Status> {
    let source = check.files.read(&settings.limits)?;
    let layers = check.others.beside(&source, &settings.limits)?;
    let own = layers.first().map_or("", |own| own.layer());
    let (policy, report) = match Checker::new(settings)?.load_layers(&layers) {
        Ok(policy) => (Some(policy.clone()), policy.warnings_of(own)),
        Err(Error::Rejected(report)) => (None, *report),
        Err(error) => return Err(error.into()),
    };
    let ok = policy.is_some() && (!check.strict || report.problems.is_empty());
    let verdict = match &policy {
        None if layers.len() > 1 => format!(
            "does not load beside the other layers: {}",
            count(report.problems.len(), "error")
        ),
        None => format!("does not load: {}", count(report.problems.len(), "error")),
        Some(policy) => format!(
            "loads as {:.12}: {}, {}, {}",
            source.version(),
            count(policy.manifest.tools.len(), "tool"),
            count(policy.manifest.budgets.len(), "budget"),
            count(report.problems.len(), "warning"),
        ),
    };
    let mut result = json!({"ok": ok, "problems": report.problems});
    if let (Some(_), Some(result)) = (policy, result.as_object_mut()) {
        result.insert("policy_version".into(), json!(source.version()));
    }
    out.show(&result, || {
        let problems = report.to_string();
        let gap = (!problems.is_empty()).then_some("");
        let lines = problems.lines().chain(gap).map(Into::into);
        lines.chain([format!("{} {verdict}", check.files.file.display())]).collect()
    })?;
    Ok(Status::passed(ok))
}
