//! The bodies and queries of the API. An unknown member is an error, so that a typo drops nothing.

use std::collections::BTreeMap;

use oncegate::{
    Caller, Code, Digest, GrantRequest, Identity, IntentId, Outcome, Report, TaskId, Time, view,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

macro_rules! inputs {
    ($($item:item)*) => {$(
        #[derive(Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )*};
}

inputs! {
    /// No members.
    pub struct Nothing {}

    /// A tool call. An agent's credential says who calls; issuers and executors state it.
    #[derive(Default)]
    pub struct CallRequest {
        /// The tool's name.
        pub tool: String,
        /// An object, or a string that holds one.
        #[serde(default)]
        pub arguments: Arguments,
        /// The person on whose behalf the agent acts.
        pub user: Option<String>,
        /// The agent that makes the call.
        pub agent: Option<String>,
        /// The user's `action:resource` permissions.
        pub permissions: Option<Vec<String>>,
        /// Facts that a policy may use.
        pub attributes: Option<BTreeMap<String, String>>,
        /// Where the call will run. The approver sees it, and the approval is good nowhere else.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub target: Option<String>,
        /// The id of the task that the call belongs to, or `standing` for the one that its user and
        /// agent keep until it is ended, or `session:NAME`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task: Option<String>,
        /// A shorter life for the token, in seconds.
        #[serde(default, deserialize_with = "whole")]
        pub ttl: Option<u64>,
        /// For `authorize`, an id for this try. A repeat of an allowed one says `same_attempt`.
        pub attempt: Option<String>,
        /// A framework's id for this tool call. A repeat is told how its intent stands, and never runs
        /// or asks again.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub call_id: Option<String>,
        /// Texts for people, which are shown as unverified and which no policy sees: at most 16, of
        /// 4096 bytes in all.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<BTreeMap<String, String>>,
        /// For an executor that has refused the call by itself. The gate only records that.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub refusal: Option<OwnRefusal>,
    }

    /// Why an executor has refused a call.
    pub struct OwnRefusal {
        /// The code of a refusal.
        pub code: Code,
        /// The cause, of which the log keeps 1024 characters.
        pub message: String,
    }

    /// A token, with the call that is about to run.
    pub struct RedeemRequest {
        /// The tool's name.
        pub tool: String,
        /// An object, or a string that holds one.
        #[serde(default)]
        pub arguments: Arguments,
        /// From `propose`, `issue` or `collect`.
        pub token: String,
        /// The agent that showed it, as the executor has authenticated it.
        pub agent: String,
        /// Where the call is about to run. It must be the token's target, if that has one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub target: Option<String>,
        /// An id for this try. A repeat of an allowed one says `same_attempt`.
        pub attempt: Option<String>,
    }

    /// Someone whom an approval app has signed in.
    pub struct Person {
        /// One name for each person, however they sign in.
        pub name: String,
        /// The groups that they are in, of those that the app may state.
        #[serde(default)]
        pub groups: Vec<String>,
    }

    /// A person's yes.
    #[derive(Default)]
    pub struct Approval {
        /// For an approval app, the person who answers.
        #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
        pub person: Option<Person>,
        /// Approve later calls like it too. `{}` is the most that the policy offers.
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "grant")]
        pub grant: Option<GrantRequest>,
        /// Reject the request, and approve the call with all of these arguments instead.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub with: Option<Arguments>,
        /// The budgets that the person has been shown that the call may overrun.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub overruns: Vec<String>,
    }

    /// A person's yes to several requests.
    pub struct Approvals {
        /// For an approval app, the person who answers.
        #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
        pub person: Option<Person>,
        /// From 1 to 1000 intents.
        pub ids: Vec<IntentId>,
    }

    /// A person's no to several requests.
    pub struct Rejections {
        /// For an approval app, the person who answers.
        #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
        pub person: Option<Person>,
        /// From 1 to 1000 intents.
        pub ids: Vec<IntentId>,
        /// What to tell the agent.
        #[serde(default)]
        pub reason: String,
    }

    /// Which grants.
    #[derive(Default)]
    pub struct GrantQuery {
        /// The `next` of the page before.
        pub after: Option<IntentId>,
    }

    /// A person's no.
    pub struct Rejection {
        /// For an approval app, the person who answers.
        #[serde(rename = "as", default, skip_serializing_if = "Option::is_none")]
        pub person: Option<Person>,
        /// What to tell the agent.
        #[serde(default)]
        pub reason: String,
    }

    /// What came of a call.
    pub struct Settlement {
        /// The first one is final.
        pub outcome: Outcome,
        /// With `done`, what the tool returned, as any JSON value. It may vouch for values in the
        /// call's task, and is not stored.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub result: Option<ToolResult>,
        /// With `failed`: the call, which named a target, never reached its tool. Its approval then
        /// holds for the same call once more.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub unsent: bool,
    }

    /// A conversation that is about to begin.
    #[derive(Default)]
    pub struct TaskRequest {
        /// The person on whose behalf the agent acts.
        pub user: String,
        /// The agent.
        pub agent: String,
        /// Those of its key, and the most that any of its calls has.
        pub permissions: Option<Vec<String>>,
        /// Facts that each of its calls carries.
        pub attributes: Option<BTreeMap<String, String>>,
        /// What the user typed. Its words are vouched, and it is not stored.
        pub prompt: Option<String>,
        /// A heading for approvers.
        pub title: Option<String>,
        /// How many seconds it lives past its last use.
        #[serde(default, deserialize_with = "whole")]
        pub ttl: Option<std::num::NonZeroU32>,
        /// A name for it. It then lives until it is ended, and beginning it again only says the prompt.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub session: Option<String>,
    }

    /// A later message of a task's user.
    pub struct Message {
        /// What they typed. Its words are vouched, and it is not stored.
        pub prompt: String,
    }

    /// Which tasks.
    #[derive(Default)]
    pub struct TaskQuery {
        /// Only this user's.
        pub user: Option<String>,
        /// Only this agent's.
        pub agent: Option<String>,
        /// Those that are over too.
        #[serde(default)]
        pub all: bool,
        /// The `next` of the page before.
        pub after: Option<TaskId>,
    }

    /// Exactly one of these.
    pub struct Owner {
        /// A user's name.
        pub user: Option<String>,
        /// An agent's name.
        pub agent: Option<String>,
        /// Everyone, as after a failover or a restored backup.
        #[serde(default)]
        pub all: bool,
    }

    /// At most one of `agent`, `user` and `tool`. With none, it is everyone.
    #[derive(Default)]
    pub struct Switch {
        /// Only this agent's calls.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent: Option<String>,
        /// Only this user's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub user: Option<String>,
        /// Only those of this tool.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tool: Option<String>,
        /// For the log and the status.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
    }

    /// More room for exactly one of `user`, `agent`, `value` and `everyone`, as the budget counts.
    pub struct Raise {
        /// For a budget per user.
        pub user: Option<String>,
        /// For one per agent.
        pub agent: Option<String>,
        /// For one per field, attribute or task: the canonical value, or the task's id.
        pub value: Option<String>,
        /// For one that all share.
        #[serde(default)]
        pub everyone: bool,
        /// Such as `50.00 EUR`, or a bare number where the budget has one unit.
        pub amount: String,
        /// How long it lasts.
        #[serde(deserialize_with = "whole")]
        #[schemars(required)]
        pub seconds: Option<std::num::NonZeroU32>,
        /// For the log.
        pub reason: Option<String>,
    }

    /// What a spent intent should have been charged.
    pub struct Correction {
        /// Such as `18.00 EUR`, or a bare number where its charges have one unit.
        pub amount: String,
        /// By default, each of its budgets in that unit.
        pub budget: Option<String>,
        /// For the log.
        pub reason: Option<String>,
    }

    /// The end of a key that is rotated.
    pub struct Overlap {
        /// How long the old key still works; by default an hour.
        #[serde(default, deserialize_with = "whole")]
        pub seconds: Option<u32>,
    }

    /// Where to go on.
    pub struct After {
        /// A length of the log.
        #[serde(default)]
        pub after: u64,
    }

    /// Exactly one of these.
    pub struct ErasureRequest {
        /// Each record that names this person.
        pub user: Option<String>,
        /// Each record from before this time.
        pub before: Option<Time>,
        /// Besides: write the store's files anew even if they are large. Decisions wait for that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub rewrite_files: bool,
    }

    /// Which page.
    #[derive(Default)]
    pub struct Paging {
        /// The `next` of the page before.
        pub after: Option<String>,
        /// At most 1000; by default 100.
        pub limit: Option<std::num::NonZeroU16>,
    }

    /// Which intents.
    #[derive(Default)]
    pub struct IntentQuery {
        /// Only those in this state, such as `pending`.
        pub state: Option<String>,
        /// Only this user's.
        pub user: Option<String>,
        /// Only this agent's.
        pub agent: Option<String>,
        /// The `next` of the page before.
        pub after: Option<IntentId>,
        /// At most 1000; by default 100.
        pub limit: Option<std::num::NonZeroU16>,
    }

    /// A policy to store.
    pub struct Upload {
        /// Its configuration.
        pub config: Option<String>,
        /// A component in base64, to use instead of the module that the gate runs.
        pub module: Option<String>,
        /// Or else a signed pack, in base64.
        pub pack: Option<String>,
        /// Drop the module of the user's own that the gate runs, for the built-in one.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub built_in: bool,
        /// The layer that it is for; by default `main`.
        pub layer: Option<String>,
        /// A label, such as its file's name.
        pub name: Option<String>,
        /// Make it the active policy too.
        #[serde(default)]
        pub activate: bool,
        /// Activate it only if this version, or the one that starts so, is the active one.
        pub replaces: Option<String>,
    }

    /// The terms of an activation.
    pub struct Activation {
        /// Go ahead only if this version, or the one that starts so, is the active one of the layer
        /// or of the whole policy.
        pub replaces: Option<String>,
        /// By default the layer that it was pushed for.
        pub layer: Option<String>,
    }

    /// Which layer.
    pub struct WhichLayer {
        /// By default `main`.
        pub layer: Option<String>,
    }

    /// Which layer's configuration.
    pub struct WhichTool {
        /// That of the layer which declares this tool; by default that of `main`.
        pub tool: Option<String>,
    }

    /// A new API key.
    pub struct KeyRequest {
        /// Whom it will prove.
        pub identity: Identity,
        /// How long it works; by default until it is revoked.
        #[serde(default, deserialize_with = "whole")]
        pub ttl: Option<std::num::NonZeroU32>,
    }

    /// A new signing key.
    pub struct Rotation {
        /// ES256, RS256, EdDSA or HS256; by default that of the old key.
        pub algorithm: Option<String>,
    }
}

impl CallRequest {
    /// A call of `caller`'s that as yet has no tool and no arguments. Without a `task`, it is in their
    /// standing one.
    pub fn by(caller: &Caller, task: Option<String>, target: &str) -> Self {
        Self {
            user: Some(caller.user.clone()),
            agent: Some(caller.agent.clone()),
            permissions: Some(caller.permissions.clone()),
            attributes: Some(caller.attributes.clone()),
            target: Some(target.into()),
            task: Some(task.unwrap_or(oncegate::STANDING_TASK.into())),
            ..Self::default()
        }
    }
}

/// To JSON Schema `60.0` is an integer too, and some clients write it so.
fn whole<'de, D: Deserializer<'de>, T: DeserializeOwned>(source: D) -> Result<Option<T>, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(source)?.map(|number| {
        let float = number
            .as_f64()
            .filter(|n| number.is_f64() && (0.0..u64::MAX as f64).contains(n) && n.fract() == 0.0);
        float.map_or(number, |float| (float as u64).into())
    });
    number.map(T::deserialize).transpose().map_err(serde::de::Error::custom)
}

fn grant<'de, D: Deserializer<'de>>(source: D) -> Result<Option<GrantRequest>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sent {
        #[serde(default, deserialize_with = "whole")]
        seconds: Option<u32>,
        #[serde(default, deserialize_with = "whole")]
        calls: Option<u32>,
    }
    Ok(Option::deserialize(source)?
        .map(|Sent { seconds, calls }| GrantRequest::new(seconds, calls)))
}

/// A part of a list.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// In order.
    pub items: Vec<T>,
    /// Give it as `after` to go on. Absent at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The key that verifies checkpoints.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PublicKey {
    /// In the C2SP format for signed notes.
    pub public_key: String,
}

/// A policy without its module.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyConfig {
    /// Its configuration.
    pub config: String,
}

/// All that a policy's version is the digest of.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PolicyFiles {
    /// Its configuration.
    pub config: String,
    /// Its component, in base64.
    pub module: String,
}

/// What was voided.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Revoked {
    /// The intents' ids.
    pub revoked: Vec<IntentId>,
}

/// A policy that has been stored.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pushed {
    /// Its version.
    pub policy_version: Digest,
    /// The layer that it is for.
    pub layer: String,
    /// Whether that layer runs it.
    pub active: bool,
    /// What may not be meant.
    pub warnings: Report,
    /// The grants that its activation ends, or would end, since it changes their tools; up to 1000.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ends_grants: Vec<view::Grant>,
    /// What its activation changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap: Option<view::Swap>,
}

/// A call's arguments, as the very text that was sent. Only the gate parses them.
#[derive(Clone, Default)]
pub struct Arguments(pub String);

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // What is not JSON travels as a string, for the gate to refuse and record.
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(raw) => raw.serialize(serializer),
            Err(_) => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(|raw| Self(Box::<str>::from(raw).into()))
    }
}

impl JsonSchema for Arguments {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Arguments".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["object", "string", "null"], "additionalProperties": true})
    }
}

/// What a tool returned, as the very text that was sent. Only the gate parses it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ToolResult(pub(crate) Box<RawValue>);

impl JsonSchema for ToolResult {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ToolResult".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"description": "Any JSON value."})
    }
}
