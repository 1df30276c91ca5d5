//! `mcp import`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oncegate::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toml::Table;

use super::entries::{self, Entries};
use super::presets::Preset;
use super::set_up::{Choices, NewServer, SetUp};
use crate::client_file;
use crate::files::as_text;
use crate::options::GlobalOptions;
use crate::output::{Output, Status};

/// What says where a server is, and so moves into the gate's settings.
const MOVED: [&str; 7] = ["command", "args", "cwd", "url", "httpUrl", "serverUrl", "headers"];

#[derive(Args)]
pub(super) struct Import {
    /// The client's JSON settings, with its servers under `mcpServers` or `servers`
    file: PathBuf,
    /// Give the client its own entries back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    transport: String,
    disabled: bool,
    command: Option<String>,
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
}

#[derive(Default, Serialize)]
struct Report {
    changed: Vec<String>,
    /// Those that still go past the gate, each with the reason.
    left: BTreeMap<String, String>,
}

/// The text of each entry before it was replaced.
type Originals = BTreeMap<String, String>;

pub(super) fn run(options: &GlobalOptions, import: &Import, out: Output) -> Result<Status> {
    let file = import
        .file
        .canonicalize()
        .with_context(|| format!("cannot open {}", import.file.display()))?;
    let kept = options
        .dir
        .join("imports")
        .join(format!("{:.16}.json", Digest::of(as_text(&file)?).to_string()));
    let report =
        if import.undo { undo(&file, &kept)? } else { replace(options, import, &file, &kept)? };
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

fn replace(options: &GlobalOptions, import: &Import, file: &Path, kept: &Path) -> Result<Report> {
    let found = Entries::read(file)?.all()?;
    ensure!(!found.is_empty(), "{} has no server under `mcpServers` or `servers`", file.display());
    let (mut set_up, mut report) = (SetUp::begin(options, &import.choices)?, Report::default());
    let folder = std::path::absolute(&import.file)?
        .ancestors()
        .skip(1)
        .find(|folder| !is_a_clients_own(folder))
        .map(Path::to_owned);
    for (name, text) in found.iter().filter(|(_, text)| !entries::is_proxy(text)) {
        match server(name, text, &folder.clone().unwrap_or_default())
            .and_then(|server| set_up.add(server))
        {
            Ok(()) => report.changed.push(name.clone()),
            Err(cause) => drop(report.left.insert(name.clone(), format!("{cause:#}"))),
        }
    }
    if report.changed.is_empty() {
        return Ok(report);
    }
    set_up.finish()?;

    // Read again, since a client that is running rewrites its settings.
    let (mut client, mut originals) = (Entries::read(file)?, originals(kept)?);
    for (name, original) in found.iter().filter(|(name, _)| report.changed.contains(name)) {
        let mut entry: Map<String, Value> = serde_json::from_str(original)?;
        if entry.contains_key("type") && !entry.contains_key("command") {
            entry.insert("type".into(), json!("stdio"));
        }
        entry.retain(|key, _| !MOVED.contains(&key.as_str()));
        entry.extend(entries::of_proxy(options, &plain(name))?);
        client.set(name, &entries::to_text(&entry)?)?;
        originals.insert(name.clone(), original.clone());
    }
    client_file::replace(kept, &serde_json::to_string(&originals)?)?;
    client.save().map(|()| report)
}

fn undo(file: &Path, kept: &Path) -> Result<Report> {
    ensure!(kept.exists(), "this gate has imported nothing from {}", file.display());
    let (mut client, mut report) = (Entries::read(file)?, Report::default());
    let found = client.all()?;
    for (name, original) in originals(kept)? {
        if found.get(&name).is_some_and(|entry| entries::is_proxy(entry)) {
            client.set(&name, &original)?;
            report.changed.push(name);
        }
    }
    client.save()?;
    std::fs::remove_file(kept)?;
    Ok(report)
}

fn originals(kept: &Path) -> Result<Originals> {
    Ok(if kept.exists() {
        serde_json::from_str(&client_file::read(kept)?)?
    } else {
        Originals::new()
    })
}

/// `env` stays in the client's entry, which fills in its variables, and the proxy hands it on.
fn server(name: &str, text: &str, folder: &Path) -> Result<NewServer> {
    let entry: Entry = serde_json::from_str(text)?;
    ensure!(!entry.disabled, "it is disabled");
    ensure!(
        entry.transport != "sse",
        "it uses the old SSE transport; give it its Streamable HTTP URL"
    );
    let command = Vec::from_iter(entry.command.into_iter().chain(entry.args));
    let preset = Preset::of(&command);
    let cwd = as_text(&folder.join(entry.cwd.clone().unwrap_or_default()))?;
    let mut settings = match entry.url {
        _ if !command.is_empty() => toml::toml! { command = command },
        Some(url) => {
            Table::from_iter([("url".into(), url.into()), ("headers".into(), entry.headers.into())])
        }
        None => bail!("it has neither `command` nor `url`"),
    };
    let mut for_now = Table::new();
    if settings.contains_key("command") {
        if !entry.env.is_empty() {
            for_now.insert("env".into(), entry.env.into());
        }
        // A preset's policy names the folder. Any other server starts where its client says.
        let holder = if entry.cwd.is_some() || preset != Preset::None {
            &mut settings
        } else {
            &mut for_now
        };
        holder.insert("cwd".into(), cwd.into());
    }
    ensure!(
        !settings.to_string().contains("${"),
        "only its client can fill in its `${{...}}`; give the values to `oncegate mcp add`"
    );
    Ok(NewServer { name: plain(name), settings, for_now, preset })
}

/// A folder such as `.vscode`, whose servers start in the project above it.
fn is_a_clients_own(folder: &Path) -> bool {
    [".vscode", ".cursor", ".gemini"].iter().any(|name| folder.ends_with(name))
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}
