//! The same for asking once: answers to many, grants and edits, with all that ends a grant.

use std::collections::{BTreeMap, BTreeSet};

use oncegate::{Approver, Consent, Gate, IntentId, PolicySource, Revocation, TaskId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::faults::{Fault, Saboteur};
use super::{seeds, steps};
use crate::crossings::assert_backtests_alike;
use crate::support::*;

const OPERATIONS: u32 = 150;
/// A payee and an amount.
type Payment = (u32, usize);

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Waits(IntentId),
    Approved { until: i64 },
    Rejected { until: i64 },
}

/// What the gate promises, as plainly as possible.
#[derive(Default)]
struct Model {
    requests: BTreeMap<Payment, Request>,
    /// Each has the approved payment, its calls left and its end.
    grants: Vec<(Payment, u32, i64)>,
    is_lasting: bool,
    /// The conversation that all calls are in, if they are in one.
    task: Option<TaskId>,
}

impl Model {
    fn pass_time(&mut self, now: i64) {
        self.requests.retain(|_, request| !matches!(request, Request::Approved { until } | Request::Rejected { until } if *until <= now));
        self.grants.retain(|(_, left, until)| *left > 0 && now < *until);
    }

    fn next_conversation(&mut self, desk: &Desk) {
        let Some(ended) = self.task.take() else { return };
        desk.gate.end_task(ended).unwrap();
        self.task = Some(desk.begin(""));
        self.requests.clear();
        self.grants.retain(|_| self.is_lasting);
    }

    fn authorize(&mut self, payment: Payment) -> &'static str {
        let covers =
            |((to, most), ..): &&mut (Payment, u32, i64)| *to == payment.0 && payment.1 <= *most;
        let answer = match (self.requests.get(&payment), self.grants.iter_mut().find(covers)) {
            (Some(Request::Rejected { .. }), _) => return "REJECTED",
            (Some(Request::Approved { .. }), _) => "OK",
            (_, None) => return "risk",
            (_, Some((_, left, _))) => {
                *left -= 1;
                "granted"
            }
        };
        self.requests.remove(&payment);
        answer
    }

    fn waiting(&self) -> Vec<(Payment, IntentId)> {
        let waits = |(payment, request): (&Payment, &Request)| {
            if let Request::Waits(id) = request { Some((*payment, *id)) } else { None }
        };
        self.requests.iter().filter_map(waits).collect()
    }
}

#[test]
fn grants_and_edits_answer_as_the_model_does_under_faults() {
    let mut seen = BTreeSet::new();
    for seed in seeds() {
        let mut settings = settings();
        settings.ledger.network_timeout_ms = 2000;
        let saboteur = Saboteur::new(&mut settings);
        // By turns, calls are in no task, in tasks that their grants end with, and in tasks that those outlive.
        let is_lasting = seed % 3 == 2;
        let policy = PAY.replace("calls = 5", &format!("calls = 5, lasting = {is_lasting}"));
        let desk =
            Desk::with(Gate::builder().settings(settings.clone()), &PolicySource::new(&policy));
        let gates = [desk.gate.clone(), desk.reopen(settings)];
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let task = (seed % 3 > 0).then(|| desk.begin(""));
        let mut model = Model { is_lasting, task, ..Model::default() };
        for step in steps(OPERATIONS) {
            // While the clock stands still, a replica's guesses can be right although the log has grown.
            desk.clock.advance(random.random_range(-400..160).max(0));
            let gate = &gates[random.random_range(0..2)];
            model.pass_time(gate.now().unix_seconds());
            if random.random_bool(0.06) {
                model.next_conversation(&desk);
            }
            if step == OPERATIONS / 2 {
                desk.swap(&format!("{}{policy}", PAY.replace("tools.pay", "tools.other")));
            }
            if random.random_bool(0.3) {
                answer_or_brake(&desk, gate, &mut model, &mut random);
                continue;
            }
            let payment = (random.random_range(0..3), random.random_range(1..6));
            let mut call = pay(&format!("p{}", payment.0), payment.1);
            if let Some(task) = model.task {
                call = call.task(task);
            }
            if step % 12 == 0 {
                assert!(
                    saboteur
                        .during(Fault::CommitFails, desk.dir.path(), || gate.authorize(&call))
                        .permit()
                        .is_err()
                );
            }
            let (decision, expected) =
                (gate.authorize(&call).decision().clone(), model.authorize(payment));
            let answer =
                if decision.grant_id.is_some() { "granted".into() } else { asks(&decision) };
            assert_eq!(answer, expected, "step {step}: {payment:?}");
            if expected == "risk" {
                model.requests.insert(payment, Request::Waits(decision.intent_id.unwrap()));
            }
            seen.insert(expected);
        }
        assert_replays(&desk.gate);
        assert_eq!(
            assert_backtests_alike(&desk.gate, &PolicySource::new(&policy), None).unknown,
            0
        );
    }
    assert_eq!(Vec::from_iter(seen), ["OK", "REJECTED", "granted", "risk"]);
}

fn answer_or_brake(desk: &Desk, gate: &Gate, model: &mut Model, random: &mut Xoshiro256PlusPlus) {
    let (bob, waiting, until) =
        (Approver::new("bob"), model.waiting(), gate.now().unix_seconds() + 900);
    let Some(&(payment, id)) = waiting.get(random.random_range(0..waiting.len().max(1))) else {
        return;
    };
    let edited = (payment.0, random.random_range(1..6));
    match random.random_range(0..20) {
        0 => {
            gate.freeze().and(gate.thaw()).unwrap();
        }
        1 => drop(gate.revoke(&Revocation::Agent("bot".into())).unwrap()),
        2..5 => {
            gate.approve_all(&Vec::from_iter(waiting.iter().map(|(_, id)| *id)), &bob).unwrap();
            return model.requests.extend(
                waiting.into_iter().map(|(payment, _)| (payment, Request::Approved { until })),
            );
        }
        5..10 if !model.requests.contains_key(&edited) => {
            let arguments = pay(&format!("p{}", edited.0), edited.1).arguments;
            gate.approve_with(id, &bob, &Consent::default().edit(arguments)).unwrap();
            return model.requests.extend([
                (payment, Request::Rejected { until }),
                (edited, Request::Approved { until }),
            ]);
        }
        _ => {
            let calls = random.random_range(1..4);
            gate.approve_with(id, &bob, &granting(Some(600), Some(calls))).unwrap();
            model.requests.insert(payment, Request::Approved { until });
            return model.grants.push((payment, calls, until - 300));
        }
    }
    model.grants.clear();
    model.requests.retain(|_, request| matches!(request, Request::Rejected { .. }));
    // A revocation ends the task too.
    model.next_conversation(desk);
}
