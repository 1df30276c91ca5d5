//! Budgets: owners, windows, all-or-none charging and settlement.

use oncegate::{Actor, Approver, Call, Code, Error, Outcome};

use crate::support::*;

fn budget(name: &str, limit: &str, per: &str, window: &str) -> String {
    format!("[budgets.'{name}']\nlimit = {limit}\nper = {per}\nwindow = '{window}'\n")
}

/// The tool `t`, limited to one call in each `window`.
fn once_per(per: &str, window: &str) -> String {
    tool("id = { type = 'token' }", &format!("budgets = ['b']\n{}", budget("b", "1", per, window)))
}

fn on(id: &str) -> Call {
    call("t", &format!(r#"{{"id":"{id}"}}"#))
}

#[test]
fn each_kind_of_owner_has_its_own_counter() {
    let mut other_agent = on("1");
    other_agent.caller.agent = "other".into();
    let variants = [by("bob", on("1")), other_agent, on("2")];
    for (per, fresh) in [
        ("'user'", Some(0)),
        ("'agent'", Some(1)),
        ("{ field = 'id' }", Some(2)),
        ("'everyone'", None),
    ] {
        let desk = Desk::new(&once_per(per, "lifetime"));
        assert_eq!(desk.authorize(&on("1")).code, Code::Ok);
        for (index, call) in variants.iter().enumerate() {
            let expected = if fresh == Some(index) { Code::Ok } else { Code::OverBudget };
            assert_eq!(desk.authorize(call).code, expected, "per {per}, variant {index}");
        }
    }
}

#[test]
fn names_that_join_to_the_same_text_are_separate_counters() {
    let with =
        |name| tool("", &format!("budgets = ['{name}']\n{}", budget(name, "1", "'user'", "day")));
    let desk = Desk::new(&with("c"));
    assert_eq!(desk.authorize(&by("a:b", call("t", ""))).code, Code::Ok);
    desk.swap(&with("b:c"));
    assert_eq!(desk.authorize(&by("a", call("t", ""))).code, Code::Ok);
}

#[test]
fn each_window_opens_again_at_its_edge_and_not_before() {
    // Paris puts its clocks back on 25 October, a Sunday of 25 hours.
    for (window, last_full, first_fresh, code) in [
        ("day", "2026-10-25T22:59:59.999Z", "2026-10-25T23:00:00Z", Code::OverDailyCap),
        ("week", "2026-10-25T22:59:59.999Z", "2026-10-25T23:00:00Z", Code::OverBudget),
        ("month", "2026-10-31T22:59:59.999Z", "2026-10-31T23:00:00Z", Code::OverBudget),
        ("24h", "2026-10-25T21:59:59.999Z", "2026-10-25T22:00:00Z", Code::OverBudget),
    ] {
        let desk =
            Desk::new(&format!("time_zone = 'Europe/Paris'\n{}", once_per("'user'", window)));
        let at = |time: &str| {
            desk.clock.set(time.parse().unwrap());
            desk.authorize(&on("1")).code
        };
        assert_eq!(
            [at("2026-10-24T22:00:00Z"), at(last_full), at(first_fresh)],
            [Code::Ok, code.clone(), Code::Ok],
            "{window}"
        );
        assert_eq!(at(last_full), code, "a clock that steps back reopens nothing");
    }
}

#[test]
fn a_failed_call_returns_its_charge_to_the_day_that_paid_and_only_once() {
    let desk = Desk::new(&unattended_refunds());
    let yesterday = desk.authorize(&refund("45")).intent_id.unwrap();
    desk.clock.set("2026-01-05T16:00:00Z".parse().unwrap());
    let (today, unknown) = (desk.authorize(&refund("30")), desk.authorize(&refund("5")));
    assert_eq!(left(&unknown), "65.00 CNY");

    desk.gate.settle(yesterday, Outcome::Failed).unwrap();
    assert_eq!(left(&desk.gate.check(&refund("1"))), "65.00 CNY");
    for _ in 0..2 {
        assert_eq!(
            desk.gate.settle(today.intent_id.unwrap(), Outcome::Failed).unwrap().state,
            oncegate::IntentState::Failed
        );
        assert_eq!(left(&desk.gate.check(&refund("1"))), "95.00 CNY");
    }
    desk.swap(&unattended_refunds().replace("\"day\"", "\"lifetime\""));
    assert_eq!(left(&desk.gate.check(&refund("1"))), "95.00 CNY");
}

#[test]
fn the_first_outcome_is_final_and_only_the_spender_or_an_operator_settles() {
    let desk = Desk::new(REFUNDS);
    let issued = desk.gate.issue(&refund("18"));
    let (id, token) = (issued.intent_id.unwrap(), issued.token.unwrap());
    assert!(matches!(desk.gate.settle(id, Outcome::Failed), Err(Error::Conflict(_))));

    let [spender, other] =
        ["spender", "other"].map(|name| desk.gate.acting_as(Actor::executor(name)));
    assert!(spender.redeem(&redemption(&token, &refund("18"))).permit().is_ok());
    assert!(matches!(other.settle(id, Outcome::Failed), Err(Error::Forbidden(_))));
    spender.settle(id, Outcome::Done).unwrap();
    assert!(matches!(desk.gate.settle(id, Outcome::Failed), Err(Error::Conflict(_))));
    assert_eq!(left(&desk.gate.check(&refund("1"))), "82.00 CNY");
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Replay);
}

#[test]
fn a_call_that_overruns_one_of_two_budgets_charges_neither_and_keeps_its_token() {
    let policy = REFUNDS.replace(r#"["refunds"]"#, "['refunds', 'tight']")
        + &budget("tight", "'50 CNY'", "'user'", "1m");
    let desk = Desk::new(&policy);
    let [first, second] = [0; 2].map(|_| desk.token(&refund("45")));
    assert_eq!(left(&desk.redeem(&first, &refund("45"))), "55.00 CNY, 5.00 CNY");
    assert_eq!(desk.redeem(&second, &refund("45")).code, Code::OverBudget);
    assert_eq!(desk.gate.propose(&refund("45")).code, Code::OverBudget, "nobody is asked in vain");
    desk.clock.advance(60);
    assert_eq!(left(&desk.redeem(&second, &refund("45"))), "10.00 CNY, 5.00 CNY");
}

#[test]
fn the_amounts_of_one_call_are_added_up() {
    let money = "{ type = 'money', currency = 'CNY', max_per_call = '50 CNY', budgets = ['b'] }";
    let fields = format!("list = {{ type = 'list', items = {money} }}, fee = {money}");
    let desk = Desk::new(&tool(&fields, &budget("b", "'100 CNY'", "'user'", "day")));
    assert_eq!(
        desk.authorize(&call("t", r#"{"list":[45,45,45],"fee":1}"#)).code,
        Code::OverPerCall
    );
    assert_eq!(left(&desk.authorize(&call("t", r#"{"list":[20,25],"fee":45}"#))), "10.00 CNY");
}

#[test]
fn currencies_never_share_a_counter() {
    let policy = unattended_refunds().replace(r#"max_per_call = "50.00 CNY", "#, "");
    let desk = Desk::new(&policy.replace(r#""100.00 CNY""#, "['2000 JPY', '2 KWD']"));
    let pay = |amount, currency| {
        desk.authorize(&call("create_refund", &refund(amount).arguments.replace("CNY", currency)))
    };
    assert_eq!(left(&pay("1800.5", "JPY")), "199 JPY");
    assert_eq!(left(&pay("1.2345", "KWD")), "0.765 KWD");
    assert_eq!(pay("1", "USD").code, Code::ValueNotAllowed);
}

#[test]
fn a_budget_that_asks_lets_only_an_approved_call_past_its_limit() {
    let desk = Desk::new(&(once_per("'user'", "day") + "overrun = 'ask'"));
    let unapproved = desk.gate.propose(&on("1")).token.unwrap();
    assert_eq!(desk.authorize(&on("2")).code, Code::Ok);
    assert_eq!(desk.redeem(&unapproved, &on("1")).code, Code::OverDailyCap);

    let pending = desk.authorize(&on("3"));
    assert_eq!(pending.code, Code::HumanApprovalRequired);
    assert_contains(&pending.message, "0 calls left today");
    desk.gate.approve(pending.intent_id.unwrap(), &Approver::new("bob")).unwrap();
    let spent = desk.authorize(&on("3"));
    assert_eq!((&spent.code, left(&spent).as_str()), (&Code::Ok, "0 calls"));
    assert_eq!(desk.gate.admin().balances(None, 9).unwrap()[0].spent, 2.into());
}

#[test]
fn a_repeated_attempt_charges_nothing_and_tells_only_its_own_executor_that_it_won() {
    let desk = Desk::new(&unattended_refunds());
    let first = desk.authorize(&refund("18").attempt("a"));
    let repeat = desk.authorize(&refund("18").attempt("a"));
    assert_eq!(
        (&repeat.code, repeat.same_attempt, repeat.intent_id),
        (&Code::Replay, true, first.intent_id)
    );
    assert_eq!(repeat.arguments_text, first.arguments_text);
    assert_eq!(left(&desk.authorize(&refund("18").attempt("b"))), "64.00 CNY");

    let token = desk.token(&refund("1"));
    let other = desk.gate.acting_as(Actor::executor("other"));
    let tries = [(&desk.gate, "c"), (&desk.gate, "c"), (&desk.gate, "d"), (&other, "c")].map(
        |(gate, attempt)| {
            let clearance = gate.redeem(&redemption(&token, &refund("1")).attempt(attempt));
            (clearance.decision().same_attempt, clearance.permit().is_ok())
        },
    );
    assert_eq!(tries, [(false, true), (true, true), (false, false), (false, false)]);
}

#[test]
fn a_window_of_whole_days_reads_as_days() {
    for (window, words) in
        [("30d", "in any 30 days"), ("24h", "in any 1 day"), ("36h", "in any 36h")]
    {
        let desk = Desk::new(&once_per("'user'", window));
        assert_eq!(desk.authorize(&on("1")).code, Code::Ok);
        let message = desk.authorize(&on("2")).message;
        assert!(message.contains(words), "{message}");
    }
}
