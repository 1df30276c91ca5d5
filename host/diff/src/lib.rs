//! Says in which ways one policy is looser or stricter than another, with no gate and no log.
//!
//! INVARIANT: a change counts as looser unless it is known to let nothing more through. So a setting
//! that is added to the TOML is reported before anyone teaches this crate about it.

mod compare;
mod examples;
mod outline;
mod samples;
mod settings;

use oncegate::PolicySource;
use serde::Serialize;

use outline::Outline;

/// All that differs between two policies.
#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// What may let more through, or need fewer people.
    pub looser: Vec<Difference>,
    /// What only refuses or asks more.
    pub stricter: Vec<Difference>,
    /// Words that people read, which change no answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reworded: Vec<Difference>,
    /// The text of all the new policy's conditions.
    #[serde(skip)]
    conditions: String,
}

/// One way in which they differ.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Difference {
    /// Where, as in `tools.refund.fields.amount.max_per_call`.
    pub place: String,
    /// What has changed there.
    pub message: String,
    /// A call that has been run through both, and is answered differently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub example: Option<Example>,
    #[serde(skip)]
    lead: Lead,
}

/// A call, with the answer of each policy.
#[derive(Clone, Debug, Serialize)]
pub struct Example {
    /// The tool's name.
    pub tool: String,
    /// As they were sent.
    pub arguments: serde_json::Value,
    /// Where it was to run, if the tool lists targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The old policy's answer.
    pub old: String,
    /// The new one's.
    pub new: String,
}

/// Where to look for an example.
#[derive(Clone, Debug, Default)]
struct Lead {
    /// Globs for the tools.
    tools: Vec<String>,
    /// The names on the way to a field, if one is concerned.
    field: Vec<String>,
    /// Values near what has changed.
    hints: Vec<String>,
}

/// Which way a change goes.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Looser,
    Stricter,
    Reworded,
}

impl Diff {
    /// Compares two versions of one layer. A layer that is absent has no tools and no rules.
    pub fn between(old: Option<&PolicySource>, new: Option<&PolicySource>) -> Self {
        let mut diff = Self::default();
        let targets = [old, new].map(|source| source.map(PolicySource::targets));
        if let [Some(Some(old)), Some(new)] = targets
            && new.is_none_or(|new| !new.is_subset(old))
        {
            diff.add(
                Way::Looser,
                "targets",
                "the layer's tools may use more targets",
                Lead::default(),
            );
        }
        if old.map(PolicySource::version) == new.map(PolicySource::version) {
            return diff;
        }
        let [old_module, new_module] = [old, new].map(|source| {
            source.filter(|source| !source.is_on_built_in_module()).map(PolicySource::component)
        });
        if old_module != new_module {
            let message = "another module decides, so nothing can be told of its answers";
            diff.add(Way::Looser, "module", message, Lead::default());
        }
        let outlines = Outline::of(old).zip(Outline::of(new));
        if old_module == new_module && (new_module.is_some() || outlines.is_none()) {
            let message = "it has changed, and only its module can say what that means";
            diff.add(Way::Looser, "configuration", message, Lead::default());
        }
        if let Some((old, new)) = outlines {
            diff.compare(&old, &new);
        }
        diff
    }

    fn add(&mut self, way: Way, place: &str, message: impl Into<String>, lead: Lead) {
        let list = match way {
            Way::Looser => &mut self.looser,
            Way::Stricter => &mut self.stricter,
            Way::Reworded => &mut self.reworded,
        };
        list.push(Difference { place: place.into(), message: message.into(), example: None, lead });
    }
}
