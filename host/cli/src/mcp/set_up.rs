//! Adds MCP servers and APIs to a gate's settings and policy, after a person has seen the change.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::audit::Source;
use oncegate::settings::Upstream;
use oncegate::{Checker, Digest, Error, Gate, LayerChange, MAIN_LAYER, PolicySource};
use oncegate_mcp::oauth::Account;
use oncegate_mcp::qualified_name;
use similar::TextDiff;
use toml::{Table, Value};

use super::presets::Preset;
use crate::author::block_on;
use crate::author::draft::{self, marks, sharing};
use crate::client_file;
use crate::commands::presets::furnish;
use crate::options::{GlobalOptions, account};
use crate::output::note;

/// The policy of a gate that had to exist before its first server would list any tools.
const NO_TOOLS: &str = "[tools]\n";

#[derive(Args)]
pub(super) struct Choices {
    /// Let each drafted tool that its server marks with readOnlyHint pass without a person
    #[arg(long)]
    pub(super) trust_annotations: bool,
    /// Do not ask before the policy is changed
    #[arg(long)]
    pub(super) yes: bool,
}

#[derive(Default)]
pub(super) struct NewServer {
    pub(super) name: String,
    /// Its `[upstreams.NAME]`.
    pub(super) settings: Table,
    /// More of that, which stays with its client. Only its hash is kept.
    pub(super) for_now: Table,
    /// The same with its variables filled in, for listing its tools.
    pub(super) filled_in: Table,
    pub(super) preset: Preset,
    /// The port that its authorization server expects the browser to come back to.
    pub(super) sign_in_port: Option<u16>,
}

pub(super) struct SetUp<'s> {
    options: &'s GlobalOptions,
    choices: &'s Choices,
    gate: Option<Gate>,
    /// The active policy's text, and what it is to become.
    before: String,
    after: String,
    /// What the settings gain.
    settings: Table,
    /// For each new server, a file for the hash of what stays with its client, such as `env`.
    sums: Vec<(PathBuf, String)>,
}

impl<'s> SetUp<'s> {
    pub(super) fn begin(options: &'s GlobalOptions, choices: &'s Choices) -> Result<Self> {
        let gate = match options.open() {
            Err(Error::NoGate(_)) => None,
            opened => Some(opened?),
        };
        let (settings, mut before) = (options.settings()?, String::new());
        ensure!(
            settings.server.watch_policy.is_none()
                && settings.policy.publishers.is_empty()
                && !settings.layers.contains_key(MAIN_LAYER),
            "this gate takes its policy from a watched file or from signed packs; add the server to that, with `oncegate policy draft --missing`"
        );
        if let Some(gate) = &gate {
            let source = gate.policy_source(main_version(gate)?)?;
            ensure!(
                source.custom_module().is_none(),
                "the active policy does not run this release's built-in module; add the server to it by hand, with `oncegate policy draft --missing`"
            );
            before = source.config().into();
        }
        Ok(Self {
            options,
            choices,
            gate,
            after: before.clone(),
            before,
            settings: Table::new(),
            sums: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, server: NewServer) -> Result<()> {
        let name = &server.name;
        check_name(name)?;
        let kept = self.kept("upstreams", name)?;
        let sum = if server.for_now.is_empty() {
            String::new()
        } else {
            Digest::of(server.for_now.to_string()).to_string()
        };
        let sum_path = self.options.dir.join(format!("imports/{name}.sha256"));
        let kept_sum = match self.sums.iter().find(|(path, _)| *path == sum_path) {
            Some((_, sum)) => sum.clone(),
            None => std::fs::read_to_string(&sum_path).unwrap_or_default(),
        };
        // Approvals and logins go by the name, so it must not come to mean another server.
        let is_same =
            |kept: &Table| server.settings.iter().all(|(key, value)| kept.get(key) == Some(value));
        ensure!(
            kept.as_ref().is_none_or(|kept| is_same(kept) && kept_sum == sum),
            "the gate has another server named `{name}`; choose a new name, or edit [upstreams.{name}] in {}",
            self.settings_path().display()
        );

        let mut settings = server.for_now;
        settings.extend(kept.clone().unwrap_or_else(|| server.settings.clone()));
        settings.extend(server.filled_in);
        let upstream: Upstream = settings.try_into()?;
        let listed = self.list_tools(name, &upstream, server.sign_in_port)?;

        let own = declared(&self.after, name)?.1;
        let cwd = upstream.cwd.clone().unwrap_or_default();
        let preset = if own.is_empty() {
            server.preset.fill(name, &upstream.command, &cwd, &self.options.dir)?
        } else {
            String::new()
        };
        let in_preset = declared(&preset, name)?.0;
        let is_wanted = |tool: &str| {
            !in_preset.contains(tool)
                && !own.contains(&qualified_name(name, tool))
                && !own.contains(tool)
        };
        let drafted = draft::draft_from(&listed, self.choices.trust_annotations, is_wanted)?;
        let tools = if drafted.is_empty() {
            preset
        } else {
            format!("{preset}\n{}{drafted}", draft::HEADER)
        };
        self.append(name, "MCP server", &tools)?;
        if kept.is_none() {
            self.keep("upstreams", name, server.settings);
            if sum != kept_sum {
                self.sums.push((sum_path, sum));
            }
        }
        Ok(())
    }

    /// `tools` are those that the policy lacks.
    pub(super) fn add_api(&mut self, name: &str, settings: Table, tools: &str) -> Result<()> {
        check_name(name)?;
        match self.kept("apis", name)? {
            // The credential goes by the name, so it must not come to mean another API.
            Some(kept) => ensure!(
                kept.get("url") == settings.get("url"),
                "the gate has another API named `{name}`; choose a new name, or edit [apis.{name}] in {}",
                self.settings_path().display()
            ),
            None => self.keep("apis", name, settings),
        }
        if declared(tools, name)?.0.is_empty() {
            return Ok(());
        }
        self.append(name, "API", &format!("{}{tools}", draft::HEADER))
    }

    /// The method and path of each route that the policy has in this API.
    pub(super) fn routes_of(&self, api: &str) -> Result<Vec<(String, String)>> {
        let policy: Table = self.after.parse()?;
        let route = |tool: &String| {
            let http = policy.get("tools")?.get(tool)?.get("http")?;
            Some((http.get("method")?.as_str()?.into(), http.get("path")?.as_str()?.into()))
        };
        Ok(declared(&self.after, api)?.1.iter().filter_map(route).collect())
    }

    /// Puts `tools` at the end of the policy, good only on the target `name`.
    fn append(&mut self, name: &str, kind: &str, tools: &str) -> Result<()> {
        if tools.is_empty() {
            return Ok(());
        }
        let taken = declared(&self.after, name)?.0;
        let tools = sharing::tie_to_server(tools, name, |tool| taken.contains(tool))?;
        let after =
            format!("{}\n\n# The {kind} `{name}`.\n{}", self.after.trim_end(), tools.trim_start());
        let after = marks::join(after.trim_start(), |tool| !taken.contains(tool))?;
        let checker = Checker::new(&self.options.author_settings()?)?;
        checker.load(&PolicySource::new(&after).named("the new policy"))?;
        self.after = after;
        Ok(())
    }

    /// The table `[SECTION.NAME]`, if the settings have it or are about to. A server and an API with
    /// one name would share their tools and approvals.
    fn kept(&self, section: &str, name: &str) -> Result<Option<Table>> {
        let all = [self.settings_text()?.parse::<Table>()?, self.settings.clone()];
        let find =
            |section| all.iter().find_map(|settings| settings.get(section)?.get(name)?.as_table());
        let other = if section == "apis" { "upstreams" } else { "apis" };
        ensure!(find(other).is_none(), "the gate has [{other}.{name}]; choose a new name");
        Ok(find(section).cloned())
    }

    fn keep(&mut self, section: &str, name: &str, settings: Table) {
        if let Value::Table(all) = self.settings.entry(section).or_insert(Table::new().into()) {
            all.insert(name.into(), settings.into());
        }
    }

    /// Returns the active policy's version and text.
    pub(super) fn finish(mut self) -> Result<(Digest, String)> {
        if self.after != self.before {
            self.review()?;
        }
        let (after, copy) = (self.after.clone(), self.options.dir.join("policy.toml"));
        let gate = self.gate_with(&after)?;
        let active = main_version(&gate)?;
        let current = gate.policy_source(active)?;
        ensure!(
            [&*self.before, &after, NO_TOOLS].contains(&current.config()),
            "the active policy has changed meanwhile; run this again"
        );
        let policy = gate.admin().push_policy(&PolicySource::new(&after).named("policy.toml"))?;
        note(&policy.warnings.to_string());
        self.sums.iter().try_for_each(|(path, sum)| client_file::replace(path, sum))?;
        if !self.settings.is_empty() {
            let text = format!("{}\n{}", self.settings_text()?, self.settings);
            text.parse::<Table>().context(
                "the settings write `upstreams` or `apis` in a way that takes no more tables",
            )?;
            client_file::replace(&self.settings_path(), &text)?;
        }
        if active != policy.version {
            let change = LayerChange::Activate { version: policy.version, replaces: Some(active) };
            gate.admin().change_layer(MAIN_LAYER, change)?;
        }
        match std::fs::read_to_string(&copy) {
            Ok(text) if text != self.before && text != after => note(&format!(
                "{} differs from the active policy, so it is left as it is; `oncegate policy show` prints the new one",
                copy.display()
            )),
            _ => {
                client_file::replace(&copy, &after)?;
                furnish(&self.options.dir, &after)?;
            }
        }
        Ok((policy.version, after))
    }

    fn review(&self) -> Result<()> {
        match self.before.is_empty() {
            true => note(&self.after),
            false => {
                note(&TextDiff::from_lines(&self.before, &self.after).unified_diff().to_string())
            }
        }
        if !self.choices.yes && std::io::stdin().is_terminal() {
            note("Make this the gate's policy? You can edit it afterwards. [y/N]");
            let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(
                ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
                "the policy was left as it is"
            );
        }
        Ok(())
    }

    fn list_tools(&mut self, name: &str, upstream: &Upstream, port: Option<u16>) -> Result<String> {
        let account = |gate: Option<&Gate>| Account::new(name, upstream.clone(), gate, &account());
        if block_on(async { Ok(account(self.gate.as_ref()).needs_sign_in().await) })? {
            block_on(super::login::sign_in(&account(Some(&self.gate_with(NO_TOOLS)?)), port))?;
        }
        draft::list_tools(account(self.gate.as_ref()))
    }

    /// The gate, which is made with `policy` if there is none.
    fn gate_with(&mut self, policy: &str) -> Result<Gate> {
        if self.gate.is_none() {
            Gate::builder()
                .settings(self.options.settings()?)
                .init(&self.options.dir, &PolicySource::new(policy).named("policy.toml"))?;
            note(&format!("made a gate in {}", self.options.dir.display()));
        }
        Ok(self.gate.insert(self.options.open()?).clone())
    }

    fn settings_path(&self) -> PathBuf {
        self.options.dir.join("oncegate.toml")
    }

    fn settings_text(&self) -> Result<String> {
        let path = self.settings_path();
        Ok(if path.exists() {
            oncegate::read_text(&path, 1 << 20, "settings")?
        } else {
            String::new()
        })
    }
}

/// The names of all of a policy's tools, and of those that list `server` among their targets.
fn declared(policy: &str, server: &str) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let Some(Value::Table(tools)) = policy.parse::<Table>()?.remove("tools") else {
        return Ok(Default::default());
    };
    let is_own = |tool: &Value| {
        tool.get("targets")
            .and_then(Value::as_array)
            .is_some_and(|targets| targets.contains(&server.into()))
    };
    let own = tools.iter().filter(|(_, tool)| is_own(tool)).map(|(name, _)| name.clone());
    Ok((tools.keys().cloned().collect(), own.collect()))
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    ensure!(
        (1..=64).contains(&name.len())
            && name.chars().all(is_plain)
            && !name.contains("__")
            && !name.starts_with('-'),
        "a name has up to 64 letters, digits, hyphens and single underscores"
    );
    Ok(())
}

fn main_version(gate: &Gate) -> Result<Digest> {
    let message = "the policy has no main layer; add the server to another by hand, with `oncegate policy draft --missing`";
    gate.admin().layers()?.remove(MAIN_LAYER).context(message)
}
