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
        let is_changed = |tool: &&String| old.layer_of(tool).is_some_and(|own| own.name == layer);
        for tool in self.manifest.tools.keys().filter(is_changed) {
            for guard in old.guards.iter().filter(|guard| guard.layer != layer) {
                if let Some(part) = self.first_loss(old, tool, guard)? {
                    return Err(Error::Conflict(format!(
                        "this changes {part} of the tool `{tool}`, on which a rule of the layer `{}` \
                         relies; change that layer first",
                        guard.layer
                    )));
                }
            }
        }
        Ok(())
    }

    /// In words, what `guard` read of `tool` under `old` and would no longer find.
    fn first_loss(&self, old: &Self, tool: &str, guard: &Guard) -> Result<Option<String>> {
        let sets = |policy: &Self, mark: &str| {
            let rule = policy.manifest.task_rules.get(tool);
            rule.is_some_and(|rule| rule.marks.iter().any(|own| own == mark))
        };
        if let Some(mark) = guard.marks_read().find(|mark| sets(old, mark) && !sets(self, mark)) {
            return Ok(Some(format!("the mark `{mark}`")));
        }
        let reads = guard.book.watches.get(tool).map_or(&[][..], |watch| &watch.reads);
        let [before, after] = [old, self].map(|policy| policy.manifest.tools.get(tool));
        let old_fields = old.fields(tool)?;
        let new_fields = self.fields(tool)?;
        for read in reads {
            let is_kept = match read.as_str() {
                "action" => before.map(|own| own.action) == after.map(|own| own.action),
                "resource" => before.map(|own| &own.resource) == after.map(|own| &own.resource),
                _ => true,
            };
            if !is_kept {
                return Ok(Some(format!("the {read}")));
            }
            let is_lost =
                |field: &&FieldShape| is_part_of(field, read) && !new_fields.contains(field);
            if let Some(field) = old_fields.iter().find(is_lost) {
                return Ok(Some(format!("the field `{}`", field.pointer.trim_start_matches('/'))));
            }
        }
        let is_relied_on = guard.marks_read().any(|mark| sets(old, mark))
            || reads.iter().any(|read| !matches!(read.as_str(), "action" | "resource"));
        let is_unchecked = is_relied_on && self.has_module_from_a_team(old, tool);
        Ok(is_unchecked.then(|| "the module, which only a key for all layers may do here,".into()))
    }

    /// A module of one's own could misreport a call's values or leave a mark out.
    fn has_module_from_a_team(&self, old: &Self, tool: &str) -> bool {
        self.layer_of(tool).zip(old.layer_of(tool)).is_some_and(|(new, old)| {
            new.targets.is_some()
                && !new.module_kind.is_built_in()
                && new.module.digest() != old.module.digest()
        })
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
        _ => field
            .pointer
            .strip_prefix(read)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
    }
}
