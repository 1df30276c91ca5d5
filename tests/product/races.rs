//! Many callers at once: one allow for one token, and never a cent over.

use std::process::Stdio;
use std::sync::Barrier;

use oncegate::{Approver, Code};

use crate::support::*;

pub(crate) fn race<T: Send>(run: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(64);
    let (start, run) = (&start, &run);
    std::thread::scope(|scope| {
        let racer = |index| {
            scope.spawn(move || {
                start.wait();
                run(index)
            })
        };
        let racers: Vec<_> = (0..64).map(racer).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

fn count(codes: &[Code], code: Code) -> usize {
    codes.iter().filter(|other| **other == code).count()
}

#[test]
fn of_64_threads_one_spends_the_token() {
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&refund("18"));
    let codes = race(|_| desk.redeem(&token, &refund("18")).code);
    assert_eq!((count(&codes, Code::Ok), count(&codes, Code::Replay)), (1, 63));
    assert_eq!(left(&desk.gate.check(&refund("1"))), "82.00 CNY");
}

#[test]
fn of_64_threads_one_gets_the_last_of_the_budget() {
    let desk = Desk::new(&unattended_refunds());
    assert_eq!(desk.authorize(&refund("50")).code, Code::Ok);
    let codes = race(|_| desk.authorize(&refund("25.01")).code);
    assert_eq!((count(&codes, Code::Ok), count(&codes, Code::OverDailyCap)), (1, 63));
    assert_eq!(left(&desk.gate.check(&refund("1"))), "24.99 CNY");
}

#[test]
fn racing_retries_and_approvers_make_one_request_and_one_run() {
    let desk = Desk::new(REFUNDS);
    let ids = race(|_| desk.pending(&refund("18")));
    assert!(ids.iter().all(|id| *id == ids[0]));
    let answers =
        race(|index| desk.gate.approve(ids[0], &Approver::new(format!("approver {index}"))));
    assert_eq!(answers.iter().flatten().count(), 1);

    let token = desk.gate.collect(ids[0]).unwrap().token.unwrap();
    let codes = race(|index| match index % 2 {
        0 => desk.redeem(&token, &refund("18")).code,
        _ => desk.authorize(&refund("18")).code,
    });
    assert_eq!(count(&codes, Code::Ok), 1);
}

#[test]
fn of_8_processes_one_spends_the_token_and_one_the_last_of_the_budget() {
    let shell = Shell::with_gate(&unattended_refunds().replace("\"day\"", "'lifetime'"));
    let race = |line: String| {
        let racers = [0; 8].map(|_| shell.command(&line).stdout(Stdio::piped()).spawn().unwrap());
        let answer =
            |racer: std::process::Child| Ran::from(racer.wait_with_output().unwrap()).text("code");
        racers.map(|racer| Code::from(answer(racer).as_str()))
    };
    let call = |amount| format!("create_refund {} --agent bot --json", refund(amount).arguments);
    let token =
        shell.run(&format!("issue {} --user alice --permission *:*", call("50"))).text("token");
    let codes = race(format!("redeem {} --token {token}", call("50")));
    assert_eq!((count(&codes, Code::Ok), count(&codes, Code::Replay)), (1, 7));

    let codes = race(format!("authorize {} --user alice --permission *:*", call("25.01")));
    assert_eq!((count(&codes, Code::Ok), count(&codes, Code::OverBudget)), (1, 7));
    assert_eq!(shell.run("budgets --json").json()[0]["spent"], "75.01");
}
