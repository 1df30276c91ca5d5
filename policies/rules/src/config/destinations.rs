//! Whether a call can leave out all that must be vouched for, and so pass with nothing vouched.

use oncegate_guest::field::{Absence, Field, Fields, Kind};

/// What becomes of a call that gives none of a field's vouched values. The safest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WithoutDestination {
    /// It asks, or is refused.
    Stops,
    /// The policy says that it passes.
    IsMeant,
    /// A required list can be empty.
    HasEmptyList,
    /// It passes, and the policy does not say so.
    Slips,
}

/// That for a tool or an object, with the field that decides it. `None` if it has nothing to vouch for.
pub(super) fn of_fields(fields: &Fields) -> Option<(&str, WithoutDestination)> {
    let each = fields.iter().filter_map(|(name, field)| Some((name, of_field(field)?)));
    each.min_by_key(|(_, outcome)| match outcome {
        WithoutDestination::Stops => 0,
        WithoutDestination::HasEmptyList => 1,
        WithoutDestination::Slips => 2,
        WithoutDestination::IsMeant => 3,
    })
}

fn of_field(field: &Field) -> Option<WithoutDestination> {
    let inside = match &field.kind {
        Kind::List { items, .. } | Kind::Map { values: items, .. } => of_field(items)?,
        Kind::Object(fields) => of_fields(fields)?.1,
        Kind::Either(choices) => choices.iter().filter_map(of_field).max()?,
        _ => field.vouched_as.as_ref().map(|_| WithoutDestination::Stops)?,
    };
    let own = match field.if_absent {
        Absence::Pass => WithoutDestination::IsMeant,
        Absence::Unsaid if field.optional || field.nullable => WithoutDestination::Slips,
        Absence::Unsaid if matches!(field.kind, Kind::List { .. } | Kind::Map { .. }) => {
            WithoutDestination::HasEmptyList
        }
        _ => WithoutDestination::Stops,
    };
    Some(own.max(inside))
}
