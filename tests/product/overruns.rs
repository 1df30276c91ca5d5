//! What an approver is told of a call's budgets and its past, and the overruns that an approval covers.

use oncegate::{Approver, Code, Consent, IntentId, Outcome};

use crate::support::*;

fn desk(overrun: &str) -> Desk {
    let budget = |name| {
        format!(
            "[budgets.{name}]\nlimit = '100 EUR'\nper = 'user'\nwindow = 'day'\noverrun = '{overrun}'\n"
        )
    };
    Desk::new(&format!(
        "{}{}{}",
        PAY.replace("max_per_call", "budgets = ['a', 'b'], max_per_call"),
        budget("a"),
        budget("b")
    ))
}

fn after(desk: &Desk, id: IntentId) -> String {
    desk.gate.forecast(id).unwrap()[0].after.to_string()
}

#[test]
fn six_approvals_of_40_let_only_80_through_a_budget_of_100_unseen() {
    let desk = desk("ask");
    let calls = ["a", "b", "c", "d", "e", "f"].map(|to| pay(to, 40));
    let ids = Vec::from_iter(calls.iter().map(|call| desk.pending(call)));
    let answers = desk.gate.approve_all(&ids[..5], &Approver::new("bob")).unwrap();
    let warned = answers
        .iter()
        .map(|answer| answer.decision.as_ref().unwrap().message.contains("too little room"));
    assert_eq!(Vec::from_iter(warned), [false, false, true, true, true]);
    assert_eq!(after(&desk, ids[5]), "-140.00");
    let token = desk.gate.collect(ids[2]).unwrap().token.unwrap();
    let answers = Vec::from_iter([0, 1, 3].map(|index| asks(&desk.authorize(&calls[index]))));
    assert_eq!(answers, ["OK", "OK", "risk, overrun a, overrun b"]);
    assert_eq!(desk.redeem(&token, &calls[2]).code, Code::OverDailyCap);

    // This request showed its overruns, and the last one's approver names only one of them.
    desk.approved(&calls[3]);
    assert_eq!(desk.authorize(&calls[3]).code, Code::Ok);
    desk.gate
        .approve_with(ids[5], &Approver::new("bob"), &Consent::default().overrun("a"))
        .unwrap();
    assert_eq!(desk.authorize(&calls[5]).code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);
}

#[test]
fn an_overrun_is_covered_only_if_each_approver_was_shown_it() {
    let desk = desk("ask");
    desk.swap(&format!(
        "{}[budgets.a]\nlimit = '100 EUR'\nper = 'user'\nwindow = 'day'\noverrun = 'ask'",
        PAY.replace("max_per_call", "budgets = ['a'], max_per_call")
            .replace("risk =", "approval = { count = 2 }\nrisk =")
    ));
    let ids = ["a", "b", "c"].map(|to| desk.pending(&pay(to, 80)));
    for (id, shown) in ids.into_iter().zip([[false, false], [false, true], [true, true]]) {
        for (name, was_shown) in ["bob", "carol"].into_iter().zip(shown) {
            let consent =
                if was_shown { Consent::default().overrun("a") } else { Consent::default() };
            desk.gate.approve_with(id, &Approver::new(name), &consent).unwrap();
        }
    }
    assert_eq!(
        ["a", "b", "c"].map(|to| desk.authorize(&pay(to, 80)).is_allow()),
        [true, false, true]
    );
    assert_replays(&desk.gate);
}

#[test]
fn a_forecast_follows_approvals_until_they_end_and_names_what_will_be_refused() {
    let desk = desk("deny");
    let (first, second) = (desk.pending(&pay("a", 70)), desk.pending(&pay("b", 70)));
    desk.gate.approve(first, &Approver::new("bob")).unwrap();
    assert_eq!((after(&desk, first), after(&desk, second)), ("30.00".into(), "-40.00".into()));
    assert_contains(&desk.gate.obstacle(second).unwrap().unwrap(), "too little room");
    desk.gate.withdraw(first).unwrap();
    assert_eq!(desk.gate.obstacle(second).unwrap(), None);
    desk.gate.approve(second, &Approver::new("bob")).unwrap();
    desk.swap(&PAY.replace("500", "50"));
    assert_contains(&desk.gate.obstacle(second).unwrap().unwrap(), "will be refused");
}

#[test]
fn a_request_tells_whether_the_same_call_ran_or_was_rejected_within_a_day_in_any_task() {
    let (desk, call) = (Desk::new(PAY), pay("kim", 1));
    let earlier = |id| {
        let mut intents = [desk.gate.intent(id).unwrap()];
        desk.gate.add_forecasts(&mut intents).unwrap();
        Vec::from_iter(intents[0].earlier.iter().map(|earlier| earlier.state.as_str())).join(" ")
    };
    for outcome in [Outcome::Failed, Outcome::Done] {
        let id = desk.approved(&call);
        desk.authorize(&call);
        desk.gate.settle(id, outcome).unwrap();
    }
    desk.gate.reject(desk.pending(&call), &Approver::new("bob"), "").unwrap();
    assert_eq!(earlier(desk.pending(&call.clone().task(desk.begin("")))), "done rejected");
    desk.clock.advance(86_400);
    assert_eq!(earlier(desk.pending(&call)), "");
}
