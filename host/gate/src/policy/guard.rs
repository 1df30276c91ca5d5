//! The rules of a policy's layers, loaded against its tools.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Rulebook, Watch};
use oncegate_sandbox::Module;

/// One layer's rules.
pub(crate) struct Guard {
    pub(crate) layer: String,
    pub(crate) module: Module,
    pub(crate) book: Rulebook,
    /// Those of other layers' tools.
    pub(crate) sees_secrets: bool,
}

impl Guard {
    pub(crate) fn marks_read(&self) -> impl Iterator<Item = &str> {
        self.book.rules.values().filter_map(|rule| rule.after.as_deref())
    }
}

/// All that judge a call once its tool's own layer has.
#[derive(Default)]
pub(crate) struct Guards {
    all: Vec<Guard>,
    /// For each tool that any of them watches, all that they read of it, as a JSON list.
    reads: BTreeMap<String, String>,
}

impl Guards {
    pub(crate) fn new(all: Vec<Guard>) -> Self {
        let mut reads = BTreeMap::<_, BTreeSet<_>>::new();
        for (tool, watch) in all.iter().flat_map(|guard| &guard.book.watches) {
            reads.entry(tool).or_default().extend(&watch.reads);
        }
        let reads = reads
            .into_iter()
            .map(|(tool, read)| (tool.clone(), serde_json::json!(read).to_string()));
        Self { reads: reads.collect(), all }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Guard> {
        self.all.iter()
    }

    /// Those that have rules about `tool`.
    pub(crate) fn watching(&self, tool: &str) -> impl Iterator<Item = (&Guard, &Watch)> {
        self.all.iter().filter_map(move |guard| Some((guard, guard.book.watches.get(tool)?)))
    }

    pub(crate) fn reads(&self, tool: &str) -> Option<&str> {
        self.reads.get(tool).map(String::as_str)
    }
}
