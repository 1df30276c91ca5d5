//! Two replicas with different clocks take random operations and faults, and must answer as a small
//! model does. Each seed is about 1,000 operations in all, or `SIMULATION_LENGTH` times as many.

mod crossed;
mod faults;
mod grants;
mod model;
mod tasks;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use oncegate::{
    Approver, Call, Decimal, Decision, Digest, Gate, IntentId, Outcome, PolicySource, Revocation,
    Time,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::crossings::assert_backtests_alike;
use crate::support::{Desk, REFUNDS, assert_replays, by, call, redemption, settings};
use faults::{Fault, Saboteur};
use model::{DAY, Model, Operation, Rules, State};

const OPERATIONS: u32 = 500;

struct World {
    desk: Desk,
    replica: Gate,
    saboteur: Saboteur,
    model: Model,
    /// For each of the model's refunds.
    known: Vec<(IntentId, Option<String>)>,
    pushed: RefCell<BTreeMap<(u64, bool), Digest>>,
    random: Xoshiro256PlusPlus,
}

#[test]
fn the_gate_answers_as_the_model_does_under_faults() {
    let mut seen = BTreeSet::new();
    for seed in seeds() {
        World::new(seed).run(&mut seen);
    }
    assert!(seen.len() >= 15, "the runs reached only {seen:?}");
}

/// Loading policies takes half of a short run.
fn steps(usual: u32) -> std::ops::Range<u32> {
    0..usual * std::env::var("SIMULATION_LENGTH").map_or(1, |times| times.parse().unwrap())
}

fn seeds() -> impl Iterator<Item = u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").unwrap();
    // The harness shows this only for a test that fails.
    let announce =
        |seed: &u64| println!("seed {seed}: repeat it with SIMULATION_SEEDS={seed}..{}", seed + 1);
    (first.parse().unwrap()..end.parse().unwrap()).inspect(announce)
}

impl World {
    fn new(seed: u64) -> Self {
        let (rules, mut settings) = (Rules { daily_cents: 10_000, needs_person: true }, settings());
        (settings.lifetimes.retention_seconds, settings.ledger.network_timeout_ms) =
            (u32::MAX, 2000);
        let saboteur = Saboteur::new(&mut settings);
        let desk = Desk::with(Gate::builder().settings(settings.clone()), &policy(rules));
        let model = Model { rules, frozen: false, refunds: Vec::new() };
        let (replica, random) = (desk.reopen(settings), SeedableRng::seed_from_u64(seed));
        Self {
            desk,
            replica,
            saboteur,
            model,
            known: Vec::new(),
            pushed: RefCell::default(),
            random,
        }
    }

    fn run(&mut self, seen: &mut BTreeSet<&'static str>) {
        let mut time = self.desk.gate.now().unix_seconds();
        let mut latest = time;
        let mut swapped_at = 0;
        // Only between replicas whose clocks agree can a guess be right although the log has grown.
        let (skew, tick) = if self.random.random_bool(0.5) { (45, 0) } else { (0, -6) };
        for step in steps(OPERATIONS) {
            time += match self.random.random_range(0..100) {
                0..3 => self.random.random_range(-20_000..90_000),
                3..9 => self.random.random_range(-200..400),
                _ => self.random.random_range(tick..3).max(0),
            };
            // A counter with many charges merges old ones, and is then stricter than the model if a clock
            // goes back over a midnight.
            if step >= OPERATIONS {
                time = time.max(latest - latest % DAY);
                time += if time % DAY + skew >= DAY { skew } else { 0 };
            }
            latest = latest.max(time + skew);
            let (gate, now) = match self.random.random_bool(0.5) {
                true => (self.desk.gate.clone(), time),
                false => (self.replica.clone(), time + skew),
            };
            self.desk.clock.set(Time::from_unix_seconds(now));
            let mut operation = self.choose(step, now);
            if let Some(fault) = self.choose_fault(operation) {
                operation = self.suffer(&gate, operation, fault, now);
            }
            let answer = self.ask(&gate, operation);
            let expected = self.model.apply(operation, now);
            assert_eq!(code(&answer), expected, "step {step}: {operation:?}");
            self.remember(operation, answer.as_ref().ok().and_then(Option::as_ref));
            self.compare_budgets(now);
            seen.insert(expected);
            if matches!(operation, Operation::Swap(_)) {
                swapped_at = latest;
            }
            // A poll commits if it is the first to close what a freeze has voided. The model cannot
            // tell, so a commit that changes nothing makes sure that this time has been seen.
            if matches!((operation, expected), (Operation::Collect { .. }, "REVOKED" | "READ_ONLY"))
            {
                let again = Operation::Freeze(self.model.frozen);
                assert_eq!(code(&self.ask(&gate, again)), self.model.apply(again, now));
            }
        }
        assert_replays(&self.desk.gate);
        // What other policies decided would rightly change.
        let since = Some(Time::from_unix_seconds(swapped_at + 1));
        assert_backtests_alike(&self.desk.gate, &policy(self.model.rules), since);
    }

    fn choose(&mut self, attempt: u32, now: i64) -> Operation {
        let random = &mut self.random;
        let (user, cents) = (random.random_range(0..3), random.random_range(1..=51) * 100);
        let (coin, kind) = (random.random_bool(0.5), random.random_range(0..100));
        let refund = self.known.len().saturating_sub(random.random_range(1..6));
        let earlier = self.model.refunds.get(refund).zip(self.known.get(refund));
        let has_token = earlier.is_some_and(|(_, (_, token))| token.is_some());
        let is_found_by_call = earlier.is_some_and(|(r, _)| {
            r.is_open() && !r.has_run_out(now) && (r.is_approved || r.state == State::Pending)
        });
        match kind {
            _ if self.model.frozen && kind % 4 == 0 => Operation::Freeze(false),
            0 => Operation::Freeze(true),
            1..4 => Operation::Swap(Rules { daily_cents: 6000 << user, needs_person: coin }),
            4..7 if earlier.is_some() => Operation::Revoke { refund },
            7..21 if earlier.is_some() => Operation::Answer { refund, agrees: kind > 8 },
            21..31 if earlier.is_some() => Operation::Collect { refund },
            31..41 if earlier.is_some() => Operation::Settle { refund, failed: coin },
            41..66 if has_token => Operation::Redeem { refund, attempt, is_changed: kind < 44 },
            66..76 if is_found_by_call => Operation::AuthorizeAgain { refund, attempt },
            _ if kind % 3 == 0 => Operation::Propose { user, cents },
            _ if kind % 3 == 1 => Operation::Issue { user, cents },
            _ => Operation::Authorize { user, cents, attempt },
        }
    }

    fn choose_fault(&mut self, operation: Operation) -> Option<Fault> {
        use Operation::{Authorize, AuthorizeAgain, Issue, Redeem};
        match (operation, self.random.random_range(0..16)) {
            (Issue { .. } | Authorize { .. } | AuthorizeAgain { .. } | Redeem { .. }, 0) => {
                Some(Fault::CommitFails)
            }
            (Authorize { .. } | AuthorizeAgain { .. } | Redeem { .. }, 1 | 2) => {
                Some(Fault::AnswerIsLost)
            }
            _ => None,
        }
    }

    /// Returns what a caller who has had no answer does next: the same again.
    fn suffer(&mut self, gate: &Gate, operation: Operation, fault: Fault, now: i64) -> Operation {
        // Otherwise the fault could strike the commit in which this replica learns of a swap.
        gate.check(&refund_call(0, 0, 100));
        let dir = self.desk.dir.path();
        let answer = self.saboteur.during(fault, dir, || self.ask(gate, operation));
        if fault == Fault::CommitFails || matches!(self.saboteur, Saboteur::Wire(_)) {
            assert_eq!(code(&answer), "UNAVAILABLE", "{fault:?} in {operation:?}");
        }
        let refund = self.known.len();
        if fault == Fault::AnswerIsLost {
            self.model.apply(operation, now);
            self.remember(operation, None);
        }
        self.compare_budgets(now);
        match operation {
            Operation::Authorize { attempt, .. } if self.known.len() > refund => {
                Operation::AuthorizeAgain { refund, attempt }
            }
            _ => operation,
        }
    }

    fn ask(&self, gate: &Gate, operation: Operation) -> oncegate::Result<Option<Decision>> {
        let new = |user, cents| refund_call(self.known.len(), user, cents);
        let old = |index: usize, more: u64| {
            let refund = &self.model.refunds[index];
            refund_call(index, refund.user, refund.cents + more)
        };
        let (id, bob) = (|index: usize| self.known[index].0, Approver::new("bob"));
        Ok(Some(match operation {
            Operation::Propose { user, cents } => gate.propose(&new(user, cents)),
            Operation::Issue { user, cents } => gate.issue(&new(user, cents)),
            Operation::Authorize { user, cents, attempt } => {
                gate.authorize(&new(user, cents).attempt(attempt.to_string())).into()
            }
            Operation::AuthorizeAgain { refund, attempt } => {
                gate.authorize(&old(refund, 0).attempt(attempt.to_string())).into()
            }
            Operation::Redeem { refund, attempt, is_changed } => {
                let token = self.known[refund].1.as_ref().unwrap();
                let shown = redemption(token, &old(refund, is_changed.into()));
                gate.redeem(&shown.attempt(attempt.to_string())).into()
            }
            Operation::Answer { refund, agrees: true } => gate.approve(id(refund), &bob)?,
            Operation::Answer { refund, .. } => gate.reject(id(refund), &bob, "")?,
            Operation::Collect { refund } => gate.collect(id(refund))?,
            Operation::Settle { refund, failed } => {
                let outcome = if failed { Outcome::Failed } else { Outcome::Done };
                return gate.settle(id(refund), outcome).map(|_| None);
            }
            Operation::Revoke { refund } => {
                return gate.revoke(&Revocation::Intent(id(refund))).map(|_| None);
            }
            Operation::Freeze(true) => return gate.freeze().map(|()| None),
            Operation::Freeze(false) => return gate.thaw().map(|()| None),
            Operation::Swap(rules) => {
                let push = || gate.admin().push_policy(&policy(rules)).unwrap().version;
                let key = (rules.daily_cents, rules.needs_person);
                let version = *self.pushed.borrow_mut().entry(key).or_insert_with(push);
                return gate.admin().activate_policy(version).map(|_| None);
            }
        }))
    }

    fn remember(&mut self, operation: Operation, decision: Option<&Decision>) {
        let (gate, token) = (&self.desk.gate, decision.and_then(|d| d.token.clone()));
        if self.known.len() < self.model.refunds.len() {
            let last =
                gate.audit().records(gate.admin().status().unwrap().audit_records - 1, 1).unwrap();
            self.known.push((last[0].intent_id.unwrap(), token));
        } else if let (Operation::Collect { refund }, Some(token)) = (operation, token) {
            self.known[refund].1 = Some(token);
        }
    }

    fn compare_budgets(&self, now: i64) {
        let balances = self.desk.gate.admin().balances(None, 10).unwrap();
        for user in 0..3 {
            let own = balances.iter().find(|b| b.owner == Some(format!("user {user}")));
            let expected = Decimal::new(self.model.spent(user, now).cast_signed(), 2);
            assert_eq!(own.map(|balance| balance.spent).unwrap_or_default(), expected);
        }
    }
}

fn code(answer: &oncegate::Result<Option<Decision>>) -> &str {
    match answer {
        Ok(Some(decision)) if decision.same_attempt => "SAME_ATTEMPT",
        Ok(Some(decision)) => decision.code.as_str(),
        Ok(None) => "DONE",
        Err(_) => "ERROR",
    }
}

fn refund_call(order: usize, user: u32, cents: u64) -> Call {
    let arguments = format!(r#"{{"order_id":"{order}","amount":{cents}e-2,"currency":"CNY"}}"#);
    by(&user.to_string(), call("create_refund", &arguments))
}

fn policy(Rules { daily_cents, needs_person }: Rules) -> PolicySource {
    let risk = if needs_person { "\"high\"" } else { "\"low\"" };
    let config = REFUNDS.replace("Asia/Shanghai", "UTC").replace("\"high\"", risk);
    PolicySource::new(&config.replace("100.00 CNY", &format!("{} CNY", daily_cents / 100)))
}
