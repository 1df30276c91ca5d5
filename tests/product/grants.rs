//! One approval for a few later calls like it.

use oncegate::audit::{self, Erasure};
use oncegate::{Approver, Code, PolicySource, Revocation};

use crate::races::race;
use crate::support::*;

const GRANTED: &str = "APPROVED_BY_GRANT";

#[test]
fn a_grant_covers_only_the_same_caller_place_tool_and_values_and_no_more_money() {
    let desk = Desk::new(&format!("{PAY}{}", PAY.replace("tools.pay", "tools.wire")));
    let id = desk.granted(&pay("kim", 40));
    let mut other_agent = pay("kim", 1);
    other_agent.caller.agent = "other".into();
    let wire = call("wire", r#"{"to":"kim","amount":1}"#);
    for unlike in [
        pay("lee", 1),
        pay("Kim", 1),
        pay("kim", 41),
        by("bob", pay("kim", 1)),
        other_agent,
        wire,
        pay("kim", 1).target("staging"),
        pay("kim", 1).task(desk.begin("")),
    ] {
        assert_eq!(desk.would(&unlike), "risk", "{}", unlike.arguments);
    }
    assert_eq!(desk.would(&pay("kim", 501)), "OVER_PER_CALL");
    let noted = call("pay", r#"{"to":" kim ","amount":"40.0","note":"anything"}"#);
    let proposed = desk.gate.propose(&noted);
    assert_eq!((proposed.code.as_str(), proposed.grant_id), (GRANTED, Some(id)));
    assert_eq!(desk.redeem(&proposed.token.unwrap(), &noted).grant_id, Some(id));
    let own = desk.authorize(&pay("kim", 40));
    assert_eq!((own.code, own.grant_id), (Code::Ok, None));
    assert_eq!(desk.gate.admin().grant(id).unwrap().unwrap().calls_left, 4);
    assert_replays(&desk.gate);
    let mut backtest = desk
        .gate
        .audit()
        .backtest(&PolicySource::new(&PAY.replace("calls = 5", "calls = 6")), None)
        .unwrap();
    while backtest.advance().unwrap().is_some() {}
    assert_eq!(backtest.prediction().changes.len(), 0);
}

#[test]
fn lists_are_summed_by_currency_and_an_absent_amount_is_above_any() {
    let item = "{ type = 'object', fields = { n = { type = 'money', currency_field = 'c', optional = true }, c = 'currency' } }";
    let policy = tool(
        &format!("v = {{ type = 'list', items = {item} }}"),
        "grant = { same = [], for = '1h', calls = 9 }",
    );
    let desk = Desk::new(&policy.replace("'low'", "'high'"));
    let with = |items: &str| call("t", &format!(r#"{{"v":[{items}]}}"#));
    desk.granted(&with(r#"{"n":10,"c":"EUR"},{"n":20,"c":"EUR"}"#));
    for (items, expected) in [
        (r#"{"n":30,"c":"EUR"}"#, GRANTED),
        (r#"{"n":20,"c":"EUR"},{"n":10.01,"c":"EUR"}"#, "risk"),
        (r#"{"n":1,"c":"USD"}"#, "risk"),
        (r#"{"n":1,"c":"EUR"},{"n":1,"c":"USD"}"#, "risk"),
        (r#"{"n":1,"c":"EUR"},{"c":"EUR"}"#, "risk"),
        ("", "risk"),
    ] {
        assert_eq!(desk.would(&with(items)), expected, "{items}");
    }
    desk.granted(&with(r#"{"c":"CHF"},{"n":1,"c":"CHF"}"#));
    assert_eq!(desk.would(&with(r#"{"c":"CHF"}"#)), GRANTED);
    assert_eq!(desk.would(&with(r#"{"c":"CHF"},{"c":"CHF"}"#)), "risk");
}

#[test]
fn only_an_amount_that_is_wholly_left_out_lifts_a_grants_limit_and_the_approver_is_told() {
    let money = "type = 'money', currency = 'EUR'";
    let list = |items: &str| format!("{{ type = 'list', items = {items} }}");
    let plain = format!("{{ {money} }}");
    let either = |other: &str| {
        format!("{{ type = 'either', number = {{ {money}, as = 'number' }}, string = {other} }}")
    };
    let optional = format!("{{ {money}, optional = true }}");
    let tipped = format!("{{ type = 'object', fields.tip = {optional} }}");
    for (field, approved, later, expected) in [
        (list(&plain), r#""v":[]"#, r#""v":[9]"#, "risk"),
        (list(&list(&plain)), r#""v":[[1],[]]"#, r#""v":[[9]]"#, "risk"),
        (list(&either(&plain)), r#""v":["1",2]"#, r#""v":[9]"#, "risk"),
        (list(&either(&plain)), r#""v":["1",2]"#, r#""v":[2]"#, GRANTED),
        (list(&tipped), r#""v":[{"tip":1},{}]"#, r#""v":[{"tip":9}]"#, "risk"),
        (either("'token'"), r#""v":5"#, r#""v":"all""#, "risk"),
        (either("'token'"), r#""v":"none""#, r#""v":9"#, "risk"),
        (optional.clone(), r#""v":5"#, "", "risk"),
        (optional, "", r#""v":9"#, GRANTED),
    ] {
        let policy = tool(&format!("v = {field}"), "grant = { same = [], for = '1h', calls = 9 }");
        let desk = Desk::new(&policy.replace("'low'", "'high'"));
        let with = |members: &str| call("t", &format!("{{{members}}}"));
        let request = desk.gate.intent(desk.pending(&with(approved))).unwrap();
        assert_eq!(request.grant_is_unlimited, approved.is_empty(), "{approved}");
        desk.granted(&with(approved));
        assert_eq!(desk.would(&with(later)), expected, "{approved} and then {later}");
    }
}

#[test]
fn any_other_value_need_mark_or_overrun_asks_and_a_granted_call_vouches_for_nothing() {
    let send = "[budgets.b]\nlimit = 2\nper = 'user'\nwindow = 'day'\noverrun = 'ask'\n\
        [tools.send]\ngrant = { same = ['to'], for = '1h', calls = 9 }\nask_after = ['secret']\nbudgets = ['b']\n\
        fields.n = { type = 'integer', optional = true, ask_above = 1, if_absent = 'pass' }";
    let desk = Desk::new(&MAIL.replace("[tools.send]", send));
    let task = desk.begin("");
    let send =
        |rest: &str| call("send", &format!(r#"{{"to":"kim@example.com"{rest}}}"#)).task(task);
    desk.granted(&send(""));
    assert_eq!(desk.would(&send(r#","n":2"#)), "value n, unvouched to");
    assert_eq!(desk.would(&send(r#","body":"evil.example""#)), "unvouched body, unvouched to");
    for _ in 0..2 {
        assert!(desk.authorize(&send(r#","n":1"#)).grant_id.is_some());
    }
    assert_eq!(desk.gate.admin().task(task).unwrap().facts, 0);
    assert_eq!(desk.would(&send(r#","n":0"#)), "unvouched to, overrun b");
    desk.authorize(&call("inbox", "").task(task));
    assert_eq!(desk.would(&send(r#","n":0"#)), "unvouched to, mark secret, overrun b");
    assert_replays(&desk.gate);
}

#[test]
fn of_64_callers_five_get_a_grant_of_five() {
    let desk = Desk::new(PAY);
    desk.granted(&pay("kim", 100));
    let tokens = Vec::from_iter(
        (0..32).map(|index| desk.gate.propose(&pay("kim", index + 1)).token.unwrap()),
    );
    let codes = race(|index| match tokens.get(index) {
        Some(token) => desk.redeem(token, &pay("kim", index + 1)).code,
        None => desk.authorize(&pay("kim", index + 1)).code,
    });
    assert_eq!(codes.iter().filter(|code| **code == Code::Ok).count(), 5);
    assert_replays(&desk.gate);
}

#[test]
fn a_grant_ends_for_good_and_takes_its_tokens_with_it() {
    type End = fn(&Desk, oncegate::view::Grant);
    let ends: [End; 11] = [
        |desk, grant| drop(desk.gate.revoke(&Revocation::Intent(grant.grant_id)).unwrap()),
        |desk, grant| desk.gate.withdraw(grant.grant_id).unwrap(),
        |desk, _| desk.clock.advance(60),
        |desk, grant| drop(desk.gate.admin().revoke_grant(grant.grant_id, None).unwrap()),
        |desk, _| desk.gate.freeze().and(desk.gate.thaw()).unwrap(),
        |desk, _| drop(desk.gate.revoke(&Revocation::User("alice".into())).unwrap()),
        |desk, _| drop(desk.gate.revoke(&Revocation::Agent("bot".into())).unwrap()),
        |desk, _| drop(desk.gate.revoke(&Revocation::All).unwrap()),
        |desk, _| drop(desk.gate.admin().remove_person("Bob").unwrap()),
        |desk, _| {
            desk.swap(&PAY.replace("500", "499"));
            desk.gate.admin().change_layer("main", oncegate::LayerChange::Rollback).unwrap();
        },
        |desk, _| {
            assert!(desk.gate.audit().erase(&Erasure::User("bob".into())).unwrap().erased > 0)
        },
    ];
    let desk = Desk::new(PAY);
    for (number, end) in ends.into_iter().enumerate() {
        let to = format!("kim{number}");
        let id = desk.pending(&pay(&to, 40));
        desk.gate.approve_with(id, &Approver::new("bob"), &granting(Some(60), None)).unwrap();
        desk.gate.revoke(&Revocation::User("someone else".into())).unwrap();
        desk.swap(&format!(
            "{PAY}[tools.other{number}]\naction = 'read'\nresource = 'r'\nrisk = 'low'"
        ));
        let token = desk.gate.propose(&pay(&to, 1)).token.unwrap();
        end(&desk, desk.gate.admin().grant(id).unwrap().unwrap());
        assert!(!desk.redeem(&token, &pay(&to, 1)).is_allow(), "{number}");
        assert_eq!(
            (desk.would(&pay(&to, 2)), desk.gate.admin().grants(None).unwrap().0.len()),
            ("risk".into(), 0),
            "{number}"
        );
    }
    let task = desk.begin("");
    desk.granted(&pay("kim", 1).task(task));
    desk.gate.end_task(task).unwrap();
    assert!(desk.gate.admin().grants(None).unwrap().0.is_empty());
    assert_replays(&desk.gate);
}

#[test]
fn each_of_a_quorum_must_give_it_the_narrowest_terms_hold_and_more_is_an_error() {
    let desk = Desk::new(&format!("{PAY}approval = {{ count = 2 }}"));
    let answer =
        |id, name: &str, consent| desk.gate.approve_with(id, &Approver::new(name), &consent);
    let id = desk.pending(&pay("kim", 9));
    for (seconds, calls) in [(Some(3601), None), (None, Some(6)), (Some(0), None), (None, Some(0))]
    {
        assert!(answer(id, "bob", granting(seconds, calls)).is_err());
    }
    assert!(desk.gate.intent(id).unwrap().approvers.is_empty());
    answer(id, "bob", granting(Some(60), None)).unwrap();
    assert_eq!(desk.would(&pay("kim", 1)), "risk");
    answer(id, "carol", granting(None, Some(2))).unwrap();
    let grant = desk.gate.admin().grant(id).unwrap().unwrap();
    assert_eq!((grant.calls, grant.expires_at), (2, desk.gate.now().plus_seconds(60)));
    assert!(desk.gate.admin().revoke_grant(id, Some(&Approver::new("dan"))).is_err());

    let id = desk.pending(&pay("lee", 9));
    answer(id, "bob", Default::default()).unwrap();
    assert_contains(&answer(id, "carol", granting(None, None)).unwrap().message, "with no grant");
    let id = desk.pending(&pay("sam", 9));
    desk.swap(&PAY.replace("['to']", "['to', 'note']"));
    assert_contains(
        &answer(id, "bob", granting(None, None)).unwrap_err().to_string(),
        "rule has changed",
    );
    assert_replays(&desk.gate);
}

#[test]
fn a_secret_that_must_stay_the_same_is_compared_and_never_stored() {
    let desk = Desk::new(
        &PAY.replace("fields.to = 'token'", "fields.to = { type = 'token', secret = true }"),
    );
    desk.granted(&pay("granted-passphrase", 9));
    assert_eq!(desk.authorize(&pay("granted-passphrase", 1)).code, Code::Ok);
    assert_eq!(desk.would(&pay("wrong-horse", 1)), "risk");
    assert!(!is_on_disk(desk.dir.path(), "granted-passphrase"));
    assert_replays(&desk.gate);
}

#[test]
fn a_policy_cannot_offer_a_grant_that_reaches_too_far() {
    let desk = Desk::new(PAY);
    for (policy, cause) in [
        (PAY.replace("'high'", "'critical'"), "cannot offer a grant"),
        (PAY.replace("['to']", "['too']"), "not a top-level field"),
        (PAY.replace("'1h'", "'31d'"), "30d"),
        (PAY.replace("calls = 5", "calls = 0"), "`calls` must be"),
        (PAY.replace("same = ['to'], ", ""), "has no `same`"),
        (format!("{PAY}fields.run = 'command'\nwide = 'x'"), "`run` takes any command"),
        (format!("{PAY}fields.'to.cc' = 'token'"), "could be taken for"),
        (PAY.replace("type = 'money',", "type = 'money', secret = true,"), "a secret here"),
    ] {
        assert_contains(
            &desk.gate.admin().push_policy(&PolicySource::new(&policy)).err().unwrap().to_string(),
            cause,
        );
    }
    let idle =
        desk.gate.admin().push_policy(&PolicySource::new(&PAY.replace("'high'", "'low'"))).unwrap();
    assert_contains(&idle.warnings.to_string(), "`grant` never applies");
    desk.swap(REFUNDS);
    let refused = desk.gate.approve_with(
        desk.pending(&refund("1")),
        &Approver::new("bob"),
        &granting(None, None),
    );
    assert_contains(&refused.unwrap_err().to_string(), "offers no grant");
}

#[test]
fn sqlite_replay_catches_a_call_that_claims_a_grant_which_does_not_cover_it() {
    for (arguments, is_revoked, cause) in [
        (pay("lee", 1), false, "the answer is HUMAN_APPROVAL_REQUIRED"),
        (pay("kim", 41), false, "the answer is HUMAN_APPROVAL_REQUIRED"),
        (pay("kim", 1), true, "had ended"),
    ] {
        let desk = Desk::new(PAY);
        let id = desk.granted(&pay("kim", 40));
        if is_revoked {
            desk.gate.admin().revoke_grant(id, None).unwrap();
        }
        desk.authorize(&arguments);
        let mut forged = desk.audit().pop().unwrap();
        (forged.decision, forged.reason_code, forged.grant_id) =
            (Some(oncegate::Verdict::Allow), Some(Code::Ok), Some(id));
        crate::proofs::store(&desk, forged);
        let trust = audit::Trust::new(&desk.gate.audit().checkpoint().unwrap().public_key).unwrap();
        let replayed = audit::replay(&desk.gate, &trust, &settings()).unwrap();
        assert_contains(&replayed.differences[0].message, cause);
    }
}

#[test]
fn the_command_line_answers_many_grants_edits_and_takes_the_start_of_an_id() {
    let shell = Shell::with_gate(PAY);
    let ask = |to: &str, amount: u32| {
        shell.run(&format!(r#"authorize pay {{"to":"{to}","amount":{amount}}} --user a --agent b --permission *:* --json"#))
    };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|to| ask(to, 400).expect(3).text("intent_id"));
    shell.run(&format!("approve {} --as bob", &a[..4])).expect(2).says("more than one request");
    shell.run(&format!("approve {a} {b} --as bob --grant")).expect(2).says("one request at a time");
    shell.run(&format!("approve {} {b} {b} --as bob", &a[..20])).expect(0);
    shell
        .run(&format!("reject {a} {c} --as bob --reason Why"))
        .expect(2)
        .says("is approved")
        .says("REJECTED");
    shell.run(&format!("show {}", &c[..20])).expect(0).says("bob  Why");
    shell
        .run(&format!(r#"approve {d} --as bob --with {{"to":"d","amount":501}}"#))
        .expect(1)
        .says("OVER_PER_CALL");
    shell
        .run(&format!("approve {d} --as bob --grant --for 2h"))
        .expect(2)
        .says("at most 3600 seconds");
    shell.run(&format!("approve {d} --as bob --grant --for 10m --calls 2")).expect(0);
    assert_eq!(ask("d", 1).expect(0).text("grant_id"), d);
    shell.run("grant list").says("1 of 2 calls");
    shell.run(&format!("grant revoke {}", &d[..6])).expect(0);
    let last = ask("d", 2).expect(3).text("intent_id");
    shell.run(&format!("withdraw {last}")).expect(0);
    shell.run("pending").says("0 requests");
    shell.run("audit replay").expect(0);
}

#[test]
fn fixtures_answer_many_grant_and_edit() {
    let shell = Shell::new();
    shell.write("policy.toml", PAY);
    let ask = |label: &str, to: &str, amount: u32, expect: &str| {
        format!(
            r#"{{ do = "authorize", label = "{label}", tool = "pay", arguments = '{{"to":"{to}","amount":{amount}}}', expect = {expect} }}"#
        )
    };
    let (waits, runs) = ("'HUMAN_APPROVAL_REQUIRED'", "'OK'");
    let steps = [
        ask("a", "kim", 9, waits), ask("b", "lee", 9, waits),
        "{ do = 'approve', intents = ['a', 'b'], as = 'bob', grant = { for = '1m' } }".into(),
        ask("", "kim", 1, runs), ask("", "lee", 1, runs),
        "{ do = 'revoke_grant', intent = 'a' }".into(),
        ask("", "kim", 400, waits),
        r#"{ do = 'approve', as = 'bob', with = '{"to":"kim","amount":18}', expect = 'APPROVED_BY_HUMAN' }"#.into(),
        "{ do = 'collect', expect = 'APPROVED_BY_HUMAN' }".into(),
        "{ do = 'redeem', expect = 'OK' }".into(),
        ask("", "kim", 400, r#"{ replacement = '{"amount":"18.00","to":"kim"}' }"#),
        ask("", "kim", 2, waits),
    ];
    shell.write(
        "policy.test.toml",
        format!("[[scenario]]\nname = 'all'\nstep = [{}]", steps.join(",\n")),
    );
    shell.run("policy test").expect(0);
}
