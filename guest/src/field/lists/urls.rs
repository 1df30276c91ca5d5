//! URLs in lists. Each part is matched by itself, so no wildcard reaches from a host into a path.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::globs;
use crate::field::fold;

/// Each proxy before a server may decode a path once more.
const DECODINGS_MAX: usize = 3;
/// What servers take off a path, or add to it, to find the page.
const PAGE_ENDINGS: [&str; 7] =
    ["/index.html", "/index.htm", "/index.php", ".html", ".htm", ".php", ".json"];

/// An entry of a URL's list. All but the scheme and the port are globs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pattern {
    scheme: String,
    pub(super) host: String,
    port: Option<u16>,
    paths: Vec<String>,
    /// Each is `name=value`, or a name alone for any value.
    query: Vec<String>,
    fragment: Option<String>,
    /// A final `*` stands for a query too.
    is_open_ended: bool,
}

/// A call's URL, with each path that a server could take it for.
pub(super) struct Readings {
    url: Url,
    paths: Vec<String>,
    query: Vec<String>,
}

impl Pattern {
    pub(super) fn new(canonical: &str, stops: bool) -> Result<Self, String> {
        let url = Url::parse(canonical).map_err(|error| error.to_string())?;
        let folded = if stops { fold::loose } else { fold::as_written };
        let glob = |text: &str| with_wildcards(text, folded);
        let path = glob(url.path());
        let page = path.trim_end_matches('/');

        let mut paths = vec![page.to_owned(), format!("{page}/")];
        paths.extend(page.strip_suffix("/**").map(Into::into));
        if stops {
            let without_index = page.rsplit_once("/index.").map(|(folder, _)| folder);
            for folder in without_index.into_iter().chain(page.strip_suffix("/*")) {
                paths.extend([folder.into(), format!("{folder}/")]);
            }
            paths.extend(PAGE_ENDINGS.map(|ending| format!("{page}{ending}")));
            paths.push(format!("{page}/**"));
        }
        let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        Ok(Self {
            scheme: url.scheme().into(),
            host: fold::caseless(&glob(host(&url))),
            port: url.port(),
            paths,
            query: pairs.map(|pair| glob(&pair.replace('+', " "))).collect(),
            fragment: url.fragment().filter(|fragment| !fragment.is_empty()).map(glob),
            is_open_ended: canonical.ends_with('*') && url.query().is_none_or(|query| query == "*"),
        })
    }

    pub(super) fn matches(&self, readings: &Readings, stops: bool, any_case: bool) -> bool {
        let url = &readings.url;
        let has_fragment = |glob: &String| {
            let fragment = decoded(url.fragment().unwrap_or_default());
            globs::lets_through(glob, &fragment, false, stops || any_case)
        };
        globs::matches(&self.host, &fold::caseless(host(url)), false)
            && self.fragment.as_ref().is_none_or(has_fragment)
            && if stops { self.stops(readings) } else { self.lets_through(readings, any_case) }
    }

    /// A server may answer alike on both schemes and several ports, and ignore other parameters.
    fn stops(&self, Readings { url, paths, query }: &Readings) -> bool {
        let is_web = |scheme| matches!(scheme, "http" | "https");
        let paths = Vec::from_iter(paths.iter().map(|path| fold::loose(path)));
        let query = Vec::from_iter(query.iter().flat_map(|pair| pair.split(';')).map(fold::loose));
        let is_in_query = |pair: &String| {
            pair == "*"
                || globs::matches_any(pair, &query, false)
                || !pair.contains('=') && globs::matches_any(&format!("{pair}=*"), &query, false)
        };
        (self.scheme == url.scheme() || is_web(self.scheme.as_str()) && is_web(url.scheme()))
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
            && self.paths.iter().any(|glob| globs::matches_any(glob, &paths, false))
            && self.query.iter().all(is_in_query)
    }

    fn lets_through(&self, Readings { url, paths, query }: &Readings, any_case: bool) -> bool {
        let is_listed = |path: &String| {
            self.paths.iter().any(|glob| globs::lets_through(glob, path, true, any_case))
        };
        let has_same_query = query.len() == self.query.len()
            && (self.query.iter().zip(query))
                .all(|(glob, pair)| globs::lets_through(glob, pair, false, any_case));
        // `app.test*` would match `app.test.evil.test`.
        (!self.host.trim_start_matches("*.").contains('*') || self.host == "*")
            && (self.scheme.as_str(), self.port) == (url.scheme(), url.port())
            && paths.iter().all(is_listed)
            && (self.is_open_ended || has_same_query)
    }
}

impl Readings {
    pub(super) fn of(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let mut paths = vec![decoded(url.path())];
        if url.path().starts_with('/') {
            // Servers differ in whether they cut off `;parameters` before they decode.
            for mut path in [url.path().into(), cleaned(url.path(), false)] {
                for _ in 0..DECODINGS_MAX {
                    path = decoded(&path);
                    paths.extend([cleaned(&path, false), cleaned(&path, true)]);
                    if !path.contains('%') {
                        break;
                    }
                }
            }
        }
        paths.dedup();
        let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let query = pairs.map(|pair| decoded(&pair.replace('+', " "))).collect();
        Some(Self { url, paths, query })
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A path without what forgiving servers ignore: doubled slashes, `;parameters`, final dots and
/// spaces, and all after a null.
fn cleaned(path: &str, resolves_dots: bool) -> String {
    let path = path.split(['\0', '?', '#']).next().unwrap_or_default();
    let mut names = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            ".." if resolves_dots => drop(names.pop()),
            ".." => names.push(".."),
            name => names.extend(Some(name.trim_end_matches(['.', ' '])).filter(|n| !n.is_empty())),
        }
    }
    let end = if path.ends_with('/') && !names.is_empty() { "/" } else { "" };
    format!("/{}{end}", names.join("/"))
}

/// A glob in which only `*` and a whole segment `**` are wildcards.
fn with_wildcards(text: &str, folded: fn(&str) -> String) -> String {
    let literal = |text| glob::Pattern::escape(&folded(&decoded(text)));
    let segments = text.split('/').map(|segment| {
        let mut glob = Vec::from_iter(segment.split('*').map(literal)).join("*");
        while segment != "**" && glob.contains("**") {
            glob = glob.replace("**", "*");
        }
        glob
    });
    Vec::from_iter(segments).join("/")
}
