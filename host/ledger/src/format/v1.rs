//! Every type that format 1 stores.
//!
//! INVARIANT: nothing here ever changes. Postcard writes fields and variants by their position, so
//! any change would make users' ledgers unreadable. No type here comes from another module.

use serde::{Deserialize, Serialize};

pub(crate) type Digest = [u8; 32];
pub(crate) type IntentId = [u8; 18];
pub(crate) type OwnerKey = [u8; 16];
/// Milliseconds since the Unix epoch.
pub(crate) type Time = i64;
/// Such as `18.00`.
pub(crate) type Decimal = String;

macro_rules! stored {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize)]
        $item
    )*};
}

stored! {
    pub(crate) struct Head {
        pub(super) deployment: String,
        pub(super) secret_check: Option<Digest>,
        pub(super) active: Option<Digest>,
        pub(super) frozen: bool,
        pub(super) frozen_seq: u64,
        pub(super) previous: Vec<Digest>,
        pub(super) retired_keys: Vec<String>,
        pub(super) pruned_at: Time,
    }

    pub(crate) struct Intent {
        pub(super) id: IntentId,
        pub(super) seq: u64,
        pub(super) state: State,
        pub(super) deadline: Time,
        pub(super) ttl_seconds: u32,
        pub(super) caller: Caller,
        pub(super) tool: String,
        pub(super) action: Action,
        pub(super) resource: String,
        pub(super) only_reads: bool,
        pub(super) risk: Risk,
        pub(super) arguments: Option<String>,
        pub(super) has_secrets: bool,
        pub(super) args_hash: Digest,
        pub(super) policy_version: Digest,
        pub(super) summary: String,
        pub(super) ask: Option<String>,
        pub(super) quorum: Quorum,
        pub(super) approvals: Vec<Approval>,
        pub(super) debits: Vec<Debit>,
        pub(super) limits: Vec<Decimal>,
    }

    pub(super) enum State {
        Pending,
        Approved,
        Issued { at: Time },
        Spent { at: Time, executor: String, attempt: Option<Digest>, outcome: Option<Outcome> },
        Rejected { reason: String },
        Void { code: String },
    }

    pub(super) enum Outcome {
        Done,
        Failed,
    }

    pub(super) struct Caller {
        pub(super) user: String,
        pub(super) agent: String,
        pub(super) permissions: Vec<String>,
        pub(super) attributes: Vec<(String, String)>,
    }

    pub(super) enum Action {
        Read,
        Write,
        Send,
        Delete,
        Execute,
    }

    pub(super) enum Risk {
        Low,
        Medium,
        High,
        Critical,
    }

    pub(super) struct Quorum {
        pub(super) count: u8,
        pub(super) groups: Vec<String>,
        pub(super) user_counts: bool,
        pub(super) passkeys: bool,
    }

    pub(super) struct Approval {
        pub(super) name: String,
        pub(super) groups: Vec<String>,
        pub(super) at: Time,
        pub(super) passkey: bool,
    }

    pub(super) struct Debit {
        pub(super) budget: String,
        pub(super) owner: OwnerKey,
        pub(super) amount: Decimal,
        pub(super) unit: String,
    }

    pub(crate) struct Listed {
        pub(super) id: IntentId,
        pub(super) deadline: Time,
        pub(super) issued: bool,
    }

    pub(crate) struct Counter {
        pub(super) budget: String,
        pub(super) owner_key: OwnerKey,
        pub(super) owner: Option<String>,
        pub(super) unit: String,
        pub(super) limit: Decimal,
        pub(super) sums: Vec<Sum>,
    }

    /// Each decision decodes all of a counter's sums, and small integers decode quickest.
    pub(super) struct Sum {
        pub(super) first: Time,
        pub(super) length_ms: i64,
        pub(super) digits: u128,
        pub(super) scale: u32,
    }

    pub(crate) struct Policy {
        pub(super) version: Digest,
        pub(super) module: Digest,
        pub(super) config: Digest,
        pub(super) name: String,
        pub(super) pushed_at: Time,
        pub(super) signatures: Vec<String>,
    }

    pub(crate) struct ApiKey {
        pub(super) id: String,
        pub(super) identity: Identity,
        pub(super) created_at: Time,
        pub(super) expires_at: Option<Time>,
    }

    pub(super) struct Identity {
        pub(super) name: String,
        pub(super) roles: Vec<Role>,
        pub(super) user: Option<String>,
        pub(super) permissions: Vec<String>,
        pub(super) attributes: Vec<(String, String)>,
        pub(super) groups: Vec<String>,
    }

    pub(super) enum Role {
        Agent,
        Executor,
        Issuer,
        Approver,
        Operator,
        Auditor,
    }

    pub(crate) struct Person {
        pub(super) identity: Identity,
        pub(super) invitation: Option<(Digest, Time)>,
        pub(super) passkeys: Vec<Passkey>,
        pub(super) sessions: Vec<(Digest, Time)>,
    }

    pub(super) struct Passkey {
        pub(super) id: String,
        pub(super) public_key: String,
        pub(super) algorithm: i32,
        pub(super) rp_id: String,
        pub(super) counter: u32,
        pub(super) last_challenge: Time,
    }

    pub(crate) struct Cursor {
        pub(super) seq: u64,
        pub(super) holder: u64,
        pub(super) held_until: Time,
    }

    pub(crate) struct TreeEdge {
        pub(super) size: u64,
        pub(super) checkpoint: String,
        pub(super) roots: Vec<Digest>,
    }
}
