//! Each call as one story: who asked, who agreed, what ran and how it ended.

use std::collections::{BTreeMap, BTreeSet};

use oncegate::{Approval, Code, Event, Gate, IntentId, Outcome, Record, Verdict};
use serde_json::{Value, json};

use super::arguments::{Row, cut_short, in_brief, labelled_rows, plain_rows, recorded_rows};

const STEPS_MAX: usize = 30;

/// Each intent's records, in the log's order.
type Calls = BTreeMap<IntentId, Vec<Record>>;

/// Makes rows fit their page.
type Fit = fn(&mut [Row]);

/// One story for each call that is among `found`, and each other record by itself.
pub(super) fn tell(gate: &Gate, found: &[Record]) -> Vec<Value> {
    let ids = BTreeSet::from_iter(found.iter().filter_map(|record| record.intent_id));
    let fit: Fit = if ids.len() > 1 { cut_short } else { |_| {} };
    let Ok(calls) = gate.audit().records_of(&ids) else {
        // A part of a story could mislead, while a record by itself is true.
        return found.iter().map(|record| step(record, None, fit)).collect();
    };
    let named = calls.values().flatten().flat_map(|record| [record.grant_id, record.replaced_by]);
    let others = named.flatten().filter(|id| !ids.contains(id)).collect();
    let mut related = gate.audit().records_of(&others).unwrap_or_default();
    related.extend(calls);
    let mut told = BTreeSet::new();
    let items = found.iter().filter_map(|record| {
        match record.intent_id.and_then(|id| related.get_key_value(&id)) {
            Some((id, records)) => told.insert(id).then(|| {
                let story = Story { id: *id, records, related: &related, fit };
                json!({"story": story.to_value(gate, record)})
            }),
            None => Some(step(record, None, fit)),
        }
    });
    items.collect()
}

struct Story<'s> {
    id: IntentId,
    records: &'s [Record],
    related: &'s Calls,
    fit: Fit,
}

impl Story<'_> {
    /// `found` is the record that the search has found.
    fn to_value(&self, gate: &Gate, found: &Record) -> Value {
        let opening = self.records.iter().find(|record| record.personal.arguments.is_some());
        let opening = opening.filter(|record| record.personal.approved_arguments.is_none());
        let call = opening.or(self.run()).or(self.records.first()).unwrap_or(found);
        let with_arguments = self.run().filter(|run| run.personal.arguments.is_some());
        let with_arguments = with_arguments.or(opening);
        let arguments = with_arguments.map(recorded_rows).unwrap_or_default();
        let labelled = with_arguments.map(|own| self.rows(gate, own)).unwrap_or_default();
        let intent = gate.intent(self.id).ok();
        // An intent that was spent at once keeps no summary, and one that was refused does not exist.
        let summary = intent.as_ref().map(|intent| intent.summary.clone());
        let summary = summary.filter(|summary| !summary.is_empty());
        let mut refusals = BTreeMap::<String, usize>::new();
        for code in self.records.iter().filter_map(refusal) {
            *refusals.entry(code.to_string()).or_default() += 1;
        }
        let steps = self.steps(found);
        json!({
            "call": without_arguments(call),
            "began_at": self.id.time(),
            "summary": summary.unwrap_or_else(|| in_brief(&labelled)),
            "ending": self.ending(intent.as_ref().map(|intent| intent.state.as_str())),
            "has_run": self.run().is_some(),
            "is_returned": self.outcome() == Some(Outcome::Failed),
            "is_open": found.personal.approved_arguments.is_some(),
            "approvers": self.approvers(),
            "grant_id": self.grant_id(),
            "rejected_by": self.rejection().and_then(|record| record.personal.actor.as_ref()),
            "replacement": self.replacement(gate),
            "refusals": refusals,
            "steps_left_out": self.records.len() - steps.len(),
            "steps": Vec::from_iter(steps.into_iter().map(|record| step(record, Some(&arguments), self.fit))),
            "arguments": labelled,
        })
    }

    fn rows(&self, gate: &Gate, record: &Record) -> Vec<Row> {
        let mut rows = labelled_rows(gate, record);
        (self.fit)(&mut rows);
        rows
    }

    /// Where there are too many, the latest of what the caller has only repeated are left out.
    fn steps(&self, found: &Record) -> Vec<&Record> {
        let is_repeat = |record: &Record| {
            refusal(record).is_some() || record.decision == Some(Verdict::Pending)
        };
        let numbered = self.records.iter().enumerate();
        let kept = numbered.filter(|(index, record)| {
            *index < STEPS_MAX || record.seq == found.seq || !is_repeat(record)
        });
        kept.map(|(_, record)| record).collect()
    }

    fn run(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.reason_code == Some(Code::Ok))
    }

    /// An operation that was declined has a decision, and no code.
    fn carried_out(&self, event: Event) -> Option<&Record> {
        let took_effect =
            |record: &Record| record.decision.is_none() || record.reason_code.is_some();
        self.records.iter().rfind(|record| record.event == event && took_effect(record))
    }

    fn outcome(&self) -> Option<Outcome> {
        self.carried_out(Event::Settle)?.outcome
    }

    fn rejection(&self) -> Option<&Record> {
        self.carried_out(Event::Reject)
    }

    /// The grant under which the call passed, as against one that was given with it.
    fn grant_id(&self) -> Option<IntentId> {
        let record = self.run().or(self.records.first())?;
        record.grant_id.filter(|id| *id != self.id)
    }

    fn approvers(&self) -> Option<&[Approval]> {
        let record = match self.grant_id() {
            Some(id) => {
                let gives_it =
                    |own: &&Record| own.event == Event::Approve && own.grant_id.is_some();
                self.related.get(&id)?.iter().find(gives_it)
            }
            None => self.run().or(self.records.iter().rfind(|record| refusal(record).is_none())),
        };
        Some(&record?.personal.approvers)
    }

    fn replacement(&self, gate: &Gate) -> Option<Value> {
        let id = self.records.iter().find_map(|record| record.replaced_by)?;
        let first = self.related.get(&id).and_then(|records| records.first());
        Some(json!({"id": id, "arguments": first.map(|own| self.rows(gate, own))}))
    }

    /// The log says how a call ended. Only for one that it leaves open does the ledger's `state` count.
    fn ending(&self, state: Option<&str>) -> Value {
        let (words, tone) = match (self.run(), self.outcome(), self.rejection()) {
            (_, Some(Outcome::Failed), _) => ("failed, and not charged", "warn"),
            (_, Some(Outcome::Done), _) => ("ran", "good"),
            (Some(_), ..) => ("let through, outcome unknown", "good"),
            (.., Some(rejection)) if rejection.replaced_by.is_some() => ("edited", "warn"),
            (.., Some(_)) => ("rejected", "bad"),
            _ if self.records.iter().all(|record| refusal(record).is_some()) => ("refused", "bad"),
            _ => match state {
                Some("pending") => ("waiting", "warn"),
                Some("approved" | "issued") => ("may run", "warn"),
                Some("expired") => ("expired, never ran", ""),
                Some("revoked") => ("revoked, never ran", ""),
                _ => ("never ran", ""),
            },
        };
        json!({"words": words, "tone": tone})
    }
}

/// The code with which the gate refused a call, as against a person's no.
fn refusal(record: &Record) -> Option<&Code> {
    let is_refusal = record.decision == Some(Verdict::Deny) && record.event != Event::Reject;
    record.reason_code.as_ref().filter(|_| is_refusal)
}

/// `Value` would round their numbers.
fn without_arguments(record: &Record) -> Record {
    let mut record = record.clone();
    record.personal.arguments = None;
    record.personal.approved_arguments = None;
    record
}

/// One record. Its arguments are left out where they are the story's, which are `told`.
fn step(record: &Record, told: Option<&[Row]>, fit: Fit) -> Value {
    let mut shown = recorded_rows(record);
    let compared = compared(record, &shown, fit);
    let is_told = told == Some(shown.as_slice());
    fit(&mut shown);
    json!({
        "compared": compared,
        "arguments": (!is_told).then_some(&shown),
        "record": without_arguments(record),
    })
}

/// For a mismatch, each field as it was approved and as it was `shown`.
fn compared(record: &Record, shown: &[Row], fit: Fit) -> Option<Vec<Value>> {
    let approved = record.personal.approved_arguments.as_ref().filter(|_| !shown.is_empty())?;
    let approved = plain_rows(Some(approved), record.replayable == Some(false));
    let paths = BTreeSet::from_iter(approved.iter().chain(shown).map(|row| &row.path));
    let mut fitted = [approved.clone(), shown.to_vec()];
    fitted.iter_mut().for_each(|rows| fit(rows));
    let [fitted_approved, fitted_shown] = &fitted;
    let fields = paths.into_iter().map(|path| {
        let before = approved.iter().zip(fitted_approved).find(|(row, _)| row.path == *path);
        let after = shown.iter().zip(fitted_shown).find(|(row, _)| row.path == *path);
        let ((before, fitted_before), (after, fitted_after)) = (before.unzip(), after.unzip());
        let differs = before != after || record.personal.fields.contains(path);
        let path = fitted_before.or(fitted_after).map(|row| &row.path);
        json!({"path": path, "approved": fitted_before, "shown": fitted_after, "differs": differs})
    });
    Some(fields.collect())
}
