//! The strings that a tool's `vouches` point to in its result.

use oncegate_guest::{Fact, Source, Value};

/// Well past what a task holds, and well within what the host reads of an answer.
const FACTS_MAX: usize = 50_000;

pub(crate) fn facts(sources: &[Source], result: &Value<'_>) -> Vec<Fact> {
    let mut facts = Vec::new();
    for source in sources {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        let steps = Vec::from_iter(source.place.split('/').skip(1).map(unescape));
        let mut found = Vec::new();
        collect(result, &steps, &mut found);
        let mut seen = std::collections::BTreeSet::new();
        let distinct =
            found.into_iter().filter(|value| seen.insert(*value)).take(FACTS_MAX - facts.len());
        facts.extend(distinct.map(|value| Fact { kind: source.kind.clone(), value: value.into() }));
    }
    facts
}

fn collect<'v>(value: &'v Value<'_>, steps: &[String], found: &mut Vec<&'v str>) {
    let Some((step, rest)) = steps.split_first() else { return found.extend(value.as_str()) };
    match value {
        Value::List(items) if step == "*" => {
            items.iter().for_each(|item| collect(item, rest, found))
        }
        Value::Object(members) if step == "*" => {
            members.iter().for_each(|(_, member)| collect(member, rest, found));
        }
        Value::List(items)
            if let Some(item) = step.parse().ok().and_then(|index: usize| items.get(index)) =>
        {
            collect(item, rest, found);
        }
        Value::Object(members) if let Some(member) = members.get(step) => {
            collect(member, rest, found)
        }
        _ => {}
    }
}
