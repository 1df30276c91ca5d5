//! The policies that are inside the binary.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oncegate_executor::real_text;

use crate::output::note;

const CODING_AGENT: &str = "\
# Your own additions to the preset, which improves with each release of Oncegate.
# Tables are merged with its own, lists are added to its lists, and other values replace its values.
preset = \"coding-agent\"
";
const NOTICE: &str = "\n[approval]\ndesktop_notice = true\n";

/// Its text for the gate in `gate`. The folder `root` is open in every conversation.
pub(crate) fn coding_agent(root: Option<&Path>, gate: &Path) -> Result<String> {
    let gate = real_text(&std::path::absolute(gate)?)?;
    let mut text = format!("{CODING_AGENT}\n[types.file]\nnone_of = [{}]\n", closed_folder(&gate));
    let Some(root) = root else { return Ok(text) };
    let root = real_text(&std::path::absolute(root)?)?;
    ensure!(
        !Path::new(&root).starts_with(&gate),
        "the project cannot be inside the gate's directory, which is closed to the agent"
    );
    let open = format!("ask_unless_under = [{}]\n", quoted(&root));
    text.push_str(&format!("{open}\n[types.written_file]\n{open}"));
    Ok(text)
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// In quotes, unless a shell takes it as it stands.
pub(crate) fn shell_word(word: &str) -> String {
    match !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-./:=_".contains(c))
    {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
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
        "to change the policy, edit it and run: oncegate --dir {} policy push {} --activate",
        shell_word(&dir.to_string_lossy()),
        shell_word(&copy.to_string_lossy())
    ));

    Ok(())
}
