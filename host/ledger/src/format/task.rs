//! Tasks and their facts, to and from what is stored.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Caller, Digest, Task, TaskId};
use serde::{Deserialize, Serialize};

use super::scalars::time;
use super::{Stored, json_parts, v1};
use crate::values::{Bucket, Voucher};
use crate::{Result, damaged};

json_parts! {
    pub(crate) struct StoredTask {
        id: Option<TaskId>,
        began_with: u64,
        user: String,
        agent: String,
        permissions: Vec<String>,
        attributes: BTreeMap<String, String>,
        title: Option<String>,
        idle_seconds: Option<u32>,
        used_at: v1::Time,
        used_with: u64,
        end: Option<String>,
        marks: BTreeSet<String>,
        facts: u32,
        key: Option<Digest>,
        maker_key: Option<Digest>,
        #[serde(skip_serializing_if = "Option::is_none")]
        session: Option<Digest>,
    }

    pub(crate) struct StoredBucket {
        /// Each is a record, its time, whether it is a result, and its keys in one hex text.
        vouchers: Vec<(u64, v1::Time, bool, String)>,
    }
}

impl Stored for Task {
    type Fixed = ();
    type Added = StoredTask;

    fn split(&self) -> Result<((), StoredTask)> {
        let Caller { user, agent, permissions, attributes, .. } = self.caller.clone();
        let stored = StoredTask {
            id: Some(self.id),
            began_with: self.began_with,
            user,
            agent,
            permissions,
            attributes,
            title: self.title.clone(),
            idle_seconds: self.idle_seconds,
            used_at: self.used_at.unix_ms(),
            used_with: self.used_with,
            end: self.end.as_ref().map(|code| code.as_str().into()),
            marks: self.marks.clone(),
            facts: self.facts,
            key: self.key,
            maker_key: self.maker_key,
            session: self.session,
        };
        Ok(((), stored))
    }

    fn join((): (), stored: StoredTask) -> Result<Self> {
        let mut caller = Caller::new(stored.user, stored.agent);
        (caller.permissions, caller.attributes) = (stored.permissions, stored.attributes);
        Ok(Self {
            id: stored.id.ok_or_else(|| damaged("a task has no id"))?,
            began_with: stored.began_with,
            caller,
            title: stored.title,
            idle_seconds: stored.idle_seconds,
            used_at: time(stored.used_at),
            used_with: stored.used_with,
            end: stored.end.as_deref().map(Into::into),
            marks: stored.marks,
            facts: stored.facts,
            key: stored.key,
            maker_key: stored.maker_key,
            session: stored.session,
        })
    }
}

impl Stored for Bucket {
    type Fixed = ();
    type Added = StoredBucket;

    fn split(&self) -> Result<((), StoredBucket)> {
        let voucher = |Voucher { seq, at, is_result, keys }: &Voucher| {
            (*seq, at.unix_ms(), *is_result, hex::encode(keys.as_flattened()))
        };
        Ok(((), StoredBucket { vouchers: self.0.iter().map(voucher).collect() }))
    }

    fn join((): (), stored: StoredBucket) -> Result<Self> {
        let voucher = |(seq, at, is_result, keys): (u64, v1::Time, bool, String)| {
            let keys = hex::decode(keys).map_err(damaged)?.as_chunks().0.to_vec();
            Ok(Voucher { seq, at: time(at), is_result, keys })
        };
        stored.vouchers.into_iter().map(voucher).collect::<Result<_>>().map(Self)
    }
}
