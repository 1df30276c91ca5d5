use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use oncegate::view::PolicyDetails;
use oncegate::{Checker, PolicySource};
use oncegate_api as api;

use crate::options::{GlobalOptions, is_version};
use crate::output::{Output, Status, details, table};

#[derive(Args)]
pub(crate) struct Inspect {
    /// A configuration file, or a stored version or the start of one; by default the active policy
    #[arg(value_name = "FILE|VERSION")]
    policy: Option<String>,
    /// With a file, a component to use instead of the built-in module
    #[arg(long, value_name = "FILE", requires = "policy")]
    module: Option<PathBuf>,
}

pub(super) fn run(options: &GlobalOptions, inspect: &Inspect, out: Output) -> Result<Status> {
    let settings = &options.author_settings()?;
    let policy = match inspect.policy.as_deref() {
        Some(file) if !is_version(file) => {
            let source =
                PolicySource::read(Path::new(file), inspect.module.as_deref(), &settings.limits)?;
            Checker::new(settings)?.load(&source)?.details()
        }
        version => options
            .connect()?
            .send::<api::GetPolicy>(version.unwrap_or("active"), api::wire::Nothing {})?,
    };
    out.show(&policy, || describe(&policy))
}

fn describe(policy: &PolicyDetails) -> Vec<String> {
    let digests = details([
        ("module", Some(policy.module_digest.to_string())),
        ("configuration", Some(policy.config_digest.to_string())),
        ("contract", Some(policy.contract.clone())),
    ]);
    let tools = policy.tools.iter().map(|(name, tool)| {
        let secrets = tool.secrets.iter().map(|pointer| format!("secret {pointer}"));
        let layer = policy.tool_layers.get(name).map(|layer| format!("layer {layer}"));
        let notes: Vec<_> =
            layer.into_iter().chain(tool.wide.then(|| "wide".into())).chain(secrets).collect();
        let permission = format!("{}:{}", tool.action, tool.resource);
        [name.clone(), permission, tool.risk.to_string(), notes.join(", ")]
    });
    let budgets = policy.budgets.iter().map(|(name, budget)| {
        let limits: Vec<_> = budget.limits.iter().map(|(unit, n)| format!("{n} {unit}")).collect();
        [
            name.clone(),
            format!("{} {}", limits.join(", "), budget.window),
            budget.overrun.to_string(),
        ]
    });
    let tools = [["TOOL", "PERMISSION", "RISK", ""].map(Into::into)].into_iter().chain(tools);
    let budgets = [["BUDGET", "LIMIT", "OVERRUN"].map(Into::into)].into_iter().chain(budgets);
    let heading = vec![format!("policy {}", policy.policy_version)];
    [[heading, digests].concat(), table(tools), table(budgets)].join(&String::new())
}
