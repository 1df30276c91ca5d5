//! The commands that decide a call.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use oncegate::{Call, Caller, Code, Decision, Error, Redemption, read_text};

use crate::arguments::Cli;
use crate::output::{Output, Status};

#[derive(Subcommand)]
pub(crate) enum CallCommand {
    /// Say what `propose` would say, and write nothing
    Check(Proposal),
    /// Record a call: a token if it needs no person, else pending
    Propose(Proposal),
    /// Record a call that its user has just confirmed, and get its token
    Issue(Proposal),
    /// Propose and spend a call in one step, with no token
    Authorize {
        #[command(flatten)]
        proposal: Proposal,
        /// An id for this try; a repeat of an allowed one says `same_attempt`
        #[arg(long, value_name = "ID")]
        attempt: Option<String>,
    },
    /// Spend a token on the call that is about to run
    Redeem {
        #[command(flatten)]
        call: ToolCall,
        /// The token
        #[arg(long, allow_hyphen_values = true)]
        token: String,
        /// The agent that shows it
        #[arg(long)]
        agent: String,
        /// An id for this try; a repeat of an allowed one says `same_attempt`
        #[arg(long, value_name = "ID")]
        attempt: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct ToolCall {
    /// The tool's name
    tool: String,
    /// JSON text, @FILE, or - for standard input
    #[arg(value_name = "ARGS", default_value = "{}", allow_negative_numbers = true)]
    arguments: String,
}

#[derive(Args)]
pub(crate) struct Proposal {
    #[command(flatten)]
    call: ToolCall,
    /// The person on whose behalf the agent acts
    #[arg(long)]
    user: String,
    /// The agent that makes the call
    #[arg(long)]
    agent: String,
    /// One of the user's permissions; either half may be *
    #[arg(long = "permission", value_name = "ACTION:RESOURCE")]
    permissions: Vec<String>,
    /// A fact for the policy, such as tier=gold
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// A shorter life for the token
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u64>,
}

pub(crate) fn run(cli: &Cli, command: &CallCommand, out: Output) -> Result<Status> {
    let gate = match super::open(cli) {
        Err(Error::Unavailable(message)) => {
            return out.decision(&Decision::new(Code::Unavailable, message));
        }
        opened => opened?,
    };
    let bytes_max = gate.settings().limits.arguments_bytes;
    out.decision(&match command {
        CallCommand::Check(proposal) => gate.check(&proposal.to_call(bytes_max)?),
        CallCommand::Propose(proposal) => gate.propose(&proposal.to_call(bytes_max)?),
        CallCommand::Issue(proposal) => gate.issue(&proposal.to_call(bytes_max)?),
        CallCommand::Authorize { proposal, attempt } => {
            let mut call = proposal.to_call(bytes_max)?;
            call.attempt.clone_from(attempt);
            gate.authorize(&call).into()
        }
        CallCommand::Redeem { call, token, agent, attempt } => {
            let mut redemption =
                Redemption::new(agent, &call.tool, call.text(bytes_max)?, token.trim());
            redemption.attempt.clone_from(attempt);
            gate.redeem(&redemption).into()
        }
    })
}

impl ToolCall {
    fn text(&self, bytes_max: usize) -> Result<String> {
        let path = match self.arguments.as_str() {
            "-" => "-",
            other if let Some(path) = other.strip_prefix('@') => path,
            text => return Ok(text.into()),
        };
        match read_text(Path::new(path), bytes_max, "`limits.arguments_bytes`") {
            // The gate refuses and records a call by its size alone, so the rest need not be read.
            Err(Error::TooLarge(_)) => Ok(" ".repeat(bytes_max + 1)),
            text => Ok(text?),
        }
    }
}

impl Proposal {
    fn to_call(&self, bytes_max: usize) -> Result<Call> {
        let mut caller = Caller::new(&self.user, &self.agent).permissions(&self.permissions);
        for (name, value) in &self.attributes {
            if caller.attributes.insert(name.clone(), value.clone()).is_some() {
                bail!("the attribute `{name}` is given twice");
            }
        }
        let mut call = Call::new(&caller, &self.call.tool, self.call.text(bytes_max)?);
        call.ttl = self.ttl;
        Ok(call)
    }
}

pub(crate) fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
