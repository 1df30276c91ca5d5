//! Routes' templates, and the paths that they take.

use oncegate::{Route, Routes};

/// Two templates and a path, on a line each. The path that is built from a request's values is the
/// request's own.
pub(crate) fn route(text: &str) -> bool {
    let [first, second, path, ""] = Vec::from_iter(text.split('\n'))[..] else { return false };
    let mut routes = Routes::default();
    for (tool, template) in [("first", first), ("second", second)] {
        let mut route = Route::default();
        route.method = "GET".into();
        route.path = template.into();
        if routes.add(tool, route, ["api".into()].into()).is_err() {
            return false;
        }
    }
    let segments = Vec::from_iter(path.split('/').skip(1).map(String::from));
    let Some(found) = routes.find("api", "GET", &segments) else { return false };
    let value_of = |name: &str| Some(found.values.iter().find(|(own, _)| own == name)?.1.clone());
    let built = routes.path_for("api", found.tool, value_of);
    built.inspect(|built| assert_eq!(*built, segments)).is_ok()
}
