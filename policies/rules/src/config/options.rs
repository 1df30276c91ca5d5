//! The options of single values: ranges, patterns, hosts, folders and reasons.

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

/// The written ones among `ask_unless_under`. A table names an attribute.
pub(super) fn written_folders(item: &Item<'_>) -> Read<Vec<String>> {
    item.entries().iter().filter(|entry| entry.table().is_err()).map(folder).collect()
}

/// By rule, the words for why a value asks. A string stands for every rule.
pub(super) fn reasons(item: &Item<'_>) -> Read<Vec<(String, String)>> {
    const RULES: [&str; 4] = ["ask_unless", "ask_unless_under", "ask_above", "if_absent"];
    let words = |item: &Item<'_>| match item.str()?.trim() {
        text if (1..=256).contains(&text.len()) && !text.contains(char::is_control) => {
            Ok(text.to_owned())
        }
        _ => Err(item.error("a reason is one line of 1 to 256 bytes")),
    };
    let Ok(table) = item.table() else {
        return RULES.iter().map(|rule| Ok(((*rule).into(), words(item)?))).collect();
    };
    table.only(&RULES, "`reason`")?;
    table.entries.iter().map(|entry| Ok((entry.key.into(), words(entry)?))).collect()
}
