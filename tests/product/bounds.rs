//! One caller takes only its share, and no answer grows with the store. The ledger's own tests count
//! the rows that each commit reads and writes.

use std::collections::BTreeSet;

use oncegate::audit::Search;
use oncegate::view::IntentFilter;
use oncegate::{AsyncGate, Call, Code, Digest, Event, Gate, PolicySource, Revocation};

use crate::support::*;

const MIB: usize = 1 << 20;

fn notes(rest: &str) -> Desk {
    Desk::new(&tool("v = { type = 'text', max_length = 1000000 }", rest))
}

fn note(number: usize, bytes: usize) -> Call {
    call("t", &format!(r#"{{"v":"{number}{}"}}"#, "a".repeat(bytes)))
}

#[test]
fn a_revocation_holds_from_its_first_record_and_lists_every_id_once() {
    let desk = notes("");
    let issued: Vec<_> = (0..300).map(|number| desk.gate.issue(&note(number, 0))).collect();
    let others = by("kim", note(0, 0));
    let others_token = desk.token(&others);
    let first_seq = desk.audit().len() as u64;

    let revoked = std::thread::scope(|scope| {
        let revoking = scope.spawn(|| desk.gate.revoke(&Revocation::User("alice".into())).unwrap());
        while desk.gate.audit().records(first_seq, 1).unwrap().is_empty() {
            std::thread::yield_now();
        }
        let last = desk.redeem(issued[299].token.as_ref().unwrap(), &note(299, 0));
        assert_eq!(last.code, Code::Revoked);
        assert_eq!(desk.redeem(&desk.token(&note(0, 0)), &note(0, 0)).code, Code::Ok);
        revoking.join().unwrap()
    });

    let ids: BTreeSet<_> = issued.iter().filter_map(|decision| decision.intent_id).collect();
    assert_eq!(revoked, Vec::from_iter(ids));
    assert_eq!(desk.audit().iter().filter(|record| record.event == Event::Revoke).count(), 301);
    assert_eq!(desk.redeem(&others_token, &others).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn one_users_waiting_requests_shut_out_no_other_user() {
    let mut settings = settings();
    settings.limits.pending_per_agent = 1;
    let desk = Desk::with(Gate::builder().settings(settings), &PolicySource::example());
    desk.pending(&refund("1"));
    assert_eq!(desk.gate.propose(&refund("2")).code, Code::TooManyPending);
    desk.pending(&by("kim", refund("2")));
}

#[test]
fn past_its_allowance_a_callers_large_refusals_leave_a_hash_and_a_size() {
    let desk = notes("");
    let refused = |user| {
        desk.gate.freeze().unwrap();
        assert_eq!(desk.authorize(&by(user, note(0, MIB / 2))).code, Code::ReadOnly);
        let personal = desk.audit().pop().unwrap().personal;
        desk.gate.thaw().unwrap();
        personal
    };
    let sent = note(0, MIB / 2).arguments;
    let kept = (0..12).filter(|_| refused("alice").arguments.is_some()).count();
    assert_eq!(kept, 7);
    let last = refused("alice");
    assert_eq!(last.arguments_bytes, Some(sent.len() as u64));
    assert_eq!(last.args_hash, Some(Digest::of(&sent)));

    assert!(refused("kim").arguments.is_some());
    assert_eq!(desk.authorize(&note(0, MIB / 2)).code, Code::Ok);
    assert!(desk.audit().pop().unwrap().personal.arguments.is_some());
    desk.clock.advance(3601);
    assert!(refused("alice").arguments.is_some());
    assert_replays(&desk.gate);
}

#[test]
fn pages_of_large_intents_and_records_stay_small_and_leave_nothing_out() {
    let desk =
        Desk::new(&tool("v = { type = 'text', max_length = 1000000 }", "").replace("low", "high"));
    let ids: BTreeSet<_> = (0..12).map(|number| desk.pending(&note(number, MIB / 2))).collect();

    for state in [None, Some(oncegate::IntentState::Pending)] {
        let mut filter = IntentFilter::default();
        filter.state = state;
        let (first, next) = desk.gate.intent_page(&filter, None, 1000).unwrap();
        let (second, end) = desk.gate.intent_page(&filter, next, 1000).unwrap();
        assert_eq!((first.len(), second.len(), end), (8, 4, None));
        assert!(first.iter().chain(&second).map(|intent| &intent.intent_id).eq(&ids));
    }

    for is_backward in [false, true] {
        let mut search = Search::default();
        (search.tool, search.before) = (Some("t".into()), is_backward.then_some(u64::MAX));
        let first = desk.gate.audit().search_audit(&search).unwrap();
        *(if is_backward { &mut search.before } else { &mut search.after }) = first.next;
        let second = desk.gate.audit().search_audit(&search).unwrap();
        assert_eq!((first.items.len(), second.items.len()), (8, 4));
        let found = first.items.iter().chain(&second.items).filter_map(|record| record.intent_id);
        assert_eq!(found.collect::<BTreeSet<_>>(), ids);
    }
}

#[test]
fn more_waiting_callers_than_any_pool_has_threads_are_all_answered() {
    let desk = notes("");
    let gate = AsyncGate::from(desk.gate.clone());
    let mut calls: Vec<_> = (0..700).map(|number| Box::pin(gate.issue(note(number, 0)))).collect();
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let early: Vec<_> = calls.iter_mut().map(|call| call.as_mut().poll(&mut context)).collect();
    for (call, early) in calls.into_iter().zip(early) {
        let decision = match early {
            std::task::Poll::Ready(decision) => decision,
            std::task::Poll::Pending => pollster::block_on(call),
        };
        assert_eq!(decision.code, Code::ApprovedByHuman, "{decision}");
    }
}

#[test]
fn a_nul_that_an_agent_sends_is_recorded_exactly() {
    let desk = Desk::new(&tool("v = 'any'", "wide = 'any value'"));
    let arguments = r#"{"v":["a\u0000b","\\u0000"]}"#;
    desk.gate.propose(&call("t", arguments));
    assert_eq!(desk.audit().pop().unwrap().personal.arguments.unwrap().as_str(), arguments);
    assert_replays(&desk.gate);
}
