//! What replay and backtest work out about tasks from the records so far.

use std::collections::{BTreeMap, HashMap};

use oncegate_core::{Digest, Event, Record, TaskId, Terms};

/// The start of a hash of a user and an agent.
type Pair = [u8; 8];

#[derive(Default)]
pub(super) struct Tasks {
    live: HashMap<TaskId, Task>,
    /// For each user and agent, the latest record in which a call in no task set each mark.
    shared_marks: HashMap<Pair, BTreeMap<String, u64>>,
    /// The latest record that set a mark for people who have been erased.
    erased_mark_seq: u64,
    /// The latest activation that changed what tools mark or vouch for.
    pub(super) rules_seq: u64,
}

struct Task {
    began_with: u64,
    /// Unless its first record is erased.
    pair: Option<Pair>,
    marks: Vec<String>,
    /// The records that vouched for anything, in order, with their events.
    vouchers: Vec<(u64, Event)>,
}

impl Tasks {
    /// Takes in what any record says of a task's life and facts.
    pub(super) fn follow(&mut self, record: &Record) {
        let Some(id) = record.task_id else { return };
        match record.event {
            Event::TaskBegin => {
                let task = Task {
                    began_with: record.seq,
                    pair: pair(record),
                    marks: Vec::new(),
                    vouchers: Vec::new(),
                };
                self.live.entry(id).or_insert(task);
            }
            Event::TaskEnd => drop(self.live.remove(&id)),
            _ => {}
        }
        if let (Some(task), Some(_)) = (self.live.get_mut(&id), record.facts) {
            task.vouchers.push((record.seq, record.event));
        }
    }

    /// For a call that is spent.
    pub(super) fn set_marks<'m>(
        &mut self,
        record: &Record,
        marks: impl IntoIterator<Item = &'m String>,
    ) {
        for mark in marks {
            match (record.task_id, pair(record)) {
                (Some(id), _) => {
                    let task = self.live.get_mut(&id).filter(|task| !task.marks.contains(mark));
                    task.into_iter().for_each(|task| task.marks.push(mark.clone()));
                }
                (None, _) if self.live.is_empty() => {}
                (None, Some(pair)) => drop(
                    self.shared_marks.entry(pair).or_default().insert(mark.clone(), record.seq),
                ),
                (None, None) => self.erased_mark_seq = record.seq,
            }
        }
    }

    /// Whether the record's task, if it names one, has begun, has not been ended, and is its caller's.
    pub(super) fn admits(&self, record: &Record) -> bool {
        let Some(id) = record.task_id else { return true };
        let is_theirs =
            |task: &Task| task.pair.zip(pair(record)).is_none_or(|(own, its)| own == its);
        self.live.get(&id).is_some_and(is_theirs)
    }

    /// Of the marks after which the call asks, those that its task does not have.
    pub(super) fn unset_marks(&self, record: &Record, terms: &Terms) -> Vec<String> {
        let Some(task) = self.of(record).filter(|task| task.began_with > self.rules_seq) else {
            return Vec::new();
        };
        let shared = pair(record).and_then(|pair| self.shared_marks.get(&pair));
        let is_shared = |mark| {
            shared.and_then(|marks| marks.get(mark)).is_some_and(|seq| *seq > task.began_with)
        };
        terms
            .marks_read()
            .filter(|mark| !task.marks.contains(mark) && !is_shared(*mark))
            .cloned()
            .collect()
    }

    /// Whether an erased record may have set a mark in the record's task.
    pub(super) fn may_have_unknown_marks(&self, record: &Record) -> bool {
        self.of(record).is_some_and(|task| task.began_with < self.erased_mark_seq)
    }

    /// The event of the record `seq`, if that vouched for something in the same task, and still does.
    pub(super) fn voucher(&self, record: &Record, seq: u64) -> Option<Event> {
        let vouchers = &self.of(record)?.vouchers;
        let (_, event) =
            vouchers.get(vouchers.binary_search_by_key(&seq, |(own, _)| *own).ok()?)?;
        Some(*event).filter(|event| *event != Event::Settle || seq > self.rules_seq)
    }

    fn of(&self, record: &Record) -> Option<&Task> {
        self.live.get(&record.task_id?)
    }
}

fn pair(record: &Record) -> Option<Pair> {
    let (user, agent) =
        (record.personal.acting_on_behalf_of.as_ref()?, record.personal.actor.as_ref()?);
    Digest::of_parts(&[user.as_bytes(), agent.as_bytes()]).0.first_chunk().copied()
}
