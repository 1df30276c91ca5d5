//! The commands that work on a gate, in a directory or behind a URL.

pub(crate) mod access;
pub(crate) mod answers;
pub(crate) mod audit;
pub(crate) mod backtest;
pub(crate) mod backup;
pub(crate) mod budgets;
pub(crate) mod calls;
pub(crate) mod diff;
pub(crate) mod grants;
mod ids;
pub(crate) mod inbox;
pub(crate) mod intents;
pub(crate) mod local_pages;
mod logged;
pub(crate) mod pending;
pub(crate) mod policies;
pub(crate) mod presets;
pub(crate) mod report;
pub(crate) mod serve;
pub(crate) mod state;
pub(crate) mod tasks;
pub(crate) mod upgrade;

use oncegate_api::wire::Page;

/// Every item of a list that comes in pages.
fn all_pages<T>(
    page: impl Fn(Option<String>) -> oncegate::Result<Page<T>>,
) -> oncegate::Result<Vec<T>> {
    let mut all = page(None)?;
    while all.next.is_some() {
        let more = page(all.next)?;
        all.items.extend(more.items);
        all.next = more.next;
    }
    Ok(all.items)
}
