//! `{ attribute = "NAME" }` and its kin, wherever a limit or an owner may stand.

use oncegate_guest::Diagnostic;
use oncegate_guest::field::{Field, Kind, Limit, Stated};

use super::reader::{Item, Read, Table};
use super::types::Expanded;

/// Each limit of one field that is stated, with where it stands.
pub(super) struct StatedLimits<'t>(Vec<(Limit, Stated, Item<'t>)>);

/// `None` for anything but a table.
pub(super) fn read(item: &Item<'_>) -> Read<Option<Stated>> {
    let Ok(table) = item.table() else { return Ok(None) };
    if let Some(caller) = table.get("caller") {
        table.only(&["caller"], &format!("`{}`", item.key))?;
        return caller.choice(&[("user", Stated::User)]).map(Some);
    }
    table.only(&["attribute", "values", "default", "caller"], &format!("`{}`", item.key))?;
    let attribute = table.required("attribute", "\"order_total\"")?.name()?;
    let default = table.optional("default", text)?;
    if let (Some(default), None) = (table.get("default"), table.get("values")) {
        let error = default.key_error("`default` is for the values that `values` does not name");
        return Err(error.help("a call that lacks the attribute is always refused"));
    }
    let Some(values) = table.optional("values", Item::table)? else {
        return Ok(Some(Stated::Attribute(attribute)));
    };
    let values = values.entries.iter().map(|entry| Ok((entry.key.into(), text(entry)?)));
    Ok(Some(Stated::Chosen { attribute, values: values.collect::<Read<_>>()?, default }))
}

/// Fails at the first of a table's `values`, or its `default`, that a call could not use.
pub(super) fn check_choices(
    item: &Item<'_>,
    mut check: impl FnMut(&str) -> Result<(), String>,
) -> Read<()> {
    let table = item.table()?;
    for choice in table.section("values")?.iter().chain(table.get("default")) {
        check(&text(choice)?)
            .map_err(|cause| choice.error(format!("this cannot be the limit: {cause}")))?;
    }
    Ok(())
}

impl<'t> StatedLimits<'t> {
    /// Takes them out of the field's options, so that the rest can be read as it is written.
    pub(super) fn take(definition: &mut Expanded<'t>, flaws: &mut Vec<Diagnostic>) -> Read<Self> {
        let Expanded { type_name, options } = definition;
        let mut limits = Vec::new();
        for (limit, key) in Limit::ALL {
            // Stated folders may stand among written ones, to which they are added.
            if limit == Limit::AskUnlessUnder {
                for item in options.get(key).map(Item::entries).unwrap_or_default() {
                    limits.extend(read(&item)?.map(|stated| (limit, stated, item)));
                }
                continue;
            }
            let Some(item) = options.get(key).filter(|item| item.table().is_ok()).cloned() else {
                continue;
            };
            match (*type_name, limit) {
                ("list", Limit::OneOf | Limit::NoneOf | Limit::AskUnless) | ("shell", _) => {
                    continue;
                }
                ("map", Limit::OneOf | Limit::NoneOf | Limit::AskUnless)
                | ("object" | "any" | "command" | "sql" | "tool", _) => {
                    flaws.extend(taken_as_value(&item, options));
                    continue;
                }
                _ => limits.extend(read(&item)?.map(|stated| (limit, stated, item))),
            }
            options.entries.retain(|entry| entry.key != key);
        }
        Ok(Self(limits))
    }

    pub(super) fn has(&self, wanted: Limit) -> bool {
        self.0.iter().any(|(limit, ..)| *limit == wanted)
    }

    pub(super) fn give_to(self, field: &mut Field) -> Read<()> {
        for (limit, stated, item) in self.0 {
            check_choices(&item, |text| field.clone().set_limit(limit, text))?;
            field.stated.push((limit, stated));
        }
        Ok(())
    }
}

pub(super) fn is_stated(field: &Field, wanted: Limit) -> bool {
    field.stated.iter().any(|(limit, _)| *limit == wanted)
}

/// Whether it takes any command, query, value or URL.
pub(super) fn is_wide(field: &Field) -> bool {
    match field.kind {
        Kind::Url { hosts: None, .. } => !is_stated(field, Limit::Hosts),
        _ => matches!(field.kind, Kind::Any),
    }
}

/// Where a field can hold an object, a table is one of its values.
fn taken_as_value(item: &Item<'_>, options: &Table<'_>) -> Option<Diagnostic> {
    item.table().ok()?.get("attribute")?;
    let message = format!(
        "`{}` can hold an object, so this is one and names no attribute",
        options.owner.key
    );
    Some(item.error(message).help("give the field a narrower type"))
}

/// As a caller would state it.
fn text(item: &Item<'_>) -> Read<String> {
    Ok(item.json()?.to_plain_text().into())
}
