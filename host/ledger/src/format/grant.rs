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
        let Request {
            filed_by,
            context,
            waits_seconds,
            scope,
            extras,
            grant_id,
            rejected_by,
            replaces,
            replacement,
            was_frozen,
            was_resent,
            outlived_freeze,
            uncorrected,
        } = request;
        let extra = |Extras { name, grant, overruns }| (name, grant.map(split_terms), overruns);
        Self {
            filed_by,
            context,
            waits_seconds,
            scope: scope.map(StoredScope::split),
            extras: extras.into_iter().map(extra).collect(),
            grant_id,
            rejected_by,
            replaces,
            was_frozen,
            was_resent,
            outlived_freeze,
            uncorrected,
            replacement: replacement.map(|edit| (edit.intent_id, edit.arguments.as_str().into())),
        }
    }

    pub(super) fn join(self) -> Result<Request> {
        let Self {
            filed_by,
            context,
            waits_seconds,
            scope,
            extras,
            grant_id,
            rejected_by,
            replaces,
            replacement,
            was_frozen,
            was_resent,
            outlived_freeze,
            uncorrected,
        } = self;
        let extra = |(name, grant, overruns): (_, Option<_>, _)| Extras {
            name,
            grant: grant.map(join_terms),
            overruns,
        };
        Ok(Request {
            filed_by,
            context,
            waits_seconds,
            scope: scope.map(StoredScope::join).transpose()?,
            extras: extras.into_iter().map(extra).collect(),
            grant_id,
            rejected_by,
            replaces,
            was_frozen,
            was_resent,
            outlived_freeze,
            uncorrected,
            replacement: replacement
                .map(|(id, text)| Replacement::new(id, JsonText::from_stored(&text))),
        })
    }
}

impl Stored for Grant {
    type Fixed = ();
    type Added = StoredGrant;

    fn split(&self) -> Result<((), StoredGrant)> {
        let Self {
            id,
            scope,
            user,
            agent,
            tool,
            target,
            task,
            summary,
            values,
            approvals,
            terms,
            began_at,
            began_with,
            used,
        } = self.clone();
        let approval =
            |Approval { name, groups, at, passkey, .. }| (name, groups, at.unix_ms(), passkey);
        let stored = StoredGrant {
            id: Some(id),
            scope: Some(StoredScope::split(scope)),
            user,
            agent,
            tool,
            target,
            task,
            summary,
            values,
            credentials: split_credentials(&approvals),
            approvals: approvals.into_iter().map(approval).collect(),
            terms: split_terms(terms),
            began_at: began_at.unix_ms(),
            began_with,
            used,
        };
        Ok(((), stored))
    }

    fn join((): (), stored: StoredGrant) -> Result<Self> {
        let StoredGrant {
            id,
            scope,
            user,
            agent,
            tool,
            target,
            task,
            summary,
            values,
            approvals,
            credentials,
            terms,
            began_at,
            began_with,
            used,
        } = stored;
        let (id, scope) = id.zip(scope).ok_or_else(|| damaged("a grant has no id or no scope"))?;
        let approval = |(name, groups, at, passkey)| Approval {
            name,
            groups,
            at: time(at),
            passkey,
            credential: None,
        };
        Ok(Self {
            id,
            scope: scope.join()?,
            user,
            agent,
            tool,
            target,
            task,
            summary,
            values,
            approvals: join_credentials(approvals.into_iter().map(approval), credentials),
            terms: join_terms(terms),
            began_at: time(began_at),
            began_with,
            used,
        })
    }
}

/// That of each approval, in order, or nothing if none has one.
pub(super) type Credentials = Vec<Option<String>>;

pub(super) fn split_credentials(approvals: &[Approval]) -> Credentials {
    let credentials = Vec::from_iter(approvals.iter().map(|approval| approval.credential.clone()));
    if credentials.iter().any(Option::is_some) { credentials } else { Vec::new() }
}

pub(super) fn join_credentials(
    approvals: impl Iterator<Item = Approval>,
    credentials: Credentials,
) -> Vec<Approval> {
    let mut credentials = credentials.into_iter();
    approvals.map(|own| Approval { credential: credentials.next().flatten(), ..own }).collect()
}
