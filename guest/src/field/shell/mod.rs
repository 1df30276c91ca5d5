//! A command line, judged by its words. What is not understood needs a person.

mod folders;
mod line;
mod slots;
mod usage;

use serde::{Deserialize, Serialize};

pub use folders::possible_paths;
pub use line::{Command, Joint, commands};

use super::{Field, Kind, paths, windows};
use crate::Refusal;
use usage::{Usage, check_literal, is_among};

const WRAPPERS_MAX: usize = 4;

/// The options of a shell field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shell {
    /// The field beside it that holds the folder in which the line starts.
    pub cwd_field: Option<String>,
    /// The type that each path in a command is held to.
    pub paths: Option<Box<Field>>,
    /// As they are written, since a call needs only the few that name its programs.
    passing: Vec<String>,
    refused: Vec<String>,
}

/// Why a line does not pass.
pub(super) enum Doubt<'s> {
    /// Completes "`field` ...".
    Asks(&'static str),
    RefusedBy(&'s str),
    RefusedPath(Refusal),
}

/// Holds one absolute path against a field, and says whether it passes without a person.
pub(super) type PathJudge = fn(&Field, String) -> Result<bool, Refusal>;

impl Shell {
    /// Adds an entry of `ask_unless`. Set [`Shell::paths`] first.
    pub fn pass(&mut self, entry: &str) -> Result<(), String> {
        if Usage::parse(entry)?.names_paths() && self.paths.is_none() {
            return Err("this takes a path, so the field needs `paths`".into());
        }
        self.passing.push(Vec::from_iter(entry.split_whitespace()).join(" "));
        Ok(())
    }

    /// Adds an entry of `none_of`.
    pub fn refuse(&mut self, entry: &str) -> Result<(), String> {
        entry.split_whitespace().next().ok_or("this names no program")?;
        entry.split_whitespace().try_for_each(check_literal)?;
        self.refused.push(entry.into());
        Ok(())
    }

    /// `cwd` is the value of [`Shell::cwd_field`].
    pub(super) fn doubt(
        &self,
        line: &str,
        cwd: Option<&str>,
        judge: PathJudge,
    ) -> Option<Doubt<'_>> {
        let Some(commands) = commands(line) else {
            return Some(Doubt::Asks(
                "uses more of the shell than plain commands, pipes and chains",
            ));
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
        let mut worst = if is_for_windows {
            Some(Doubt::Asks("is for a shell on Windows, whose lines the gate does not read"))
        } else {
            folders.is_none().then_some(Doubt::Asks("moves to a folder that is not known"))
        };
        for (index, command) in commands.iter().enumerate() {
            let folders = folders.iter().flatten().nth(index).map_or(&[][..], Vec::as_slice);
            match self.doubt_about(&command.words, folders, judge, 0) {
                Some(asks @ Doubt::Asks(_)) => worst = worst.or(Some(asks)),
                Some(refusal) => return Some(refusal),
                None => {}
            }
        }
        worst
    }

    fn doubt_about(
        &self,
        words: &[String],
        folders: &[String],
        judge: PathJudge,
        depth: usize,
    ) -> Option<Doubt<'_>> {
        if let Some(entry) = self.refused.iter().find(|entry| rules_out(entry, words)) {
            return Some(Doubt::RefusedBy(entry));
        }
        let program = words.first().map_or("", String::as_str);
        // A wrapper such as `command` could move the shell itself.
        let is_followed = depth == 0 || depth <= WRAPPERS_MAX && program != "cd";
        let entries = (self.passing.iter().filter(|_| is_followed))
            .filter(|entry| is_among(entry.split(' ').next().unwrap_or_default(), program));
        let mut first = None;
        for reading in entries.filter_map(|entry| Usage::parse(entry).ok()?.read(words)) {
            let doubt = self.doubt_about_paths(&reading.paths, folders, judge);
            let inner = || self.doubt_about(reading.wrapped?, folders, judge, depth + 1);
            first.get_or_insert(doubt.or_else(inner)?);
        }
        first
            .or(Some(Doubt::Asks("has a command or an option that does not pass without a person")))
    }

    fn doubt_about_paths(
        &self,
        words: &[String],
        folders: &[String],
        judge: PathJudge,
    ) -> Option<Doubt<'_>> {
        let (field, mut doubt) = (self.paths.as_deref()?, None);
        let bases = match folders {
            [] => vec![None],
            _ => folders.iter().map(|folder| Some(folder.as_str())).collect(),
        };
        for word in words {
            for base in &bases {
                // With no folder, `C:/a` may as well be relative.
                let path = paths::resolve(word, *base)
                    .ok()
                    .filter(|_| base.is_some() || word.starts_with('/'));
                match path.map(|path| judge(field, path)) {
                    Some(Ok(true)) => {}
                    Some(Err(refusal)) => return Some(Doubt::RefusedPath(refusal)),
                    Some(Ok(false)) | None => {
                        doubt = Some(Doubt::Asks("names a path that needs a person"))
                    }
                }
            }
        }
        doubt
    }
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
