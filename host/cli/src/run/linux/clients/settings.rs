//! How a client's settings differ inside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use heck::ToSnakeCase;
use oncegate::Digest;
use oncegate_confine::{OWN_FOLDER, without_sign_in};
use oncegate_hook::Client;
use serde_json::{Map, Value, json};

use super::Installed;
use super::known::known;
use crate::mcp::foreign;
use crate::run::linux::servers::Entry;

/// A server with one of these members needs a credential.
const CREDENTIALS: [&str; 9] = [
    "env",
    "env_vars",
    "headers",
    "http_headers",
    "env_http_headers",
    "headersHelper",
    "bearer_token",
    "bearer_token_env_var",
    "oauth",
];
/// The client must outwait the hook.
const SPARE_SECONDS: u64 = 30;
/// So many letters and digits in a row are no word.
const KEY_LENGTH_MIN: usize = 20;
const SECRET_WORDS: [&str; 6] = ["token", "secret", "pass", "auth", "key", "credential"];

impl Installed {
    pub(super) fn leave_secrets_out(&mut self, name: &str, file: &mut Value, root: &Path) {
        let Some(file) = file.as_object_mut() else { return };
        let real_file = self.real_file(name);
        if let Some(variables) = file.get_mut("env").and_then(Value::as_object_mut) {
            variables.retain(|name, _| known(self.client).reads_variable(name));
        }
        for member in ["shell_environment_policy", "otel", "telemetry", "pluginConfigs"] {
            file.remove(member);
        }
        // A project's own server takes the place of the account's of that name.
        self.move_servers_out(file, &real_file, root);
        if name == ".claude.json"
            && let Some(projects) = file.get_mut("projects").and_then(Value::as_object_mut)
        {
            projects.retain(|folder, _| root.starts_with(folder));
            for project in projects.values_mut().filter_map(Value::as_object_mut) {
                self.move_servers_out(project, &real_file, root);
            }
        }
        // What is left of the variables, and the providers, are for the client's own model.
        let others = file
            .iter_mut()
            .filter(|(name, _)| !["env", "model_providers"].contains(&name.as_str()));
        others.for_each(|(name, value)| drop_credentials(name, value));
    }

    fn move_servers_out(&mut self, settings: &mut Map<String, Value>, file: &Path, root: &Path) {
        for list in ["mcpServers", "mcp_servers"] {
            let Some(servers) = settings.get_mut(list).and_then(Value::as_object_mut) else {
                continue;
            };
            servers.retain(|name, server| match self.move_out(name, server, file, root) {
                Ok(()) => true,
                Err(_) if is_disabled(server) => false,
                Err(cause) => {
                    self.notes.push(format!("the MCP server `{name}` is left out: {cause:#}"));
                    false
                }
            });
        }
    }

    fn move_out(&mut self, name: &str, server: &mut Value, file: &Path, root: &Path) -> Result<()> {
        let program = Path::new(server.get("command").and_then(Value::as_str).unwrap_or_default());
        let is_proxy = program.ends_with("oncegate");
        if !is_proxy && !needs_credential(server) {
            return Ok(());
        }
        ensure!(
            is_proxy || server.get("oauth").is_none(),
            "its sign-in would be inside; put it behind the gate with `oncegate mcp import`"
        );
        let upstream = foreign::as_it_starts(server, file, root)?;
        let entry = if is_proxy { Entry::Proxy(upstream) } else { Entry::Plain(upstream) };
        self.servers.insert(name.into(), entry);
        if let Some(members) = server.as_object_mut() {
            let is_moved =
                |member: &str| foreign::MOVED.contains(&member) || CREDENTIALS.contains(&member);
            members.retain(|member, _| !is_moved(member));
            members.entry("type").and_modify(|kind| *kind = "stdio".into());
            members.insert("command".into(), format!("{OWN_FOLDER}/bin/oncegate").into());
            members.insert("args".into(), json!(["mcp", "--upstream", name]));
        }
        Ok(())
    }
}

fn is_disabled(server: &Value) -> bool {
    server.get("disabled") == Some(&json!(true)) || server.get("enabled") == Some(&json!(false))
}

fn needs_credential(server: &Value) -> bool {
    let is_given = |member: &&str| {
        server.get(member).is_some_and(|value| *value != json!({}) && *value != json!([]))
    };
    let arguments = server.get("args").and_then(Value::as_array).into_iter().flatten();
    let mut words = arguments
        .chain(["url", "httpUrl"].iter().filter_map(|name| server.get(name)))
        .filter_map(Value::as_str);
    let line = server.get("command").and_then(Value::as_str).unwrap_or_default();
    CREDENTIALS.iter().any(is_given)
        || words.any(may_be_secret)
        || line.split(' ').skip(1).any(may_be_secret)
}

fn may_be_secret(word: &str) -> bool {
    let has_query = word.split_once("://").is_some_and(|(_, rest)| rest.contains('?'));
    let has_sign_in = word.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let is_named = word.starts_with('-') || word.contains(['=', ':']);
    let is_key =
        |part: &str| part.len() >= KEY_LENGTH_MIN && part.contains(|c: char| c.is_ascii_digit());
    has_query
        || has_sign_in
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_key)
        || word.split(|c: char| !c.is_ascii_hexdigit() && c != '-').any(is_key)
        || is_named && SECRET_WORDS.iter().any(|secret| word.to_lowercase().contains(secret))
}

/// From the member `name` of a client's settings: a hook's headers, sign-ins in URLs, and commands that
/// the user once allowed with a key in them.
fn drop_credentials(name: &str, value: &mut Value) {
    match value {
        Value::String(text) => *text = without_sign_in(text),
        Value::Array(items) if ["allow", "allowedTools"].contains(&name) => {
            items.retain(|item| !item.as_str().is_some_and(may_be_secret));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| drop_credentials(name, item)),
        Value::Object(members) => {
            members.remove("headers");
            members.iter_mut().for_each(|(name, member)| drop_credentials(name, member));
        }
        _ => {}
    }
}

/// The URLs of Codex's model, and the variables with its key, from its settings and its `-c` options.
pub(super) fn codex_provider(config: &Value, words: &[OsString]) -> (Vec<String>, Vec<String>) {
    let mut layers = vec![config.clone()];
    for word in words.iter().filter_map(|word| word.to_str()) {
        let setting = word.strip_prefix("--config=").unwrap_or(word);
        let quoted = || {
            toml::from_str(
                &setting.split_once('=').map(|(key, value)| format!("{key}={}", json!(value)))?,
            )
            .ok()
        };
        layers.extend(toml::from_str::<Value>(setting).ok().or_else(quoted));
    }
    let last = |pointer: &str| {
        layers.iter().rev().find_map(|layer| layer.pointer(pointer)?.as_str()).map(String::from)
    };
    let provider = last("/model_provider").unwrap_or("openai".into());
    let url =
        last(&format!("/model_providers/{provider}/base_url")).or_else(|| last("/openai_base_url"));
    (Vec::from_iter(url), Vec::from_iter(last(&format!("/model_providers/{provider}/env_key"))))
}

/// Codex's provider runs its searches, and no hook is told, so they cannot be made to ask. An option
/// comes before all of Codex's files, the project's too.
pub(super) fn switch_codex_search_off(words: &mut Vec<OsString>) -> Result<()> {
    let switches_on = |word: &str| {
        let setting =
            word.trim_start_matches("--config=").trim_start_matches("-c").trim_start_matches('=');
        let is_set = setting.split_once('=').is_some_and(|(key, _)| key.trim() == "web_search");
        word == "--search" || is_set && !setting.contains("disabled")
    };
    ensure!(
        !words.iter().filter_map(|word| word.to_str()).any(switches_on),
        "Codex's web search cannot be switched on, since the gate could not ask you before a search; \
         leave that option out"
    );
    // Codex drops the settings before a subcommand if others follow it.
    let is_setting = |word: &OsString| {
        word.to_str().is_some_and(|word| word.starts_with("-c") || word.starts_with("--config"))
    };
    let options = words.iter().take_while(|word| *word != "--").count();
    let last = words.iter().take(options).rposition(is_setting);
    words.insert(last.unwrap_or(1), "--config=web_search=\"disabled\"".into());
    Ok(())
}

/// Replaces any hook of the gate's that the user has installed, and switches the client's own sandbox
/// off, since none can start inside. `folder` is the client's own there.
pub(super) fn add_hook(
    client: Client,
    files: &mut BTreeMap<&str, Value>,
    folder: &Path,
    wait: u32,
) {
    let name = match client {
        Client::Claude | Client::Gemini => "settings.json",
        Client::Codex => "hooks.json",
        Client::Copilot => "hooks/oncegate.json",
    };
    let command = format!("{OWN_FOLDER}/bin/oncegate hook {}", client.name());
    let seconds = u64::from(wait) + SPARE_SECONDS;
    let file = files.entry(name).or_default();
    let mut trusted = Map::new();
    let after = client.other_events().iter().filter(|event| event.contains("Tool"));
    for event in after.chain(client.events_before_calls().first()) {
        let others = file.pointer(&format!("/hooks/{event}")).and_then(Value::as_array);
        let mut entries = others.cloned().unwrap_or_default();
        entries.retain(|entry| !entry.to_string().contains(&format!("hook {}", client.name())));
        // Codex skips a hook unless its settings hold this hash of it.
        let event_name = event.to_snake_case();
        let reviewed = json!({"event_name": event_name, "hooks": [
            {"async": false, "command": command, "timeout": seconds, "type": "command"},
        ]});
        trusted.insert(
            format!("{}:{event_name}:{}:0", folder.join(name).display(), entries.len()),
            json!({"trusted_hash": format!("sha256:{}", Digest::of(reviewed.to_string()))}),
        );
        entries.push(client.entry(&command, seconds, false));
        set(file, &["hooks", event], entries.into());
    }
    match client {
        Client::Claude => set(file, &["sandbox", "enabled"], false.into()),
        Client::Gemini => set(file, &["tools", "sandbox"], false.into()),
        Client::Copilot => set(file, &["version"], 1.into()),
        Client::Codex => {
            let config = files.entry("config.toml").or_default();
            set(config, &["web_search"], "disabled".into());
            let profiles = config.get_mut("profiles").and_then(Value::as_object_mut);
            for profile in profiles.into_iter().flat_map(Map::values_mut) {
                set(profile, &["web_search"], "disabled".into());
            }
            set(config, &["sandbox_mode"], "danger-full-access".into());
            trusted
                .into_iter()
                .for_each(|(key, state)| set(config, &["hooks", "state", &key], state));
        }
    }
}

fn set(place: &mut Value, path: &[&str], value: Value) {
    let Some((name, rest)) = path.split_first() else { return *place = value };
    let mut members = place.as_object().cloned().unwrap_or_default();
    set(members.entry(*name).or_insert(Value::Null), rest, value);
    *place = members.into();
}
