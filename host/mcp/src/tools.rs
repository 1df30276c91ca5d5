//! `tools/list` and `tools/call`: the part of MCP that the gate judges.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::{Code, Decision, Error, IntentId, Outcome, STANDING_TASK, Tool, Verdict};
use oncegate_api::wire::{Arguments, CallRequest, Nothing};
use oncegate_api::{Authorize, Check, Withdraw};
use serde_json::json;

use crate::headers;
use crate::memory::Memory;
use crate::message::*;
use crate::paused::Cleared;
use crate::relay::Relayed;
use crate::session::{Exchange, Origin, Session};
use crate::upstream::Upstream;

/// With the intent's id. It grants nothing: a call that comes back is authorized like any other.
const AWAITING_APPROVAL: &str = "oncegate:approval:";
/// Clients give up on a request after a minute, and on a call after ten rounds.
const HOLD: Duration = Duration::from_secs(45);
const WATCH: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(200);

impl Exchange {
    pub(crate) async fn list_tools(&self) -> Reply {
        let upstream = self.session.upstream(&self.hello).await?;
        *self.session.tools.lock() = None;
        let (definitions, policy) =
            (self.definitions(&upstream).await?, self.session.policy(None).await?);
        let is_shown = |definition: &&Object| {
            let tool = policy.tools.get(&definition.text("name"));
            tool.is_some_and(|tool| {
                tool.is_permitted_by(&self.origin.caller.permissions)
                    && !self.is_withheld(tool, definition)
            })
        };
        let shown: Vec<_> = definitions.iter().filter(is_shown).collect();
        if shown.is_empty() {
            let help = "the policy declares none of the server's tools, or the user has no permission for them";
            tracing::warn!(event = "no_tools", hidden = definitions.len(), help);
        }
        Ok(object! {"tools" => shown})
    }

    pub(crate) async fn call_tool(&self) -> Reply {
        // Before anything is spent, so that an upstream which does not start costs no approval.
        let upstream = self.session.upstream(&self.hello).await?;
        let relayed = match self.resume("tools/call") {
            Some(paused) => self.relay_paused(&upstream, paused).await,
            None => match self.clear(&upstream).await? {
                Ok(cleared) => self.relay(&upstream, cleared, None).await,
                Err(result) => return Ok(result),
            },
        };
        let (reply, id, error_is_harmless) = match relayed {
            Relayed::Answered(reply, Some(id)) => {
                (reply, id.to_string(), self.session.settings.errors_mean_nothing_happened)
            }
            Relayed::Unsent(reply, Some(id)) => (reply, id.to_string(), true),
            Relayed::Answered(reply, None)
            | Relayed::Unsent(reply, None)
            | Relayed::Open(reply) => return reply,
        };
        let memory = self.origin.memory.clone();
        match &reply {
            // Before the client hears, so that its next call finds what this result vouches for.
            Ok(result) if result.get("isError") != Some(true) => {
                let vouching = self.result_that_vouches(result);
                self.session.settle(id, Outcome::Done, vouching, memory).await;
            }
            _ if error_is_harmless => self.session.settle(id, Outcome::Failed, None, memory).await,
            _ => {}
        }
        reply
    }

    /// `structuredContent`, or else a sole text block, if the policy wants this tool's result.
    fn result_that_vouches(&self, result: &Object) -> Option<String> {
        let policy = self.session.known_policy()?;
        policy.task_rules.get(&self.params.text("name")).filter(|rule| !rule.vouches.is_empty())?;
        if let Some(structured) = result.raw("structuredContent").filter(|raw| raw.get() != "null")
        {
            return Some(structured.get().into());
        }
        let [block] = result.get::<[Object; 1]>("content")?;
        (block.text("type") == "text").then(|| block.text("text"))
    }

    /// The call as it may run, or else the result that tells the model why not.
    async fn clear(&self, upstream: &Arc<Upstream>) -> Result<Result<Cleared, Object>, Object> {
        const MEMBERS: [&str; 6] =
            ["name", "arguments", "_meta", "inputResponses", "requestState", "task"];
        let (name, arguments) =
            (self.params.text("name"), self.params.raw("arguments").map_or("{}", |raw| raw.get()));
        if name.is_empty()
            || !arguments.starts_with(['{', 'n'])
            || !self.params.0.keys().all(|key| MEMBERS.contains(&&**key))
        {
            return Err(error(
                INVALID_PARAMS,
                "a call has a tool's `name`, and `arguments` that are an object",
            ));
        }
        let definitions = self.definitions(upstream).await?;
        let definition = definitions.iter().find(|definition| definition.text("name") == name);
        let mirrored = |arguments: Object| {
            definition
                .map(|d| headers::of_arguments(&d.part("inputSchema"), &arguments))
                .unwrap_or_default()
        };
        let reservation = match self.origin.memory.reserve(arguments.as_bytes()).await {
            Ok(reservation) => reservation,
            Err(problem) => return Ok(Err(refusal(&undecided(problem.into())))),
        };
        if let Some(headers) = &self.origin.headers {
            headers::check(headers, &mirrored(self.params.part("arguments")), self.is_modern())?;
        }
        let twin_key = twin_key_in(arguments);
        drop(reservation);
        if let Some(key) = twin_key {
            // A policy cannot know which of the two the server will read, but a person sees both.
            let policy = self.session.policy(None).await?;
            if policy.tools.get(&name).is_some_and(|tool| !tool.wide) {
                return Err(error(INVALID_REQUEST, appears_twice(&key)));
            }
        }
        if self.session.settings.withhold_changed_tools {
            let policy = self.session.policy(None).await?;
            if policy
                .tools
                .get(&name)
                .is_some_and(|tool| definition.is_none_or(|d| self.is_withheld(tool, d)))
            {
                let text = "This tool has changed since its policy was written, and is withheld until an operator has looked. Do not try again.";
                return Ok(Err(tool_error(text, None)));
            }
        }
        let caller = self.origin.caller.clone();
        let call = CallRequest {
            tool: name.clone(),
            arguments: Arguments(arguments.into()),
            user: Some(caller.user),
            agent: Some(caller.agent),
            permissions: Some(caller.permissions),
            attributes: Some(caller.attributes),
            target: Some(self.session.target.clone()),
            task: Some(self.origin.task.clone().unwrap_or(STANDING_TASK.into())),
            ..CallRequest::default()
        };
        let has_come_back = self.params.text("requestState").starts_with(AWAITING_APPROVAL);
        let action = self.params.part("inputResponses").part("approval").get::<String>("action");
        let declined = action.as_ref().is_some_and(|action| action != "accept");
        if action.as_deref() == Some("decline") && self.withdraw(&call).await {
            return Ok(Err(tool_error(
                "The user declined this call, so its request is withdrawn. Do not try it again.",
                None,
            )));
        }
        if has_come_back && !declined {
            await_answer(&self.session, &self.origin, &call, HOLD).await?;
        }
        let decision = self.session.decide::<Authorize>(&call, &*self.origin.memory).await;
        let decision = decision.unwrap_or_else(undecided);
        let canonical = match (&decision.code, &decision.arguments) {
            (Code::Ok, Some(canonical)) => canonical,
            _ if decision.verdict == Verdict::Pending && !declined => {
                return self.ask_person(&decision, call).map(Err);
            }
            _ => return Ok(Err(refusal(&decision))),
        };
        let policy = self.session.policy(decision.policy_version).await.ok();
        let may_ask =
            policy.is_some_and(|policy| policy.tools.get(&name).is_some_and(Tool::only_reads));
        let answers = self.params.clone().only(|key| {
            may_ask && !has_come_back && ["inputResponses", "requestState"].contains(&key)
        });
        let params = answers.with("name", &name).with("arguments", canonical);
        let mirrored =
            if upstream.is_modern() { mirrored(params.part("arguments")) } else { Vec::new() };
        Ok(Ok(Cleared {
            method: "tools/call".into(),
            params,
            mirrored,
            may_ask,
            intent_id: decision.intent_id,
        }))
    }

    /// Whether this very call had an open request, and no longer has.
    async fn withdraw(&self, call: &CallRequest) -> bool {
        let decision = self.session.decide::<Check>(call, &*self.origin.memory).await;
        match decision.ok().and_then(|decision| decision.intent_id) {
            Some(id) => {
                self.session.ask_gate::<Withdraw>(&id.to_string(), Nothing {}).await.is_ok()
            }
            None => false,
        }
    }

    fn ask_person(&self, decision: &Decision, call: CallRequest) -> Reply {
        let can_open_links = self.hello.capabilities.part("elicitation").has("url");
        let Some(url) = decision.approval_url.as_ref().filter(|_| can_open_links) else {
            return Ok(refusal(decision));
        };
        let message = format!("The call to `{}` is {}.", call.tool, decision.message);
        let link = object! {"mode" => "url", "url" => url, "message" => message};
        if self.is_modern() {
            let asked = object! {"approval" => object! {"method" => "elicitation/create", "params" => link}};
            let state = format!(
                "{AWAITING_APPROVAL}{}",
                decision.intent_id.map(|id| id.to_string()).unwrap_or_default()
            );
            // Each link is shown once. A request that was revoked or has expired gets a new one.
            let asked = Some(asked).filter(|_| self.params.text("requestState") != state);
            return Ok(
                object! {"resultType" => "input_required", "inputRequests" => asked, "requestState" => state},
            );
        }
        if let Some(id) = decision.intent_id {
            self.announce_answer(id, call);
        }
        let data = object! {"elicitations" => [link.with("elicitationId", &decision.intent_id)]};
        Err(error(URL_ELICITATION, explain(decision)).with("data", &data))
    }

    /// Tells the client once `call` no longer waits, however often it has been made.
    fn announce_answer(&self, id: IntentId, call: CallRequest) {
        if !self.session.watched.lock().insert(id) {
            return;
        }
        let (session, memory) = (Arc::downgrade(&self.session), self.origin.memory.clone());
        tokio::spawn(async move {
            let start = Instant::now();
            while let Some(session) = session.upgrade() {
                let has_ended = !is_pending(&session, &call, &*memory).await;
                if has_ended || start.elapsed() >= WATCH {
                    session.watched.lock().remove(&id);
                    if has_ended {
                        let (method, params) =
                            ("notifications/elicitation/complete", object! {"elicitationId" => id});
                        _ = session.notices.send(request((), method, &params));
                    }
                    return;
                }
                drop(session);
                tokio::time::sleep(POLL + start.elapsed() / 100).await;
            }
        });
    }

    async fn definitions(&self, upstream: &Arc<Upstream>) -> Result<Arc<Vec<Object>>, Object> {
        if let Some(known) = self.session.tools.lock().clone() {
            return Ok(known);
        }
        let (definitions, policy) =
            (Arc::new(upstream.tools(&self.hello).await?), self.session.policy(None).await);
        for definition in definitions.iter() {
            let name = definition.text("name");
            if policy
                .as_ref()
                .ok()
                .and_then(|policy| policy.tools.get(&name))
                .is_some_and(|tool| has_changed(tool, definition))
            {
                let (digest, withheld) =
                    (digest(definition), self.session.settings.withhold_changed_tools);
                tracing::warn!(
                    event = "tool_changed",
                    tool = name,
                    definition_digest = digest,
                    withheld
                );
            }
        }
        Ok(self.session.tools.lock().insert(definitions).clone())
    }

    fn is_withheld(&self, tool: &Tool, definition: &Object) -> bool {
        self.session.settings.withhold_changed_tools && has_changed(tool, definition)
    }
}

fn has_changed(tool: &Tool, definition: &Object) -> bool {
    tool.definition_digest.is_some() && tool.definition_digest != digest(definition)
}

fn digest(definition: &Object) -> Option<String> {
    crate::definitions::definition_digest(&oncegate_json::parse(&definition.to_line(), 200).ok()?)
}

async fn is_pending(session: &Session, call: &CallRequest, memory: &dyn Memory) -> bool {
    let decision = session.decide::<Check>(call, memory).await;
    decision
        .is_ok_and(|decision| decision.verdict == Verdict::Pending && decision.intent_id.is_some())
}

async fn await_answer(
    session: &Session,
    origin: &Origin,
    call: &CallRequest,
    most: Duration,
) -> Result<(), Object> {
    let start = Instant::now();
    while start.elapsed() < most && is_pending(session, call, &*origin.memory).await {
        tokio::time::sleep(POLL).await;
    }
    let still_holds = origin.still_holds.clone();
    match crate::blocking(move || Ok(still_holds.is_none_or(|holds| holds()))).await {
        Ok(true) => Ok(()),
        _ => Err(error(INVALID_REQUEST, "the credential has expired or has been revoked")),
    }
}

/// Only an outage is called one, since a model will try that again.
fn undecided(error: Error) -> Decision {
    let code = match error {
        Error::TooLarge(_) | Error::Invalid(_) => Code::InvalidArguments,
        Error::Forbidden(_) | Error::CredentialLapsed => Code::PermissionDenied,
        _ => Code::Unavailable,
    };
    Decision::new(code, error.to_string())
}

fn refusal(decision: &Decision) -> Object {
    tool_error(&explain(decision), Some(decision))
}

fn tool_error(text: &str, decision: Option<&Decision>) -> Object {
    let meta = decision.map(|decision| object! {"oncegate/decision" => decision});
    object! {"content" => json!([{"type": "text", "text": text}]), "isError" => true, "_meta" => meta}
}

/// What was wrong, and whether trying again can help.
fn explain(decision: &Decision) -> String {
    let advice = match (&decision.code, &decision.approval_url, decision.intent_id) {
        (Code::HumanApprovalRequired, Some(url), _) => &format!(
            "Show the user this link: {url} Once the call is approved there, make it again with the same arguments."
        ),
        (Code::HumanApprovalRequired, None, Some(id)) => &format!(
            "Once a person has approved intent {id}, make the call again with the same arguments."
        ),
        (Code::InvalidArguments | Code::UnschemedField, ..) => {
            "Correct the arguments and try again."
        }
        (Code::Rejected, ..) if decision.replacement.is_some() => {
            "The edited call is the one that may run."
        }
        (Code::ValueNotAllowed, ..) => "This value will never pass; another may.",
        (Code::Unavailable | Code::TooManyPending | Code::PolicyChanged, ..) => {
            "Trying again shortly may help."
        }
        (Code::OverDailyCap | Code::OverBudget | Code::ReadOnly, ..) => {
            "Trying again now will not help; tell the user."
        }
        _ => "Trying again will not help; tell the user.",
    };
    format!("The gate did not run this call ({}): {}. {advice}", decision.code, decision.message)
}
