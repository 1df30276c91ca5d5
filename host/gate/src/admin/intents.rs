//! Listing intents, in pages whose size and work are bounded.

use oncegate_core::{self as stored, IntentId, State};
use oncegate_ledger::{self as ledger, IntentSet, Txn};

use crate::base::Result;
use crate::gate::Gate;
use crate::model::view::{Intent, IntentFilter};

const PAGE_BYTES: usize = 4 << 20;
/// What one page looks through, so that a rare match holds up no server.
const LOOK_BYTES: usize = 32 << 20;

impl Gate {
    /// Since when each request has waited for a person. It reads only their index, which lists what
    /// a brake has ended until that is tidied up.
    #[doc(hidden)]
    pub fn waiting_times(&self) -> Result<Vec<oncegate_core::Time>> {
        let ids = self.shared.ledger.read(|txn| txn.waiting_ids())?;
        Ok(ids.into_iter().map(|id| id.time()).collect())
    }

    /// Up to `limit` intents past `after`, oldest first.
    pub fn intents(
        &self,
        filter: &IntentFilter,
        mut after: Option<IntentId>,
        limit: usize,
    ) -> Result<Vec<Intent>> {
        let mut found = Vec::new();
        while found.len() < limit {
            let (page, next) = self.intent_page(filter, after, limit - found.len())?;
            found.extend(page);
            let Some(next) = next else { break };
            after = Some(next);
        }
        Ok(found)
    }

    /// As many of those as fit in a few megabytes, and where to go on unless that is the end. A page
    /// may be empty even though more follows.
    #[doc(hidden)]
    pub fn intent_page(
        &self,
        filter: &IntentFilter,
        after: Option<IntentId>,
        limit: usize,
    ) -> Result<(Vec<Intent>, Option<IntentId>)> {
        let mut page =
            Page { filter, limit, items: Vec::new(), bytes: 0, looked_bytes: 0, last: after };
        let goes_on = match filter.state.as_deref() {
            Some(state) if state == State::Pending.as_str() => {
                self.shared.ledger.read(|txn| page.fill_with_waiting(txn))?
            }
            Some("approved" | "issued") => self.fill_from(&mut page, &[IntentSet::Open])?,
            _ => self.fill_from(&mut page, &[IntentSet::Open, IntentSet::Closed])?,
        };
        Ok((page.items, page.last.filter(|_| goes_on)))
    }

    /// Whether more follows.
    fn fill_from(&self, page: &mut Page<'_>, sets: &[IntentSet]) -> Result<bool> {
        loop {
            let (intents, is_end) = self.shared.ledger.read(|txn| merged(txn, sets, page.last))?;
            for intent in intents {
                if !page.offer(intent) {
                    return Ok(true);
                }
            }
            if is_end {
                return Ok(false);
            }
        }
    }
}

/// The next intents of all `sets` as they now stand, in order, and whether they are the last.
fn merged(
    txn: &mut Txn<'_>,
    sets: &[IntentSet],
    after: Option<IntentId>,
) -> ledger::Result<(Vec<stored::Intent>, bool)> {
    let (mut intents, mut ends) = (Vec::new(), Vec::new());
    for set in sets {
        let page = txn.intent_page(*set, after)?;
        intents.extend(page.intents);
        ends.extend(page.next);
    }
    let end = ends.into_iter().min();
    intents.retain(|intent| end.is_none_or(|end| intent.id <= end));
    // One that was closed between the two reads is there twice, and the later read is kept.
    intents.reverse();
    intents.sort_by_key(|intent| intent.id);
    intents.dedup_by_key(|intent| intent.id);
    let intents = intents.into_iter().map(|intent| txn.lapse(intent));
    Ok((intents.collect::<ledger::Result<_>>()?, end.is_none()))
}

struct Page<'p> {
    filter: &'p IntentFilter,
    limit: usize,
    items: Vec<Intent>,
    bytes: usize,
    looked_bytes: usize,
    /// The last intent that has been dealt with.
    last: Option<IntentId>,
}

impl Page<'_> {
    /// `false` if the page is full, and has not dealt with `intent`.
    fn offer(&mut self, intent: stored::Intent) -> bool {
        let is_wanted = self.filter.accepts(&intent);
        let is_full = self.items.len() >= self.limit || self.bytes >= PAGE_BYTES;
        if is_wanted && is_full || self.looked_bytes >= LOOK_BYTES {
            return false;
        }
        self.last = Some(intent.id);
        self.looked_bytes += intent.bytes();
        if is_wanted {
            self.bytes += intent.bytes();
            self.items.push(intent.into());
        }
        true
    }

    /// Whether more follows. These have an index, so expired tokens do not slow the inbox.
    fn fill_with_waiting(&mut self, txn: &mut Txn<'_>) -> ledger::Result<bool> {
        let after = self.last;
        for id in txn.waiting_ids()?.into_iter().filter(|id| Some(*id) > after) {
            if let Some(intent) = txn.intent(id)?
                && !self.offer(intent)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
