//! A tool's `grant`: what a person may approve together with a call.

use oncegate_guest::field::{Field, Fields, Kind};
use oncegate_guest::{GrantOffer, Risk};

use super::budget::seconds;
use super::reader::{Item, Read, suggest};
use super::stated::is_wide;
use crate::rule::Grant;

const SECONDS_MAX: u32 = 30 * 86_400;

pub(super) fn read(item: &Item<'_>, fields: &Fields, risk: Risk) -> Read<Grant> {
    let table = item.table()?;
    table.only(&["same", "for", "calls", "lasting"], "`grant`")?;
    if risk == Risk::Critical {
        return Err(item.key_error("a `critical` tool cannot offer a grant"));
    }
    let listed = table.required("same", "[\"path\"]")?;
    let same = listed.list(|name| kept_field(name, fields))?;
    for (name, field) in fields.iter() {
        let is_kept = same.iter().any(|kept| kept == name || by_host(kept, fields) == Some(name));
        let fault = if !is_kept
            && field.any(|part| {
                is_wide(part) && part.vouched_as.is_none() || matches!(part.kind, Kind::Shell(_))
            }) {
            "takes any command, query, value or URL"
        } else if !is_kept
            && same.iter().any(|kept| looks_inside(name, by_host(kept, fields).unwrap_or(kept)))
        {
            "could be taken for a part of a field that stays the same"
        } else {
            continue;
        };
        return Err(listed
            .error(format!("`{name}` {fault}, so a grant cannot leave it free"))
            .help("add it to `same`"));
    }
    if fields.any(|part| part.secret && part.any(Field::is_money)) {
        return Err(
            item.key_error("a grant must remember the approved amount, which is a secret here")
        );
    }
    let (life, calls) = (table.required("for", "\"1h\"")?, table.required("calls", "20")?);
    let seconds = lifetime(life)?;
    let count = u32::try_from(calls.count()?).ok().filter(|count| *count > 0);
    let calls =
        count.ok_or_else(|| calls.error(format!("`calls` must be from 1 to {}", u32::MAX)))?;
    let is_lasting = table.optional("lasting", Item::bool)?.unwrap_or(false);
    Ok(Grant { offer: GrantOffer { same, seconds, calls }, is_lasting })
}

/// In seconds.
pub(super) fn lifetime(item: &Item<'_>) -> Read<u32> {
    seconds(item.str()?).filter(|seconds| *seconds <= SECONDS_MAX).ok_or_else(|| {
        item.error(format!("`{}` must be from \"1s\" to \"30d\"", item.key))
            .help("write a whole number and s, m (minutes), h or d")
    })
}

fn kept_field(item: &Item<'_>, fields: &Fields) -> Read<String> {
    let name = item.name()?;
    if let Some(field) = by_host(&name, fields).and_then(|field| fields.get(field)) {
        if !holds_only_urls(field) {
            return Err(item.error("`.host` fits only a field of type `url`, or a list of those"));
        }
    } else if fields.get(&name).is_none() {
        let error = item.error(format!("`{name}` is not a top-level field of this tool"));
        return Err(suggest(error, &name, fields.iter().map(|(name, _)| name)));
    }
    Ok(name)
}

/// The name of the field of which this entry of `same` keeps only the host.
fn by_host<'e>(entry: &'e str, fields: &Fields) -> Option<&'e str> {
    entry.strip_suffix(".host").filter(|_| fields.get(entry).is_none())
}

fn holds_only_urls(field: &Field) -> bool {
    let item = match &field.kind {
        Kind::List { items, .. } => items,
        _ => field,
    };
    matches!(item.kind, Kind::Url { .. })
}

fn looks_inside(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.starts_with(['.', '[']))
}
