//! `hook install` and `hook uninstall`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use oncegate::Digest;
use oncegate_api::{self as api, wire::Nothing};
use serde_json::json;
use similar::TextDiff;

use super::answer::WORK_SECONDS;
use super::client::Client;
use super::notes::state_folder;
use super::settings_file::SettingsFile;
use crate::files::as_text;
use crate::options::{GlobalOptions, account};
use crate::output::{Output, Status, note};

/// The client must outwait the hook, since it runs the tool if the hook is late.
const SPARE_SECONDS: u64 = 20;
/// For a binary that is gone or is killed. Any other status, or no reason, would let the tool run.
const REFUSE_ON_FAILURE: &str =
    "{ echo 'oncegate: the hook has failed, so the call is refused' >&2; exit 2; }";

#[derive(Args)]
pub(crate) struct Place {
    /// Which client
    client: Client,
    /// Whose settings: the project's, or this account's for all of its projects
    #[arg(long, default_value = "project")]
    scope: Scope,
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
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
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long, value_name = "NAME")]
    on_behalf_of: Option<String>,
    /// One of that person's permissions; by default *:*
    #[arg(long = "permission", value_name = "ACTION:RESOURCE")]
    permissions: Vec<String>,
}

pub(super) fn install(options: &GlobalOptions, install: &Install, out: Output) -> Result<Status> {
    let (place, client) = (&install.place, install.place.client);
    ensure!(
        cfg!(unix) || client == Client::Claude,
        "on Windows, {} would run its tool when the hook fails; use it under WSL",
        client.name()
    );
    // A hook without its gate would refuse every call.
    options.connect()?.send::<api::GetStatus>("", Nothing {})?;
    install.permissions.iter().try_for_each(|permission| oncegate::check_permission(permission))?;
    let (mut file, command) = (place.read()?, install.command(options)?);
    let before = file.hooks.clone();
    file.remove_own(client);
    let mut add = |event: &str, entry| file.hooks.entry(event.into()).or_default().push(entry);
    let (seconds, waits) = (WORK_SECONDS + SPARE_SECONDS, u64::from(install.wait));
    add(
        client.before_tool(),
        client.entry(&format!("{command} || {REFUSE_ON_FAILURE}"), waits + seconds, true),
    );
    for event in client.other_events() {
        add(event, client.entry(&format!("{command} || true"), seconds, false));
    }
    if client == Client::Copilot {
        file.set_if_absent("version", &json!(1))?;
    }
    let status = place.save(&file, file.hooks != before, out)?;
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
        _ => "trust this folder when the client asks, and check it all with `oncegate doctor`",
    });
    Ok(status)
}

pub(super) fn doubt_about_program(program: &Path, project: &Path) -> Option<String> {
    let is_inside = program.canonicalize().ok()?.starts_with(project.canonicalize().ok()?);
    is_inside.then(|| format!("{} is inside the project, where the agent may be able to replace it; install the hook from a copy elsewhere", program.display()))
}

pub(super) fn uninstall(place: &Place, out: Output) -> Result<Status> {
    let mut file = place.read()?;
    let before = file.hooks.clone();
    file.remove_own(place.client);
    place.save(&file, file.hooks != before, out)
}

impl Install {
    fn command(&self, options: &GlobalOptions) -> Result<String> {
        let mut words = vec![
            as_text(&std::env::current_exe()?)?,
            "hook".into(),
            self.place.client.name().into(),
        ];
        let mut option = |name: &str, value: &str| words.push(format!("--{name}={value}"));
        match options.server.as_ref().zip(options.key.as_ref()) {
            Some((url, key)) => {
                option("server", url);
                option("key-file", &as_text(&keep_key(url, key, self.place.dry_run)?)?);
            }
            None => option("dir", &as_text(&options.dir.canonicalize()?)?),
        }
        option("user", &self.on_behalf_of.clone().unwrap_or_else(account));
        self.permissions.iter().for_each(|permission| option("permission", permission));
        option("wait", &self.wait.to_string());
        words.extend(self.skip_prompts.then(|| "--skip-prompts".into()));
        Ok(Vec::from_iter(words.iter().map(|word| quoted(word))).join(" "))
    }
}

impl Place {
    fn read(&self) -> Result<SettingsFile> {
        SettingsFile::read(&match self.scope {
            Scope::User => std::path::absolute(self.client.user_settings()?)?,
            Scope::Project => {
                let project = self.project.canonicalize();
                self.client.project_settings(
                    &project.with_context(|| format!("cannot open {}", self.project.display()))?,
                )
            }
        })
    }

    fn save(&self, file: &SettingsFile, has_changed: bool, out: Output) -> Result<Status> {
        let (name, text) =
            (file.path.display(), if has_changed { file.to_text()? } else { file.text.clone() });
        let is_written = has_changed && !self.dry_run;
        if is_written {
            crate::client_file::replace(&file.path, &text)?;
        }
        let diff = TextDiff::from_lines(&file.text, &text).unified_diff().to_string();
        out.show(&json!({"file": file.path, "changed": is_written, "diff": diff}), || {
            let verb = match (has_changed, self.dry_run) {
                (false, _) => "nothing to change in",
                (true, true) => "would change",
                (true, false) => "changed",
            };
            diff.lines().map(Into::into).chain([format!("{verb} {name}")]).collect()
        })
    }
}

/// A project's settings are often committed, so they only name the key's file.
fn keep_key(url: &str, key: &str, is_dry_run: bool) -> Result<PathBuf> {
    let folder = state_folder().context("this account has no home folder")?;
    let path = folder.join(format!("{:.16}.key", Digest::of(url).to_string()));
    if !is_dry_run {
        std::fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(key.as_bytes())?;
        file.persist(&path)?;
    }
    Ok(path)
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-./:=_".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
