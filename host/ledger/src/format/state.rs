//! The head, counters, policies and places in the log, to and from what is stored.

use std::collections::{BTreeMap, BTreeSet};

use oncegate_core::{Decimal, Digest, MAIN_LAYER, OwnerKey};
use serde::{Deserialize, Serialize};

use super::scalars::{decimal, digest_bytes, digests, time};
use super::{NothingAdded, Stored, v1};
use crate::counter::{Counter, Raise, Raises, Sum, Sums};
use crate::values::{BulkRevocation, Cursor, Head, StoredPolicy, TreeEdge};
use crate::{Result, damaged};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToHead {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    marks: Vec<(u64, v1::Time, Vec<Digest>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_rules_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scoped_freezes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upgraded_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_seq: Option<u64>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToCounter {
    /// Each is a start, an end and an amount.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    raises: Vec<(v1::Time, v1::Time, String)>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AddedToPolicy {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    inherited_rules: BTreeMap<String, Digest>,
    /// Unless it is for the main layer alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    layers: Option<BTreeMap<String, Option<BTreeSet<String>>>>,
}

fn only_main() -> BTreeMap<String, Option<BTreeSet<String>>> {
    [(MAIN_LAYER.into(), None)].into()
}

impl Stored for Head {
    type Fixed = v1::Head;
    type Added = AddedToHead;

    fn split(&self) -> Result<(v1::Head, AddedToHead)> {
        let fixed = v1::Head {
            deployment: self.deployment.clone(),
            secret_check: self.secret_check.map(|check| check.0),
            active: self.active.map(|version| version.0),
            frozen: self.frozen,
            frozen_seq: self.frozen_seq,
            previous: digest_bytes(&self.previous),
            retired_keys: self.retired_keys.clone(),
            pruned_at: self.pruned_at.unix_ms(),
        };
        let marks =
            self.revocations.iter().map(|mark| (mark.seq, mark.at.unix_ms(), mark.whose.clone()));
        let unless_zero = |number: u64| Some(number).filter(|number| *number > 0);
        let added = AddedToHead {
            marks: marks.collect(),
            task_rules_seq: unless_zero(self.task_rules_seq),
            scoped_freezes: unless_zero(self.scoped_freezes),
            upgraded_seq: unless_zero(self.upgraded_seq),
            ended_seq: unless_zero(self.ended_seq),
        };
        Ok((fixed, added))
    }

    fn join(fixed: v1::Head, added: AddedToHead) -> Result<Self> {
        let marks = added.marks.into_iter().map(|(seq, at, whose)| BulkRevocation {
            seq,
            at: time(at),
            whose,
        });
        Ok(Self {
            deployment: fixed.deployment,
            secret_check: fixed.secret_check.map(Digest),
            active: fixed.active.map(Digest),
            frozen: fixed.frozen,
            frozen_seq: fixed.frozen_seq,
            previous: digests(fixed.previous),
            retired_keys: fixed.retired_keys,
            pruned_at: time(fixed.pruned_at),
            task_rules_seq: added.task_rules_seq.unwrap_or_default(),
            scoped_freezes: added.scoped_freezes.unwrap_or_default(),
            upgraded_seq: added.upgraded_seq.unwrap_or_default(),
            ended_seq: added.ended_seq.unwrap_or_default(),
            revocations: marks.collect(),
        })
    }
}

impl Stored for Counter {
    type Fixed = v1::Counter;
    type Added = AddedToCounter;

    fn split(&self) -> Result<(v1::Counter, AddedToCounter)> {
        let sum = |Sum { first, last, amount }: &Sum| v1::Sum {
            first: first.unix_ms(),
            length_ms: last.unix_ms().saturating_sub(first.unix_ms()),
            digits: amount.mantissa().unsigned_abs(),
            scale: amount.scale(),
        };
        let fixed = v1::Counter {
            budget: self.budget.clone(),
            owner_key: self.owner_key.0,
            owner: self.owner.clone(),
            unit: self.unit.clone(),
            limit: self.limit.to_string(),
            sums: self.sums.0.iter().map(sum).collect(),
        };
        let raise = |Raise { from, until, amount }: &Raise| {
            (from.unix_ms(), until.unix_ms(), amount.to_string())
        };
        Ok((fixed, AddedToCounter { raises: self.raises.0.iter().map(raise).collect() }))
    }

    fn join(fixed: v1::Counter, added: AddedToCounter) -> Result<Self> {
        let raise = |(from, until, amount): (_, _, String)| {
            Ok(Raise { from: time(from), until: time(until), amount: decimal(&amount)? })
        };
        let sum = |v1::Sum { first, length_ms, digits, scale }| {
            let amount = Decimal::try_from_i128_with_scale(digits.cast_signed(), scale);
            let last = time(first.saturating_add(length_ms));
            Ok(Sum { first: time(first), last, amount: amount.map_err(damaged)? })
        };
        Ok(Self {
            budget: fixed.budget,
            owner_key: OwnerKey(fixed.owner_key),
            owner: fixed.owner,
            unit: fixed.unit,
            limit: decimal(&fixed.limit)?,
            raises: Raises(added.raises.into_iter().map(raise).collect::<Result<_>>()?),
            sums: Sums(fixed.sums.into_iter().map(sum).collect::<Result<_>>()?),
        })
    }
}

impl Stored for StoredPolicy {
    type Fixed = v1::Policy;
    type Added = AddedToPolicy;

    fn split(&self) -> Result<(v1::Policy, AddedToPolicy)> {
        let fixed = v1::Policy {
            version: self.version.0,
            module: self.module.0,
            config: self.config.0,
            name: self.name.clone(),
            pushed_at: self.pushed_at.unix_ms(),
            signatures: self.signatures.clone(),
        };
        let layers = Some(self.layers.clone()).filter(|layers| *layers != only_main());
        Ok((fixed, AddedToPolicy { inherited_rules: self.inherited_rules.clone(), layers }))
    }

    fn join(fixed: v1::Policy, added: AddedToPolicy) -> Result<Self> {
        Ok(Self {
            version: Digest(fixed.version),
            module: Digest(fixed.module),
            config: Digest(fixed.config),
            name: fixed.name,
            pushed_at: time(fixed.pushed_at),
            signatures: fixed.signatures,
            inherited_rules: added.inherited_rules,
            layers: added.layers.unwrap_or_else(only_main),
        })
    }
}

impl Stored for Cursor {
    type Fixed = v1::Cursor;
    type Added = NothingAdded;

    fn split(&self) -> Result<(v1::Cursor, NothingAdded)> {
        let Self { seq, holder, held_until } = *self;
        Ok((v1::Cursor { seq, holder, held_until: held_until.unix_ms() }, NothingAdded {}))
    }

    fn join(v1::Cursor { seq, holder, held_until }: v1::Cursor, _: NothingAdded) -> Result<Self> {
        Ok(Self { seq, holder, held_until: time(held_until) })
    }
}

impl Stored for TreeEdge {
    type Fixed = v1::TreeEdge;
    type Added = NothingAdded;

    fn split(&self) -> Result<(v1::TreeEdge, NothingAdded)> {
        let (checkpoint, roots) = (self.checkpoint.clone(), digest_bytes(&self.roots));
        Ok((v1::TreeEdge { size: self.size, checkpoint, roots }, NothingAdded {}))
    }

    fn join(fixed: v1::TreeEdge, _: NothingAdded) -> Result<Self> {
        Ok(Self { size: fixed.size, checkpoint: fixed.checkpoint, roots: digests(fixed.roots) })
    }
}
