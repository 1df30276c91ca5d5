//! From prompts, results and needs to the keyed hashes that a task keeps or is asked for.

mod echoes;
mod words;

use oncegate_core::{FactKey, MAIN_LAYER, Need, TaskId};

use oncegate_sandbox as sandbox;

use crate::keys::secret::Secret;

pub(crate) use echoes::Echoes;
pub(crate) use words::words;

/// The kind of the user's own words, which vouch for every kind. No policy can name it.
const ANY_KIND: &str = "";
const AS_WRITTEN: u8 = 0;
const DOMAIN_IN_LOWER_CASE: u8 = 1;

/// INVARIANT: what one layer vouches for counts only in that layer. The padding makes the name longer
/// than any that the main layer can give a kind.
pub(crate) fn kind_in(layer: &str, kind: &str) -> String {
    if layer == MAIN_LAYER { kind.into() } else { format!("{layer:256} {kind}") }
}

/// The facts for `values` of one kind.
pub(crate) fn fact_keys<'v>(
    secret: &Secret,
    task: TaskId,
    kind: Option<&str>,
    values: impl IntoIterator<Item = &'v str>,
) -> Vec<FactKey> {
    let [as_written, folded] = [AS_WRITTEN, DOMAIN_IN_LOWER_CASE]
        .map(|form| secret.fact_hasher(task, kind.unwrap_or(ANY_KIND), form));
    let mut keys = Vec::new();
    for value in values {
        keys.push(as_written(value));
        keys.extend(with_lower_domain(value).map(|lower| folded(&lower)));
    }
    keys
}

/// What the ledger is to look for. `is_secret` keeps an approval from vouching for it.
pub(crate) fn need(
    secret: &Secret,
    task: Option<TaskId>,
    layer: &str,
    need: sandbox::Need,
    is_secret: bool,
) -> Need {
    let (mut met_by, mut approval_adds) = (Vec::new(), Vec::new());
    if let Some(task) = task {
        let kind = kind_in(layer, &need.kind);
        let keys = |kind, form| {
            let hash = secret.fact_hasher(task, kind, form);
            Vec::from_iter(need.spellings.iter().map(|spelling| hash(spelling)))
        };
        met_by = keys(kind.as_str(), AS_WRITTEN);
        if need.vouched_by_approval && !is_secret {
            approval_adds.clone_from(&met_by);
        }
        met_by.extend(keys(ANY_KIND, AS_WRITTEN));
        if need.has_domain {
            met_by.extend(keys(kind.as_str(), DOMAIN_IN_LOWER_CASE));
            met_by.extend(keys(ANY_KIND, DOMAIN_IN_LOWER_CASE));
        }
    }
    Need { kind: need.kind, field: need.field, met_by, approval_adds }
}

/// An address with its domain, or a URL with its scheme and host, in lower case, if that differs.
fn with_lower_domain(value: &str) -> Option<String> {
    if !value.contains('.') || !value.contains(char::is_uppercase) {
        return None;
    }
    let host_start = value.find("://").map_or(0, |index| index + 3);
    let host_end =
        value.get(host_start..)?.find(['/', '?', '#']).map_or(value.len(), |end| host_start + end);
    let (front, rest) = value.split_at_checked(host_end)?;
    let (kept, domain) = front.split_at_checked(front.rfind('@').unwrap_or(0))?;
    Some([kept, &domain.to_lowercase(), rest].concat()).filter(|lower| lower != value)
}
