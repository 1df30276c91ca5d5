//! An upstream's tools, for a caller that has each call decided by itself. Nothing else passes.

use std::sync::Arc;

use oncegate::{Error, Result};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::message::{Object, object};
use crate::oauth::Account;
use crate::upstream::{Hello, Upstream};

/// A connection on which the upstream can ask for nothing, not even the client's roots.
pub struct Plain(Arc<Upstream>);

impl Plain {
    /// Starts the upstream, or greets it. Dropping this ends that.
    pub async fn connect(account: Account) -> Result<Self> {
        let (others, _unheard) = mpsc::channel(1);
        Upstream::connect(&account.into(), &Hello::own(), others).await.map(Self).map_err(failed)
    }

    /// Its tools, as a JSON object with the list under `tools`.
    pub async fn tools(&self) -> Result<String> {
        let tools = self.0.tools(&Hello::own()).await.map_err(failed)?;
        Ok(object! {"tools" => tools}.to_line())
    }

    /// Sends the call once, and gives its result as JSON.
    pub async fn call(&self, name: &str, arguments: &Value) -> Result<String> {
        let meta = self.0.is_modern().then(|| Hello::own().meta());
        let params = object! {"name" => name, "arguments" => arguments, "_meta" => meta};
        let answer = self.0.start("tools/call", &params, false, Vec::new()).answer().await;
        answer.map(|result| result.to_line()).map_err(failed)
    }
}

fn failed(error: Object) -> Error {
    Error::Unavailable(error.text("message"))
}
