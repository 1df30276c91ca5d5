//! An attempt that has won is told so, and charged once, whatever has changed since.

use oncegate::{Code, Decision};

use crate::support::*;

/// The refund desk, where the same call has another spelling.
fn respelt() -> String {
    unattended_refunds().replace(r#"order_id = "token""#, r#"order_id = "integer""#)
}

fn order(amount: &str) -> oncegate::Call {
    call("create_refund", &refund(amount).arguments.replace("0018", "18"))
}

#[track_caller]
fn assert_repeats(first: &Decision, repeat: &Decision) {
    assert_eq!((&repeat.code, repeat.same_attempt), (&Code::Replay, true), "{repeat}");
    assert_eq!(
        (repeat.intent_id, &repeat.arguments_text),
        (first.intent_id, &first.arguments_text)
    );
}

#[test]
fn a_repeat_after_any_swap_gets_the_arguments_that_were_charged() {
    let desk = Desk::new(&unattended_refunds());
    let first = desk.authorize(&order("18").attempt("a"));
    assert_eq!(first.code, Code::Ok);
    let refusing = respelt().replace("50.00", "5.00");
    for policy in [tool("", ""), refusing, respelt().replace("\"low\"", "\"high\""), respelt()] {
        desk.swap(&policy);
        assert_repeats(&first, &desk.authorize(&order("\"18.0\"").attempt("a")));
    }

    let other_call = desk.authorize(&order("2").attempt("a"));
    assert_eq!(left(&other_call), "80.00 CNY");
    assert_contains(other_call.arguments_text.as_ref().unwrap(), r#""order_id":18"#);
    desk.swap(&unattended_refunds());
    assert_repeats(&other_call, &desk.authorize(&order("2").attempt("a")));
    assert_repeats(&first, &desk.authorize(&order("18").attempt("a")));
    assert_eq!(left(&desk.authorize(&order("18").attempt("b"))), "62.00 CNY");
    assert_replays(&desk.gate);
}

#[test]
fn a_repeat_after_the_token_has_expired_is_told_that_it_won() {
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&order("18"));
    let redeem = |amount, attempt| -> Decision {
        desk.gate.redeem(&redemption(&token, &order(amount)).attempt(attempt)).into()
    };
    let first = redeem("18", "a");
    desk.clock.advance(3600);
    assert_repeats(&first, &redeem("18", "a"));
    desk.swap(&respelt());
    assert_repeats(&first, &redeem("18", "a"));
    for stranger in [redeem("18", "b"), redeem("19", "a")] {
        assert_eq!((stranger.code, stranger.same_attempt), (Code::Expired, false));
    }
    assert_replays(&desk.gate);
}

#[test]
fn sqlite_an_attempt_is_pruned_whole() {
    let desk = Desk::new(&unattended_refunds());
    let rows = || {
        let ledger = rusqlite::Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap();
        ledger.query_row("SELECT count(*) FROM state", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let before = rows();
    desk.authorize(&call("read_order", r#"{"order_id":"1"}"#).attempt("a"));
    assert_eq!(rows() - before, 4);
    desk.clock.advance(9 * 86_400);
    desk.gate.thaw().unwrap();
    assert_eq!(rows(), before);
}
