//! `hook install` and `hook uninstall`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use oncegate::Digest;
use oncegate_api::{self as api, wire::Nothing};
use oncegate_executor::{path_text, real_text};
use oncegate_hook::{Client, WORK_SECONDS};
use serde_json::{Value, json};
use similar::TextDiff;

use super::{settings_file, state_folder};
use crate::client_file::ClientFile;
use crate::commands::presets::shell_word;
use crate::options::{GlobalOptions, account};
use crate::output::{Output, Status, note};
use crate::user_gate;

/// The client must outwait the hook, since it runs the tool if the hook is late.
const SPARE_SECONDS: u64 = 20;
/// For a binary that is gone or is killed. Any other status, or no reason, would let the tool run.
const REFUSE_ON_FAILURE: &str =
    "{ echo 'oncegate: the hook has failed, so the call is refused' >&2; exit 2; }";

#[derive(Args)]
pub(crate) struct Place {
    /// Which client
    client: Client,
    /// Only this account's settings, for all of its projects, or only one project's; by default
    /// the hook goes into the first, and comes out of both
    #[arg(long)]
    scope: Option<Scope>,
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scope {
    Project,
    User,
}

#[derive(Args)]
pub(crate) struct Install {
    #[command(flatten)]
    place: Place,
    /// How long a call waits for a person before it is refused with the link
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    wait: u32,
    /// Skip the client's own permission prompt for a call that the gate allows
    #[arg(long)]
    skip_prompts: bool,
    /// Have every request answered in the gate, and none in Claude Code's own prompt
    #[arg(long)]
    ask_in_gate: bool,
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long, value_name = "NAME")]
    on_behalf_of: Option<String>,
    /// One of that person's permissions; by default *:*
    #[arg(long = "permission", value_name = "ACTION:RESOURCE")]
    permissions: Vec<String>,
}

pub(super) fn install(options: &GlobalOptions, install: &Install, out: Output) -> Result<Status> {
    let place = &install.place;
    let client = place.client;
    ensure!(
        cfg!(unix) || client == Client::Claude,
        "on Windows, {} would run its tool when the hook fails; use it under WSL",
        client.name()
    );
    install.permissions.iter().try_for_each(|permission| oncegate::check_permission(permission))?;
    let is_for_project = place.scope == Some(Scope::Project);
    let mut changes = place.without_hook(if is_for_project { place.scope } else { None })?;
    let target = changes.first_mut().context("the client has no settings")?;
    if is_for_project {
        place.keep_out_of_git(&target.file.path)?;
    }
    let options =
        if place.dry_run { user_gate::find(options)? } else { user_gate::find_or_make(options)? };
    if options.server.is_some() {
        // A hook without its gate would refuse every call.
        options.connect()?.send::<api::GetStatus>("", Nothing {})?;
    }
    let added = install.add_hook(&mut target.value, &install.command(&options)?);
    added.with_context(|| format!("cannot understand {}", target.file.path.display()))?;
    let status = place.save(&changes, out)?;
    if let Some(warning) = doubt_about_program(&std::env::current_exe()?, &place.project) {
        note(&format!("warning: {warning}"));
    }
    note(match client {
        Client::Claude => {
            "start a new session of Claude Code, and check it all with `oncegate doctor`"
        }
        Client::Codex => {
            "Codex skips a hook until you trust it: start Codex, review it under /hooks, and check it all with `oncegate doctor`"
        }
        Client::Gemini => {
            "Gemini CLI skips hooks in a folder that you have not trusted; check it with `oncegate doctor`"
        }
        Client::Copilot => {
            "start a new session of Copilot CLI, and check it all with `oncegate doctor`"
        }
    });
    Ok(status)
}

pub(super) fn doubt_about_program(program: &Path, project: &Path) -> Option<String> {
    let is_inside = program.canonicalize().ok()?.starts_with(oncegate_hook::project_of(project)?);
    is_inside.then(|| format!("{} is inside the project, where the agent may be able to replace it; install the hook from a copy elsewhere", program.display()))
}

pub(super) fn uninstall(place: &Place, out: Output) -> Result<Status> {
    place.save(&place.without_hook(place.scope)?, out)
}

/// A client's file, and what it is to hold.
struct Change {
    file: ClientFile,
    value: Value,
}

impl Install {
    fn add_hook(&self, settings: &mut Value, command: &str) -> Result<()> {
        let client = self.place.client;
        let seconds = WORK_SECONDS + SPARE_SECONDS;
        for event in client.events_before_calls() {
            let command = format!("{command} || {REFUSE_ON_FAILURE}");
            settings_file::add(
                settings,
                event,
                client.entry(&command, seconds + u64::from(self.wait), true),
            )?;
        }
        for event in client.other_events() {
            settings_file::add(
                settings,
                event,
                client.entry(&format!("{command} || true"), seconds, false),
            )?;
        }
        if let Some(all) = settings.as_object_mut().filter(|_| client == Client::Copilot) {
            all.entry("version").or_insert(json!(1));
        }
        Ok(())
    }

    fn command(&self, options: &GlobalOptions) -> Result<String> {
        let mut words = vec![
            path_text(&std::env::current_exe()?)?,
            "hook".into(),
            self.place.client.name().into(),
        ];
        let mut option = |name: &str, value: &str| words.push(format!("--{name}={value}"));
        match options.server.as_ref().zip(options.key.as_ref()) {
            Some((url, key)) => {
                option("server", url);
                option("key-file", &path_text(&keep_key(url, key, self.place.dry_run)?)?);
            }
            None => option("dir", &real_text(&std::path::absolute(&options.dir)?)?),
        }
        option("user", &self.on_behalf_of.clone().unwrap_or_else(account));
        self.permissions.iter().for_each(|permission| option("permission", permission));
        option("wait", &self.wait.to_string());
        words.extend(self.skip_prompts.then(|| "--skip-prompts".into()));
        words.extend(self.ask_in_gate.then(|| "--ask-in-gate".into()));
        Ok(Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" "))
    }
}

impl Place {
    /// The files of `scope`, or else of both, with the one that takes the hook first.
    fn without_hook(&self, scope: Option<Scope>) -> Result<Vec<Change>> {
        let mut paths = Vec::new();
        if scope != Some(Scope::Project) {
            paths.push(std::path::absolute(self.client.user_settings()?)?);
        }
        ensure!(self.project.is_dir(), "there is no folder {}", self.project.display());
        let root = oncegate_hook::project_of(&self.project);
        ensure!(root.is_some() || scope != Some(Scope::Project), "the home folder is no project");
        if let Some(root) = root.filter(|_| scope != Some(Scope::User)) {
            let mut folders = vec![root, real_text(&std::path::absolute(&self.project)?)?.into()];
            folders.dedup();
            for folder in folders {
                paths.extend(self.client.project_settings().iter().map(|name| folder.join(name)));
            }
        }
        let mut changes: Vec<Change> = Vec::new();
        for path in paths {
            // A project's file may be a link to the account's.
            let real = real_text(&path)?;
            if !changes.iter().any(|seen| real_text(&seen.file.path).is_ok_and(|own| own == real)) {
                let file = ClientFile::read(&path)?;
                let mut value = file.value.clone();
                settings_file::remove_own(&mut value, self.client);
                changes.push(Change { file, value });
            }
        }
        Ok(changes)
    }

    /// The hook names this account's paths, so a teammate who got it would have every call refused.
    fn keep_out_of_git(&self, file: &Path) -> Result<()> {
        let root =
            oncegate_hook::project_of(&self.project).filter(|root| root.join(".git").exists());
        let Some(root) = root else { return Ok(()) };
        let name = path_text(Path::new(&real_text(file)?).strip_prefix(&root).unwrap_or(file))?;
        let git = |arguments: &[&str]| {
            Command::new("git")
                .args(arguments)
                .current_dir(&root)
                .output()
                .context("Git does not start")
        };
        ensure!(
            git(&["ls-files", "--", &name])?.stdout.is_empty(),
            "{name} is in Git, where your teammates would get the hook too; leave out --scope"
        );
        if self.dry_run || git(&["check-ignore", "--quiet", "--", &name])?.status.success() {
            return Ok(());
        }
        let list = String::from_utf8(git(&["rev-parse", "--git-path", "info/exclude"])?.stdout)?;
        let list = root.join(list.trim_end());
        list.parent().map(std::fs::create_dir_all).transpose()?;
        Ok(write!(std::fs::File::options().append(true).create(true).open(list)?, "\n/{name}\n")?)
    }

    fn save(&self, changes: &[Change], out: Output) -> Result<Status> {
        let changed =
            Vec::from_iter(changes.iter().filter(|change| change.value != change.file.value));
        let mut diff = String::new();
        let mut lines = Vec::new();
        for Change { file, value } in &changed {
            let own =
                TextDiff::from_lines(&file.text, &file.edited(value)?).unified_diff().to_string();
            if !self.dry_run {
                file.save(value, &state_folder()?.join("originals"))?;
            }
            lines.extend(own.lines().map(String::from));
            let verb = if self.dry_run { "would change" } else { "changed" };
            lines.push(format!("{verb} {}", file.path.display()));
            diff.push_str(&own);
        }
        let first = changed.first().copied().or(changes.first()).map(|change| &change.file.path);
        if let Some(path) = first.filter(|_| changed.is_empty()) {
            lines.push(format!("nothing to change in {}", path.display()));
        }
        let is_written = !changed.is_empty() && !self.dry_run;
        out.show(&json!({"file": first, "changed": is_written, "diff": diff}), || lines)
    }
}

/// A client's settings are often shared, so they only name the key's file.
fn keep_key(url: &str, key: &str, is_dry_run: bool) -> Result<PathBuf> {
    let folder = state_folder()?;
    let path = folder.join(format!("{:.16}.key", Digest::of(url).to_string()));
    if !is_dry_run {
        oncegate::create_private_dir(&folder)?;
        oncegate::write_secret(&path, key.as_bytes(), true)?;
    }
    Ok(path)
}
