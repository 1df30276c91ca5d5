//! The commands about API keys, people, and the key that signs tokens.

use std::num::NonZeroU32;

use anyhow::Result;
use clap::Subcommand;
use oncegate::{Identity, Role};
use oncegate_api::wire::{KeyRequest, Nothing, Overlap, Rotation};
use oncegate_api::{self as api, Connection};

use crate::options::{UserContext, seconds};
use crate::output::{Output, Status, count, note, table};

#[derive(Subcommand)]
pub(crate) enum KeyCommand {
    /// Make an API key, which is shown this once
    ///
    /// An agent's --permission is what its user may do. An executor's or an issuer's is the most
    /// that it may state for anyone.
    Add {
        /// Its name in the audit log; for an agent, the agent's name
        name: String,
        /// agent, executor, issuer, approver, approval_app, operator or auditor
        #[arg(long = "role", value_name = "ROLE", required = true, num_args = 1.., value_delimiter = ',')]
        roles: Vec<Role>,
        /// Whom an agent acts for, or who approves; by default NAME
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        context: UserContext,
        /// An agent for which an executor or an issuer may speak; by default any
        #[arg(long = "agent", value_name = "NAME")]
        agents: Vec<String>,
        /// A group that an approver is in, or that an approval app may state; * is any
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// For an operator, the one layer of the policy that it may change; it can then do nothing else
        #[arg(long, value_name = "NAME")]
        layer: Option<String>,
        /// A server or an API that the tools of that layer may use; by default none
        #[arg(long = "target", value_name = "NAME", requires = "layer")]
        targets: Vec<String>,
        /// How long it works, such as 30d, or in seconds; by default until it is revoked
        #[arg(long, value_name = "TIME", value_parser = crate::options::lifetime)]
        ttl: Option<NonZeroU32>,
    },
    /// List the API keys
    List,
    /// Make a successor of a key, and let the old one work on for a while
    Rotate {
        /// The key's name, or its id
        #[arg(value_name = "NAME|ID")]
        which: String,
        /// How long the old key still works
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = seconds)]
        overlap: u32,
    },
    /// Revoke keys, and void what they asked for, approved or issued and has not run
    Revoke {
        /// One key's id, or the name of all to revoke
        #[arg(value_name = "NAME|ID")]
        which: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum PersonCommand {
    /// Print a one-time link with which a person enrols a passkey
    Invite {
        /// The name under which they approve
        name: String,
        /// approver, operator or auditor; by default those that they have, or else approver
        #[arg(long = "role", value_name = "ROLE", num_args = 1.., value_delimiter = ',')]
        roles: Vec<Role>,
        /// A group that they are in; by default those that they are in now
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// Keep the groups and roles that they have now, besides those that are given
        #[arg(long)]
        keep: bool,
    },
    /// List the people who have been invited
    List,
    /// Remove a person, with their passkeys, own keys, grants and unspent approvals
    Remove {
        /// Their name
        name: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum SigningKeyCommand {
    /// Replace the key that signs tokens; live tokens stay good
    Rotate {
        /// ES256, RS256, EdDSA or HS256; by default that of the old key
        #[arg(long)]
        algorithm: Option<String>,
    },
    /// Withdraw a key that no longer signs, and refuse its tokens
    Retire {
        /// Its `kid`
        #[arg(allow_hyphen_values = true)]
        key_id: String,
    },
}

pub(crate) fn keys(gate: &Connection, command: &KeyCommand, out: Output) -> Result<Status> {
    match command {
        KeyCommand::Add { name, roles, user, context, agents, groups, layer, targets, ttl } => {
            let mut identity = Identity::new(name, roles.clone());
            (identity.user, identity.groups) = (user.clone(), groups.clone());
            (identity.permissions, identity.attributes) =
                (context.permissions.clone(), context.attributes()?);
            identity.agents.clone_from(agents);
            identity.layer.clone_from(layer);
            identity.targets.extend(targets.iter().cloned());
            show_once(&gate.send::<api::AddKey>("", KeyRequest { identity, ttl: *ttl })?, out)
        }
        KeyCommand::Rotate { which, overlap } => show_once(
            &gate.send::<api::RotateKey>(which, Overlap { seconds: Some(*overlap) })?,
            out,
        ),
        KeyCommand::List => {
            let keys = gate.send::<api::ListKeys>("", Nothing {})?;
            let rows = keys.iter().map(|key| {
                let (identity, end) =
                    (&key.identity, key.expires_at.map(|end| format!("until {end:.0}")));
                [
                    key.id.clone(),
                    identity.name.clone(),
                    roles(identity),
                    format!("for {}", identity.person()),
                    limits(identity),
                    key.last_used_at.map_or("not seen in use".into(), |at| format!("used {at:.0}")),
                    end.unwrap_or_default(),
                ]
            });
            out.show(&keys, || table(rows))
        }
        KeyCommand::Revoke { which } => {
            let revoked = gate.send::<api::RevokeKey>(which, Nothing {})?;
            out.show(&revoked, || {
                vec![format!(
                    "revoked {} and {}",
                    count(revoked.keys.len(), "key"),
                    count(revoked.intents.len(), "open intent")
                )]
            })
        }
    }
}

pub(crate) fn people(gate: &Connection, command: &PersonCommand, out: Output) -> Result<Status> {
    match command {
        PersonCommand::Invite { name, roles, groups, keep } => {
            let mut identity = Identity::new(name, roles.clone());
            identity.groups.clone_from(groups);
            if *keep {
                add_what_they_have(gate, &mut identity)?;
            }
            let invitation = gate.send::<api::Invite>("", identity)?;
            let dropped = Vec::from_iter(
                invitation
                    .dropped_groups
                    .iter()
                    .map(|group| format!("the group {group}"))
                    .chain(invitation.dropped_roles.iter().map(|role| format!("the role {role}"))),
            );
            if !dropped.is_empty() {
                note(&format!(
                    "warning: {name} no longer has {}; invite them again with those, and next time add --keep",
                    dropped.join(", ")
                ));
                super::state::warn_of_short_quorums(gate);
            }
            out.show(&invitation, || {
                note(&format!("this link works once, until {:.0}:", invitation.expires_at));
                vec![invitation.url.clone().unwrap_or_else(|| {
                    format!("<the address of the gate's pages>/enrol#{}", invitation.code)
                })]
            })
        }
        PersonCommand::List => {
            let people = gate.send::<api::ListPeople>("", Nothing {})?;
            let rows = people.iter().map(|person| {
                let identity = &person.identity;
                [
                    identity.name.clone(),
                    roles(identity),
                    count(person.passkeys.len(), "passkey"),
                    identity.groups.join(", "),
                ]
            });
            out.show(&people, || table(rows))
        }
        PersonCommand::Remove { name } => {
            let removed = gate.send::<api::RemovePerson>(name, Nothing {})?;
            super::state::warn_of_short_quorums(gate);
            out.show(&removed, || vec![format!("removed {}", removed.identity.name)])
        }
    }
}

pub(crate) fn signing_keys(
    gate: &Connection,
    command: &SigningKeyCommand,
    out: Output,
) -> Result<Status> {
    match command {
        SigningKeyCommand::Rotate { algorithm } => {
            let key =
                gate.send::<api::RotateSigningKey>("", Rotation { algorithm: algorithm.clone() })?;
            out.show(&key, || {
                vec![format!("tokens are now signed by the {} key {}", key.algorithm, key.key_id)]
            })
        }
        SigningKeyCommand::Retire { key_id } => out
            .show(&gate.send::<api::RetireSigningKey>(key_id, Nothing {})?, || {
                vec![format!("retired {key_id}")]
            }),
    }
}

fn show_once(new: &oncegate::view::NewKey, out: Output) -> Result<Status> {
    out.show(new, || {
        let end = new
            .entry
            .expires_at
            .map(|end| format!(", which works until {end:.0},"))
            .unwrap_or_default();
        note(&format!("key {}{end} is shown only this once:", new.entry.id));
        vec![new.key.clone()]
    })
}

fn add_what_they_have(gate: &Connection, identity: &mut Identity) -> Result<()> {
    let name = identity.name.trim().to_lowercase();
    let people = gate.send::<api::ListPeople>("", Nothing {})?;
    if let Some(known) =
        people.into_iter().find(|person| person.identity.name.trim().to_lowercase() == name)
    {
        identity.roles.extend(known.identity.roles);
        identity.groups.retain(|group| !known.identity.groups.contains(group));
        identity.groups.extend(known.identity.groups);
    }
    Ok(())
}

fn limits(identity: &Identity) -> String {
    let agents = identity.agents.iter().map(|agent| format!("agent={agent}"));
    let layer = identity.layer.iter().map(|layer| format!("layer={layer}"));
    let targets = identity.targets.iter().map(|target| format!("target={target}"));
    identity
        .permissions
        .iter()
        .cloned()
        .chain(agents)
        .chain(layer)
        .chain(targets)
        .collect::<Vec<_>>()
        .join(" ")
}

fn roles(identity: &Identity) -> String {
    identity.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(",")
}
