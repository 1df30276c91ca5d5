//! The spellings under which a user or a tool may have named a value.

use url::Position;

use super::{Kind, spelling};
use crate::Need;

pub(super) fn of_value(kind: &Kind, canonical: &str, vouched_as: &str, field: String) -> Need {
    let mut spellings = vec![canonical.to_owned()];
    match kind {
        Kind::Url { .. } => spellings.extend(of_url(canonical)),
        Kind::Email { .. } if let Some((local, domain)) = canonical.rsplit_once('@') => {
            spellings.push(format!("{local}@{}", in_unicode(domain)));
        }
        Kind::Path { base: Some(base), .. } => {
            let relative = canonical.strip_prefix(&format!("{}/", base.trim_end_matches('/')));
            spellings.extend(relative.map(Into::into));
        }
        _ => {}
    }
    need(spellings, matches!(kind, Kind::Url { .. } | Kind::Email { .. }), vouched_as, field)
}

/// A piece of text that is more than a URL is vouched only as it is written.
pub(super) fn of_link(piece: &str, vouched_as: &str, field: String) -> Need {
    let is_plain_url = spelling::url(piece).is_ok_and(|url| {
        [piece, &format!("{piece}/")].contains(&url.as_str())
            && !piece.contains(['"', '(', '<', '['])
    });
    let mut spellings = vec![piece.to_owned()];
    if is_plain_url {
        spellings.extend(of_url(piece));
    }
    need(spellings, is_plain_url, vouched_as, field)
}

fn need(mut spellings: Vec<String>, has_domain: bool, kind: &str, field: String) -> Need {
    spellings.sort();
    spellings.dedup();
    Need { kind: kind.into(), field, spellings, has_domain, vouched_by_approval: true }
}

/// With and without a final slash, with its host in either form, and before `www.` without its scheme.
fn of_url(text: &str) -> Vec<String> {
    let Ok(url) = spelling::url(text) else { return Vec::new() };
    let (Some(host), rest) = (url.host_str(), &url[Position::AfterHost..]) else {
        return Vec::new();
    };
    let ends_with_path = url.query().is_none() && url.fragment().is_none();
    let bare_rest = rest.strip_suffix('/').filter(|_| ends_with_path);
    let mut spellings = Vec::new();
    for host in [host.to_owned(), in_unicode(host)] {
        for rest in [Some(rest), bare_rest].into_iter().flatten() {
            spellings.push(format!("{}://{host}{rest}", url.scheme()));
            // Otherwise a file's name such as `setup.py` would name a host.
            if matches!(url.scheme(), "https" | "http") && host.starts_with("www.") {
                spellings.push(format!("{host}{rest}"));
            }
        }
    }
    spellings
}

fn in_unicode(domain: &str) -> String {
    let decoded = domain.contains("xn--").then(|| url::quirks::domain_to_unicode(domain));
    decoded.filter(|decoded| !decoded.is_empty()).unwrap_or_else(|| domain.into())
}
