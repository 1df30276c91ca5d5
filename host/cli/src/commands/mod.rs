//! The commands that work on a gate.

pub(crate) mod calls;
pub(crate) mod intents;
pub(crate) mod policies;
pub(crate) mod state;

use oncegate::{Actor, Gate};

use crate::arguments::Cli;

/// Whoever can open the directory is an operator, known to the log by their account's name.
pub(crate) fn open(cli: &Cli) -> oncegate::Result<Gate> {
    let account = std::env::var("USER").ok().filter(|name| !name.is_empty());
    Ok(Gate::open(&cli.dir)?.acting_as(account.as_deref().map(Actor::operator).unwrap_or_default()))
}
