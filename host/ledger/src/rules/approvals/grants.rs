//! A grant's life. Whatever ends many grants at once leaves one entry, which each use checks.

use oncegate_core::{
    Caller, Digest, Grant, GrantTerms, Intent, IntentId, Record, Task, Terms, Time,
};

use crate::format::Space;
use crate::rules::Whose;
use crate::values::Listed;
use crate::{Error, Result, Txn};

/// One call looks at this many grants. A further one for calls like it replaces the oldest.
const PER_SCOPE_MAX: usize = 8;
const SHOWN_CHARS_MAX: usize = 200;
const SWEPT_FOR_EACH_NEW: usize = 16;

/// The keys by any of which `grant` can be ended.
pub fn grant_keys(grant: &Grant) -> Vec<Digest> {
    Whose::keys_of(&Caller::new(&grant.user, &grant.agent), &grant.tool, &grant.approvals)
}

impl Txn<'_> {
    /// The grant with this id, if it still covers calls.
    pub fn grant(&mut self, id: IntentId) -> Result<Option<Grant>> {
        match self.get(Space::Grant, &id.0)? {
            Some(grant) if self.is_live(&grant)? => Ok(Some(grant)),
            _ => Ok(None),
        }
    }

    /// The live ones among the next `limit` grants, and where to go on unless that is the end.
    pub fn grants(
        &mut self,
        after: Option<IntentId>,
        limit: usize,
    ) -> Result<(Vec<Grant>, Option<IntentId>)> {
        let (mut live, mut seen) = (Vec::new(), Vec::new());
        self.scan(Space::Grant, after.as_ref().map_or(&[], |id| &id.0), |txn, _, grant: Grant| {
            seen.push(grant.id);
            if txn.is_live(&grant)? {
                live.push(grant);
            }
            Ok(seen.len() < limit)
        })?;
        Ok((live, seen.get(limit - 1).copied()))
    }

    /// Takes back a live grant. With `giver`, only if they are one of those who gave it.
    pub fn revoke_grant(
        &mut self,
        id: IntentId,
        giver: Option<&str>,
        mut record: Record,
    ) -> Result<Grant> {
        let is_theirs = |grant: &Grant| {
            giver.is_none_or(|name| grant.approvals.iter().any(|approval| approval.is_by(name)))
        };
        let grant = self.grant(id)?.filter(is_theirs).ok_or(Error::UnknownGrant(id))?;
        self.forget_grant(id)?;
        (record.grant_id, record.tool) = (Some(id), Some(grant.tool.clone()));
        record.personal.acting_on_behalf_of = Some(grant.user.clone());
        self.append(record).map(|()| grant)
    }

    /// Deletes the grant that was given with the intent `id`, if there is one.
    pub fn forget_grant(&mut self, id: IntentId) -> Result<()> {
        if let Some(grant) = self.get::<Grant>(Space::Grant, &id.0)? {
            self.delete(Space::Grant, &id.0);
            self.remove_line(Space::GrantsOfScope, &grant.scope.key, id)?;
        }
        Ok(())
    }

    /// The live grants for calls like the one with these terms, oldest first.
    pub(crate) fn grants_for(&mut self, terms: &Terms) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        if let Some(scope) = &terms.scope {
            for line in self.listed(Space::GrantsOfScope, &scope.key)? {
                grants.extend(self.grant(line.id)?);
            }
        }
        Ok(grants)
    }

    /// INVARIANT: in the commit that spends the call.
    pub(crate) fn use_grant(&mut self, id: IntentId) -> Result<()> {
        let mut grant = self.grant(id)?.ok_or(Error::UnknownGrant(id))?;
        grant.used += 1;
        if grant.used == grant.terms.calls {
            return self.forget_grant(id);
        }
        self.put(Space::Grant, &id.0, &grant)
    }

    /// Says why no grant can be given with this pending intent any longer, if none can.
    pub(crate) fn grant_obstacle(&self, intent: &Intent) -> Result<Option<&'static str>> {
        let has_changed = self.has_ended(
            &[Whose::All.key(), Whose::Tool(&intent.tool).key()],
            intent.stored_with.unwrap_or_default(),
        )?;
        Ok(has_changed.then_some(
            "the tool's rule has changed since this was asked, so approve it without a grant",
        ))
    }

    /// Makes the grant for a request that has just been approved, if each approver has given one.
    /// INVARIANT: the caller adds a record next, whose number this takes.
    pub(crate) fn give_grant(
        &mut self,
        intent: &Intent,
        began_at: Time,
    ) -> Result<Option<GrantTerms>> {
        let given = intent.approvals.iter().map(|approval| {
            intent.request.extras.iter().find(|extras| approval.is_by(&extras.name))?.grant
        });
        let terms = given
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().reduce(GrantTerms::narrowest));
        let (Some(terms), Some(scope)) = (terms, intent.request.scope.clone()) else {
            return Ok(None);
        };
        self.sweep_grants()?;
        let kept = intent.arguments.as_ref().and_then(|text| scope.offer.kept_values(text));
        let shortened = |value: String| match value.chars().nth(SHOWN_CHARS_MAX) {
            Some(_) => format!("{value:.SHOWN_CHARS_MAX$}…"),
            None => value,
        };
        let grant = Grant {
            id: intent.id,
            task: scope.offer.task_of_grant(intent.task_id()),
            values: kept.into_iter().flatten().map(shortened).collect(),
            scope,
            user: intent.caller.user.clone(),
            agent: intent.caller.agent.clone(),
            tool: intent.tool.clone(),
            target: intent.target.clone(),
            summary: intent.summary.clone(),
            approvals: intent.approvals.clone(),
            terms,
            began_at,
            began_with: self.next_seq()?,
            used: 0,
        };
        let line = Listed { id: grant.id, deadline: grant.deadline(), issued: false };
        for replaced in
            self.add_line(Space::GrantsOfScope, &grant.scope.key, line, PER_SCOPE_MAX)?
        {
            self.delete(Space::Grant, &replaced.id.0);
        }
        self.put(Space::Grant, &grant.id.0, &grant).map(|()| Some(terms))
    }

    fn is_live(&mut self, grant: &Grant) -> Result<bool> {
        if grant.began_with < self.head.frozen_seq
            || self.is_past(grant.began_at, grant.deadline(), Some(grant.began_with))?
            || self.has_ended(&grant_keys(grant), grant.began_with)?
        {
            return Ok(false);
        }
        match grant.task {
            Some(id) => Ok(self.task(id)?.as_ref().is_some_and(Task::is_live)),
            None => Ok(true),
        }
    }

    /// No grant outlives 30 days, so looking at the oldest few keeps up.
    fn sweep_grants(&mut self) -> Result<()> {
        for grant in self.page::<Grant>(Space::Grant, &[], SWEPT_FOR_EACH_NEW)? {
            if !self.is_live(&grant)? {
                self.forget_grant(grant.id)?;
            }
        }
        Ok(())
    }
}
