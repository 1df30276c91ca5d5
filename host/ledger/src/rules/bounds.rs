//! What a rule reads and writes does not grow with the store. These tests count both, over SQLite.

use std::sync::Arc;
use std::time::Duration;

use oncegate_core::{Code, Entry, Event, Intent, IntentId, JsonText, Record, State, Time};
use parking_lot::Mutex;

use super::{IntentPage, IntentSet, Whose};
use crate::store::sqlite::Sqlite;
use crate::store::{Backend, Changes, Pair, READ_BYTES, Snapshot};
use crate::{IfAbsent, Ledger, Options, Result, Rewrite};

const MANY: u32 = 2000;

#[derive(Debug, Default)]
struct Work {
    rows_read: usize,
    bytes_read: usize,
    rows_written: usize,
}

struct Counted<T>(T, Arc<Mutex<Work>>);

impl Backend for Counted<Sqlite> {
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(Counted(self.0.snapshot()?, self.1.clone())))
    }

    fn commit(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<Changes>) -> Result<()> {
        self.0.commit(&mut |snapshot| {
            let changes = work(&Counted(snapshot, self.1.clone()))?;
            self.1.lock().rows_written += changes.state.len() + changes.appended.len();
            Ok(changes)
        })
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote()
    }

    fn scrub(&self, rewrite: Rewrite) -> Result<()> {
        self.0.scrub(rewrite)
    }
}

impl<'s, T: std::ops::Deref<Target = dyn Snapshot + 's>> Snapshot for Counted<T> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key).inspect(|value| self.count(value.as_ref().map_or(0, Vec::len)))
    }

    fn scan(&self, after: &[u8], before: &[u8], limit: usize) -> Result<Vec<Pair>> {
        let pairs = self.0.scan(after, before, limit)?;
        pairs.iter().for_each(|(_, value)| self.count(value.len()));
        Ok(pairs)
    }

    fn last_seq(&self) -> Result<u64> {
        self.0.last_seq()
    }

    fn entries(&self, after: u64, take: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        self.0.entries(after, take)
    }
}

impl<T> Counted<T> {
    fn count(&self, bytes: usize) {
        let mut work = self.1.lock();
        work.rows_read += 1;
        work.bytes_read += bytes;
    }
}

struct Store {
    ledger: Ledger,
    now: Arc<Mutex<Time>>,
    work: Arc<Mutex<Work>>,
    _dir: tempfile::TempDir,
}

impl Store {
    /// With `count` issued tokens of one agent, whose arguments have `bytes` each.
    fn with_tokens(count: u32, bytes: usize) -> Self {
        let sample = crate::format::golden::intent();
        let (dir, now) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(sample.id.time())));
        let (path, clock, wait) = (dir.path().join("ledger"), now.clone(), Duration::from_secs(5));
        std::fs::write(&path, "").unwrap();
        let options = Options {
            clock: Arc::new(move || *clock.lock()),
            approval_seconds: 60,
            collection_seconds: 60,
            rejection_seconds: 60,
            retention_seconds: 60,
            fact_seconds: 60,
            pending_per_agent: 1,
            lock_timeout: wait,
            network_timeout: wait,
            accept_risk: false,
            accepted_risks: Vec::new(),
            root_certificate: None,
            auto_freeze: Default::default(),
        };
        let work = Arc::<Mutex<Work>>::default();
        let sqlite = Sqlite::open(&path, wait, IfAbsent::Create).unwrap();
        let ledger = Ledger::over(Counted(sqlite, work.clone()), options);
        let token = Intent {
            stored_with: None,
            state: State::Issued { at: sample.id.time() },
            arguments: Some(JsonText::from_stored(&format!("\"{}\"", "a".repeat(bytes)))),
            ask: None,
            approvals: Vec::new(),
            ..sample
        };
        let fill = ledger.commit(move |txn| {
            txn.trust_hours_after(Time::default());
            for number in 0..count {
                txn.save(&mut Intent { id: id(number), ..token.clone() })?;
            }
            txn.append(Record::new(Event::Thaw, txn.now))
        });
        fill.unwrap();
        Self { ledger, now, work, _dir: dir }
    }

    fn work_of<T>(&self, act: impl FnOnce(&Ledger) -> Result<T>) -> (T, Work) {
        *self.work.lock() = Work::default();
        let result = act(&self.ledger).unwrap();
        (result, std::mem::take(&mut self.work.lock()))
    }

    fn pass_a_day(&self) {
        let mut now = self.now.lock();
        *now = now.plus_seconds(86_400);
    }
}

fn id(number: u32) -> IntentId {
    let mut random = [0; 12];
    random[..4].copy_from_slice(&number.to_be_bytes());
    IntentId::new(crate::format::golden::intent().id.time(), random)
}

#[test]
fn a_revocation_and_a_freeze_each_void_all_tokens_in_one_small_commit() {
    for is_freeze in [false, true] {
        let store = Store::with_tokens(MANY, 0);
        let (_, work) = store.work_of(|ledger| {
            ledger.commit(move |txn| {
                if is_freeze {
                    return txn.freeze(
                        &oncegate_core::FreezeScope::All,
                        Record::new(Event::Freeze, txn.now),
                    );
                }
                let record = Record::new(Event::Revoke, txn.now);
                txn.revoke_in_bulk(&[Whose::Agent("bot").key()], record).map(drop)
            })
        });
        assert!(work.rows_read <= 4 && work.rows_written <= 3, "{work:?}");
        for number in [0, MANY - 1] {
            let intent = store.ledger.read(|txn| txn.known_intent(id(number))).unwrap();
            assert_eq!(intent.state, State::Void(Code::Revoked));
        }
    }
}

#[test]
fn each_commit_prunes_a_few_until_none_is_left() {
    let store = Store::with_tokens(300, 0);
    store.pass_a_day();
    for _ in 0..50 {
        let (_, work) = store
            .work_of(|ledger| ledger.commit(|txn| txn.append(Record::new(Event::Thaw, txn.now))));
        assert!(work.rows_read <= 40 && work.rows_written <= 12, "{work:?}");
    }
    let left = store.ledger.read(|txn| txn.intent_page(IntentSet::Open, None)).unwrap();
    assert_eq!(left.intents.len(), 0);
}

#[test]
fn an_empty_inbox_reads_no_expired_token() {
    let store = Store::with_tokens(MANY, 0);
    store.pass_a_day();
    let (waiting, work) = store.work_of(|ledger| ledger.read(|txn| txn.waiting_ids()));
    assert!(waiting.is_empty() && work.rows_read <= 2, "{work:?}");
}

#[test]
fn a_page_of_large_intents_reads_little_more_than_it_may_hold() {
    let store = Store::with_tokens(20, READ_BYTES / 2);
    let (page, work) =
        store.work_of(|ledger| ledger.read(|txn| txn.intent_page(IntentSet::Open, None)));
    assert_eq!((page.intents.len(), page.next), (2, Some(id(1))));
    assert!(work.bytes_read < READ_BYTES * 3 / 2, "{work:?}");
}

#[test]
fn a_rule_that_fails_leaves_nothing_but_the_record_of_its_refusal() {
    let store = Store::with_tokens(2, 0);
    let debit = crate::format::golden::intent().debits.remove(0);
    let raise = move |txn: &mut crate::Txn<'_>| {
        let record = Record::new(Event::BudgetRaise, txn.now);
        txn.raise(&debit, None, txn.now.plus_seconds(60), record).map(drop)
    };
    let batch = store.ledger.commit(move |txn| {
        // Another caller's rule in the same batch, whose writes must stay.
        txn.all_or_nothing(&raise)?;
        let record = Record::new(Event::Revoke, txn.now);
        Ok(txn.all_or_nothing(|txn| {
            raise(txn)?;
            txn.revoke(id(0), record.clone())?;
            txn.freeze(&oncegate_core::FreezeScope::All, record.clone())?;
            txn.revoke(id(0), record)
        }))
    });
    assert!(matches!(batch, Ok(Err(crate::Error::Conflict(_)))));
    let look = store.ledger.read(|txn| {
        assert!(!txn.head().frozen && txn.known_intent(id(0))?.state.is_open());
        let counters = txn.counters(&[], 2, |_| true)?;
        assert_eq!(counters[0].1.raised(txn.now).0, 18.into());
        txn.entries(1, 9)
    });
    let events = Vec::from_iter(look.unwrap().iter().map(|entry| entry.parse().unwrap().event));
    assert_eq!(events, [Event::BudgetRaise, Event::Revoke]);
}

#[test]
fn a_page_decodes_only_the_intents_of_those_who_are_asked_about() {
    let store = Store::with_tokens(100, 0);
    let caller = crate::format::golden::intent().caller;
    let decoded = |whose| {
        let page = store.ledger.read(|txn| txn.intent_page_of(IntentSet::Open, &whose, None));
        page.unwrap().intents.len()
    };
    let (user, agent) = (caller.user.to_uppercase(), caller.agent.to_uppercase());
    assert_eq!(
        [Whose::User(&user), Whose::Agent(&agent), Whose::Both(&caller)].map(decoded),
        [100; 3]
    );
    assert_eq!([Whose::User(&agent), Whose::Agent(&user)].map(decoded), [0; 2]);
}

#[test]
fn an_agents_list_passes_over_the_hours_that_have_none_of_its_intents() {
    let store = Store::with_tokens(MANY, 0);
    let list = |caller: &oncegate_core::Caller| {
        store.work_of(|ledger| {
            let mut page = IntentPage { intents: Vec::new(), next: None, bytes: 0 };
            let mut count = 0;
            loop {
                let (whose, after) = (Whose::Both(caller), page.next);
                page = ledger.read(|txn| txn.listed_intent_page(IntentSet::Open, &whose, after))?;
                count += page.intents.len();
                if page.next.is_none() {
                    return Ok(count);
                }
            }
        })
    };
    let owner = crate::format::golden::intent().caller;
    assert_eq!(list(&owner).0, MANY as usize);
    let (count, work) = list(&oncegate_core::Caller::new("kim", "rare"));
    assert!(count == 0 && work.rows_read < 300, "{work:?}");

    store.pass_a_day();
    store.ledger.commit(|txn| txn.prune_these(IntentSet::Open, &[id(0)])).unwrap();
    assert_eq!(list(&owner).0, MANY as usize - 1);
}

#[test]
fn a_search_by_time_reads_one_row_for_each_chapter() {
    let store = Store::with_tokens(0, 0);
    let at = Time::from_unix_seconds;
    let index = store.ledger.commit(move |txn| {
        let chapters = [[10, 20], [90, 30], [40, 50], [70, 80]];
        (0..)
            .zip(chapters)
            .try_for_each(|(number, times)| txn.index_chapter(number, &[], &times.map(at)))
    });
    index.unwrap();
    let (outside, work) = store.work_of(|ledger| {
        ledger.read(|txn| txn.chapters_outside(Some(at(50)), Some(at(60)), 0..9))
    });
    assert!(outside == [0, 3] && work.rows_read <= 5, "{outside:?} {work:?}");
}
