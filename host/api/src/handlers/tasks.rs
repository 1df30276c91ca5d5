//! The operations on tasks.

use oncegate::view::{BegunTask, Task};
use oncegate::{Caller, Error, NewTask, Result, TaskId};

use crate::context::Context;
use crate::wire::{Message, Nothing, Page, TaskQuery, TaskRequest};

pub(crate) fn begin(context: &Context, _: &str, request: TaskRequest) -> Result<BegunTask> {
    let TaskRequest { user, agent, permissions, attributes, prompt, title, ttl, session } = request;
    let mut caller = Caller::new(user, agent).permissions(permissions.unwrap_or_default());
    caller.attributes = attributes.unwrap_or_default();
    let mut task = NewTask::new(&caller).prompt(prompt.unwrap_or_default());
    (task.title, task.ttl, task.session) = (title, ttl.map(Into::into), session);
    context.gate.begin_task(&task)
}

pub(crate) fn say(context: &Context, id: &str, message: Message) -> Result<Task> {
    context.gate.say(task_id(id)?, &message.prompt)
}

pub(crate) fn end(context: &Context, id: &str, _: Nothing) -> Result<Task> {
    context.gate.end_task(task_id(id)?)
}

pub(crate) fn get(context: &Context, id: &str, _: Nothing) -> Result<Task> {
    context.gate.admin().task(task_id(id)?)
}

pub(crate) fn list(context: &Context, _: &str, query: TaskQuery) -> Result<Page<Task>> {
    let mut items = context.gate.admin().tasks(query.after)?;
    let next = items.last().map(|task| task.task_id.to_string());
    let fits =
        |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|wanted| wanted == own);
    items.retain(|task| {
        fits(&query.user, &task.user)
            && fits(&query.agent, &task.agent)
            && (query.all || task.state == "live")
    });
    Ok(Page { items, next })
}

fn task_id(text: &str) -> Result<TaskId> {
    text.trim()
        .parse()
        .map_err(|_| Error::NotFound("no task has that id, which is 36 hex digits".into()))
}
