//! An upstream's tools, for drafting a policy and for noticing that one has changed.

use oncegate::{Digest, Error, Result};
use oncegate_json::Value;
use tokio::sync::mpsc;

use crate::message::{Object, object};
use crate::oauth::Account;
use crate::upstream::{Hello, Upstream};

/// An upstream's tools, as a JSON object with the list under `tools`.
pub async fn list_tools(account: Account) -> Result<String> {
    let (hello, (others, _unheard)) = (Hello::own(), mpsc::channel(1));
    let tools =
        async { Upstream::connect(&account.into(), &hello, others).await?.tools(&hello).await };
    let tools = tools.await.map_err(|error| Error::Unavailable(error.text("message")))?;
    Ok(object! {"tools" => tools}.to_line())
}

/// The SHA-256 of what a model reads of an MCP tool: its description and its input's schema.
pub fn definition_digest(tool: &Value<'_>) -> Option<String> {
    let parts = [tool.get("description").unwrap_or(&Value::Null), tool.get("inputSchema")?];
    Some(Digest::of(Value::List(parts.map(Clone::clone).into()).to_text()).to_string())
}
