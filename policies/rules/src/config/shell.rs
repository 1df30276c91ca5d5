//! The options of a `shell` field.

use oncegate_guest::field::shell::{Access, Shell};
use oncegate_guest::field::{Field, Fields, Kind};

use super::reader::{Item, Read, Table};

/// `read_type` reads the definition of a field.
pub(super) fn read<'t>(
    table: &Table<'t>,
    mut read_type: impl FnMut(&Item<'t>) -> Read<Field>,
) -> Read<Shell> {
    let mut paths = |key| {
        table.optional(key, |item| match read_type(item)? {
            field @ Field { kind: Kind::Path { .. }, vouched_as: None, .. } => Ok(Box::new(field)),
            _ => {
                Err(item
                    .error(format!("`{key}` must be of type `path`, with nothing to vouch for")))
            }
        })
    };
    let mut shell = Shell::default();
    shell.paths = paths("paths")?;
    shell.written_paths = paths("written_paths")?;
    shell.cwd_field = table.optional("cwd_field", Item::name)?;
    for (key, access) in [("only_reads", Access::Reads), ("ask_unless", Access::MayWrite)] {
        for entry in table.get(key).map(Item::entries).unwrap_or_default() {
            shell.pass(entry.str()?, access).map_err(|cause| entry.error(cause))?;
        }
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
