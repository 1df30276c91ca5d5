//! The command line. Each group of commands declares its own arguments beside its code.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::author::AuthorCommand;
use crate::commands::access::{KeyCommand, PersonCommand, SigningKeyCommand};
use crate::commands::answers::AnswerCommand;
use crate::commands::audit::AuditCommand;
use crate::commands::backup::Backup;
use crate::commands::budgets::BudgetCommand;
use crate::commands::calls::CallCommand;
use crate::commands::diff::Compare;
use crate::commands::grants::GrantCommand;
use crate::commands::inbox::Inbox;
use crate::commands::intents::IntentCommand;
use crate::commands::pending::Pending;
use crate::commands::policies::PolicyCommand;
use crate::commands::report::Report;
use crate::commands::state::{LedgerCommand, StateCommand};
use crate::commands::{backtest::Backtest, serve::Serve, tasks::TaskCommand, upgrade::Upgrade};
use crate::hook::Hook;
use crate::init::Init;
use crate::mcp::Mcp;
use crate::mcp::api::ApiCommand;
use crate::options::GlobalOptions;
use crate::run::{Outside, Run};
use crate::user_gate;

/// A gate between AI agents and their tools: each approval is good for one exact call, once.
#[derive(Parser)]
#[command(name = "oncegate", version)]
#[command(
    after_help = "Exit status: 0 allow or success, 1 deny or a failed check, 2 error, 3 pending."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) options: GlobalOptions,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Cli {
    pub(crate) fn read() -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches()?;
        let mut cli = Self::from_arg_matches(&matches)?;
        // A gate that is named on the line must not lose to one in the environment.
        let is_typed = |option| matches.value_source(option) == Some(ValueSource::CommandLine);
        if !is_typed("server") && (is_typed("dir") || is_typed("ledger")) {
            cli.options.server = None;
        }
        cli.options.names_no_gate = matches.value_source("dir") == Some(ValueSource::DefaultValue);
        match &cli.command {
            Command::Init(init) if init.is_for_coding_agents() => {
                let no_home = |error| Self::command().error(ErrorKind::Io, error);
                cli.options = user_gate::find(&cli.options).map_err(no_home)?;
            }
            // These make a gate, need none, or choose one by themselves.
            Command::Init(_) | Command::Serve(_) | Command::Demo | Command::Completions { .. } => {}
            Command::Hook(_) | Command::Doctor | Command::Policy(Policy::Author(_)) => {}
            Command::Run(_) | Command::Outside(_) => {}
            _ => user_gate::fall_back(&mut cli.options),
        }
        Ok(cli)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch a throw-away gate decide the calls of three example agents
    Demo,
    /// Make a gate: its keys, its ledger and its first policy
    Init(Init),
    /// Serve the HTTP API and the approval pages, making a gate if there is none
    Serve(Serve),
    /// Put MCP servers behind the gate, or run the proxy of one on standard input and output
    Mcp(Box<Mcp>),
    /// Run a program confined to its project, with the gate as its only way out
    Run(Box<Run>),
    /// From inside `run`, have the gate run one command outside, once a person agrees
    Outside(Outside),
    /// Put an HTTP API behind the gate, which then holds its credential
    #[command(subcommand)]
    Api(ApiCommand),
    /// Gate a coding agent's own tools: answer one of its events, or install the hook
    #[command(subcommand)]
    Hook(Hook),
    /// Check that coding agents are behind the gate, and say what to do if not
    Doctor,
    /// Serve only the approval pages, at the address that this gate keeps for them
    Inbox(Inbox),
    #[command(flatten)]
    Call(CallCommand),
    /// List the requests that wait for a person
    Pending(Pending),
    #[command(flatten)]
    Answer(AnswerCommand),
    #[command(flatten)]
    Intent(IntentCommand),
    #[command(flatten)]
    State(StateCommand),
    /// Show what has been spent of each budget
    Budgets,
    /// Raise one owner's budget for a time, or correct a charge
    #[command(subcommand)]
    Budget(BudgetCommand),
    /// Say which rules ask most, how people answer, and what would remove those asks
    Report(Report),
    /// Copy a gate, while it runs, to a folder that can take its place
    Backup(Backup),
    /// Begin, end and look at tasks: the conversations that calls belong to
    #[command(subcommand)]
    Task(TaskCommand),
    /// List and end grants: approvals that cover later calls too
    #[command(subcommand)]
    Grant(GrantCommand),
    /// Write, test, ship and roll back policies
    #[command(subcommand)]
    Policy(Policy),
    /// Read, prove, archive and erase the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Make, list, rotate and revoke API keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Invite, list and remove the people who approve with passkeys
    #[command(subcommand)]
    Person(PersonCommand),
    /// Rotate and retire the key that signs tokens
    #[command(subcommand)]
    SigningKey(SigningKeyCommand),
    /// Move the ledger to another store
    #[command(subcommand)]
    Ledger(LedgerCommand),
    /// Print a shell's completions
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub(crate) enum Policy {
    #[command(flatten)]
    Operate(PolicyCommand),
    /// Say in which ways one policy is looser or stricter than another; exit with 1 if any is looser
    Diff(Compare),
    /// Report what a candidate would have answered differently to the recorded calls
    Backtest(Backtest),
    /// Backtest a candidate on each new call, as the log grows
    Shadow(Backtest),
    /// Backtest the active policy on the current built-in module, which it already runs
    Upgrade(Upgrade),
    #[command(flatten)]
    Author(AuthorCommand),
}
