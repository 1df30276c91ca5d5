//! A client's session as a task: its prompt is said, and each of its calls is authorized and settled.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use oncegate::{Code, Decision, Gate, Identity, Outcome, Role, SESSION_PREFIX};
use oncegate_api::wire::{Arguments, CallRequest, Nothing, TaskRequest};
use oncegate_api::{self as api, Connection};

use super::client::Client;
use super::event::Event;
use super::notes::Notes;
use super::tools::ToolCall;
use crate::commands::inbox;
use crate::options::{GlobalOptions, UserContext, account};

const POLL: Duration = Duration::from_millis(200);

#[derive(Args, Clone)]
pub(crate) struct Terms {
    /// How long a call waits for a person before it is refused with the link
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    pub(super) wait: u32,
    /// Skip the client's own permission prompt for a call that the gate allows
    #[arg(long)]
    pub(super) skip_prompts: bool,
    /// The person on whose behalf the agent acts; by default this account's name
    #[arg(long)]
    user: Option<String>,
    /// The agent's name; by default the client's
    #[arg(long)]
    agent: Option<String>,
    /// Where the calls run, for approvers; by default the client's name
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// With --server, a file that holds an executor's key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    context: UserContext,
}

pub(super) enum Verdict {
    Allow,
    /// With words for the model.
    Refuse(String),
}

pub(super) struct Session<'s> {
    options: &'s GlobalOptions,
    terms: &'s Terms,
    event: &'s Event,
    client: Client,
    connection: Connection,
    /// Unless it is served.
    gate: Option<Gate>,
    notes: Notes,
}

impl<'s> Session<'s> {
    pub(super) fn open(
        options: &'s GlobalOptions,
        client: Client,
        terms: &'s Terms,
        event: &'s Event,
    ) -> Result<Self> {
        ensure!(!event.session().is_empty(), "the event's `session_id` is empty");
        let gate = options.server.is_none().then(|| options.open()).transpose()?;
        let connection = match (&gate, &terms.key_file) {
            (Some(gate), _) => {
                Connection::local(gate, Identity::new("hook", [Role::Executor]), None)
            }
            (None, Some(file)) => {
                let key = Some(oncegate::read_text(file, 64 << 10, "a key")?);
                GlobalOptions { key, ..options.clone() }.connect()?
            }
            (None, None) => options.connect()?,
        };
        Ok(Self { options, terms, event, client, connection, gate, notes: Notes::of(options) })
    }

    pub(super) fn say(&self) -> Result<()> {
        let title = format!(
            "{} in {:.200}",
            self.client.name(),
            self.event.cwd().unwrap_or("an unknown folder")
        );
        let task = TaskRequest {
            user: self.user(),
            agent: self.agent(),
            session: Some(self.event.session().into()),
            prompt: self.event.typed_words().map(|words| api::prompt_to_send(words.into())),
            title: Some(title),
            ..TaskRequest::default()
        };
        self.connection.send::<api::BeginTask>("", task)?;
        self.notes.forget_old();
        Ok(self.gate.iter().try_for_each(oncegate_server::start_following)?)
    }

    pub(super) fn authorize(&self) -> Result<Verdict> {
        let deadline = Instant::now() + Duration::from_secs(self.terms.wait.into());
        let (call, key) = (self.tool_call()?, self.event.call_key()?);
        // So that nobody is asked about a call that could not run as they were shown it.
        if call.is_as_sent {
            let foreseen = self.connection.send::<api::Check>("", self.request(&call)?)?;
            if let Some(reason) = call.differs_from(&foreseen, true) {
                return Ok(Verdict::Refuse(reason));
            }
        }
        let mut decision = self.connection.send::<api::Authorize>("", self.request(&call)?)?;
        if decision.verdict == oncegate::Verdict::Pending {
            self.announce(&mut decision);
            if self.wait_for_answer(&decision, deadline)? {
                // A link may have changed meanwhile, which makes it another call.
                decision = self
                    .connection
                    .send::<api::Authorize>("", self.request(&self.tool_call()?)?)?;
                self.announce(&mut decision);
            }
        }
        let Some(id) = decision.intent_id.filter(|_| decision.is_allow()) else {
            return Ok(Verdict::Refuse(reason(&call, &decision)));
        };
        if let Some(reason) = call.differs_from(&decision, false) {
            self.connection.settle(&id.to_string(), Outcome::Failed, None)?;
            return Ok(Verdict::Refuse(reason));
        }
        // Without its note a call stays unsettled, and so charged.
        _ = self.notes.write(key, id);
        Ok(Verdict::Allow)
    }

    /// A tool's error does not prove that nothing happened, so a call that ran is always `done`.
    pub(super) fn settle(&self) -> Result<()> {
        if let Some(id) = self.notes.take(self.event.call_key()?) {
            self.connection.settle(&id, Outcome::Done, self.event.result().as_deref())?;
        }
        Ok(())
    }

    fn tool_call(&self) -> Result<ToolCall> {
        let (name, input) = self.event.tool()?;
        if let Some(call) = ToolCall::built_in(&name, input, self.event.cwd()?)? {
            return Ok(call);
        }
        let policy = self.connection.send::<api::GetPolicy>("active", Nothing {})?;
        ToolCall::other(&name, input, |tool| policy.tools.contains_key(tool))
    }

    fn request(&self, call: &ToolCall) -> Result<CallRequest> {
        let permissions =
            Some(self.terms.context.permissions.clone()).filter(|given| !given.is_empty());
        Ok(CallRequest {
            tool: call.tool.clone(),
            arguments: Arguments(call.arguments.clone()),
            user: Some(self.user()),
            agent: Some(self.agent()),
            permissions: Some(permissions.unwrap_or_else(|| vec!["*:*".into()])),
            attributes: Some(self.terms.context.attributes()?),
            target: Some(self.terms.target.clone().unwrap_or_else(|| self.client.name().into())),
            task: Some(format!("{SESSION_PREFIX}{}", self.event.session())),
            ..CallRequest::default()
        })
    }

    /// Sees to it that a request has a page, whose server also sends the notices.
    fn announce(&self, decision: &mut Decision) {
        if let (Some(gate), Some(id), oncegate::Verdict::Pending) =
            (&self.gate, decision.intent_id, decision.verdict)
        {
            // The request can still be answered in a terminal.
            _ = inbox::start_if_absent(self.options);
            decision.approval_url =
                self.options.pages_origin(gate).map(|origin| api::request_url(&origin, id));
        }
    }

    /// Whether a person has said yes or no. Asking again about a revoked request would file a new one.
    fn wait_for_answer(&self, request: &Decision, deadline: Instant) -> Result<bool> {
        let id = request.intent_id.map(|id| id.to_string()).unwrap_or_default();
        while Instant::now() + POLL <= deadline {
            std::thread::sleep(POLL);
            match self.connection.send::<api::GetIntent>(&id, Nothing {}).map(|intent| intent.state)
            {
                Ok(state) if state == "pending" => {}
                Err(oncegate::Error::Unavailable(_)) => {}
                Ok(state) if state == "approved" || state == "rejected" => return Ok(true),
                Ok(state) => anyhow::bail!("its request is now {state}"),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(false)
    }

    fn user(&self) -> String {
        self.terms.user.clone().unwrap_or_else(account)
    }

    fn agent(&self) -> String {
        self.terms.agent.clone().unwrap_or_else(|| self.client.name().into())
    }
}

fn reason(call: &ToolCall, decision: &Decision) -> String {
    let advice = match (&decision.code, decision.intent_id) {
        (Code::HumanApprovalRequired, Some(id)) => {
            let link = decision
                .approval_url
                .as_ref()
                .map(|url| format!("at {url} or "))
                .unwrap_or_default();
            format!(
                "The user can approve it {link}with `oncegate approve {id}`. Make the very same call again after that."
            )
        }
        (Code::UnschemedField, _)
            if let Some(line) = decision.field.as_ref().and_then(|field| call.line_for(field)) =>
        {
            format!(
                "If it is harmless, the user can add this line under [tools.{}] in the policy: {line}",
                call.tool
            )
        }
        (Code::Unavailable, _) => "It may work later.".into(),
        _ => "Do not look for a way around this.".into(),
    };
    format!("{}: {}. {advice}", decision.code.as_str(), decision.message.trim_end_matches('.'))
}
