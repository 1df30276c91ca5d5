//! `vouches`, `marks`, `ask_after` and `targets`, and the warnings for names that never meet.

use oncegate_guest::{Diagnostic, Source, TaskRule, closest};

use super::reader::{Item, Read, Table, check_name};

/// Each place in the policy that names a kind or a mark.
#[derive(Default)]
pub(super) struct Names<'t> {
    pub(super) needed: Vec<Item<'t>>,
    /// Each is a key of a tool's `vouches`, with that tool's resource.
    vouched: Vec<(Item<'t>, String)>,
    set: Vec<Item<'t>>,
    read: Vec<Item<'t>>,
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
        self.read.extend(table.get("ask_after").map(Item::entries).unwrap_or_default());
        Ok((rule, names("ask_after")?))
    }

    pub(super) fn doubts(&self) -> Vec<Diagnostic> {
        let texts = |items: &[Item<'t>]| {
            std::collections::BTreeSet::from_iter(items.iter().filter_map(|item| item.str().ok()))
        };
        let (needed, set, read) = (texts(&self.needed), texts(&self.set), texts(&self.read));
        let with_closest =
            |warning: Diagnostic, name, others: &std::collections::BTreeSet<&str>, help: &str| {
                match closest(name, others.iter().copied()) {
                    Some(other) => warning.help(format!("the closest name is `{other}`")),
                    None => warning.help(help),
                }
            };
        let mut warnings = Vec::new();
        for (item, _) in self.vouched.iter().filter(|(item, _)| !needed.contains(item.key)) {
            let warning = item
                .key_error(format!("the kind `{}` is vouched, and no field needs it", item.key));
            warnings.push(with_closest(
                warning,
                item.key,
                &needed,
                "name it in a field's `ask_unless_vouched` or `links`",
            ));
        }
        let marks = [
            (
                &self.set,
                &read,
                "is set, and no tool asks after it",
                "name it in a tool's `ask_after`",
            ),
            (
                &self.read,
                &set,
                "is never set",
                "name it in the `marks` of the tools that read such data",
            ),
        ];
        for (items, others, fault, help) in marks {
            for (item, mark) in items.iter().filter_map(|item| Some((item, item.str().ok()?))) {
                if !others.contains(mark) {
                    warnings.push(with_closest(
                        item.error(format!("the mark `{mark}` {fault}")),
                        mark,
                        others,
                        help,
                    ));
                }
            }
        }
        for (tool, resource) in &self.free_writers {
            if let Some((kind, _)) = self.vouched.iter().find(|(_, source)| source == resource) {
                let message = format!(
                    "`{}` can write to `{resource}` unasked, and what is read from there vouches for `{}`",
                    tool.key, kind.key
                );
                let help = "an injected instruction could plant a value; raise its risk, or give it `ask_unless_vouched`";
                warnings.push(tool.key_error(message).help(help));
            }
        }
        warnings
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
