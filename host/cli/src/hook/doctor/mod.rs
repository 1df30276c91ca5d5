//! `doctor`: whether the coding agents that start in this folder are behind a gate.

mod clients;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use oncegate::settings::WebhookEvent;
use oncegate_api::{self as api, wire::Nothing};
use oncegate_guest::field::shell::commands;
use oncegate_hook::Client;
use serde::Serialize;
use serde_json::json;

use super::install::doubt_about_program;
use crate::options::GlobalOptions;
use crate::output::{Output, Status};
use crate::user_gate;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Default, Serialize)]
struct Report {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    level: Level,
    message: String,
}

pub(crate) fn run(options: &GlobalOptions, out: Output) -> Result<Status> {
    let options = &user_gate::find(options)?;
    let here = std::env::current_dir()?;
    let project = oncegate_hook::project_of(&here);
    let mut folders = Vec::from_iter([here].into_iter().chain(project.clone()));
    folders.dedup();
    let mut report = Report::default();
    let mut gates = Vec::new();
    for &client in Client::value_variants() {
        match check_client(client, &folders, options, &mut report) {
            Ok(gate) => gates.extend(gate),
            Err(error) => report.add(Level::Problem, format!("{}: {error:#}", client.name())),
        }
    }
    if report.checks.is_empty() {
        report.add(
            Level::Problem,
            "no client has the hook here; run `oncegate hook install CLIENT`".into(),
        );
    }
    match crate::run::probe() {
        Ok(()) => report.add(Level::Ok, "`oncegate run` can confine a program here".into()),
        Err(error) => {
            report.add(Level::Warning, format!("`oncegate run` starts nothing here: {error:#}"))
        }
    }
    gates.extend(gates.is_empty().then(|| options.clone()));
    gates.dedup_by(|a, b| (&a.dir, &a.server) == (&b.dir, &b.server));
    for gate in gates {
        if let Err(error) = check_gate(&gate, project.as_deref(), &mut report) {
            let advice = "make one with `oncegate hook install CLIENT`, or start its server";
            report.add(
                Level::Problem,
                format!("every call is refused, since the gate does not open: {error:#}; {advice}"),
            );
        }
    }
    let line = |Check { level, message }: &Check| {
        format!("{:8} {message}", json!(level).as_str().unwrap_or_default())
    };
    out.show(&report, || report.checks.iter().map(line).collect())?;
    Ok(Status::passed(report.checks.iter().all(|check| check.level != Level::Problem)))
}

impl Report {
    fn add(&mut self, level: Level, message: String) {
        self.checks.push(Check { level, message });
    }
}

/// Returns the gate that the client's hook names, if it has one.
fn check_client(
    client: Client,
    folders: &[PathBuf],
    options: &GlobalOptions,
    report: &mut Report,
) -> Result<Option<GlobalOptions>> {
    let Some(installed) = clients::check(client, folders)? else { return Ok(None) };
    let (program, gate) = program_and_gate(&installed.command, options)?;
    let name = client.name();
    report.add(Level::Ok, format!("{name} has the hook, in {}", installed.file.display()));
    if !installed.is_for_all_projects {
        report.add(Level::Warning, format!("{name} is not gated in other projects, and may not be in this one's subfolders and worktrees; run `oncegate hook install {name}`"));
    }
    if client == Client::Claude {
        report.add(Level::Ok, "Cursor and VS Code may run this hook too; it leaves their own agents alone, so those are not gated".into());
    }
    if let Some(warning) = doubt_about_program(&program, Path::new(".")) {
        report.add(Level::Warning, warning);
    }
    Ok(Some(gate))
}

fn program_and_gate(command: &str, options: &GlobalOptions) -> Result<(PathBuf, GlobalOptions)> {
    let again = "run `oncegate hook install` again";
    let line = command.rsplit_once(" || ").and_then(|(line, _)| commands(line));
    let words = line
        .and_then(|line| line.into_iter().next())
        .with_context(|| format!("the hook's command has been changed; {again}"))?
        .words;
    let program = words.first().map_or("", String::as_str);
    ensure!(
        Path::new(program).is_file(),
        "every call is refused, since {program} is gone; {again}"
    );
    let value = |option| words.iter().find_map(|word| word.strip_prefix(option));
    let key = value("--key-file=")
        .map(|file| oncegate::read_text(Path::new(file), 64 << 10, "a key"))
        .transpose()?;
    let dir = value("--dir=").map_or_else(|| options.dir.clone(), Into::into);
    let server = value("--server=").map(Into::into);
    Ok((program.into(), GlobalOptions { dir, server, key, ..options.clone() }))
}

fn check_gate(options: &GlobalOptions, project: Option<&Path>, report: &mut Report) -> Result<()> {
    let gate = options.connect()?;
    let policy = gate.send::<api::GetPolicy>("active", Nothing {})?;
    match policy.tools.contains_key("shell") {
        true => report.add(Level::Ok, "the gate opens, and its policy knows the shell".into()),
        false => report.add(Level::Problem, "the gate's policy has no tool `shell`; start from `oncegate init --preset coding-agent`".into()),
    }
    if options.server.is_some() {
        report.add(Level::Ok, "the gate is served, so its keys are out of the agent's reach unless this account can read them there".into());
        return Ok(());
    }
    let (dir, settings) = (options.dir.canonicalize()?, options.settings()?);
    report.add(Level::Warning, format!("a command that you approve runs under this account, and so can read the keys in {}; to prevent that, serve the gate under another account", dir.display()));
    if let Some(Err(fault)) = project.map(|root| oncegate_hook::check_gate_is_outside(&dir, root)) {
        report.add(Level::Problem, format!("every call is refused, since {fault}"));
    }
    let file = dir.join("policy.toml");
    if file.exists() && settings.server.watch_policy.is_none() {
        let text = oncegate::read_text(&file, 16 << 20, "a policy")?;
        let whole = api::wire::WhichTool { tool: None };
        if text != gate.send::<api::GetPolicyConfig>("active", whole)?.config {
            report.add(Level::Problem, format!("{0} is not the active policy; if you have edited it, run `oncegate policy push {0} --activate`", file.display()));
        }
    }
    let has_webhook =
        settings.webhooks.values().any(|webhook| webhook.events.contains(&WebhookEvent::Pending));
    if !has_webhook && !settings.approval.desktop_notice {
        report.add(Level::Warning, "nobody is told when a call waits; set `approval.desktop_notice`, or add a webhook for `pending`".into());
    }
    Ok(())
}
