//! Leads an answer's links to further pages back through the gate.

use std::sync::Arc;

use oncegate::Policy;
use oncegate_json::Value;

use super::incoming;

/// Links to pages stand at the top of an answer, or in an object such as `paging`.
const LEVELS_MAX: usize = 3;
const DEPTH_MAX: usize = 256;

pub(super) struct Links {
    pub(super) policy: Arc<Policy>,
    pub(super) api: String,
    pub(super) api_url: String,
    pub(super) gate_url: String,
    /// Of the request that was sent, without its query.
    pub(super) path: String,
}

impl Links {
    /// For `Location`.
    pub(super) fn in_url(&self, url: &str) -> Option<String> {
        Some(format!("{}{}", self.gate_url, self.within_api(url)?))
    }

    /// For `Link`, whose URLs stand in angle brackets.
    pub(super) fn in_link_header(&self, header: &str) -> String {
        let mut links = header.split('<');
        let mut rewritten = links.next().unwrap_or_default().to_owned();
        for link in links {
            let page = link
                .split_once('>')
                .and_then(|(url, rest)| Some(format!("{}>{rest}", self.page(url)?)));
            rewritten.push('<');
            rewritten.push_str(page.as_deref().unwrap_or(link));
        }
        rewritten
    }

    /// `None` if nothing changes. Any other URL is the API's data, and stays as it is.
    pub(super) fn in_json(&self, json: &str) -> Option<String> {
        let (_, host) = self.api_url.split_once("//")?;
        if !json.contains(host.split('/').next()?) {
            return None;
        }
        let mut value = oncegate_json::parse_in_order(json, DEPTH_MAX).ok()?;
        self.in_members(&mut value, LEVELS_MAX, false).then(|| value.to_text())
    }

    fn in_members(&self, value: &mut Value<'_>, levels: usize, is_page: bool) -> bool {
        match value {
            Value::String(url) if is_page => self.page(url).map(|own| *url = own.into()).is_some(),
            Value::Object(members) if levels > 0 => {
                let mut has_changed = false;
                for (key, member) in members.iter_mut() {
                    has_changed |=
                        self.in_members(member, levels - 1, is_page || names_a_page(key));
                }
                has_changed
            }
            _ => false,
        }
    }

    /// An API may link to the next page by another path for the same list, as GitHub does by a
    /// repository's number. No route has that one, so the page is asked for by the path that has.
    fn page(&self, url: &str) -> Option<String> {
        let within = self.within_api(url)?;
        let Some((path, query)) = within.split_once('?') else { return self.in_url(url) };
        let segments = incoming::segments(path).ok()?;
        let has_route = self.policy.manifest.routes.find(&self.api, "GET", &segments).is_some();
        let is_same_list = path.rsplit('/').next() == self.path.rsplit('/').next();
        let path = if !has_route && is_same_list { &self.path } else { path };
        Some(format!("{}{path}?{query}", self.gate_url))
    }

    fn within_api<'u>(&self, url: &'u str) -> Option<&'u str> {
        url.strip_prefix(&self.api_url)
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }
}

fn names_a_page(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("next") || key.contains("prev") || key == "first" || key == "last"
}
