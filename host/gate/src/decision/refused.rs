//! What the log keeps of a call that may be about a closed place, such as a write to `.env`. Its other
//! arguments are then as secret as that place.

use oncegate_core::arguments::{DEPTH_MAX, field_names};
use oncegate_core::{Code, Decision, JsonText, Record};
use oncegate_json::{Object, Value};

/// Leaves the field that `refusal` names, the names of the others, and the hash of them all.
pub(super) fn keep_only_the_fault(record: &mut Record, refusal: &Decision) {
    // The last two come before any value is looked at.
    if !matches!(
        refusal.code,
        Code::ValueNotAllowed | Code::PermissionDenied | Code::ToolNotAllowed
    ) {
        return;
    }
    let Some(text) = record.personal.arguments.clone() else { return };
    let whole = oncegate_json::parse_in_order(text.as_str(), DEPTH_MAX).unwrap_or(Value::Null);
    let mut kept = Object::default();
    if let Some(field) = &refusal.field
        && let Some(value) = find(&whole, field)
    {
        kept.insert(field.as_str(), value.clone());
    }
    let kept = JsonText::from(&Value::Object(kept));
    if kept.as_str() != text.as_str() {
        record.personal.arguments = Some(kept);
        record.personal.arguments_bytes = Some(text.as_str().len() as u64);
        record.personal.field_names = field_names(&whole);
        record.replayable = Some(false);
    }
}

/// The value at a place such as `edits[0].path`.
fn find<'v, 't>(arguments: &'v Value<'t>, place: &str) -> Option<&'v Value<'t>> {
    let mut steps = place.split(['.', '[', ']']).filter(|step| !step.is_empty());
    arguments.get(place).or_else(|| {
        steps.try_fold(arguments, |value, step| match value.as_list() {
            Some(items) => items.get(step.parse::<usize>().ok()?),
            None => value.get(step),
        })
    })
}
