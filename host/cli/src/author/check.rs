use anyhow::Result;
use clap::Args;
use oncegate::{Checker, Error, Settings};
use serde_json::json;

use crate::options::Files;
use crate::output::{Output, Status, count};

#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    files: Files,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub(super) fn run(check: &Check, settings: &Settings, out: Output) -> Result<Status> {
    let source = check.files.read(&settings.limits)?;
    let (policy, report) = match Checker::new(settings)?.load(&source) {
        Ok(policy) => (Some(policy.clone()), policy.warnings.clone()),
        Err(Error::Rejected(report)) => (None, *report),
        Err(error) => return Err(error.into()),
    };
    let ok = policy.is_some() && (!check.strict || report.problems.is_empty());
    let verdict = match &policy {
        None => format!("does not load: {}", count(report.problems.len(), "error")),
        Some(policy) => format!(
            "loads as {:.12}: {}, {}, {}",
            policy.version,
            count(policy.manifest.tools.len(), "tool"),
            count(policy.manifest.budgets.len(), "budget"),
            count(policy.manifest.warnings.len(), "warning"),
        ),
    };
    let mut result = json!({"ok": ok, "problems": report.problems});
    if let (Some(policy), Some(result)) = (policy, result.as_object_mut()) {
        result.insert("policy_version".into(), json!(policy.version));
    }
    out.show(&result, || {
        let problems = report.to_string();
        let gap = (!problems.is_empty()).then_some("");
        let lines = problems.lines().chain(gap).map(Into::into);
        lines.chain([format!("{} {verdict}", check.files.file.display())]).collect()
    })?;
    Ok(Status::passed(ok))
}
