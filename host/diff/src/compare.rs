//! Walks two outlines side by side.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::outline::{Outline, PRESET, Table, Tables, items, walls, written};
use crate::settings::{Change, changes};
use crate::{Diff, Lead, Way};

impl Diff {
    pub(crate) fn compare(&mut self, old: &Outline, new: &Outline) {
        self.conditions = new.rules.values().filter_map(|rule| rule.get("when").as_str()).collect();
        // The hook hands it each call of a tool that is not declared.
        let stand_in = new.tools.get_key_value("other_tool").map(|(name, _)| name);
        for (name, before, after) in side_by_side(&old.tools, &new.tools) {
            let place = format!("tools.{name}");
            let lead = Lead { tools: vec![glob::Pattern::escape(name)], ..Lead::default() };
            match (before, after) {
                (Some(before), Some(after)) => {
                    let kept = items(after.get("targets"));
                    let has_left_an_api =
                        items(before.get("targets")).iter().any(|api| !kept.contains(api));
                    if let Some(heir) =
                        heir_of_route(name, before, &new.tools).filter(|_| has_left_an_api)
                    {
                        let message =
                            format!("`{heir}` may take its requests to a target that it has left");
                        self.add(Way::Looser, &format!("{place}.http"), message, Lead::default());
                    }
                    self.compare_tables(&place, before, after, &lead);
                }
                (None, _) => self.add(Way::Looser, &place, "the tool is new", lead),
                (Some(before), None) => {
                    match heir_of_route(name, before, &new.tools).or(stand_in) {
                        Some(heir) => {
                            let message =
                                format!("the tool is gone, and `{heir}` may take its calls");
                            self.add(Way::Looser, &place, message, lead);
                        }
                        None => self.add(Way::Stricter, &place, "the tool is gone", lead),
                    }
                }
            }
        }
        if old.walls != new.walls {
            let [old, new] = [old, new]
                .map(|own| own.walls.clone().or_else(|| walls(PRESET)).unwrap_or_default());
            for ((name, before), after) in old.iter().zip(new.values()) {
                self.compare_tables(&format!("types.{name}"), before, after, &Lead::default());
            }
        }
        // A budget that comes or goes shows in what charges it.
        for (name, before, after) in side_by_side(&old.budgets, &new.budgets) {
            let lead = Lead { tools: vec!["*".into()], ..Lead::default() };
            if let (Some(before), Some(after)) = (before, after) {
                self.compare_tables(&format!("budgets.{name}"), before, after, &lead);
            }
        }
        for (name, before, after) in side_by_side(&old.rules, &new.rules) {
            let place = format!("rules.{name}");
            let mut lead = Lead::default();
            for rule in before.into_iter().chain(after) {
                lead.tools.extend(items(rule.get("tools")).iter().map(written));
                lead.tools.extend(rule.get("tools").is_null().then(|| "*".into()));
                lead.hints.extend(literals(rule.get("when").as_str().unwrap_or_default()));
            }
            match (before, after) {
                (Some(before), Some(after)) => self.compare_tables(&place, before, after, &lead),
                (None, _) => self.add(Way::Stricter, &place, "the rule is new", lead),
                (_, None) => self.add(Way::Looser, &place, "the rule is gone", lead),
            }
        }
    }

    fn compare_tables(&mut self, place: &str, old: &Table, new: &Table, lead: &Lead) {
        if old.kind() != new.kind() {
            let message = format!("from {} to {}, which may be looser", old.kind(), new.kind());
            return self.add(Way::Looser, &format!("{place}.type"), message, lead.clone());
        }
        let keys = BTreeSet::from_iter(old.settings.keys().chain(new.settings.keys()));
        for key in keys.into_iter().filter(|key| old.get(key) != new.get(key)) {
            let is_read = |word: &str| self.conditions.contains(word);
            let feeds_a_rule = match key.as_str() {
                // The call then runs with the list's spelling.
                "one_of" => {
                    lead.field.last().is_some_and(|name| is_read(name)) || is_read("destinations")
                }
                "ask_unless_vouched" | "links" => is_read("destinations"),
                _ => false,
            };
            for Change { mut way, mut message, mut hints } in changes(key, old, new) {
                if way == Way::Stricter && feeds_a_rule && old.get(key).is_null() {
                    way = Way::Looser;
                    message.push_str(", which changes what a rule sees");
                }
                hints.extend(lead.hints.iter().cloned());
                self.add(way, &format!("{place}.{key}"), message, Lead { hints, ..lead.clone() });
            }
        }
        for (name, before, after) in side_by_side(&old.fields, &new.fields) {
            let place = format!("{place}.fields.{name}");
            let mut lead = lead.clone();
            lead.field.push(name.into());
            match (before, after) {
                (Some(before), Some(after)) => self.compare_tables(&place, before, after, &lead),
                (None, _) => self.add(Way::Looser, &place, "the field is new", lead),
                (Some(before), None) if is_idle_when_absent(before) => {
                    self.add(Way::Stricter, &place, "the field is gone", lead);
                }
                (_, None) => self.add(
                    Way::Looser,
                    &place,
                    "the field is gone, and calls pass without it",
                    lead,
                ),
            }
        }
        for (name, before, after) in side_by_side(&old.parts, &new.parts) {
            let place = format!("{place}.{name}");
            match (before, after) {
                (Some(before), Some(after)) => self.compare_tables(&place, before, after, lead),
                (None, _) => self.add(Way::Looser, &place, "this type is new", lead.clone()),
                (_, None) => self.add(
                    Way::Looser,
                    &place,
                    "this type is gone, which may be looser",
                    lead.clone(),
                ),
            }
        }
    }
}

/// Those that differ, by name.
fn side_by_side<'t>(
    old: &'t Tables,
    new: &'t Tables,
) -> impl Iterator<Item = (&'t str, Option<&'t Table>, Option<&'t Table>)> {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let all = names.into_iter().map(|name| (name.as_str(), old.get(name), new.get(name)));
    all.filter(|(_, old, new)| old != new)
}

/// Whether a call that leaves the field out is judged as if it were not declared. To a rule, absent
/// money is above any amount.
fn is_idle_when_absent(field: &Table) -> bool {
    field.is("optional")
        && !field.any(&|part| {
            part.get("if_absent") != "Pass"
                || part.kind() == "money"
                || part.is("ask_unless_vouched")
                || !items(part.get("stated")).is_empty()
        })
}

/// A tool whose route may fit the requests of one that is `gone`.
fn heir_of_route<'t>(name: &str, gone: &Table, tools: &'t Tables) -> Option<&'t String> {
    let path = gone.get("http").get("path")?;
    let segments =
        |path: &Value| Vec::from_iter(written(path).to_lowercase().split('/').map(String::from));
    let may_fit = |route: &Value| {
        let (own, others) = (segments(path), segments(route.get("path")?));
        let is_alike = |(own, other): (&String, &String)| {
            own == other || own.contains('{') || other.contains('{')
        };
        let spans =
            |route: &Value| route.get("slashes").is_some_and(|names| !items(names).is_empty());
        let fits = own.len() == others.len() && own.iter().zip(&others).all(is_alike);
        let has_method = route.get("method") == gone.get("http").get("method")
            || route.get("also_post")? == true;
        let is_left_out = items(route.get("not_for")?).contains(path);
        Some((fits || spans(route) || spans(gone.get("http"))) && has_method && !is_left_out)
    };
    tools
        .iter()
        .find(|(other, tool)| *other != name && may_fit(tool.get("http")) == Some(true))
        .map(|(name, _)| name)
}

/// The texts and numbers in a condition.
fn literals(when: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (index, part) in when.split(['"', '\'']).enumerate() {
        match index % 2 {
            1 => found.push(part.into()),
            _ => {
                let numbers = part.split(|c: char| !c.is_ascii_digit() && c != '.');
                found.extend(numbers.filter(|text| text.parse::<f64>().is_ok()).map(String::from));
            }
        }
    }
    found
}
