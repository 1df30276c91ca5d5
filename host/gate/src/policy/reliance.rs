//! What one layer's rules rely on in the tools of another.
//!
//! INVARIANT: a layer cannot get a tool out of another's rule by declaring it anew.

use oncegate_core::FieldShape;
use oncegate_sandbox::fields_of;

use super::{Guard, Policy};
use crate::base::{Error, Result};

impl Policy {
    /// Refuses to follow `old` if the change to `layer` takes something from under a rule.
    pub(crate) fn require_rules_kept(&self, old: &Self, layer: &str) -> Result<()> {
        for own in self.layers.values().filter(|own| own.lacks_names) {
            let lacked_before = old.layers.get(&own.name).is_some_and(|old| old.lacks_names);
            let is_alone = own.name == layer && self.layers.len() == 1;
            if !(is_alone || lacked_before && own.name != layer) {
                return Err(own.broken_rules.clone().into());
            }
        }
        old.tools_of(layer).try_for_each(|tool| self.require_tool_kept(old, tool, layer))
    }

    /// The same, for one tool that `layer` declares, or did. `old` may be long past.
    pub(crate) fn require_tool_kept(&self, old: &Self, tool: &str, layer: &str) -> Result<()> {
        for guard in self.guards.iter().filter(|guard| guard.layer != layer) {
            let loss =
                self.first_loss(old, tool, guard)?.or_else(|| self.lost_requests(old, tool, guard));
            if let Some(loss) = loss {
                return Err(Error::Conflict(format!(
                    "a rule of the layer `{}` relies on the tool `{tool}`, and this {loss}; change that layer first",
                    guard.layer
                )));
            }
        }
        Ok(())
    }

    /// The tools of `layer` that `new` lacks, if there are other layers' rules that could miss them.
    pub(crate) fn tools_dropped_by(&self, new: &Self, layer: &str) -> Vec<String> {
        let has_guards = self.guards.iter().any(|guard| guard.layer != layer);
        let is_dropped = |tool: &&String| has_guards && !new.manifest.tools.contains_key(*tool);
        self.tools_of(layer).filter(is_dropped).cloned().collect()
    }

    /// Completes "this ...", with what `guard` would have found in `tool` under `old`, and no longer does.
    fn first_loss(&self, old: &Self, tool: &str, guard: &Guard) -> Result<Option<String>> {
        let [Some(before), Some(after)] = [old, self].map(|policy| policy.manifest.tools.get(tool))
        else {
            return Ok(None);
        };
        if let Some(mark) =
            guard.marks_read().find(|mark| old.sets(tool, mark) && !self.sets(tool, mark))
        {
            return Ok(Some(format!("takes the mark `{mark}` off it")));
        }
        let reads = guard.book.watches.get(tool).map_or(&[][..], |watch| &watch.reads);
        let old_fields = old.fields(tool)?;
        let new_fields = self.fields(tool)?;
        let is_changed = |field: &&FieldShape| {
            let is_hidden =
                |secrets: &[String]| secrets.iter().any(|secret| is_within(&field.pointer, secret));
            !new_fields.contains(field) || is_hidden(&after.secrets) && !is_hidden(&before.secrets)
        };
        for read in reads {
            if read == "action" && before.action != after.action
                || read == "resource" && before.resource != after.resource
            {
                return Ok(Some(format!("changes its {read}")));
            }
            if let Some(field) =
                old_fields.iter().filter(|field| is_part_of(field, read)).find(is_changed)
            {
                return Ok(Some(format!(
                    "changes its field `{}`",
                    field.pointer.trim_start_matches('/')
                )));
            }
        }
        let is_trusted = guard.marks_read().any(|mark| old.sets(tool, mark))
            || reads.iter().any(|read| !matches!(read.as_str(), "action" | "resource"));
        let is_unchecked = is_trusted && self.has_module_from_a_team(old, tool);
        Ok(is_unchecked.then(|| "gives it another module, which takes a key for all layers".into()))
    }

    /// Completes "this ...", if requests that reached `tool` may now reach one that `guard` sees less of.
    fn lost_requests(&self, old: &Self, tool: &str, guard: &Guard) -> Option<String> {
        let rules = |tool: &str| guard.book.watches.get(tool).map_or(&[][..], |watch| &watch.rules);
        let misses = |other: &str| {
            rules(tool).iter().any(|rule| !rules(other).contains(rule))
                || guard.marks_read().any(|mark| old.sets(tool, mark) && !self.sets(other, mark))
        };
        let [before, after] = [old, self].map(|policy| &policy.manifest.routes);
        let is_singled_out = || self.manifest.tools.keys().any(|other| misses(other));
        if self.manifest.tools.contains_key(tool) && !after.keeps(before, tool) && is_singled_out()
        {
            return Some("changes its route".into());
        }
        let is_heir = |other: &&str| *other != tool && !before.keeps(after, other) && misses(other);
        after
            .rivals_of(before, tool)
            .find(is_heir)
            .map(|heir| format!("lets `{heir}` take its requests"))
    }

    /// A module of one's own could misreport a call's values or leave a mark out.
    fn has_module_from_a_team(&self, old: &Self, tool: &str) -> bool {
        self.layer_of(tool).zip(old.layer_of(tool)).is_some_and(|(new, old)| {
            new.is_from_a_team()
                && !new.module_kind.is_built_in()
                && new.module.digest() != old.module.digest()
        })
    }

    /// A condition on a secret would give it away, call by call.
    pub(super) fn require_no_secret_read(&self, guard: &Guard) -> Result<()> {
        for (name, watch) in &guard.book.watches {
            let is_foreign = self.layer_of(name).is_some_and(|own| own.name != guard.layer);
            let mut secrets =
                self.manifest.tools.get(name).into_iter().flat_map(|tool| &tool.secrets);
            let is_read = |secret: &&String| {
                is_foreign && watch.reads.iter().any(|read| is_within(secret, read))
            };
            if let Some(secret) = secrets.find(is_read) {
                return Err(Error::Forbidden(format!(
                    "a rule of the layer `{}` reads `{}`, a secret of the tool `{name}`, which takes a key for all layers",
                    guard.layer,
                    secret.trim_start_matches('/')
                )));
            }
        }
        Ok(())
    }

    fn sets(&self, tool: &str, mark: &str) -> bool {
        self.manifest
            .task_rules
            .get(tool)
            .is_some_and(|rule| rule.marks.iter().any(|own| own == mark))
    }

    fn fields(&self, tool: &str) -> Result<Vec<FieldShape>> {
        let fields = fields_of(&self.manifest, tool);
        Ok(fields.map_err(|fault| Error::Invalid(fault.to_string()))?.unwrap_or_default())
    }
}

fn is_part_of(field: &FieldShape, read: &str) -> bool {
    match read {
        "amounts" => field.kind == "money",
        "destinations" => field.is_destination,
        _ => is_within(&field.pointer, read),
    }
}

/// Both are JSON Pointers.
fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
