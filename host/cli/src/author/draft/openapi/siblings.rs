//! Operations that a draft leaves out, and whose requests a drafted route would otherwise take.

use std::collections::BTreeSet;

use oncegate::{Route, Routes};

use super::document::Operation;

pub(super) fn of(route: &Route, left_out: &[&Operation<'_>]) -> Vec<String> {
    let others = left_out.iter().filter(|other| other.method == route.method);
    let paths = others.map(|other| other.path.split(['#', '?']).next().unwrap_or_default());
    let paths = paths.filter(|path| is_closer(path, route) && can_be_named(path));
    BTreeSet::from_iter(paths).into_iter().map(Into::into).collect()
}

/// Whether a request can fit both, and the API would take it for `other`.
fn is_closer(other: &str, route: &Route) -> bool {
    let other = Vec::from_iter(other.split('/'));
    let surplus = other.len().saturating_sub(route.path.split('/').count());
    let own = Vec::from_iter(route.path.split('/').flat_map(|segment| {
        let takes_slashes = route.slashes.iter().any(|name| segment == format!("{{{name}}}"));
        std::iter::repeat_n(segment, if takes_slashes { 1 + surplus } else { 1 })
    }));
    let can_meet = |(one, other): (&&str, &&str)| {
        one.contains('{') || other.contains('{') || one.eq_ignore_ascii_case(other)
    };
    let narrowness = |segments: &[&str]| {
        let rank = |segment: &&str| match segment.contains('{') {
            true if segment.starts_with('{') && segment.ends_with('}') => 0,
            true => 1,
            false => 2,
        };
        Vec::from_iter(segments.iter().map(rank))
    };
    own.len() == other.len()
        && own.iter().zip(&other).all(can_meet)
        && narrowness(&other) > narrowness(&own)
}

fn can_be_named(path: &str) -> bool {
    let mut route = Route::default();
    route.method = "GET".into();
    route.path = path.into();
    Routes::default().add("", route, BTreeSet::from([String::new()])).is_ok()
}
