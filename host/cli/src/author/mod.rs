//! The commands for policy authors. They need no gate.

mod build;
mod check;
pub(crate) mod demo;
mod test;

use anyhow::Result;
use clap::Subcommand;
use oncegate::Settings;

use crate::arguments::Cli;
use crate::output::{Output, Status};

#[derive(Subcommand)]
pub(crate) enum AuthorCommand {
    /// Report a policy's errors and warnings
    Check(check::Check),
    /// Run scenario fixtures through a throw-away gate
    Test(test::Test),
    /// Compile a Rust policy crate to a component
    Build(build::Build),
}

pub(crate) fn run(cli: &Cli, command: &AuthorCommand, out: Output) -> Result<Status> {
    match command {
        AuthorCommand::Check(check) => check::run(check, &settings(cli)?, out),
        AuthorCommand::Test(test) => test::run(test, &settings(cli)?, out),
        AuthorCommand::Build(build) => build::run(build, out),
    }
}

/// If there is a gate, a policy is tried under its limits.
fn settings(cli: &Cli) -> Result<Settings> {
    let mut settings = Settings::read(&cli.dir)?;
    settings.cache.dir = settings.cache.dir.map(|cache| cli.dir.join(cache));
    Ok(settings)
}
