//! The one spelling of each kind of string. An error completes "`field` ...".

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};
use url::{Host, Url};

use super::fold;

type Spelled<T> = Result<T, &'static str>;

pub(super) fn token(text: &str) -> Spelled<&str> {
    match text.trim() {
        "" => Err("is empty"),
        token => visible(token),
    }
}

pub(super) fn boolean(text: &str) -> Spelled<bool> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "must be true or false")
}

pub(super) fn date(text: &str) -> Spelled<String> {
    // The parser would also take a date with a time, and drop the time.
    let is_bare = |text: &&str| text.len() <= 10 && text.starts_with(|c: char| c.is_ascii_digit());
    let date = Some(text.trim()).filter(is_bare).and_then(|t| t.parse::<jiff::civil::Date>().ok());
    date.map(|date| date.to_string())
        .ok_or("must be a real date written as YYYY-MM-DD; other orders are ambiguous")
}

pub(super) fn timestamp(text: &str) -> Spelled<String> {
    // The parser would ignore a zone in brackets even where it contradicts the offset.
    let text = Some(text.trim()).filter(|text| !text.contains('['));
    let instant = text.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    instant.map(|instant| instant.to_string()).ok_or(
        "must be an ISO 8601 time with an offset, such as 2026-01-31T09:30:00Z; \
         without one it is ambiguous",
    )
}

/// `Kim Lee <kim@example.com>` becomes the bare address.
pub(super) fn email(text: &str) -> Spelled<String> {
    let Some((name, address)) = text.trim().strip_suffix('>').and_then(|t| t.rsplit_once('<'))
    else {
        return bare_address(text);
    };
    let address = bare_address(address)?;
    // Whoever wrote two addresses may have meant the other one.
    let (name, own) = (fold::loose(name), fold::loose(&address));
    let mut words = name.split([' ', '"', '\'', '(', ')']);
    if words.any(|word| word != own && word.contains(['@', '<', '>']))
        || name.contains(char::is_control)
    {
        return Err("must be exactly one address, with no other in the name before it");
    }
    Ok(address)
}

fn bare_address(text: &str) -> Spelled<String> {
    let text = token(text)?;
    let (local, domain_name) =
        text.split_once('@').ok_or("is not an email address: it has no @")?;
    if domain_name.contains('@') || text.contains([',', ';', ' ', '<', '>']) {
        return Err("must be exactly one address, with no list or space");
    }
    // No `%` or `!`: some mail servers read them as a route to another domain.
    let is_plain = |c: char| c.is_alphanumeric() || "#$&'*+-/=?^_`{|}~".contains(c);
    if !local.split('.').all(|atom| !atom.is_empty() && atom.chars().all(is_plain)) {
        return Err("is not a plain email address: the part before the @ is empty or malformed");
    }
    let domain = domain(domain_name).ok_or("has no valid domain name after the @")?;
    Ok([local, "@", &domain].concat())
}

/// Lower case, with international names in Punycode.
pub(super) fn domain(text: &str) -> Option<String> {
    let Ok(Host::Domain(name)) = Host::parse(text) else { return None };
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    (!text.contains('%') && name.split('.').all(is_label)).then_some(name)
}

pub(super) fn url(text: &str) -> Result<Url, String> {
    let text = token(text)?;
    let scheme = if starts_with_host(text) { "https://" } else { "" };
    let url = Url::parse(&[scheme, text].concat())
        .map_err(|error| format!("is not an absolute URL: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("has a user name before an @, which hides the real host".into());
    }
    Ok(url)
}

/// As `www.example.com/a` and `example.com:8443` do.
fn starts_with_host(text: &str) -> bool {
    let authority = text.split(['/', '?', '#']).next().unwrap_or_default();
    let host = match authority.split_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    host.contains('.') && domain(host).is_some()
}

fn visible(text: &str) -> Spelled<&str> {
    const BRAILLE_BLANK: char = '\u{2800}';
    let is_hidden = |c: char| {
        c.is_control()
            || !c.is_ascii()
                && (c.is_whitespace()
                    || c == BRAILLE_BLANK
                    || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
                    || CodePointMapData::<GeneralCategory>::new().get(c) == GeneralCategory::Format)
    };
    if text.chars().any(is_hidden) { Err("has a control or invisible character") } else { Ok(text) }
}
