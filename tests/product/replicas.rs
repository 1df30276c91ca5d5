//! A replica commits on what it last saw of the ledger, while another has gone on changing it.

use oncegate::{Approver, Code, Gate, Outcome, PolicySource, Revocation};

use crate::races::race;
use crate::support::*;

/// Each has just committed, so that its next commit rests on guesses.
fn two_replicas(policy: &str) -> (Desk, Gate) {
    let desk = Desk::new(policy);
    let other = desk.reopen(settings());
    for gate in [&other, &desk.gate] {
        gate.thaw().unwrap();
    }
    (desk, other)
}

#[test]
fn a_replica_sees_what_another_has_spent_frozen_and_swapped() {
    let (desk, other) = two_replicas(&unattended_refunds());
    assert_eq!(left(&desk.authorize(&refund("40"))), "60.00 CNY");
    assert_eq!(left(other.authorize(&refund("50")).decision()), "10.00 CNY");
    assert_eq!(desk.authorize(&refund("20")).code, Code::OverDailyCap);

    let token = desk.token(&refund("1"));
    assert!(other.redeem(&redemption(&token, &refund("1"))).decision().is_allow());
    assert_eq!(desk.redeem(&token, &refund("1")).code, Code::Replay);

    other.freeze().unwrap();
    assert_eq!(desk.authorize(&refund("1")).code, Code::ReadOnly);
    other.thaw().unwrap();
    let version = other.admin().push_policy(&PolicySource::new(REFUNDS)).unwrap().version;
    other.admin().activate_policy(version).unwrap();
    assert_eq!(desk.authorize(&refund("1")).code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);
}

#[test]
fn what_is_asked_after_another_replicas_brake_is_not_under_it() {
    let (desk, other) = two_replicas(PAY);
    // The thaw only makes the log longer, and the revocation leaves the head as it was.
    other.thaw().and(other.revoke(&Revocation::All)).unwrap();
    let id = desk.gate.propose(&pay("kim", 1)).intent_id.unwrap();
    let granted = other.approve_with(id, &Approver::new("bob"), &granting(None, None));
    assert_eq!(granted.unwrap().grant_id, Some(id));

    other.thaw().and(other.freeze()).and(other.thaw()).unwrap();
    assert!(!desk.gate.admin().status().unwrap().frozen);
    let call = by("carol", pay("lee", 1));
    assert!(other.redeem(&redemption(&desk.token(&call), &call)).decision().is_allow());
}

#[test]
fn a_brake_covers_what_another_replica_has_stored_meanwhile() {
    let (desk, other) = two_replicas(PAY);
    let tokens = [1, 2, 3].map(|amount| other.issue(&pay("kim", amount)).token.unwrap());
    desk.gate.freeze().and(desk.gate.thaw()).unwrap();
    let redeemed = other.redeem(&redemption(&tokens[2], &pay("kim", 3)));
    assert_eq!(redeemed.decision().code, Code::Revoked);
}

#[test]
fn racing_replicas_share_one_budget_and_one_log_with_no_gaps() {
    let (desk, other) = two_replicas(&unattended_refunds());
    let (gates, before) = ([desk.gate.clone(), other], desk.audit().len());
    let allowed = race(|index| {
        let (gate, own) = (&gates[index % 2], by(&format!("user {index} 陈"), refund("3")));
        assert!(gate.authorize(&own).decision().is_allow());
        gate.authorize(&refund("3")).decision().is_allow()
    });
    assert_eq!(allowed.iter().filter(|is_allowed| **is_allowed).count(), 33);
    assert!(desk.audit().iter().map(|record| record.seq).eq(1..=before as u64 + 128));
    assert_replays(&desk.gate);
}

#[test]
fn a_server_prunes_what_ended_long_ago_and_only_by_a_clock_that_has_recorded() {
    let (desk, other) = two_replicas(&unattended_refunds());
    let spend = || desk.authorize(&refund("0.01")).intent_id.unwrap();
    let is_known = |id| match other.settle(id, Outcome::Done) {
        Err(oncegate::Error::UnknownIntent(_)) => false,
        settled => settled.is_ok(),
    };
    let old = Vec::from_iter((0..300).map(|_| spend()));
    desk.clock.advance(8 * 86_400);
    other.admin().prune().unwrap();
    desk.clock.advance(-2 * 86_400);
    assert!(is_known(old[0]));

    let recent = spend();
    desk.clock.advance(2 * 86_400);
    spend();
    desk.gate.admin().prune().unwrap();
    assert_eq!([old[150], old[299], recent].map(is_known), [false, false, true]);
}
