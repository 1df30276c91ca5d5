//! Lists that come in pages.

use std::num::NonZeroU16;

use crate::wire::Page;

pub(super) fn page_size(limit: Option<NonZeroU16>) -> usize {
    limit.map_or(100, |limit| limit.get().min(1000).into())
}

/// `items` has more than `size` if the list goes on.
pub(super) fn page<T>(mut items: Vec<T>, size: usize, cursor: impl Fn(&T) -> String) -> Page<T> {
    let goes_on = items.len() > size;
    items.truncate(size);
    Page { next: items.last().filter(|_| goes_on).map(cursor), items }
}
