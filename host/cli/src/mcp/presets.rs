//! The policies for well-known servers that are inside the binary.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use oncegate_executor::real_text;

use crate::commands::presets::{closed_folder, quoted};

const LAST_CLOSED: &str = "  \"**/.git/**\",\n";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Preset {
    Filesystem,
    Git,
    Fetch,
    /// Draft every tool
    #[default]
    None,
}

impl Preset {
    /// The one for the server that this word of a command names.
    fn named_by(word: &str) -> Option<Self> {
        word.replace('_', "-").split(|c: char| !c.is_alphanumeric() && c != '-').find_map(|part| {
            match part {
                "server-filesystem" | "mcp-server-filesystem" => Some(Self::Filesystem),
                "mcp-server-git" => Some(Self::Git),
                "mcp-server-fetch" => Some(Self::Fetch),
                _ => None,
            }
        })
    }

    pub(super) fn of(command: &[String]) -> Self {
        command.iter().find_map(|word| Self::named_by(word)).unwrap_or(Self::None)
    }

    /// Whether what `command` gives its server depends on the folder in which it starts.
    pub(super) fn is_rooted_in_cwd(self, command: &[String]) -> bool {
        let server = command.iter().position(|word| Self::named_by(word).is_some()).unwrap_or(0);
        let words = command.iter().skip(server + 1).map(|word| without_option(word));
        let folders = Vec::from_iter(words.filter(|word| !word.starts_with('-')).map(Path::new));
        let is_relative = |folder: &&Path| folder.is_relative() && !folder.starts_with("~");
        matches!(self, Self::Filesystem | Self::Git)
            && (folders.is_empty() || folders.iter().any(is_relative))
    }

    /// Its text for the server `name`, which `command` starts in `cwd`.
    pub(crate) fn fill(
        self,
        name: &str,
        command: &[String],
        cwd: &Path,
        gate: &Path,
    ) -> Result<String> {
        let text = match self {
            Self::Filesystem => include_str!("../../assets/filesystem/policy.toml"),
            Self::Git => include_str!("../../assets/git/policy.toml"),
            Self::Fetch => return Ok(include_str!("../../assets/fetch/policy.toml").into()),
            Self::None => return Ok(String::new()),
        };
        let mut text = text.lines().skip(1).fold(String::new(), |text, line| text + line + "\n");
        // Two servers of one kind have different folders.
        let preset: toml::Table = text.parse()?;
        for kind in preset
            .get("types")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flat_map(toml::Table::keys)
        {
            text = text.replace(&format!("[types.{kind}]"), &format!("[types.{name}_{kind}]"));
            text = text.replace(&quoted(kind), &quoted(&format!("{name}_{kind}")));
        }
        let gate = real_text(&std::path::absolute(gate)?)?;
        let roots = roots(command, cwd)?;
        let is_in_gate = roots.iter().any(|root| Path::new(root).starts_with(&gate));
        ensure!(
            !is_in_gate,
            "the server's folder cannot be inside the gate's directory, which is closed to the agent"
        );
        let all = Vec::from_iter(roots.iter().map(|root| quoted(root))).join(", ");
        let first = roots.first().map(|root| quoted(root)).unwrap_or_default();
        let parts = text.split("[\"/project\"]").map(|part| part.replace("\"/project\"", &first));
        text = Vec::from_iter(parts).join(&format!("[{all}]"));
        if roots.iter().any(|root| Path::new(&gate).starts_with(root)) {
            text =
                text.replace(LAST_CLOSED, &format!("{LAST_CLOSED}  {},\n", closed_folder(&gate)));
        }
        Ok(text)
    }
}

fn without_option(word: &str) -> &str {
    word.strip_prefix("--repository=").unwrap_or(word)
}

/// The folders that the command gives its server, or else the one in which it starts.
fn roots(command: &[String], cwd: &Path) -> Result<Vec<String>> {
    let server = command
        .iter()
        .rposition(|word| Preset::named_by(word).is_some() && !cwd.join(word).is_dir())
        .unwrap_or(0);
    let mut folders = Vec::new();
    for word in command.iter().skip(server + 1) {
        let word = without_option(word);
        let in_home = Path::new(word).strip_prefix("~").ok().zip(dirs::home_dir());
        let folder = in_home.map_or(cwd.join(word), |(rest, home)| home.join(rest));
        folders.extend(folder.is_dir().then_some(folder));
    }
    if folders.is_empty() {
        folders.push(PathBuf::from(cwd));
    }
    folders.iter().map(|folder| Ok(real_text(folder)?)).collect()
}
