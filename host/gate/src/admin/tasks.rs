//! Reading tasks.

use oncegate_core::TaskId;

use crate::base::{Error, Result};
use crate::decision::task_view;
use crate::gate::Admin;
use crate::model::view::Task;

/// A task is at most some tens of kilobytes, so this bounds a page by bytes too.
const PAGE_MAX: usize = 100;

impl Admin {
    /// One task, unless it has been pruned.
    pub fn task(&self, id: TaskId) -> Result<Task> {
        let task = self
            .shared
            .ledger
            .read(|txn| txn.task(id)?.map(|task| task_view(txn, task)).transpose())?;
        let task = task.ok_or_else(|| Error::from(oncegate_ledger::Error::UnknownTask(id)))?;
        self.actor.may_speak_for(&task.agent).map_err(Error::Forbidden)?;
        Ok(task)
    }

    /// The next few tasks past `after`, oldest first. There are none only at the end.
    pub fn tasks(&self, after: Option<TaskId>) -> Result<Vec<Task>> {
        Ok(self.shared.ledger.read(|txn| {
            txn.tasks(after, PAGE_MAX)?.into_iter().map(|task| task_view(txn, task)).collect()
        })?)
    }
}
