//! Whose calls a freeze stops.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Record, Time, folded_name};

/// Whose calls a freeze stops. Reads always pass, and a name matches in any letter case.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FreezeScope {
    /// Everyone's.
    All,
    /// This agent's, for any user.
    Agent(String),
    /// This user's, through any agent.
    User(String),
    /// Anyone's calls of this tool.
    Tool(String),
}

/// A freeze that is on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Freeze {
    /// `all`, `agent`, `user` or `tool`.
    pub scope: String,
    /// Which one, unless the scope is `all` or the name has been erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Who froze it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When.
    pub at: Time,
    /// The `seq` of its audit record.
    pub record: u64,
}

impl FreezeScope {
    /// Its kind, and its name if it has one.
    pub fn parts(&self) -> (&'static str, Option<&str>) {
        match self {
            Self::All => ("all", None),
            Self::Agent(name) => ("agent", Some(name)),
            Self::User(name) => ("user", Some(name)),
            Self::Tool(name) => ("tool", Some(name)),
        }
    }

    /// The scope with these [`FreezeScope::parts`].
    pub fn from_parts(kind: &str, name: Option<String>) -> Option<Self> {
        match (kind, name) {
            ("all", None) => Some(Self::All),
            ("agent", Some(name)) => Some(Self::Agent(name)),
            ("user", Some(name)) => Some(Self::User(name)),
            ("tool", Some(name)) => Some(Self::Tool(name)),
            _ => None,
        }
    }

    /// That of a `freeze` or a `thaw` record, unless its name has been erased.
    pub fn of(record: &Record) -> Option<Self> {
        Self::from_parts(record.scope.as_deref().unwrap_or("all"), record.personal.subject.clone())
    }

    /// How the ledger names it, however its name is written.
    #[doc(hidden)]
    pub fn key(&self) -> Digest {
        match self.parts() {
            (kind, Some(name)) => key_in_any_case(kind, name),
            (_, None) => self.key_as_written(),
        }
    }

    /// The key of a freeze from before format 3, which holds for one spelling.
    #[doc(hidden)]
    pub fn key_as_written(&self) -> Digest {
        let (kind, name) = self.parts();
        key(kind, name.unwrap_or_default())
    }

    /// The key under which this `freeze` or `thaw` record has it.
    #[doc(hidden)]
    pub fn key_in(&self, record: &Record) -> Digest {
        if record.in_any_case { self.key() } else { self.key_as_written() }
    }

    /// Both keys of each of the three scopes that a call is in, besides `All`.
    #[doc(hidden)]
    pub fn keys_of(agent: &str, user: &str, tool: &str) -> Vec<Digest> {
        let scopes = [("agent", agent), ("user", user), ("tool", tool)].into_iter();
        scopes.flat_map(|(kind, name)| [key_in_any_case(kind, name), key(kind, name)]).collect()
    }
}

impl From<&Record> for Freeze {
    fn from(record: &Record) -> Self {
        Self {
            scope: record.scope.clone().unwrap_or("all".into()),
            name: record.personal.subject.clone(),
            reason: record.personal.note.clone(),
            by: record.personal.actor.clone(),
            at: record.ts,
            record: record.seq,
        }
    }
}

fn key(kind: &str, name: &str) -> Digest {
    Digest::of_parts(&[b"freeze", kind.as_bytes(), name.as_bytes()])
}

fn key_in_any_case(kind: &str, name: &str) -> Digest {
    Digest::of_parts(&[b"freeze in any case", kind.as_bytes(), folded_name(name).as_bytes()])
}
