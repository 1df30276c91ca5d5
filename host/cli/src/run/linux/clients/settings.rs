//! How a client's settings differ inside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use heck::ToSnakeCase;
use oncegate::Digest;
use oncegate_confine::OWN_FOLDER;
use oncegate_hook::Client;
use serde_json::{Map, Value, json};

use super::Installed;
use super::known::known;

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
const SECRET_WORDS: [&str; 6] = ["token", "secret", "passw", "auth", "key", "credential"];

impl Installed {
    pub(super) fn leave_secrets_out(&mut self, name: &str, file: &mut Value, root: &Path) {
        let Some(file) = file.as_object_mut() else { return };
        if let Some(variables) = file.get_mut("env").and_then(Value::as_object_mut) {
            let mut starts =
                known(self.client).variables.split(' ').filter_map(|glob| glob.split('*').next());
            let starts = Vec::from_iter(&mut starts);
            variables.retain(|name, _| starts.iter().any(|start| name.starts_with(start)));
        }
        for member in ["shell_environment_policy", "otel", "telemetry"] {
            file.remove(member);
        }
        if name == ".claude.json"
            && let Some(projects) = file.get_mut("projects").and_then(Value::as_object_mut)
        {
            projects.retain(|folder, _| root.starts_with(folder));
            for project in projects.values_mut().filter_map(Value::as_object_mut) {
                self.move_servers_out(project);
            }
        }
        self.move_servers_out(file);
    }

    fn move_servers_out(&mut self, settings: &mut Map<String, Value>) {
        for list in ["mcpServers", "mcp_servers"] {
            let Some(servers) = settings.get_mut(list).and_then(Value::as_object_mut) else {
                continue;
            };
            servers.retain(|name, server| self.move_out(name, server));
        }
    }

    /// Whether the client can still use the server.
    fn move_out(&mut self, name: &str, server: &mut Value) -> bool {
        let program = Path::new(server.get("command").and_then(Value::as_str).unwrap_or_default());
        let arguments = server.get("args").and_then(Value::as_array).cloned().unwrap_or_default();
        let upstream = arguments.iter().skip_while(|word| *word != "--upstream").nth(1);
        let outside_name = match upstream.filter(|_| program.ends_with("oncegate")) {
            Some(upstream) => upstream.clone(),
            None if !needs_credential(server) => return true,
            None => {
                let Ok(described) = serde_json::from_value(server.clone()) else {
                    self.notes.push(format!("the MCP server `{name}` is left out, since its credential would be inside; put it behind the gate with `oncegate mcp import`"));
                    return false;
                };
                self.servers.insert(name.into(), described);
                name.into()
            }
        };
        if let Some(entry) = server.as_object_mut() {
            entry.retain(|member, _| member != "cwd" && !CREDENTIALS.contains(&member.as_str()));
            entry.insert("command".into(), format!("{OWN_FOLDER}/bin/oncegate").into());
            entry.insert("args".into(), json!(["mcp", "--upstream", outside_name]));
        }
        true
    }
}

fn needs_credential(server: &Value) -> bool {
    let is_given = |member: &&str| {
        server.get(member).is_some_and(|value| *value != json!({}) && *value != json!([]))
    };
    let arguments = server.get("args").and_then(Value::as_array).into_iter().flatten();
    let mut words = arguments
        .chain(["url", "httpUrl"].iter().filter_map(|name| server.get(name)))
        .filter_map(Value::as_str);
    let is_secret = |word: &str| {
        let has_sign_in = word.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
        let is_named = word.starts_with('-') || word.contains(['=', ':']);
        has_sign_in
            || is_named && SECRET_WORDS.iter().any(|secret| word.to_lowercase().contains(secret))
    };
    CREDENTIALS.iter().any(is_given) || words.any(is_secret)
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
