//! The commands about grants.

use anyhow::Result;
use clap::Subcommand;
use oncegate::view::Grant;
use oncegate_api::wire::{GrantQuery, Nothing};
use oncegate_api::{self as api, Connection};

use super::ids::Id;
use crate::output::{Output, Status, count, details, text};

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

fn describe(grant: &Grant) -> Vec<String> {
    let givers = Vec::from_iter(grant.approvers.iter().map(|approval| approval.name.as_str()));
    let details = details([
        ("like", Some(grant.summary.clone())),
        ("same", Some(grant.same.join(", ")).filter(|same| !same.is_empty())),
        ("caller", Some(format!("{} for {}", grant.agent, grant.user))),
        ("task", text(&grant.task_id)),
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
