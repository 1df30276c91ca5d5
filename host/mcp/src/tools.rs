//! `tools/list` and `tools/call`: the part of MCP that the gate judges.

use std::sync::Arc;
use std::time::Duration;

use oncegate::view::PolicyDetails;
use oncegate::{Outcome, Tool};
use oncegate_api::GetPolicyConfig;
use oncegate_api::wire::WhichTool;

use crate::diffs::{self, ClosedFiles};
use crate::message::*;
use crate::refusals::tool_error;
use crate::relay::Relayed;
use crate::session::Exchange;
use crate::upstream::{Upstream, failure};

const RESENDS_MAX: usize = 2;
const RESEND_WAIT_MAX: Duration = Duration::from_secs(5);

/// The name under which a policy can declare one server's tool apart from another's.
pub fn qualified_name(server: &str, tool: &str) -> String {
    format!("{server}__{tool}")
}

impl Exchange {
    pub(crate) async fn list_tools(&self) -> Reply {
        let mut upstream = self.session.upstream(&self.hello).await?;
        *self.session.tools.lock() = None;
        let mut definitions = self.definitions(&upstream).await;
        if definitions.is_err() && !upstream.is_alive() {
            upstream = self.session.upstream(&self.hello).await?;
            definitions = self.definitions(&upstream).await;
        }
        let (definitions, policy) = (definitions?, self.session.policy(None).await?);
        let is_shown = |definition: &&Object| {
            let called = definition.text("name");
            let name = self.policy_name(&policy, &called);
            let is_here = policy
                .task_rules
                .get(&name)
                .is_none_or(|rule| rule.admits_target(&self.session.target));
            policy.tools.get(&name).is_some_and(|tool| {
                is_here
                    && tool.is_permitted_by(&self.origin.caller.permissions)
                    && self.why_withheld(&called, tool, Some(definition)).is_none()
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
        // Before anything is spent, so that an upstream which does not start costs nothing.
        let upstream = match self.session.upstream(&self.hello).await {
            Ok(upstream) => upstream,
            Err(fault) => return Ok(did_not_run(&fault)),
        };
        let (relayed, repository) = match self.resume("tools/call") {
            Some(paused) => {
                let repository = diffs::repository_shown_by(&paused.cleared.params);
                (self.relay_paused(&upstream, paused).await, repository)
            }
            None => match self.clear_and_send(upstream).await? {
                Ok(sent) => sent,
                Err(result) => return Ok(result),
            },
        };
        let (reply, id) = match relayed {
            Relayed::Answered(reply, Some(id)) => (reply, id),
            Relayed::Answered(reply, None) | Relayed::Open(reply) => return reply,
            Relayed::Unsent(unsent) => return Ok(did_not_run(&failure(&unsent.fault))),
            Relayed::Failed(fault) => {
                let cause = failure(&fault).text("message");
                return Ok(tool_error(&format!(
                    "This call may or may not have run: {cause}. Find out before you make it again."
                )));
            }
        };
        match &reply {
            // Before the client hears, so that its next call finds what this result vouches for.
            Ok(result) if result.get("isError") != Some(true) => {
                let vouching = self.result_that_vouches(result);
                self.executor().settle(id, Outcome::Done, vouching).await;
            }
            _ if self.session.settings.errors_mean_nothing_happened => {
                self.executor().settle(id, Outcome::Failed, None).await
            }
            _ => {}
        }
        let Some(repository) = repository else { return reply };
        let closed = self.closed_files(repository).await?;
        reply.map(|result| diffs::without_closed_files(&self.params, result, &closed))
    }

    async fn closed_files(&self, repository: String) -> Result<ClosedFiles, Object> {
        let tool = self.policy_name(&*self.session.policy(None).await?, &self.params.text("name"));
        let which = WhichTool { tool: Some(tool) };
        let policy = self.executor().ask::<GetPolicyConfig>("active", which).await;
        let policy = policy.map_err(|cause| {
            error(INTERNAL_ERROR, format!("the gate cannot say which files are closed: {cause}"))
        })?;
        Ok(ClosedFiles::new(&policy.config, &self.session.target, repository))
    }

    /// What came of the call, with the repository whose changes it shows, if any. Or else the result that
    /// tells the model why it was not sent.
    /// INVARIANT: it goes again only if it surely did not run, and the gate decides again, since a freeze
    /// or a revocation may have come meanwhile.
    async fn clear_and_send(
        &self,
        mut upstream: Arc<Upstream>,
    ) -> Result<Result<(Relayed, Option<String>), Object>, Object> {
        let mut resends = 0;
        loop {
            let (cleared, permit) = match self.clear(&upstream).await? {
                Ok(allowed) => allowed,
                Err(result) => return Ok(Err(result)),
            };
            let repository = diffs::repository_shown_by(&cleared.params);
            let running = permit.begin();
            let unsent = match self.relay(&upstream, cleared, None).await {
                Relayed::Unsent(unsent) => unsent,
                relayed => return Ok(Ok((relayed, repository))),
            };
            running.unsent().await;
            match unsent
                .retry_after
                .filter(|pause| resends < RESENDS_MAX && *pause <= RESEND_WAIT_MAX)
            {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Ok(Ok((Relayed::Unsent(unsent), None))),
            }
            resends += 1;
            upstream = match self.session.upstream(&self.hello).await {
                Ok(upstream) => upstream,
                Err(fault) => return Ok(Err(did_not_run(&fault))),
            };
        }
    }

    pub(crate) fn policy_name(&self, policy: &PolicyDetails, tool: &str) -> String {
        let qualified = qualified_name(&self.session.target, tool);
        if policy.tools.contains_key(&qualified) { qualified } else { tool.into() }
    }

    /// `structuredContent`, or else a sole text block, if the policy wants this tool's result.
    fn result_that_vouches(&self, result: &Object) -> Option<String> {
        let policy = self.session.known_policy()?;
        policy
            .task_rules
            .get(&self.policy_name(&policy, &self.params.text("name")))
            .filter(|rule| !rule.vouches.is_empty())?;
        if let Some(structured) = result.raw("structuredContent").filter(|raw| raw.get() != "null")
        {
            return Some(structured.get().into());
        }
        let [block] = result.get::<[Object; 1]>("content")?;
        (block.text("type") == "text").then(|| block.text("text"))
    }

    pub(crate) async fn definitions(
        &self,
        upstream: &Arc<Upstream>,
    ) -> Result<Arc<Vec<Object>>, Object> {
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
                .and_then(|policy| policy.tools.get(&self.policy_name(policy, &name)))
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

    /// Why a declared tool, which the client knows as `called`, is neither listed nor run.
    pub(crate) fn why_withheld(
        &self,
        called: &str,
        tool: &Tool,
        definition: Option<&Object>,
    ) -> Option<&'static str> {
        let is_pinned =
            self.session.settings.withhold_changed_tools && tool.definition_digest.is_some();
        // A qualified name is the policy's own, and the server might run anything by it.
        let is_qualified = called.starts_with(&qualified_name(&self.session.target, ""));
        match definition {
            None => (is_pinned || is_qualified)
                .then_some("the server does not list this tool, so it is withheld"),
            Some(definition) => (is_pinned && has_changed(tool, definition)).then_some(
                "this tool has changed since its policy was written, and is withheld until an operator has looked",
            ),
        }
    }
}

fn has_changed(tool: &Tool, definition: &Object) -> bool {
    tool.definition_digest.is_some() && tool.definition_digest != digest(definition)
}

fn digest(definition: &Object) -> Option<String> {
    crate::definitions::definition_digest(&oncegate_json::parse(&definition.to_line(), 200).ok()?)
}

fn did_not_run(fault: &Object) -> Object {
    let cause = fault.text("message");
    tool_error(&format!("This call did not run: {cause}. It is safe to make it again."))
}
