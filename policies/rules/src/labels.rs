//! How an approver is shown a call: in the policy's order, with its destinations and its money.

use oncegate_guest::field::{Field, Kind};
use oncegate_guest::{Label, Object};

use crate::rule::Rule;

pub(crate) fn labels(rule: &Rule, arguments: &Object<'_>) -> Vec<Label> {
    let mut fields = Vec::from_iter(rule.written_order.iter().zip(rule.fields.iter()));
    fields.sort_by_key(|(rank, _)| **rank);
    let mut labels = Vec::new();
    for (_, (name, field)) in fields {
        labels.push(Label {
            field: name.into(),
            is_destination: is_destination(field),
            money: None,
        });
    }
    for value in
        rule.fields.money_values(arguments).into_iter().filter(|value| value.amount.is_some())
    {
        labels.push(Label { field: value.field, is_destination: false, money: value.amount });
    }
    labels
}

fn is_destination(field: &Field) -> bool {
    match &field.kind {
        Kind::Email { .. } | Kind::Url { .. } | Kind::Path { .. } => true,
        _ if field.vouched_as.is_some() => true,
        Kind::List { items, .. } | Kind::Map { values: items, .. } => is_destination(items),
        _ => false,
    }
}
