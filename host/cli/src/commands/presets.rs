//! The policies that are inside the binary.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::files::real_path;
use crate::output::note;

const CODING_AGENT: &str = include_str!("../../assets/coding-agent/policy.toml");
const NOTICE: &str = "\n[approval]\ndesktop_notice = true\n";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Preset {
    /// For `oncegate hook`: reading and editing inside the project pass, and the rest asks
    CodingAgent,
}

impl Preset {
    /// Its text, for the project in `root` and the gate in `gate`.
    pub(super) fn fill(self, root: Option<&Path>, gate: &Path) -> Result<String> {
        let Self::CodingAgent = self;
        let root = root.unwrap_or(Path::new("."));
        ensure!(root.is_dir(), "the project's folder {} does not exist", root.display());
        let [root, gate] = [root, gate].map(|path| real_path(&std::path::absolute(path)?));
        let (root, gate) = (root?, gate?);
        ensure!(
            !Path::new(&root).starts_with(&gate),
            "the project cannot be inside the gate's directory, which is closed to the agent"
        );
        let gate = closed_folder(&gate);
        let parts =
            CODING_AGENT.split("\"/project\"").map(|part| part.replace("\"/gate/\"", &gate));
        Ok(Vec::from_iter(parts).join(&quoted(&root)))
    }
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The entry of a `none_of` for this folder and all below it.
pub(crate) fn closed_folder(folder: &str) -> String {
    let literal = |c: char| if "[]{}*?".contains(c) { format!("[{c}]") } else { c.into() };
    quoted(&format!("{}/", String::from_iter(folder.chars().map(literal))))
}

/// Leaves the policy where its user can change it, and turns the desktop notice on.
pub(crate) fn furnish(dir: &Path, policy: &str) -> Result<()> {
    let (copy, settings) = (dir.join("policy.toml"), dir.join("oncegate.toml"));
    // Git and most search tools then leave the keys alone.
    for (file, text) in [(&copy, policy), (&dir.join(".gitignore"), "*\n")] {
        if !file.exists() {
            std::fs::write(file, text)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    if cfg!(unix) && !std::fs::read_to_string(&settings)?.contains("approval") {
        std::fs::File::options().append(true).open(settings)?.write_all(NOTICE.as_bytes())?;
    }
    note(&format!(
        "to change the policy, edit {} and run `oncegate policy push --activate` on it",
        copy.display()
    ));

    Ok(())
}
