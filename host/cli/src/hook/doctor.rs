//! `doctor`: whether the coding agents that start in this folder are behind a gate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use oncegate::Digest;
use oncegate::settings::WebhookEvent;
use oncegate_api::{self as api, wire::Nothing};
use oncegate_guest::field::shell::commands;
use serde::Serialize;
use serde_json::{Value, json};

use super::client::Client;
use super::install::doubt_about_program;
use super::settings_file::{SettingsFile, command_of};
use crate::options::GlobalOptions;
use crate::output::{Output, Status};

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
    let (project, mut report, mut gates) =
        (std::env::current_dir()?, Report::default(), Vec::new());
    for &client in Client::value_variants() {
        let mut files = vec![client.project_settings(&project), client.user_settings()?];
        files.dedup();
        match check_client(client, &files, &project, options) {
            Ok(Some((file, (program, gate)))) => {
                report.add(
                    Level::Ok,
                    format!("{} has the hook, in {}", client.name(), file.display()),
                );
                let own_name =
                    PathBuf::from_iter(file.iter().skip(file.iter().count().saturating_sub(2)));
                if file.canonicalize().is_ok_and(|real| !real.ends_with(own_name)) {
                    report.add(Level::Warning, format!("{} is behind a link; unless the policy asks before a write to where that leads, the agent can take the hook away", file.display()));
                }
                if let Some(warning) = doubt_about_program(&program, &project) {
                    report.add(Level::Warning, warning);
                }
                gates.push(gate);
            }
            Ok(None) => {}
            Err(error) => report.add(Level::Problem, format!("{}: {error:#}", client.name())),
        }
    }
    if report.checks.is_empty() {
        report.add(
            Level::Problem,
            "no client has the hook here; run `oncegate hook install CLIENT`".into(),
        );
    }
    gates.extend(gates.is_empty().then(|| options.clone()));
    gates.dedup_by(|a, b| (&a.dir, &a.server) == (&b.dir, &b.server));
    for gate in gates {
        if let Err(error) = check_gate(&gate, &project, &mut report) {
            let advice = "make one with `oncegate init --preset coding-agent`, or start its server";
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

/// The file that has the hook, with the program and the gate that this names.
fn check_client(
    client: Client,
    files: &[PathBuf],
    project: &Path,
    options: &GlobalOptions,
) -> Result<Option<(PathBuf, (PathBuf, GlobalOptions))>> {
    let local = (client == Client::Claude).then(|| project.join(".claude/settings.local.json"));
    let files = files
        .iter()
        .chain(&local)
        .map(|path| SettingsFile::read(path))
        .collect::<Result<Vec<_>>>()?;
    let event = client.before_tool();
    let mut installed =
        files.iter().filter_map(|file| Some((file, file.own_handler(client, event)?)));
    let Some((file, (entry, place, handler))) = installed.next() else { return Ok(None) };
    if let Some((second, _)) = installed.next() {
        bail!(
            "the hook is in both {} and {}, so a call may ask twice; uninstall one",
            file.path.display(),
            second.path.display()
        );
    }
    for file in &files {
        let is_off = file.member("disableAllHooks") == true
            || file.member("hooksConfig").get("enabled") == Some(&json!(false));
        ensure!(!is_off, "{} turns all hooks off; remove that setting", file.path.display());
    }
    let is_projects = file.path == client.project_settings(project);
    match client {
        Client::Codex => check_codex_trust(
            &format!("{}:pre_tool_use:{entry}:{place}", file.path.display()),
            handler,
        )?,
        Client::Copilot if is_projects => {
            let trusted = SettingsFile::read(&client.home()?.join("config.json"))
                .map(|config| config.member("trustedFolders"));
            let is_trusted = trusted
                .iter()
                .filter_map(Value::as_array)
                .flatten()
                .filter_map(Value::as_str)
                .any(|folder| project.starts_with(folder));
            ensure!(
                is_trusted,
                "it skips the hooks of a folder that you have not trusted; trust this one, or install with `--scope user`"
            );
        }
        _ => {}
    }
    Ok(Some((file.path.clone(), program_and_gate(command_of(handler), options)?)))
}

/// Codex keeps a hash of each handler that its user has reviewed.
fn check_codex_trust(key: &str, handler: &Value) -> Result<()> {
    let config =
        std::fs::read_to_string(Client::Codex.home()?.join("config.toml")).unwrap_or_default();
    let config: Value = toml::from_str(&config).context("its config.toml cannot be read")?;
    let reviewed = json!({"event_name": "pre_tool_use", "hooks": [
        {"async": false, "command": command_of(handler), "timeout": handler.get("timeout"), "type": "command"},
    ]});
    let state = config.pointer("/hooks/state").and_then(|states| states.get(key));
    let hash = json!(format!("sha256:{}", Digest::of(reviewed.to_string())));
    let is_trusted = state.is_some_and(|state| {
        state.get("trusted_hash") == Some(&hash) && state.get("enabled") != Some(&json!(false))
    });
    ensure!(
        is_trusted,
        "it skips the hook, which you have not trusted as it now is; start Codex and review it under /hooks"
    );
    Ok(())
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

fn check_gate(options: &GlobalOptions, project: &Path, report: &mut Report) -> Result<()> {
    let policy = options.connect()?.send::<api::GetPolicy>("active", Nothing {})?;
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
    if dir.starts_with(project) {
        report.add(Level::Warning, "the gate's directory is inside the project, where a recursive search can show its keys; make it elsewhere, with --dir".into());
    }
    let has_webhook =
        settings.webhooks.values().any(|webhook| webhook.events.contains(&WebhookEvent::Pending));
    if !has_webhook && !settings.approval.desktop_notice {
        report.add(Level::Warning, "nobody is told when a call waits; set `approval.desktop_notice`, or add a webhook for `pending`".into());
    }
    Ok(())
}
