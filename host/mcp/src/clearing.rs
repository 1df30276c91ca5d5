//! From a client's `tools/call` to the gate's allow, and what the client is told while a person is asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::{Code, Decision, IntentId, Tool, Verdict};
use oncegate_api::wire::{Arguments, CallRequest};
use oncegate_executor::{Permit, explain, undecided};

use crate::headers::{self, Mirrored};
use crate::message::*;
use crate::paused::Cleared;
use crate::refusals::{record_malformed, refusal, tool_error};
use crate::session::Exchange;
use crate::upstream::Upstream;

/// With the intent's id. It grants nothing: a call that comes back is authorized like any other.
const AWAITING_APPROVAL: &str = "oncegate:approval:";
/// Clients give up on a request after a minute, and on a call after ten rounds.
const HOLD: Duration = Duration::from_secs(45);
const WATCH: Duration = Duration::from_secs(3600);
/// How long a watch may go on after its session has ended.
const WATCH_ROUND: Duration = Duration::from_secs(2);
const MEMBERS: [&str; 6] = ["name", "arguments", "_meta", "inputResponses", "requestState", "task"];

impl Exchange {
    /// The call as it may run, or else the result that tells the model why not.
    pub(crate) async fn clear(
        &self,
        upstream: &Arc<Upstream>,
    ) -> Result<Result<(Cleared, Permit), Object>, Object> {
        let name = self.params.text("name");
        // A list that fails takes no tool away by itself: the policy says which there are.
        let definitions = self.definitions(upstream).await.unwrap_or_default();
        let definition = definitions.iter().find(|definition| definition.text("name") == name);
        let policy = self.session.policy(None).await;
        let policy = policy.or_else(|fault| self.session.known_policy().ok_or(fault))?;
        let call = self.call(self.policy_name(&policy, &name));
        let tool = policy.tools.get(&call.tool);

        let reservation = match self.origin.memory.reserve(call.arguments.0.as_bytes()).await {
            Ok(reservation) => reservation,
            Err(problem) => return Ok(Err(refusal(&undecided(problem.into())))),
        };
        let form = self.check_form(&call, tool, definition);
        drop(reservation);
        if let Err(fault) = form {
            record_malformed(&self.executor(), &call, &fault).await;
            return Err(fault);
        }
        if let Some(cause) = tool.and_then(|tool| self.why_withheld(&name, tool, definition)) {
            let cause = Decision::new(Code::ToolNotAllowed, cause);
            return Ok(Err(refusal(&self.executor().refuse(&call, cause).await)));
        }

        let has_come_back = self.params.text("requestState").starts_with(AWAITING_APPROVAL);
        let action = self.params.part("inputResponses").part("approval").get::<String>("action");
        let declined = action.as_ref().is_some_and(|action| action != "accept");
        if action.as_deref() == Some("decline") && self.executor().withdraw(&call).await {
            let text =
                "The user declined this call, so its request is withdrawn. Do not try it again.";
            return Ok(Err(tool_error(text)));
        }
        if has_come_back && !declined {
            self.executor().await_answer(&call, HOLD).await;
            self.check_credential().await?;
        }
        let permit = match self.decide(&call).await? {
            Ok(permit) => permit,
            Err(request) if request.verdict == Verdict::Pending && !declined => {
                return self.ask_person(&request, call).map(Err);
            }
            Err(decision) => return Ok(Err(refusal(&decision))),
        };
        let policy = self.session.policy(permit.decision().policy_version).await.ok();
        let may_ask =
            policy.is_some_and(|policy| policy.tools.get(&call.tool).is_some_and(Tool::only_reads));
        let answers = self.params.clone().only(|key| {
            may_ask && !has_come_back && ["inputResponses", "requestState"].contains(&key)
        });
        let params = answers.with("name", &name).with("arguments", &permit.decision().arguments);
        let cleared = Cleared {
            method: "tools/call".into(),
            mirrored: mirrored(definition.filter(|_| upstream.is_modern()), &params),
            params,
            may_ask,
            intent_id: Some(permit.intent_id()),
        };
        Ok(Ok((cleared, permit)))
    }

    fn call(&self, tool: String) -> CallRequest {
        let arguments = self.params.raw("arguments").map_or("{}", |raw| raw.get());
        let parent = self.trace("traceparent");
        CallRequest {
            tool,
            context: parent.map(|parent| [("traceparent".into(), parent)].into()),
            arguments: Arguments(arguments.into()),
            ..CallRequest::by(&self.origin.caller, self.origin.task.clone(), &self.session.target)
        }
    }

    /// Refuses a request that the upstream could read otherwise than the gate does.
    fn check_form(
        &self,
        call: &CallRequest,
        tool: Option<&Tool>,
        definition: Option<&Object>,
    ) -> Result<(), Object> {
        let arguments = &call.arguments.0;
        if self.params.text("name").is_empty()
            || !arguments.starts_with(['{', 'n'])
            || !self.params.0.keys().all(|key| MEMBERS.contains(&&**key))
        {
            let message = "a call has a tool's `name`, and `arguments` that are an object";
            return Err(error(INVALID_PARAMS, message));
        }
        if let Some(headers) = &self.origin.headers {
            headers::check(headers, &mirrored(definition, &self.params), self.is_modern())?;
        }
        // A policy cannot know which of the two the server will read, but a person sees both.
        match twin_key_in(arguments).filter(|_| tool.is_some_and(|tool| !tool.wide)) {
            Some(key) => Err(error(INVALID_REQUEST, appears_twice(&key))),
            None => Ok(()),
        }
    }

    /// A client that cannot open links has its call held while a person is asked.
    async fn decide(&self, call: &CallRequest) -> Result<Result<Permit, Box<Decision>>, Object> {
        let executor = self.executor();
        let most = Duration::from_secs(self.session.settings.wait_seconds.into());
        let request = match executor.clear(call).await {
            Err(request) if request.verdict == Verdict::Pending => request,
            cleared => return Ok(cleared),
        };
        if most.is_zero() || self.can_open_links(&request) {
            return Ok(Err(request));
        }
        tokio::select! {
            _ = executor.await_answer(call, most) => {}
            () = self.report_waiting(&request) => {}
        }
        self.check_credential().await?;
        Ok(match executor.refusal_if_revoked(&request).await {
            Some(refusal) => Err(refusal.into()),
            None => executor.clear(call).await,
        })
    }

    /// For after a wait.
    async fn check_credential(&self) -> Result<(), Object> {
        let still_holds = self.origin.still_holds.clone();
        match crate::blocking(move || Ok(still_holds.is_none_or(|holds| holds()))).await {
            Ok(true) => Ok(()),
            _ => Err(error(INVALID_REQUEST, "the credential has expired or has been revoked")),
        }
    }

    /// Progress shows the link, and keeps some clients from giving up. It never ends.
    async fn report_waiting(&self, decision: &Decision) {
        for progress in 1_u64.. {
            if let Some(token) = self.params.part("_meta").raw("progressToken") {
                let link = decision.approval_url.as_deref().unwrap_or_default();
                // Below any progress that the upstream will report.
                let params = object! {"progressToken" => token, "progress" => progress as f64 / 1e9, "message" => format!("Waiting for approval: {link}")};
                _ = self.origin.out.send(request((), "notifications/progress", &params)).await;
            }
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    }

    fn can_open_links(&self, decision: &Decision) -> bool {
        self.hello.capabilities.part("elicitation").has("url") && decision.approval_url.is_some()
    }

    fn ask_person(&self, decision: &Decision, call: CallRequest) -> Reply {
        let Some(url) = decision.approval_url.as_ref().filter(|_| self.can_open_links(decision))
        else {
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
        let session = Arc::downgrade(&self.session);
        let executor = self.executor();
        tokio::spawn(async move {
            let start = Instant::now();
            let mut has_ended = false;
            while !has_ended && start.elapsed() < WATCH && session.strong_count() > 0 {
                has_ended = executor.await_answer(&call, WATCH_ROUND).await;
            }
            let Some(session) = session.upgrade() else { return };
            session.watched.lock().remove(&id);
            if has_ended {
                let params = object! {"elicitationId" => id};
                _ = session.notices.send(request(
                    (),
                    "notifications/elicitation/complete",
                    &params,
                ));
            }
        });
    }
}

/// The headers that repeat a call's arguments.
fn mirrored(definition: Option<&Object>, params: &Object) -> Mirrored {
    let of =
        |tool: &Object| headers::of_arguments(&tool.part("inputSchema"), &params.part("arguments"));
    definition.map(of).unwrap_or_default()
}
