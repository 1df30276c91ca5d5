//! What a task says to a call, and what a call that is spent leaves in its task.
//!
//! INVARIANT: both happen in the call's own commit, so no send can slip past a read that marks.

use oncegate_core::{Caller, Record, Task, TaskFacts, Terms};

use crate::format::Space;
use crate::rules::Facts;
use crate::{Result, Txn};

impl Txn<'_> {
    /// With no task, nothing is vouched and every mark counts as set.
    pub(crate) fn task_facts(&mut self, task: Option<&Task>, terms: &Terms) -> Result<TaskFacts> {
        let Some(task) = task else { return Ok(TaskFacts::default()) };
        let mut facts =
            TaskFacts { vouched_by: self.vouchers(task, &terms.needs)?, unset_marks: Vec::new() };
        if terms.reads_marks() && !self.has_every_mark(task) {
            let set = self.marks_of(task)?;
            facts
                .unset_marks
                .extend(terms.marks_read().filter(|mark| !set.contains(mark)).cloned());
        }
        Ok(facts)
    }

    /// Whether the rules have changed under it, so that what its agent has seen is unknown.
    pub fn has_every_mark(&self, task: &Task) -> bool {
        task.began_with < self.head.task_rules_seq
    }

    /// Those that its own calls have set, and those of its user's and agent's calls in no task.
    pub fn marks_of(&self, task: &Task) -> Result<Vec<String>> {
        let mut marks = task.marks.clone();
        let shared = self.pair(&task.caller)?.marks.into_iter();
        marks.extend(shared.filter(|(_, seq)| *seq > task.began_with).map(|(mark, _)| mark));
        Ok(Vec::from_iter(marks))
    }

    pub(crate) fn set_marks(
        &mut self,
        task: Option<&mut Task>,
        caller: &Caller,
        terms: &Terms,
        record: &mut Record,
    ) -> Result<()> {
        record.marks.clone_from(&terms.sets_marks);
        match task {
            _ if terms.sets_marks.is_empty() => Ok(()),
            Some(task) if terms.sets_marks.iter().all(|mark| task.marks.contains(mark)) => Ok(()),
            Some(task) => {
                task.marks.extend(terms.sets_marks.iter().cloned());
                self.put(Space::Task, &task.id.0, task)
            }
            None => {
                let (mut pair, seq) = (self.pair(caller)?, self.next_seq()?);
                pair.marks.extend(terms.sets_marks.iter().map(|mark| (mark.clone(), seq)));
                self.save_pair(caller, &pair)
            }
        }
    }

    /// For a call that people have approved.
    pub(crate) fn vouch_for_needs(
        &mut self,
        task: &mut Task,
        terms: &Terms,
        record: &mut Record,
    ) -> Result<()> {
        let keys = terms.needs.iter().flat_map(|need| need.approval_adds.iter().copied()).collect();
        self.add_facts(task, &Facts { keys, is_result: false }, record).map(drop)
    }
}
