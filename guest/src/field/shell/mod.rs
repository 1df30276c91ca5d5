//! A command line, judged by its words. What is not understood needs a person.

mod folders;
mod here_document;
mod line;
mod slots;
mod usage;

use serde::{Deserialize, Serialize};

pub use folders::possible_paths;
pub use line::{Command, Joint, commands};

use super::{Field, Kind, paths, windows};
use crate::{Refusal, Value};
use usage::{Reading, Usage, check_literal, is_among};

const WRAPPERS_MAX: usize = 4;

/// The options of a shell field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shell {
    /// The field beside it that holds the folder in which the line starts.
    pub cwd_field: Option<String>,
    /// The type that each path in a command is held to.
    pub paths: Option<Box<Field>>,
    /// The type that takes its place, unless the command is known only to read.
    pub written_paths: Option<Box<Field>>,
    passing: Vec<Entry>,
    refused: Vec<String>,
}

/// What a command that passes may do to its paths.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    /// They are held to [`Shell::paths`].
    Reads,
    /// They are held to [`Shell::written_paths`].
    MayWrite,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    /// As it is written, since a call needs only the few that name its programs.
    usage: String,
    access: Access,
}

/// Why a line is refused.
pub(super) enum Objection<'s> {
    /// This entry of `none_of` matches.
    Command(&'s str),
    Path(Refusal),
}

/// Why one command does not pass.
enum Doubt<'s> {
    Unlisted,
    /// A path needs a person, in these words.
    Path(String),
    Refused(Objection<'s>),
}

impl Shell {
    /// Adds an entry for commands that pass. Set [`Shell::paths`] first.
    pub fn pass(&mut self, entry: &str, access: Access) -> Result<(), String> {
        if Usage::parse(entry)?.names_paths() && self.paths.is_none() {
            return Err("this takes a path, so the field needs `paths`".into());
        }
        let usage = Vec::from_iter(entry.split_whitespace()).join(" ");
        self.passing.push(Entry { usage, access });
        Ok(())
    }

    /// Adds an entry of `none_of`.
    pub fn refuse(&mut self, entry: &str) -> Result<(), String> {
        entry.split_whitespace().next().ok_or("this names no program")?;
        entry.split_whitespace().try_for_each(check_literal)?;
        self.refused.push(entry.into());
        Ok(())
    }

    /// Each reason for which the line needs a person, to complete "`field` ...". `cwd` is the value
    /// of [`Shell::cwd_field`], and `reason` the policy's own for a command that it does not list.
    pub(super) fn asks(
        &self,
        line: &str,
        cwd: Option<&str>,
        reason: Option<&str>,
    ) -> Result<Vec<String>, Objection<'_>> {
        let Some(commands) = commands(line) else {
            return Ok(vec!["uses more of the shell than plain commands, pipes and chains".into()]);
        };
        let base = match self.paths.as_ref().map(|paths| &paths.kind) {
            Some(Kind::Path { base, .. }) if self.cwd_field.is_none() => base.as_deref(),
            _ => None,
        };
        let folders = folders::folders(&commands, cwd.or(base));
        // PowerShell and cmd have other quotes and separators than this grammar knows.
        let is_for_windows = match cwd.or(base) {
            Some(start) => windows::has_drive(start),
            None => self.paths.as_ref().is_some_and(|paths| paths.takes_drives()),
        };
        let mut asks = Vec::new();
        if is_for_windows {
            asks.push("is for a shell on Windows, whose lines the gate does not read".into());
        } else if folders.is_none() {
            asks.push("moves to a folder that is not known".into());
        }
        for (index, command) in commands.iter().enumerate() {
            let folders = folders.iter().flatten().nth(index).map_or(&[][..], Vec::as_slice);
            let why = match (self.doubt_about(&command.words, folders, 0), reason) {
                (None, _) => continue,
                (Some(Doubt::Refused(objection)), _) => return Err(objection),
                (Some(Doubt::Path(words)), _) => format!("and {words}"),
                (Some(Doubt::Unlisted), Some(words)) => format!("and {words}"),
                (Some(Doubt::Unlisted), None) => "which does not pass without a person".into(),
            };
            let position = match commands.len() {
                1 => String::new(),
                count => format!(" (command {} of {count})", index + 1),
            };
            asks.push(format!("runs `{}`{position}, {why}", start_of(command)));
        }
        Ok(asks)
    }

    fn doubt_about(&self, words: &[String], folders: &[String], depth: usize) -> Option<Doubt<'_>> {
        if let Some(entry) = self.refused.iter().find(|entry| rules_out(entry, words)) {
            return Some(Doubt::Refused(Objection::Command(entry)));
        }
        let program = words.first().map_or("", String::as_str);
        // A wrapper such as `command` could move the shell itself.
        let is_followed = depth == 0 || depth <= WRAPPERS_MAX && program != "cd";
        let entries = (self.passing.iter().filter(|_| is_followed))
            .filter(|entry| is_among(entry.usage.split(' ').next().unwrap_or_default(), program));
        let mut first = None;
        for entry in entries {
            let Some(reading) = Usage::parse(&entry.usage).ok().and_then(|usage| usage.read(words))
            else {
                continue;
            };
            let doubt = self
                .doubt_about_paths(&reading, entry.access, folders)
                .or_else(|| self.doubt_about(reading.wrapped?, folders, depth + 1));
            first.get_or_insert(doubt?);
        }
        first.or(Some(Doubt::Unlisted))
    }

    fn doubt_about_paths(
        &self,
        reading: &Reading<'_>,
        access: Access,
        folders: &[String],
    ) -> Option<Doubt<'static>> {
        let paths = self.paths.as_deref()?;
        let written = self.written_paths.as_deref().filter(|_| access == Access::MayWrite);
        let mut doubts = doubts_about(written.unwrap_or(paths), &reading.paths, folders);
        if !reading.names.is_empty() {
            // The name of a closed file gives nothing away.
            let mut listed = paths.clone();
            listed.none_of.clear();
            doubts.extend(doubts_about(&listed, &reading.names, folders));
        }
        doubts.into_iter().min_by_key(|doubt| !matches!(doubt, Doubt::Refused(_)))
    }
}

/// Holds each word against a path's type, in each folder in which the command may run.
fn doubts_about(field: &Field, words: &[String], folders: &[String]) -> Vec<Doubt<'static>> {
    let bases = match folders {
        [] => vec![None],
        _ => folders.iter().map(|folder| Some(folder.as_str())).collect(),
    };
    let mut doubts = Vec::new();
    for word in words {
        for base in &bases {
            // With no folder, `C:/a` may as well be relative.
            let path = paths::resolve(word, *base)
                .ok()
                .filter(|_| base.is_some() || word.starts_with('/'));
            doubts.extend(
                match path.map(|path| field.judge("path", &Value::String(path.into()))) {
                    Some(Ok(ask)) => {
                        ask.map(|why| Doubt::Path(why.replace("`path`", &format!("`{word:.80}`"))))
                    }
                    Some(Err(refusal)) => Some(Doubt::Refused(Objection::Path(refusal))),
                    None => Some(Doubt::Path(
                        "the gate cannot tell where one of its paths leads".into(),
                    )),
                },
            );
        }
    }
    doubts
}

/// Enough of a command for a person to find it in the line.
fn start_of(command: &Command) -> String {
    let words = command.words.join(" ");
    let start = format!("{:.80}", words.split(['\n', '`']).next().unwrap_or_default());
    if start == words { words } else { start + "…" }
}

/// Whether the command runs the entry's program, from any folder, with each of its other words.
fn rules_out(entry: &str, words: &[String]) -> bool {
    let (mut wanted, Some((program, arguments))) = (entry.split_whitespace(), words.split_first())
    else {
        return false;
    };
    let name = program.rsplit('/').next().unwrap_or_default();
    wanted.next().is_some_and(|names| is_among(names, name) || is_among(names, program))
        && wanted.all(|names| arguments.iter().any(|word| is_among(names, word)))
}
