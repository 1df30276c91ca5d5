//! Git's settings are worth reading, so they are no closed file. But they can hold a credential.

use std::path::Path;

const FILE_BYTES_MAX: usize = 1 << 20;
/// A user's name is shorter than this, and a token that stands in its place is not.
const TOKEN_BYTES_MIN: usize = 20;
const SECRET_WORDS: [&str; 4] = ["token", "secret", "pass", "extraheader"];

/// Whether `file` is one of Git's settings, and holds a credential or cannot be looked through.
pub fn is_git_settings_with_credential(file: &Path) -> bool {
    let is_named = |path: &Path, names: &[&str]| {
        path.file_name().is_some_and(|own| names.iter().any(|name| own.eq_ignore_ascii_case(name)))
    };
    let is_gits_folder = |folder: &Path| {
        is_named(folder, &[".git", "git"]) || folder.extension().is_some_and(|end| end == "git")
    };
    let is_settings = is_named(file, &[".gitconfig"])
        || is_named(file, &["config", "config.worktree"]) && file.ancestors().any(is_gits_folder);
    if !is_settings || !file.is_file() {
        return false;
    }
    match oncegate::read_text(file, FILE_BYTES_MAX, "Git's settings") {
        Ok(text) => has_url_with_credential(&text) || text.lines().any(sets_a_secret),
        Err(_) => true,
    }
}

/// Whether a URL in `text` has a password, or a token in place of a user's name.
pub fn has_url_with_credential(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        user.is_some_and(|user| user.contains(':') || user.len() >= TOKEN_BYTES_MIN)
    })
}

/// The name of a setting comes before an `=`, and so does that of a variable in a helper's line.
fn sets_a_secret(line: &str) -> bool {
    line.to_ascii_lowercase().split('=').rev().skip(1).any(|before| {
        let name = before.split_whitespace().next_back().unwrap_or_default();
        SECRET_WORDS.iter().any(|word| name.contains(word))
    })
}
