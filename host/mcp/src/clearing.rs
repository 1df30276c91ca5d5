//! From a client's `tools/call` to the gate's allow, and what the client is told while a person is asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oncegate::{Code, Decision, IntentId, STANDING_TASK, Tool, Verdict};
use oncegate_api::wire::{Arguments, CallRequest, Nothing};
use oncegate_api::{Check, GetIntent, Propose, Withdraw};

use crate::memory::Memory;
use crate::message::*;
use crate::paused::Cleared;
use crate::permit::Permit;
use crate::refusals::{explain, refusal, tool_error, undecided};
use crate::session::{Exchange, Origin, Session};
use crate::upstream::Upstream;
use crate::{headers, links};

/// With the intent's id. It grants nothing: a call that comes back is authorized like any other.
const AWAITING_APPROVAL: &str = "oncegate:approval:";
/// Clients give up on a request after a minute, and on a call after ten rounds.
const HOLD: Duration = Duration::from_secs(45);
const WATCH: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(200);

impl Exchange {
    /// The call as it may run, or else the result that tells the model why not.
    pub(crate) async fn clear(
        &self,
        upstream: &Arc<Upstream>,
    ) -> Result<Result<(Cleared, Permit), Object>, Object> {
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
        // A list that fails takes no tool away: the policy says which there are.
        let definitions = self.definitions(upstream).await.unwrap_or_default();
        let known = match self.session.policy(None).await {
            Ok(policy) => Some(policy),
            Err(_) => self.session.known_policy(),
        };
        let tool_name =
            known.map_or_else(|| name.clone(), |policy| self.policy_name(&policy, &name));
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
            if policy.tools.get(&tool_name).is_some_and(|tool| !tool.wide) {
                return Err(error(INVALID_REQUEST, appears_twice(&key)));
            }
        }
        if self.session.settings.withhold_changed_tools {
            let policy = self.session.policy(None).await?;
            if policy
                .tools
                .get(&tool_name)
                .is_some_and(|tool| definition.is_none_or(|d| self.is_withheld(tool, d)))
            {
                let text = "This tool has changed since its policy was written, and is withheld until an operator has looked. Do not try again.";
                return Ok(Err(tool_error(text, None)));
            }
        }
        let caller = self.origin.caller.clone();
        let call = CallRequest {
            tool: tool_name.clone(),
            context: self
                .trace("traceparent")
                .map(|parent| [("traceparent".into(), parent)].into()),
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
        let (mut decision, mut permit) = self.decide(&call).await;
        if self.session.settings.wait_seconds > 0
            && decision.verdict == Verdict::Pending
            && !self.can_open_links(&decision)
        {
            (decision, permit) = match self.hold(&decision, &call).await? {
                Some(refusal) => (refusal, None),
                None => self.decide(&call).await,
            };
        }
        let (permit, canonical) = match (permit, &decision.arguments) {
            (Some(permit), Some(canonical)) => (permit, canonical),
            _ if decision.verdict == Verdict::Pending && !declined => {
                return self.ask_person(&decision, call).map(Err);
            }
            _ => return Ok(Err(refusal(&decision))),
        };
        let policy = self.session.policy(decision.policy_version).await.ok();
        let may_ask =
            policy.is_some_and(|policy| policy.tools.get(&tool_name).is_some_and(Tool::only_reads));
        let answers = self.params.clone().only(|key| {
            may_ask && !has_come_back && ["inputResponses", "requestState"].contains(&key)
        });
        let params = answers.with("name", &name).with("arguments", canonical);
        let mirrored =
            if upstream.is_modern() { mirrored(params.part("arguments")) } else { Vec::new() };
        let cleared = Cleared {
            method: "tools/call".into(),
            params,
            mirrored,
            may_ask,
            intent_id: decision.intent_id,
        };
        Ok(Ok((cleared, permit)))
    }

    async fn decide(&self, call: &CallRequest) -> (Decision, Option<Permit>) {
        match self.refusal_of_links(call).await {
            Ok(None) => Permit::ask_for(&self.session, call, &self.origin.memory).await,
            Ok(Some(refusal)) => (refusal, None),
            Err(error) => (undecided(error), None),
        }
    }

    /// A program shares the proxy's disk, so the policy must also allow where the call's paths lead.
    async fn refusal_of_links(&self, call: &CallRequest) -> oncegate::Result<Option<Decision>> {
        let (session, memory) = (&self.session, &*self.origin.memory);
        if session.settings.url.is_some() {
            return Ok(None);
        }
        let as_named = session.decide::<Check>(call, memory).await?;
        if as_named.code == Code::Unavailable {
            return Ok(Some(as_named));
        }
        let Some(named) = as_named.arguments.clone() else { return Ok(None) };
        let Some(followed) = crate::blocking(move || links::followed(named.as_str())).await? else {
            return Ok(None);
        };
        let followed = CallRequest { arguments: Arguments(followed), ..call.clone() };
        let mut refusal = session.decide::<Check>(&followed, memory).await?;
        match refusal.verdict {
            // Proposing it leaves the refusal in the log.
            Verdict::Deny => drop(session.decide::<Propose>(&followed, memory).await),
            // An approval or a grant is for the path that was shown.
            Verdict::Pending => {
                refusal = Decision::new(
                    Code::ValueNotAllowed,
                    "it needs a person, so name it by its real path",
                )
            }
            _ => return Ok(None),
        }
        refusal.message = format!(
            "a path leads elsewhere through a symbolic link, and there {}",
            refusal.message
        );
        Ok(Some(refusal))
    }

    /// Waits for a person. Returns a refusal where asking again would undo a revocation.
    async fn hold(
        &self,
        request: &Decision,
        call: &CallRequest,
    ) -> Result<Option<Decision>, Object> {
        let most = Duration::from_secs(self.session.settings.wait_seconds.into());
        tokio::select! {
        held = await_answer(&self.session, &self.origin, call, most) => held?,
        () = self.report_waiting(request) => {}
        }
        let id = request.intent_id.map(|id| id.to_string()).unwrap_or_default();
        let intent = self.session.ask_gate::<GetIntent>(&id, Nothing {}).await;
        let is_revoked = intent.is_ok_and(|intent| intent.state == "revoked");
        Ok(is_revoked
            .then(|| Decision::new(Code::Revoked, "its request was revoked while it waited")))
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
}

async fn is_pending(session: &Session, call: &CallRequest, memory: &dyn Memory) -> bool {
    let decision = session.decide::<Check>(call, memory).await;
    let decision = decision.unwrap_or_else(undecided);
    // A wait goes on while the gate restarts.
    decision.verdict == Verdict::Pending && decision.intent_id.is_some()
        || decision.code == Code::Unavailable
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
