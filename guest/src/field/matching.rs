//! Patterns and host names that a canonical value is held against.

use super::spelling;

/// Says what is wrong with a token's `pattern`, if anything.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    // Alone first: `a)|(b` would escape the anchors.
    let checked = regex_lite::Regex::new(pattern).and_then(|_| whole_match(pattern));
    checked.map(drop).map_err(|error| error.to_string())
}

pub(super) fn whole_match(pattern: &str) -> Result<regex_lite::Regex, regex_lite::Error> {
    regex_lite::Regex::new(&format!(r"\A(?:{pattern})\z"))
}

/// The canonical form of an entry of `hosts` or `domains`: a name or address, perhaps after `*.`
/// and before `:port`.
pub fn host_pattern(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (wildcard, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    let (name, port) = match rest.rsplit_once(':') {
        Some((name, port)) if let Ok(port) = port.parse::<u16>() => (name, format!(":{port}")),
        _ => (rest, String::new()),
    };
    let name = match url::Host::parse(name) {
        Ok(url::Host::Domain(_)) | Err(_) => spelling::domain(name),
        Ok(address) => wildcard.is_empty().then(|| address.to_string()),
    };
    let name = name.ok_or("this is not a host name such as `example.com` or `*.example.com`")?;
    Ok(format!("{wildcard}{name}{port}"))
}

pub(super) fn host_matches(patterns: &[String], host: &str, port: Option<u16>) -> bool {
    let with_port = port.map(|port| format!("{host}:{port}"));
    patterns.iter().any(|pattern| {
        [Some(host), with_port.as_deref()].into_iter().flatten().any(|host| {
            match pattern.strip_prefix('*') {
                Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
                None => host == pattern,
            }
        })
    })
}
