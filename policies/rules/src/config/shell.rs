//! The options of a `shell` field.

use oncegate_guest::field::shell::Shell;
use oncegate_guest::field::{Field, Fields, Kind};

use super::reader::{Item, Read, Table};

/// `paths` is the type that the table names under that key.
pub(super) fn read(table: &Table<'_>, paths: Option<Field>) -> Read<Shell> {
    let is_plain_path = |field: &Field| {
        matches!(field.kind, Kind::Path { .. })
            && field.stated.is_empty()
            && field.vouched_as.is_none()
    };
    if let Some(item) = table.get("paths").filter(|_| !paths.as_ref().is_some_and(is_plain_path)) {
        return Err(item
            .error("`paths` must be of type `path`, with no attribute and nothing to vouch for"));
    }
    let mut shell = Shell::default();
    (shell.paths, shell.cwd_field) =
        (paths.map(Box::new), table.optional("cwd_field", Item::name)?);
    for entry in table.get("ask_unless").map(Item::entries).unwrap_or_default() {
        shell.pass(entry.str()?).map_err(|cause| entry.error(cause))?;
    }
    for entry in table.get("none_of").map(Item::entries).unwrap_or_default() {
        shell.refuse(entry.str()?).map_err(|cause| entry.error(cause))?;
    }
    Ok(shell)
}

/// Each `cwd_field` must name a path in the same object.
pub(super) fn check_folders(items: &[Item<'_>], fields: &Fields) -> Read<()> {
    for item in items {
        if let Some(Field { kind: Kind::Shell(Shell { cwd_field: Some(name), .. }), .. }) =
            fields.get(item.key)
            && !matches!(fields.get(name), Some(Field { kind: Kind::Path { .. }, .. }))
        {
            let message = format!(
                "`{}` starts in `{name}`, which is no field of type `path` beside it",
                item.key
            );
            return Err(item.key_error(message));
        }
    }
    Ok(())
}

pub(super) fn is_among(fields: &Fields) -> bool {
    fields.iter().any(|(_, field)| field.any(|part| matches!(part.kind, Kind::Shell(_))))
}
