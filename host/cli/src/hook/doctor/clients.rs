//! Whether a client that starts in a folder will run the hook.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use oncegate::Digest;
use oncegate_hook::Client;
use serde_json::{Value, json};

use crate::client_file::ClientFile;
use crate::hook::settings_file::{Handler, command_of, own_handler};

const CLAUDE_MANAGED: &str = cfg_select! {
    target_os = "macos" => { "/Library/Application Support/ClaudeCode/managed-settings.json" }
    windows => { "C:/Program Files/ClaudeCode/managed-settings.json" }
    _ => { "/etc/claude-code/managed-settings.json" }
};

pub(super) struct Installed {
    pub(super) file: PathBuf,
    pub(super) command: String,
    pub(super) is_for_all_projects: bool,
}

/// `folders` are the current one and, if that is another, its project's.
pub(super) fn check(client: Client, folders: &[PathBuf]) -> Result<Option<Installed>> {
    let users = client.user_settings()?;
    let in_folder = |folder: &'_ PathBuf| {
        Vec::from_iter(client.project_settings().iter().map(|name| folder.join(name)))
    };
    let mut paths = vec![users.clone()];
    paths.extend(folders.iter().flat_map(in_folder).filter(|path| *path != users));
    let files = paths.iter().map(|path| ClientFile::read(path)).collect::<Result<Vec<_>>>()?;
    let event = client.events_before_calls().first().copied().unwrap_or_default();
    let mut installed =
        files.iter().filter_map(|file| Some((file, own_handler(&file.value, client, event)?)));
    let Some((file, handler)) = installed.next() else { return Ok(None) };
    if let Some((second, _)) = installed.next() {
        bail!(
            "the hook is in both {} and {}, so a call may ask twice; run `oncegate hook install {}` again",
            file.path.display(),
            second.path.display(),
            client.name()
        );
    }
    for event in client.events_before_calls().iter().chain(client.other_events()) {
        ensure!(
            own_handler(&file.value, client, event).is_some(),
            "the hook does not hear of `{event}`; run `oncegate hook install {}` again",
            client.name()
        );
    }
    for file in &files {
        check_is_not(file, "/disableAllHooks", true)?;
        check_is_not(file, "/hooksConfig/enabled", false)?;
    }
    let is_for_all_projects = file.path == users;
    let here = folders.first().map_or(Path::new("/"), PathBuf::as_path);
    match client {
        Client::Claude => {
            let managed = ClientFile::read(Path::new(CLAUDE_MANAGED))?;
            check_is_not(&managed, "/disableAllHooks", true)?;
            check_is_not(&managed, "/allowManagedHooksOnly", true)?;
        }
        Client::Codex => check_codex(folders, &file.path, &handler)?,
        Client::Gemini => check_gemini_trusts(here)?,
        Client::Copilot if !is_for_all_projects => check_copilot_trusts(here)?,
        Client::Copilot => {}
    }
    let command = command_of(handler.value).into();
    Ok(Some(Installed { file: file.path.clone(), command, is_for_all_projects }))
}

fn check_is_not(file: &ClientFile, pointer: &str, off: bool) -> Result<()> {
    ensure!(
        file.value.pointer(pointer) != Some(&json!(off)),
        "{} turns the hook off with `{} = {off}`; remove that setting",
        file.path.display(),
        pointer.trim_start_matches('/').replace('/', ".")
    );
    Ok(())
}

/// Codex keeps a hash of each handler that its user has reviewed.
fn check_codex(folders: &[PathBuf], file: &Path, handler: &Handler<'_>) -> Result<()> {
    let users = ClientFile::read(&Client::Codex.home()?.join("config.toml"))?;
    let projects =
        folders.iter().map(|folder| ClientFile::read(&folder.join(".codex/config.toml")));
    for config in projects.collect::<Result<Vec<_>>>()?.iter().chain([&users]) {
        check_is_not(config, "/features/hooks", false)?;
        check_is_not(config, "/features/codex_hooks", false)?;
    }
    let mut hashed = handler.value.as_object().cloned().unwrap_or_default();
    hashed.insert("async".into(), false.into());
    let reviewed = json!({"event_name": "pre_tool_use", "hooks": [hashed]});
    let hash = json!(format!("sha256:{}", Digest::of(reviewed.to_string())));
    let key = format!("{}:pre_tool_use:{}:{}", file.display(), handler.entry, handler.place);
    let state = users.value.pointer("/hooks/state").and_then(|states| states.get(key));
    let is_trusted = state.is_some_and(|state| {
        state.get("trusted_hash") == Some(&hash) && state.get("enabled") != Some(&json!(false))
    });
    ensure!(
        is_trusted,
        "it skips the hook, which you have not trusted as it now is; start Codex and review it under /hooks"
    );
    Ok(())
}

/// Of the rules that cover a folder, the one with the longest path holds.
fn check_gemini_trusts(here: &Path) -> Result<()> {
    let settings = ClientFile::read(&Client::Gemini.user_settings()?)?.value;
    if settings.pointer("/security/folderTrust/enabled") == Some(&json!(false))
        || std::env::var_os("GEMINI_CLI_TRUST_WORKSPACE").is_some_and(|value| value == "true")
    {
        return Ok(());
    }
    let rules = ClientFile::read(&Client::Gemini.home()?.join("trustedFolders.json"))?.value;
    let covers = |(folder, level): &(&String, &Value)| {
        let folder = Path::new(folder);
        here.starts_with(folder.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(folder))
    };
    let rule =
        rules.as_object().into_iter().flatten().filter(covers).max_by_key(|rule| rule.0.len());
    ensure!(
        rule.is_some_and(|(_, level)| level != "DO_NOT_TRUST"),
        "it skips every hook in this folder, which is untrusted; start it here and trust the folder"
    );
    Ok(())
}

fn check_copilot_trusts(here: &Path) -> Result<()> {
    let config = ClientFile::read(&Client::Copilot.home()?.join("config.json"))?.value;
    let trusted = config.get("trustedFolders").and_then(Value::as_array).into_iter().flatten();
    ensure!(
        trusted.filter_map(Value::as_str).any(|folder| here.starts_with(folder)),
        "it skips the hooks of a folder that you have not trusted; trust this one, or install with `--scope user`"
    );
    Ok(())
}
