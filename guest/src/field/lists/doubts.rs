//! Finds syntax that people bring from shells, ignore files and regular expressions, and
//! that a list reads as plain characters.

use super::entry::takes_globs;
use super::globs::{self, ALTERNATIVES_MAX, has_wildcard};
use super::{Doubt, List, Matcher};
use crate::Diagnostic;
use crate::field::{Field, Kind, Notation, paths};

const AS_ITSELF: &str = "to mean a character itself, put it in brackets, as in `[$]`";

/// A warning if an entry of `under`, or a `base`, looks like more than the name of one folder.
pub fn doubt_about_folder(folder: &str) -> Option<Diagnostic> {
    let is_pattern = folder.contains('?') || folder.contains('{') && folder.contains(',');
    unexpanded(folder).or_else(|| {
        warn_if(is_pattern, "a folder takes no wildcard or braces", "list each folder by its name")
    })
}

pub(super) fn doubt_about_entry(
    field: &Field,
    list: List,
    written: &str,
    matcher: &Matcher,
) -> Option<Doubt> {
    let text = if matcher.is_exception { written.get(1..)? } else { written };
    let open = too_open(field, list, text, matcher);
    if let Some(diagnostic) = open.or_else(|| closed_path_as_word(field, text, matcher)) {
        return Some(Doubt { diagnostic, lets_through: true });
    }
    // An entry that is misread matches too little, which is safe only if it was to let values through.
    let is_to_stop = matcher.stops || list != List::NoneOf && is_negation(written);
    let diagnostic = misread(field, list, text, matcher)?;
    Some(Doubt { diagnostic, lets_through: is_to_stop })
}

/// For an entry that lets more through than it seems to.
fn too_open(field: &Field, list: List, text: &str, matcher: &Matcher) -> Option<Diagnostic> {
    if matcher.stops {
        return None;
    }
    let alternatives = globs::alternatives(text)?;
    alternatives.iter().filter(|text| has_wildcard(text)).find_map(|text| match &field.kind {
        Kind::Email { .. } => email(text),
        Kind::Token { .. } => {
            url_or_path(text).or_else(|| email(text).filter(|_| looks_like_address(text)))
        }
        Kind::Path { base: None, .. } if list != List::NoneOf => {
            let is_rooted = text.starts_with('/') || text.starts_with("**/") || field.takes_drive_of(text);
            warn_if(
                !is_rooted && text.contains('/') && unexpanded(text).is_none(),
                "the field has no `base`, so this would pass a folder of that name anywhere on the disk",
                "give the field a `base`, write the whole path, or start with `**/` to mean any folder",
            )
        }
        _ => None,
    })
}

/// As a token or text, `/srv/keys` stops neither `/srv/keys/a` nor `/srv/./keys`.
fn closed_path_as_word(field: &Field, text: &str, matcher: &Matcher) -> Option<Diagnostic> {
    let is_word = matches!(field.kind, Kind::Token { .. } | Kind::Text { .. });
    let is_path = text.starts_with('/') && text.matches('/').count() > 1;
    warn_if(
        matcher.stops && is_word && is_path && unexpanded(text).is_none(),
        "this looks like a path, which has other spellings and files below it",
        "use `type = \"path\"`, or add `@secret_files` to `none_of`, which then reads paths",
    )
}

/// Unlike a package's version, such as `react@18.*`.
fn looks_like_address(text: &str) -> bool {
    let domain = text.rsplit_once('@').and_then(|(_, domain)| domain.rsplit_once('.'));
    domain.is_some_and(|(_, ending)| ending.starts_with(char::is_alphabetic))
}

fn misread(field: &Field, list: List, text: &str, matcher: &Matcher) -> Option<Diagnostic> {
    let kind = &field.kind;
    if !takes_globs(kind) {
        return plain_value(kind, list, text);
    }
    let Some(alternatives) = globs::alternatives(text) else {
        let message = format!("these braces give over {ALTERNATIVES_MAX} values, so none is used");
        return Some(Diagnostic::new(message).help("split the entry, or use a wildcard"));
    };
    let is_rule = list == List::NoneOf || has_wildcard(text);
    alternatives.iter().find_map(|text| match kind {
        Kind::Path { .. } => {
            let rooted = text.get(2..).filter(|_| field.takes_drive_of(text));
            let text = &rooted.map_or(text.clone(), |rest| rest.replace('\\', "/"));
            path(text, list, matcher).or_else(|| foreign_syntax(text))
        }
        Kind::Url { .. } => url(text, matcher),
        Kind::Email { .. } if is_rule => foreign_syntax(text),
        Kind::Token { .. } if is_rule => {
            home_folder(text).or_else(|| url_or_path(text)).or_else(|| foreign_syntax(text))
        }
        _ => home_folder(text),
    })
}

fn plain_value(kind: &Kind, list: List, text: &str) -> Option<Diagnostic> {
    match kind {
        Kind::Money(money) => warn_if(
            money.notation == Notation::Minor && text.contains('.'),
            "with `as = \"minor\"` this entry counts minor units",
            "write a whole number, such as 2000 for 20.00",
        ),
        Kind::Text { .. } | Kind::Any => {
            // A lone `*` is often a choice of its own.
            let is_glob = text.contains('*') && (list != List::OneOf || text != "*");
            let help = "only a `token`, `email`, `url` or `path` takes globs";
            let message = "in this field `*` is no wildcard, so this matches only that very value";
            match list {
                _ if is_glob => warn_if(true, message, help),
                List::OneOf => None,
                _ => home_folder(text).or_else(|| {
                    let has_choice = globs::alternatives(text).is_none_or(|all| all.len() > 1);
                    let is_pattern =
                        has_choice && !text.contains('"') || is_negation(text) || is_anchored(text);
                    warn_if(is_pattern, "this looks like a pattern, but is plain text", help)
                }),
            }
        }
        _ => None,
    }
}

fn path(text: &str, list: List, matcher: &Matcher) -> Option<Diagnostic> {
    let bare = globs::without_classes(text);
    // Ignore files name the lock files of office programs so.
    let is_name_glob = has_wildcard(text) && !text.contains('/');
    if let Some(warning) = unexpanded(&bare) {
        Some(warning)
    } else if let Some(cause) = paths::why_not_relative(&bare).filter(|_| !is_name_glob) {
        let help = "write the whole path, or start with `**/`";
        Some(Diagnostic::new(format!("this entry {cause}")).help(help))
    } else if text.trim() != text {
        warn_if(true, "the space at this entry's edge is part of the name", "remove it")
    } else if text.starts_with("# ") {
        warn_if(true, "this looks like a comment, but is a name", "put it outside the quotes")
    } else if bare.contains([',', ';']) && (matcher.stops || has_wildcard(text)) {
        warn_if(true, "this looks like several entries in one", AS_ITSELF)
    } else {
        warn_if(
            list != List::NoneOf && !matcher.stops && text.len() > 1 && text.ends_with('/'),
            "this lets the folder itself through, and nothing in it",
            "end it with `/**` for all that is in it, or drop the slash",
        )
    }
}

fn url(text: &str, matcher: &Matcher) -> Option<Diagnostic> {
    let (_, rest) = text.split_once("://")?;
    let host = rest.split(['/', '?', '#']).next()?;
    let is_pattern = text.contains(['{', '}', '|']) || text.contains("/.*") || text.contains("/:");
    if !matcher.stops && host != "*" && host.trim_start_matches("*.").contains('*') {
        let message = "this `*` would match a stranger's host too, so the entry matches nothing";
        warn_if(true, message, "write `https://*.example.com/**` or `https://example.com/**`")
    } else {
        let has_class = rest.strip_prefix(host)?.split('?').next()?.contains('[');
        warn_if(
            is_pattern || has_class || text.ends_with('$') || names_variable(text),
            "in a URL only `*`, `**` and `{a,b}` are wildcards, and nothing is filled in",
            "write `*` for the part that varies; percent-encode a character that is meant",
        )
    }
}

fn email(text: &str) -> Option<Diagnostic> {
    let domain = text.rsplit('@').next()?;
    let is_open = |(_, after): (&str, &str)| after.starts_with(char::is_alphanumeric);
    let ends_open = domain.ends_with('*') && domain.contains(char::is_alphanumeric);
    warn_if(
        domain.rsplit_once('*').is_some_and(is_open) || ends_open,
        "this `*` matches a stranger's domain too",
        "write `*@example.com`, and `*@*.example.com` for its subdomains",
    )
}

fn url_or_path(text: &str) -> Option<Diagnostic> {
    let is_url = text.starts_with("http://") || text.starts_with("https://");
    warn_if(
        is_url || text.starts_with("**/"),
        "this looks like a URL or a path, which has other spellings that a token does not know",
        "use `type = \"url\"` or `type = \"path\"`",
    )
}

fn foreign_syntax(text: &str) -> Option<Diagnostic> {
    let bare = globs::without_classes(text);
    let has_any = |marks: &[&str]| marks.iter().any(|mark| bare.contains(mark));
    let is_regex = is_anchored(&bare)
        || has_any(&[".+", "\\.", "\\d", "\\w", "\\s"])
        || bare.starts_with(".*") && bare.ends_with(".*") && bare.len() > 2;
    let (what, help) = if has_any(&["!(", "@(", "+(", "*(", "?(", "|"]) {
        ("an extended glob or `a|b`", "write choices as `{a,b}`, and exceptions as `!entry`")
    } else if is_negation(&bare) {
        ("`!` with nothing before it to take back", "put an exception after the entry it narrows")
    } else if text.contains("[:") && text.contains(":]") {
        ("a named class", "write a range, such as `[0-9]`")
    } else if bare.contains(['{', '}']) {
        ("a brace that is not part of a list of choices", "write `{a,b}`, or `[{]` for the brace")
    } else if has_any(&["\\*", "\\?", "\\!", "\\#"]) || text.contains("\\[") {
        ("a backslash as an escape", AS_ITSELF)
    } else if is_regex {
        ("a regular expression", "write a glob, such as `*.pem`, or use `pattern`")
    } else if has_any(&[" *.", " **/", ",*", ", *"]) && bare.matches('*').count() > 1 {
        ("several entries in one string", "give each entry its own quotes")
    } else {
        return None;
    };
    Some(Diagnostic::new(format!("a list reads {what} as plain characters")).help(help))
}

/// For a value that need not be a path at all, and so may start with `$` or `~` for other reasons.
fn home_folder(text: &str) -> Option<Diagnostic> {
    let is_path = text.contains(['/', '\\']) || ["~", "$HOME", "${HOME}"].contains(&text);
    unexpanded(&text.replace('\\', "/")).filter(|_| is_path)
}

fn unexpanded(path: &str) -> Option<Diagnostic> {
    let is_home = path.split('/').any(|name| name == "~")
        || path.starts_with('~') && !path.starts_with("~$") && path.contains('/');
    let is_placeholder = path.contains("{{") || path.contains('<') && path.contains('>');
    warn_if(
        is_home || is_placeholder || names_variable(path),
        "the gate does not expand `~` or variables, so this names no home folder",
        "write the whole path, such as `/home/kim/.ssh`, or start a glob with `**/`",
    )
}

/// `$HOME`, `${x}`, `$(x)`, `$env:x` or `%APPDATA%`. A route such as `$id.tsx` is none.
fn names_variable(text: &str) -> bool {
    let after_dollar = |rest: &str| {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        let name = name.unwrap_or_default();
        rest.starts_with(['{', '('])
            || ["home", "env", "user"].contains(&name.to_ascii_lowercase().as_str())
                && !rest.get(name.len()..).is_some_and(|after| after.starts_with('.'))
            || name.starts_with(|c: char| c.is_ascii_uppercase())
                && !name.contains(|c: char| c.is_ascii_lowercase())
    };
    text.split('$').skip(1).any(after_dollar) || text.split('/').any(paths::is_windows_variable)
}

fn is_negation(text: &str) -> bool {
    text.starts_with('!') && text.contains(|c: char| c.is_alphanumeric() || c == '*')
}

fn is_anchored(text: &str) -> bool {
    text.len() > 1 && (text.starts_with('^') || text.ends_with('$'))
}

fn warn_if(holds: bool, message: &str, help: &str) -> Option<Diagnostic> {
    holds.then(|| Diagnostic::new(message).help(help))
}
