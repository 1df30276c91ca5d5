//! `mcp add`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;
use toml::{Table, Value};

use super::entries::{self, Entries};
use super::presets::Preset;
use super::set_up::{Choices, NewServer, SetUp};
use crate::files::as_text;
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
    let (name, mut set_up) = (&add.name, SetUp::begin(options, &add.choices)?);
    if let Some(file) = &add.write {
        let is_free =
            Entries::read(file)?.all()?.get(name).is_none_or(|entry| entries::is_proxy(entry));
        ensure!(
            is_free,
            "{} has a server named `{name}`; put that behind the gate with `oncegate mcp import`",
            file.display()
        );
    }
    let preset = add.preset.unwrap_or_else(|| Preset::of(&add.command));
    set_up.add(NewServer {
        name: name.clone(),
        settings: add.settings()?,
        for_now: Table::new(),
        preset,
    })?;
    let (version, policy) = set_up.finish()?;

    let entry = entries::of_proxy(options, name)?;
    let servers = json!({name: entry});
    let text = match &add.write {
        Some(file) => {
            let mut client = Entries::read(file)?;
            if !client.all()?.contains_key(name) {
                client.set(name, &entries::to_text(&entry)?)?;
                client.save()?;
            }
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
    fn settings(&self) -> Result<Table> {
        let mut settings = Table::new();
        let mut set = |key: &str, value: Value| settings.insert(key.into(), value);
        if let Some(url) = &self.url {
            set("url", url.as_str().into());
        } else {
            set("command", self.command.clone().into());
            set("cwd", as_text(&std::env::current_dir()?)?.into());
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
