//! The part of a shell's grammar that means the same to bash, dash and zsh, and expands to nothing
//! else: commands of literal words, joined by operators. Any other line is not understood.

use super::here_document;

const WORDS_MAX: usize = 1024;
const BLANKS: [char; 2] = [' ', '\t'];
const JOINTS: [(&str, Joint); 5] = [
    ("&&", Joint::IfDone),
    ("||", Joint::IfFailed),
    ("|", Joint::Pipe),
    (";", Joint::Next),
    ("\n", Joint::Next),
];
const MERGES: [&str; 3] = ["2>&1", "1>&2", ">&2"];
const TO_NOWHERE: [&str; 8] = ["2>>", "2>", "1>", "&>", ">>", ">", "0<", "<"];
const RESERVED: &str = "! [[ ]] { } case coproc do done elif else end esac fi for foreach function \
    if in nocorrect repeat select then time until while";

/// One simple command.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Command {
    /// The program and its arguments, without their quotes.
    pub words: Vec<String>,
    /// What joins it to the next.
    pub then: Joint,
}

/// What stands between two commands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Joint {
    /// `&&`
    IfDone,
    /// `||`
    IfFailed,
    /// `|`
    Pipe,
    /// `;`, a line's end, or the end of it all.
    Next,
}

/// The commands of `line`, if all of it is understood.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    let (mut rest, mut commands, mut room) = (line, Vec::<Command>::new(), WORDS_MAX);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n']);
        if rest.is_empty() {
            return (commands.last()?.then == Joint::Next).then_some(commands);
        }
        commands.push(command(&mut rest, &mut room)?);
    }
}

fn command(rest: &mut &str, room: &mut usize) -> Option<Command> {
    let (mut words, mut is_redirected) = (Vec::new(), false);
    let then = loop {
        while take(rest, " ") || take(rest, "\t") || take(rest, "\\\n") {}
        if rest.is_empty() {
            break Joint::Next;
        }
        if let Some((_, joint)) = JOINTS.iter().find(|(sign, _)| take(rest, sign)) {
            break *joint;
        }
        if !words.is_empty()
            && let Some(document) = here_document::redirected(rest)
        {
            *rest = document.rest;
            break Joint::Next;
        } else if !words.is_empty() && redirection(rest) {
            is_redirected = true;
        } else if is_redirected {
            // To dash, the words after `&>/dev/null` are a command of their own.
            return None;
        } else {
            *room = room.checked_sub(1)?;
            words.push(word(rest)?);
        }
    };
    let program = words.first()?;
    let is_special = program.is_empty()
        || program.contains('=')
        || program.starts_with('%')
        || RESERVED.split(' ').any(|reserved| reserved == program);
    (!is_special).then_some(Command { words, then })
}

/// Takes one that only merges or discards a stream.
fn redirection(rest: &mut &str) -> bool {
    let merged = MERGES.iter().find_map(|merge| rest.strip_prefix(merge));
    let discarded = TO_NOWHERE.iter().find_map(|sign| {
        rest.strip_prefix(sign)?.trim_start_matches(BLANKS).strip_prefix("/dev/null")
    });
    let after = merged.or(discarded).filter(|after| is_at_end_of_word(after));
    after.map(|after| *rest = after).is_some()
}

fn word(rest: &mut &str) -> Option<String> {
    // To zsh, `=ls` is the path of `ls`.
    if rest.starts_with('=') && !rest.starts_with("==") {
        return None;
    }
    if rest.strip_prefix('!').is_some_and(is_at_end_of_word) {
        return next(rest).map(String::from);
    }
    let mut word = String::new();
    while !is_at_end_of_word(rest) {
        match next(rest)? {
            '\'' => single_quoted(rest, &mut word)?,
            '"' => double_quoted(rest, &mut word)?,
            '\\' => word.push(next(rest).filter(|c| c.is_ascii_punctuation() || *c == ' ')?),
            sign @ ('~' | '^') if continues_revision(&word, sign) => word.push(sign),
            plain if plain.is_alphanumeric() || "%+,-./:=@_".contains(plain) => word.push(plain),
            _ => return None,
        }
    }
    Some(word)
}

/// Such as `HEAD^` or `main~2`. Elsewhere these signs can lead to a home folder or, in zsh, be a glob.
fn continues_revision(word: &str, sign: char) -> bool {
    let is_branch =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-/".contains(c));
    word.contains("HEAD") && !word.contains(['=', ':', '/']) || sign == '~' && is_branch
}

fn single_quoted(rest: &mut &str, word: &mut String) -> Option<()> {
    loop {
        match next(rest)? {
            // With an option that some people set, zsh reads `''` as a quote.
            '\'' => return (!rest.starts_with('\'')).then_some(()),
            other => word.push(other),
        }
    }
}

fn double_quoted(rest: &mut &str, word: &mut String) -> Option<()> {
    loop {
        match next(rest)? {
            '"' => return Some(()),
            '\\' if rest.starts_with(['"', '\\', '$', '`']) => word.push(next(rest)?),
            '\\' if rest.starts_with('\n') => return None,
            '$' if rest.starts_with(['"', '|', ')', ' ', '\\']) => word.push('$'),
            '$' => {
                let document = here_document::substituted(rest)?;
                word.push_str(document.body);
                *rest = document.rest;
            }
            '`' => return None,
            other => word.push(other),
        }
    }
}

fn is_at_end_of_word(rest: &str) -> bool {
    rest.is_empty()
        || rest.starts_with(BLANKS)
        || JOINTS.iter().any(|(sign, _)| rest.starts_with(sign))
}

/// Shells differ on control characters, so only a tab and a line's end are taken.
fn next(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next().filter(|c| !c.is_control() || matches!(c, '\t' | '\n'));
    *rest = characters.as_str();
    first
}

fn take(rest: &mut &str, sign: &str) -> bool {
    rest.strip_prefix(sign).map(|after| *rest = after).is_some()
}
