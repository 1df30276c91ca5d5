//! The files that a call would show without naming them, as `grep -r` and `git diff` do. A policy
//! sees only text, so the hook looks, and tells it of those that are closed.

mod git;
mod options;
mod remotes;
mod search;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oncegate_executor::{is_git_settings_with_credential, path_text};
use oncegate_guest::field::shell::{self, Joint};

use options::Words;
pub(crate) use search::Search;

/// Well within the hook's own deadline.
const LOOK_TIME: Duration = Duration::from_secs(4);
const NAMED_MAX: usize = 8;
const FOLDERS_MAX: usize = 16;

#[derive(Clone)]
pub(crate) enum Reach {
    Search(Search),
    Git(git::Command),
    /// Those of the repository around this folder.
    Remotes(PathBuf),
    /// A file that the call names, and that is closed only for what it holds.
    Named(PathBuf),
}

/// Collects the closed files among those that it is shown.
struct Finder<'f> {
    is_closed: &'f dyn Fn(&str) -> bool,
    found: BTreeSet<String>,
    deadline: Instant,
}

/// What the commands of `line` reach, in each folder that a `cd` may have led to.
pub(crate) fn of_line(line: &str, cwd: &Path) -> Vec<Reach> {
    let mut reaches = Vec::new();
    let mut everywhere = vec![cwd.to_path_buf()];
    let mut folders = everywhere.clone();
    let mut before = Joint::Next;
    for command in shell::commands(line).unwrap_or_default() {
        if let [cd, to] = command.words.as_slice()
            && cd == "cd"
        {
            folders = folders.iter().map(|folder| folder.join(to)).collect();
            everywhere.extend(folders.iter().cloned());
            everywhere.truncate(FOLDERS_MAX);
            if !matches!(before, Joint::Next | Joint::IfDone) || command.then != Joint::IfDone {
                folders.clone_from(&everywhere);
            }
        } else {
            let is_piped = before == Joint::Pipe;
            reaches
                .extend(folders.iter().flat_map(|cwd| of_command(&command.words, cwd, is_piped)));
            if matches!(command.then, Joint::Next | Joint::IfFailed) {
                folders.clone_from(&everywhere);
            }
        }
        before = command.then;
    }
    reaches
}

/// The program may stand behind a wrapper, such as `timeout 5`.
fn of_command(words: &[String], cwd: &Path, is_piped: bool) -> Vec<Reach> {
    if words.first().is_some_and(|program| ["echo", "which", "command"].contains(&&**program)) {
        return Vec::new();
    }
    let is_known = |word: &String| ["grep", "egrep", "fgrep", "rg", "git"].contains(&&**word);
    let command = words.iter().position(is_known).and_then(|at| words.get(at..)?.split_first());
    let Some((program, rest)) = command else { return Vec::new() };
    match program.as_str() {
        "git" => of_git(rest, cwd),
        "rg" => Vec::from_iter(Search::of_ripgrep(rest, cwd, is_piped).map(Reach::Search)),
        _ => Vec::from_iter(Search::of_grep(rest, cwd).map(Reach::Search)),
    }
}

/// `words` follow `git`.
fn of_git(words: &[String], cwd: &Path) -> Vec<Reach> {
    let showing = |words: &[String]| git::Command::showing_files(words, cwd).map(Reach::Git);
    match words {
        [option, folder, rest @ ..] if option == "-C" => of_git(rest, &cwd.join(folder)),
        [option, rest @ ..] if option.starts_with('-') => of_git(rest, cwd),
        // Once verbose, it shows the staged changes, and twice also the others.
        [status, rest @ ..] if status == "status" => {
            let times = Words::read(rest, "").values("-v --verbose").len();
            let diffs = [vec!["diff".into(), "--cached".into()], vec!["diff".into()]];
            diffs.iter().take(times).filter_map(|diff| showing(diff)).collect()
        }
        [remote, _, ..] if remote == "remote" => vec![Reach::Remotes(cwd.into())],
        _ => Vec::from_iter(showing(words)),
    }
}

/// The first few closed files, in words. Where the hook cannot tell, it says so instead.
pub(crate) fn closed_files(reaches: &[Reach], is_closed: &dyn Fn(&str) -> bool) -> Option<String> {
    let deadline = Instant::now() + LOOK_TIME;
    let mut finder = Finder { is_closed, found: BTreeSet::new(), deadline };
    for reach in reaches {
        let looked = match reach {
            Reach::Search(search) => search.look(&mut finder),
            Reach::Git(command) => command.look(&mut finder),
            Reach::Remotes(cwd) => remotes::look(cwd),
            Reach::Named(file) => finder.see(file.clone()),
        };
        if let (Err(cause), true) = (looked, finder.found.is_empty()) {
            return Some(format!("perhaps some, since {cause:#}"));
        }
    }
    (!finder.found.is_empty()).then(|| Vec::from_iter(finder.found).join(", "))
}

impl Finder<'_> {
    /// Fails once there is no use or no time for more.
    fn see(&mut self, file: PathBuf) -> Result<()> {
        let file = PathBuf::from_iter(file.components());
        let text = path_text(&file).unwrap_or_else(|_| file.to_string_lossy().into());
        if (self.is_closed)(&text) || is_git_settings_with_credential(&file) {
            self.found.insert(text);
        }
        ensure!(self.found.len() < NAMED_MAX, "there are many");
        self.check_time()
    }

    fn check_time(&self) -> Result<()> {
        ensure!(Instant::now() < self.deadline, "there are too many files to look through");
        Ok(())
    }
}
