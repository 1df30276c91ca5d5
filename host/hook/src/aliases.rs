//! Other names of a project's files. If `.claude` is a link to `config`, then a write to
//! `config/settings.json` is one to `.claude/settings.json`, and the policy must hear of both.

use std::path::{Path, PathBuf};

use oncegate_executor::real_path;
use walkdir::WalkDir;

/// These are searched for links, and beside them each hidden name.
const SETTINGS: &str = ".agents .claude .codex .copilot .cursor .gemini .git/hooks .githooks \
    .github .husky .opencode .vscode opencode.json opencode.jsonc";
/// Clients keep much in these, and load no setting from them.
const STORES: [&str; 5] = ["projects", "session-state", "sessions", "tmp", "worktrees"];
const ENTRIES_MAX: usize = 4096;

#[derive(Default)]
pub(crate) struct Aliases(Vec<Link>);

struct Link {
    name: PathBuf,
    target: PathBuf,
}

impl Aliases {
    /// The links among the settings in `folders` that lead to something inside one of `trees`.
    pub(crate) fn among(folders: &[PathBuf], trees: &[PathBuf]) -> Self {
        let mut names = Vec::new();
        for folder in folders {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let hidden =
                entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
            names.extend(hidden.map(|entry| entry.path()));
            for settings in SETTINGS.split_whitespace() {
                let walk = WalkDir::new(folder.join(settings)).max_depth(2).into_iter();
                let walk =
                    walk.filter_entry(|entry| STORES.iter().all(|name| entry.file_name() != *name));
                names.extend(walk.flatten().take(ENTRIES_MAX).map(walkdir::DirEntry::into_path));
            }
        }
        let is_inside =
            |path: &PathBuf| trees.iter().any(|tree| path.starts_with(tree) && path != tree);
        let links = names.into_iter().filter(|name| name.is_symlink()).filter_map(|name| {
            Some(Link { target: real_path(&name).ok().filter(is_inside)?, name })
        });
        Self(links.collect())
    }

    /// The other names of the file whose real path is `real`.
    pub(crate) fn of(&self, real: &Path) -> Vec<PathBuf> {
        let through = |link: &Link| {
            let rest = real.strip_prefix(&link.target).ok()?;
            Some(link.name.components().chain(rest.components()).collect())
        };
        self.0.iter().filter_map(through).collect()
    }
}
