//! The files that are shown in place of others, and the list that keeps Git inside from adding them.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::channel::CoverKind;
use crate::git::{Git, Repository, shelter};
use crate::place;

pub(super) struct StandIns {
    folder: PathBuf,
    numbers: HashMap<PathBuf, usize>,
    excluded: File,
    /// The text of each tracked one, by its path in its worktree.
    committed: HashMap<PathBuf, Vec<u8>>,
}

/// One of them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StandIn(PathBuf);

/// A file as the index has it.
struct Tracked {
    path: PathBuf,
    object: String,
    is_executable: bool,
}

impl StandIns {
    /// `shown` is the folder that the program sees as the gate's own.
    pub(super) fn new(shown: &Path) -> Result<Self> {
        let folder = shown.join("stand-ins");
        std::fs::create_dir_all(folder.join("folder"))?;
        File::create(folder.join("file"))?;
        let excluded = File::options().append(true).create(true).open(shown.join("exclude"))?;
        writeln!(&excluded, "*.set-aside\n*.set-aside-*")?;
        Ok(Self { folder, numbers: HashMap::new(), excluded, committed: HashMap::new() })
    }

    pub(super) fn count(&self) -> usize {
        self.numbers.len()
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.numbers.contains_key(path)
    }

    /// It starts out empty.
    pub(super) fn cover_for(&mut self, path: &Path) -> Result<CoverKind> {
        self.number_for(path).map(CoverKind::StandIn)
    }

    /// For the folder to which the settings at `path` have been moved.
    pub(super) fn shelter_for(&mut self, path: &Path) -> Result<CoverKind> {
        let number = self.number_for(path)?;
        let folder = self.folder.join(format!("{number}.d"));
        std::fs::create_dir(&folder)?;
        std::fs::hard_link(self.folder.join(number.to_string()), folder.join(shelter::NAME))?;
        Ok(CoverKind::Shelter(number))
    }

    pub(super) fn of(&self, path: &Path) -> Option<StandIn> {
        Some(StandIn(self.folder.join(self.numbers.get(path)?.to_string())))
    }

    pub(super) fn fill(&self, path: &Path, bytes: &[u8], is_executable: bool) -> Result<()> {
        self.of(path).map_or(Ok(()), |stand_in| stand_in.fill(bytes, is_executable))
    }

    pub(super) fn exclude(&mut self, in_tree: &Path) -> Result<()> {
        let mut line = String::from("/");
        for character in in_tree.to_string_lossy().chars() {
            line.extend(r"\*?[ ".contains(character).then_some('\\'));
            line.push(if character == '\n' { '?' } else { character });
        }
        self.exclude_patterns(line.as_bytes())
    }

    pub(super) fn exclude_patterns(&mut self, lines: &[u8]) -> Result<()> {
        Ok(self.excluded.write_all(&[lines, b"\n"].concat())?)
    }

    /// Gives each of `paths` that is tracked its committed text, so that Git sees no change in it.
    /// Returns those.
    pub(super) fn fill_tracked(
        &mut self,
        git: &Git,
        repository: &Repository,
        paths: &[&Path],
    ) -> Result<Vec<PathBuf>> {
        let tracked = tracked_among(git, repository, paths)?;
        if tracked.is_empty() {
            return Ok(Vec::new());
        }
        let names: String = tracked.iter().map(|file| format!("{}\n", file.object)).collect();
        let output =
            git.ask(Some(repository), &["cat-file", "--batch=%(objectsize)"], names.as_bytes())?;
        let mut rest = output.as_slice();
        for file in &tracked {
            let end = rest.iter().position(|byte| *byte == b'\n').unwrap_or_default();
            let size = rest.get(..end).and_then(|line| str::from_utf8(line).ok()?.parse().ok());
            rest = rest.get(end + 1..).unwrap_or_default();
            if let Some((bytes, after)) = size.and_then(|size| rest.split_at_checked(size)) {
                self.fill(&file.path, bytes, file.is_executable)?;
                self.committed
                    .insert(file.path.strip_prefix(&repository.tree)?.into(), bytes.into());
                rest = after.get(1..).unwrap_or_default();
            }
        }
        Ok(tracked.into_iter().map(|file| file.path).collect())
    }

    /// Whether Git is writing a tracked file's committed text to a new worktree. A cover would hide
    /// nothing there, and would keep the worktree from being removed.
    pub(super) fn is_checkout(&self, path: &Path) -> bool {
        let tree = path.ancestors().find(|folder| place::exists(&folder.join(".git")));
        let committed = tree.and_then(|tree| self.committed.get(path.strip_prefix(tree).ok()?));
        !self.has(path)
            && committed
                .is_some_and(|text| place::read(path).is_ok_and(|own| text.starts_with(&own)))
    }

    fn number_for(&mut self, path: &Path) -> Result<usize> {
        let next = self.numbers.len();
        let number = *self.numbers.entry(path.into()).or_insert(next);
        if number == next {
            File::create(self.folder.join(number.to_string()))?;
        }
        Ok(number)
    }
}

impl StandIn {
    pub(super) fn fill(&self, bytes: &[u8], is_executable: bool) -> Result<()> {
        place::overwrite(&self.0, bytes)?;
        let mode = if is_executable { 0o755 } else { 0o644 };
        Ok(std::fs::set_permissions(&self.0, Permissions::from_mode(mode))?)
    }
}

fn tracked_among(git: &Git, repository: &Repository, paths: &[&Path]) -> Result<Vec<Tracked>> {
    let mut words =
        vec!["-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-sz", "--"];
    words.extend(paths.iter().filter_map(|path| path.to_str()));
    let listing = git.ask(Some(repository), &words, b"")?;
    let read = |line: &str| {
        let (facts, name) = line.split_once('\t')?;
        let (mode, rest) = facts.split_once(' ')?;
        let object = rest.split(' ').next()?.into();
        let path = repository.tree.join(name);
        paths.contains(&path.as_path()).then_some(Tracked {
            path,
            object,
            is_executable: mode == "100755",
        })
    };
    Ok(String::from_utf8_lossy(&listing).split('\0').filter_map(read).collect())
}
