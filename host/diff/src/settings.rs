//! Which way a change of each setting goes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use oncegate::Quorum;
use oncegate_guest::{Amount, Decimal};
use serde_json::Value;

use crate::Way;
use crate::outline::{Table, items, written};

/// A change of one setting. A list can have one of each way.
pub(crate) struct Change {
    pub(crate) way: Way,
    pub(crate) message: String,
    /// Values near it.
    pub(crate) hints: Vec<String>,
}

/// One setting before and after.
#[derive(Clone, Copy)]
struct Pair<'p> {
    old: &'p Value,
    new: &'p Value,
}

/// `key` differs between two versions of a table.
pub(crate) fn changes(key: &str, old: &Table, new: &Table) -> Vec<Change> {
    let pair = Pair { old: old.get(key), new: new.get(key) };
    let either_has = |key| old.is(key) || new.is(key);
    let comes_or_goes = pair.old.is_null() || pair.new.is_null();
    let only = |change| vec![change];
    match key {
        "summary" | "reason" => only(Change::new(Way::Reworded, "its words have changed".into())),
        "risk" => only(pair.along(&["Low", "Medium", "High", "Critical"])),
        "if_absent" => only(pair.along(&["Pass", "Ask", "Refuse"])),
        "overrun" => only(pair.along(&["Ask", "Deny"])),
        "then" => only(pair.along(&["none", "ask", "refuse"])),
        "wide" | "needs_mending" => only(pair.along(&["false", "true"])),
        "optional" => only(pair.along(&["true", "false"])),
        "nullable" if !either_has("optional") => only(pair.along(&["true", "false"])),
        "approval_vouches" => only(Change {
            message: format!(
                "an approval {} vouches for the call's values",
                if new.is(key) { "now" } else { "no longer" }
            ),
            ..pair.along(&["true", "false"])
        }),
        "max_per_call" | "limit" => pair.amounts(),
        "ask_above" if new.kind() == "money" => pair.amounts(),
        "max" | "ask_above" | "max_length" | "max_items" => only(pair.bound(Ordering::Less)),
        "min" => only(pair.bound(Ordering::Greater)),
        "approval_waits" if !comes_or_goes => only(pair.bound(Ordering::Less)),
        // A value that is spelt as this list has it may then be on the other.
        "one_of" if pair.old.is_null() && either_has("ask_unless") => only(pair.unknown()),
        // A folder on a drive makes the field take such paths at all.
        "under" | "ask_unless_under" if pair.old.is_null() && written(pair.new).contains(':') => {
            only(pair.unknown())
        }
        // Beside each other, either of the two lets a value through.
        "ask_unless" | "ask_unless_under" if comes_or_goes && either_has("ask_unless_vouched") => {
            only(pair.unknown())
        }
        "ask_unless_vouched" if either_has("ask_unless") || either_has("ask_unless_under") => {
            only(pair.unknown())
        }
        "pattern" | "path_pattern" | "key_pattern" | "definition_digest" | "ask_unless_vouched"
        | "links" | "needs_destination" => only(pair.stricter_if(pair.old.is_null())),
        "after" => only(pair.stricter_if(pair.new.is_null())),
        // A call that names a listed target vouches.
        "targets" if pair.old.is_null() && !items(new.get("vouches")).is_empty() => {
            only(pair.unknown())
        }
        "one_of" | "ask_unless" | "domains" | "hosts" | "schemes" | "targets" | "other_units"
        | "ignore" | "vouches" => pair.list(Way::Looser),
        "under" | "ask_unless_under" => pair.folders(),
        "none_of" | "in run" | "refused" | "marks" | "ask_after" | "budgets" | "item_budgets"
        | "tools" => pair.list(Way::Stricter),
        // Only a command that is understood has its paths checked.
        "passing" => {
            Vec::from_iter(pair.list(Way::Looser).into_iter().map(|change| match change.way {
                Way::Stricter => Change {
                    way: Way::Looser,
                    message: format!(
                        "{}, which then asks even for a path that was refused",
                        change.message
                    ),
                    ..change
                },
                _ => change,
            }))
        }
        "approval"
            if new.get("then") == "refuse" || old.settings.get("then") == Some(&Value::Null) =>
        {
            Vec::new()
        }
        "approval" => only(pair.quorum()),
        "grant" => only(pair.grant()),
        "window" => only(pair.window()),
        _ => only(pair.unknown()),
    }
}

impl Change {
    fn new(way: Way, message: String) -> Self {
        Self { way, message, hints: Vec::new() }
    }
}

impl Pair<'_> {
    fn stricter_if(self, is_stricter: bool) -> Change {
        let hints = [self.old, self.new].into_iter().filter(|value| !value.is_null()).map(written);
        Change {
            way: if is_stricter { Way::Stricter } else { Way::Looser },
            message: format!("from {:.300} to {:.300}", written(self.old), written(self.new)),
            hints: hints.collect(),
        }
    }

    fn unknown(self) -> Change {
        let change = self.stricter_if(false);
        Change { message: format!("{}, which may be looser", change.message), ..change }
    }

    /// `order` goes from loose to strict.
    fn along(self, order: &[&str]) -> Change {
        let [old, new] =
            [self.old, self.new].map(|value| order.iter().position(|own| *own == written(value)));
        let change = self.stricter_if(old.is_some() && new > old);
        Change { message: change.message.to_lowercase(), hints: Vec::new(), ..change }
    }

    /// A bound is stricter if it is new, or if it has moved in `direction`.
    fn bound(self, direction: Ordering) -> Change {
        let moved = number(&written(self.new))
            .zip(number(&written(self.old)))
            .map(|(new, old)| new.cmp(&old));
        self.stricter_if(self.old.is_null() || moved == Some(direction))
    }

    /// A unit that the list does not name gets nothing through.
    fn amounts(self) -> Vec<Change> {
        if self.old.is_null() || self.new.is_null() {
            let hints = items(self.old).iter().chain(items(self.new)).map(written).collect();
            return vec![Change { hints, ..self.stricter_if(self.old.is_null()) }];
        }
        let mut by_unit = BTreeMap::<String, [(&Value, Option<Decimal>); 2]>::new();
        for (side, list) in [self.old, self.new].into_iter().enumerate() {
            for value in items(list) {
                let Ok(amount) = serde_json::from_value::<Amount>(value.clone()) else {
                    return vec![self.unknown()];
                };
                let both = by_unit
                    .entry(amount.unit.clone())
                    .or_insert([(&Value::Null, None), (&Value::Null, None)]);
                both.iter_mut()
                    .skip(side)
                    .take(1)
                    .for_each(|own| *own = (value, number(&amount.number())));
            }
        }
        let changed = by_unit.into_values().filter(|[(_, old), (_, new)]| old != new);
        changed
            .map(|[(old, before), (new, after)]| Pair { old, new }.stricter_if(after < before))
            .collect()
    }

    /// `more` is the way in which the list goes as it matches more. With no list, all matches.
    fn list(self, more: Way) -> Vec<Change> {
        let less = if more == Way::Looser { Way::Stricter } else { Way::Looser };
        if self.old.is_null() || self.new.is_null() {
            let way = if self.old.is_null() { less } else { more };
            return vec![Change { way, hints: Vec::new(), ..self.stricter_if(false) }];
        }
        let (old, new) = (items(self.old), items(self.new));
        let is_exception = |entry: &Value| entry.get("is_exception") == Some(&Value::Bool(true));
        let [in_old, in_new] = [old, new].map(HashSet::<&Value>::from_iter);
        let mut changes = Vec::new();
        for (verb, own, other, way, reverse) in
            [("adds", new, &in_old, more, less), ("drops", old, &in_new, less, more)]
        {
            let changed = own.iter().filter(|entry| !other.contains(entry));
            let (exceptions, plain): (Vec<_>, Vec<_>) =
                changed.partition(|entry| is_exception(entry));
            changes.extend(entries(way, verb, &plain));
            changes.extend(entries(reverse, verb, &exceptions));
        }
        // An exception is only about the entries before it.
        let kept = |own: &[Value], other: &HashSet<&Value>| {
            Vec::from_iter(own.iter().filter(|entry| other.contains(entry)).cloned())
        };
        if old.iter().any(is_exception) && kept(old, &in_new) != kept(new, &in_old) {
            changes.push(Change::new(
                Way::Looser,
                "its entries are in another order, which may be looser".into(),
            ));
        }
        changes
    }

    fn folders(self) -> Vec<Change> {
        if self.old.is_null() || self.new.is_null() {
            return self.list(Way::Looser);
        }
        let holds = |outer: &Value, inner: &Value| {
            format!("{}/", written(inner))
                .starts_with(&format!("{}/", written(outer).trim_end_matches('/')))
        };
        let beyond = |own, others| {
            Vec::from_iter(
                items(own)
                    .iter()
                    .filter(|own| !items(others).iter().any(|other| holds(other, own))),
            )
        };
        let opened = entries(Way::Looser, "opens", &beyond(self.new, self.old));
        opened
            .into_iter()
            .chain(entries(Way::Stricter, "narrows or drops", &beyond(self.old, self.new)))
            .collect()
    }

    /// A rule with no `approval` takes its tool's.
    fn quorum(self) -> Change {
        let read = |value: &Value| {
            let own = serde_json::from_value::<oncegate_guest::Quorum>(value.clone()).ok()?;
            Some(Quorum::new(own.count, own.groups, own.user_counts))
        };
        let [old, new] = [self.old, self.new].map(read);
        let is_stricter =
            old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| new.is_as_strict_as(old));
        let [old, new] =
            [old, new].map(|own| own.map_or("the tool's own".into(), |own| own.to_string()));
        Change::new(
            if is_stricter { Way::Stricter } else { Way::Looser },
            format!("from {old} to {new}"),
        )
    }

    /// A grant also covers the asks about its `same` fields, so any change of those may be looser.
    fn grant(self) -> Change {
        let is_no_more = |key| {
            let [old, new] = [self.old, self.new].map(|grant| {
                grant.get(key).and_then(|own| own.as_u64().or(own.as_bool().map(u64::from)))
            });
            new <= old
        };
        let has_shrunk = self.old.get("same") == self.new.get("same")
            && ["seconds", "calls", "is_lasting"].into_iter().all(is_no_more);
        Change { hints: Vec::new(), ..self.stricter_if(self.new.is_null() || has_shrunk) }
    }

    /// It is stricter if it always holds the old one.
    fn window(self) -> Change {
        let [old, new] =
            [self.old, self.new].map(|window| window.get("Rolling").and_then(Value::as_u64));
        let has_grown = old.is_some() && new > old
            || self
                .old
                .get("Day")
                .is_some_and(|zone| self.new.get("Week").or(self.new.get("Month")) == Some(zone));
        Change { hints: Vec::new(), ..self.stricter_if(has_grown || self.new == "Lifetime") }
    }
}

fn entries(way: Way, verb: &str, entries: &[&Value]) -> Option<Change> {
    let hints = Vec::from_iter(entries.iter().copied().map(written));
    (!hints.is_empty()).then(|| Change {
        way,
        message: format!("{verb} {:.1000}", hints.join(", ")),
        hints,
    })
}

fn number(text: &str) -> Option<Decimal> {
    Decimal::from_value(&oncegate_guest::Value::String(text.into())).ok()
}
