//! The commands about tasks.

use std::num::NonZeroU32;

use anyhow::Result;
use clap::{Args, Subcommand};
use oncegate::TaskId;
use oncegate::view::Task;
use oncegate_api::wire::{Message, Nothing, TaskQuery, TaskRequest};
use oncegate_api::{self as api, prompt_to_send};

use crate::options::{GlobalOptions, UserContext, text_or_file};
use crate::output::{Output, Status, count, details, joined, note, table, text};

const PROMPT_FILE_BYTES_MAX: usize = 256 << 20;

#[derive(Subcommand)]
pub(crate) enum TaskCommand {
    /// Begin a conversation, and get its id and its key
    Begin(Begin),
    /// Tell a task a later message of its user's
    Say {
        /// The task's id
        id: TaskId,
        /// What the user typed: text, @FILE, or - for standard input
        #[arg(value_name = "TEXT", allow_hyphen_values = true)]
        prompt: String,
    },
    /// End a task, which voids its open intents and its key
    End {
        /// The task's id
        id: TaskId,
    },
    /// Show one task
    Show {
        /// The task's id
        id: TaskId,
    },
    /// List the live tasks
    List {
        /// Only this user's
        #[arg(long)]
        user: Option<String>,
        /// Only this agent's
        #[arg(long)]
        agent: Option<String>,
        /// Those that are over too
        #[arg(long)]
        all: bool,
    },
}

#[derive(Args)]
pub(crate) struct Begin {
    /// The person on whose behalf the agent acts
    #[arg(long)]
    user: String,
    /// The agent
    #[arg(long)]
    agent: String,
    #[command(flatten)]
    context: UserContext,
    /// What the user typed, whose words are vouched: text, @FILE, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A heading for approvers
    #[arg(long)]
    title: Option<String>,
    /// How long it lives past its last use, such as 2h, or in seconds; by default 8 hours
    #[arg(long, value_name = "TIME", value_parser = crate::options::lifetime)]
    ttl: Option<NonZeroU32>,
}

pub(crate) fn run(options: &GlobalOptions, command: &TaskCommand, out: Output) -> Result<Status> {
    let gate = options.connect()?;
    let task = match command {
        TaskCommand::Begin(begin) => {
            let begun = gate.send::<api::BeginTask>("", begin.to_request()?)?;
            begun.task.warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
            return out.show(&begun, || describe(&begun.task, Some(&begun.key)));
        }
        TaskCommand::List { user, agent, all } => {
            let tasks = super::all_pages(|after| {
                let (user, agent, after) =
                    (user.clone(), agent.clone(), after.and_then(|id| id.parse().ok()));
                gate.send::<api::ListTasks>("", TaskQuery { user, agent, all: *all, after })
            })?;
            return out.show(&tasks, || {
                [table(tasks.iter().map(row)), vec![count(tasks.len(), "task")]].concat()
            });
        }
        TaskCommand::Say { id, prompt } => {
            gate.send::<api::Say>(&id.to_string(), Message { prompt: read_prompt(prompt)? })?
        }
        TaskCommand::End { id } => gate.send::<api::EndTask>(&id.to_string(), Nothing {})?,
        TaskCommand::Show { id } => gate.send::<api::GetTask>(&id.to_string(), Nothing {})?,
    };
    task.warning.iter().for_each(|warning| note(&format!("warning: {warning}")));
    out.show(&task, || describe(&task, None))
}

impl Begin {
    fn to_request(&self) -> Result<TaskRequest> {
        Ok(TaskRequest {
            user: self.user.clone(),
            agent: self.agent.clone(),
            permissions: Some(self.context.permissions.clone()),
            attributes: Some(self.context.attributes()?),
            prompt: self.prompt.as_deref().map(read_prompt).transpose()?,
            title: self.title.clone(),
            ttl: self.ttl,
            session: None,
        })
    }
}

fn read_prompt(argument: &str) -> oncegate::Result<String> {
    text_or_file(argument, PROMPT_FILE_BYTES_MAX, "a prompt").map(prompt_to_send)
}

fn row(task: &Task) -> [String; 5] {
    let title = task.title.clone().or(task.standing.then(|| "(standing)".into()));
    let caller = format!("{} for {}", task.agent, task.user);
    [task.task_id.to_string(), task.state.clone(), caller, marks(task), title.unwrap_or_default()]
}

fn marks(task: &Task) -> String {
    if task.every_mark { "all, since the policy changed".into() } else { task.marks.join(", ") }
}

fn describe(task: &Task, key: Option<&str>) -> Vec<String> {
    let attributes = task.attributes.iter().map(|(name, value)| format!("{name}={value}"));
    let details = details([
        ("title", text(&task.title)),
        ("caller", Some(format!("{} for {}", task.agent, task.user))),
        ("permissions", joined(&task.permissions, ", ")),
        ("attributes", joined(attributes, ", ")),
        ("facts", Some(task.facts.to_string())),
        ("marks", Some(marks(task)).filter(|marks| !marks.is_empty())),
        ("expires", task.expires_at.map(|time| format!("{time:.0}, unless it is used"))),
        ("key", key.map(Into::into)),
    ]);
    let kind = if task.standing { "  standing" } else { "" };
    [vec![format!("{}  {}{kind}", task.task_id, task.state)], details].concat()
}
