//! What each release stored still opens, on each kind of ledger. Never make `tests/frozen` again.

use oncegate::{Approver, Call, Code, Gate, ManualClock, PolicySource, Settings};
use serde_json::Value;

use crate::support::*;

const RELEASES: [&str; 2] = ["1", "2"];

/// A folder with a copy of a release's files, and what was noted when they were made.
fn thawed(release: &str) -> (Shell, Value) {
    let (shell, frozen) = (Shell::new(), repository().join("tests/frozen").join(release));
    assert!(
        shell.program("cp").arg("-r").arg(frozen.join(".")).arg(".").status().unwrap().success()
    );
    move_to_test_ledger(&shell.path("gate"));
    let notes = serde_json::from_slice(&std::fs::read(frozen.join("notes.json")).unwrap());
    (shell, notes.unwrap())
}

/// The gate, at the time when it was frozen.
fn opened(shell: &Shell, notes: &Value) -> Gate {
    let clock = ManualClock::new(notes["time"].as_str().unwrap().parse().unwrap());
    let mut settings = Settings::read(&shell.path("gate")).unwrap();
    settings.cache = embedded_settings().cache;
    let gate = Gate::builder().settings(settings).clock(clock).open(shell.path("gate")).unwrap();
    if shell.path("archive").exists() {
        // This moves no record, and tells the gate where its archive now is.
        gate.audit()
            .archive(oncegate::Time::from_unix_ms(0), shell.path("archive").to_str())
            .unwrap();
    }
    gate
}

#[test]
fn the_gate_opens_with_its_tokens_budgets_requests_keys_and_log() {
    for (shell, notes) in RELEASES.map(thawed) {
        let (gate, noted) = (opened(&shell, &notes), |name: &str| notes[name].as_str().unwrap());

        let redeem =
            |token| gate.redeem(&redemption(noted(token), &refund("18"))).decision().clone();
        assert_eq!(redeem("spent_token").code, Code::Replay);
        assert_eq!(left(&redeem("live_token")), "64.00 CNY");
        gate.approve(noted("pending_intent").parse().unwrap(), &Approver::new("bob")).unwrap();
        assert_eq!(left(gate.authorize(&refund("4")).decision()), "60.00 CNY");
        assert_eq!(gate.admin().authenticate(noted("api_key")).unwrap().unwrap().name, "bot");
        assert_eq!(gate.admin().people().unwrap()[0].identity.groups, ["finance"]);
        shell.run("--dir gate audit replay --checkpoint checkpoint.txt").expect(0).says("1 erased");
        shell.run("--dir gate policy upgrade --dry-run").expect(0);
    }
}

#[test]
fn the_second_keeps_its_task_grant_brakes_and_archive() {
    let (shell, notes) = thawed("2");
    let (gate, noted) = (opened(&shell, &notes), |name: &str| notes[name].as_str().unwrap());
    let in_task = |call: Call| call.task(noted("task"));
    let outcome = |call: Call| asks(gate.authorize(&in_task(call)).decision());
    let send = |to| outcome(call("send", &format!(r#"{{"to":"{to}@example.com"}}"#)));

    assert_eq!(["kim", "lee", "eve"].map(send), ["OK", "OK", "unvouched to"]);
    assert_eq!(outcome(call("post", "{}")), "mark secret");
    assert_eq!(outcome(call("inbox", "{}").call_id("call-1")), "REPLAY");
    assert_eq!([8, 7].map(|amount| outcome(pay("kim", amount))), ["OK", "risk"]);
    assert_eq!(
        gate.admin().authenticate(noted("task_key")).unwrap().unwrap().user.unwrap(),
        "alice"
    );

    let elsewhere = redemption(noted("target_token"), &refund("1"));
    assert_eq!(gate.redeem(&elsewhere).decision().code, Code::IntentMismatch);
    assert_eq!(gate.redeem(&elsewhere.target("shop")).decision().code, Code::Ok);
    let mut rogue = refund("1");
    rogue.caller.agent = "rogue".into();
    assert_eq!(gate.check(&rogue).code, Code::ReadOnly);
    let raised = by("dave", refund("1"));
    let token = gate.issue(&raised).token.unwrap();
    assert_eq!(left(gate.redeem(&redemption(&token, &raised)).decision()), "119.00 CNY");

    assert_replays(&gate);
    let receipt = format!("--dir gate audit receipt {}", noted("archived_intent"));
    shell.run(&receipt).expect(0).says("contacts");
    std::fs::remove_dir_all(shell.path("archive")).unwrap();
    shell.run("--dir gate audit verify").says("is missing");
}

#[test]
fn the_export_the_pack_and_the_module_still_work() {
    for (shell, notes) in RELEASES.map(thawed) {
        let key = notes["audit_key"].as_str().unwrap();
        shell.run(&format!("audit replay export --public-key {key}")).expect(0).says("0 differ");
        shell.run(&format!("audit receipt receipt.json --public-key {key}")).expect(0);

        let version = shell.run("init --policy policy.pack --json").text("policy_version");
        let config = std::fs::read_to_string(shell.path("policy.toml")).unwrap();
        assert_eq!(version, PolicySource::new(&config).version().to_string());
        let module = std::fs::read(shell.path("module.wasm")).unwrap();
        let desk = Desk::with(
            Gate::builder().settings(settings()),
            &PolicySource::new(REFUNDS).module(module),
        );
        assert_eq!(left(&desk.redeem(&desk.token(&refund("18")), &refund("18.0"))), "82.00 CNY");
    }
}

#[test]
fn sqlite_opening_upgrades_the_store_and_its_head_once() {
    for (shell, notes) in RELEASES.map(thawed) {
        let stored = || {
            let ledger = rusqlite::Connection::open(shell.path("gate/ledger.sqlite")).unwrap();
            let version = ledger.pragma_query_value(None, "user_version", |row| row.get(0));
            let head =
                ledger.query_row("SELECT value FROM state WHERE key = x'68'", [], |row| row.get(0));
            (version.unwrap(), head.unwrap())
        };
        drop(opened(&shell, &notes));
        let (version, head): (u8, Vec<u8>) = stored();
        // An earlier release checks the first when it opens a ledger, and the second in each commit.
        assert_eq!((version, &head[..11]), (3, &[&[0xff; 10][..], &[3]].concat()[..]));
        drop(opened(&shell, &notes));
        assert_eq!(stored(), (version, head));
    }
}
