//! `budgets`, `budget raise` and `budget correct`.

use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use oncegate::view::Balance;
use oncegate_api::wire::{Correction, Paging, Raise};
use oncegate_api::{self as api, Connection};

use super::ids::Id;
use crate::options::seconds;
use crate::output::{Output, Status, charge, note, table};

#[derive(Subcommand)]
pub(crate) enum BudgetCommand {
    /// Give one owner more of a budget, for a time
    #[command(group = ArgGroup::new("owner").required(true))]
    Raise {
        /// The budget's name
        budget: String,
        /// How much more, such as "50.00 EUR"; a bare number if the budget has one unit
        #[arg(required = true, num_args = 1..=2)]
        amount: Vec<String>,
        /// The owner, for a budget per user
        #[arg(long, group = "owner")]
        user: Option<String>,
        /// The owner, for one per agent
        #[arg(long, group = "owner")]
        agent: Option<String>,
        /// The owner, for one per field, attribute or task: the canonical value, or the task's id
        #[arg(long, group = "owner")]
        value: Option<String>,
        /// For a budget that all share
        #[arg(long, group = "owner")]
        everyone: bool,
        /// How long, such as 2h or 1d
        #[arg(long = "for", value_name = "TIME", value_parser = seconds)]
        seconds: u32,
        /// For the log
        #[arg(long)]
        reason: Option<String>,
    },
    /// Put right what a spent intent is charged
    Correct {
        /// The intent
        id: Id,
        /// What it should have been charged, such as "18.00 EUR" or 0
        #[arg(required = true, num_args = 1..=2)]
        amount: Vec<String>,
        /// Only on this budget; by default on each in that unit
        #[arg(long)]
        budget: Option<String>,
        /// For the log
        #[arg(long)]
        reason: Option<String>,
    },
}

pub(crate) fn list(gate: &Connection, out: Output) -> Result<Status> {
    let balances = super::all_pages(|after| {
        gate.send::<api::ListBudgets>("", Paging { after, limit: 1000.try_into().ok() })
    })?;
    out.show(&balances, || describe(&balances))
}

pub(crate) fn run(gate: &Connection, command: &BudgetCommand, out: Output) -> Result<Status> {
    match command {
        BudgetCommand::Raise { budget, amount, user, agent, value, everyone, seconds, reason } => {
            let [user, agent, value, reason] = [user, agent, value, reason].map(Clone::clone);
            let raise = Raise {
                user,
                agent,
                value,
                everyone: *everyone,
                amount: amount.join(" "),
                seconds: (*seconds).try_into().ok(),
                reason,
            };
            let balance = gate.send::<api::RaiseBudget>(budget, raise)?;
            if balance.spent.is_zero() {
                note(
                    "warning: this owner has spent nothing of this budget; check that the budget counts by such an owner, and the spelling",
                );
            }
            out.show(&balance, || describe(std::slice::from_ref(&balance)))
        }
        BudgetCommand::Correct { id, amount, budget, reason } => {
            let correction = Correction {
                amount: amount.join(" "),
                budget: budget.clone(),
                reason: reason.clone(),
            };
            let intent =
                gate.send::<api::CorrectCharge>(&id.intent(gate)?.to_string(), correction)?;
            out.show(&intent, || intent.charges.iter().map(charge).collect())
        }
    }
}

fn describe(balances: &[Balance]) -> Vec<String> {
    if balances.is_empty() {
        return vec!["no budget of the active policy has been charged".into()];
    }
    let mut rows = Vec::from_iter(balances.iter().map(|balance| {
        let Balance { budget, unit, spent, limit, raised, remaining, window, .. } = balance;
        let owner = balance.owner.clone().unwrap_or_else(|| balance.owner_key.to_string());
        let raise = balance
            .raised_until
            .map(|end| format!(" + {raised} until {end:.0}"))
            .unwrap_or_default();
        let overrun = if *spent > limit.saturating_add(*raised) { " (overrun)" } else { "" };
        [
            budget.clone(),
            owner,
            spent.to_string(),
            format!("{limit}{raise}"),
            format!("{remaining} {unit} {window}{overrun}"),
        ]
    }));
    rows.sort();
    table([["BUDGET", "OWNER", "SPENT", "LIMIT", "LEFT"].map(Into::into)].into_iter().chain(rows))
}
