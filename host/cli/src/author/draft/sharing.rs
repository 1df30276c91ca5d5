//! Lets the tools of several MCP servers share one policy.

use anyhow::Result;
use oncegate::view::PolicyDetails;
use oncegate_mcp::qualified_name;
use toml_edit::{Array, DocumentMut, Item, value};

/// Whether the proxy of `server` would find a rule for its `tool`.
pub(crate) fn declares(policy: &PolicyDetails, server: Option<&str>, tool: &str) -> bool {
    let Some(server) = server else { return policy.tools.contains_key(tool) };
    [&qualified_name(server, tool), tool].into_iter().any(|name| {
        policy.tools.contains_key(name)
            && policy.task_rules.get(name).is_none_or(|rule| rule.admits_target(server))
    })
}

/// Makes `tools` good only on `server`, each under its longer name if its own is taken.
pub(crate) fn tie_to_server(
    tools: &str,
    server: &str,
    is_taken: impl Fn(&str) -> bool,
) -> Result<String> {
    let mut document: DocumentMut = tools.parse()?;
    let Some(tables) = document.get_mut("tools").and_then(Item::as_table_mut) else {
        return Ok(tools.into());
    };
    let names = Vec::from_iter(tables.iter().map(|(name, _)| name.to_owned()));
    let mut tied = toml_edit::Table::new();
    tied.set_implicit(true);
    for name in names {
        let Some(Item::Table(mut tool)) = tables.remove(&name) else { continue };
        tool.insert("targets", value(Array::from_iter([server])));
        // A server must not declare, by its choice of a name, what another's tool may do.
        let name = if is_taken(&name) || name.contains("__") {
            qualified_name(server, &name)
        } else {
            name
        };
        tied.insert(&name, Item::Table(tool));
    }
    *tables = tied;
    Ok(document.to_string())
}
