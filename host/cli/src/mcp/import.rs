//! `mcp import`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::Digest;
use oncegate_executor::path_text;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::entries::{self, Place};
use super::foreign::{self, Handover, MOVED, Surroundings};
use super::set_up::{Choices, SetUp};
use super::variables::Variables;
use crate::client_file::{self, ClientFile};
use crate::options::GlobalOptions;
use crate::output::{Output, Status, note};

#[derive(Args)]
pub(super) struct Import {
    /// The client's settings, in JSON or TOML
    file: PathBuf,
    /// Give the client its own entries back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Default, Serialize)]
struct Report {
    changed: Vec<String>,
    /// Those that still go past the gate, each with the reason.
    left: BTreeMap<String, String>,
}

/// The JSON text of each entry before it was replaced.
type Originals = BTreeMap<String, String>;

pub(super) fn run(options: &GlobalOptions, import: &Import, out: Output) -> Result<Status> {
    let file = import.file.canonicalize();
    let file = file.with_context(|| format!("cannot open {}", import.file.display()))?;
    let name = Digest::of(path_text(&file)?).to_string();
    let kept = entries::originals(options).join(format!("{name:.16}.json"));
    let report =
        if import.undo { undo(options, import, &kept)? } else { replace(options, import, &kept)? };
    let done = if import.undo { "has its own entry again" } else { "is behind the gate" };
    out.show(&report, || {
        let changed = report.changed.iter().map(|name| format!("{name} {done}"));
        let left = report
            .left
            .iter()
            .map(|(name, cause)| format!("{name} is NOT behind the gate: {cause}"));
        let next =
            if report.changed.is_empty() { "nothing was changed" } else { "restart the client" };
        changed.chain(left).chain([next.into()]).collect()
    })?;
    Ok(Status::passed(report.left.is_empty()))
}

fn replace(options: &GlobalOptions, import: &Import, kept: &Path) -> Result<Report> {
    let path = std::path::absolute(&import.file)?;
    let mut report = Report::default();
    let (found, places) = match read(&path) {
        Ok(read) => read,
        Err(cause) => {
            note(&format!("error: {cause:#}"));
            report.left.insert(format!("each server of {}", path.display()), format!("{cause:#}"));
            return Ok(report);
        }
    };
    ensure!(!places.is_empty(), "{} lists no MCP server", path.display());
    let mut set_up = SetUp::begin(options, &import.choices)?;
    let mut added = Vec::new();
    for place in places.iter().filter(|place| !is_gated(place, &found)) {
        let name = name_in_gate(place, &places);
        match add(&mut set_up, &found, place, &name) {
            Ok(handover) => added.push((place, name, handover)),
            Err(cause) => drop(report.left.insert(place.label(&places), format!("{cause:#}"))),
        }
    }
    if added.is_empty() {
        return Ok(report);
    }
    set_up.finish()?;

    // Read again, since a client that is running rewrites its settings.
    let client = ClientFile::read(&path)?;
    let mut settings = client.value.clone();
    let mut originals = originals(kept)?;
    for (place, name, handover) in added {
        if place.entry(&client.value) != place.entry(&found.value) {
            report.left.insert(place.label(&places), "it has changed meanwhile".into());
            continue;
        }
        let entry = place.entry_mut(&mut settings)?;
        originals.insert(key_of(place), serde_json::to_string(entry)?);
        entries::point_at_proxy(entry, place.dialect, options, &name, &handover.proxy_args)?;
        hand_over(entry, place, handover);
        report.changed.push(place.label(&places));
    }
    client_file::replace(kept, &serde_json::to_string(&originals)?)?;
    client.save(&settings, &entries::originals(options))?;
    Ok(report)
}

fn read(path: &Path) -> Result<(ClientFile, Vec<Place>)> {
    let file = ClientFile::read(path)?;
    let places = Place::all(&file.value);
    Ok((file, places.with_context(|| format!("cannot understand {}", path.display()))?))
}

fn is_gated(place: &Place, file: &ClientFile) -> bool {
    place.entry(&file.value).is_some_and(entries::is_proxy)
}

fn add(set_up: &mut SetUp<'_>, file: &ClientFile, place: &Place, name: &str) -> Result<Handover> {
    let folder = file.path.ancestors().skip(1).find(|folder| !is_a_clients_own(folder));
    let folder = folder.unwrap_or(Path::new("/"));
    let project = match &place.project {
        Some(project) => {
            let own = file.value.get("projects").and_then(|all| all.get(project));
            let disabled = own.and_then(|own| own.get("disabledMcpServers")?.as_array());
            ensure!(disabled.is_none_or(|all| !all.contains(&json!(place.name))), "it is disabled");
            Some(Path::new(project))
        }
        None => Some(folder).filter(|folder| !is_for_every_project(folder)),
    };
    let variables = Variables::new(place.dialect, &file.path, project)?;
    let entry = place.entry(&file.value).unwrap_or(&Value::Null);
    let foreign = foreign::read(name.into(), entry, &Surroundings { variables, project, folder })?;
    set_up.add(foreign.server)?;
    Ok(foreign.handover)
}

fn hand_over(entry: &mut Map<String, Value>, place: &Place, handover: Handover) {
    entry.retain(|key, _| key == "command" || key == "args" || !MOVED.contains(&key.as_str()));
    for (name, text) in handover.env {
        let env = entry.entry(place.dialect.env_key()).or_insert_with(|| json!({}));
        env.as_object_mut().map(|env| env.insert(name, text.into()));
    }
    if !handover.env_vars.is_empty() {
        entry.insert("env_vars".into(), handover.env_vars.into());
    }
}

/// Puts back only what the import has changed, so that a later change to the rest is kept.
fn undo(options: &GlobalOptions, import: &Import, kept: &Path) -> Result<Report> {
    ensure!(kept.exists(), "this gate has imported nothing from {}", import.file.display());
    let (client, places) = read(&import.file)?;
    let originals = originals(kept)?;
    let mut settings = client.value.clone();
    let mut report = Report::default();
    for place in places.iter().filter(|place| is_gated(place, &client)) {
        let Some(original) = originals.get(&key_of(place)) else { continue };
        let original: Map<String, Value> = serde_json::from_str(original)?;
        take_back(place.entry_mut(&mut settings)?, place, original);
        report.changed.push(place.label(&places));
    }
    client.save(&settings, &entries::originals(options))?;
    client.forget_original(&entries::originals(options))?;
    std::fs::remove_file(kept)?;
    Ok(report)
}

fn take_back(entry: &mut Map<String, Value>, place: &Place, mut original: Map<String, Value>) {
    let env_key = place.dialect.env_key();
    let is_remote = !original.contains_key("command");
    if let Some(env) = entry.get_mut(env_key).and_then(Value::as_object_mut).filter(|_| is_remote) {
        let headers = original.get_mut("headers").and_then(Value::as_object_mut);
        for (header, text) in headers.into_iter().flatten() {
            if let Some(current) = env.remove(&foreign::header_variable(header)) {
                *text = current;
            }
        }
        if env.is_empty() && !original.contains_key(env_key) {
            entry.remove(env_key);
        }
    }
    for key in MOVED.into_iter().chain(["type"]).chain(is_remote.then_some("env_vars")) {
        entry.remove(key);
        entry.extend(original.remove_entry(key));
    }
}

fn originals(kept: &Path) -> Result<Originals> {
    Ok(serde_json::from_value(ClientFile::read(kept)?.value)?)
}

fn key_of(place: &Place) -> String {
    match &place.project {
        Some(project) => format!("{} ({project})", place.name),
        None => place.name.clone(),
    }
}

/// A folder such as `.vscode`, whose servers start in the project above it.
fn is_a_clients_own(folder: &Path) -> bool {
    let names = ".claude .codex .cursor .gemini .github .kiro .opencode .roo .vscode .zed";
    names.split(' ').any(|name| folder.ends_with(name))
}

/// Whether settings in this folder are the user's own, and so belong to no one project.
fn is_for_every_project(folder: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = real(folder);
    let in_home = dirs::home_dir().is_some_and(|home| {
        folder.strip_prefix(real(&home)).is_ok_and(|rest| {
            rest.as_os_str().is_empty() || rest.to_string_lossy().starts_with('.')
        })
    });
    let moved = ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME"].map(std::env::var_os);
    let mut own = moved.into_iter().flatten().map(PathBuf::from).chain(dirs::config_dir());
    in_home || own.any(|own| folder.starts_with(real(&own)))
}

/// A name that the gate takes, and that no other server of the file has.
fn name_in_gate(place: &Place, all: &[Place]) -> String {
    let name = plain(&place.name);
    let is_shared = all.iter().filter(|other| plain(&other.name) == name).count() > 1;
    let is_as_written = name == place.label(all);
    if is_as_written || !is_shared && place.name.is_ascii() && !name.is_empty() {
        return name;
    }
    let start = if name.is_empty() { "server" } else { &name };
    format!("{start:.50}-{:.8}", Digest::of(place.label(all)).to_string())
}

fn plain(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    format!("{:.64}", name.replace("__", "-").trim_matches('-'))
}
