//! The `oncegate` command. It parses, calls the library and prints; it decides nothing.

mod address_space;
mod arguments;
mod author;
mod client_file;
mod commands;
mod hook;
mod init;
mod mcp;
mod options;
mod output;
mod run;
mod user_gate;

use std::process::ExitCode;

use arguments::{Cli, Command};
use output::{Output, Status};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LARGE_BLOCK_KIB: std::ffi::c_long = 2048;

fn main() -> ExitCode {
    if let Some(status) = run::before_arguments() {
        return status;
    }
    #[cfg(unix)]
    address_space::fit_allocators();
    // Large blocks, such as a module's compiled code on its way in, go back to the system at once.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGE_BLOCK_KIB);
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
    let out = Output { json: cli.options.json };
    let status = run(&cli, out).unwrap_or_else(|error| out.error(&error));
    ExitCode::from(status as u8)
}

fn run(cli: &Cli, out: Output) -> anyhow::Result<Status> {
    use arguments::Policy;
    use commands::{
        access, answers, audit, backtest, backup, budgets, calls, grants, inbox, intents, pending,
        policies, report, serve, state, tasks, upgrade,
    };
    let options = &cli.options;
    match &cli.command {
        Command::Demo => author::demo::run(out),
        Command::Init(arguments) => init::run(options, arguments, out),
        Command::Serve(arguments) => serve::run(options, arguments, out),
        Command::Mcp(arguments) => mcp::run(options, arguments, out),
        Command::Api(command) => mcp::api::run(options, command, out),
        Command::Hook(command) => hook::run(options, command, out),
        Command::Run(arguments) => run::run(options, arguments),
        Command::Outside(arguments) => run::outside(arguments),
        Command::Doctor => hook::doctor::run(options, out),
        Command::Inbox(arguments) => inbox::run(options, arguments, out),
        Command::Call(command) => calls::run(options, command, out),
        Command::Pending(arguments) => pending::run(options, arguments, out),
        Command::Answer(command) => answers::run(options, command, out),
        Command::Grant(command) => grants::run(&options.connect()?, command, out),
        Command::Intent(command) => intents::run(options, command, out),
        Command::State(command) => state::run(&options.connect()?, command, out),
        Command::Budgets => budgets::list(&options.connect()?, out),
        Command::Budget(command) => budgets::run(&options.connect()?, command, out),
        Command::Report(arguments) => report::run(options, arguments, out),
        Command::Backup(arguments) => backup::run(options, arguments, out),
        Command::Task(command) => tasks::run(options, command, out),
        Command::Policy(Policy::Operate(command)) => policies::run(options, command, out),
        Command::Policy(Policy::Diff(compare)) => commands::diff::run(options, compare, out),
        Command::Policy(Policy::Backtest(arguments)) => backtest::run(options, arguments, out),
        Command::Policy(Policy::Shadow(arguments)) => backtest::shadow(options, arguments, out),
        Command::Policy(Policy::Upgrade(arguments)) => upgrade::run(options, arguments, out),
        Command::Policy(Policy::Author(command)) => author::run(options, command, out),
        Command::Audit(command) => audit::run(options, command, out),
        Command::Key(command) => access::keys(&options.connect()?, command, out),
        Command::Person(command) => access::people(&options.connect()?, command, out),
        Command::SigningKey(command) => access::signing_keys(&options.connect()?, command, out),
        Command::Ledger(command) => state::ledger(options, command, out),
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
