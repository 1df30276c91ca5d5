//! Changing the policy under live tokens and live load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use oncegate::{Code, Error, PolicySource};

use crate::support::*;

const AS_NUMBER: (&str, &str) = (r#"type = "money","#, r#"type = "money", as = "number","#);

#[test]
fn a_token_from_before_a_swap_meets_the_active_policy() {
    let with_note = (
        r#"currency = "currency""#,
        "currency = 'currency'\nnote = { type = 'text', optional = true }",
    );
    let counted = ("summary =", "budgets = ['rate']\nsummary =");
    let rate = "\n[budgets.rate]\nlimit = 5\nper = 'user'\nwindow = '1h'";
    let noted = call("create_refund", &refund("18").arguments.replace('}', r#","note":"x"}"#));
    for ((old, new), shown, expected) in [
        (("100.00", "200.00"), refund("18.0"), Code::Ok),
        (counted, refund("18"), Code::Ok),
        (
            (r#"order_id = "token""#, "order_id = { type = 'token', secret = true }"),
            refund("18"),
            Code::Ok,
        ),
        (("100.00", "200.00"), refund("400"), Code::IntentMismatch),
        (AS_NUMBER, refund("400"), Code::IntentMismatch),
        (with_note, noted.clone(), Code::IntentMismatch),
        (AS_NUMBER, noted, Code::UnschemedField),
        (AS_NUMBER, refund("18"), Code::PolicyChanged),
        ((r#"order_id = "token""#, "order_id = 'integer'"), refund("18"), Code::PolicyChanged),
        ((r#", budgets = ["refunds"]"#, ""), refund("18"), Code::PolicyChanged),
        (("summary =", "approval = { count = 2 }\nsummary ="), refund("18"), Code::PolicyChanged),
        (("50.00", "10.00"), refund("18"), Code::OverPerCall),
        ((r#""orders""#, "'sales'"), refund("18"), Code::PermissionDenied),
        (("create_refund", "refund"), refund("18"), Code::ToolNotAllowed),
    ] {
        let desk = Desk::new(REFUNDS);
        let mut approved = refund("18");
        approved.caller.permissions = vec!["write:orders".into()];
        let token = desk.token(&approved);
        let changed = REFUNDS.replace(old, new);
        // A policy declares just the budgets that it charges.
        desk.swap(&match new {
            "" => changed.split("[budgets").next().unwrap().into(),
            _ if new == counted.1 => changed + rate,
            _ => changed,
        });

        // A process that never had the first policy loaded must agree.
        let clearance = desk.reopen(settings()).redeem(&redemption(&token, &shown));
        assert_eq!(clearance.decision().code, expected, "{new} with {}", shown.arguments);
        desk.gate.admin().change_layer("main", oncegate::LayerChange::Rollback).unwrap();
        let afterwards = match expected {
            Code::Ok => Code::Replay,
            Code::PolicyChanged => Code::PolicyChanged,
            _ => Code::Ok,
        };
        assert_eq!(desk.redeem(&token, &approved).code, afterwards, "after {new}");
    }
}

#[test]
fn one_approval_does_not_pass_once_the_policy_wants_two() {
    let desk = Desk::new(REFUNDS);
    let token = desk.gate.collect(desk.approved(&refund("1"))).unwrap().token.unwrap();
    desk.approved(&refund("2"));
    desk.swap(&REFUNDS.replace("summary =", "approval = { count = 2 }\nsummary ="));
    assert_eq!(desk.redeem(&token, &refund("1")).code, Code::PolicyChanged);
    assert_eq!(desk.authorize(&refund("2")).code, Code::PolicyChanged);
    assert_contains(&desk.authorize(&refund("2")).message, "waiting for 2 approvals");
}

#[test]
fn a_new_limit_window_or_time_zone_still_counts_what_was_spent() {
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&refund("45"));
    assert_eq!(desk.redeem(&token, &refund("45")).code, Code::Ok);
    for ((old, new), expected) in [
        (("100.00", "60.00"), "15.00 CNY"),
        (("\"day\"", "'24h'"), "55.00 CNY"),
        (("Asia/Shanghai", "America/Lima"), "55.00 CNY"),
        (AS_NUMBER, "55.00 CNY"),
    ] {
        desk.swap(&REFUNDS.replace(old, new));
        assert_eq!(left(&desk.gate.check(&refund("1"))), expected);
        assert_eq!(desk.redeem(&token, &refund("45")).code, Code::Replay);
    }
}

#[test]
fn a_running_gate_follows_another_processs_swaps_and_ignores_a_policy_that_fails() {
    let desk = Desk::new(REFUNDS);
    let shell = Shell::new();
    let policy =
        |line: &str| shell.run(&format!("--dir {} policy {line}", desk.dir.path().display()));
    let code = || desk.gate.check(&refund("18")).code;
    shell.write("strict.toml", REFUNDS.replace("50.00", "10.00"));
    shell.write("broken.toml", REFUNDS.replace("limit", "limt"));

    let version = policy("push strict.toml --json").expect(0).text("policy_version");
    assert_eq!(code(), Code::HumanApprovalRequired);
    policy(&format!("activate {version:.8}")).expect(0);
    assert_eq!(code(), Code::OverPerCall);
    policy("push broken.toml --activate").expect(2).says("broken.toml:21");
    assert_eq!(
        (code(), policy("list --json").json().as_array().unwrap().len()),
        (Code::OverPerCall, 2)
    );
    policy("rollback").expect(0);
    assert_eq!(code(), Code::HumanApprovalRequired);
    assert!(matches!(
        desk.gate.admin().change_layer("main", oncegate::LayerChange::Rollback),
        Err(Error::Conflict(_))
    ));
}

#[test]
fn a_hundred_swaps_under_load_drop_no_call_and_forget_no_spending() {
    let with_limit = |limit: u64| REFUNDS.replace("100.00", &limit.to_string());
    let desk = Desk::new(&with_limit(1_000_000));
    let operator = desk.reopen(settings());
    let (swapping, spent) = (AtomicBool::new(true), AtomicU64::new(0));
    std::thread::scope(|scope| {
        let callers = [0; 8].map(|_| {
            scope.spawn(|| {
                while swapping.load(Ordering::SeqCst) {
                    let token = desk.token(&refund("1"));
                    assert_eq!(desk.redeem(&token, &refund("2")).code, Code::IntentMismatch);
                    assert_eq!(desk.redeem(&token, &refund(r#""1.0""#)).code, Code::Ok);
                    spent.fetch_add(1, Ordering::SeqCst);
                }
            })
        });
        let swapped = (1..=100).try_for_each(|swap| {
            let before = spent.load(Ordering::SeqCst);
            let pushed =
                operator.admin().push_policy(&PolicySource::new(&with_limit(1_000_000 + swap)))?;
            operator.admin().activate_policy(pushed.version)?;
            while spent.load(Ordering::SeqCst) == before
                && !callers.iter().any(|caller| caller.is_finished())
            {
                std::thread::yield_now();
            }
            Ok::<_, Error>(())
        });
        swapping.store(false, Ordering::SeqCst);
        swapped.unwrap();
    });
    let spent = spent.into_inner();
    assert!(spent >= 100);
    assert_eq!(left(&desk.gate.check(&refund("1"))), format!("{}.00 CNY", 1_000_100 - spent));
}
