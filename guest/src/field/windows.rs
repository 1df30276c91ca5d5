//! The spellings under which Windows opens another file than a path seems to name.

/// In any folder, and with any extension, these open a device.
const DEVICES: [&str; 6] = ["aux", "con", "conin$", "conout$", "nul", "prn"];

/// Whether `text` starts like `C:/` or `c:\`.
pub(super) fn has_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// `/a` for `C:/a`.
pub(super) fn without_drive(path: &str) -> Option<&str> {
    path.get(2..).filter(|_| has_drive(path))
}

/// Why a resolved path with a drive may not be the file that it seems. It completes "`field` ...".
pub(super) fn why_unclear(path: &str) -> Option<&'static str> {
    without_drive(path)?.split('/').find_map(|name| {
        if name.contains(':') {
            Some("has a colon, by which Windows opens a stream of another file")
        } else if name.contains(['<', '>', '"', '|', '?', '*']) {
            Some("has a character that Windows reads as a wildcard, or allows in no name")
        } else if name.ends_with(['.', ' ']) {
            Some("has a name that ends in a dot or a space, which Windows drops")
        } else if is_device(name) {
            Some("has a name such as `NUL` or `COM1`, by which Windows opens a device")
        } else {
            is_short_name(name).then_some(SHORT_NAME)
        }
    })
}

pub(super) const SHORT_NAME: &str =
    "has a name such as `SECRET~1`, by which Windows opens a file with a longer one";

/// Whether Windows could have made up `name` for a file with any other, as `ENV~1` for `.env`.
pub(super) fn is_short_name(name: &str) -> bool {
    let name = opened_name(name);
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let number = stem.rsplit_once('~').map_or("", |(_, number)| number);
    !number.is_empty()
        && number.bytes().all(|byte| byte.is_ascii_digit())
        && stem.chars().count() <= 8
        && extension.chars().count() <= 3
}

/// Some servers trim a name, and Windows opens `.env` for `.env.` and for `.env::$DATA`.
pub(super) fn opened_name(name: &str) -> &str {
    let file = name.split(':').next().unwrap_or_default();
    file.trim_start().trim_end_matches(|c: char| c == '.' || c.is_whitespace())
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_lowercase();
    let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
    DEVICES.contains(&stem.as_str())
        || port.is_some_and(|port| port.chars().count() == 1 && port.starts_with(char::is_numeric))
}
