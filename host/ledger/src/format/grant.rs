//! Grants, and what an intent keeps about asking people, to and from what is stored.

use std::collections::BTreeMap;

use oncegate_core::{
    Approval, Decimal, Digest, Extras, Grant, GrantOffer, GrantScope, GrantTerms, IntentId,
    JsonText, MoneySum, Replacement, Request, TaskId,
};
use serde::{Deserialize, Serialize};

use super::scalars::{decimal, time};
use super::{Stored, v1};
use crate::{Result, damaged};

/// Seconds and calls.
type StoredTerms = (u32, u32);

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredScope {
    key: Digest,
    same: Vec<String>,
    most: StoredTerms,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lasting: bool,
    /// Each is a field, a unit and an amount.
    sums: Vec<(String, String, Option<String>)>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    filed_by: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    context: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<StoredScope>,
    /// Each is a name, a grant and overruns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extras: Vec<(String, Option<StoredTerms>, Vec<String>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grant_id: Option<IntentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejected_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<IntentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement: Option<(IntentId, String)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_frozen: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    was_resent: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    outlived_freeze: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    uncorrected: Vec<Decimal>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoredGrant {
    id: Option<IntentId>,
    scope: Option<StoredScope>,
    user: String,
    agent: String,
    tool: String,
    target: Option<String>,
    task: Option<TaskId>,
    summary: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
    /// Each is a name, groups, a time and whether it was signed with a passkey.
    approvals: Vec<(String, Vec<String>, v1::Time, bool)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    credentials: Credentials,
    terms: StoredTerms,
    began_at: v1::Time,
    began_with: u64,
    used: u32,
}

fn split_terms(terms: GrantTerms) -> StoredTerms {
    (terms.seconds, terms.calls)
}

fn join_terms((seconds, calls): StoredTerms) -> GrantTerms {
    GrantTerms::new(seconds, calls)
}

impl StoredScope {
    fn split(GrantScope { key, offer, sums }: GrantScope) -> Self {
        let sum = |MoneySum { field, unit, amount }| {
            (field, unit, amount.map(|amount| amount.to_string()))
        };
        Self {
            key,
            same: offer.same,
            most: split_terms(offer.most),
            lasting: offer.lasting,
            sums: sums.into_iter().map(sum).collect(),
        }
    }

    fn join(self) -> Result<GrantScope> {
        let sum = |(field, unit, amount): (_, _, Option<String>)| {
            Ok(MoneySum { field, unit, amount: amount.as_deref().map(decimal).transpose()? })
        };
        let mut offer = GrantOffer::new(self.same, join_terms(self.most));
        offer.lasting = self.lasting;
        Ok(GrantScope {
            key: self.key,
            offer,
            sums: self.sums.into_iter().map(sum).collect::<Result<_>>()?,
        })
    }
}

impl StoredRequest {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn split(request: Request) -> Self {
        let extra = |Extras { name, grant, overruns }| (name, grant.map(split_terms), overruns);
        let replacement = |edit: Replacement| (edit.intent_id, edit.arguments.to_string());
        Self {
            filed_by: request.filed_by,
            context: request.context,
            waits_seconds: request.waits_seconds,
            scope: request.scope.map(StoredScope::split),
            extras: request.extras.into_iter().map(extra).collect(),
            grant_id: request.grant_id,
            rejected_by: request.rejected_by,
            replaces: request.replaces,
            replacement: request.replacement.map(replacement),
            was_frozen: request.was_frozen,
            was_resent: request.was_resent,
            outlived_freeze: request.outlived_freeze,
            uncorrected: request.uncorrected,
        }
    }

    pub(super) fn join(self) -> Result<Request> {
        let extra = |(name, grant, overruns): (_, Option<_>, _)| Extras {
            name,
            grant: grant.map(join_terms),
            overruns,
        };
        let replacement =
            |(id, text): (_, String)| Replacement::new(id, JsonText::from_stored(&text));
        Ok(Request {
            filed_by: self.filed_by,
            context: self.context,
            waits_seconds: self.waits_seconds,
            scope: self.scope.map(StoredScope::join).transpose()?,
            extras: self.extras.into_iter().map(extra).collect(),
            grant_id: self.grant_id,
            rejected_by: self.rejected_by,
            replaces: self.replaces,
            replacement: self.replacement.map(replacement),
            was_frozen: self.was_frozen,
            was_resent: self.was_resent,
            outlived_freeze: self.outlived_freeze,
            uncorrected: self.uncorrected,
        })
    }
}

impl Stored for Grant {
    type Fixed = ();
    type Added = StoredGrant;

    fn split(&self) -> Result<((), StoredGrant)> {
        let grant = self.clone();
        let approval =
            |Approval { name, groups, at, passkey, .. }| (name, groups, at.unix_ms(), passkey);
        let stored = StoredGrant {
            id: Some(grant.id),
            scope: Some(StoredScope::split(grant.scope)),
            user: grant.user,
            agent: grant.agent,
            tool: grant.tool,
            target: grant.target,
            task: grant.task,
            summary: grant.summary,
            values: grant.values,
            credentials: split_credentials(&grant.approvals),
            approvals: grant.approvals.into_iter().map(approval).collect(),
            terms: split_terms(grant.terms),
            began_at: grant.began_at.unix_ms(),
            began_with: grant.began_with,
            used: grant.used,
        };
        Ok(((), stored))
    }

    fn join((): (), stored: StoredGrant) -> Result<Self> {
        let (id, scope) =
            stored.id.zip(stored.scope).ok_or_else(|| damaged("a grant has no id or no scope"))?;
        let approval = |(name, groups, at, passkey)| v1::Approval { name, groups, at, passkey };
        Ok(Self {
            id,
            scope: scope.join()?,
            user: stored.user,
            agent: stored.agent,
            tool: stored.tool,
            target: stored.target,
            task: stored.task,
            summary: stored.summary,
            values: stored.values,
            approvals: join_approvals(
                stored.approvals.into_iter().map(approval),
                stored.credentials,
            ),
            terms: join_terms(stored.terms),
            began_at: time(stored.began_at),
            began_with: stored.began_with,
            used: stored.used,
        })
    }
}

/// That of each approval, in order, or nothing if none has one.
pub(super) type Credentials = Vec<Option<String>>;

pub(super) fn split_credentials(approvals: &[Approval]) -> Credentials {
    let credentials = Vec::from_iter(approvals.iter().map(|approval| approval.credential.clone()));
    if credentials.iter().any(Option::is_some) { credentials } else { Vec::new() }
}

pub(super) fn join_approvals(
    stored: impl IntoIterator<Item = v1::Approval>,
    credentials: Credentials,
) -> Vec<Approval> {
    let mut credentials = credentials.into_iter();
    let approval = |v1::Approval { name, groups, at, passkey }| {
        let credential = credentials.next().flatten();
        Approval { name, groups, at: time(at), passkey, credential }
    };
    stored.into_iter().map(approval).collect()
}
