//! The commands that decide a call.

use anyhow::Result;
use clap::{Args, Subcommand};
use oncegate::view::{Explanation, RuleMet};
use oncegate::{Code, Decision, Error, MAIN_LAYER};
use oncegate_api::wire::{Arguments, CallRequest, RedeemRequest};
use oncegate_api::{self as api, Operation};

use crate::options::{GlobalOptions, UserContext, name_and_value, text_or_file};
use crate::output::{Output, Status, describe, table};

#[derive(Subcommand)]
pub(crate) enum CallCommand {
    /// Say what `propose` would say, and write nothing
    Check {
        #[command(flatten)]
        proposal: Proposal,
        /// Also list each rule that the call met, with its line in the policy
        #[arg(long)]
        explain: bool,
    },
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
    /// Where the call runs, such as one of two servers; an approval is good only there
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
}

#[derive(Args)]
pub(crate) struct Proposal {
    #[command(flatten)]
    call: ToolCall,
    /// The person on whose behalf the agent acts; an agent's key says so itself
    #[arg(long)]
    user: Option<String>,
    /// The agent that makes the call
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    context: UserContext,
    /// The task that the call belongs to, which also says who calls
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// A framework's id for this tool call; a repeat never runs or asks again
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    call_id: Option<String>,
    /// A text for people, such as reason=late; no policy sees it
    #[arg(long = "context", value_name = "NAME=TEXT", value_parser = name_and_value)]
    remarks: Vec<(String, String)>,
    /// A shorter life for the token
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u64>,
}

pub(crate) fn run(options: &GlobalOptions, command: &CallCommand, out: Output) -> Result<Status> {
    // A server has its own limit, which is not known here.
    let bytes_max = if options.server.is_some() {
        64 << 20
    } else {
        options.settings()?.limits.arguments_bytes
    };
    let request = |proposal: &Proposal| proposal.to_request(bytes_max);
    let decided = match command {
        CallCommand::Check { proposal, explain: true } => {
            return explain(&options.connect()?.send::<api::Explain>("", request(proposal)?)?, out);
        }
        CallCommand::Check { proposal, .. } => send::<api::Check>(options, request(proposal)?),
        CallCommand::Propose(proposal) => send::<api::Propose>(options, request(proposal)?),
        CallCommand::Issue(proposal) => send::<api::Issue>(options, request(proposal)?),
        CallCommand::Authorize { proposal, attempt } => send::<api::Authorize>(
            options,
            CallRequest { attempt: attempt.clone(), ..request(proposal)? },
        ),
        CallCommand::Redeem { call, token, agent, attempt } => {
            let redemption = RedeemRequest {
                tool: call.tool.clone(),
                arguments: Arguments(call.text(bytes_max)?),
                token: token.trim().into(),
                agent: agent.clone(),
                target: call.target.clone(),
                attempt: attempt.clone(),
            };
            send::<api::Redeem>(options, redemption)
        }
    };
    match decided {
        Err(Error::Unavailable(message)) => {
            out.decision(&Decision::new(Code::Unavailable, message))
        }
        decided => out.decision(&decided?),
    }
}

fn explain(Explanation { decision, rules, .. }: &Explanation, out: Output) -> Result<Status> {
    #[derive(serde::Serialize)]
    struct Explained<'e> {
        #[serde(flatten)]
        decision: &'e Decision,
        rules: &'e [RuleMet],
    }

    let row = |met: &RuleMet| {
        let layer =
            if met.layer == MAIN_LAYER { String::new() } else { format!(" of {}", met.layer) };
        let line = met.line.map(|line| format!("  line {line}{layer}")).unwrap_or_default();
        let rule = [Some(&met.rule), met.name.as_ref()].into_iter().flatten().cloned();
        [
            line,
            met.outcome.clone(),
            met.field.clone().unwrap_or_default(),
            Vec::from_iter(rule).join(" "),
        ]
    };
    out.show(&Explained { decision, rules }, || {
        [describe(decision), vec![String::new()], table(rules.iter().map(row))].concat()
    })?;
    Ok(Status::of(decision))
}

fn send<O: Operation<Output = Decision>>(
    options: &GlobalOptions,
    input: O::Input,
) -> oncegate::Result<Decision> {
    options.connect()?.send::<O>("", input)
}

impl ToolCall {
    fn text(&self, bytes_max: usize) -> Result<String> {
        match text_or_file(&self.arguments, bytes_max, "`limits.arguments_bytes`") {
            // The gate refuses and records a call by its size alone, so the rest need not be read.
            Err(Error::TooLarge(_)) => Ok(" ".repeat(bytes_max + 1)),
            text => Ok(text?),
        }
    }
}

impl Proposal {
    fn to_request(&self, bytes_max: usize) -> Result<CallRequest> {
        Ok(CallRequest {
            tool: self.call.tool.clone(),
            arguments: Arguments(self.call.text(bytes_max)?),
            user: self.user.clone(),
            agent: self.agent.clone(),
            permissions: Some(self.context.permissions.clone()),
            attributes: Some(self.context.attributes()?),
            target: self.call.target.clone(),
            task: self.task.clone(),
            ttl: self.ttl,
            attempt: None,
            refusal: None,
            call_id: self.call_id.clone(),
            context: (!self.remarks.is_empty()).then(|| self.remarks.iter().cloned().collect()),
        })
    }
}
