//! The `oncegate` command. It parses, calls the library and prints; it decides nothing.

mod arguments;
mod author;
mod commands;
mod output;

use std::process::ExitCode;

use arguments::{Cli, Command};
use output::{Output, Status};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(usage) => {
            if usage.use_stderr()
                && std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json")
            {
                _ = Output { json: true }
                    .show(&serde_json::json!({"error": usage.to_string()}), Vec::new);
            }
            usage.exit()
        }
    };
    let out = Output { json: cli.json };
    let status = run(&cli, out).unwrap_or_else(|error| out.error(&error));
    ExitCode::from(status as u8)
}

fn run(cli: &Cli, out: Output) -> anyhow::Result<Status> {
    use arguments::Policy;
    use commands::{access, audit, backtest, calls, intents, mcp, policies, serve, state};
    match &cli.command {
        Command::Demo => author::demo::run(out),
        Command::Init(init) => state::init(cli, init, out),
        Command::Serve(arguments) => serve::run(cli, arguments, out),
        Command::Mcp(arguments) => mcp::run(cli, arguments),
        Command::Call(command) => calls::run(cli, command, out),
        Command::Intent(command) => intents::run(cli, command, out),
        Command::State(command) => state::run(&cli.connect()?, command, out),
        Command::Policy(Policy::Operate(command)) => policies::run(cli, command, out),
        Command::Policy(Policy::Backtest(arguments)) => backtest::run(cli, arguments, out),
        Command::Policy(Policy::Shadow(arguments)) => backtest::shadow(cli, arguments, out),
        Command::Policy(Policy::Author(command)) => author::run(cli, command, out),
        Command::Audit(command) => audit::run(cli, command, out),
        Command::Key(command) => access::keys(&cli.connect()?, command, out),
        Command::Person(command) => access::people(&cli.connect()?, command, out),
        Command::SigningKey(command) => access::signing_keys(&cli.connect()?, command, out),
        Command::Ledger(command) => state::ledger(cli, command, out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                *shell,
                &mut <Cli as clap::CommandFactory>::command(),
                "oncegate",
                &mut script,
            );
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(Status::Success)
        }
    }
}
