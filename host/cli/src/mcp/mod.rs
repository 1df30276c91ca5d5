//! `mcp`: the proxy, and the commands that put a server behind it.

mod add;
pub(crate) mod api;
mod dialect;
mod entries;
pub(crate) mod foreign;
mod import;
mod login;
pub(crate) mod presets;
mod proxy;
mod set_up;
mod variables;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::options::GlobalOptions;
use crate::output::{Output, Status};

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub(crate) struct Mcp {
    #[command(subcommand)]
    command: Option<McpCommand>,
    #[command(flatten)]
    proxy: proxy::Proxy,
}

#[derive(Subcommand)]
enum McpCommand {
    /// Give a server a name and a policy, making a gate if there is none, and print a client's entry
    Add(Box<add::Add>),
    /// Do that for each server in a client's settings, and point the client at the gate
    Import(import::Import),
    /// Sign in to a server that wants OAuth
    Login(login::Login),
    /// Forget that sign-in
    Logout(login::Whose),
}

pub(crate) fn run(options: &GlobalOptions, mcp: &Mcp, out: Output) -> Result<Status> {
    match &mcp.command {
        None => proxy::run(options, &mcp.proxy),
        Some(McpCommand::Add(add)) => add::run(options, add, out),
        Some(McpCommand::Import(import)) => import::run(options, import, out),
        Some(McpCommand::Login(login)) => login::run(options, login, out),
        Some(McpCommand::Logout(whose)) => login::logout(options, whose, out),
    }
}
