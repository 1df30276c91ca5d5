//! Who speaks to the gate, and whom an operation is about.

use oncegate_core::{
    Approval, Caller, Digest, Identity, Intent, IntentId, Permission, Role, TaskId, Time,
};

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
        Approval {
            name: self.name.clone(),
            groups: self.groups.clone(),
            at,
            passkey: false,
            credential: None,
        }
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
    /// How it proved itself, as the log says it.
    pub(crate) credential: Option<std::sync::Arc<str>>,
    pub(crate) settles_only_own: bool,
    pub(crate) api_key: Option<Digest>,
    pub(crate) valid_until: Option<Time>,
    /// Its task, if its API key is a task's.
    pub(crate) task: Option<TaskId>,
    /// Its identity, if that has a ceiling.
    ceiling: Option<std::sync::Arc<Identity>>,
    /// Its identity, if that is a layer's key.
    pub(crate) layer_key: Option<std::sync::Arc<Identity>>,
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

    /// An executor that works for this actor, for as long as this actor's credential holds.
    #[must_use]
    #[doc(hidden)]
    pub fn through(&self, executor: &str) -> Self {
        Self { name: Some(executor.into()), settles_only_own: true, ..self.clone() }
    }

    /// Names, in each of its records, how it proved itself.
    #[must_use]
    #[doc(hidden)]
    pub fn with_credential(self, credential: &str) -> Self {
        Self { credential: Some(credential.into()), ..self }
    }

    /// Each call is then decided only if this API key holds in the very commit that decides it.
    #[doc(hidden)]
    #[must_use]
    pub fn with_api_key(self, hash: Option<Digest>) -> Self {
        Self { api_key: hash, ..self }
    }

    /// Each call is then decided only in a commit before `end`.
    #[doc(hidden)]
    #[must_use]
    pub fn valid_until(self, end: Time) -> Self {
        Self { valid_until: Some(end), ..self }
    }

    /// Says why it may not state this caller, if it may not.
    pub(crate) fn may_state(&self, caller: &Caller) -> Result<(), String> {
        self.may_speak_for(&caller.agent)?;
        Permission::each_of(&caller.permissions).try_for_each(|stated| self.may_reach(stated))
    }

    /// Says why it may not collect or spend this intent, if it may not.
    pub(crate) fn may_use(&self, intent: &Intent) -> Result<(), String> {
        self.may_speak_for(&intent.caller.agent)?;
        self.may_reach(Permission { action: intent.action.as_str(), resource: &intent.resource })
    }

    /// The most permissions that it may state, if it has such a limit.
    pub(crate) fn most_permissions(&self) -> Option<&[String]> {
        self.ceiling
            .as_ref()
            .map(|identity| &identity.permissions[..])
            .filter(|most| !most.is_empty())
    }

    pub(crate) fn has_ceiling(&self) -> bool {
        self.ceiling.is_some()
    }

    pub(crate) fn may_speak_for(&self, agent: &str) -> Result<(), String> {
        let agents = self.ceiling.as_ref().map_or(&[][..], |identity| &identity.agents);
        if agents.is_empty() || agents.iter().any(|allowed| allowed == agent) {
            return Ok(());
        }
        Err(format!("this credential may not speak for the agent `{agent}`"))
    }

    /// Says why it may not change this layer, if it may not.
    pub(crate) fn may_change(&self, layer: &str) -> Result<(), String> {
        match self.layer_key.as_ref().map(|key| key.layer.as_deref().unwrap_or_default()) {
            Some(own) if own != layer => Err(format!(
                "this key changes only the layer `{own}`, and not `{layer:.64}`; add `--layer {own}`"
            )),
            _ => Ok(()),
        }
    }

    fn may_reach(&self, asked: Permission<'_>) -> Result<(), String> {
        let Some(most) = self.most_permissions().filter(|most| !asked.is_within(most)) else {
            return Ok(());
        };
        let Permission { action, resource } = asked;
        Err(format!(
            "{action:.64}:{resource:.256} is more than this credential may state, which is {}",
            most.join(", ")
        ))
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("local")
    }
}

impl From<&Identity> for Actor {
    fn from(identity: &Identity) -> Self {
        Self {
            settles_only_own: !identity.has(&[Role::Operator]),
            task: identity.task,
            ceiling: identity.has_ceiling().then(|| identity.clone().into()),
            layer_key: identity.has(&[Role::LayerOperator]).then(|| identity.clone().into()),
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

/// Whose counter of a budget.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum BudgetOwner {
    /// For a budget per user.
    User(String),
    /// For one per agent.
    Agent(String),
    /// For one per field, attribute or task: the canonical value, or the task's id.
    Value(String),
    /// For one that all share.
    Everyone,
}
