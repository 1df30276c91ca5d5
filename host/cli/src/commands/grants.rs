//! The commands about grants.

use anyhow::Result;
use clap::Subcommand;
use oncegate::view::Grant;
use oncegate_api::wire::{GrantQuery, Nothing};
use oncegate_api::{self as api, Connection};

use super::ids::Id;
use crate::output::{Output, Status, count, details, joined, note, text};

const NAMED_MAX: usize = 20;

#[derive(Subcommand)]
pub(crate) enum GrantCommand {
    /// List the grants that still cover calls
    List,
    /// End a grant
    Revoke {
        /// The grant's id, or the start of it
        id: Id,
    },
}

pub(crate) fn run(gate: &Connection, command: &GrantCommand, out: Output) -> Result<Status> {
    let all = || {
        super::all_pages(|after| {
            gate.send::<api::ListGrants>(
                "",
                GrantQuery { after: after.and_then(|id| id.parse().ok()) },
            )
        })
    };
    match command {
        GrantCommand::List => {
            let grants = all()?;
            out.show(&grants, || {
                grants.iter().flat_map(describe).chain([count(grants.len(), "grant")]).collect()
            })
        }
        GrantCommand::Revoke { id } => {
            let id = match id.whole() {
                Some(id) => id,
                None => id.only("live grant", all()?.iter().map(|grant| grant.grant_id))?,
            };
            let revoked = gate.send::<api::RevokeGrant>(&id.to_string(), Nothing {})?;
            out.show(&revoked, || vec![format!("revoked the grant {id} for {}", revoked.tool)])
        }
    }
}

/// For a push, which has ended `grants` or would.
pub(super) fn warn_of_ending(grants: &[Grant], is_activated: bool) {
    if grants.is_empty() {
        return;
    }
    let verb = if is_activated { "this has ended" } else { "activating it would end" };
    note(&format!("note: {verb} {}, since it changes the tool:", count(grants.len(), "grant")));
    for grant in grants.iter().take(NAMED_MAX) {
        let Grant { grant_id, tool, agent, user, .. } = grant;
        let line = format!("  {grant_id}  {tool}, by {agent} for {user}  {}", kept(grant));
        note(&oncegate::visible(&line));
    }
    if let Some(more @ 1..) = grants.len().checked_sub(NAMED_MAX) {
        note(&format!("  and {more} more, which --json lists"));
    }
}

fn kept(grant: &Grant) -> String {
    let entries = grant.same.iter().enumerate().map(|(index, name)| {
        match grant.values.get(index).filter(|value| !value.is_empty()) {
            Some(value) => format!("{name}: {value}"),
            None => name.clone(),
        }
    });
    Vec::from_iter(entries).join("; ")
}

fn describe(grant: &Grant) -> Vec<String> {
    let givers = Vec::from_iter(grant.approvers.iter().map(|approval| approval.name.as_str()));
    let details = details([
        ("like", Some(grant.summary.clone())),
        ("same", Some(kept(grant)).filter(|same| !same.is_empty())),
        ("at most", joined(&grant.at_most, ", ")),
        ("caller", Some(format!("{} for {}", grant.agent, grant.user))),
        ("task", grant.lasting.then(|| "any".into()).or(text(&grant.task_id))),
        ("target", text(&grant.target)),
        ("given by", Some(givers.join(", "))),
        (
            "left",
            Some(format!(
                "{} of {}, until {:.0}",
                grant.calls_left,
                count(grant.calls as usize, "call"),
                grant.expires_at
            )),
        ),
    ]);
    [vec![format!("{}  {}", grant.grant_id, grant.tool)], details, vec![String::new()]].concat()
}
