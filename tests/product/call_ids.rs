//! The same call under the same id is one intent, whatever has happened since.

use oncegate::audit::Erasure;
use oncegate::{Approver, Call, Code, Consent, NewTask, Outcome, Revocation};

use crate::support::*;

fn named(id: &str, amount: usize) -> Call {
    pay("kim", amount).call_id(id)
}

#[test]
fn a_repeat_gets_its_intents_state_and_never_a_new_request() {
    let desk = Desk::new(PAY);
    let ran = desk.approved(&named("ran", 18));
    let [rejected, revoked, _] =
        ["rejected", "revoked", "unanswered"].map(|id| desk.pending(&named(id, 18)));
    desk.approved(&named("uncollected", 18));
    assert_eq!(desk.pending(&named("rejected", 18)), rejected);
    desk.gate.reject(rejected, &Approver::new("bob"), "twice").unwrap();
    desk.gate.revoke(&Revocation::Intent(revoked)).unwrap();
    assert_eq!(desk.authorize(&pay("kim", 18)).code, Code::HumanApprovalRequired);
    assert_eq!(desk.authorize(&named("ran", 18)).intent_id, Some(ran));
    assert_eq!(desk.authorize(&named("ran", 18)).outcome, None);
    desk.gate.settle(ran, Outcome::Done).unwrap();

    desk.clock.advance(6 * 86_400);
    for (id, code) in [
        ("ran", Code::Replay),
        ("rejected", Code::Rejected),
        ("revoked", Code::Revoked),
        ("unanswered", Code::Expired),
        ("uncollected", Code::Expired),
    ] {
        let call = named(id, 18);
        for decision in [
            desk.gate.check(&call),
            desk.gate.propose(&call),
            desk.gate.issue(&call),
            desk.authorize(&call),
        ] {
            assert_eq!(
                (&decision.code, decision.same_attempt, decision.token),
                (&code, id == "ran", None),
                "{id}"
            );
            assert_eq!(decision.outcome, (id == "ran").then_some(Outcome::Done));
        }
    }
    assert_eq!(desk.authorize(&named("ran", 19)).code, Code::HumanApprovalRequired);
    assert_eq!(desk.authorize(&by("eve", named("ran", 18))).code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);
}

#[test]
fn a_call_that_ran_stays_run_across_swaps_a_freeze_and_an_erasure() {
    let desk = Desk::new(&tool("n = 'text'", ""));
    let call = call("t", r#"{"n":" 1 "}"#).call_id("a");
    assert_eq!(desk.authorize(&call).code, Code::Ok);
    for policy in
        [tool("n = 'integer'", ""), tool("n = 'boolean'", ""), PAY.into(), tool("n = 'token'", "")]
    {
        desk.swap(&policy);
        assert!(desk.authorize(&call).same_attempt, "{policy}");
    }
    desk.gate.freeze().unwrap();
    assert!(desk.authorize(&call).same_attempt);
    desk.gate.thaw().unwrap();
    assert_replays(&desk.gate);
    desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap();
    assert!(desk.authorize(&call).same_attempt);
}

#[test]
fn a_swap_that_respells_an_approved_call_asks_again_and_a_rollback_revives_nothing() {
    let asking = |kind: &str| tool(&format!("n = '{kind}'"), "").replace("'low'", "'high'");
    let (desk, call) = (Desk::new(&asking("text")), call("t", r#"{"n":" 1 "}"#).call_id("a"));
    let first = desk.approved(&call);
    let token = desk.gate.collect(first).unwrap().token.unwrap();
    desk.swap(&asking("token"));
    assert_ne!(desk.approved(&call), first);
    assert_eq!(desk.authorize(&call).code, Code::Ok);
    desk.gate.admin().change_layer("main", oncegate::LayerChange::Rollback).unwrap();
    assert_eq!(desk.redeem(&token, &call).code, Code::PolicyChanged);
    assert_eq!(desk.authorize(&call).code, Code::Replay);
    assert_replays(&desk.gate);
}

#[test]
fn an_edit_inherits_the_id_and_the_context() {
    let desk = Desk::new(PAY);
    let id = desk.pending(&named("a", 400).context("ticket", "T-7"));
    let edit = Consent::default().edit(&named("a", 18).arguments);
    let edited = desk.gate.approve_with(id, &Approver::new("bob"), &edit).unwrap();
    assert_eq!(edited.message, "approved by bob");
    assert_eq!(desk.gate.intent(edited.intent_id.unwrap()).unwrap().context["ticket"], "T-7");
    let calls = [named("a", 400), named("b", 18), named("a", 18), named("a", 18)];
    let expected = [Code::Rejected, Code::HumanApprovalRequired, Code::Ok, Code::Replay];
    assert_eq!(calls.map(|call| desk.authorize(&call).code), expected);
    assert_replays(&desk.gate);
}

#[test]
fn a_repeat_adds_no_approval_and_no_time() {
    let desk = Desk::new(&format!("{PAY}approval = {{ count = 2 }}"));
    let [first, again] = [(); 2].map(|()| desk.gate.issue(&named("a", 18)));
    assert_eq!((again.code, again.intent_id), (Code::HumanApprovalRequired, first.intent_id));
    desk.gate.approve(first.intent_id.unwrap(), &Approver::new("bob")).unwrap();
    let issued = desk.gate.issue(&named("a", 18));
    desk.clock.advance(60);
    assert_eq!(desk.gate.propose(&named("a", 18)).expires_at, issued.expires_at);
    assert_eq!(desk.redeem(&issued.token.unwrap(), &named("a", 18)).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn only_the_attempt_that_won_is_told_so_and_an_ended_session_forgets_no_call() {
    let desk = Desk::new(&tool("", ""));
    let begin = || desk.gate.begin_task(&NewTask::new(&alice()).session("s")).unwrap().task.task_id;
    let (task, call) = (begin(), call("t", "{}").call_id("a").task("session:s"));
    assert_eq!(desk.authorize(&call.clone().attempt("1")).code, Code::Ok);
    assert_eq!(
        ["1", "2"].map(|id| desk.authorize(&call.clone().attempt(id)).same_attempt),
        [true, false]
    );
    desk.gate.end_task(task).unwrap();
    assert_eq!(desk.authorize(&call).code, Code::Replay);
    assert_eq!(desk.authorize(&call.clone().task(begin())).code, Code::Replay);
    assert_eq!(desk.authorize(&call.task("session:other")).code, Code::Ok);
}

#[test]
fn a_tool_says_how_long_its_approval_waits() {
    let desk = Desk::new(&format!("{}approval_waits = '2h'", PAY.replace("grant =", "# grant =")));
    for (seconds, code) in [(7199, Code::Ok), (7200, Code::Expired)] {
        let call = named(&seconds.to_string(), 18);
        desk.approved(&call);
        desk.clock.advance(seconds);
        assert_eq!(desk.authorize(&call).code, code);
    }
}

#[test]
fn context_is_no_part_of_the_call_and_is_bounded_and_erasable() {
    let desk = Desk::new(PAY);
    let id = desk.pending(&pay("kim", 18).context("why", "a late parcel"));
    assert_eq!(desk.pending(&pay("kim", 18).context("why", "another")), id);
    assert!(
        desk.audit().iter().any(|record| record.personal.context.values().eq(["a late parcel"]))
    );
    for call in [pay("kim", 18).context("why", "a".repeat(4096)), pay("kim", 18).call_id(" ")] {
        assert_eq!(desk.gate.propose(&call).code, Code::InvalidArguments);
    }
    desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap();
    assert!(!outlives_erasure(desk.dir.path(), "a late parcel"));
}
