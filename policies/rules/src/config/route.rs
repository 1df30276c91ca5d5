//! `http` on a tool: each of its fields must have one place in the request, and fit that place.

use std::collections::BTreeSet;

use oncegate_guest::field::{Field, Fields, Kind};
use oncegate_guest::{BodyFormat, Diagnostic, Route};

use super::reader::{Item, Read, Table, suggest};

const KEYS: [&str; 13] = [
    "method",
    "path",
    "query",
    "headers",
    "body",
    "also",
    "also_post",
    "whole_body",
    "slashes",
    "as_json",
    "repeated",
    "commas",
    "not_for",
];
const FORMATS: [(&str, BodyFormat); 3] =
    [("json", BodyFormat::Json), ("form", BodyFormat::Form), ("none", BodyFormat::None)];

/// The fields that have a place so far.
struct Places<'f> {
    fields: &'f Fields,
    placed: BTreeSet<String>,
}

pub(super) fn read(item: &Item<'_>, fields: &Fields) -> Read<Route> {
    let table = item.table()?;
    table.only(&KEYS, "`http`")?;
    let method = table.required("method", "\"POST\"")?.str()?.to_ascii_uppercase();
    let path = table.required("path", "\"/v1/charges/{charge}\"")?;
    let usual =
        if matches!(&*method, "GET" | "HEAD") { BodyFormat::None } else { BodyFormat::Json };
    let body = table.optional("body", |item| item.choice(&FORMATS))?.unwrap_or(usual);
    let mut route = Route::new(&method, path.str()?, body);

    let mut places = Places { fields, placed: BTreeSet::new() };
    for name in path.str()?.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
        let field = places.take(name, path)?;
        if field.optional || field.nullable || !is_single(field) {
            return Err(
                path.error(format!("`{name}` is in the path, so it must always be one value"))
            );
        }
    }
    route.query = list(&table, "query", |item| places.take(item.str()?, item).map(drop))?;
    for header in table.section("headers")? {
        if !is_single(places.take(header.key, &header)?) {
            return Err(
                header.key_error(format!("`{}` is a header, so it must be one value", header.key))
            );
        }
        route.headers.push((header.key.into(), header.name()?));
    }
    if let Some(whole) = table.get("whole_body") {
        if body != BodyFormat::Json {
            return Err(whole.key_error("`whole_body` needs a JSON body"));
        }
        places.take(whole.str()?, whole)?;
        route.whole_body = Some(whole.str()?.into());
    }
    if body == BodyFormat::None || route.whole_body.is_some() {
        places.require_all(item)?;
    }

    route.also = table.optional("also", |item| item.choice(&FORMATS))?.unwrap_or_default();
    route.also_post = table.optional("also_post", Item::bool)?.unwrap_or_default();
    route.slashes = list(&table, "slashes", |item| field(fields, item.str()?, item).map(drop))?;
    route.as_json = list(&table, "as_json", |item| field(fields, item.str()?, item).map(drop))?;
    route.repeated = list(&table, "repeated", |item| require_flat_list(fields, item))?;
    route.commas = list(&table, "commas", |item| require_flat_list(fields, item))?;
    route.not_for = list(&table, "not_for", |_| Ok(()))?;
    fields.walk(&mut |pointer, field| {
        if matches!(field.kind, Kind::Map { .. }) {
            route.maps.push(pointer.into());
        }
    });
    Ok(route)
}

impl<'f> Places<'f> {
    fn take(&mut self, name: &str, at: &Item<'_>) -> Read<&'f Field> {
        if !self.placed.insert(name.into()) {
            return Err(at.error(format!("the route carries `{name}` twice")));
        }
        field(self.fields, name, at)
    }

    /// The gate would judge a value that the API never gets.
    fn require_all(&self, route: &Item<'_>) -> Read<()> {
        match self.fields.iter().find(|(name, _)| !self.placed.contains(*name)) {
            Some((name, _)) => Err(route
                .key_error(format!("no part of the route carries the field `{name}`"))
                .help(format!("add `query = [\"{name}\"]`, or put `{{{name}}}` in the path"))),
            None => Ok(()),
        }
    }
}

fn list(
    table: &Table<'_>,
    key: &str,
    mut check: impl FnMut(&Item<'_>) -> Read<()>,
) -> Read<Vec<String>> {
    let entries = table.get(key).map(Item::entries).unwrap_or_default();
    entries.iter().map(|item| check(item).and_then(|()| item.str().map(String::from))).collect()
}

fn field<'f>(fields: &'f Fields, name: &str, at: &Item<'_>) -> Result<&'f Field, Diagnostic> {
    fields.get(name).ok_or_else(|| {
        let error = at.error(format!("the route names `{name}`, which is no field"));
        suggest(error, name, fields.iter().map(|(name, _)| name))
    })
}

fn require_flat_list(fields: &Fields, item: &Item<'_>) -> Read<()> {
    match &field(fields, item.str()?, item)?.kind {
        Kind::List { items, .. } if is_single(items) => Ok(()),
        _ => Err(item.error(format!("`{}` takes only lists of single values", item.key))),
    }
}

fn is_single(field: &Field) -> bool {
    !field.any(|part| matches!(part.kind, Kind::List { .. } | Kind::Object(_) | Kind::Map { .. }))
}
