//! An upstream's tools, for drafting a policy and for noticing that one has changed.

use oncegate::{Digest, Result};
use oncegate_json::Value;

use crate::oauth::Account;
use crate::plain::Plain;

/// An upstream's tools, as a JSON object with the list under `tools`.
pub async fn list_tools(account: Account) -> Result<String> {
    Plain::connect(account).await?.tools().await
}

/// The SHA-256 of what a model reads of an MCP tool: its description and its input's schema.
pub fn definition_digest(tool: &Value<'_>) -> Option<String> {
    let parts = [tool.get("description").unwrap_or(&Value::Null), tool.get("inputSchema")?];
    Some(Digest::of(Value::List(parts.map(Clone::clone).into()).to_text()).to_string())
}
