//! The files whose text a Git command shows. Git itself is asked, for their names alone.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::Finder;
use super::options::{COUNT, Words, is_among};
use crate::paths::without_dots;
use crate::project::working_tree;

/// Options with a value that choose which changes are shown.
const CHOOSING: &str = "-G -S -n --after --author --before --diff-filter --grep --max-count \
    --since --skip --until";
/// Those without one. Any other option is taken to change only how they are shown.
const CHOOSING_FLAGS: &str = "-i -u --all --branches --cached --first-parent --follow \
    --include-untracked --merge-base --merges --no-index --no-merges --no-walk --remotes --reverse \
    --staged --tags --topo-order --untracked";
const GREP_VALUED: &str = "-A -B -C -e -f -m";
/// With these a file's text is shown, or can be guessed at.
const SHOWING_TEXT: &str =
    "-G -L -S -U -W -c -p -u --cc --check --color-words --patch --unified --word-diff";
const HIDING_TEXT: &str = "-s --compact-summary --name-only --name-status --no-patch --numstat --quiet \
    --raw --shortstat --stat --summary";
/// No program that a repository's settings name is run for a list of names.
const NAMES_ONLY: [&str; 5] =
    ["--name-status", "-z", "--no-ext-diff", "--no-textconv", "--no-color"];

#[derive(Clone)]
pub(crate) struct Command {
    cwd: PathBuf,
    /// The subcommand with its options, changed so that it prints names.
    arguments: Vec<String>,
    revisions: Vec<String>,
    /// With their `--`.
    paths: Vec<String>,
}

impl Command {
    /// `words` start with the subcommand. It is `None` for one that shows no file's text unnamed.
    pub(super) fn showing_files(words: &[String], cwd: &Path) -> Option<Self> {
        let (subcommand, words) = match words {
            [stash, show, rest @ ..] if stash == "stash" && show == "show" => ("stash show", rest),
            [subcommand, rest @ ..] => (subcommand.as_str(), rest),
            [] => return None,
        };
        let is_grep = subcommand == "grep";
        let valued = if is_grep { GREP_VALUED.into() } else { format!("{CHOOSING} --date") };
        let mut words = Words::read(words, &valued);
        let shows_text = match subcommand {
            "diff" | "show" => words.has(SHOWING_TEXT) || !words.has(HIDING_TEXT),
            "log" | "reflog" | "stash show" => words.has(SHOWING_TEXT),
            _ => is_grep,
        };
        // Whatever the options, `git show` prints a file that is named by its hash.
        if !shows_text && subcommand != "show" {
            return None;
        }
        let mut arguments = Vec::from_iter(subcommand.split(' ').map(String::from));
        if is_grep {
            words.drop_pattern();
            let kept = ["--cached", "--no-index", "--untracked"]
                .into_iter()
                .filter(|name| words.has(name));
            arguments.extend(
                ["-l", "-z", "--full-name", "--no-color", "-e", ""]
                    .into_iter()
                    .chain(kept)
                    .map(Into::into),
            );
        } else if shows_text {
            arguments
                .extend(words.options.iter().filter_map(|(name, value)| choosing(name, value)));
            arguments.retain(|word| word != "-u" || subcommand == "stash show");
            arguments
                .extend(NAMES_ONLY.iter().chain(&["--no-relative"]).map(|word| word.to_string()));
            let has_commits = matches!(subcommand, "log" | "reflog" | "show");
            arguments.extend(
                ["--format=", "--no-show-signature"]
                    .map(Into::into)
                    .into_iter()
                    .filter(|_| has_commits),
            );
        } else {
            arguments.clear();
        }
        let mut revisions = Vec::from_iter(words.operands.iter().map(|word| word.to_string()));
        let paths = words.separator.map(|at| [vec!["--".into()], revisions.split_off(at)].concat());
        // The policy has judged the name in `HEAD:a.rs`, and its text would pass for a list of names.
        if subcommand == "show" && revisions.iter().any(|word| word.contains(':')) {
            revisions.retain(|word| !word.contains(':'));
            arguments.retain(|_| !revisions.is_empty());
        }
        Some(Self {
            cwd: without_dots(cwd),
            arguments,
            revisions,
            paths: paths.unwrap_or_default(),
        })
    }

    pub(super) fn look(&self, finder: &mut Finder<'_>) -> Result<()> {
        if !self.cwd.is_dir() {
            return Ok(());
        }
        let revisions = self.revisions.iter().flat_map(|word| word.split(".."));
        for revision in revisions.filter(|word| !word.is_empty() && !word.contains(':')) {
            let arguments = ["cat-file".into(), "-t".into(), revision.into()];
            self.run(&arguments, finder.deadline, |kind| {
                let is_nameless = ["blob", "tree"].contains(&kind.trim());
                ensure!(!is_nameless, "`{revision:.64}` does not say which file it is");
                Ok(())
            })?;
        }
        if self.arguments.is_empty() {
            return Ok(());
        }
        let root = working_tree(&self.cwd).unwrap_or(&self.cwd);
        let arguments = [&self.arguments[..], &self.revisions, &self.paths].concat();
        self.run(&arguments, finder.deadline, |name| {
            let name = name.trim_start_matches('\n');
            // `git grep` puts the revision before each name.
            let in_revision = self.revisions.iter().find_map(|revision| {
                let rest = name.strip_prefix(revision.as_str())?.strip_prefix([':', '/'])?;
                name.contains(':')
                    .then(|| Path::new(revision.split_once(':').unwrap_or_default().1).join(rest))
            });
            finder.see(without_dots(&root.join(in_revision.unwrap_or_else(|| name.into()))))
        })
    }

    /// Hands each field of Git's output to `take`. If Git fails, so would the agent's own command.
    fn run(
        &self,
        arguments: &[String],
        deadline: Instant,
        mut take: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut git = std::process::Command::new("git");
        git.args(["--no-pager", "-c", "core.fsmonitor=false", "-c", "diff.autoRefreshIndex=false"]);
        git.args(arguments).current_dir(&self.cwd).env("GIT_OPTIONAL_LOCKS", "0");
        git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut git = git.spawn().context("Git does not start")?;
        let output = BufReader::new(git.stdout.take().context("Git has no output")?);
        let (sender, fields) = mpsc::sync_channel(256);
        std::thread::spawn(move || {
            output.split(0).map_while(Result::ok).try_for_each(|field| sender.send(field))
        });
        let mut take_all = || loop {
            match fields.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(field) => take(&String::from_utf8_lossy(&field))?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => bail!("Git takes too long to name the files"),
            }
        };
        let taken = take_all();
        _ = git.kill();
        _ = git.wait();
        taken
    }
}

/// The option in one word, if it is one that chooses changes.
fn choosing(name: &str, value: &str) -> Option<String> {
    if name == COUNT {
        Some(format!("-{value}"))
    } else if !is_among(CHOOSING, name) {
        is_among(CHOOSING_FLAGS, name).then(|| name.into())
    } else if name.starts_with("--") {
        Some(format!("{name}={value}"))
    } else {
        // With no value it would take the next word.
        (!value.is_empty()).then(|| format!("{name}{value}"))
    }
}
