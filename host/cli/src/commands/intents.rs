//! The commands about intents that already exist.

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use oncegate::IntentState;
use oncegate::view::{Forecast, Intent};
use oncegate::{Error, GrantOffer, Outcome, Overrun, RESULT_BYTES_MAX};
use oncegate_api::{self as api, wire};
use wire::{Nothing, Owner};

use super::ids::Id;
use super::logged::Logged;
use crate::options::{GlobalOptions, text_or_file};

use crate::output::{Output, Status, count, details, joined, note, text};

#[derive(Subcommand)]
pub(crate) enum IntentCommand {
    /// Show one intent, or why a call was refused
    Show {
        /// The intent's id, or the start of it
        id: Id,
    },
    /// Take back an open intent that you asked for
    Withdraw {
        /// The intent's id, or the start of it
        id: Id,
    },
    /// Get an intent's state and, once it is approved, its token
    Collect {
        /// The intent's id, or the start of it
        id: Id,
    },
    /// Record what came of a call; only `failed` returns its charge
    Settle {
        /// The intent's id, or the start of it
        id: Id,
        /// The first outcome is final
        outcome: Settlement,
        /// With `done`, what the tool returned, which may vouch in its task: JSON, @FILE, or - for standard input
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        result: Option<String>,
    },
    /// Void one intent, or all that are open for a user or an agent
    Revoke(Revoke),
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
    /// The intent's id, or the start of it
    id: Option<Id>,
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
    let gate = options.connect()?;
    let find = |id: &Id| id.intent(&gate).map(|id| id.to_string());
    match command {
        IntentCommand::Show { id } => {
            let id = id.intent(&gate)?;
            match gate.send::<api::GetIntent>(&id.to_string(), Nothing {}) {
                Ok(intent) => out.show(&intent, || describe(&intent)),
                Err(unknown @ (Error::UnknownIntent(_) | Error::NotFound(_))) => {
                    let logged = Logged::find(&gate, id).with_context(|| unknown.to_string())?;
                    let logged = logged.ok_or(unknown)?;
                    out.show(&logged, || logged.describe(id))
                }
                Err(error) => Err(error.into()),
            }
        }
        IntentCommand::Withdraw { id } => {
            let withdrawn = gate.send::<api::Withdraw>(&find(id)?, Nothing {})?;
            out.show(&withdrawn, || vec!["withdrawn".into()])
        }
        IntentCommand::Collect { id } => {
            out.decision(&gate.send::<api::Collect>(&find(id)?, Nothing {})?)
        }
        IntentCommand::Settle { id, outcome, result } => {
            let (outcome, charge) = match outcome {
                Settlement::Done => (Outcome::Done, "stays"),
                Settlement::Failed => (Outcome::Failed, "is returned"),
            };
            let result = result.as_deref().map(read_result).transpose()?;
            let settled = gate.settle(&find(id)?, outcome, result.as_deref())?;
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
                Some(id) => gate.send::<api::Revoke>(&find(id)?, Nothing {})?,
                None => gate.send::<api::RevokeAll>(
                    "",
                    Owner { user: user.clone(), agent: agent.clone(), all: *all },
                )?,
            };
            if revoked.revoked.is_empty() && (user.is_some() || agent.is_some()) {
                note("warning: nothing was open under that name; check its spelling");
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

fn forecast(Forecast { budget, unit, promised, before, after, overrun, .. }: &Forecast) -> String {
    let others = if promised.is_zero() {
        String::new()
    } else {
        format!(", counting {promised} that is approved and has not run")
    };
    let fate = match (after.is_sign_negative(), overrun) {
        (false, _) => "",
        (true, Overrun::Ask) => ": OVER ITS LIMIT",
        (true, Overrun::Deny) => ": OVER ITS LIMIT, which refuses calls",
    };
    format!("{budget} goes from {before} to {after} {unit}{others}{fate}")
}

fn offer(intent: &Intent) -> Option<String> {
    let GrantOffer { same, most, lasting, .. } = intent.grant_offer.as_ref()?;
    let same = if same.is_empty() {
        "any arguments".into()
    } else {
        format!("the same {} and any other arguments", same.join(", "))
    };
    let money = if intent.grant_is_unlimited {
        "ANY AMOUNT where this call gives none"
    } else {
        "no more money"
    };
    Some(format!(
        "may cover {} within {}{}, with {same}, and {money}",
        count(most.calls as usize, "later call"),
        most.life_in_words(),
        if *lasting { ", in any task" } else { "" }
    ))
}

pub(super) fn describe(intent: &Intent) -> Vec<String> {
    let context = intent.context.iter().map(|(name, text)| format!("{name}: {text}"));
    let earlier = intent.earlier.iter().map(|earlier| {
        let fate =
            if earlier.state == IntentState::Rejected { "was rejected" } else { "already ran" };
        format!("the same call {fate}, as {} of {:.0}", earlier.intent_id, earlier.created_at)
    });
    let rejected = intent.rejected.as_ref().map(|rejected| {
        let why = rejected
            .replaced_by
            .map_or_else(|| rejected.reason.clone(), |id| format!("edited, and replaced by {id}"));
        format!("{}  {why}", rejected.by.as_deref().unwrap_or_default())
    });
    let approvers: Vec<_> =
        intent.approvers.iter().map(|approval| approval.name.as_str()).collect();
    let approved = format!("{} ({} needed)", approvers.join(", "), intent.quorum.people());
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
        ("unverified", joined(context, "; ")),
        ("asked because", intent.reason.as_ref().map(|_| intent.reasons("the user").join("; "))),
        (
            "an approval",
            intent
                .approval_vouches
                .then(|| "also vouches for where it goes, for the rest of its task".into()),
        ),
        ("budgets", joined(intent.forecast.iter().map(forecast), "; ")),
        ("warning", joined(earlier, "; ")),
        ("a grant", offer(intent)),
        ("under grant", text(&intent.grant_id)),
        ("in place of", text(&intent.replaces)),
        ("rejected by", rejected),
        ("quorum", Some(intent.quorum.to_string()).filter(|_| !intent.quorum.is_anyone())),
        ("approved by", (!approvers.is_empty()).then_some(approved)),
        ("expires", intent.expires_at.map(|time| format!("{time:.0}"))),
    ]);
    let Intent { intent_id, state, tool, risk, .. } = intent;
    [vec![format!("{intent_id}  {state}  {tool}  risk {risk}")], details].concat()
}
