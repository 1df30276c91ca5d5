//! The client's side of a server that has no rules of its own. Each call is one of `other_tool`, and
//! nothing else of the agent's reaches the server.

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use oncegate::Decision;
use oncegate_api::wire::Arguments;
use oncegate_egress::tunnel::Terms;
use oncegate_executor::{Permit, explain};
use oncegate_mcp::Plain;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

const LINE_BYTES_MAX: u64 = 4 << 20;
const REQUESTS_MAX: usize = 16;
const NO_SUCH_METHOD: i32 = -32601;
const FAILED: i32 = -32603;

pub(super) struct Calls<'c> {
    pub(super) terms: &'c Terms,
    pub(super) name: &'c str,
    pub(super) server: &'c Plain,
}

#[derive(Deserialize)]
struct Request {
    id: Value,
    method: String,
    #[serde(default)]
    params: Value,
}

impl Calls<'_> {
    pub(super) async fn serve(
        &self,
        from_client: impl AsyncBufRead + Unpin,
        to_client: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let to_client = &Mutex::new(to_client);
        let lines = futures_util::stream::try_unfold(from_client, next_line);
        let answer = |line: String| async move {
            // A notification needs no answer, and is not passed on.
            let Ok(request) = serde_json::from_str::<Request>(&line) else { return Ok(()) };
            let (member, value) = match self.result_of(&request).await {
                Ok(Some(result)) => ("result", result),
                Ok(None) => ("error", error(NO_SUCH_METHOD, "the gate passes only tools")),
                Err(cause) => ("error", error(FAILED, &format!("{cause:#}"))),
            };
            let line =
                format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"{member}\":{value}}}\n", request.id);
            Ok(to_client.lock().await.write_all(line.as_bytes()).await?)
        };
        lines.try_for_each_concurrent(REQUESTS_MAX, answer).await
    }

    async fn result_of(&self, request: &Request) -> Result<Option<String>> {
        let Request { method, params, .. } = request;
        Ok(Some(match method.as_str() {
            "initialize" => json!({
                "protocolVersion": params.get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": self.name, "version": env!("CARGO_PKG_VERSION")},
            })
            .to_string(),
            "ping" => "{}".into(),
            "tools/list" => self.server.tools().await?,
            "tools/call" => self.call(params).await.unwrap_or_else(|cause| {
                let content = json!([{"type": "text", "text": format!("{cause:#}")}]);
                json!({"content": content, "isError": true}).to_string()
            }),
            _ => return Ok(None),
        }))
    }

    async fn call(&self, params: &Value) -> Result<String> {
        let Some(tool) = params.get("name").and_then(Value::as_str) else {
            bail!("the call names no tool")
        };
        let input = params.get("arguments").cloned().unwrap_or(json!({}));
        let running = self.clear(&format!("mcp__{}__{tool}", self.name), &input).await?.begin();
        let result = self.server.call(tool, &input).await?;
        running.done(None).await;
        Ok(result)
    }

    async fn clear(&self, name: &str, input: &Value) -> Result<Permit> {
        let arguments = json!({"name": name, "input": input.to_string()});
        let call = self.terms.call("other_tool", Arguments(arguments.to_string()));
        let waiting = |decision: &mut Decision| {
            (self.terms.on_pending)(&format!("the tool {name:.200}"), decision)
        };
        let cleared = self.terms.executor.clear_within(&call, self.terms.wait, waiting).await;
        let permit = cleared.map_err(|decision| {
            let reason = explain(&decision);
            (self.terms.on_refusal)(&format!("the tool {name:.200} has not run. {reason}"));
            anyhow!(reason)
        })?;
        ensure!(
            serde_json::from_str::<Value>(permit.arguments())? == arguments,
            "the policy spells this tool's name differently, so it has not run"
        );
        Ok(permit)
    }
}

fn error(code: i32, message: &str) -> String {
    json!({"code": code, "message": message}).to_string()
}

async fn next_line<Stream: AsyncBufRead + Unpin>(
    mut stream: Stream,
) -> Result<Option<(String, Stream)>> {
    let mut line = String::new();
    (&mut stream).take(LINE_BYTES_MAX).read_line(&mut line).await?;
    ensure!(
        line.is_empty() || line.ends_with('\n'),
        "a message is cut short, or is larger than 4 MiB"
    );
    Ok((!line.is_empty()).then_some((line, stream)))
}
