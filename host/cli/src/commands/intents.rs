//! The commands about intents that already exist.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use oncegate::view::{Intent, IntentFilter};
use oncegate::{Approver, Gate, IntentId, Outcome, Revocation};
use serde_json::json;

use crate::output::{Output, Status, count, details, text};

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
    },
    /// Void one intent, or all that are open for a user or an agent
    Revoke(Revoke),
}

#[derive(Args)]
pub(crate) struct Answer {
    /// The intent's id
    id: IntentId,
    /// The person who answers
    #[arg(long = "as", value_name = "NAME")]
    name: String,
    /// A group that they are in
    #[arg(long = "group", value_name = "GROUP")]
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
}

pub(crate) fn run(gate: &Gate, command: &IntentCommand, out: Output) -> Result<Status> {
    // A recorded answer is a success, whatever it makes of the intent.
    let recorded = |_| Status::Success;
    match command {
        IntentCommand::Pending => {
            let intents = gate.intents(&IntentFilter::pending(), None, usize::MAX)?;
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
            let intent = gate.intent(*id)?;
            out.show(&intent, || describe(&intent))
        }
        IntentCommand::Approve(answer) => {
            out.decision(&gate.approve(answer.id, &answer.approver())?).map(recorded)
        }
        IntentCommand::Reject { answer, reason } => {
            out.decision(&gate.reject(answer.id, &answer.approver(), reason)?).map(recorded)
        }
        IntentCommand::Collect { id } => out.decision(&gate.collect(*id)?),
        IntentCommand::Settle { id, outcome } => {
            let (outcome, charge) = match outcome {
                Settlement::Done => (Outcome::Done, "stays"),
                Settlement::Failed => (Outcome::Failed, "is returned"),
            };
            out.show(&gate.settle(*id, outcome)?, || {
                vec![format!("settled as {outcome}; its charge {charge}")]
            })
        }
        IntentCommand::Revoke(Revoke { id, user, agent }) => {
            let by_name = || match user {
                Some(user) => Revocation::User(user.clone()),
                None => Revocation::Agent(agent.clone().unwrap_or_default()),
            };
            let revoked = gate.revoke(&id.map_or_else(by_name, Revocation::Intent))?;
            out.show(&json!({"revoked": revoked}), || {
                vec![format!("revoked {}", count(revoked.len(), "intent"))]
            })
        }
    }
}

impl Answer {
    fn approver(&self) -> Approver {
        Approver::new(&self.name).groups(&self.groups)
    }
}

fn describe(intent: &Intent) -> Vec<String> {
    let approvers: Vec<_> =
        intent.approvers.iter().map(|approval| approval.name.as_str()).collect();
    let approved = format!("{} ({} needed)", approvers.join(", "), intent.quorum.count);
    let details = details([
        ("summary", Some(intent.summary.clone()).filter(|summary| !summary.is_empty())),
        ("caller", Some(format!("{} for {}", intent.agent, intent.user))),
        ("arguments", text(&intent.arguments)),
        ("asked because", text(&intent.reason)),
        ("groups", Some(intent.quorum.groups.join(" or ")).filter(|groups| !groups.is_empty())),
        ("approved by", (!approvers.is_empty()).then_some(approved)),
        ("expires", intent.expires_at.map(|time| format!("{time:.0}"))),
    ]);
    let Intent { intent_id, state, tool, risk, .. } = intent;
    [vec![format!("{intent_id}  {state}  {tool}  risk {risk}")], details].concat()
}
