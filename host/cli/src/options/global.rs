//! The options that every command takes, which say where the gate is.

use std::path::PathBuf;
use std::time::Duration;

use oncegate::{Actor, Error, Gate, Identity, Role, Settings};
use oncegate_api::Connection;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalOptions {
    /// The gate's directory
    #[arg(long, global = true, env = "ONCEGATE_DIR", default_value = ".oncegate")]
    pub(crate) dir: PathBuf,
    /// `dir` is only the default.
    #[arg(skip)]
    pub(crate) names_no_gate: bool,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The ledger, if not that of the settings: sqlite:PATH, postgres://... or redis://...
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) ledger: Option<String>,
    /// Work on the gate that is served at this address, instead of a directory
    #[arg(long, global = true, env = "ONCEGATE_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,
    /// An API key or a JWT for that server
    #[arg(long, global = true, env = "ONCEGATE_KEY", hide_env_values = true)]
    pub(crate) key: Option<String>,
}

/// Where a running server says that its pages are.
pub(crate) const ORIGIN_FILE: &str = "server.url";
/// Where proxies serve the pages, whenever one of them runs.
pub(crate) const PAGES_FILE: &str = "pages.url";

/// Whoever can open the directory is an operator, known to the log by their account's name.
pub(crate) fn account() -> String {
    std::env::var(if cfg!(windows) { "USERNAME" } else { "USER" })
        .ok()
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "local".into())
}

impl GlobalOptions {
    pub(crate) fn settings(&self) -> oncegate::Result<Settings> {
        let mut settings = Settings::read(&self.dir)?;
        if let Some(url) = &self.ledger {
            settings.ledger.url = url.clone().into();
        }
        Ok(settings)
    }

    /// For trying a policy, which is under the gate's limits if there is one.
    pub(crate) fn author_settings(&self) -> oncegate::Result<Settings> {
        let mut settings = Settings::read(&self.dir)?;
        settings.cache.dir = settings.cache.dir.map(|cache| self.dir.join(cache));
        Ok(settings)
    }

    /// For what needs the gate's own directory.
    pub(crate) fn open(&self) -> oncegate::Result<Gate> {
        self.require_local()?;
        Ok(Gate::builder()
            .settings(self.settings()?)
            .open(&self.dir)?
            .acting_as(Actor::operator(&account()).with_credential("directory")))
    }

    pub(crate) fn require_local(&self) -> oncegate::Result<()> {
        match self.server {
            Some(_) => Err(Error::Invalid(
                "this works on a gate's directory, not with --server or ONCEGATE_SERVER".into(),
            )),
            None => Ok(()),
        }
    }

    /// Where the approval pages of the gate in the directory are, or last were.
    pub(crate) fn pages_origin(&self, gate: &Gate) -> Option<String> {
        let read = |file| {
            std::fs::read_to_string(self.dir.join(file)).ok().filter(|origin| !origin.is_empty())
        };
        let running = || read(ORIGIN_FILE).or_else(|| read(PAGES_FILE));
        let origin = gate.settings().server.public_url.clone().or_else(running);
        origin.map(|origin| origin.trim_end_matches('/').into())
    }

    pub(crate) fn connect(&self) -> oncegate::Result<Connection> {
        match (&self.server, &self.key) {
            (Some(url), Some(key)) => Connection::remote(url, key, Duration::from_secs(30)),
            (Some(_), None) => {
                Err(Error::Invalid("--server needs a key, from ONCEGATE_KEY or --key".into()))
            }
            (None, _) => {
                let gate = self.open()?;
                let origin = self.pages_origin(&gate);
                Ok(Connection::local(
                    &gate,
                    Identity::new(account(), [Role::Operator]),
                    origin.as_deref(),
                ))
            }
        }
    }
}
