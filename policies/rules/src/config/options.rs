//! The options of single values: ranges, patterns, hosts and folders.

use oncegate_guest::field::{self, Range, check_pattern, host_pattern};

use super::reader::{Item, Read, Table};

pub(super) fn range(table: &Table<'_>) -> Read<Range> {
    let bound = |key| table.optional(key, Item::decimal);
    let range = Range { min: bound("min")?, max: bound("max")?, ask_above: bound("ask_above")? };
    match table.get("min") {
        Some(min) if range.max.is_some() && range.min > range.max => {
            Err(min.error("`min` is above `max`"))
        }
        _ => Ok(range),
    }
}

pub(super) fn pattern(item: &Item<'_>) -> Read<String> {
    let pattern = item.str()?;
    check_pattern(pattern)
        .map_err(|cause| item.error(format!("this is not a pattern: {cause}")))?;
    Ok(pattern.into())
}

pub(super) fn host(item: &Item<'_>) -> Read<String> {
    host_pattern(item.str()?).map_err(|message| item.error(message))
}

pub(super) fn scheme(item: &Item<'_>) -> Read<String> {
    let scheme = item.str()?.trim().to_ascii_lowercase();
    let valid = scheme.starts_with(char::is_alphabetic)
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if valid { Ok(scheme) } else { Err(item.error("this is not a scheme such as `https`")) }
}

pub(super) fn folder(item: &Item<'_>) -> Read<String> {
    if item.str()?.contains('*') {
        return Err(item
            .error(format!("`{}` takes folders, not globs", item.key))
            .help("use `one_of` for globs"));
    }
    field::folder(item.str()?).map_err(|cause| item.error(format!("`{}` {cause}", item.key)))
}
