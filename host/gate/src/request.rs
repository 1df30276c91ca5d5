//! What applications hand to the gate, and the proof that they get back.

use oncegate_core::{Approval, Caller, Code, Decision, Digest, Identity, IntentId, Role, Time};
use serde::de::DeserializeOwned;

const NAME_BYTES_MAX: usize = 256;
const GROUPS_MAX: usize = 256;
/// Of all permissions and attributes together, since each call records them.
const CONTEXT_BYTES_MAX: usize = 32 << 10;

/// A tool call to check, propose, issue or authorize.
#[derive(Clone)]
#[non_exhaustive]
pub struct Call {
    /// Who it is for.
    pub caller: Caller,
    /// The tool's name.
    pub tool: String,
    /// JSON text as the model wrote it: an object, or a string that holds one. Empty text and
    /// `null` mean `{}`.
    pub arguments: String,
    /// A shorter life for the token, in seconds.
    pub ttl: Option<u64>,
    /// For `authorize`: see [`Call::attempt`].
    pub attempt: Option<String>,
}

impl Call {
    /// `caller` wants to call `tool` with `arguments`.
    pub fn new(caller: &Caller, tool: impl Into<String>, arguments: impl Into<String>) -> Self {
        let (caller, tool, arguments) = (caller.clone(), tool.into(), arguments.into());
        Self { caller, tool, arguments, ttl: None, attempt: None }
    }

    /// Asks for a token that lives this many seconds.
    #[must_use]
    pub fn ttl(self, seconds: u64) -> Self {
        Self { ttl: Some(seconds), ..self }
    }

    /// Names this try. A repeat of one that was allowed charges nothing and answers `REPLAY` with
    /// `same_attempt`, so an executor that lost its answer learns that it won.
    #[must_use]
    pub fn attempt(self, id: impl Into<String>) -> Self {
        Self { attempt: Some(id.into()), ..self }
    }
}

/// A token, with the call that is about to run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Redemption {
    /// The agent that showed the token, as the executor has authenticated it.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// As in [`Call::arguments`].
    pub arguments: String,
    /// From `propose`, `issue` or `collect`.
    pub token: String,
    /// See [`Call::attempt`].
    pub attempt: Option<String>,
}

impl Redemption {
    /// `agent` wants to call `tool` with `arguments`, and shows `token`.
    pub fn new(
        agent: impl Into<String>,
        tool: impl Into<String>,
        arguments: impl Into<String>,
        token: impl Into<String>,
    ) -> Self {
        let (agent, tool, arguments) = (agent.into(), tool.into(), arguments.into());
        Self { agent, tool, arguments, token: token.into(), attempt: None }
    }

    /// See [`Call::attempt`].
    #[must_use]
    pub fn attempt(self, id: impl Into<String>) -> Self {
        Self { attempt: Some(id.into()), ..self }
    }
}

/// A person who answers a request, as the application has authenticated them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Approver {
    /// One name for each person, however they sign in.
    pub name: String,
    /// The groups that they are in.
    pub groups: Vec<String>,
}

impl Approver {
    /// A person in no group.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), groups: Vec::new() }
    }

    pub(crate) fn approval(&self, at: Time) -> Approval {
        Approval { name: self.name.clone(), groups: self.groups.clone(), at, passkey: false }
    }

    /// Adds groups.
    #[must_use]
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.groups.extend(groups.into_iter().map(Into::into));
        self
    }
}

impl From<&Identity> for Approver {
    fn from(identity: &Identity) -> Self {
        Self::new(identity.person()).groups(&identity.groups)
    }
}

/// Who speaks to the gate. By default it is an operator named `local`.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub(crate) name: Option<std::sync::Arc<str>>,
    pub(crate) settles_only_own: bool,
    pub(crate) api_key: Option<Digest>,
}

impl Actor {
    /// Someone who may settle any intent.
    pub fn operator(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Someone who may settle only the intents that they spent.
    pub fn executor(name: &str) -> Self {
        Self { settles_only_own: true, ..Self::operator(name) }
    }

    /// Each call is then decided only if this API key holds in the very commit that decides it.
    #[doc(hidden)]
    #[must_use]
    pub fn with_api_key(self, hash: Option<Digest>) -> Self {
        Self { api_key: hash, ..self }
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("local")
    }
}

impl From<&Identity> for Actor {
    fn from(identity: &Identity) -> Self {
        Self {
            settles_only_own: !identity.has(&[Role::Operator]),
            ..Self::operator(&identity.name)
        }
    }
}

/// Which open intents to void.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Revocation {
    /// This one.
    Intent(IntentId),
    /// All of this user's.
    User(String),
    /// All of this agent's.
    Agent(String),
    /// Every one, as after a failover or a restored backup.
    All,
}

/// The answer to `redeem` and `authorize`, the only two that let a call run.
#[derive(Debug)]
#[must_use]
pub enum Clearance {
    /// Run the call, once.
    Granted(Permit),
    /// Do not run it: it is refused, or waits for a person.
    Withheld(Decision),
}

/// Proof that one call was allowed, charged and recorded. Only the gate makes one, and it cannot be
/// cloned: let the function that runs a tool take it by value.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    intent_id: IntentId,
    decision: Decision,
}

impl Clearance {
    pub(crate) fn new(decision: Decision) -> Self {
        match (&decision.code, decision.intent_id) {
            (Code::Ok, Some(intent_id)) => Self::Granted(Permit { intent_id, decision }),
            _ => Self::Withheld(decision),
        }
    }

    /// The permit, or else the decision as an error.
    pub fn permit(self) -> Result<Permit, Box<Decision>> {
        match self {
            Self::Granted(permit) => Ok(permit),
            Self::Withheld(decision) => Err(Box::new(decision)),
        }
    }

    /// The decision, whichever it is.
    pub fn decision(&self) -> &Decision {
        let (Self::Granted(Permit { decision, .. }) | Self::Withheld(decision)) = self;
        decision
    }
}

impl From<Clearance> for Decision {
    fn from(clearance: Clearance) -> Self {
        let (Clearance::Granted(Permit { decision, .. }) | Clearance::Withheld(decision)) =
            clearance;
        decision
    }
}

impl Permit {
    /// What to settle once the outcome is known.
    pub fn intent_id(&self) -> IntentId {
        self.intent_id
    }

    /// The canonical arguments. Run the tool with these, never with the raw input.
    pub fn arguments_text(&self) -> &str {
        self.decision.arguments_text.as_deref().unwrap_or_default()
    }

    /// The canonical arguments as a type of yours.
    pub fn arguments<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.arguments_text())
    }

    /// The decision, with what is left of each budget.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }
}

/// Says what is wrong with a name, if anything.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        Err(format!("the {what} is empty"))
    } else if name.len() > NAME_BYTES_MAX {
        Err(format!("the {what} is longer than {NAME_BYTES_MAX} bytes"))
    } else {
        Ok(())
    }
}

pub(crate) fn check_groups(groups: &[String]) -> Result<(), String> {
    if groups.len() > GROUPS_MAX {
        return Err(format!("an approver is in at most {GROUPS_MAX} groups"));
    }
    groups.iter().try_for_each(|group| check_name("group", group))
}

pub(crate) fn check_caller(caller: &Caller) -> Result<(), String> {
    check_name("user", &caller.user)?;
    check_name("agent", &caller.agent)?;
    let attributes = caller.attributes.iter().flat_map(|(name, value)| [name, value]);
    let bytes: usize = caller.permissions.iter().chain(attributes).map(|text| text.len() + 1).sum();
    if bytes > CONTEXT_BYTES_MAX {
        return Err(format!(
            "the permissions and attributes are larger than {CONTEXT_BYTES_MAX} bytes"
        ));
    }
    Ok(())
}
