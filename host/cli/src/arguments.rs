//! The command line. Each group of commands declares its own arguments beside its code.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::author::AuthorCommand;
use crate::commands::calls::CallCommand;
use crate::commands::intents::IntentCommand;
use crate::commands::policies::PolicyCommand;
use crate::commands::state::{Init, StateCommand};

/// A gate between AI agents and their tools: each approval is good for one exact call, once.
#[derive(Parser)]
#[command(name = "oncegate", version)]
#[command(
    after_help = "Exit status: 0 allow or success, 1 deny or a failed check, 2 error, 3 pending."
)]
pub(crate) struct Cli {
    /// The gate's directory
    #[arg(
        long,
        global = true,
        env = "ONCEGATE_DIR",
        default_value = ".oncegate",
        help_heading = "Global options"
    )]
    pub(crate) dir: PathBuf,
    /// Print JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch a throw-away gate decide a refund desk's and an office assistant's calls
    Demo,
    /// Make a gate: its keys, its ledger and its first policy
    Init(Init),
    #[command(flatten)]
    Call(CallCommand),
    #[command(flatten)]
    Intent(IntentCommand),
    #[command(flatten)]
    State(StateCommand),
    /// Write, test, ship and roll back policies
    #[command(subcommand)]
    Policy(Policy),
}

#[derive(Subcommand)]
pub(crate) enum Policy {
    #[command(flatten)]
    Operate(PolicyCommand),
    #[command(flatten)]
    Author(AuthorCommand),
}
