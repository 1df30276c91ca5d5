//! `mcp add`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use oncegate_executor::path_text;
use serde_json::{Map, json};
use toml::{Table, Value};

use super::dialect::Dialect;
use super::entries::{self, Place};
use super::presets::Preset;
use super::set_up::{Choices, NewServer, SetUp};
use crate::client_file::{self, ClientFile};
use crate::options::{GlobalOptions, name_and_value};
use crate::output::{Output, Status, note};

#[derive(Args)]
#[command(group(ArgGroup::new("place").required(true)))]
pub(super) struct Add {
    /// The server's name, for approvers and in the client
    name: String,
    /// Its Streamable HTTP endpoint
    #[arg(long, group = "place")]
    url: Option<String>,
    /// A header for that endpoint
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = header, conflicts_with = "command")]
    headers: Vec<(String, String)>,
    /// A variable for its command
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value, conflicts_with = "url")]
    env: Vec<(String, String)>,
    /// The built-in policy to use; by default the one that its command names
    #[arg(long, conflicts_with = "url")]
    preset: Option<Preset>,
    /// Hold a call for this long while it waits for a person, if the client cannot open links
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// Put the entry into this client's settings, instead of printing it
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    #[command(flatten)]
    choices: Choices,
    /// Its command and arguments
    #[arg(last = true, group = "place")]
    command: Vec<String>,
}

pub(super) fn run(options: &GlobalOptions, add: &Add, out: Output) -> Result<Status> {
    let name = &add.name;
    let mut set_up = SetUp::begin(options, &add.choices)?;
    if let Some(path) = &add.write {
        let file = ClientFile::read(path)?;
        ensure!(
            add.place_in(&file)?.entry(&file.value).is_none_or(entries::is_proxy),
            "{} has a server named `{name}`; put that behind the gate with `oncegate mcp import`",
            path.display()
        );
    }
    let preset = add.preset.unwrap_or_else(|| Preset::of(&add.command));
    let settings = add.settings()?;
    set_up.add(NewServer { name: name.clone(), settings, preset, ..NewServer::default() })?;
    let (version, policy) = set_up.finish()?;

    let mut entry = Map::new();
    entries::point_at_proxy(&mut entry, Dialect::Common, options, name, &[])?;
    let servers = json!({name: entry});
    let text = match &add.write {
        Some(file) => {
            add.write_into(&ClientFile::read(file)?, options)?;
            format!("`{name}` is in {}; restart the client", file.display())
        }
        None => {
            note("put this into your client's settings, or run this again with --write FILE");
            serde_json::to_string_pretty(&json!({"mcpServers": servers}))?
        }
    };
    let result = json!({"mcpServers": servers, "policy_version": version, "policy": policy});
    out.show_file(&result, &(text + "\n"))
}

impl Add {
    fn place_in(&self, file: &ClientFile) -> Result<Place> {
        Ok(Place { name: self.name.clone(), dialect: Dialect::of(file)?, project: None })
    }

    fn write_into(&self, file: &ClientFile, options: &GlobalOptions) -> Result<()> {
        let place = self.place_in(file)?;
        if place.entry(&file.value).is_some() {
            return Ok(());
        }
        let mut settings = file.value.clone();
        let entry = place.entry_mut(&mut settings)?;
        entries::point_at_proxy(entry, place.dialect, options, &self.name, &[])?;
        // Copilot CLI offers only the tools that an entry lists.
        if file.path.ends_with("mcp-config.json") {
            entry.insert("tools".into(), json!(["*"]));
        }
        client_file::replace(&file.path, &file.edited(&settings)?)
    }

    fn settings(&self) -> Result<Table> {
        let mut settings = Table::new();
        let mut set = |key: &str, value: Value| settings.insert(key.into(), value);
        if let Some(url) = &self.url {
            set("url", url.as_str().into());
        } else {
            set("command", self.command.clone().into());
            set("cwd", path_text(&std::env::current_dir()?)?.into());
        }
        for (key, pairs) in [("headers", &self.headers), ("env", &self.env)] {
            if !pairs.is_empty() {
                set(
                    key,
                    Table::from_iter(
                        pairs.iter().map(|(name, value)| (name.clone(), value.as_str().into())),
                    )
                    .into(),
                );
            }
        }
        if let Some(seconds) = self.wait {
            set("wait_seconds", seconds.into());
        }
        Ok(settings)
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected NAME: VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}
