//! What a command inside and the gate say at the door: one line of JSON for each message.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Any program inside can send any of these.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Hook {
        client: String,
        event: String,
    },
    Outside {
        words: Vec<String>,
        cwd: PathBuf,
    },
    /// After [`Answer::Open`], both sides speak MCP.
    Server {
        name: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Output(Vec<u8>),
    Errors(Vec<u8>),
    /// The last one.
    Status(u8),
    Open,
}

impl Answer {
    pub(super) fn note(text: &str) -> Self {
        Self::Errors(format!("oncegate: {}\n", oncegate::visible(text)).into())
    }
}
