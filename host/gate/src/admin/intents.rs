//! Listing intents, in pages whose size and work are bounded.

use oncegate_core::{self as stored, Caller, IntentId, IntentState};
use oncegate_ledger::{self as ledger, IntentPage, IntentSet, Txn, Whose};

use crate::base::{Error, Result};
use crate::gate::Gate;
use crate::model::view::{Intent, IntentFilter};

const PAGE_BYTES: usize = 4 << 20;
/// What one page looks through, so that a rare match holds up no server.
const LOOK_BYTES: usize = 32 << 20;

impl Gate {
    /// One intent, unless it has been pruned.
    pub fn intent(&self, id: IntentId) -> Result<Intent> {
        self.intent_among(&IntentFilter::default(), id)
    }

    /// [`Gate::intent`], where one that `filter` does not accept is unknown.
    pub fn intent_among(&self, filter: &IntentFilter, id: IntentId) -> Result<Intent> {
        let intent = self.shared.ledger.read(|txn| txn.intent(id))?;
        intent
            .filter(|intent| filter.accepts(intent))
            .map(Intent::from)
            .ok_or(Error::UnknownIntent(id))
    }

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
        let goes_on = match filter.state {
            Some(IntentState::Pending) => {
                self.shared.ledger.read(|txn| page.fill_with_waiting(txn))?
            }
            Some(IntentState::Approved | IntentState::Issued) => {
                self.fill_from(&mut page, &[IntentSet::Open])?
            }
            _ => self.fill_from(&mut page, &[IntentSet::Open, IntentSet::Closed])?,
        };
        Ok((page.items, page.last.filter(|_| goes_on)))
    }

    /// Whether more follows.
    fn fill_from(&self, page: &mut Page<'_>, sets: &[IntentSet]) -> Result<bool> {
        let IntentFilter { user, agent, .. } = page.filter;
        let whose = match (user, agent) {
            (Some(user), Some(agent)) => Whose::Both(&Caller::new(user, agent)),
            (Some(user), None) => Whose::User(user),
            (None, Some(agent)) => Whose::Agent(agent),
            (None, None) => Whose::All,
        };
        while page.looked_bytes < LOOK_BYTES {
            let read = self.shared.ledger.read(|txn| merged(txn, sets, &whose, page.last))?;
            if !read.intents.into_iter().all(|intent| page.offer(intent)) {
                return Ok(true);
            }
            if read.next.is_none() {
                return Ok(false);
            }
            page.last = read.next;
            page.looked_bytes += read.bytes;
        }
        Ok(true)
    }
}

/// The next intents of all `sets` as they now stand, in order.
fn merged(
    txn: &mut Txn<'_>,
    sets: &[IntentSet],
    whose: &Whose<'_>,
    after: Option<IntentId>,
) -> ledger::Result<IntentPage> {
    let (mut intents, mut ends) = (Vec::new(), Vec::new());
    let mut bytes = 0;
    for set in sets {
        let page = txn.listed_intent_page(*set, whose, after)?;
        intents.extend(page.intents);
        ends.extend(page.next);
        bytes += page.bytes;
    }
    let next = ends.into_iter().min();
    intents.retain(|intent| next.is_none_or(|end| intent.id <= end));
    // One that was closed between the two reads is there twice, and the later read is kept.
    intents.reverse();
    intents.sort_by_key(|intent| intent.id);
    intents.dedup_by_key(|intent| intent.id);
    let intents = intents.into_iter().map(|intent| txn.lapse(intent));
    Ok(IntentPage { intents: intents.collect::<ledger::Result<_>>()?, next, bytes })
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
        if is_wanted && is_full {
            return false;
        }
        self.last = Some(intent.id);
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
            let Some(intent) = txn.intent(id)? else { continue };
            let bytes = intent.bytes();
            if self.looked_bytes >= LOOK_BYTES || !self.offer(intent) {
                return Ok(true);
            }
            self.looked_bytes += bytes;
        }
        Ok(false)
    }
}
