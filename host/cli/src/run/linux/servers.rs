//! MCP servers that run outside, because they hold a credential. Each call of theirs is decided there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use oncegate::Decision;
use oncegate_api::wire::Arguments;
use oncegate_confine::Outside;
use oncegate_egress::tunnel::Terms;
use oncegate_executor::explain;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

const LINE_BYTES_MAX: u64 = 4 << 20;
/// These carry nothing of the agent's to the server, which is why their parameters are dropped.
const PASSED: [&str; 3] = ["notifications/initialized", "ping", "tools/list"];

/// As a client's settings describe it.
#[derive(Clone, Deserialize)]
pub(super) struct ClientsServer {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
}

pub(super) struct Servers {
    pub(super) terms: Terms,
    pub(super) gate_dir: PathBuf,
    pub(super) root: PathBuf,
    /// Those that are not among the gate's `[upstreams]`, and so have no rules of their own.
    pub(super) clients: BTreeMap<String, ClientsServer>,
}

pub(super) struct Server {
    name: String,
    child: Child,
    /// The gate's proxy is in front of it already.
    is_proxied: bool,
}

impl Servers {
    /// It starts in the gate's directory, where a launcher such as `npx` finds nothing of the project's.
    pub(super) fn start(&self, name: &str, outside: &Outside) -> Result<Server> {
        let upstream = self.terms.gate.settings().upstreams.get(name);
        let mut named = Vec::new();
        let mut command;
        if let Some(upstream) = upstream {
            named.extend(upstream.command.clone());
            named.extend(upstream.env.values().map(|value| value.reveal().to_owned()));
            named.extend(upstream.cwd.iter().map(|folder| folder.display().to_string()));
            command = Command::new(std::env::current_exe()?);
            command.args(["mcp", "--upstream", name, "--dir"]).arg(&self.gate_dir);
            command.args(["--wait", &self.terms.wait.as_secs().to_string()]);
            command.env("PATH", outside.path()).current_dir(&self.gate_dir);
        } else {
            let server = self
                .clients
                .get(name)
                .with_context(|| format!("there is no MCP server `{name:.64}` outside"))?;
            named.extend(
                [&server.command]
                    .into_iter()
                    .chain(&server.args)
                    .chain(server.env.values())
                    .cloned(),
            );
            named.extend(server.cwd.iter().map(|folder| folder.display().to_string()));
            command = Command::new(&server.command);
            command.args(&server.args).env("PATH", outside.path()).envs(&server.env);
            command.current_dir(server.cwd.as_ref().unwrap_or(&self.gate_dir));
        }
        // Its words may hold a secret, so the refusal quotes none.
        ensure!(
            !named.iter().any(|word| self.names_agents_file(word, outside)),
            "the MCP server `{name}` does not start outside, since its command names a file or a folder \
             that the agent can change; keep what it runs outside the project"
        );
        command
            .env_remove("PWD")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let child = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("the MCP server `{name}` does not start"))?;
        Ok(Server { name: name.into(), child, is_proxied: upstream.is_some() })
    }

    fn names_agents_file(&self, word: &str, outside: &Outside) -> bool {
        let is_agents = |part: &str| match Path::new(part).is_absolute() {
            true => outside.is_agents(Path::new(part)),
            false => !part.is_empty() && self.root.join(part).exists() && part.contains(['.', '/']),
        };
        word.contains(&*self.root.to_string_lossy())
            || word.split([' ', '=', ':', ';', '\'', '"']).any(is_agents)
    }

    /// Until either side ends. A server ends when its input does.
    pub(super) async fn relay(
        &self,
        mut server: Server,
        mut from_client: impl AsyncBufRead + Unpin,
        to_client: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let mut to_server = server.child.stdin.take().context("the server has no input")?;
        let mut from_server =
            BufReader::new(server.child.stdout.take().context("the server has no output")?);
        let to_client = Mutex::new(to_client);
        let requests = async {
            while let Some(line) = next_line(&mut from_client).await? {
                let judged = if server.is_proxied {
                    Ok(line)
                } else {
                    self.judge(&server.name, &line).await
                };
                match judged {
                    Ok(line) => to_server.write_all(line.as_bytes()).await?,
                    Err(answer) => to_client.lock().await.write_all(answer.as_bytes()).await?,
                }
            }
            drop(to_server);
            std::future::pending::<Result<()>>().await
        };
        let answers = async {
            while let Some(line) = next_line(&mut from_server).await? {
                to_client.lock().await.write_all(line.as_bytes()).await?;
            }
            Ok(())
        };
        tokio::select! { ended = requests => ended, ended = answers => ended }
    }

    /// The line for the server, which is made anew from what was judged, or else one for the client.
    async fn judge(&self, server: &str, line: &str) -> Result<String, String> {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        let member = |pointer| message.pointer(pointer).cloned().unwrap_or_default();
        let id = message.get("id");
        let answer = |key: &str, value: Value| {
            id.filter(|_| message.get("method").is_some()).map_or_else(String::new, |id| {
                format!("{}\n", json!({"jsonrpc": "2.0", "id": id, key: value}))
            })
        };
        let method = message.get("method").and_then(Value::as_str).unwrap_or_default();
        let parameters = match method {
            // With no capabilities, the server takes no roots from inside.
            "initialize" => {
                json!({"protocolVersion": member("/params/protocolVersion"), "capabilities": {}, "clientInfo": {"name": "oncegate", "version": env!("CARGO_PKG_VERSION")}})
            }
            "tools/list" if member("/params/cursor").is_string() => {
                json!({"cursor": member("/params/cursor")})
            }
            _ if PASSED.contains(&method) => json!({}),
            "tools/call" => {
                let tool = member("/params/name");
                let input = message.pointer("/params/arguments").cloned().unwrap_or(json!({}));
                if let Err(reason) = self
                    .clear(&format!("mcp__{server}__{}", tool.as_str().unwrap_or_default()), &input)
                    .await
                {
                    return Err(answer(
                        "result",
                        json!({"content": [{"type": "text", "text": reason}], "isError": true}),
                    ));
                }
                json!({"name": tool.as_str(), "arguments": input})
            }
            _ => {
                return Err(answer(
                    "error",
                    json!({"code": -32601, "message": "the gate passes only tools"}),
                ));
            }
        };
        let mut onward = json!({"jsonrpc": "2.0", "method": method, "params": parameters});
        if let Some((onward, id)) = onward.as_object_mut().zip(id) {
            onward.insert("id".into(), id.clone());
        }
        Ok(format!("{onward}\n"))
    }

    async fn clear(&self, name: &str, input: &Value) -> Result<(), String> {
        let arguments = json!({"name": name, "input": input.to_string()});
        let call = self.terms.call("other_tool", Arguments(arguments.to_string()));
        let waiting = |decision: &mut Decision| {
            (self.terms.on_pending)(&format!("the tool {name:.200}"), decision)
        };
        let cleared = self.terms.executor.clear_within(&call, self.terms.wait, waiting).await;
        let permit = cleared.map_err(|decision| explain(&decision))?;
        if serde_json::from_str::<Value>(permit.arguments()).ok() != Some(arguments) {
            return Err("The policy spells this tool's name differently.".into());
        }
        permit.begin().done(None).await;
        Ok(())
    }
}

async fn next_line(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<String>> {
    let mut line = String::new();
    stream.take(LINE_BYTES_MAX).read_line(&mut line).await?;
    ensure!(
        line.is_empty() || line.ends_with('\n'),
        "a message is cut short, or is larger than 4 MiB"
    );
    Ok(Some(line).filter(|line| !line.is_empty()))
}
