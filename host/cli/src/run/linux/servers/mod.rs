//! MCP servers that run outside, because they hold a credential. Each call of theirs is decided there.

mod plain;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use oncegate::settings::Upstream;
use oncegate_confine::Outside;
use oncegate_egress::tunnel::Terms;
use oncegate_mcp::Plain;
use oncegate_mcp::oauth::Account;
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::process::{Child, Command};

/// As the user's own settings for the client describe it.
#[derive(Clone)]
pub(super) enum Entry {
    /// The gate's proxy, with options that may narrow what the agent can do.
    Proxy(Upstream),
    /// A server that has no rules of its own.
    Plain(Upstream),
}

pub(super) struct Servers {
    pub(super) terms: Terms,
    pub(super) gate_dir: PathBuf,
    pub(super) root: PathBuf,
    pub(super) entries: BTreeMap<String, Entry>,
}

pub(super) enum Server {
    Proxy(Child),
    Plain(Plain),
}

impl Servers {
    /// `name` is that of an entry, or of one of the gate's `[upstreams]` that no entry names.
    pub(super) async fn start(&self, name: &str, outside: &Outside) -> Result<Server> {
        let absent = || format!("there is no MCP server `{name:.64}` outside");
        let server = match self.entries.get(name) {
            Some(Entry::Plain(server)) => self.start_plain(name, server.clone(), outside).await,
            Some(Entry::Proxy(proxy)) => self.start_proxy(proxy, outside),
            None => self.start_proxy(&self.proxy_for(name).with_context(absent)?, outside),
        };
        server.with_context(|| format!("the MCP server `{name}` does not start outside"))
    }

    /// Until either side ends. A server ends when its input does.
    pub(super) async fn relay(
        &self,
        name: &str,
        server: Server,
        mut from_client: impl AsyncBufRead + Unpin,
        mut to_client: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let mut child = match server {
            Server::Proxy(child) => child,
            Server::Plain(server) => {
                let calls = plain::Calls { terms: &self.terms, name, server: &server };
                return calls.serve(from_client, to_client).await;
            }
        };
        let mut to_server = child.stdin.take().context("the server has no input")?;
        let mut from_server = child.stdout.take().context("the server has no output")?;
        let requests = async {
            tokio::io::copy_buf(&mut from_client, &mut to_server).await?;
            drop(to_server);
            std::future::pending().await
        };
        let answers = tokio::io::copy(&mut from_server, &mut to_client);
        Ok(tokio::select! { ended = requests => ended, ended = answers => ended }.map(drop)?)
    }

    fn proxy_for(&self, upstream: &str) -> Option<Upstream> {
        let names_it = |entry: &Entry| matches!(entry, Entry::Proxy(proxy) if option(proxy, "--upstream") == Some(upstream));
        let is_free = !self.entries.values().any(names_it);
        let mut proxy = Upstream::default();
        proxy.command = ["oncegate", "mcp", "--upstream", upstream].map(String::from).into();
        (is_free && self.terms.gate.settings().upstreams.contains_key(upstream)).then_some(proxy)
    }

    fn start_proxy(&self, proxy: &Upstream, outside: &Outside) -> Result<Server> {
        let is_ours = |dir| Path::new(dir).canonicalize().is_ok_and(|dir| dir == self.gate_dir);
        ensure!(
            option(proxy, "--dir").is_none_or(is_ours) && option(proxy, "--server").is_none(),
            "it is behind another gate than this run's; name that one with --dir"
        );
        let upstreams = &self.terms.gate.settings().upstreams;
        let behind = option(proxy, "--upstream").and_then(|name| upstreams.get(name));
        let arguments = proxy.command.get(1..).unwrap_or_default();
        self.check(arguments, proxy, outside)?;
        behind.map_or(Ok(()), |server| self.check(&server.command, server, outside))?;

        let mut command = Command::from(outside.server(std::env::current_exe()?)?);
        let (options, rest) =
            arguments.split_at(arguments.iter().take_while(|word| *word != "--").count());
        command.args(options);
        if option(proxy, "--wait").is_none() {
            command.arg(format!("--wait={}", self.terms.wait.as_secs()));
        }
        command.args(rest).envs(proxy.env.iter().map(|(name, value)| (name, value.reveal())));
        command.env("ONCEGATE_DIR", &self.gate_dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(Server::Proxy(command.spawn()?))
    }

    async fn start_plain(
        &self,
        name: &str,
        mut server: Upstream,
        outside: &Outside,
    ) -> Result<Server> {
        self.check(&server.command, &server, outside)?;
        if let Some(program) = server.command.first() {
            let apart = outside.server(program)?;
            server.cwd = server.cwd.take().or(apart.get_current_dir().map(Into::into));
            server.inherit_env = Some(true);
            for (name, value) in apart.get_envs() {
                let value = value.unwrap_or_default().to_string_lossy().into_owned();
                server.env.entry(name.to_string_lossy().into()).or_insert(value.into());
            }
            // A client draws the whole screen.
            let (mut complaints, writer) = std::io::pipe()?;
            oncegate_mcp::send_upstream_stderr_to(writer);
            std::thread::spawn(move || std::io::copy(&mut complaints, &mut std::io::sink()));
        }
        let account = Account::new(name, server, None, &self.terms.caller.user);
        Ok(Server::Plain(Plain::connect(account).await?))
    }

    /// Its words may hold a secret, so the refusal quotes none.
    fn check(&self, words: &[String], server: &Upstream, outside: &Outside) -> Result<()> {
        let is_agents = |part: &str| match Path::new(part).is_absolute() {
            true => outside.is_agents(Path::new(part)),
            false => !part.is_empty() && self.root.join(part).exists() && part.contains(['.', '/']),
        };
        let names_one = |word: &str| {
            word.contains(&*self.root.to_string_lossy())
                || word.split([' ', '=', ':', ';', '\'', '"']).any(is_agents)
        };
        let values = server.env.values().map(|value| value.reveal());
        let folder = server.cwd.iter().filter_map(|folder| folder.to_str());
        ensure!(
            !words.iter().map(String::as_str).chain(values).chain(folder).any(names_one),
            "its command names a file or a folder that the agent can change; keep what it runs \
             outside the project"
        );
        Ok(())
    }
}

/// The value of one of the proxy's own options.
fn option<'p>(proxy: &'p Upstream, name: &str) -> Option<&'p str> {
    let own = proxy.command.iter().take_while(|word| *word != "--");
    own.flat_map(|word| word.splitn(2, '=')).skip_while(|word| *word != name).nth(1)
}
