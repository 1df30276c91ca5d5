//! The hook's own readers, which the command keeps private.
#![expect(dead_code, reason = "only the readers are fuzzed")]

#[path = "../../../host/cli/src/hook/event.rs"]
mod event;
#[path = "../../../host/cli/src/hook/paths.rs"]
mod paths;
#[path = "../../../host/cli/src/hook/tools.rs"]
mod tools;

use serde_json::Value;

/// A call that is made of an event names its files by absolute paths, with no `..` in them.
pub(crate) fn event(text: &str) -> bool {
    let (Ok(_), Ok(event)) = (event::Moment::of(text), serde_json::from_str::<event::Event>(text))
    else {
        return false;
    };
    _ = (event.call_key(), event.typed_words(), event.result());
    let (Ok((name, input)), Ok(cwd)) = (event.tool(), event.cwd()) else { return false };
    let Ok(Some(call)) = tools::ToolCall::built_in(&name, input, cwd) else { return false };
    let key = match call.tool.as_str() {
        "shell" => "cwd",
        "read" | "write" | "edit" => "path",
        "search" | "patch" => "paths",
        _ => "links",
    };
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
    for named in [key, "links"].iter().filter_map(|key| arguments.get(key)) {
        for path in named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice) {
            let path = path.as_str().unwrap();
            assert!(path.starts_with('/') && path.split('/').all(|name| name != ".."), "{path}");
        }
    }
    true
}
