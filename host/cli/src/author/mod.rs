//! The commands for policy authors. They need no gate.

mod build;
mod check;
pub(crate) mod demo;
pub(crate) mod draft;
mod inspect;
mod new;
mod pack;
mod serve;
mod test;

use anyhow::Result;
use clap::Subcommand;

use crate::options::GlobalOptions;
use crate::output::{Output, Status};

#[derive(Subcommand)]
pub(crate) enum AuthorCommand {
    /// Print a first policy for a list of tools
    Draft(draft::Draft),
    /// Report a policy's errors and warnings
    Check(check::Check),
    /// Run scenario fixtures through a throw-away gate
    Test(test::Test),
    /// Serve a throw-away gate for tests until input ends; each line moves its clock by so many seconds
    Serve(crate::options::Files),
    /// Show a policy's digests, contract, tools and budgets
    Inspect(inspect::Inspect),
    /// Print the JSON Schema of the policy's TOML, for an editor
    Schema,
    /// Make a Rust crate for a module of your own
    New(new::New),
    /// Compile a Rust policy crate to a component
    Build(build::Build),
    #[command(flatten)]
    Pack(pack::PackCommand),
}

pub(crate) fn run(options: &GlobalOptions, command: &AuthorCommand, out: Output) -> Result<Status> {
    match command {
        AuthorCommand::Check(check) => check::run(check, &options.author_settings()?, out),
        AuthorCommand::Test(test) => test::run(test, &options.author_settings()?, out),
        AuthorCommand::Serve(files) => serve::run(files, &options.author_settings()?, out),
        AuthorCommand::Draft(draft) => draft::run(options, draft, out),
        AuthorCommand::Inspect(inspect) => inspect::run(options, inspect, out),
        AuthorCommand::Schema => {
            let schema = include_str!("../../assets/policy.schema.json");
            let value: serde_json::Value = serde_json::from_str(schema)?;
            out.show(&value, || schema.lines().map(Into::into).collect())
        }
        AuthorCommand::Pack(command) => pack::run(command, &options.author_settings()?, out),
        AuthorCommand::New(new) => new::run(new, out),
        AuthorCommand::Build(build) => build::run(build, out),
    }
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
