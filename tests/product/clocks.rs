//! Clocks that step back or run ahead, and time that passes on the way to the commit.

use std::sync::atomic::{AtomicBool, Ordering};

use oncegate::{Approver, Clock, Code, Gate, Identity, ManualClock, Role, Time};

use crate::support::*;

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 86_400;

#[test]
fn a_token_that_has_expired_stays_so_wherever_the_clock_steps_back_to() {
    let desk = Desk::new(REFUNDS);
    // Nobody looks at these tokens while they are expired. In the second case the clock then stands
    // within the token's life, and only another commit has seen it later.
    for (ahead, is_seen) in [(200, false), (HOUR + 5, true)] {
        let token = desk.token(&refund("1"));
        desk.clock.advance(ahead);
        if is_seen {
            desk.gate.thaw().unwrap();
        }
        desk.clock.advance(-HOUR);
        let restarted = desk.reopen(settings());
        assert_eq!(restarted.check(&refund("1")).code, Code::HumanApprovalRequired);
        assert_eq!(restarted.authorize(&refund("1")).decision().code, Code::HumanApprovalRequired);
        assert_eq!(desk.redeem(&token, &refund("1")).code, Code::Expired);
        assert_eq!(desk.redeem(&desk.token(&refund("2")), &refund("2")).code, Code::Ok);
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_request_outlives_a_step_back_and_its_token_gets_a_whole_life() {
    let desk = Desk::new(REFUNDS);
    let id = desk.pending(&refund("1"));
    desk.clock.advance(HOUR);
    desk.gate.thaw().unwrap();
    desk.clock.advance(-2 * HOUR);
    desk.gate.approve(id, &Approver::new("bob")).unwrap();
    let token = desk.gate.collect(id).unwrap().token.unwrap();
    desk.clock.advance(119);
    assert_eq!(desk.redeem(&token, &refund("1")).code, Code::Ok);
}

#[test]
fn nothing_from_a_clock_that_was_a_year_fast_works_and_the_gate_goes_on() {
    let mut settings = settings();
    settings.limits.pending_per_agent = 1;
    let desk = Desk::with(Gate::builder().settings(settings), &oncegate::PolicySource::example());
    desk.clock.advance(YEAR);
    let (token, approved) = (desk.token(&refund("1")), desk.approved(&refund("2")));
    desk.gate.reject(desk.pending(&refund("3")), &Approver::new("bob"), "").unwrap();
    desk.pending(&refund("4"));
    let key =
        desk.gate.admin().add_key(&Identity::new("app", [Role::Executor]), Some(600)).unwrap().key;
    let invitation =
        desk.gate.admin().invite(&Identity::new("kim", [Role::Approver])).unwrap().code;
    desk.gate.admin().follow_audit("webhook", 1, 0, 10).unwrap().unwrap();

    desk.clock.advance(-YEAR);
    assert_eq!(desk.redeem(&token, &refund("1")).code, Code::Expired);
    assert_eq!(desk.gate.collect(approved).unwrap().code, Code::Expired);
    assert!(desk.gate.admin().authenticate(&key).unwrap().is_none());
    assert!(desk.gate.admin().invited(&invitation).is_err());

    assert!(desk.gate.admin().follow_audit("webhook", 2, 0, 10).unwrap().is_some());
    desk.approved(&refund("3"));
    assert_eq!(desk.authorize(&refund("3")).code, Code::Ok);
}

#[test]
fn status_shows_a_charge_that_is_dated_in_the_future_for_as_long_as_it_is() {
    let desk = Desk::new(&unattended_refunds());
    desk.authorize(&refund("1"));
    assert!(desk.gate.admin().status().unwrap().future_charges.is_empty());
    desk.clock.advance(YEAR);
    desk.authorize(&refund("18"));
    let dated = desk.gate.now();

    desk.clock.advance(10 - YEAR);
    assert_eq!(left(&desk.authorize(&refund("2"))), "79.00 CNY");
    desk.clock.advance(1);
    let [charge] = &desk.gate.admin().status().unwrap().future_charges[..] else {
        panic!("not one")
    };
    assert_eq!((&*charge.owner, &*charge.amount.to_string()), ("user alice", "18.00"));
    assert_eq!(charge.until, dated);
    desk.clock.advance(YEAR);
    assert!(desk.gate.admin().status().unwrap().future_charges.is_empty());
}

/// Once it is armed, it jumps after the next reading, as if the call then waited for its turn.
struct Slow(ManualClock, &'static AtomicBool);

impl Clock for Slow {
    fn now(&self) -> Time {
        let now = self.0.now();
        if self.1.swap(false, Ordering::SeqCst) {
            self.0.advance(901);
        }
        now
    }
}

#[test]
fn what_runs_out_between_a_calls_arrival_and_its_commit_is_not_spent() {
    static ARMED: AtomicBool = AtomicBool::new(false);
    let desk = Desk::new(REFUNDS);
    let builder = Gate::builder().settings(desk.gate.settings().clone());
    let slow = builder.clock(Slow(desk.clock.clone(), &ARMED)).open(desk.dir.path()).unwrap();

    let token = desk.token(&refund("1"));
    ARMED.store(true, Ordering::SeqCst);
    assert_eq!(slow.redeem(&redemption(&token, &refund("1"))).decision().code, Code::Expired);
    desk.approved(&refund("2"));
    ARMED.store(true, Ordering::SeqCst);
    assert_eq!(slow.authorize(&refund("2")).decision().code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);
}
