//! The commands about intents that already exist.

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use oncegate::view::Intent;
use oncegate::{Approver, Error, IntentId, Outcome, RESULT_BYTES_MAX};
use oncegate_api::{self as api, wire};
use wire::{IntentQuery, Nothing, Owner, Rejection};

use crate::options::{GlobalOptions, text_or_file};

use crate::output::{Output, Status, count, details, note, text};

#[derive(Subcommand)]
pub(crate) enum IntentCommand {
    /// List the requests that wait for a person
    Pending,
    /// Show one intent
    Show {
        /// The intent's id
        id: IntentId,
    },
    /// Add one person's approval
    Approve(Answer),
    /// End a request
    Reject {
        #[command(flatten)]
        answer: Answer,
        /// What to tell the agent
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Get an intent's state and, once it is approved, its token
    Collect {
        /// The intent's id
        id: IntentId,
    },
    /// Record what came of a call; only `failed` returns its charge
    Settle {
        /// The intent's id
        id: IntentId,
        /// The first outcome is final
        outcome: Settlement,
        /// With `done`, what the tool returned, which may vouch in its task: JSON, @FILE, or - for standard input
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        result: Option<String>,
    },
    /// Void one intent, or all that are open for a user or an agent
    Revoke(Revoke),
}

#[derive(Args)]
pub(crate) struct Answer {
    /// The intent's id
    id: IntentId,
    /// The person who answers; with --server, the key says who
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
    /// A group that they are in
    #[arg(long = "group", value_name = "GROUP", requires = "name")]
    groups: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Settlement {
    /// It took effect
    Done,
    /// It surely took no effect
    Failed,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Revoke {
    /// The intent's id
    id: Option<IntentId>,
    /// All of this user's
    #[arg(long)]
    user: Option<String>,
    /// All of this agent's
    #[arg(long)]
    agent: Option<String>,
    /// Everyone's, as after a failover or a restored backup
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(options: &GlobalOptions, command: &IntentCommand, out: Output) -> Result<Status> {
    // A recorded answer is a success, whatever it makes of the intent.
    let recorded = |decision| out.decision(&decision).map(|_| Status::Success);
    match command {
        IntentCommand::Pending => {
            let gate = options.connect()?;
            let intents = super::all_pages(|after| {
                let (state, after) = (Some("pending".into()), after.and_then(|id| id.parse().ok()));
                gate.send::<api::ListIntents>(
                    "",
                    IntentQuery { state, after, ..IntentQuery::default() },
                )
            })?;
            out.show(&intents, || {
                let waiting = format!("{} waiting", count(intents.len(), "request"));
                intents
                    .iter()
                    .flat_map(|i| [describe(i), vec![String::new()]].concat())
                    .chain([waiting])
                    .collect()
            })
        }
        IntentCommand::Show { id } => {
            let intent = options.connect()?.send::<api::GetIntent>(&id.to_string(), Nothing {})?;
            out.show(&intent, || describe(&intent))
        }
        IntentCommand::Approve(answer) => recorded(match answer.local_approver(options)? {
            Some(approver) => options.open()?.approve(answer.id, &approver)?,
            None => options.connect()?.send::<api::Approve>(&answer.id.to_string(), Nothing {})?,
        }),
        IntentCommand::Reject { answer, reason } => {
            recorded(match answer.local_approver(options)? {
                Some(approver) => options.open()?.reject(answer.id, &approver, reason)?,
                None => options.connect()?.send::<api::Reject>(
                    &answer.id.to_string(),
                    Rejection { reason: reason.clone() },
                )?,
            })
        }
        IntentCommand::Collect { id } => {
            out.decision(&options.connect()?.send::<api::Collect>(&id.to_string(), Nothing {})?)
        }
        IntentCommand::Settle { id, outcome, result } => {
            let (outcome, charge) = match outcome {
                Settlement::Done => (Outcome::Done, "stays"),
                Settlement::Failed => (Outcome::Failed, "is returned"),
            };
            let result = result.as_deref().map(read_result).transpose()?;
            let settled = options.connect()?.settle(&id.to_string(), outcome, result.as_deref())?;
            settled.warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
            let vouched = settled.vouched.filter(|vouched| *vouched > 0);
            let vouched = vouched
                .map(|vouched| format!("; it vouches for {}", count(vouched as usize, "value")));
            out.show(&settled, || {
                vec![format!(
                    "settled as {outcome}; its charge {charge}{}",
                    vouched.unwrap_or_default()
                )]
            })
        }
        IntentCommand::Revoke(Revoke { id, user, agent, all }) => {
            let revoked = match id {
                Some(id) => options.connect()?.send::<api::Revoke>(&id.to_string(), Nothing {})?,
                None => options.connect()?.send::<api::RevokeAll>(
                    "",
                    Owner { user: user.clone(), agent: agent.clone(), all: *all },
                )?,
            };
            if revoked.revoked.is_empty() && (user.is_some() || agent.is_some()) {
                note(
                    "warning: nothing was open under that name, which must be exact, also in its letter case",
                );
            }
            out.show(&revoked, || {
                vec![format!("revoked {}", count(revoked.revoked.len(), "intent"))]
            })
        }
    }
}

/// What is too large or is no text still settles, and the answer says why it vouches for nothing.
fn read_result(argument: &str) -> oncegate::Result<String> {
    match text_or_file(argument, RESULT_BYTES_MAX, "a result") {
        Err(Error::TooLarge(_)) => Ok(" ".repeat(RESULT_BYTES_MAX + 1)),
        Err(Error::Invalid(_)) => Ok(String::new()),
        read => read,
    }
}

impl Answer {
    /// `None` for a server, which knows an approver by their key.
    fn local_approver(&self, options: &GlobalOptions) -> Result<Option<Approver>> {
        match (&self.name, &options.server) {
            (Some(name), None) => Ok(Some(Approver::new(name).groups(&self.groups))),
            (None, Some(_)) => Ok(None),
            (Some(_), Some(_)) => bail!("a server knows an approver by their key; leave out --as"),
            (None, None) => bail!("say who answers, with --as NAME"),
        }
    }
}

fn describe(intent: &Intent) -> Vec<String> {
    let approvers: Vec<_> =
        intent.approvers.iter().map(|approval| approval.name.as_str()).collect();
    let approved = format!("{} ({} needed)", approvers.join(", "), intent.quorum.count);
    let details = details([
        ("summary", Some(intent.summary.clone()).filter(|summary| !summary.is_empty())),
        ("caller", Some(format!("{} for {}", intent.agent, intent.user))),
        (
            "task",
            intent
                .task_id
                .map(|id| format!("{id}  {}", intent.task_title.as_deref().unwrap_or_default())),
        ),
        ("target", text(&intent.target)),
        ("arguments", text(&intent.arguments)),
        ("asked because", intent.reason.as_ref().map(|_| intent.reasons("the user").join("; "))),
        (
            "an approval",
            intent
                .approval_vouches
                .then(|| "also vouches for where it goes, for the rest of its task".into()),
        ),
        ("groups", Some(intent.quorum.groups.join(" or ")).filter(|groups| !groups.is_empty())),
        ("approved by", (!approvers.is_empty()).then_some(approved)),
        ("expires", intent.expires_at.map(|time| format!("{time:.0}"))),
    ]);
    let Intent { intent_id, state, tool, risk, .. } = intent;
    [vec![format!("{intent_id}  {state}  {tool}  risk {risk}")], details].concat()
}
