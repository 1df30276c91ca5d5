//! The same across features: lists of money, raises, corrections, unsent calls, rejections, edits,
//! grants, call ids, freezes, erasure, and backup with restore.
//! Chance alone seldom lines up the steps of a fault that lies
//! between two of them, so planned episodes run among the random steps.

mod model;

use std::collections::BTreeSet;

use oncegate::audit::Erasure;
use oncegate::{
    Approver, BudgetOwner, Call, Code, Consent, Decision, FreezeScope, Gate, IntentId, Outcome,
    PolicySource, Revocation, Time,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::faults::{Fault, Saboteur};
use super::{seeds, steps};
use crate::crossings::assert_backtests_alike;
use crate::support::*;
use model::{Model, Operation, Payment, Scope, State};

const OPERATIONS: u32 = 200;
/// So often, new people take over, whose budgets are whole and whose calls nobody has rejected.
const GENERATION: u32 = 40;
const POLICY: &str = "
[tools.pay]
action = 'send'
resource = 'money'
risk = 'medium'
grant = { same = ['to'], for = '1h', calls = 3 }
fields.to = { type = 'token', ask_unless = ['shop'] }
fields.amounts = { type = 'list', items = { type = 'money', currency = 'EUR', ask_above = '20 EUR', max_per_call = '50 EUR', budgets = ['b'] } }

[budgets.b]
limit = '100 EUR'
per = 'user'
window = 'lifetime'
";

struct World {
    desk: Desk,
    replica: Gate,
    saboteur: Saboteur,
    model: Model,
    /// For each of the model's intents.
    ids: Vec<IntentId>,
    random: Xoshiro256PlusPlus,
    /// Half the seeds erase, so that the other half keep a log that leaves a backtest no excuse.
    erases: bool,
    seen: BTreeSet<&'static str>,
}

#[test]
fn features_cross_as_the_model_does_under_faults() {
    let mut seen = BTreeSet::new();
    for seed in seeds() {
        let mut world = World::new(seed);
        for step in steps(OPERATIONS) {
            let generation = step / GENERATION;
            if step % GENERATION == 0 {
                world.episode(seed + u64::from(generation), format!("planned{step}"));
            }
            // Late, since a restored gate is on SQLite whatever the first was on.
            if step + GENERATION * 3 / 4 == steps(OPERATIONS).end {
                world.back_up_and_restore(generation);
            }
            let operation = world.choose(generation);
            world.run(operation);
        }
        world.audit();
        seen.append(&mut world.seen);
    }
    assert!(seen.len() >= 9, "the runs reached only {seen:?}");
}

impl World {
    fn new(seed: u64) -> Self {
        let mut settings = settings();
        settings.ledger.network_timeout_ms = 2000;
        let saboteur = Saboteur::new(&mut settings);
        let desk =
            Desk::with(Gate::builder().settings(settings.clone()), &PolicySource::new(POLICY));
        Self {
            replica: desk.reopen(settings),
            desk,
            saboteur,
            model: Model::default(),
            ids: Vec::new(),
            random: SeedableRng::seed_from_u64(seed),
            erases: seed % 2 == 1,
            seen: BTreeSet::new(),
        }
    }

    fn audit(&self) {
        assert_replays(&self.desk.gate);
        // A comment makes it another version, of which nothing is taken for granted.
        for candidate in [POLICY.to_owned(), format!("{POLICY}# same")] {
            let found =
                assert_backtests_alike(&self.desk.gate, &PolicySource::new(&candidate), None);
            assert!(self.erases || found.unknown == 0, "{found:#?}");
        }
    }

    /// The backup holds an approved call, a spent one and a grant, which the gate then goes on to use.
    fn back_up_and_restore(&mut self, generation: u32) {
        use Operation::{Approve, Authorize, Unsent};
        self.thaw_all();
        let [approved, spent, granted] =
            [(10, Some(1)), (15, None), (5, None)].map(|(amount, call_id)| {
                Authorize(Payment {
                    user: "restored".into(),
                    to_stranger: true,
                    amounts: vec![amount],
                    call_id,
                })
            });
        let first = self.ids.len();
        self.run(approved.clone());
        self.run(spent.clone());
        for intent in [first, first + 1] {
            self.run(Approve { intent, by: "cy".into(), grants: true });
        }
        self.run(spent.clone());
        let folder = tempfile::tempdir().unwrap();
        self.desk.gate.admin().back_up(folder.path()).unwrap();
        let (model, ids) = (self.model.backed_up(), self.ids.clone());

        let afterwards = [approved, granted, Unsent(first + 1), spent];
        afterwards.iter().for_each(|operation| self.run(operation.clone()));
        for _ in 0..10 {
            let operation = self.choose(generation);
            self.run(operation);
        }
        self.audit();

        let builder =
            || Gate::builder().settings(embedded_settings()).clock(self.desk.clock.clone());
        [self.desk.gate, self.replica] = [(); 2].map(|()| builder().open(folder.path()).unwrap());
        (self.desk.dir, self.saboteur) = (folder, Saboteur::Trigger);
        (self.model, self.ids) = (model, ids);
        self.run(afterwards[1].clone());
        self.thaw_all();
        afterwards.into_iter().for_each(|operation| self.run(operation));
    }

    fn thaw_all(&mut self) {
        for scope in self.model.freezes.clone() {
            self.run(Operation::Thaw(scope));
        }
    }

    /// Something comes between an approved call's spend and the word that it was never sent.
    fn episode(&mut self, number: u64, user: String) {
        use Operation::*;
        self.thaw_all();
        let payment = Payment {
            user: user.clone(),
            to_stranger: false,
            amounts: vec![15, 15],
            call_id: None,
        };
        let again = Authorize(payment.clone());
        let intent = self.ids.len();
        let scope = Scope::User(user.clone());
        let between = match number % 7 {
            0 => vec![RevokeUser(user), BeginTask],
            1 => vec![again.clone(), Reject(intent + 1)],
            2 => vec![
                Raise { user, amount: 200 },
                Authorize(Payment { amounts: vec![50; 3], ..payment }),
            ],
            3 => vec![Correct { intent, amount: 5 }],
            4 => vec![Freeze(scope.clone()), Thaw(scope)],
            5 => vec![again.clone(), Edit { intent: intent + 1, by: "cy".into(), amount: 5 }],
            _ => vec![RevokeIntent(intent)],
        };
        let spend =
            [again.clone(), Approve { intent, by: "cy".into(), grants: true }, again.clone()];
        for operation in spend.into_iter().chain(between).chain([Unsent(intent), again]) {
            self.run(operation);
        }
    }

    fn choose(&mut self, generation: u32) -> Operation {
        let random = &mut self.random;
        let name = |first: &str| format!("{first}{generation}");
        let user = name(["ann", "Ann", "ben"].choose(random).unwrap());
        let by = name(["bob", "eve"].choose(random).unwrap());
        let coin = random.random_bool(0.5);
        let amount = *[5, 10, 20].choose(random).unwrap();
        let call_id = *[None, None, Some(1), Some(2)].choose(random).unwrap();
        let amounts = [&[5][..], &[10], &[10, 10], &[15, 15], &[25, 25], &[30, 30], &[50; 3]]
            .choose(random)
            .unwrap()
            .to_vec();
        let scopes = [
            Scope::All,
            Scope::Agent,
            Scope::Tool,
            Scope::User(name("ben")),
            Scope::User(name("ANN")),
        ];
        let scope = scopes.choose(random).unwrap().clone();

        let intents = &self.model.intents;
        let mut recent = |state: Option<State>| {
            let mut places = Vec::from_iter(intents.len().saturating_sub(8)..intents.len());
            places.retain(|place| state.is_none_or(|state| intents[*place].state == state));
            places.choose(random).copied()
        };
        let [any, pending, spent] =
            [None, Some(State::Pending), Some(State::Spent)].map(&mut recent);
        match random.random_range(0..100) {
            ..30 if let Some(scope) = self.model.freezes.first() => Operation::Thaw(scope.clone()),
            0..2 => Operation::Freeze(scope),
            2..4 => Operation::RevokeUser(user),
            4..7 if let Some(intent) = any => Operation::RevokeIntent(intent),
            7..9 if self.erases => Operation::Erase(if coin { user } else { by }),
            9..12 => Operation::Raise { user, amount: 10 * amount },
            12 => Operation::BeginTask,
            13..27 if let Some(intent) = pending => Operation::Approve { intent, by, grants: coin },
            27..31 if let Some(intent) = pending => Operation::Reject(intent),
            31..35 if let Some(intent) = pending => Operation::Edit { intent, by, amount },
            35..47 if let Some(intent) = spent => Operation::Unsent(intent),
            47..50 if let Some(intent) = spent => Operation::Settle { intent, failed: coin },
            50..54 if let Some(intent) = spent => Operation::Correct { intent, amount },
            54..78 if let Some(intent) = any => {
                Operation::Authorize(intents[intent].payment.clone())
            }
            78..84 if let Some(intent) = any => {
                Operation::Authorize(Payment { call_id, ..intents[intent].payment.clone() })
            }
            _ => Operation::Authorize(Payment { user, to_stranger: coin, amounts, call_id }),
        }
    }

    fn run(&mut self, operation: Operation) {
        let gate = if self.random.random_bool(0.5) {
            self.desk.gate.clone()
        } else {
            self.replica.clone()
        };
        // Nothing runs out, and intents lie in the order in which they began.
        self.desk.clock.set(Time::from_unix_ms(gate.now().unix_ms() + 1));
        if matches!(operation, Operation::Authorize(_)) && self.random.random_range(0..16) == 0 {
            let failed = self
                .saboteur
                .during(Fault::CommitFails, self.desk.dir.path(), || self.ask(&gate, &operation));
            assert_eq!(code(&failed), "UNAVAILABLE");
        }
        let answer = self.ask(&gate, &operation);
        let expected = self.model.apply(&operation);
        assert_eq!(code(&answer), expected, "{operation:?}: {answer:?}");
        self.seen.insert(expected);

        let decision = answer.ok().flatten();
        if let (Operation::Authorize(payment), Some(decision)) = (&operation, &decision)
            && let [remaining] = &decision.remaining[..]
        {
            assert_eq!(
                remaining.amount,
                self.model.left(&payment.user).max(0).into(),
                "{operation:?}"
            );
        }
        let last = gate
            .audit()
            .records(gate.admin().status().unwrap().audit_records - 1, 1)
            .unwrap()
            .remove(0);
        let carried = last.replaced_by.filter(|_| matches!(operation, Operation::Unsent(_)));
        let is_new = |id: &IntentId| !self.ids.contains(id);
        let made = decision
            .filter(|decision| decision.verdict != oncegate::Verdict::Deny)
            .and_then(|decision| decision.intent_id);
        let new = carried.or(made).filter(is_new);
        self.ids.extend(new);
        assert_eq!(self.ids.len(), self.model.intents.len(), "the intents after {operation:?}");
    }

    fn ask(&self, gate: &Gate, operation: &Operation) -> oncegate::Result<Option<Decision>> {
        let id = |intent: &usize| self.ids[*intent];
        match operation {
            Operation::Authorize(payment) => {
                return Ok(Some(gate.authorize(&call_for(payment)).into()));
            }
            Operation::Approve { intent, by, grants } => {
                let consent = if *grants { granting(None, None) } else { Consent::default() };
                return gate.approve_with(id(intent), &Approver::new(by), &consent).map(Some);
            }
            Operation::Edit { intent, by, amount } => {
                let edited = Payment {
                    amounts: vec![*amount],
                    ..self.model.intents[*intent].payment.clone()
                };
                let consent = Consent::default().edit(call_for(&edited).arguments);
                return gate.approve_with(id(intent), &Approver::new(by), &consent).map(Some);
            }
            Operation::Reject(intent) => {
                return gate.reject(id(intent), &Approver::new("cy"), "").map(Some);
            }
            Operation::Settle { intent, failed: true } => {
                drop(gate.settle(id(intent), Outcome::Failed)?)
            }
            Operation::Settle { intent, failed: false } => {
                drop(gate.settle(id(intent), Outcome::Done)?)
            }
            Operation::Unsent(intent) => drop(gate.settle_unsent(id(intent))?),
            Operation::Correct { intent, amount } => {
                drop(gate.admin().correct_charge(id(intent), None, &amount.to_string(), None)?)
            }
            Operation::Raise { user, amount } => {
                gate.admin().raise_budget(
                    "b",
                    &BudgetOwner::User(user.clone()),
                    &amount.to_string(),
                    3600,
                    None,
                )?;
            }
            Operation::RevokeIntent(intent) => drop(gate.revoke(&Revocation::Intent(id(intent)))?),
            Operation::RevokeUser(user) => drop(gate.revoke(&Revocation::User(user.clone()))?),
            Operation::Freeze(scope) => gate.freeze_scope(&freeze_scope(scope), None)?,
            Operation::Thaw(scope) => gate.thaw_scope(&freeze_scope(scope), None)?,
            Operation::Erase(name) => drop(gate.audit().erase(&Erasure::User(name.clone()))?),
            Operation::BeginTask => drop(self.desk.begin("")),
        }
        Ok(None)
    }
}

fn code(answer: &oncegate::Result<Option<Decision>>) -> &str {
    match answer {
        Ok(Some(decision)) if matches!(decision.code, Code::ReadOnly | Code::Revoked) => "BRAKED",
        Ok(Some(decision)) => decision.code.as_str(),
        Ok(None) => "DONE",
        Err(_) => "ERROR",
    }
}

fn call_for(payment: &Payment) -> Call {
    let to = if payment.to_stranger { "stranger" } else { "shop" };
    let mut call = by(
        &payment.user,
        call("pay", &format!(r#"{{"to":"{to}","amounts":{:?}}}"#, payment.amounts)),
    );
    call.call_id = payment.call_id.map(|id| id.to_string());
    call
}

fn freeze_scope(scope: &Scope) -> FreezeScope {
    match scope {
        Scope::All => FreezeScope::All,
        Scope::Agent => FreezeScope::Agent("bot".into()),
        Scope::Tool => FreezeScope::Tool("pay".into()),
        Scope::User(user) => FreezeScope::User(user.clone()),
    }
}
