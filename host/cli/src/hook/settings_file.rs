//! The hook's own entries in a client's settings.

use anyhow::{Context, Result};
use oncegate_hook::Client;
use serde_json::{Value, json};

/// One of the hook's handlers, and where it stands under its event.
pub(super) struct Handler<'v> {
    pub(super) entry: usize,
    pub(super) place: usize,
    pub(super) value: &'v Value,
}

pub(super) fn own_handler<'v>(
    settings: &'v Value,
    client: Client,
    event: &str,
) -> Option<Handler<'v>> {
    let entries = settings.get("hooks")?.get(event)?.as_array()?;
    entries.iter().enumerate().find_map(|(entry, value)| {
        let handlers = value.get("hooks").and_then(Value::as_array);
        let handlers = handlers.map_or(std::slice::from_ref(value), Vec::as_slice);
        let place = handlers.iter().position(|handler| is_own(client, handler))?;
        Some(Handler { entry, place, value: handlers.get(place)? })
    })
}

pub(super) fn add(settings: &mut Value, event: &str, entry: Value) -> Result<()> {
    let hooks = settings.as_object_mut().map(|all| all.entry("hooks").or_insert(json!({})));
    let events = hooks.and_then(Value::as_object_mut).context("its `hooks` is not an object")?;
    let entries = events.entry(event).or_insert(json!([])).as_array_mut();
    entries.with_context(|| format!("its `hooks.{event}` is not a list"))?.push(entry);
    Ok(())
}

/// Takes out the hook's handlers, and whatever held nothing else.
pub(super) fn remove_own(settings: &mut Value, client: Client) {
    let Some(all) = settings.as_object_mut() else { return };
    let Some(events) = all.get_mut("hooks").and_then(Value::as_object_mut) else { return };
    let had_events = !events.is_empty();
    let keeps_entry = |entry: &mut Value| match entry.get_mut("hooks") {
        Some(handlers) => retain_unless_emptied(handlers, |handler| !is_own(client, handler)),
        None => !is_own(client, entry),
    };
    events.retain(|_, entries| retain_unless_emptied(entries, keeps_entry));
    if had_events && events.is_empty() {
        all.remove("hooks");
        // Copilot CLI's file is the hook's alone.
        all.retain(|name, _| client != Client::Copilot || name != "version");
    }
}

pub(super) fn command_of(handler: &Value) -> &str {
    handler.get("command").or(handler.get("bash")).and_then(Value::as_str).unwrap_or_default()
}

fn is_own(client: Client, handler: &Value) -> bool {
    let command = command_of(handler);
    command.contains("oncegate")
        && format!("{command} ").contains(&format!(" hook {} ", client.name()))
}

/// Says whether the list itself should stay.
fn retain_unless_emptied(list: &mut Value, keep: impl FnMut(&mut Value) -> bool) -> bool {
    let Some(list) = list.as_array_mut().filter(|list| !list.is_empty()) else { return true };
    list.retain_mut(keep);
    !list.is_empty()
}
