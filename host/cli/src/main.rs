//! The `oncegate` command. It parses, calls the library and prints; it decides nothing.

mod arguments;
mod author;
mod commands;
mod output;

use std::process::ExitCode;

use clap::Parser;

use arguments::{Cli, Command};
use output::{Output, Status};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let out = Output { json: cli.json };
    let status = run(&cli, out).unwrap_or_else(|error| out.error(&error));
    ExitCode::from(status as u8)
}

fn run(cli: &Cli, out: Output) -> anyhow::Result<Status> {
    use commands::{calls, intents, policies, state};
    match &cli.command {
        Command::Demo => author::demo::run(out),
        Command::Init(init) => state::init(cli, init, out),
        Command::Call(command) => calls::run(cli, command, out),
        Command::Intent(command) => intents::run(&commands::open(cli)?, command, out),
        Command::State(command) => state::run(&commands::open(cli)?, command, out),
        Command::Policy(arguments::Policy::Operate(command)) => {
            policies::run(&commands::open(cli)?, command, out)
        }
        Command::Policy(arguments::Policy::Author(command)) => author::run(cli, command, out),
    }
}
