//! Finds a field's options that cannot do what they look like.

use oncegate_guest::field::{Absence, Field, Kind, Limit, Matcher, doubt_about_folder};
use oncegate_guest::{Amount, Diagnostic};

use super::reader::{Item, Table};
use super::stated::is_stated;

/// What the tool around a field means for it.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting {
    /// Its risk or its width needs a person for every call.
    pub(super) always_asks: bool,
    /// Its action is `execute`.
    pub(super) executes: bool,
    /// Its action is not `read`.
    pub(super) has_effect: bool,
}

/// Whether some value of the field itself needs a person.
pub(super) fn can_ask(field: &Field) -> bool {
    field.ask_unless.is_some()
        || field.ask_unless_under.is_some()
        || is_stated(field, Limit::AskUnless)
        || is_stated(field, Limit::AskAbove)
        || is_stated(field, Limit::AskUnlessUnder)
        || field.if_absent == Absence::Ask
        || match &field.kind {
            Kind::Money(money) => money.ask_above.as_ref().is_some_and(|thresholds| {
                let is_above_threshold = |cap: &Amount| {
                    cap.limit_among(thresholds).is_none_or(|threshold| threshold.steps < cap.steps)
                };
                money.max_per_call.as_ref().is_none_or(|caps| caps.iter().any(is_above_threshold))
            }),
            Kind::Shell(_) => true,
            Kind::Integer(range) | Kind::Number(range) => {
                range.ask_above.is_some() && (range.max.is_none() || range.ask_above < range.max)
            }
            _ => false,
        }
}

/// Those that are only stricter than they look.
pub(super) fn warnings(field: &Field, table: &Table<'_>) -> Vec<Diagnostic> {
    let mut warnings = Vec::from_iter(glob_as_pattern(table));
    for key in ["under", "hosts", "domains", "schemes"] {
        if let Some(list) = table.get(key).filter(|list| list.entries().is_empty()) {
            warnings.push(list.error(format!("`{key}` is empty, so every value is refused")));
        }
    }
    match &field.kind {
        Kind::Integer(range) | Kind::Number(range)
            if range.max.is_some() && range.ask_above >= range.max =>
        {
            let message = "`ask_above` is not below `max`, so it never asks";
            warnings.extend(table.get("ask_above").map(|item| item.error(message)));
        }
        Kind::Email { domains: Some(domains) } if domains.iter().any(|d| d.contains(':')) => {
            let message = "an address has no port, so a domain with one never matches";
            warnings.extend(table.get("domains").map(|item| item.error(message)));
        }
        Kind::Path { under, base } => warnings.extend(folders(table, under.as_deref(), base)),
        _ => {}
    }
    warnings
}

/// A named type may serve other tools too, so only the keys that stand on the field itself count.
pub(super) fn about_own_keys(field: &Field, item: &Item<'_>, setting: Setting) -> Vec<Diagnostic> {
    let Ok(table) = item.table() else { return Vec::new() };
    let mut warnings = Vec::new();
    if setting.always_asks {
        let keys = ["ask_unless", "ask_above"].into_iter().filter_map(|key| table.get(key));
        warnings.extend(keys.map(|item| {
            let message =
                format!("this tool always needs a person, so `{}` spares no call", item.key);
            item.key_error(message).help("only a tool of `low` or `medium` risk passes unasked")
        }));
    }
    let can_be_absent = field.optional || field.nullable || field.any(is_list);
    if let Some(item) = table.get("if_absent").filter(|_| !can_be_absent) {
        let warning = item.key_error("this field is required, so `if_absent` never applies");
        warnings.push(warning.help("add `optional = true`"));
    }
    warnings
}

fn is_list(field: &Field) -> bool {
    matches!(field.kind, Kind::List { .. } | Kind::Map { .. })
}

/// To many tools no amount means all of it, and no recipient a default one.
pub(super) fn undecided_absence(
    field: &Field,
    table: &Table<'_>,
    setting: Setting,
) -> Option<Diagnostic> {
    if !(field.optional || field.nullable) || table.get("if_absent").is_some() {
        return None;
    }
    let is_guarded = |part: &Field| {
        let is_capped = matches!(&part.kind, Kind::Money(money)
            if money.max_per_call.is_some() || !money.budgets.is_empty());
        is_capped
            || is_stated(part, Limit::MaxPerCall)
            || part.if_absent == Absence::Refuse
            || can_ask(part) && !setting.always_asks
    };
    let name = table.owner.key;
    (field.any(is_guarded) || is_confined(field, setting) && !setting.always_asks).then(|| {
        let message = format!("a call that leaves `{name}` out, or sends null, escapes its limits");
        let help = "say what that means, with `if_absent = \"pass\"`, `\"ask\"` or `\"refuse\"`";
        table.owner.key_error(message).help(help)
    })
}

/// Whether it takes only some values, among which the tool's own default need not be. A limit on
/// length is none such, since nothing is shorter than an absent value.
fn is_confined(field: &Field, setting: Setting) -> bool {
    let is_inside = |part: &Field| part.if_absent != Absence::Pass && is_confined(part, setting);
    // To a read, a rule that names no value only gives the form of a filter.
    let narrows = |pattern: &String| setting.has_effect || names_a_value(pattern);
    let stated = [Limit::OneOf, Limit::Under, Limit::Min, Limit::Max, Limit::Hosts, Limit::Domains];
    field.one_of.is_some()
        || stated.into_iter().any(|limit| is_stated(field, limit))
        || closes_a_value(field, setting)
        || match &field.kind {
            Kind::Path { under, .. } => under.is_some() || field.path_pattern.iter().any(narrows),
            Kind::Token { pattern } => pattern.iter().any(narrows),
            Kind::Url { hosts, .. } => hosts.is_some(),
            Kind::Email { domains } => domains.is_some(),
            // A minimum of 0 or 1 only says that it is a count.
            Kind::Integer(range) | Kind::Number(range) => {
                range.max.is_some() || range.min > "1".parse().ok()
            }
            Kind::Either(choices) => choices.iter().any(is_inside),
            Kind::Object(fields) => fields.iter().any(|(_, member)| is_inside(member)),
            // No list of addresses, such as `cc`, names nobody.
            Kind::List { items, .. } if matches!(items.kind, Kind::Email { .. }) => false,
            Kind::List { items, .. } | Kind::Map { values: items, .. } => is_inside(items),
            _ => false,
        }
}

/// The value that `none_of` closes, such as the branch `main`, is often the tool's default. A closed
/// file, page or address is not.
fn closes_a_value(field: &Field, setting: Setting) -> bool {
    let is_place = field.names_file
        || matches!(field.kind, Kind::Path { .. } | Kind::Url { .. } | Kind::Email { .. });
    let counts = |entry: &Matcher| setting.has_effect || names_a_value(entry.text());
    !is_place && (is_stated(field, Limit::NoneOf) || field.none_of.iter().any(counts))
}

/// Whether a letter or a digit stands for itself, as in `dev-.*` and not in `[a-z]\w{2}`.
fn names_a_value(pattern: &str) -> bool {
    let mut chars = pattern.chars();
    let mut closer = None;
    while let Some(next) = chars.next() {
        match (next, closer) {
            ('\\', _) => drop(chars.next()),
            ('[', None) => closer = Some(']'),
            ('{', None) if chars.as_str().starts_with(char::is_numeric) => closer = Some('}'),
            (_, None) if next.is_alphanumeric() => return true,
            _ if Some(next) == closer => closer = None,
            _ => {}
        }
    }
    false
}

/// `INV-*` is `INV` and any number of hyphens.
fn glob_as_pattern(table: &Table<'_>) -> Option<Diagnostic> {
    let item = table.get("pattern")?;
    let pattern = item.str().ok()?;
    let is_glob = pattern.strip_suffix('*').is_some_and(|start| {
        start.len() > 1 && !start.ends_with('.') && !start.contains(['[', '(', '\\', '*', '+'])
    });
    is_glob.then(|| {
        item.error("a pattern is no glob: this `*` only repeats the character before it")
            .help("write `.*` for any ending, or put the glob in `one_of`")
    })
}

fn folders(table: &Table<'_>, under: Option<&[String]>, base: &Option<String>) -> Vec<Diagnostic> {
    let entries =
        ["under", "base", "ask_unless_under"].into_iter().filter_map(|key| table.get(key));
    let mut warnings =
        Vec::from_iter(entries.flat_map(Item::entries).filter_map(|entry| {
            Some(doubt_about_folder(entry.str().ok()?)?.at(entry.value.span()))
        }));
    if let (Some(folders @ [_, ..]), Some(base)) = (under, base) {
        let holds = |outer: &str, inner: &str| {
            format!("{inner}/").starts_with(&format!("{}/", outer.trim_end_matches('/')))
        };
        if !folders.iter().any(|folder| holds(folder, base) || holds(base, folder)) {
            let message = "`base` is outside the folders of `under`, so relative paths are refused";
            warnings.extend(table.get("base").map(|item| item.error(message)));
        }
    }
    warnings
}
