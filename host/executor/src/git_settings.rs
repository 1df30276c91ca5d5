//! Git's settings are worth reading, so they are no closed file. But they can hold a credential.

use std::path::Path;

const FILE_BYTES_MAX: usize = 1 << 20;
/// A user's name is shorter than this, and a token that stands in its place is not.
const TOKEN_BYTES_MIN: usize = 20;
const SECRET_WORDS: [&str; 7] =
    ["token", "secret", "pass", "extraheader", "oauth", "apikey", "api-key"];

/// Whether `file` is one of Git's settings, and holds a credential or cannot be looked through.
pub fn is_git_settings_with_credential(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_gits_folder =
        |folder: &Path| folder.ends_with(".config/git") || folder.join("HEAD").is_file();
    let is_settings = name.contains(".gitconfig")
        || name == ".gitmodules"
        || name.starts_with("config") && file.parent().is_some_and(is_gits_folder);
    is_settings
        && file.is_file()
        && oncegate::read_text(file, FILE_BYTES_MAX, "Git's settings")
            .ok()
            .is_none_or(|text| shows_credential(&text))
}

/// Whether Git's settings, or its list of remotes, hold a credential.
pub fn shows_credential(text: &str) -> bool {
    text.split_whitespace().any(has_sign_in) || text.lines().any(sets_a_secret)
}

/// A password, or a token in place of a user's name. A proxy's address needs no scheme.
fn has_sign_in(address: &str) -> bool {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let Some((user, _)) = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'))
    else {
        return false;
    };
    let is_no_word = user.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    user.contains(':') || address.contains("://") && user.len() >= TOKEN_BYTES_MIN && is_no_word
}

/// A name comes before an `=`: that of a setting, of a variable in a helper's line, or in a URL's query.
fn sets_a_secret(line: &str) -> bool {
    line.to_ascii_lowercase().split('=').rev().skip(1).any(|before| {
        let name = before.split_whitespace().next_back().unwrap_or_default();
        SECRET_WORDS.iter().any(|word| name.contains(word))
    })
}
