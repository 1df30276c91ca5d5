//! The same for tasks: words, results, approvals, marks, swaps and time, on two replicas and with
//! commits that fail.

use std::collections::BTreeSet;

use oncegate::{Approver, Call, Caller, Gate, NewTask, PolicySource, TaskId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::faults::{Fault, Saboteur};
use super::{seeds, steps};
use crate::crossings::assert_backtests_alike;
use crate::support::*;

const OPERATIONS: u32 = 150;
const LIFE: i64 = 8 * 3600;

/// What the gate promises of one task, as plainly as possible. People are numbers.
#[derive(Default)]
struct Model {
    user: u32,
    used_at: i64,
    has_ended: bool,
    named: BTreeSet<u32>,
    returned: BTreeSet<u32>,
    is_marked: bool,
}

struct World {
    desk: Desk,
    replica: Gate,
    saboteur: Saboteur,
    tasks: Vec<(TaskId, Model)>,
    random: Xoshiro256PlusPlus,
    swaps: u32,
}

#[test]
fn tasks_vouch_and_mark_as_the_model_does_under_faults() {
    let mut seen = BTreeSet::new();
    for seed in seeds() {
        let mut settings = settings();
        settings.ledger.network_timeout_ms = 2000;
        let saboteur = Saboteur::new(&mut settings);
        let desk =
            Desk::with(Gate::builder().settings(settings.clone()), &PolicySource::new(&policy(0)));
        let (replica, random) = (desk.reopen(settings), SeedableRng::seed_from_u64(seed));
        let mut world = World { desk, replica, saboteur, tasks: Vec::new(), random, swaps: 0 };
        seen.extend(steps(OPERATIONS).map(|step| world.step(step)));
        assert_replays(&world.desk.gate);
        assert_backtests_alike(&world.desk.gate, &PolicySource::new(&policy(world.swaps)), None);
    }
    let all = ["", "INVALID_TASK", "OK", "UNAVAILABLE", "mark secret", "unvouched to"];
    assert!(seen.iter().eq(all), "the runs reached only {seen:?}");
}

impl World {
    /// Returns the answer, if a call was made.
    fn step(&mut self, step: u32) -> String {
        let gate = if self.random.random_bool(0.5) {
            self.desk.gate.clone()
        } else {
            self.replica.clone()
        };
        let (user, person, kind) = (
            self.random.random_range(0..2),
            self.random.random_range(0..3),
            self.random.random_range(0..100),
        );
        self.desk.clock.advance(if kind % 25 == 0 {
            LIFE / 2
        } else {
            step.is_multiple_of(4).into()
        });
        let (now, address) = (gate.now().unix_seconds(), format!("p{person}@example.com"));
        self.tasks.iter_mut().for_each(|(_, task)| task.has_ended |= now >= task.used_at + LIFE);

        let place = self.tasks.len().saturating_sub(self.random.random_range(1..4));
        match (kind, self.tasks.get_mut(place)) {
            (0..10, _) | (_, None) => {
                let new = NewTask::new(&caller(user)).prompt(format!("Write to {address}."));
                let model =
                    Model { user, used_at: now, named: [person].into(), ..Model::default() };
                self.tasks.push((gate.begin_task(&new).unwrap().task.task_id, model));
            }
            (10..15, Some((id, task))) => {
                assert_eq!(gate.say(*id, &address).is_err(), task.has_ended);
                task.named.insert(person);
                task.used_at = now;
            }
            (15..17, Some((id, task))) => task.has_ended = gate.end_task(*id).is_ok(),
            (17..19, _) => {
                self.swaps += 1;
                self.desk.swap(&policy(self.swaps));
                for (_, task) in &mut self.tasks {
                    (task.is_marked, task.returned) = (true, BTreeSet::new());
                }
            }
            (19..22, _) => {
                assert!(
                    gate.authorize(&Call::new(&caller(user), "inbox", "")).decision().is_allow()
                );
                self.tasks.iter_mut().for_each(|(_, task)| task.is_marked |= task.user == user);
            }
            _ => return self.call(&gate, place, (kind, person), step),
        }
        String::new()
    }

    fn call(&mut self, gate: &Gate, place: usize, (kind, person): (u32, u32), step: u32) -> String {
        let (id, task) = &mut self.tasks[place];
        let is_vouched = task.named.contains(&person) || task.returned.contains(&person);
        let (tool, arguments, asks_for) = match kind {
            ..30 => ("inbox", String::new(), None),
            30..42 => ("contacts", String::new(), None),
            42..65 => {
                ("post", format!(r#"{{"n":{step}}}"#), task.is_marked.then_some("mark secret"))
            }
            _ => (
                "send",
                format!(r#"{{"to":"p{person}@example.com","body":"{step}"}}"#),
                (!is_vouched).then_some("unvouched to"),
            ),
        };
        let call = Call::new(&caller(task.user), tool, arguments).task(*id);
        if self.random.random_range(0..12) == 0 {
            // Otherwise the fault could strike the commit in which this replica learns of a swap.
            gate.check(&call);
            let answer = self
                .saboteur
                .during(Fault::CommitFails, self.desk.dir.path(), || gate.authorize(&call));
            assert_eq!(asks(answer.decision()), "UNAVAILABLE");
            return "UNAVAILABLE".into();
        }
        let decision = gate.authorize(&call).decision().clone();
        let expected = if task.has_ended { "INVALID_TASK" } else { asks_for.unwrap_or("OK") };
        assert_eq!(asks(&decision), expected, "step {step}: {tool}");
        task.used_at = gate.now().unix_seconds();
        let id = decision.intent_id.unwrap();
        match (tool, expected) {
            ("inbox", "OK") => task.is_marked = true,
            ("contacts", "OK") => {
                gate.settle_with_result(id, &format!(r#"[{{"email":"p{person}@example.com"}}]"#))
                    .unwrap();
                task.returned.insert(person);
            }
            ("send", "unvouched to") if kind % 2 == 0 => {
                gate.approve(id, &Approver::new("bob")).unwrap();
                assert!(gate.authorize(&call).decision().is_allow());
                task.named.insert(person);
            }
            _ => {}
        }
        expected.into()
    }
}

fn caller(user: u32) -> Caller {
    Caller::new(user.to_string(), "bot").permissions(["*:*"])
}

/// Each swap changes what a tool vouches for.
fn policy(swaps: u32) -> String {
    MAIL.replace("'/*/email'", &format!("'/*/email', '/{swaps}'"))
}
