//! What the ledger keeps besides intents, counters, keys and people. `format` says how. Where a type
//! derives `Serialize`, its fields' names are stored, and golden tests hold them still.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Digest, FactKey, IntentId, Stack, TaskId, Time};
use serde::{Deserialize, Serialize};

/// What every decision must see: a change here holds for all processes once it is committed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// Random, and the tokens' issuer. Empty until the ledger is claimed.
    pub deployment: String,
    /// Shows that a process has the secret under which owners are hashed.
    pub(crate) secret_check: Option<Digest>,
    /// The active policy.
    pub active: Option<Digest>,
    /// The read-only switch.
    pub frozen: bool,
    /// Open intents from before this audit record are void, unless they only read.
    pub(crate) frozen_seq: u64,
    /// What a rollback of the main layer goes back through, the latest last.
    pub(crate) previous: Vec<Digest>,
    /// Signing keys whose tokens are refused.
    pub retired_keys: Vec<String>,
    pub(crate) pruned_at: Time,
    /// Revocations whose intents have not all been closed yet.
    pub revocations: Vec<BulkRevocation>,
    /// Tasks from before this audit record count every mark as set, and lose what results vouched.
    pub(crate) task_rules_seq: u64,
    /// How many agents, users and tools are frozen. While none is, no call looks for one.
    pub(crate) scoped_freezes: u64,
    /// The first audit record after an upgrade from an earlier format, if there was one.
    pub(crate) upgraded_seq: u64,
    /// The latest record in the space of ends. Nothing that began after it needs to look there.
    pub(crate) ended_seq: u64,
}

/// A policy that has been pushed.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredPolicy {
    /// Over both digests.
    pub version: Digest,
    /// Of the component.
    pub module: Digest,
    /// Of the configuration.
    pub config: Digest,
    /// A label, such as its file's name.
    pub name: String,
    /// When it was first pushed.
    pub pushed_at: Time,
    /// The signed notes of the packs in which it came.
    pub signatures: Vec<String>,
    /// If it was moved from an earlier built-in module, the digests by which grants know its rules.
    pub inherited_rules: BTreeMap<String, Digest>,
    /// The layers that it was pushed for. Where a layer's key did that, each has the only targets
    /// that its tools may use. A stack has none.
    pub layers: BTreeMap<String, Option<BTreeSet<String>>>,
}

impl StoredPolicy {
    /// The public key that signed the latest pack in which it came.
    pub fn signer(&self) -> Option<String> {
        self.signatures.last()?.lines().nth(3).map(Into::into)
    }
}

/// Each tool that has left the policy, with the last version that declared it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DroppedTools(pub(crate) BTreeMap<String, Digest>);

/// What the head has no room for, once a gate has had a layer besides the main one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Layers {
    /// Unless the active policy is the main layer alone.
    pub(crate) active: Option<Stack>,
    /// For each other layer, what a rollback goes back through, the latest last.
    pub(crate) previous: BTreeMap<String, Vec<Digest>>,
}

/// The latest checkpoint, with what it takes to extend its tree.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEdge {
    /// How many records it covers.
    pub size: u64,
    /// The signed note.
    pub checkpoint: String,
    /// The roots of the complete subtrees that make up its tree, the largest first.
    pub roots: Vec<Digest>,
}

/// A line of an index. The intent itself has the last word on its state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listed {
    pub(crate) id: IntentId,
    pub(crate) deadline: Time,
    pub(crate) issued: bool,
}

/// How far one reader of the log has come, and which process reads for it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    pub(crate) seq: u64,
    pub(crate) holder: u64,
    pub(crate) held_until: Time,
}

/// The intent that an attempt spent.
#[derive(Debug, PartialEq)]
pub(crate) struct Attempt {
    pub(crate) intent: IntentId,
    /// The key of its [`AttemptId`], which is pruned with it.
    pub(crate) id_key: Option<Digest>,
}

/// All that one executor has spent under one attempt id, for one caller, tool and target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AttemptId {
    /// The policies that spelt those calls.
    pub(crate) policies: Vec<Digest>,
    pub(crate) latest_intent: Option<IntentId>,
}

/// How far the clocks of all processes have been.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClockHistory {
    /// At the latest commit, in whole seconds.
    pub(crate) latest: Time,
    /// Where a clock stood before it stepped back, with the first record after that. Only times
    /// later than `latest` are kept, the latest first.
    pub(crate) peaks: Vec<(Time, u64)>,
    /// No charge is dated in a later second.
    pub(crate) charged_until: Time,
}

/// The version of the watched policy that was last acted on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Watched {
    pub(crate) version: Option<Digest>,
}

/// One entry that voids many intents at once. Each spend checks it, until they have all been closed.
#[derive(Clone, Debug, PartialEq)]
pub struct BulkRevocation {
    /// It voids what was open before this audit record.
    pub(crate) seq: u64,
    /// When it was made.
    pub at: Time,
    /// The keys of those whose intents it voids.
    pub(crate) whose: Vec<Digest>,
}

/// How much text the refused calls of some callers have left in the log, and since when.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    pub(crate) since: Time,
    pub(crate) used_bytes: u64,
}

/// A policy that waits to become active until the servers have compiled its module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upcoming {
    /// Its version, while one waits.
    pub version: Option<Digest>,
    /// A random number for each process that is at work on it.
    pub compiling: Vec<u64>,
}

/// What one user and one agent have in common, for as long as they have a live task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Pair {
    pub(crate) live_tasks: u64,
    pub(crate) standing: Option<TaskId>,
    /// Each mark that a call in no task has set, with the latest record that did.
    pub(crate) marks: BTreeMap<String, u64>,
}

/// The facts of one task whose keys start alike, by the record that vouched for them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Bucket(pub(crate) Vec<Voucher>);

#[derive(Debug, PartialEq)]
pub(crate) struct Voucher {
    pub(crate) seq: u64,
    pub(crate) at: Time,
    pub(crate) is_result: bool,
    pub(crate) keys: Vec<FactKey>,
}

/// The last task that pruning has looked at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sweep {
    pub(crate) after: Option<TaskId>,
}

/// Before format 3, each key whose grants had been ended, with the audit record that did it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrantEnds {
    pub(crate) ends: Vec<(Digest, u64)>,
}

/// The live task of a session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Session {
    pub(crate) task: Option<TaskId>,
}

/// Bytes that only the gate's secret opens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sealed {
    #[serde(with = "hex")]
    pub(crate) sealed: Vec<u8>,
}

/// When one agent's calls were lately refused, oldest first.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Strikes {
    pub(crate) mismatches: Vec<Time>,
    pub(crate) refusals: Vec<Time>,
}

/// Where the oldest records are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Archive {
    /// A folder, or a bucket's URL.
    pub place: String,
    /// The records up to this one are in segments.
    pub length: u64,
    /// Those up to this one have left the ledger.
    pub(crate) trimmed: u64,
    /// The names of files that are being written, and may yet become segments.
    pub(crate) reserved: Vec<String>,
    /// Those of files that never will, or no longer are.
    pub(crate) garbage: Vec<String>,
    /// For a backup, the places that its segments were copied from, each with how many records.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copied_from: Vec<(String, u64)>,
}

/// One file of the archive.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// Never used twice, so that no write can replace a segment.
    pub name: String,
    /// Its first record.
    pub first: u64,
    /// Its last.
    pub last: u64,
    /// Of the file.
    pub digest: Digest,
}

/// Each is 24 bits of a term's hash, and then the number of a block in its chapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Postings(pub(crate) Vec<u32>);
