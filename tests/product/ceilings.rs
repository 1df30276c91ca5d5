//! An executor's or an issuer's key states no more than it was given.

use oncegate::{Call, Caller, Code, Error, Gate, Identity, Role};

use crate::support::*;

/// The gate as it answers a new key, whose identity has been through the ledger.
fn limited(desk: &Desk, permissions: &[&str], agents: &[&str]) -> Gate {
    let mut identity = Identity::new("app", [Role::Executor, Role::Issuer]);
    identity.permissions = permissions.iter().map(|&text| text.into()).collect();
    identity.agents = agents.iter().map(|&text| text.into()).collect();
    let key = desk.gate.admin().add_key(&identity, None).unwrap().key;
    desk.gate.acting_as((&desk.gate.admin().authenticate(&key).unwrap().unwrap()).into())
}

fn stating(agent: &str, permissions: &[&str]) -> Call {
    let caller = Caller::new("alice", agent).permissions(permissions.iter().copied());
    Call::new(&caller, "create_refund", refund("1").arguments)
}

#[test]
fn a_key_states_only_permissions_within_its_own() {
    let desk = Desk::new(&unattended_refunds());
    for (ceiling, stated, is_allowed) in [
        (&[][..], &["*:*"][..], true),
        (&["write:orders"], &["write:orders"], true),
        (&["read:*", "*:orders"], &["write:orders", "read:mail"], true),
        (&["read:orders"], &["write:orders"], false),
        (&["write:orders"], &["*:*"], false),
        (&["write:orders"], &["write:*"], false),
        (&["write:orders"], &["write:orders", "delete:orders"], false),
    ] {
        let (gate, call) = (limited(&desk, ceiling, &[]), stating("bot", stated));
        for decision in [gate.check(&call), gate.issue(&call), gate.authorize(&call).into()] {
            assert_eq!(decision.is_allow(), is_allowed, "{ceiling:?} {stated:?}: {decision}");
            assert!(is_allowed || decision.code == Code::PermissionDenied);
        }
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_key_neither_spends_nor_collects_past_its_ceiling() {
    let desk = Desk::new(REFUNDS);
    let (token, id) = (desk.token(&refund("1")), desk.approved(&refund("2")));
    let shown = redemption(&token, &refund("1"));
    for gate in [limited(&desk, &["read:*"], &[]), limited(&desk, &[], &["other-bot"])] {
        assert_eq!(gate.redeem(&shown).decision().code, Code::PermissionDenied);
        assert_eq!(gate.authorize(&refund("2")).decision().code, Code::PermissionDenied);
        assert!(matches!(gate.collect(id), Err(Error::Forbidden(_))));
    }
    let gate = limited(&desk, &["write:orders"], &["other-bot", "bot"]);
    assert_eq!(gate.redeem(&shown).decision().code, Code::Ok);
    assert!(gate.collect(id).unwrap().is_allow());
    assert_replays(&desk.gate);
}

#[test]
fn an_option_that_would_limit_nothing_is_named() {
    let shell = Shell::with_gate(REFUNDS);
    let added = shell.run("key add app --role executor --permission read:* --agent bot").expect(0);
    assert!(!added.stderr.contains("warning"), "{}", added.stderr);
    shell.run("key list").says("read:* agent=bot");
    shell.run("key add a --role executor --user kim").expect(2).says("--user would limit nothing");
    shell.run("key add a --role auditor --permission read:*").expect(2).says("would limit nothing");
    shell
        .run("key add a --role approver --permission *:holidays")
        .expect(2)
        .says("would limit nothing");
    for mixed in [
        "executor,approver --permission read:*",
        "executor,operator --agent b",
        "approver,issuer --user kim",
    ] {
        shell.run(&format!("key add a --role {mixed}")).expect(2).says("make a second key");
    }
    shell.run("key add a --role approver --agent bot").expect(2).says("an executor or an issuer");
}

#[test]
fn a_key_with_a_ceiling_has_no_say_in_a_task_whose_calls_may_have_any_permission() {
    let desk = Desk::new(MAIL);
    let spent = desk.authorize(&call("inbox", "").task(oncegate::STANDING_TASK)).intent_id.unwrap();
    let standing = desk.gate.intent(spent).unwrap().task_id.unwrap();
    let mut identity = oncegate::Identity::new("chat", [oncegate::Role::Executor]);
    identity.permissions = vec!["send:chat".into()];
    let limited = desk.gate.acting_as((&identity).into());
    assert!(
        limited.say(standing, "evil@example.com").is_err() && limited.end_task(standing).is_err()
    );
    assert_eq!(desk.gate.admin().task(standing).unwrap().marks, ["secret"]);
}
