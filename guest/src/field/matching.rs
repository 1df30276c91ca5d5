//! Patterns and host names that a canonical value is held against.

use super::spelling;

const EVERY_PORT: &str = "*";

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
/// and before `:port` or `:*`.
pub fn host_pattern(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (wildcard, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    let (name, port) = split_port(rest);
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let name = match url::Host::parse(name) {
        Ok(url::Host::Domain(_)) | Err(_) => spelling::domain(name),
        Ok(address) => wildcard.is_empty().then(|| address.to_string()),
    };
    let name = name.ok_or("this is not a host name such as `example.com` or `*.example.com`")?;
    Ok(format!("{wildcard}{name}{port}"))
}

/// Whether an entry is about `host`, on whichever port.
pub(super) fn names_host(entries: &[String], host: &str) -> bool {
    entries.iter().any(|entry| is_about(split_port(entry).0, host))
}

pub(super) fn has_domain(entries: &[String], domain: &str) -> bool {
    entries.iter().any(|entry| is_about(entry, domain))
}

/// Another port is another service, so an entry with none opens only the scheme's own.
pub(super) fn has_host_and_port(entries: &[String], url: &url::Url) -> bool {
    entries.iter().any(|entry| {
        let (name, port) = split_port(entry);
        is_about(name, url.host_str().unwrap_or_default())
            && match port {
                None => url.port().is_none(),
                Some(EVERY_PORT) => true,
                Some(port) => port.parse().ok() == url.port_or_known_default(),
            }
    })
}

fn is_about(name: &str, host: &str) -> bool {
    match name.strip_prefix('*') {
        Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
        None => host == name,
    }
}

fn split_port(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((name, port)) if port == EVERY_PORT || port.parse::<u16>().is_ok() => {
            (name, Some(port))
        }
        _ => (entry, None),
    }
}
