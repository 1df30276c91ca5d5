//! The gate in front of a coding agent's own tools. It translates between a client's events and the
//! gate's operations, and decides nothing.

mod answer;
mod client;
pub(crate) mod doctor;
mod event;
mod install;
mod notes;
mod paths;
mod session;
mod settings_file;
mod tools;

use anyhow::Result;
use clap::Subcommand;

use crate::options::GlobalOptions;
use crate::output::{Output, Status};
use client::Client;
use install::{Install, Place};
use session::Terms;

#[derive(Subcommand)]
pub(crate) enum Hook {
    /// Answer one event of Claude Code, from standard input
    Claude(Terms),
    /// Answer one event of Codex
    Codex(Terms),
    /// Answer one event of Gemini CLI
    Gemini(Terms),
    /// Answer one event of Copilot CLI
    Copilot(Terms),
    /// Add the hook to a client's settings
    Install(Install),
    /// Take the hook out of a client's settings
    Uninstall(Place),
}

pub(crate) fn run(options: &GlobalOptions, hook: &Hook, out: Output) -> Result<Status> {
    let (client, terms) = match hook {
        Hook::Claude(terms) => (Client::Claude, terms),
        Hook::Codex(terms) => (Client::Codex, terms),
        Hook::Gemini(terms) => (Client::Gemini, terms),
        Hook::Copilot(terms) => (Client::Copilot, terms),
        Hook::Install(install) => return install::install(options, install, out),
        Hook::Uninstall(place) => return install::uninstall(place, out),
    };
    Ok(answer::answer(options, client, terms))
}
