//! Where each command of a line may run. A `cd` can fail or be skipped, so there may be several places.

use super::line::{Command, Joint, commands};
use crate::field::paths;

const FOLDERS_MAX: usize = 8;

/// For each command, the folders that it may run in. There are none if `start` is not known.
pub(super) fn folders(commands: &[Command], start: Option<&str>) -> Option<Vec<Vec<String>>> {
    let mut all = Vec::from_iter(start.map(String::from));
    let (mut current, mut before, mut each) = (all.clone(), Joint::Next, Vec::new());
    for command in commands {
        each.push(current.clone());
        match command.words.as_slice() {
            // `-`, `-P` and `+1` name no folder.
            [cd, to] if cd == "cd" && !to.starts_with(['-', '+']) => {
                let moved = current.iter().map(|from| paths::resolve(to, Some(from)).ok());
                let moved = moved.collect::<Option<Vec<_>>>()?;
                all.extend(moved.iter().cloned());
                all.sort();
                all.dedup();
                let surely_runs = matches!(before, Joint::Next | Joint::IfDone);
                current =
                    if surely_runs && command.then == Joint::IfDone { moved } else { all.clone() };
            }
            [program, ..] if ["cd", "chdir", "pushd", "popd"].contains(&program.as_str()) => {
                return None;
            }
            _ if matches!(command.then, Joint::Next | Joint::IfFailed) => current.clone_from(&all),
            _ => {}
        }
        if all.len() > FOLDERS_MAX {
            return None;
        }
        before = command.then;
    }
    Some(each)
}

/// Each path that a word of `line` could name when it starts in `folder`, with its `..` left in. A
/// policy sees only text, so whoever runs the line looks among these for symbolic links.
pub fn possible_paths(line: &str, folder: &str) -> Vec<String> {
    let commands = commands(line).unwrap_or_default();
    let mut found = Vec::new();
    for (command, folders) in
        commands.iter().zip(folders(&commands, Some(folder)).unwrap_or_default())
    {
        for word in command.words.iter().skip(1) {
            let value = word.split_once('=').map(|(_, value)| value);
            for name in [Some(word.as_str()), value].into_iter().flatten() {
                match name.starts_with('/') {
                    true => found.push(name.to_owned()),
                    false => found.extend(folders.iter().map(|folder| format!("{folder}/{name}"))),
                }
            }
        }
    }
    found
}
