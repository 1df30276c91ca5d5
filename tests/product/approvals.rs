//! People in the loop: asking, answering, collecting, revoking and freezing.

use oncegate::view::IntentFilter;
use oncegate::{Approver, AsyncGate, Code, Error, Event, Gate, PolicySource, Revocation};

use crate::support::*;

fn with_approval(approval: &str) -> String {
    REFUNDS.replace("summary =", &format!("approval = {approval}\nsummary ="))
}

#[test]
fn an_approval_gives_one_token_whose_life_starts_at_the_first_collection() {
    let desk = Desk::new(REFUNDS);
    let id = desk.pending(&refund("18"));
    assert_eq!(desk.gate.collect(id).unwrap().code, Code::HumanApprovalRequired);
    let approval = desk.gate.approve(id, &Approver::new("bob")).unwrap();
    assert!(approval.is_allow() && approval.token.is_none());

    desk.clock.advance(899);
    let first = desk.gate.collect(id).unwrap();
    desk.clock.advance(119);
    let second = desk.reopen(settings()).collect(id).unwrap();
    assert_eq!((&first.code, first.expires_at), (&Code::ApprovedByHuman, second.expires_at));
    assert_eq!(desk.redeem(&second.token.unwrap(), &refund("18")).code, Code::Ok);
    assert_eq!(desk.redeem(&first.token.unwrap(), &refund("18")).code, Code::Replay);
    assert_eq!(desk.gate.collect(id).unwrap().code, Code::Replay);
}

#[test]
fn a_request_and_an_approval_each_run_out_for_good() {
    let desk = Desk::new(REFUNDS);
    let (waiting, approved) = (desk.pending(&refund("1")), desk.approved(&refund("2")));
    desk.clock.advance(900);
    assert_eq!(desk.gate.collect(approved).unwrap().code, Code::Expired);
    desk.clock.advance(86_400 - 900);
    assert!(matches!(desk.gate.approve(waiting, &Approver::new("bob")), Err(Error::Conflict(_))));
    desk.clock.advance(-86_400);
    assert_eq!(
        [waiting, approved].map(|id| desk.gate.collect(id).unwrap().code),
        [Code::Expired, Code::Expired]
    );
}

#[test]
fn only_the_same_call_finds_a_waiting_intent() {
    let desk = Desk::new(REFUNDS);
    let id = desk.pending(&refund("18"));
    assert_eq!(desk.pending(&refund(r#""18.00""#)), id);
    assert_eq!(desk.authorize(&refund("18")).intent_id, Some(id));
    let others = [desk.pending(&refund("19")), desk.pending(&by("carol", refund("18")))];
    assert_eq!(desk.gate.intents(&IntentFilter::pending(), None, 9).unwrap().len(), 3);

    desk.gate.approve(id, &Approver::new("bob")).unwrap();
    assert!(others.iter().all(|other| desk.gate.collect(*other).unwrap().token.is_none()));
    let found = desk.gate.propose(&refund("18"));
    assert_eq!((found.intent_id, found.token.is_some()), (Some(id), true));
    assert_ne!(desk.pending(&refund("18")), id, "a collected intent no longer waits");
}

#[test]
fn check_says_what_propose_would_and_writes_nothing() {
    let desk = Desk::new(REFUNDS);
    let id = desk.approved(&refund("18"));
    let records = desk.audit().len();
    let answers = ["18", "19", "400"].map(|amount| desk.gate.check(&refund(amount)));
    assert!(answers.iter().all(|answer| answer.token.is_none()));
    assert_eq!(
        answers.map(|answer| (answer.code, answer.intent_id)),
        [
            (Code::ApprovedByHuman, Some(id)),
            (Code::HumanApprovalRequired, None),
            (Code::OverPerCall, None)
        ]
    );
    assert_eq!(
        (desk.audit().len(), desk.gate.intent(id).unwrap().state.as_str()),
        (records, "approved")
    );
}

#[test]
fn an_approval_runs_once_whether_redeemed_or_authorized() {
    let desk = Desk::new(REFUNDS);
    let id = desk.approved(&refund("18"));
    let token = desk.gate.collect(id).unwrap().token.unwrap();
    let spent = desk.authorize(&refund("18"));
    assert_eq!((spent.code, spent.intent_id), (Code::Ok, Some(id)));
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Replay);

    let token = desk.gate.collect(desk.approved(&refund("18"))).unwrap().token.unwrap();
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Ok);
    assert_eq!(desk.authorize(&refund("18")).code, Code::HumanApprovalRequired);
}

#[test]
fn a_rejection_ends_the_intent_and_answers_the_same_call_for_fifteen_minutes() {
    let desk = Desk::new(&with_approval("{ count = 2 }"));
    let id = desk.pending(&refund("18"));
    desk.gate.approve(id, &Approver::new("bob")).unwrap();
    desk.gate.reject(id, &Approver::new("carol"), "wrong order").unwrap();
    assert!(matches!(desk.gate.approve(id, &Approver::new("dave")), Err(Error::Conflict(_))));
    desk.clock.advance(899);
    for answer in [
        desk.gate.propose(&refund("18")),
        desk.authorize(&refund("18")),
        desk.gate.collect(id).unwrap(),
    ] {
        assert_eq!(answer.code, Code::Rejected);
        assert_contains(&answer.message, "wrong order");
    }
    desk.clock.advance(1);
    assert_ne!(desk.pending(&refund("18")), id);
}

#[test]
fn a_quorum_counts_distinct_people_of_the_right_group() {
    let desk =
        Desk::new(&with_approval("{ count = 2, groups = ['finance'], user_counts = false }"));
    let issued = desk.gate.issue(&refund("18"));
    assert_eq!((&issued.code, &issued.token), (&Code::HumanApprovalRequired, &None));
    let approve = |name: &str, group: &str| {
        desk.gate.approve(issued.intent_id.unwrap(), &Approver::new(name).groups([group]))
    };
    assert!(matches!(approve("Alice", "finance"), Err(Error::Forbidden(_))));
    assert!(matches!(approve("bob", "sales"), Err(Error::Forbidden(_))));
    for same_person in ["bob", "bob", " BOB"] {
        assert_eq!(approve(same_person, "finance").unwrap().code, Code::HumanApprovalRequired);
    }
    assert_eq!(approve("carol", "finance").unwrap().code, Code::ApprovedByHuman);
    assert_eq!(desk.authorize(&refund("18")).code, Code::Ok);
    let approvers = desk.audit().pop().unwrap().personal.approvers;
    assert_eq!(
        approvers.iter().map(|approval| &approval.name).collect::<Vec<_>>(),
        ["bob", "carol"]
    );
}

#[test]
fn issue_counts_its_user_towards_a_quorum() {
    let desk = Desk::new(&with_approval("{ count = 2 }"));
    let id = desk.gate.issue(&refund("18")).intent_id.unwrap();
    let codes =
        ["alice", "bob"].map(|name| desk.gate.approve(id, &Approver::new(name)).unwrap().code);
    assert_eq!(codes, [Code::HumanApprovalRequired, Code::ApprovedByHuman]);
}

#[test]
fn a_spend_is_judged_with_the_permissions_last_shown() {
    let desk = Desk::new(REFUNDS);
    let mut demoted = refund("18");
    demoted.caller.permissions.clear();
    let id = desk.approved(&refund("18"));
    assert_eq!(desk.gate.propose(&demoted).code, Code::PermissionDenied);
    let token = desk.gate.collect(id).unwrap().token.unwrap();
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::PermissionDenied);

    assert!(matches!(
        desk.gate.collect_for(id, &by("carol", refund("18")).caller),
        Err(Error::UnknownIntent(_))
    ));
    assert!(desk.gate.collect_for(id, &alice()).unwrap().is_allow());
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Ok);
}

#[test]
fn revoking_voids_exactly_the_open_intents_that_it_names() {
    let desk = Desk::new(REFUNDS);
    let (waiting, token) = (desk.pending(&refund("1")), desk.token(&refund("2")));
    let carols = desk.pending(&by("carol", refund("1")));
    assert_eq!(desk.gate.revoke(&Revocation::User("alice".into())).unwrap().len(), 2);
    assert_eq!(desk.gate.collect(waiting).unwrap().code, Code::Revoked);
    assert_eq!(desk.redeem(&token, &refund("2")).code, Code::Revoked);
    assert!(matches!(desk.gate.revoke(&Revocation::Intent(waiting)), Err(Error::Conflict(_))));
    assert_eq!(desk.gate.revoke(&Revocation::Agent("bot".into())).unwrap(), [carols]);
}

#[test]
fn a_freeze_stops_all_but_narrow_reads_and_what_it_voids_stays_void() {
    let wide_read =
        "[tools.fetch]\naction = 'read'\nresource = 'web'\nrisk = 'low'\nwide = 'a test'";
    let desk = Desk::new(&format!("{REFUNDS}\n{wide_read}"));
    let read = call("read_order", r#"{"order_id":"1"}"#);
    let [reading, writing, spent] =
        [&read, &refund("1"), &refund("2")].map(|call| desk.token(call));
    assert_eq!(desk.redeem(&spent, &refund("2")).code, Code::Ok);
    let waiting = desk.pending(&refund("3"));

    desk.reopen(settings()).freeze().unwrap();
    assert_eq!(desk.redeem(&reading, &read).code, Code::Ok);
    assert_eq!(desk.redeem(&spent, &refund("2")).code, Code::Replay);
    for refused in [
        desk.redeem(&writing, &refund("1")),
        desk.gate.issue(&refund("4")),
        desk.gate.check(&call("fetch", "")),
    ] {
        assert_eq!(refused.code, Code::ReadOnly);
    }
    desk.gate.thaw().unwrap();
    assert_eq!(desk.redeem(&writing, &refund("1")).code, Code::Revoked);
    assert!(matches!(desk.gate.approve(waiting, &Approver::new("bob")), Err(Error::Conflict(_))));
    assert_eq!(desk.redeem(&desk.token(&refund("4")), &refund("4")).code, Code::Ok);
}

#[test]
fn an_agent_cannot_flood_the_inbox() {
    let mut settings = settings();
    settings.limits.pending_per_agent = 2;
    let desk = Desk::with(Gate::builder().settings(settings), &PolicySource::example());
    let [first, _] = ["1", "2"].map(|amount| desk.pending(&refund(amount)));
    assert_eq!(desk.gate.propose(&refund("3")).code, Code::TooManyPending);
    assert_eq!(desk.pending(&refund("1")), first);
    desk.gate.approve(first, &Approver::new("bob")).unwrap();
    desk.pending(&refund("3"));
    desk.gate.freeze().and_then(|()| desk.gate.thaw()).unwrap();
    desk.pending(&refund("4"));
}

#[test]
fn the_log_tells_an_intents_whole_story_through_the_async_api() {
    let desk = Desk::new(REFUNDS);
    let gate = AsyncGate::from(desk.gate.clone());
    let id = pollster::block_on(async {
        let id = gate.propose(refund("18")).await.intent_id.unwrap();
        gate.approve(id, Approver::new("bob")).await.unwrap();
        let token = gate.collect(id).await.unwrap().token.unwrap();
        assert!(gate.redeem(redemption(&token, &refund("400"))).await.permit().is_err());
        let permit = gate.redeem(redemption(&token, &refund("18"))).await.permit().unwrap();
        gate.settle(permit.intent_id(), oncegate::Outcome::Done).await.unwrap().intent_id
    });
    let log = desk.audit();
    assert!(log.iter().zip(1..).all(|(record, seq)| record.seq == seq));
    let story: Vec<_> = log.iter().filter(|record| record.intent_id == Some(id)).collect();
    let events = [
        Event::Propose,
        Event::Approve,
        Event::Collect,
        Event::Redeem,
        Event::Redeem,
        Event::Settle,
    ];
    assert_eq!(story.iter().map(|record| record.event).collect::<Vec<_>>(), events);
    assert_eq!(story[3].personal.fields, ["amount"]);

    let mut spend = serde_json::to_value(story[4]).unwrap();
    for varying in ["/salt", "/intent_id", "/policy_version", "/args_hash", "/charges/0/owner"] {
        assert!(spend.pointer_mut(varying).unwrap().take().is_string());
    }
    let at = "2026-01-05T10:00:00.000Z";
    let expected = serde_json::json!({
        "seq": 8, "ts": at, "event": "redeem", "intent_id": null, "policy_version": null, "args_hash": null, "salt": null,
        "actor": "bot", "acting_on_behalf_of": "alice", "permissions": ["*:*"],
        "tool": "create_refund", "action": "write", "resource": "orders", "risk": "high",
        "arguments": {"amount": "18.00", "currency": "CNY", "order_id": "0018"},
        "decision": "allow", "reason_code": "OK", "approvers": [{"name": "bob", "passkey": false, "groups": [], "at": at}],
        "charges": [{"budget": "refunds", "owner": null, "amount": "18.00", "unit": "CNY"}],
    });
    assert_eq!(spend, expected);
}
