//! Changing the active policy, one layer at a time.

use std::collections::BTreeMap;

use oncegate_core::{Digest, Event, MAIN_LAYER, Record, Stack, Time};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::{DroppedTools, Layers, Watched};
use crate::{Error, Result, StoredPolicy, Txn, Upcoming};

const ROLLBACKS_MAX: usize = 32;

/// A change of the active policy.
#[derive(Clone, Debug)]
pub struct Activation {
    /// The active policy from which it was worked out. After any other it is stale, so that nobody
    /// undoes a change to another layer.
    pub from: Option<Digest>,
    /// All layers afterwards.
    pub stack: Stack,
    /// The layer that changes.
    pub layer: String,
    /// Which way.
    pub direction: Direction,
    /// What holds on.
    pub continuity: Continuity,
}

/// What an activation means for a later rollback.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// To another version, or to none.
    Forwards {
        /// Only if this is the version of the layer, or of the whole policy.
        replaces: Option<Digest>,
    },
    /// To the same configurations on a newer module. A rollback goes past it.
    InPlace,
    /// To what [`Txn::rollback_target`] gave, or to its configuration on a newer module.
    Back(Digest),
}

/// What holds on across a change of the active policy. By default nothing does.
#[derive(Clone, Debug, Default)]
pub struct Continuity {
    /// Whether live tasks keep their standing.
    pub has_same_task_rules: bool,
    /// The tools that offered a grant and whose rules change, if that is known.
    pub changed_tools: Option<Vec<String>>,
    /// The tools that leave, and that a team must not bring back with other types.
    pub dropped_tools: Vec<String>,
}

impl Txn<'_> {
    /// The active layers.
    pub fn stack(&self) -> Result<Stack> {
        let plain = self.head.active.map(Stack::plain);
        Ok(self.layers()?.active.or(plain).unwrap_or_default())
    }

    /// Stores `stack` under its version, so that others can load it.
    pub fn keep_stack(&mut self, stack: &Stack, now: Time) -> Result<()> {
        let version = stack.version();
        if stack.as_plain().is_some() || self.policy(version)?.is_some() {
            return Ok(());
        }
        let json = stack.to_json();
        let stored = StoredPolicy {
            version,
            module: Digest::of(Stack::MODULE),
            config: Digest::of(&json),
            name: "layers".into(),
            pushed_at: now,
            signatures: Vec::new(),
            inherited_rules: Default::default(),
            layers: Default::default(),
        };
        self.put_bytes(Space::Content, &stored.module.0, Stack::MODULE.into());
        self.put_bytes(Space::Content, &stored.config.0, json.into());
        self.put(Space::Policy, &version.0, &stored)
    }

    /// Changes the active policy.
    pub fn activate(&mut self, change: &Activation, operator: &str, now: Time) -> Result<()> {
        let Activation { from, stack, layer, direction, continuity } = change;
        if let Some(active) = self.head.active.filter(|active| Some(*active) != *from) {
            return Err(Error::Stale(active));
        }
        let old = self.stack()?.version_of(layer);
        let new = stack.version_of(layer);
        let mut record = self.record_of(change, now)?.by(operator);

        let before = self.layers()?;
        let mut layers = before.clone();
        let previous = match layer.as_str() {
            MAIN_LAYER => &mut self.head.previous,
            _ => layers.previous.entry(layer.clone()).or_default(),
        };
        match *direction {
            Direction::Forwards { replaces: Some(expected) }
                if ![old, *from].contains(&Some(expected)) =>
            {
                let message =
                    format!("the active policy is not {expected:.12}, so nothing was activated");
                return self.decline(record, Error::Conflict(message));
            }
            Direction::Forwards { .. } => previous.extend(old.filter(|_| old != new)),
            Direction::InPlace => {}
            Direction::Back(earlier) if previous.pop_if(|last| *last == earlier).is_some() => {}
            Direction::Back(_) => {
                let message = "the active policy changed during the rollback; look and try again";
                return self.decline(record, Error::Conflict(message.into()));
            }
        }
        previous.drain(..previous.len().saturating_sub(ROLLBACKS_MAX));
        layers.active = stack.as_plain().is_none().then(|| stack.clone());
        if layers != before {
            self.put(Space::Layers, &[], &layers)?;
        }
        if let Some(from) = from.filter(|_| !continuity.dropped_tools.is_empty()) {
            let mut dropped = self.dropped_tools()?;
            dropped.extend(continuity.dropped_tools.iter().map(|tool| (tool.clone(), from)));
            self.put(Space::DroppedTools, &[], &DroppedTools(dropped))?;
        }
        self.keep_stack(stack, now)?;
        self.head.active = Some(stack.version());

        let ended = match &continuity.changed_tools {
            Some(tools) => tools.iter().map(|tool| Whose::Tool(tool).key()).collect(),
            None => Vec::from_iter(from.map(|_| Whose::All.key())),
        };
        self.end_grants(&ended, &mut record)?;
        record.changes_task_rules = from.is_some() && !continuity.has_same_task_rules;
        if record.changes_task_rules {
            self.head.task_rules_seq = self.next_seq()?;
        }
        self.append(record)
    }

    fn record_of(&self, change: &Activation, now: Time) -> Result<Record> {
        let new = change.stack.version_of(&change.layer);
        let event = match (change.direction, new) {
            (Direction::Back(_), _) => Event::PolicyRollback,
            (_, Some(_)) => Event::PolicyActivate,
            (_, None) => Event::PolicyRemove,
        };
        let mut record = Record::new(event, now);
        record.policy_version = Some(change.stack.version());
        record.previous_version = change.from;
        record.layer = Some(change.layer.clone());
        if let Some(version) = new {
            record.layer_version = Some(version);
            record.signer = self.policy(version)?.and_then(|stored| stored.signer());
        }
        Ok(record)
    }

    /// Each tool that has left the policy, with the last version that declared it.
    pub fn dropped_tools(&self) -> Result<BTreeMap<String, Digest>> {
        Ok(self.get::<DroppedTools>(Space::DroppedTools, &[])?.unwrap_or_default().0)
    }

    /// The version that `layer` ran before.
    pub fn rollback_target(&self, layer: &str) -> Result<Option<Digest>> {
        Ok(match layer {
            MAIN_LAYER => self.head.previous.last().copied(),
            _ => self.layers()?.previous.get(layer).and_then(|previous| previous.last().copied()),
        })
    }

    /// The policy that waits to become active.
    pub fn upcoming(&self) -> Result<Upcoming> {
        Ok(self.get(Space::Upcoming, &[])?.unwrap_or_default())
    }

    /// Says which policy waits to become active, and who is compiling it.
    pub fn set_upcoming(&mut self, upcoming: &Upcoming) -> Result<()> {
        self.put(Space::Upcoming, &[], upcoming)
    }

    /// The version of the layer's watched file that was last acted on.
    pub fn watched(&self, layer: &str) -> Result<Option<Digest>> {
        Ok(self.get(Space::Watched, watch_key(layer))?.and_then(|Watched { version }| version))
    }

    /// Notes that the layer's watched file has been acted on in this version.
    pub fn set_watched(&mut self, layer: &str, version: Digest) -> Result<()> {
        self.put(Space::Watched, watch_key(layer), &Watched { version: Some(version) })
    }

    fn layers(&self) -> Result<Layers> {
        Ok(self.get(Space::Layers, &[])?.unwrap_or_default())
    }
}

fn watch_key(layer: &str) -> &[u8] {
    if layer == MAIN_LAYER { &[] } else { layer.as_bytes() }
}
