//! The commands that work on a gate, in a directory or behind a URL.

pub(crate) mod access;
pub(crate) mod audit;
pub(crate) mod backtest;
pub(crate) mod calls;
pub(crate) mod intents;
pub(crate) mod mcp;
pub(crate) mod policies;
pub(crate) mod serve;
pub(crate) mod state;

use std::time::Duration;

use oncegate::{Actor, Error, Gate, Identity, Role, Settings, Time};
use oncegate_server::Connection;
use oncegate_server::api::wire::Page;

use crate::arguments::Cli;

/// Where a running server says that its pages are.
const ORIGIN_FILE: &str = "server.url";

/// Whoever can open the directory is an operator, known to the log by their account's name.
pub(crate) fn account() -> String {
    std::env::var("USER").ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "local".into())
}

impl Cli {
    pub(crate) fn settings(&self) -> oncegate::Result<Settings> {
        let mut settings = Settings::read(&self.dir)?;
        if let Some(url) = &self.ledger {
            settings.ledger.url = url.clone().into();
        }
        Ok(settings)
    }

    /// For what needs the gate's own directory.
    pub(crate) fn open(&self) -> oncegate::Result<Gate> {
        self.require_local()?;
        Ok(Gate::builder()
            .settings(self.settings()?)
            .open(&self.dir)?
            .acting_as(Actor::operator(&account())))
    }

    pub(crate) fn require_local(&self) -> oncegate::Result<()> {
        match self.server {
            Some(_) => Err(Error::Invalid(
                "this works on a gate's directory, not with --server or ONCEGATE_SERVER".into(),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn connect(&self) -> oncegate::Result<Connection> {
        match (&self.server, &self.key) {
            (Some(url), Some(key)) => Connection::remote(url, key, Duration::from_secs(30)),
            (Some(_), None) => {
                Err(Error::Invalid("--server needs a key, from ONCEGATE_KEY or --key".into()))
            }
            (None, _) => {
                let gate = self.open()?;
                let running = || std::fs::read_to_string(self.dir.join(ORIGIN_FILE)).ok();
                let origin = gate.settings().server.public_url.clone().or_else(running);
                let origin = origin.as_deref().map(|origin| origin.trim_end_matches('/'));
                Ok(Connection::local(&gate, Identity::new(account(), [Role::Operator]), origin))
            }
        }
    }
}

/// Every item of a list that comes in pages.
fn all_pages<T>(
    page: impl Fn(Option<String>) -> oncegate::Result<Page<T>>,
) -> oncegate::Result<Vec<T>> {
    let mut all = page(None)?;
    while all.next.is_some() {
        let more = page(all.next)?;
        all.items.extend(more.items);
        all.next = more.next;
    }
    Ok(all.items)
}

/// A time with an offset, the start of a day in UTC, or so long ago.
fn time(text: &str) -> Result<Time, &'static str> {
    let ago = || {
        let span = text.parse::<jiff::Span>().ok().filter(|span| !span.is_negative())?;
        Some(jiff::Timestamp::now().in_tz("UTC").ok()?.checked_sub(span).ok()?.timestamp().into())
    };
    let given = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    given.or_else(ago).ok_or("expected a time such as 2026-01-05T10:00:00Z, a day such as 2026-01-05, or an age such as 90d")
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// What a user may do, and facts about them.
#[derive(clap::Args)]
pub(crate) struct Context {
    /// One of the user's permissions; either half may be *
    #[arg(long = "permission", value_name = "ACTION:RESOURCE")]
    permissions: Vec<String>,
    /// A fact for the policy, such as tier=gold
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
}

impl Context {
    fn attributes(&self) -> anyhow::Result<std::collections::BTreeMap<String, String>> {
        let mut attributes = std::collections::BTreeMap::new();
        for (name, value) in &self.attributes {
            anyhow::ensure!(
                attributes.insert(name.clone(), value.clone()).is_none(),
                "the attribute `{name}` is given twice"
            );
        }
        Ok(attributes)
    }
}
