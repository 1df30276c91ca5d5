//! Another program's settings, in JSON with comments or in TOML. A caller edits a plain value, and
//! only what it has changed is rewritten.

mod jsonc;
mod toml_file;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oncegate::Digest;
use oncegate_executor::real_text;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const BYTES_MAX: usize = 16 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct ClientFile {
    pub(crate) path: PathBuf,
    /// Empty if there is no such file.
    pub(crate) text: String,
    /// Always an object.
    pub(crate) value: Value,
    exists: bool,
}

/// A file before and after our changes. Adding a member can change the layout around it, which
/// removing it would not bring back.
#[derive(Deserialize, Serialize)]
struct Original {
    /// `None` if we made the file.
    before: Option<String>,
    after: String,
}

impl ClientFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut file = Self {
            path: path.into(),
            text: String::new(),
            value: json!({}),
            exists: path.exists(),
        };
        if file.exists {
            file.text = oncegate::read_text(path, BYTES_MAX, "a client's settings")?;
            if std::fs::read(path)?.starts_with(BYTE_ORDER_MARK.as_bytes()) {
                file.text.insert_str(0, BYTE_ORDER_MARK);
            }
        }
        let text = file.text.trim_start_matches(BYTE_ORDER_MARK);
        let value = if file.is_toml() { toml_file::parse(text) } else { jsonc::parse(text) };
        file.value = value.with_context(|| format!("cannot understand {}", path.display()))?;
        Ok(file)
    }

    pub(crate) fn is_toml(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "toml")
    }

    /// The text that the file would have with `value`.
    pub(crate) fn edited(&self, value: &Value) -> Result<String> {
        self.rewrite(&self.text, value)
    }

    /// Keeps the file's first text in the folder `originals`, so that saving its first value again
    /// brings back the very bytes, or removes a file that was not there.
    pub(crate) fn save(&self, value: &Value, originals: &Path) -> Result<()> {
        let kept = self.original_in(originals)?;
        let original =
            std::fs::read(&kept).ok().and_then(|json| serde_json::from_slice(&json).ok());
        // If others have changed only values since, starting from the first text loses nothing.
        let still_holds = |original: &Original| {
            self.rewrite(&original.after, &self.value).is_ok_and(|text| text == self.text)
        };
        let before = match original.filter(still_holds) {
            Some(original) => original.before,
            None => self.exists.then(|| self.text.clone()),
        };
        let after = self.rewrite(before.as_deref().unwrap_or_default(), value)?;
        if before.is_none() && *value == json!({}) {
            remove(&self.path)?;
            return remove(&kept);
        }
        if before.as_ref() == Some(&after) {
            replace(&self.path, &after)?;
            return remove(&kept);
        }
        let original = Original { before, after };
        oncegate::create_private_dir(originals)?;
        replace(&kept, &serde_json::to_string(&original)?)?;
        replace(&self.path, &original.after)
    }

    /// Removes what `save` has kept, which may hold the client's secrets.
    pub(crate) fn forget_original(&self, originals: &Path) -> Result<()> {
        remove(&self.original_in(originals)?)
    }

    fn original_in(&self, originals: &Path) -> Result<PathBuf> {
        let name = Digest::of(real_text(&std::path::absolute(&self.path)?)?).to_string();
        Ok(originals.join(format!("{name:.16}.original")))
    }

    fn rewrite(&self, text: &str, value: &Value) -> Result<String> {
        let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let edited =
            if self.is_toml() { toml_file::edit(text, value) } else { jsonc::edit(text, value) };
        Ok(format!("{mark}{}", edited?))
    }
}

fn remove(path: &Path) -> Result<()> {
    if path.exists() {
        std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// At once or not at all, and behind the link if the file is one.
pub(crate) fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        let path = PathBuf::from(real_text(&std::path::absolute(path)?)?);
        let folder = path.parent().unwrap_or(Path::new("/"));
        std::fs::create_dir_all(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(text.as_bytes())?;
        if let Ok(old) = path.metadata() {
            new.as_file().set_permissions(old.permissions())?;
        }
        Ok(new.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
