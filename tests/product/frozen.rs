//! What each release stored, and what it printed, still holds. Never make `tests/frozen` again.

use oncegate::{Approver, Call, Code, Gate, ManualClock, PolicySource};
use serde_json::Value;

use crate::support::*;

const RELEASES: [&str; 2] = ["1", "2"];

/// A folder with a copy of a release's files, and what was noted when they were made.
fn thawed(release: &str) -> (Shell, Value) {
    let (shell, frozen) = (Shell::new(), repository().join("tests/frozen").join(release));
    assert!(
        shell.program("cp").arg("-r").arg(frozen.join(".")).arg(".").status().unwrap().success()
    );
    let notes = serde_json::from_slice(&std::fs::read(frozen.join("notes.json")).unwrap());
    (shell, notes.unwrap())
}

/// The gate, at the time when it was frozen.
fn opened(shell: &Shell, notes: &Value) -> Gate {
    let clock = ManualClock::new(notes["time"].as_str().unwrap().parse().unwrap());
    let gate = Gate::builder()
        .settings(embedded_settings())
        .clock(clock)
        .open(shell.path("gate"))
        .unwrap();
    if shell.path("archive").exists() {
        // This moves no record, and tells the gate where its archive now is.
        gate.archive(oncegate::Time::from_unix_ms(0), shell.path("archive").to_str()).unwrap();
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
        assert_eq!(gate.authenticate(noted("api_key")).unwrap().unwrap().name, "bot");
        assert_eq!(gate.people().unwrap()[0].identity.groups, ["finance"]);
        shell.run("--dir gate audit replay --checkpoint checkpoint.txt").expect(0).says("1 erased");
        // Its module is known as a built-in one, and not taken for a user's own.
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
    assert_eq!(gate.authenticate(noted("task_key")).unwrap().unwrap().user.unwrap(), "alice");

    let elsewhere = redemption(noted("target_token"), &refund("1"));
    assert_eq!(gate.redeem(&elsewhere).decision().code, Code::IntentMismatch);
    assert_eq!(gate.redeem(&elsewhere.target("shop")).decision().code, Code::Ok);
    let mut rogue = refund("1");
    rogue.caller.agent = "rogue".into();
    assert_eq!(gate.check(&rogue).code, Code::ReadOnly);
    let raised = by("dave", refund("1"));
    let token = gate.issue(&raised).token.unwrap();
    assert_eq!(left(gate.redeem(&redemption(&token, &raised)).decision()), "119.00 CNY");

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
        assert_eq!(version, notes["policy_version"]);
        let module = std::fs::read(shell.path("module.wasm")).unwrap();
        let desk = Desk::with(
            Gate::builder().settings(settings()),
            &PolicySource::new(REFUNDS).module(module),
        );
        assert_eq!(left(&desk.redeem(&desk.token(&refund("18")), &refund("18.0"))), "82.00 CNY");
    }
}

#[test]
fn each_command_prints_at_least_the_json_that_it_did() {
    RELEASES.map(thawed).iter().for_each(|(shell, _)| run_transcript(shell));
}

fn run_transcript(shell: &Shell) {
    let transcript = std::fs::read_to_string(shell.path("commands.jsonl")).unwrap();
    let mut names = std::collections::BTreeMap::<String, String>::new();
    for line in transcript.lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        let fill =
            |command: String, (name, value): (&String, &String)| command.replace(name, value);
        let command = names.iter().fold(then["command"].as_str().unwrap().into(), fill);
        let now = shell
            .run(&format!("{command} --json"))
            .expect(then["status"].as_i64().unwrap() as i32)
            .json();
        assert_holds(&then["output"], &now, &command, |then, now| {
            std::mem::discriminant(then) == std::mem::discriminant(now)
        });
        // An invitation's `code` is random.
        let reason = now.get("decision").map(|_| "code");
        for word in ["decision", "state", "arguments_text"].into_iter().chain(reason) {
            assert_eq!(then["output"].get(word), now.get(word), "{command}");
        }
        let values = ["intent_id", "token", "task_id", "grant_id"]
            .map(|key| Some((format!("${key}"), now.get(key)?.as_str()?.into())));
        names.extend(values.into_iter().flatten());
    }
    assert!(transcript.lines().count() > 20);
}

#[test]
fn the_api_keeps_every_route_member_and_type_that_it_had() {
    for release in RELEASES {
        let file = repository().join(format!("tests/frozen/{release}/openapi.json"));
        let then = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert_holds(&then, oncegate_server::api::openapi(), "openapi", PartialEq::eq);
    }
}

/// All that `then` has, `now` has too. Prose may change, and a request may need nothing new.
fn assert_holds(then: &Value, now: &Value, place: &str, same: fn(&Value, &Value) -> bool) {
    match (then, now) {
        (Value::Object(members), _) => {
            let is_prose = |key: &str, value: &Value| {
                value.is_string() && ["description", "summary", "version"].contains(&key)
            };
            for (key, value) in members.iter().filter(|(key, value)| !is_prose(key, value)) {
                let place = format!("{place} {key}");
                assert_holds(
                    value,
                    now.get(key).unwrap_or_else(|| panic!("{place} is gone")),
                    &place,
                    same,
                );
            }
            if place.contains("requestBody") {
                assert_eq!(then.get("required"), now.get("required"), "{place}");
            }
        }
        (Value::Array(items), Value::Array(others)) if items.iter().all(Value::is_string) => {
            assert!(
                items.iter().all(|item| others.iter().any(|other| same(item, other))),
                "{place}"
            );
        }
        (Value::Array(items), _) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| assert_holds(item, &now[index], place, same));
        }
        _ => assert!(same(then, now), "{place}: {then} has become {now}"),
    }
}
