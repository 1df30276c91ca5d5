//! Reads one entry of a client's settings as that client would.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use heck::ToShoutySnakeCase;
use oncegate_executor::path_text;
use serde::Deserialize;
use serde_json::Value;
use toml::Table;

use super::presets::Preset;
use super::set_up::NewServer;
use super::variables::{Variables, variable};

/// What says where a server is and how to sign in, and so leaves the client's entry.
pub(crate) const MOVED: [&str; 12] = [
    "command",
    "args",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "oauth",
    "auth",
];
/// Ways to sign in that only the client has.
const CLIENTS_OWN: [&str; 4] =
    ["headersHelper", "http_headers_helper", "authProviderType", "bearer_token"];

/// A server for the gate, and what its client's entry must hand to the proxy.
pub(super) struct Foreign {
    pub(super) server: NewServer,
    pub(super) handover: Handover,
}

/// A value that follows a variable stays with the client, which fills it in at each start.
#[derive(Default)]
pub(super) struct Handover {
    pub(super) proxy_args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// Codex gives a program only the variables that its entry names.
    pub(super) env_vars: Vec<String>,
}

pub(super) struct Surroundings<'c> {
    pub(super) variables: Variables<'c>,
    /// `None` for a server that the client starts in whichever project is open.
    pub(super) project: Option<&'c Path>,
    /// The folder of the client's file.
    pub(super) folder: &'c Path,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    transport: String,
    disabled: bool,
    enabled: Option<bool>,
    command: Option<Words>,
    args: Vec<String>,
    cwd: Option<String>,
    #[serde(alias = "environment")]
    env: BTreeMap<String, Value>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
    #[serde(alias = "auth")]
    oauth: Value,
    scopes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` is neither a text nor a list of them")]
enum Words {
    One(String),
    Many(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OAuth {
    enabled: Option<bool>,
    #[serde(alias = "CLIENT_ID", alias = "client_id")]
    client_id: Option<String>,
    #[serde(alias = "CLIENT_SECRET", alias = "client_secret")]
    client_secret: Option<String>,
    #[serde(alias = "scope")]
    scopes: Option<Words>,
    #[serde(alias = "callback_port")]
    callback_port: Option<u16>,
    redirect_uri: Option<String>,
}

impl Words {
    fn all(&self) -> &[String] {
        match self {
            Self::One(word) => std::slice::from_ref(word),
            Self::Many(words) => words,
        }
    }
}

pub(super) fn read(name: String, value: &Value, around: &Surroundings<'_>) -> Result<Foreign> {
    let entry = Entry::deserialize(value)?;
    ensure!(!entry.disabled && entry.enabled != Some(false), "it is disabled");
    ensure!(
        entry.transport != "sse",
        "it uses the old SSE transport; give it its Streamable HTTP URL"
    );
    if let Some(key) = CLIENTS_OWN.iter().find(|key| value.get(key).is_some()) {
        bail!("only its client can sign in by `{key}`; give a --header to `oncegate mcp add`");
    }
    let server = NewServer { name, ..NewServer::default() };
    let mut foreign = Foreign { server, handover: Handover::default() };
    match (&entry.command, &entry.url) {
        (Some(_), Some(_)) => bail!("it has both `command` and `url`; keep the one that is meant"),
        (Some(words), None) => entry.program(words, around, &mut foreign.server)?,
        (None, Some(url)) => {
            let url = around.variables.fill_in_folders(url)?;
            foreign.server.settings.insert("url".into(), url.into());
            entry.headers(&around.variables, &mut foreign)?;
            entry.sign_in(&around.variables, &mut foreign.server)?;
        }
        (None, None) => bail!("it has neither `command` nor `url`"),
    }
    Ok(foreign)
}

/// The server of an entry in `file`, as its client would start it now in `project`. It has a folder
/// only if it needs one.
#[cfg(target_os = "linux")]
pub(crate) fn as_it_starts(
    value: &Value,
    file: &Path,
    project: &Path,
) -> Result<oncegate::settings::Upstream> {
    use super::dialect::Dialect;

    fn fill_in(value: &mut Value, variables: &Variables<'_>) -> Result<()> {
        match value {
            Value::String(text) => *text = variables.fill_in(text)?,
            Value::Array(all) => all.iter_mut().try_for_each(|one| fill_in(one, variables))?,
            Value::Object(all) => all.values_mut().try_for_each(|one| fill_in(one, variables))?,
            _ => {}
        }
        Ok(())
    }
    let dialect = if file.ends_with("config.toml") { Dialect::Codex } else { Dialect::Common };
    let mut value = value.clone();
    fill_in(&mut value, &Variables::new(dialect, file, Some(project))?)?;
    // In Codex's spelling nothing is a variable, so none is filled in twice.
    let variables = Variables::new(Dialect::Codex, file, Some(project))?;
    let around = Surroundings { variables, project: Some(project), folder: project };
    let NewServer { mut settings, filled_in, .. } = read(String::new(), &value, &around)?.server;
    settings.extend(filled_in);
    Ok(settings.try_into()?)
}

/// The variable through which a client hands this header to the proxy.
pub(super) fn header_variable(header: &str) -> String {
    format!("MCP_HEADER_{}", header.to_shouty_snake_case())
}

impl Entry {
    fn program(
        &self,
        words: &Words,
        around: &Surroundings<'_>,
        server: &mut NewServer,
    ) -> Result<()> {
        let variables = &around.variables;
        let words = words.all().iter().chain(&self.args);
        let command =
            words.map(|word| variables.fill_in_folders(word)).collect::<Result<Vec<_>>>()?;
        let cwd = variables.fill_in_folders(self.cwd.as_deref().unwrap_or_default())?;
        server.preset = Preset::of(&command);
        let follows_project = self.cwd.is_some() || server.preset.is_rooted_in_cwd(&command);
        ensure!(
            !follows_project || around.project.is_some() || Path::new(&cwd).is_absolute(),
            "its folder is whichever project is open; run `oncegate mcp add` in each project"
        );
        server.settings.insert("command".into(), command.into());

        // A preset's policy names the folder. Any other server starts where its client says.
        let is_fixed = self.cwd.is_some() || server.preset != Preset::None;
        let holder = if is_fixed { &mut server.settings } else { &mut server.for_now };
        let cwd = around.project.unwrap_or(around.folder).join(cwd);
        holder.insert("cwd".into(), path_text(&cwd)?.into());

        let mut written = Table::new();
        let mut filled_in = Table::new();
        for (name, value) in self.env.iter().filter(|(_, value)| !value.is_null()) {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            // What the client asks its user for is seldom needed to list the tools.
            let is_asked = text.contains("${input:") || text.contains("{file:");
            let now = if is_asked { "unknown".into() } else { variables.fill_in(&text)? };
            filled_in.insert(name.clone(), now.into());
            written.insert(name.clone(), text.into());
        }
        if !written.is_empty() {
            server.for_now.insert("env".into(), written.into());
            server.filled_in.insert("env".into(), filled_in.into());
        }
        Ok(())
    }

    fn headers(&self, variables: &Variables<'_>, foreign: &mut Foreign) -> Result<()> {
        let Foreign { server, handover } = foreign;
        let mut fixed = Table::new();
        let mut changing = Table::new();
        let mut filled_in = Table::new();
        for (header, text) in &self.headers {
            filled_in.insert(header.clone(), variables.fill_in(text)?.into());
            if variables.are_in(text) {
                let name = header_variable(header);
                handover.proxy_args.push(format!("--header-env={header}={name}"));
                handover.env.insert(name, text.clone());
                changing.insert(header.clone(), text.as_str().into());
            } else {
                fixed.insert(header.clone(), text.as_str().into());
            }
        }
        for (header, name) in &self.env_http_headers {
            filled_in.extend(variable(name).map(|value| (header.clone(), value.into())));
            handover.proxy_args.push(format!("--header-env={header}={name}"));
            handover.env_vars.push(name.clone());
            changing.insert(header.clone(), name.as_str().into());
        }
        if let Some(name) = &self.bearer_token_env_var {
            server.filled_in.insert("token".into(), variable(name)?.into());
            server.for_now.insert("token".into(), name.as_str().into());
            handover.proxy_args.push(format!("--token-env={name}"));
            handover.env_vars.push(name.clone());
        }
        server.settings.insert("headers".into(), fixed.into());
        if !changing.is_empty() {
            server.for_now.insert("headers".into(), changing.into());
            server.filled_in.insert("headers".into(), filled_in.into());
        }
        Ok(())
    }

    fn sign_in(&self, variables: &Variables<'_>, server: &mut NewServer) -> Result<()> {
        let oauth = match &self.oauth {
            block @ Value::Object(_) => OAuth::deserialize(block).context("in its `oauth`")?,
            _ => OAuth::default(),
        };
        if oauth.enabled == Some(false) {
            return Ok(());
        }
        for (key, text) in
            [("client_id", &oauth.client_id), ("client_secret", &oauth.client_secret)]
        {
            if let Some(text) = text {
                server.settings.insert(key.into(), variables.fill_in(text)?.into());
            }
        }
        let scopes = oauth.scopes.as_ref().map_or(&*self.scopes, Words::all);
        let scopes = Vec::from_iter(scopes.iter().flat_map(|scope| scope.split_whitespace()));
        if !scopes.is_empty() {
            server.settings.insert("scopes".into(), scopes.into());
        }
        let redirect = oauth.redirect_uri.and_then(|uri| url::Url::parse(&uri).ok());
        server.sign_in_port = oauth.callback_port.or(redirect.and_then(|uri| uri.port()));
        Ok(())
    }
}
