//! `oncegate hook`: answering a client's event, and putting the hook into its settings.

mod answer;
pub(crate) mod doctor;
mod install;
mod settings_file;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use oncegate_hook::Client;

use crate::options::GlobalOptions;
use crate::output::{Output, Status};
use answer::Flags;
use install::{Install, Place};

#[derive(Subcommand)]
pub(crate) enum Hook {
    /// Answer one event of Claude Code, from standard input
    Claude(Flags),
    /// Answer one event of Codex
    Codex(Flags),
    /// Answer one event of Gemini CLI
    Gemini(Flags),
    /// Answer one event of Copilot CLI
    Copilot(Flags),
    /// Add the hook to a client's settings, and make the gate if there is none
    Install(Install),
    /// Take the hook out of a client's settings
    Uninstall(Place),
}

pub(crate) fn run(options: &GlobalOptions, hook: &Hook, out: Output) -> Result<Status> {
    match hook {
        Hook::Claude(flags) => answer::answer(options, Client::Claude, flags),
        Hook::Codex(flags) => answer::answer(options, Client::Codex, flags),
        Hook::Gemini(flags) => answer::answer(options, Client::Gemini, flags),
        Hook::Copilot(flags) => answer::answer(options, Client::Copilot, flags),
        Hook::Install(install) => install::install(options, install, out),
        Hook::Uninstall(place) => install::uninstall(place, out),
    }
}

/// This account's own folder, for what the hook keeps outside any gate.
fn state_folder() -> Result<PathBuf> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir);
    Ok(folder.context("this account has no home folder")?.join("oncegate"))
}
