//! The hook's readers of events and of tools' inputs.

use serde_json::Value;

/// A call that is made of an event names its files by absolute paths, with no `..` in them.
pub(crate) fn event(text: &str) -> bool {
    let Some(call) = oncegate_hook::read_call(text) else { return false };
    let key = match call.tool.as_str() {
        "shell" => "cwd",
        "read" | "write" | "edit" => "path",
        "search" | "patch" => "paths",
        _ => "links",
    };
    let arguments: Value = serde_json::from_str(&call.arguments.0).unwrap();
    for named in [key, "links"].iter().filter_map(|key| arguments.get(key)) {
        for path in named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice) {
            let path = path.as_str().unwrap();
            assert!(path.starts_with('/') && path.split('/').all(|name| name != ".."), "{path}");
        }
    }
    true
}
