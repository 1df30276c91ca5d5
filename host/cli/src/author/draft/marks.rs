//! Makes a call that could carry data out ask once the agent has read something private.

use anyhow::Result;
use heck::ToSnakeCase;
use toml::{Table, Value};
use toml_edit::{Array, DocumentMut, Item};

use super::words::mentions;

const OF_THE_WEB: &str = "web internet online google bing brave duckduckgo";
/// Text that looks like a path. It may as well be one in a remote service, and so carry data there.
const DRAFTED_PATH: &str = "drafted path";

/// A tool that may pass with no person.
struct Passing<'p> {
    name: &'p str,
    server: Option<&'p str>,
    reads: bool,
    takes_paths: bool,
    /// The policy holds its paths to this disk, so what it is told stays here.
    is_local: bool,
    takes_text: bool,
    /// Anyone may get to see its arguments.
    is_public: bool,
}

/// Joins each pair of tools of which one is new, so that a mark that its user has removed stays away.
pub(crate) fn join(policy: &str, is_new: impl Fn(&str) -> bool) -> Result<String> {
    let parsed: Table = policy.parse()?;
    let tools = parsed.get("tools").and_then(Value::as_table).into_iter().flatten();
    let tools = Vec::from_iter(tools.filter_map(|(name, tool)| passing(name, tool, &parsed)));
    let mut document: DocumentMut = policy.parse()?;
    for sink in tools.iter().filter(|tool| tool.takes_text && !tool.is_local) {
        for source in tools.iter().filter(|tool| tool.reads && !tool.is_public) {
            let mark = match source.server {
                _ if !is_new(source.name) && !is_new(sink.name) => continue,
                _ if sink.is_public => "private".into(),
                Some(server)
                    if source.takes_paths && sink.server.is_some_and(|own| own != server) =>
                {
                    format!("file_of_{server:.50}")
                }
                _ => continue,
            };
            add(&mut document, source.name, "marks", &mark);
            add(&mut document, sink.name, "ask_after", &mark);
        }
    }
    Ok(document.to_string())
}

fn passing<'p>(name: &'p str, tool: &'p Value, policy: &'p Table) -> Option<Passing<'p>> {
    let text = |key| tool.get(key).and_then(Value::as_str);
    let mut kinds = Vec::new();
    for field in tool.get("fields").and_then(Value::as_table).into_iter().flat_map(Table::values) {
        collect_kinds(field, policy.get("types"), &mut kinds);
    }
    let has = |wanted: &[&str]| kinds.iter().any(|kind| wanted.contains(kind));
    let reads = text("action") == Some("read");
    let is_of_the_web = mentions(&name.to_snake_case(), OF_THE_WEB).is_some();
    (reads || matches!(text("risk"), Some("low" | "medium"))).then(|| Passing {
        name,
        server: tool.get("targets").and_then(|targets| targets.get(0)?.as_str()),
        reads,
        // An API's `path` is not on this disk.
        takes_paths: has(&["path", DRAFTED_PATH]) && tool.get("http").is_none(),
        is_local: has(&["path"]) && tool.get("http").is_none(),
        takes_text: has(&["text", "url", DRAFTED_PATH])
            && matches!(text("risk"), Some("low" | "medium")),
        is_public: text("resource") == Some("web") || is_of_the_web,
    })
}

/// The built-in types in a field. One that is held to a list carries nothing, and is left out.
fn collect_kinds<'p>(field: &'p Value, types: Option<&'p Value>, kinds: &mut Vec<&'p str>) {
    let closed = field.get("none_of").and_then(Value::as_array);
    let kind = field.get("type").unwrap_or(field).as_str().unwrap_or_default();
    if kind == "path" {
        kinds.push(kind);
    } else if closed.is_some_and(|all| all.contains(&"@secret_files".into())) {
        kinds.push(DRAFTED_PATH);
    } else if let Some(named) = types.and_then(|types| types.get(kind)) {
        collect_kinds(named, types, kinds);
    } else if field.get("one_of").is_none() {
        kinds.push(kind);
    }
    let members = field.get("fields").and_then(Value::as_table).into_iter().flat_map(Table::values);
    let parts = ["items", "values", "string", "list", "object"].into_iter();
    for part in members.chain(parts.filter_map(|key| field.get(key))) {
        collect_kinds(part, types, kinds);
    }
}

fn add(document: &mut DocumentMut, tool: &str, key: &str, mark: &str) {
    let tool = document.get_mut("tools").and_then(|tools| tools.get_mut(tool));
    let Some(tool) = tool.and_then(Item::as_table_like_mut) else { return };
    let marks = tool.entry(key).or_insert(toml_edit::value(Array::new())).as_array_mut();
    if let Some(marks) = marks.filter(|marks| marks.iter().all(|own| own.as_str() != Some(mark))) {
        marks.push(mark);
    }
}
