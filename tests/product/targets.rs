//! An approval runs only where it was given.

use oncegate::{Approver, Call, Code, Decision};

use crate::support::*;

fn on(target: &str) -> Call {
    refund("18").target(target)
}

fn redeem_on(desk: &Desk, token: &str, target: Option<&str>) -> Decision {
    let mut shown = redemption(token, &refund("18"));
    shown.target = target.map(Into::into);
    desk.gate.redeem(&shown).into()
}

#[test]
fn an_approval_for_one_target_is_no_approval_for_another_or_for_none() {
    let desk = Desk::new(REFUNDS);
    let id = desk.approved(&on("staging"));
    assert_eq!(desk.gate.intent(id).unwrap().target.as_deref(), Some("staging"));
    for elsewhere in [on("production"), on("Staging"), refund("18")] {
        let decision = desk.authorize(&elsewhere);
        assert_eq!(decision.code, Code::HumanApprovalRequired);
        assert_ne!(decision.intent_id, Some(id));
    }
    let spent = desk.authorize(&on("staging"));
    assert_eq!((spent.code, spent.intent_id), (Code::Ok, Some(id)));
    assert_eq!(desk.audit().pop().unwrap().personal.target.as_deref(), Some("staging"));
    assert_replays(&desk.gate);
}

#[test]
fn a_token_binds_its_target() {
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&on("staging"));
    for elsewhere in [Some("production"), None] {
        let refused = redeem_on(&desk, &token, elsewhere);
        assert_eq!(refused.code, Code::IntentMismatch);
        assert_contains(&refused.message, "`staging`");
    }
    assert_eq!(redeem_on(&desk, &token, Some("staging")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn an_intent_with_no_target_answers_once_for_its_call_on_any() {
    let desk = Desk::new(REFUNDS);
    desk.token(&refund("18"));
    assert_eq!(desk.authorize(&on("a").attempt("1")).code, Code::Ok);
    assert!(desk.authorize(&on("a").attempt("1")).same_attempt);
    assert_eq!(desk.authorize(&on("b").attempt("1")).code, Code::HumanApprovalRequired);

    assert_eq!(redeem_on(&desk, &desk.token(&refund("18")), Some("a")).code, Code::Ok);
    desk.gate.reject(desk.pending(&refund("18")), &Approver::new("bob"), "").unwrap();
    assert_eq!(desk.authorize(&on("c")).code, Code::Rejected);
    assert_replays(&desk.gate);
}

#[test]
fn a_target_that_is_empty_or_too_long_is_refused_by_name() {
    let desk = Desk::new(&unattended_refunds());
    for target in ["", " ", &"x".repeat(257)] {
        let refused = desk.authorize(&on(target));
        assert_eq!(refused.code, Code::InvalidArguments);
        assert_contains(&refused.message, "the target is");
    }
}

#[test]
fn an_approval_for_no_target_does_not_undo_a_rejection_on_one() {
    let desk = Desk::new(REFUNDS);
    let on_production = refund("18").target("production");
    desk.gate.reject(desk.pending(&on_production), &oncegate::Approver::new("bob"), "").unwrap();
    let token = desk.token(&refund("18"));
    assert_eq!(desk.authorize(&on_production).code, Code::Rejected);
    let on = |target| {
        desk.gate.redeem(&redemption(&token, &refund("18")).target(target)).decision().code.clone()
    };
    assert_eq!([on("production"), on("staging")], [Code::Rejected, Code::Ok]);
    assert_replays(&desk.gate);
}
