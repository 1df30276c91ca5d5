//! The demo is the shipped examples' own fixtures, decided live and told step by step.

use anyhow::Result;
use oncegate::fixture::{self, FileResult};
use oncegate::{Checker, Settings};
use serde_json::json;

use crate::output::{Output, Status};

/// A title, a policy and its fixtures.
const EXAMPLES: [[&str; 3]; 4] = [
    [
        "The refund desk: at most 50 CNY a refund and 100 a day, each approved by the user",
        include_str!("../../assets/recipes/refunds/policy.toml"),
        include_str!("../../assets/recipes/refunds/policy.test.toml"),
    ],
    [
        "The office assistant: permissions first, then risk, then a person",
        include_str!("../../assets/recipes/office/policy.toml"),
        include_str!("../../assets/recipes/office/policy.test.toml"),
    ],
    [
        "The bank's assistant: the user's own payee passes, and an injected one asks",
        include_str!("../../assets/recipes/banking/policy.toml"),
        include_str!("../../assets/recipes/banking/injection.test.toml"),
    ],
    [
        "The payment API: the gate holds its key, and each request of the SDK is a call",
        include_str!("../../assets/recipes/payments/policy.toml"),
        include_str!("../../assets/recipes/payments/policy.test.toml"),
    ],
];

pub(crate) fn run(out: Output) -> Result<Status> {
    let (checker, folder) = (Checker::new(&Settings::from_environment()?)?, tempfile::tempdir()?);
    let mut told = Vec::new();
    for [title, policy, fixtures] in EXAMPLES {
        let file = folder.path().join("policy.test.toml");
        std::fs::write(folder.path().join("policy.toml"), policy)?;
        std::fs::write(&file, fixtures)?;
        told.push((title, fixture::run(&file, &fixture::Options::default(), &checker)?));
    }
    let passed = told.iter().flat_map(|(_, file)| &file.scenarios).all(|scenario| scenario.passed);
    let examples =
        told.iter().map(|(title, file)| json!({"title": title, "scenarios": file.scenarios}));
    out.show(&json!({"ok": passed, "examples": examples.collect::<Vec<_>>()}), || {
        let next = "Make a gate of your own with `oncegate init`.".into();
        told.iter().flat_map(|(title, file)| tell(title, file)).chain([next]).collect()
    })?;
    Ok(Status::passed(passed))
}

fn tell(title: &str, file: &FileResult) -> Vec<String> {
    let mut lines = vec![title.into(), "=".repeat(title.len()), String::new()];
    for scenario in &file.scenarios {
        lines.push(scenario.name.clone());
        for step in &scenario.steps {
            lines.push(format!("  {}", step.action));
            lines.extend(step.answer.lines().map(|answer| format!("    -> {answer}")));
            lines.extend(
                step.differences
                    .iter()
                    .map(|d| format!("    !! expected {} {}", d.key, d.expected)),
            );
        }
        lines.push(String::new());
    }
    lines
}
