//! `mcp login` and `mcp logout`.

use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::settings;
use oncegate_mcp::oauth::Account;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::author::block_on;
use crate::options::{GlobalOptions, account};
use crate::output::{Output, Status, note};

const PERSON_WAIT: Duration = Duration::from_secs(600);
/// Browsers open connections that they do not use.
const REQUEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct Whose {
    /// The server's name in the settings
    name: String,
    /// Whose login, where each user has their own; by default this account's name
    #[arg(long)]
    user: Option<String>,
}

#[derive(Args)]
pub(super) struct Login {
    #[command(flatten)]
    whose: Whose,
    /// The port of the address to which the browser returns, http://127.0.0.1:PORT/callback
    #[arg(long)]
    port: Option<u16>,
}

impl Whose {
    fn account(&self, options: &GlobalOptions) -> Result<Account> {
        let (gate, name) = (options.open()?, &self.name);
        let upstream = gate.settings().upstreams.get(name).cloned();
        let upstream = upstream.with_context(|| {
            format!("the settings have no [upstreams.{name}]; make it with `oncegate mcp add`")
        })?;
        ensure!(
            upstream.url.is_some(),
            "`{name}` is a command, and only a server with a URL has a sign-in"
        );
        ensure!(
            upstream.login != settings::Login::ClientCredentials,
            "`{name}` has client credentials, so the gate gets its own tokens"
        );
        ensure!(
            self.user.is_none() || upstream.login == settings::Login::EachUser,
            "all users share the login of `{name}`; for --user, set login = \"each_user\""
        );
        Ok(Account::new(name, upstream, Some(&gate), &self.user.clone().unwrap_or_else(account)))
    }
}

pub(super) fn run(options: &GlobalOptions, login: &Login, out: Output) -> Result<Status> {
    block_on(sign_in(&login.whose.account(options)?, login.port))?;
    let name = &login.whose.name;
    out.show(&json!({"upstream": name, "signed_in": true}), || vec![format!("signed in to {name}")])
}

pub(super) fn logout(options: &GlobalOptions, whose: &Whose, out: Output) -> Result<Status> {
    let account = whose.account(options)?;
    block_on(async { Ok(account.sign_out().await?) })?;
    let name = &whose.name;
    out.show(&json!({"upstream": name, "signed_in": false}), || {
        vec![format!("forgot the sign-in to {name}")]
    })
}

pub(super) async fn sign_in(account: &Account, port: Option<u16>) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port.unwrap_or(0)))
        .await
        .context("cannot listen for the browser")?;
    let page =
        account.begin_sign_in(&format!("http://{}/callback", listener.local_addr()?)).await?;
    note(&format!("sign in at {page}"));
    open(&page);
    let finished = async {
        while !answer(account, listener.accept().await?.0).await? {}
        Ok(())
    };
    timeout(PERSON_WAIT, finished).await.context("nobody signed in within ten minutes")?
}

/// Says whether this request finished the sign-in.
async fn answer(account: &Account, mut stream: TcpStream) -> Result<bool> {
    let mut head = BufReader::new((&mut stream).take(64 << 10)).lines();
    let request = async {
        let first = head.next_line().await.ok()??;
        while !head.next_line().await.ok()??.is_empty() {}
        Some(first.strip_prefix("GET /callback?")?.split(' ').next()?.to_owned())
    };
    let query = timeout(REQUEST_WAIT, request).await.ok().flatten().unwrap_or_default();
    let finished = account.finish_sign_in(&query).await;
    let (status, text) = match finished {
        Ok(true) => ("200 OK", "You are signed in, and can close this page."),
        Ok(false) => ("404 Not Found", "This is not the sign-in that is under way."),
        Err(_) => ("400 Bad Request", "The sign-in failed. The terminal says why."),
    };
    let length = text.len();
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{text}"
    );
    _ = stream.write_all(response.as_bytes()).await;
    Ok(finished?)
}

/// The address has been printed, so a missing browser is no failure.
fn open(page: &str) {
    let usual = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ => "xdg-open",
    };
    if let Some(browser) =
        std::env::var_os("BROWSER").or(std::io::stderr().is_terminal().then(|| usual.into()))
    {
        _ = Command::new(browser)
            .arg(page)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
