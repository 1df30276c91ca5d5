//! What an operator does in an incident: freezes with a scope, budgets by hand, and keys.

use oncegate::audit::{self, Backtest, Erasure, Export};
use oncegate::{
    BudgetOwner, Call, Code, FreezeScope, Gate, Identity, Outcome, PolicySource, Role, Why,
};

use crate::support::*;

fn read() -> Call {
    call("read_order", r#"{"order_id":"7"}"#)
}

fn others_refund() -> Call {
    let mut call = by("bob", refund("1"));
    call.caller.agent = "other".into();
    call
}

#[test]
fn a_freeze_stops_its_own_scope_and_a_thaw_revives_nothing() {
    for scope in [
        FreezeScope::Agent("bot".into()),
        FreezeScope::User("alice".into()),
        FreezeScope::Tool("create_refund".into()),
    ] {
        let desk = Desk::new(REFUNDS);
        let (token, unseen, read_token) =
            (desk.token(&refund("1")), desk.token(&refund("2")), desk.token(&read()));
        let (waiting, others) = (desk.pending(&refund("3")), desk.token(&others_refund()));
        desk.reopen(settings()).freeze_scope(&scope, Some("leak")).unwrap();

        assert_eq!(desk.redeem(&token, &refund("1")).code, Code::ReadOnly);
        assert_eq!(desk.gate.issue(&refund("4")).code, Code::ReadOnly);
        assert!(desk.gate.intent(waiting).unwrap().was_frozen);
        assert_eq!(desk.authorize(&call("read_order", r#"{"order_id":"8"}"#)).code, Code::Ok);
        let is_tool = matches!(scope, FreezeScope::Tool(_));
        assert_eq!(desk.redeem(&others, &others_refund()).is_allow(), !is_tool);

        desk.gate.freeze().and(desk.gate.thaw()).unwrap();
        assert!(desk.gate.thaw_scope(&FreezeScope::Agent("nobody".into()), None).is_err());
        let status = desk.gate.admin().status().unwrap();
        assert_eq!(
            (status.frozen, status.freezes.len(), status.freezes[0].reason.as_deref()),
            (false, 1, Some("leak"))
        );
        assert_eq!(desk.gate.issue(&refund("4")).code, Code::ReadOnly);

        desk.gate.thaw_scope(&scope, None).unwrap();
        assert_eq!(desk.redeem(&unseen, &refund("2")).code, Code::Revoked);
        assert_eq!(desk.redeem(&read_token, &read()).code, Code::Ok);
        assert_eq!(desk.redeem(&desk.token(&refund("4")), &refund("4")).code, Code::Ok);
        assert_replays(&desk.gate);
    }
}

#[test]
fn a_freeze_holds_in_any_letter_case_and_a_thaw_that_lifts_nothing_says_what_is_frozen() {
    let desk = Desk::new(REFUNDS);
    let call = by("Kim@x", refund("1"));
    for (kind, name) in [("user", "Kim@x"), ("agent", "bot"), ("tool", "create_refund")] {
        let scope = |name| FreezeScope::from_parts(kind, Some(name)).unwrap();
        let token = desk.token(&call);
        desk.gate.freeze_scope(&scope(name.to_uppercase()), None).unwrap();
        assert_eq!(desk.gate.issue(&call).code, Code::ReadOnly);
        assert_contains(&desk.gate.thaw().unwrap_err().to_string(), &name.to_uppercase());
        desk.gate.thaw_scope(&scope(name.to_lowercase()), None).unwrap();
        assert_eq!(desk.redeem(&token, &call).code, Code::Revoked);
    }
    let undeclared = desk.gate.freeze_scope(&FreezeScope::Tool("refund".into()), None);
    assert_contains(&undeclared.unwrap_err().to_string(), "does not declare");
    assert_eq!(desk.gate.admin().status().unwrap().freeze_count, 0);
    assert_replays(&desk.gate);
}

#[test]
fn a_token_and_a_grant_that_nobody_used_during_a_freeze_are_void_after_it() {
    let (desk, scope) = (Desk::new(PAY), FreezeScope::User("alice".into()));
    desk.granted(&pay("kim", 5));
    let token = desk.token(&pay("lee", 5));
    desk.gate.freeze_scope(&scope, None).and(desk.gate.thaw_scope(&scope, None)).unwrap();
    assert_contains(&desk.redeem(&token, &pay("lee", 5)).message, "a freeze has voided");
    assert_eq!(desk.would(&pay("kim", 4)), "risk");
    assert_replays(&desk.gate);
}

#[test]
fn an_erased_user_stays_frozen_without_a_name() {
    let desk = Desk::new(REFUNDS);
    desk.gate.freeze_scope(&FreezeScope::User("alice".into()), Some("alice's laptop")).unwrap();
    desk.gate.revoke(&oncegate::Revocation::Agent("alice".into())).unwrap();
    desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap();
    desk.gate.freeze_scope(&FreezeScope::User("alice".into()), None).unwrap();
    desk.clock.advance(1);
    desk.gate.audit().erase(&Erasure::Before(desk.gate.now())).unwrap();
    desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap();
    assert!(
        !serde_json::json!([desk.gate.admin().status().unwrap(), desk.audit()])
            .to_string()
            .contains("alice")
    );
    assert_eq!(desk.gate.issue(&refund("1")).code, Code::ReadOnly);
    assert_replays(&desk.gate);
    assert_same_backtest_from_an_export(&desk, REFUNDS, 0);
}

#[test]
fn a_token_stays_frozen_out_when_its_tool_becomes_a_read() {
    let (desk, write) = (Desk::new(&tool("", "")), call("t", "{}"));
    let token = desk.token(&write);
    desk.gate.freeze_scope(&FreezeScope::Tool("t".into()), None).unwrap();
    desk.swap(&tool("", "").replace("write", "read"));
    assert_eq!(desk.redeem(&token, &write).code, Code::ReadOnly);
    assert_replays(&desk.gate);
}

#[test]
fn too_many_mismatches_or_refusals_in_a_window_freeze_that_agent() {
    for is_mismatch in [true, false] {
        let mut limits = settings();
        (limits.auto_freeze.mismatches, limits.auto_freeze.refusals) =
            if is_mismatch { (3, 0) } else { (0, 3) };
        let desk = Desk::with(Gate::builder().settings(limits), &PolicySource::new(REFUNDS));
        let token = desk.token(&refund("1"));
        let stray = || {
            if is_mismatch {
                desk.redeem(&token, &refund("2"))
            } else {
                desk.authorize(&refund("51"))
            }
        };
        stray();
        desk.clock.advance(61);
        stray();
        stray();
        desk.gate.check(&refund("51"));
        assert!(desk.gate.freezes().unwrap().is_empty());
        stray();
        assert_eq!(desk.redeem(&token, &refund("1")).code, Code::ReadOnly);
        assert!(desk.gate.issue(&others_refund()).is_allow());
        assert_replays(&desk.gate);
    }
}

#[test]
fn a_raise_gives_one_owner_room_for_a_time() {
    let (desk, alice) = (Desk::new(&unattended_refunds()), BudgetOwner::User("alice".into()));
    for (budget, amount) in [
        ("refunds", "-5"),
        ("refunds", "1,000"),
        ("refunds", "5 EUR"),
        ("refunds", "0"),
        ("other", "5"),
    ] {
        assert!(
            desk.gate.admin().raise_budget(budget, &alice, amount, 60, None).is_err(),
            "{amount}"
        );
    }
    let raised =
        desk.gate.admin().raise_budget("refunds", &alice, "60 cny", 60, Some("sale")).unwrap();
    assert_eq!(raised.remaining.to_string(), "160.00");
    let three = |user| [(); 3].map(|()| desk.authorize(&by(user, refund("50"))).is_allow());
    assert_eq!((three("alice"), three("bob")), ([true; 3], [true, true, false]));
    desk.clock.advance(60);
    assert_eq!(desk.authorize(&refund("1")).code, Code::OverDailyCap);
    assert_replays(&desk.gate);
    assert_same_backtest_from_an_export(
        &desk,
        &unattended_refunds().replace("100.00 CNY", "90.00 CNY"),
        1,
    );
}

#[test]
fn a_corrected_charge_is_what_counts_and_what_a_failure_returns() {
    let desk = Desk::new(&unattended_refunds());
    let [first, second] =
        ["50", "40"].map(|amount| desk.authorize(&refund(amount)).intent_id.unwrap());
    desk.gate.settle(first, Outcome::Done).unwrap();
    desk.gate.admin().correct_charge(first, None, "5", Some("typo")).unwrap();
    desk.gate.admin().correct_charge(second, Some("refunds"), "45.00 CNY", None).unwrap();
    assert_eq!(left(&desk.authorize(&refund("50"))), "0.00 CNY");
    desk.gate.settle(second, Outcome::Failed).unwrap();
    assert!(desk.gate.admin().correct_charge(second, None, "0", None).is_err());
    assert_eq!(left(&desk.authorize(&refund("45"))), "0.00 CNY");
    assert_replays(&desk.gate);
    assert_same_backtest_from_an_export(&desk, &unattended_refunds(), 0);
}

fn assert_same_backtest_from_an_export(desk: &Desk, candidate: &str, newly_denied: u64) {
    let (folder, candidate) = (desk.dir.path().join("export"), PolicySource::new(candidate));
    desk.gate.audit().checkpoint().and(audit::export(&desk.gate, &folder)).unwrap();
    let outside =
        Backtest::of(Export::open(&folder).unwrap(), desk.gate.settings(), &candidate, None);
    let [own, outside] = [desk.gate.audit().backtest(&candidate, None), outside].map(|backtest| {
        let mut backtest = backtest.unwrap();
        while backtest.advance().unwrap().is_some() {}
        serde_json::json!(backtest.prediction())
    });
    assert_eq!((&own, &own["newly_denied"]), (&outside, &newly_denied.into()));
    assert_eq!(own["newly_allowed"], 0);
}

#[test]
fn a_rotated_key_works_beside_its_successor_until_the_overlap_ends() {
    let desk = Desk::new(REFUNDS);
    let old =
        desk.gate.admin().add_key(&Identity::new("shop", [Role::Executor]), Some(1000)).unwrap();
    desk.clock.advance(1);
    let new = desk.gate.admin().rotate_key("shop", 60).unwrap();
    assert!(desk.gate.admin().rotate_key(&old.entry.id, 60).is_err());
    assert!(desk.gate.admin().rotate_key("shop", 60).is_err());
    let working =
        || [&old, &new].map(|key| desk.gate.admin().authenticate(&key.key).unwrap().is_some());
    assert_eq!(working(), [true, true]);
    desk.clock.advance(60);
    assert_eq!(working(), [false, true]);
    desk.clock.advance(940);
    assert_eq!(working(), [false, false]);
}

#[test]
fn the_report_counts_each_request_once_with_its_answer() {
    let desk = Desk::new(PAY);
    let (bob, first) = (oncegate::Approver::new("bob"), desk.pending(&pay("kim", 1)));
    desk.clock.advance(30);
    desk.pending(&pay("kim", 1));
    desk.gate.approve(first, &bob).unwrap();
    desk.authorize(&pay("kim", 1));
    let second = desk.pending(&pay("kim", 2));
    desk.clock.advance(10);
    desk.gate.reject(second, &bob, "").unwrap();
    let report = audit::report(&desk.gate, 0, None).unwrap();
    let [rule] = &report.rules[..] else { panic!("{report:?}") };
    assert_eq!(
        (report.ran, report.asked, rule.why, rule.median_seconds),
        (1, 2, Some(Why::Risk), Some(30))
    );
    assert_eq!((rule.approved, rule.rejected, rule.repeats), (1, 1, 1));
}
