//! All of a policy's routes. Of those that fit a request, the one with the first literal segment wins.

use std::collections::{BTreeMap, BTreeSet};

use super::template::{Anchor, Case, Template};
use super::{BodyFormat, Route};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// The routes of a policy, of which no two tie.
#[derive(Debug, Default)]
pub struct Routes {
    by_tool: BTreeMap<String, Entry>,
    /// The tool that has each API, method and shape of a path.
    taken: BTreeMap<[String; 3], String>,
    /// So that a request is tried against a few routes, however many there are.
    by_anchor: BTreeMap<Anchor, Vec<String>>,
}

#[derive(Debug)]
struct Entry {
    route: Route,
    apis: BTreeSet<String>,
    template: Template,
    not_for: Vec<Template>,
}

/// The tool that a request is for.
#[derive(Debug)]
pub struct RouteMatch<'r> {
    /// Its name.
    pub tool: &'r str,
    /// Its route.
    pub route: &'r Route,
    /// The arguments in the path.
    pub values: Vec<(String, String)>,
}

/// Why a route cannot be added.
#[derive(Debug)]
pub struct RouteFault {
    /// What is wrong.
    pub message: String,
    /// What to try.
    pub help: Option<&'static str>,
}

impl Routes {
    /// Adds the route of `tool` in each of `apis`.
    pub fn add(
        &mut self,
        tool: &str,
        route: Route,
        apis: BTreeSet<String>,
    ) -> Result<(), RouteFault> {
        let fault = |cause: String, help| RouteFault {
            message: format!("the route of `{tool}` {cause}"),
            help,
        };
        if apis.is_empty() {
            let help = "add `targets = [\"NAME\"]`, with the name of its `[apis.NAME]`";
            return Err(fault("belongs to no API".into(), Some(help)));
        }
        if !METHODS.contains(&route.method.as_str()) {
            return Err(fault(
                format!("has a method that is none of {}", METHODS.join(", ")),
                None,
            ));
        }
        if route.body != BodyFormat::None && matches!(route.method.as_str(), "GET" | "HEAD") {
            let help = "list the fields in `query`";
            return Err(fault(format!("is a {}, which has no body", route.method), Some(help)));
        }
        let parse = |path: &String, slashes: &[String]| {
            Template::parse(path, slashes)
                .map_err(|cause| fault(format!("has the path `{path:.200}`, which {cause}"), None))
        };
        let template = parse(&route.path, &route.slashes)?;
        let not_for =
            route.not_for.iter().map(|path| parse(path, &[])).collect::<Result<_, _>>()?;
        for api in &apis {
            let key = [api.clone(), route.method.clone(), template.shape()];
            if let Some(other) = self.taken.insert(key, tool.into()) {
                let help = "only one tool can have a method and a path in one API";
                return Err(fault(format!("ties with that of `{other}`"), Some(help)));
            }
        }
        self.by_anchor.entry(template.anchor()).or_default().push(tool.into());
        self.by_tool.insert(tool.into(), Entry { route, apis, template, not_for });
        Ok(())
    }

    /// Adds the routes of another layer. None may fit a request that one of these takes, since the
    /// closer route would take that request from the other's layer. The error names two such tools.
    pub fn merge(&mut self, other: Self) -> Result<(), [String; 2]> {
        for (tool, entry) in &other.by_tool {
            if let Some((rival, _)) = self.by_tool.iter().find(|(_, own)| own.rivals(entry)) {
                return Err([rival.clone(), tool.clone()]);
            }
        }
        self.by_tool.extend(other.by_tool);
        self.taken.extend(other.taken);
        for (anchor, tools) in other.by_anchor {
            self.by_anchor.entry(anchor).or_default().extend(tools);
        }
        Ok(())
    }

    /// Whether `tool` takes here each request that it takes in `other`.
    pub fn keeps(&self, other: &Self, tool: &str) -> bool {
        other.by_tool.get(tool).is_none_or(|old| {
            self.by_tool.get(tool).is_some_and(|own| {
                own.route.method == old.route.method
                    && own.route.path == old.route.path
                    && own.route.slashes == old.route.slashes
                    && own.route.also_post >= old.route.also_post
                    && own.apis.is_superset(&old.apis)
            })
        })
    }

    /// The tools here whose routes may fit a request that `tool` takes in `other`.
    pub fn rivals_of(&self, other: &Self, tool: &str) -> impl Iterator<Item = &str> {
        let entry = other.by_tool.get(tool);
        let rivals = self
            .by_tool
            .iter()
            .filter(move |(_, own)| entry.is_some_and(|entry| own.rivals(entry)));
        rivals.map(|(tool, _)| tool.as_str())
    }

    /// The route of `tool`.
    pub fn of(&self, tool: &str) -> Option<&Route> {
        self.by_tool.get(tool).map(|entry| &entry.route)
    }

    /// Whether the path of `tool` carries the argument `name`.
    pub fn is_in_path(&self, tool: &str, name: &str) -> bool {
        self.by_tool.get(tool).is_some_and(|entry| entry.template.names().any(|own| own == name))
    }

    /// The tool for a request to `api`. `path` has its segments decoded.
    pub fn find(&self, api: &str, method: &str, path: &[String]) -> Option<RouteMatch<'_>> {
        let found = self.closest(api, method, path, Case::Exact);
        if found.is_some() || method != "POST" {
            return found;
        }
        self.closest(api, "GET", path, Case::Exact).filter(|found| found.route.also_post)
    }

    /// The path for a call of `tool`, as segments that are not yet encoded.
    ///
    /// INVARIANT: no value leads to another route, even on a server that ignores letter case or an
    /// ending such as `.json`.
    pub fn path_for(
        &self,
        api: &str,
        tool: &str,
        value_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<String>, String> {
        let entry = self.by_tool.get(tool).ok_or("the tool has no route")?;
        let path = entry.template.fill(value_of)?;
        let method = &entry.route.method;
        let elsewhere =
            || Err("a value in the path leads to another of the API's operations".into());
        if self.closest(api, method, &path, Case::Any).is_none_or(|found| found.tool != tool) {
            return elsewhere();
        }
        let bare = without_ending(&path);
        let still_fits = bare != path && entry.template.fit(&bare, Case::Any).is_some();
        if still_fits
            && self.closest(api, method, &bare, Case::Any).is_none_or(|found| found.tool != tool)
        {
            return elsewhere();
        }
        Ok(path)
    }

    fn closest(
        &self,
        api: &str,
        method: &str,
        path: &[String],
        case: Case,
    ) -> Option<RouteMatch<'_>> {
        let entries = self.candidates(path);
        let entries =
            entries.filter(|(_, entry)| entry.route.method == method && entry.apis.contains(api));
        let fitting = entries
            .filter_map(|(tool, entry)| Some((tool, entry, entry.template.fit(path, case)?)));
        let (tool, entry, fit) =
            fitting.max_by(|(.., one), (.., other)| one.closeness.cmp(&other.closeness))?;
        let is_left_out = entry.not_for.iter().any(|other| other.fit(path, Case::Any).is_some());
        (!is_left_out).then_some(RouteMatch { tool, route: &entry.route, values: fit.values })
    }

    /// Among them is every route that fits `path`.
    fn candidates(&self, path: &[String]) -> impl Iterator<Item = (&String, &Entry)> {
        let anchored = Anchor::all_in(path).filter_map(|anchor| self.by_anchor.get(&anchor));
        let tools = BTreeSet::from_iter(anchored.flatten());
        tools.into_iter().filter_map(|tool| self.by_tool.get_key_value(tool))
    }
}

impl Entry {
    fn rivals(&self, other: &Self) -> bool {
        let takes = |entry: &Self, method: &str| {
            entry.route.method == method || entry.route.also_post && method == "POST"
        };
        let leaves = |entry: &Self, other: &Self| {
            entry.not_for.iter().any(|left_out| left_out.shape() == other.template.shape())
        };
        !self.apis.is_disjoint(&other.apis)
            && (takes(self, &other.route.method) || takes(other, &self.route.method))
            && self.template.overlaps(&other.template)
            && !(leaves(self, other) || leaves(other, self))
    }
}

/// Some frameworks read `/charges/search.json` as `/charges/search`.
fn without_ending(path: &[String]) -> Vec<String> {
    let mut bare = path.to_vec();
    if let Some(last) = bare.last_mut() {
        last.truncate(last.find(['.', ';']).filter(|start| *start > 0).unwrap_or(last.len()));
    }
    bare
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(paths: impl IntoIterator<Item = String>) -> Routes {
        let mut routes = Routes::default();
        for path in paths {
            let slashes = Vec::from_iter(path.contains("{rest}").then(|| "rest".into()));
            let route =
                Route { method: "POST".into(), path: path.clone(), slashes, ..Route::default() };
            routes.add(&path, route, ["api".into()].into()).unwrap();
        }
        routes
    }

    #[test]
    fn a_request_is_tried_against_few_of_many_routes_and_finds_the_closest() {
        let many = (0..1000).map(|number| format!("/repos/{{owner}}/Part{number}/{{id}}"));
        let mut all = routes(many.chain(["/{rest}/end".into()]));
        let other = routes(["/orgs/{rest}/members".into()]);
        all.merge(other).unwrap();
        for (path, tool) in [
            ("repos/kim/Part7/end", Some("/repos/{owner}/Part7/{id}")),
            ("repos/kim/part7/end", Some("/{rest}/end")),
            ("orgs/a/b/members", Some("/orgs/{rest}/members")),
            ("repos/kim/other/1", None),
        ] {
            let path = Vec::from_iter(path.split('/').map(String::from));
            assert_eq!(all.find("api", "POST", &path).map(|found| found.tool), tool);
            assert!(all.candidates(&path).count() <= 2);
        }
    }
}
