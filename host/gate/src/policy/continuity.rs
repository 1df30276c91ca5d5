//! What grants and tasks keep when one policy takes another's place.

use std::collections::BTreeMap;

use oncegate_core::{Digest, Manifest, TaskRule};
use oncegate_ledger::Continuity;

use super::Policy;

/// All that decides what one tool marks and vouches for.
#[derive(PartialEq)]
struct Teaching<'p> {
    rule: TaskRule,
    /// What it vouches for counts only there.
    layer: Option<&'p str>,
    /// A module of one's own may read the same declarations in another way.
    own_module: Option<Digest>,
}

impl Policy {
    /// What holds on when `new` takes this one's place.
    pub(crate) fn continuity_with(&self, new: &Self) -> Continuity {
        let mut changed = self.rules_with_grants();
        changed.retain(|tool, rule| new.rule_digest(tool) != Some(*rule));
        Continuity {
            has_same_task_rules: self.has_task_rules_of(new),
            changed_tools: Some(changed.into_keys().collect()),
            dropped_tools: Vec::new(),
        }
    }

    /// Each tool that offers a grant, with the digest of its rule.
    pub(crate) fn rules_with_grants(&self) -> BTreeMap<String, Digest> {
        let granting = self.manifest.approval_rules.iter().filter(|(_, rule)| rule.grant.is_some());
        granting.filter_map(|(tool, _)| Some((tool.clone(), self.rule_digest(tool)?))).collect()
    }

    /// Of all that its layer says about one tool. A move to a newer built-in module does not change it.
    pub(crate) fn rule_digest(&self, name: &str) -> Option<Digest> {
        let layer = self.layer_of(name)?;
        if let Some(inherited) = layer.inherited_rules.get(name) {
            return Some(*inherited);
        }
        let Manifest { tools, task_rules, approval_rules, .. } = &self.manifest;
        let tool = tools.get(name)?;
        let declared =
            serde_json::to_vec(&(tool, task_rules.get(name), approval_rules.get(name))).ok()?;
        Some(Digest::of_parts(&[&layer.module.digest().0, &declared, &tool.rule]))
    }

    /// Whether what tasks have learnt under one of the two policies holds under the other.
    pub(crate) fn has_task_rules_of(&self, other: &Self) -> bool {
        self.teachings() == other.teachings()
    }

    /// Whether the same results vouch under both.
    pub(crate) fn has_sources_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|policy| {
            let all = policy.teachings().into_iter().filter(|(_, own)| own.layer.is_some());
            Vec::from_iter(
                all.map(|(tool, own)| (tool, own.layer, own.rule.vouches, own.rule.targets)),
            )
        });
        own == others
    }

    fn teachings(&self) -> BTreeMap<&String, Teaching<'_>> {
        let mut teachings = BTreeMap::new();
        for (tool, rule) in &self.manifest.task_rules {
            let Some(layer) = self.layer_of(tool) else { continue };
            let mut teaching = Teaching {
                rule: rule.clone(),
                layer: Some(&layer.name),
                own_module: Some(layer.module.digest())
                    .filter(|_| !layer.module_kind.is_built_in()),
            };
            if rule.vouches.is_empty() {
                teaching.rule.targets.clear();
                teaching.layer = None;
            }
            if teaching.rule != TaskRule::default() {
                teachings.insert(tool, teaching);
            }
        }
        teachings
    }
}
