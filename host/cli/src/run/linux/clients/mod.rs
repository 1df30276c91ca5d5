//! A known client inside: a throw-away copy of its settings with the hook in it, its sign-in, and this
//! project's history.

mod history;
mod known;
mod settings;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use known::known;
use oncegate_confine::{Home, Program, Walls};
use oncegate_egress::tunnel::Place;
use oncegate_hook::Client;
use serde_json::{Map, Value, json};

use super::plan::Surroundings;
use super::servers::Entry;
use crate::client_file::{self, ClientFile};

pub(super) struct Installed {
    client: Client,
    /// The client's folder outside.
    real: PathBuf,
    /// Where its model is.
    pub(super) models: Vec<Place>,
    pub(super) servers: BTreeMap<String, Entry>,
    /// For the user.
    pub(super) notes: Vec<String>,
    /// By file, the members of the sign-in as they were copied in.
    sign_in: BTreeMap<&'static str, Map<String, Value>>,
}

pub(super) fn named(name: &str) -> Option<Client> {
    Client::value_variants().iter().copied().find(|client| client.name() == name)
}

pub(super) fn of_program(program: &OsString) -> Option<Client> {
    named(Path::new(program).file_name()?.to_str()?)
}

impl Installed {
    pub(super) fn new(
        client: Client,
        Surroundings { home, state, project, .. }: &Surroundings,
        wait: u32,
        walls: &mut Walls,
        program: &mut Program,
    ) -> Result<Self> {
        let known = known(client);
        let mut installed = Self {
            client,
            real: client.home()?,
            models: Vec::new(),
            servers: BTreeMap::new(),
            notes: Vec::new(),
            sign_in: BTreeMap::new(),
        };
        let inside = home.join(installed.folder());
        let moved = if client == Client::Gemini { home } else { &inside };
        program.variables.insert(known.home_variable.into(), moved.into());
        let names = std::env::vars_os().flat_map(|(name, _)| name.into_string());
        program.passed.extend(names.filter(|name| known.reads_variable(name)));

        let mut files = BTreeMap::new();
        for name in known.settings.split(' ') {
            let mut value = ClientFile::read(&installed.real_file(name))?.value;
            installed.leave_secrets_out(name, &mut value, project.root());
            files.insert(name, value);
        }
        for (name, members) in known.sign_in {
            let kept = only(&ClientFile::read(&installed.real_file(name))?.value, members);
            if !kept.is_empty() {
                files.entry(*name).or_insert_with(|| kept.clone().into());
            }
            installed.sign_in.insert(name, kept);
        }
        installed.find_model(&files, program);
        if client == Client::Codex {
            settings::switch_codex_search_off(&mut program.words)?;
        }
        settings::add_hook(client, &mut files, &inside, wait);
        for (name, value) in files.iter().filter(|(_, value)| **value != json!({})) {
            let text =
                if name.ends_with(".toml") { toml::to_string(value)? } else { value.to_string() };
            walls.home().write(installed.folder().join(name), text.as_bytes())?;
        }
        for name in known.shown.split(' ') {
            if let Ok(source) = installed.real.join(name).canonicalize() {
                walls.show_without_secrets(&source, &inside.join(name));
            }
        }
        let source = state.join("history").join(client.name());
        oncegate::create_private_dir(&source)?;
        history::copy_in(client, &installed.real.join(known.history), project.root(), &source);
        walls.share(&source, &inside.join(known.history), true);
        Ok(installed)
    }

    /// A renewed sign-in voids the old one, so it must reach the real folder.
    pub(super) fn keep_sign_in(&self, home: &Home) -> Result<()> {
        for (name, members) in known(self.client).sign_in {
            let Some(text) = home.read(self.folder().join(name)) else { continue };
            let copy = tempfile::Builder::new().suffix(".json").tempfile()?;
            std::fs::write(&copy, text)?;
            let now = only(&ClientFile::read(copy.path())?.value, members);
            if !now.is_empty() && self.sign_in.get(name) != Some(&now) {
                let file = ClientFile::read(&self.real_file(name))?;
                let mut value = file.value.as_object().cloned().unwrap_or_default();
                value.extend(now);
                client_file::replace(&file.path, &file.edited(&value.into())?)?;
            }
        }
        Ok(())
    }

    /// From the home folder inside.
    fn folder(&self) -> PathBuf {
        format!(".{}", self.client.name()).into()
    }

    fn real_file(&self, name: &str) -> PathBuf {
        let is_moved = std::env::var_os(known(self.client).home_variable)
            .is_some_and(|folder| !folder.is_empty());
        match self.real.parent() {
            Some(home) if name == ".claude.json" && !is_moved => home.join(name),
            _ => self.real.join(name),
        }
    }

    /// Only the user's own words name it: their variables, their settings and the command line.
    fn find_model(&mut self, files: &BTreeMap<&str, Value>, program: &mut Program) {
        let known = known(self.client);
        let mut urls = Vec::from_iter(std::env::var(known.model_variables).ok());
        let in_settings = files
            .get("settings.json")
            .and_then(|file| file.get("env")?.get(known.model_variables)?.as_str());
        urls.extend(in_settings.map(String::from));
        if let Some(config) = files.get("config.toml") {
            let (named, keys) = settings::codex_provider(config, &program.words);
            urls.extend(named);
            program.passed.extend(keys);
        }
        if urls.is_empty() {
            urls.extend(known.model_hosts.split(' ').map(|host| format!("https://{host}")));
        }
        self.models = urls.iter().filter_map(|url| Place::of_url(url)).collect();
    }
}

fn only(file: &Value, members: &str) -> Map<String, Value> {
    members.split(' ').filter_map(|name| Some((name.into(), file.get(name)?.clone()))).collect()
}
