//! `vouches`, `marks`, `ask_after` and `targets`, and the names that never meet.

use std::collections::BTreeSet;

use oncegate_guest::{Diagnostic, Source, TaskRule, closest};

use super::Flaw;
use super::reader::{Item, Read, Table, check_name};

/// Each place in the policy that names a kind or a mark.
#[derive(Default)]
pub(super) struct Names<'t> {
    pub(super) needed: Vec<Item<'t>>,
    /// Each rule's `after`. Another layer may set that mark.
    pub(super) read_by_rules: Vec<Item<'t>>,
    /// Each is a key of a tool's `vouches`, with that tool's resource.
    vouched: Vec<(Item<'t>, String)>,
    set: Vec<Item<'t>>,
    /// Each entry of an `ask_after`, with its tool's name.
    read: Vec<(Item<'t>, &'t str)>,
    /// Each tool that changes a resource with no person and nothing vouched.
    pub(super) free_writers: Vec<(Item<'t>, String)>,
}

impl<'t> Names<'t> {
    /// A tool's task rule, and its `ask_after`.
    pub(super) fn read_tool(
        &mut self,
        table: &Table<'t>,
        resource: &str,
    ) -> Read<(TaskRule, Vec<String>)> {
        let names =
            |key| table.optional(key, |item| item.list(Item::name)).map(Option::unwrap_or_default);
        let mut rule = TaskRule::default();
        (rule.marks, rule.targets) = (names("marks")?, names("targets")?);
        if let Some(targets) = table.get("targets").filter(|_| rule.targets.is_empty()) {
            return Err(targets
                .error("`targets` names no target")
                .help("leave it out to allow any"));
        }
        if let Some(vouches) = table.get("vouches").filter(|item| item.table().is_err()) {
            let help =
                "name each kind with its places in the result: `{ account = [\"/*/recipient\"] }`";
            return Err(vouches.expected("a table").help(help));
        }
        for entry in table.section("vouches")? {
            let kind = check_name(entry.key).map_err(|error| error.at(entry.key_span.clone()))?;
            let places = entry.list(pointer)?;
            rule.vouches
                .extend(places.into_iter().map(|place| Source { kind: kind.clone(), place }));
            self.vouched.push((entry, resource.into()));
        }
        self.set.extend(table.get("marks").map(Item::entries).unwrap_or_default());
        let read = table.get("ask_after").map(Item::entries).unwrap_or_default();
        self.read.extend(read.into_iter().map(|mark| (mark, table.owner.key)));
        Ok((rule, names("ask_after")?))
    }

    /// For what is vouched or marked to no purpose.
    pub(super) fn warnings(&self) -> Vec<Diagnostic> {
        let needed = texts(self.needed.iter());
        let read = texts(self.read.iter().map(|(mark, _)| mark).chain(&self.read_by_rules));
        let mut warnings = Vec::new();
        for (item, _) in self.vouched.iter().filter(|(item, _)| !needed.contains(item.key)) {
            let warning = item
                .key_error(format!("the kind `{}` is vouched, and no field needs it", item.key));
            let warning = warning.help("name it in a field's `ask_unless_vouched` or `links`");
            warnings.push(with_closest(warning, item.key, &needed));
        }
        for item in &self.set {
            if let Some(mark) = item.str().ok().filter(|mark| !read.contains(mark)) {
                let warning =
                    item.error(format!("the mark `{mark}` is set, and no tool asks after it"));
                warnings.push(with_closest(
                    warning.help("name it in a tool's `ask_after`"),
                    mark,
                    &read,
                ));
            }
        }
        warnings
    }

    /// Only for a stored configuration. Otherwise the guard says so, since another layer may set the mark.
    pub(super) fn unset_marks(&self) -> Vec<Flaw> {
        let set = texts(self.set.iter());
        let flaw = |(item, tool): &(Item<'_>, &str)| {
            Some(Flaw { error: never_set(item, &set)?, tools: vec![(*tool).into()] })
        };
        self.read.iter().filter_map(flaw).collect()
    }

    pub(super) fn flaws(&self) -> Vec<Flaw> {
        let mut flaws = Vec::new();
        for (tool, resource) in &self.free_writers {
            if let Some((kind, _)) = self.vouched.iter().find(|(_, source)| source == resource) {
                let message = format!(
                    "`{}` can write to `{resource}` unasked, and what is read from there vouches for `{}`",
                    tool.key, kind.key
                );
                let help = "an injected instruction could plant a value; raise its risk, give it \
                    `ask_unless_vouched`, or give it another `resource` if it writes elsewhere";
                flaws.push(Flaw {
                    error: tool.key_error(message).help(help),
                    tools: vec![tool.key.into()],
                });
            }
        }
        flaws
    }
}

/// Each entry of the list `key` in any tool.
pub(super) fn marks_under<'t>(root: &Table<'t>, key: &str) -> Read<Vec<Item<'t>>> {
    let tools = root.section("tools")?;
    let lists = tools.iter().filter_map(|tool| Some(tool.table().ok()?.get(key)?.entries()));
    Ok(lists.flatten().collect())
}

/// Whether a tool asks after a mark that no tool of this file sets.
pub(super) fn reads_foreign_mark(root: &Table<'_>) -> Read<bool> {
    let set = marks_under(root, "marks")?;
    Ok(!texts(marks_under(root, "ask_after")?.iter()).is_subset(&texts(set.iter())))
}

pub(super) fn never_set(read: &Item<'_>, set: &BTreeSet<&str>) -> Option<Diagnostic> {
    let mark = read.str().ok().filter(|mark| !set.contains(mark))?;
    let error = read.error(format!("the mark `{mark}` is never set"));
    let error = error.help("name it in the `marks` of the tools that read such data");
    Some(with_closest(error, mark, set))
}

fn texts<'i, 't: 'i>(items: impl Iterator<Item = &'i Item<'t>>) -> BTreeSet<&'t str> {
    items.filter_map(|item| item.str().ok()).collect()
}

fn with_closest(diagnostic: Diagnostic, name: &str, others: &BTreeSet<&str>) -> Diagnostic {
    match closest(name, others.iter().copied()) {
        Some(other) => diagnostic.help(format!("the closest name is `{other}`")),
        None => diagnostic,
    }
}

fn pointer(item: &Item<'_>) -> Read<String> {
    let text = item.str()?;
    let is_glob = |step: &str| step != "*" && step.contains('*') || step.ends_with(']');
    if !text.is_empty() && !text.starts_with('/') || text.split('/').any(is_glob) {
        let help = "write each step after a slash, and `*` for any one index or key, as in \"/items/*/id\"";
        return Err(item.error("this is not a JSON Pointer").help(help));
    }
    Ok(text.into())
}
