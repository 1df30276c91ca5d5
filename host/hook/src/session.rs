//! A client's session as a task: its prompt is said, and each of its calls is authorized and settled.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use oncegate::view::PolicyDetails;
use oncegate::{Code, Decision, Digest, Outcome, SESSION_PREFIX, Verdict};
use oncegate_api::wire::{Arguments, CallRequest, Nothing, TaskRequest};
use oncegate_api::{self as api, Connection};
use oncegate_executor::{Executor, Permit, path_text, real_path};
use oncegate_rules::PathType;

use crate::client::Client;
use crate::event::{Event, Stage};
use crate::housekeeping::Housekeeping;
use crate::notes::{Note, Notes};
use crate::paths::Disk;
use crate::project::{check_gate_is_outside, project_of, worktrees};
use crate::reach::{self, Reach};
use crate::terms::Terms;
use crate::tools::ToolCall;
use crate::{advice, own_prompt};

pub(crate) enum Answer {
    /// The client goes on as it would without a hook.
    Pass,
    /// It need not ask its user.
    Allow,
    /// It must, with these words.
    Ask(String),
    /// With words for the model.
    Refuse(String),
}

pub(crate) struct Session<'s> {
    client: Client,
    terms: &'s Terms,
    event: &'s Event,
    connection: Connection,
    executor: Executor,
    notes: Notes<'s>,
    began_in: PathBuf,
    /// The project's working trees, with its own first. A conversation in the home folder has none.
    trees: Vec<PathBuf>,
}

impl<'s> Session<'s> {
    pub(crate) fn open(
        client: Client,
        terms: &'s Terms,
        event: &'s Event,
        connect: impl FnOnce() -> Result<Connection>,
    ) -> Result<Self> {
        ensure!(!event.session().is_empty(), "the event's `session_id` is empty");
        let session = Digest::of_parts(&[client.name().as_bytes(), event.session().as_bytes()]);
        let notes = Notes { folder: &terms.notes, session };
        let known = notes.began_in();
        let began_in: PathBuf = known.clone().map_or_else(|| event.cwd().map(Into::into), Ok)?;
        let project = project_of(&began_in);
        if let Some(project) = &project {
            check_gate_is_outside(&terms.notes, project)?;
        }
        let connection = connect()?;
        if known.is_none() {
            notes.begin_in(event.cwd()?).context("the hook cannot keep its notes")?;
        }
        let executor = Executor::new(connection.clone());
        let trees = project.as_deref().map(worktrees).unwrap_or_default();
        Ok(Self { client, terms, event, connection, executor, notes, began_in, trees })
    }

    pub(crate) async fn answer(&self, stage: Stage) -> Result<Answer> {
        let answer = match stage {
            Stage::BeforeTool | Stage::BeforeSkillCommand => self.authorize(stage).await,
            Stage::Prompt => self.say().await.map(|()| Answer::Pass),
            Stage::AfterTool => self.settle().await.map(|()| Answer::Pass),
            Stage::End | Stage::Idle => {
                self.withdraw_abandoned().await;
                Ok(Answer::Pass)
            }
        };
        self.executor.finish().await;
        answer
    }

    async fn say(&self) -> Result<()> {
        self.withdraw_abandoned().await;
        self.notes.forget_old();
        let typed = self.event.typed_words();
        let folder = self.began_in.to_string_lossy();
        let task = TaskRequest {
            user: self.terms.user.clone(),
            agent: self.or_clients_name(&self.terms.agent),
            session: Some(self.event.session().into()),
            prompt: typed.map(|words| api::prompt_to_send(words.into())),
            title: Some(format!("{} in {folder:.200}", self.client.name())),
            ..TaskRequest::default()
        };
        self.executor.ask::<api::BeginTask>("", task).await?;
        Ok(())
    }

    async fn withdraw_abandoned(&self) {
        for id in self.notes.take_abandoned() {
            // It may have been answered, or have run out.
            _ = self.executor.ask::<api::Withdraw>(&id, Nothing {}).await;
        }
    }

    async fn authorize(&self, stage: Stage) -> Result<Answer> {
        let as_named = match self.tool_call().await {
            Ok(call) => call,
            Err(error) if error.is::<NoPolicy>() => return Err(error),
            Err(error) => return self.refuse(&self.event.tool_name(), error).await,
        };
        let key = self.event.call_key()?;
        let mut call = as_named.clone();
        let mut foreseen = self.executor.check(&self.request(&call)).await;
        // Only a call that would pass unseen is looked into, so Git runs nowhere but in the project.
        // A file that it names may have gained a credential since a person agreed.
        if foreseen.code != Code::ApprovedByPolicy {
            call.reaches.retain(|reach| matches!(reach, Reach::Named(_)));
        }
        if foreseen.verdict != Verdict::Deny
            && let Some(closed) = self.closed_files_in_reach(&call).await?
        {
            call = call.with_closed_files(&closed)?;
            foreseen = self.executor.check(&self.request(&call)).await;
        }
        // So that nobody is asked about a call that could not run as they were shown it.
        if let Some(cause) = call.differs_from(&foreseen, true).filter(|_| call.is_as_sent) {
            return self.refuse(&call.tool, anyhow!(cause)).await;
        }
        let mut request = self.request(&call);
        if foreseen.verdict == Verdict::Pending {
            request.context = call.overwritten().map(|diff| [("overwrites".into(), diff)].into());
        }

        let mut cleared = self.clear(&request, key, Duration::ZERO).await;
        let has_asked =
            cleared.as_ref().is_err_and(|decision| decision.verdict == Verdict::Pending);
        if let (Err(pending), true) = (&cleared, has_asked) {
            if stage == Stage::BeforeTool && self.asks_in_client(pending) {
                self.notes.write(key, &Note::Asked(request.into()))?;
                return Ok(Answer::Ask(advice::for_user(pending)));
            }
            if !self.terms.wait.is_zero() {
                cleared = self.clear(&request, key, self.terms.wait).await;
            }
            self.notes.end_waiting(key);
        }
        let permit = match cleared {
            Ok(permit) => permit,
            Err(decision) => return Ok(Answer::Refuse(advice::for_model(&call, &decision))),
        };
        let mut fault = call.differs_from(permit.decision(), false);
        if has_asked && self.tool_call().await?.arguments != as_named.arguments {
            fault = Some("a symbolic link has changed while it waited".into());
        }
        // A budget may have come back since the check, whose refusal kept the hook from looking.
        if foreseen.verdict == Verdict::Deny && !call.reaches.is_empty() {
            fault = Some("the gate's answer changed while it was judged; make it again".into());
        }
        if let Some(cause) = fault {
            permit.give_up().await;
            return self.refuse(&call.tool, anyhow!(cause)).await;
        }
        // Without its note a call stays unsettled, and so charged.
        _ = self.notes.write(key, &Note::Spent(permit.begin().intent_id()));
        let person_agreed =
            has_asked || matches!(foreseen.code, Code::ApprovedByHuman | Code::ApprovedByGrant);
        Ok(if person_agreed || self.terms.skip_prompts { Answer::Allow } else { Answer::Pass })
    }

    /// A request is noted while it waits, and is withdrawn if the client goes.
    async fn clear(
        &self,
        call: &CallRequest,
        key: Digest,
        wait: Duration,
    ) -> Result<Permit, Box<Decision>> {
        let mut held = None;
        let on_pending = |request: &mut Decision| {
            drop(held.take());
            held = request.intent_id.and_then(|id| self.notes.begin_waiting(key, id).ok());
            (self.terms.on_pending)(&self.connection, request);
        };
        let clearing = self.executor.clear_within(call, wait, on_pending);
        if let Some(cleared) = self.terms.interrupted.run_until_cancelled(clearing).await {
            return cleared;
        }
        self.executor.withdraw(call).await;
        Err(Decision::new(Code::Revoked, "the client was interrupted, so its request is withdrawn")
            .into())
    }

    fn asks_in_client(&self, request: &Decision) -> bool {
        let has_prompt = self.client == Client::Claude && self.event.shows_prompts();
        has_prompt
            && self.terms.may_ask_in_client
            && own_prompt::can_answer(&self.connection, request)
    }

    /// The hook's own refusal, which is recorded like the gate's.
    async fn refuse(&self, tool: &str, cause: anyhow::Error) -> Result<Answer> {
        let call = CallRequest { tool: tool.into(), ..self.caller() };
        self.executor
            .refuse(&call, Decision::new(Code::InvalidArguments, format!("{cause:#}")))
            .await;
        Err(cause)
    }

    /// A tool's error does not prove that nothing happened, so a call that ran is always `done`.
    async fn settle(&self) -> Result<()> {
        let key = self.event.call_key()?;
        let result = self.event.result();
        match self.notes.take(key) {
            Some(Note::Spent(id)) => self.executor.settle(id, Outcome::Done, result).await,
            Some(Note::Asked(call)) => {
                self.notes.end_waiting(key);
                own_prompt::record_yes(&self.executor, &call).await?.begin().done(result).await;
            }
            None => {}
        }
        Ok(())
    }

    async fn tool_call(&self) -> Result<ToolCall> {
        let name = self.event.tool_name();
        ensure!(!name.is_empty(), "the event has no `tool_name`");
        let input = self.event.tool_input()?;
        let disk = Disk { cwd: self.event.cwd()?, trees: &self.trees };
        if let Some(call) = ToolCall::built_in(&name, &input, &disk)? {
            return Ok(call);
        }
        let policy = self.policy().await?;
        // Another layer must not take a call away from the one that judges all other tools.
        let owner = policy.tool_layers.get("other_tool");
        let is_beside = |tool: &str| owner.is_none() || policy.tool_layers.get(tool) == owner;
        ToolCall::other(&name, &input, |tool| policy.tools.contains_key(tool) && is_beside(tool))
    }

    async fn closed_files_in_reach(&self, call: &ToolCall) -> Result<Option<String>> {
        if call.reaches.is_empty() {
            return Ok(None);
        }
        let policy = self
            .executor
            .ask::<api::GetPolicyConfig>(
                "active",
                api::wire::WhichTool { tool: Some("shell".into()) },
            )
            .await?;
        let Some(files) = PathType::read(&policy.config, "file") else {
            return Ok(None);
        };
        Ok(reach::closed_files(&call.reaches, &|path| files.is_closed(path)))
    }

    async fn policy(&self) -> Result<PolicyDetails> {
        self.executor.ask::<api::GetPolicy>("active", Nothing {}).await.context(NoPolicy)
    }

    fn request(&self, call: &ToolCall) -> CallRequest {
        let mut attributes = self.folders();
        attributes.extend(self.terms.attributes.clone());
        CallRequest {
            tool: call.tool.clone(),
            arguments: Arguments(call.arguments.clone()),
            attributes: Some(attributes),
            ..self.caller()
        }
    }

    fn caller(&self) -> CallRequest {
        CallRequest {
            user: Some(self.terms.user.clone()),
            agent: Some(self.or_clients_name(&self.terms.agent)),
            permissions: Some(self.terms.permissions.clone()),
            attributes: Some(self.terms.attributes.clone()),
            target: Some(self.or_clients_name(&self.terms.target)),
            task: Some(format!("{SESSION_PREFIX}{}", self.event.session())),
            ..CallRequest::default()
        }
    }

    /// The attributes by which a policy knows where the agent is at home.
    fn folders(&self) -> BTreeMap<String, String> {
        let starts = [std::slice::from_ref(&self.began_in), &self.trees].concat();
        let starts = starts.get(..3).unwrap_or(&starts);
        let input = self.event.tool_input().unwrap_or_default();
        let own = Housekeeping::of(self.client, self.event.session(), starts, &input);
        let mut attributes = BTreeMap::new();
        attributes.insert("folders".into(), as_list(self.trees.iter().chain(&own.written)));
        attributes.insert("read_folders".into(), as_list(own.read.iter()));
        let project = self.trees.first().and_then(|root| path_text(root).ok());
        attributes.extend(project.map(|project| ("project".into(), project)));
        attributes
    }

    fn or_clients_name(&self, name: &Option<String>) -> String {
        name.clone().unwrap_or_else(|| self.client.name().into())
    }
}

/// The gate's failure, and so no fault of the call.
#[derive(Debug)]
struct NoPolicy;

impl std::fmt::Display for NoPolicy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the gate does not show its policy")
    }
}

/// A JSON array of each folder, by its name and by where that leads.
fn as_list<'f>(folders: impl Iterator<Item = &'f PathBuf>) -> String {
    let names = |folder: &Path| [Some(folder.to_path_buf()), real_path(folder).ok()];
    let texts =
        folders.flat_map(|folder| names(folder)).flatten().flat_map(|name| path_text(&name));
    serde_json::json!(std::collections::BTreeSet::from_iter(texts)).to_string()
}
