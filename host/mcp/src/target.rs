//! The target of a server that nobody has named. It tells two servers apart, and shows no secret.

use std::collections::BTreeMap;
use std::path::Path;

use oncegate::settings::Upstream;
use oncegate_api::Connection;

/// Programs whose first operand says more than their own name does.
const LAUNCHERS: [&str; 8] = ["npx", "bunx", "uvx", "node", "bun", "python", "python3", "ruby"];
/// Options of theirs that take no value, or take that operand.
const PLAIN_OPTIONS: [&str; 3] = ["-y", "--yes", "-m"];
/// Variables that start so differ between two starts of one server, or never reach it.
const INCIDENTAL: [&str; 9] =
    ["ONCEGATE_", "OLDPWD", "PWD", "SHLVL", "SSH_", "TERM", "TMUX", "WINDOWID", "XDG_SESSION_"];

/// A program's name or a URL's host, and a keyed hash of all that says which server it is. For a
/// command that includes its folder and its environment, which is often all that tells a test
/// account from a live one.
pub fn default_target(gate: &Connection, upstream: &Upstream) -> String {
    let (name, whole) = match &upstream.url {
        Some(url) => (host(url.reveal()), format!("{:?}", url.reveal())),
        None => {
            let folder = std::env::current_dir().ok();
            let whole = format!("{:?} {folder:?} {:?}", upstream.command, environment());
            (program(&upstream.command), whole)
        }
    };
    format!("{name:.48} #{:.12}", gate.fingerprint(&whole))
}

fn host(url: &str) -> String {
    let Ok(url) = url::Url::parse(url) else { return String::new() };
    url[url::Position::BeforeHost..url::Position::AfterPort].into()
}

fn program(command: &[String]) -> String {
    let file_name =
        |path: &String| Path::new(path).file_name().unwrap_or_default().display().to_string();
    let Some((program, arguments)) = command.split_first() else { return String::new() };
    let first = arguments.iter().find(|argument| !PLAIN_OPTIONS.contains(&argument.as_str()));
    // Any other argument may be a key, or a URL that holds one.
    let is_package = |word: &&String| !word.starts_with('-') && !word.contains([':', '=', '?']);
    match first.filter(is_package) {
        Some(package) if LAUNCHERS.contains(&file_name(program).as_str()) => file_name(package),
        _ => file_name(program),
    }
}

fn environment() -> BTreeMap<std::ffi::OsString, std::ffi::OsString> {
    let is_incidental =
        |name: &str| name == "_" || INCIDENTAL.iter().any(|start| name.starts_with(start));
    std::env::vars_os().filter(|(name, _)| !is_incidental(&name.to_string_lossy())).collect()
}
