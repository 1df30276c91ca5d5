//! Where two features meet, each of which is right by itself.

use aws_lc_rs::hmac;
use oncegate::audit::{self, Erasure, Prediction, Trust};
use oncegate::{
    Approver, Call, Caller, Code, Consent, FreezeScope, Gate, IntentId, Outcome, PolicySource,
    Record, Revocation, STANDING_TASK, Time, Verdict,
};

use crate::proofs::store;
use crate::support::*;

const READ: &str = "[tools.t]\naction = 'read'\nresource = 'r'\nrisk = 'low'\nfields.v = 'token'";

fn spent_on_approval(desk: &Desk, call: &Call) -> IntentId {
    let id = desk.approved(call);
    assert_eq!(desk.authorize(call).code, Code::Ok);
    id
}

fn reject(desk: &Desk, id: IntentId) {
    desk.gate.reject(id, &Approver::new("bob"), "").unwrap();
}

#[track_caller]
pub(crate) fn assert_backtests_alike(
    gate: &Gate,
    policy: &PolicySource,
    since: Option<Time>,
) -> Prediction {
    let mut backtest = gate.audit().backtest(policy, since).unwrap();
    while backtest.advance().unwrap().is_some() {}
    let found = backtest.prediction();
    assert_eq!(
        [found.newly_allowed, found.newly_denied, found.newly_pending, found.without_token],
        [0; 4],
        "{found:#?}"
    );
    found
}

fn differences(gate: &Gate) -> String {
    let trust = Trust::new(&gate.audit().checkpoint_key().unwrap()).unwrap();
    format!("{:?}", audit::replay(gate, &trust, gate.settings()).unwrap().differences)
}

#[test]
fn a_raise_lifts_only_the_budget() {
    let money = "{ type = 'money', currency = 'EUR', max_per_call = '50 EUR', ask_above = '20 EUR', budgets = ['b'] }";
    let budget = "[budgets.b]\nlimit = '10 EUR'\nper = 'everyone'\nwindow = 'day'";
    let desk = Desk::new(&tool(&format!("v = {{ type = 'list', items = {money} }}"), budget));
    desk.gate.admin().raise_budget("b", &oncegate::BudgetOwner::Everyone, "200", 60, None).unwrap();
    let answers = ["50,50,50", "15,15", "5,10"]
        .map(|list| desk.authorize(&call("t", &format!(r#"{{"v":[{list}]}}"#))).code);
    assert_eq!(answers, [Code::OverPerCall, Code::HumanApprovalRequired, Code::Ok]);
    assert_replays(&desk.gate);
}

#[test]
fn no_grant_covers_a_reason_that_comes_after_a_thousand_others() {
    let listed = "{ type = 'token', ask_unless = ['known'] }";
    let fields =
        format!("a = {{ type = 'list', max_items = 2000, items = {listed} }}, z = {listed}");
    let desk = Desk::new(&tool(&fields, "grant = { same = ['a'], for = '1h', calls = 5 }"));
    for count in [2, 1100] {
        let list = Vec::from_iter((0..count).map(|number| format!("x{number}")));
        let with = |z| call("t", &format!(r#"{{"a":{list:?},"z":"{z}"}}"#));
        desk.granted(&with("known"));
        let asked = desk.authorize(&with("strange"));
        assert_eq!(asked.code, Code::HumanApprovalRequired);
        assert_contains(&asks(&asked), if count == 2 { "value z" } else { "module" });
    }
}

#[test]
fn a_rejection_outweighs_the_approval_of_an_unsent_call_in_either_order_and_under_any_id() {
    let desk = Desk::new(PAY);
    for (amount, (is_rejected_first, has_ids)) in
        (1..).zip([(true, false), (false, false), (true, true), (false, true)])
    {
        let [first, again] = ["1", "2"].map(|id| match has_ids {
            true => pay("kim", amount).call_id(id),
            false => pay("kim", amount),
        });
        let spent = spent_on_approval(&desk, &first);
        let request = desk.pending(&again);
        if is_rejected_first {
            reject(&desk, request);
        }
        desk.gate.settle_unsent(spent).unwrap();
        if !is_rejected_first {
            reject(&desk, request);
        }
        assert_eq!(desk.authorize(&again).code, Code::Rejected);
        assert_eq!(desk.authorize(&first).verdict, Verdict::Deny);
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_brake_while_a_call_is_spent_keeps_its_approval_from_coming_back() {
    let desk = Desk::new(PAY);
    let brakes = [
        Revocation::User("alice".into()),
        Revocation::User("Alice".into()),
        Revocation::Agent("bot".into()),
        Revocation::All,
    ];
    for (amount, brake) in (1..).zip(brakes) {
        let spent = spent_on_approval(&desk, &pay("kim", amount));
        desk.gate.revoke(&brake).unwrap();
        desk.begin("");
        desk.gate.settle_unsent(spent).unwrap();
        assert_eq!(desk.would(&pay("kim", amount)), "risk", "{brake:?}");
    }
    let spent = spent_on_approval(&desk, &pay("lee", 1));
    desk.gate.revoke(&Revocation::User("carol".into())).unwrap();
    desk.gate.settle_unsent(spent).unwrap();
    assert_eq!(desk.authorize(&pay("lee", 1)).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn revoking_a_call_that_has_run_ends_its_grant() {
    let desk = Desk::new(PAY);
    let id = desk.granted(&pay("kim", 5));
    assert_eq!(desk.authorize(&pay("kim", 5)).code, Code::Ok);
    assert!(desk.gate.withdraw(id).is_err());
    assert_eq!(desk.would(&pay("kim", 4)), "APPROVED_BY_GRANT");

    assert_eq!(desk.gate.revoke(&Revocation::Intent(id)).unwrap(), [id]);
    desk.gate.settle_unsent(id).unwrap();
    assert_eq!([4, 5].map(|amount| desk.would(&pay("kim", amount))), ["risk", "risk"]);
    assert_contains(
        &desk.gate.revoke(&Revocation::Intent(id)).unwrap_err().to_string(),
        "nothing to revoke",
    );
    assert_replays(&desk.gate);
}

#[test]
fn a_freeze_voids_the_token_of_a_read_that_a_swap_makes_a_write() {
    let desk = Desk::new(READ);
    let (read, write) = (call("t", r#"{"v":"a"}"#), READ.replace("read", "write"));
    for scope in
        [FreezeScope::All, FreezeScope::User("alice".into()), FreezeScope::Tool("t".into())]
    {
        let [before, unharmed] = [(); 2].map(|()| desk.token(&read));
        desk.swap(&write);
        assert_eq!(desk.redeem(&unharmed, &read).code, Code::Ok);
        desk.gate.freeze_scope(&scope, None).unwrap();
        desk.swap(READ);
        let [during, still_reads] = [(); 2].map(|()| desk.token(&read));
        desk.gate.thaw_scope(&scope, None).unwrap();
        assert_eq!(desk.redeem(&still_reads, &read).code, Code::Ok);
        desk.swap(&write);
        assert_eq!(
            [before, during].map(|token| desk.redeem(&token, &read).code),
            [Code::Revoked, Code::Revoked]
        );
        desk.swap(READ);
    }
    assert_replays(&desk.gate);
}

#[test]
fn the_same_goes_for_an_approval_whether_it_is_collected_or_authorized() {
    let asking = READ.replace("low", "high");
    let desk = Desk::new(&asking);
    let [collected, authorized] = ["a", "b"].map(|v| call("t", &format!(r#"{{"v":"{v}"}}"#)));
    let id = desk.approved(&collected);
    desk.approved(&authorized);
    desk.swap(&asking.replace("read", "write"));
    desk.gate.freeze().and(desk.gate.thaw()).unwrap();
    let token = desk.gate.collect(id).unwrap().token.unwrap();
    assert_eq!(desk.redeem(&token, &collected).code, Code::Revoked);
    assert_eq!(asks(&desk.authorize(&authorized)), "risk");
    assert_replays(&desk.gate);
}

#[test]
fn a_frozen_out_token_replays_after_a_swap_that_spells_its_call_anew_or_refuses_it() {
    for field in ["v = 'integer'", "v = { type = 'integer' }, w = 'token'"] {
        let desk = Desk::new(&tool("v = 'text'", ""));
        let call = call("t", r#"{"v":"7"}"#);
        let token = desk.token(&call);
        desk.gate.freeze().unwrap();
        desk.swap(&tool(field, ""));
        assert_eq!(desk.redeem(&token, &call).code, Code::ReadOnly);
        desk.gate.thaw().unwrap();
        assert_eq!(desk.redeem(&token, &call).code, Code::Revoked);
        assert_replays(&desk.gate);
    }
}

#[test]
fn a_backtest_of_the_active_policy_changes_nothing_after_repeats_or_an_erasure() {
    let desk = Desk::new(PAY);
    desk.granted(&pay("kim", 5));
    let waits = pay("lee", 1).call_id("2");
    for _ in 0..2 {
        desk.authorize(&pay("kim", 4).call_id("1"));
        desk.authorize(&waits);
        desk.gate.issue(&waits);
    }
    // A comment makes it another version, of which nothing is taken for granted.
    let candidates = [PolicySource::new(PAY), PolicySource::new(&format!("{PAY}# same"))];
    for candidate in &candidates {
        assert_eq!(assert_backtests_alike(&desk.gate, candidate, None).unknown, 0);
    }
    desk.gate.audit().erase(&Erasure::User("bob".into())).unwrap();
    for candidate in &candidates {
        assert_eq!(assert_backtests_alike(&desk.gate, candidate, None).unknown, 1);
    }
}

#[test]
fn freezing_a_thousand_other_agents_ends_no_grant_and_status_counts_them() {
    let desk = Desk::new(PAY);
    desk.granted(&pay("kim", 5));
    let request = desk.pending(&pay("lee", 5));
    for number in 0..1001 {
        desk.gate.freeze_scope(&FreezeScope::Agent(format!("other-{number}")), None).unwrap();
    }
    desk.gate.approve_with(request, &Approver::new("bob"), &granting(None, None)).unwrap();
    assert_eq!(["kim", "lee"].map(|to| desk.would(&pay(to, 4))), ["APPROVED_BY_GRANT"; 2]);
    Shell::new()
        .run(&format!("--dir {} status", desk.dir.path().display()))
        .says("1001 freezes are on");
}

#[test]
fn a_corrected_call_that_was_never_sent_keeps_its_approval_and_is_charged_in_full() {
    let desk = Desk::new(REFUNDS);
    let id = spent_on_approval(&desk, &refund("18"));
    for amount in ["10", "5"] {
        desk.gate.admin().correct_charge(id, None, amount, None).unwrap();
    }
    desk.gate.settle_unsent(id).unwrap();
    let again = desk.authorize(&refund("18"));
    assert_eq!((left(&again).as_str(), again.code), ("82.00 CNY", Code::Ok));
    assert_replays(&desk.gate);
}

#[test]
fn a_budget_is_one_for_every_letter_case_of_its_owner() {
    for per in ["'user'", "'agent'", "{ field = 'to' }", "{ attribute = 'team' }"] {
        let budget =
            format!("budgets = ['b']\n[budgets.b]\nlimit = 2\nper = {per}\nwindow = 'day'");
        let desk = Desk::new(&tool("to = 'email'", &budget));
        let codes = ["dave", "Dave", "DAVE"].map(|name| {
            let caller = Caller::new(name, name).permissions(["*:*"]).attribute("team", name);
            desk.authorize(&Call::new(&caller, "t", format!(r#"{{"to":"{name}@example.com"}}"#)))
                .code
        });
        assert_eq!(codes, [Code::Ok, Code::Ok, Code::OverDailyCap], "{per}");
        assert_replays(&desk.gate);
    }
}

#[test]
fn sqlite_what_an_earlier_release_charged_to_another_spelling_still_counts() {
    let shell = Shell::new();
    let frozen = repository().join("tests/frozen/1");
    assert!(
        shell.program("cp").arg("-r").arg(frozen.join("gate")).arg(".").status().unwrap().success()
    );
    let secret = std::fs::read_to_string(shell.path("gate/keys/secret.key")).unwrap();
    let secret =
        hmac::Key::new(hmac::HMAC_SHA256, &secret.trim().parse::<oncegate::Digest>().unwrap().0);
    let counter = |user: &str| {
        let owner = hmac::sign(&secret, format!("user\0{user}").as_bytes());
        [b"b\0\x07refunds", &owner.as_ref()[..16], b"CNY"].concat()
    };
    // Each gets a copy of the counter on which alice has spent 18.
    let ledger = rusqlite::Connection::open(shell.path("gate/ledger.sqlite")).unwrap();
    for user in ["kim.lee", "Kim.Lee", "KIM.LEE", "kIm.lee"] {
        let copy = "INSERT INTO state SELECT ?, value FROM state WHERE key = ?";
        assert_eq!(ledger.execute(copy, [counter(user), counter("alice")]).unwrap(), 1);
    }
    let notes: serde_json::Value =
        serde_json::from_slice(&std::fs::read(frozen.join("notes.json")).unwrap()).unwrap();
    let clock = oncegate::ManualClock::new(notes["time"].as_str().unwrap().parse().unwrap());
    let gate = Gate::builder()
        .settings(embedded_settings())
        .clock(clock)
        .open(shell.path("gate"))
        .unwrap();
    let lefts = ["kim.lee", "kIm.lee"].map(|user| left(&gate.check(&by(user, refund("1")))));
    assert_eq!(lefts, ["46.00 CNY", "28.00 CNY"]);
}

#[test]
fn a_call_with_no_target_asks_where_its_tool_lists_targets_and_no_grant_covers_that() {
    let desk = Desk::new(&PAY.replace("grant =", "targets = ['staging']\ngrant ="));
    desk.granted(&pay("kim", 5));
    assert_contains(&desk.gate.check(&pay("kim", 4)).message, "names no target");
    desk.swap(&tool("", "targets = ['staging']"));
    assert_eq!(desk.authorize(&call("t", "")).code, Code::HumanApprovalRequired);
    assert_eq!(desk.authorize(&call("t", "").target("staging")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn a_call_id_outlives_pruning_and_an_attempt_its_standing_task() {
    let desk = Desk::new(&format!("{PAY}{}", tool("", "")));
    let (ran, refused) = (call("t", "").call_id("1"), pay("kim", 1).call_id("2").task("session:a"));
    let tried = call("t", "").task(STANDING_TASK).attempt("a");
    let permit = desk.gate.authorize(&tried.clone().target("shop")).permit().unwrap();
    desk.gate.end_task(desk.gate.intent(permit.intent_id()).unwrap().task_id.unwrap()).unwrap();
    let again = desk.gate.authorize(&tried.target("shop")).permit().unwrap();
    assert_eq!(
        (again.intent_id(), again.tool(), again.target()),
        (permit.intent_id(), "t", Some("shop"))
    );

    let id = desk.authorize(&ran).intent_id.unwrap();
    desk.gate.settle(id, Outcome::Done).unwrap();
    reject(&desk, desk.pending(&refused));
    desk.clock.advance(30 * 86_400);
    desk.authorize(&call("t", ""));
    assert!(desk.gate.intent(id).is_err());
    let repeat = desk.gate.authorize(&ran).permit().unwrap_err();
    assert_eq!((repeat.code, repeat.outcome), (Code::Replay, Some(Outcome::Done)));
    assert_eq!(desk.authorize(&refused).code, Code::Rejected);
    assert_replays(&desk.gate);
}

/// Adds an allow like `honest`, for the intent `id`.
fn forge(desk: &Desk, honest: &Record, id: IntentId) {
    let mut forged = honest.clone();
    (forged.seq, forged.intent_id) =
        (desk.gate.admin().status().unwrap().audit_records + 1, Some(id));
    store(desk, forged);
}

#[test]
fn sqlite_replay_holds_to_other_freezes_after_an_erased_thaw() {
    let desk = Desk::new(&tool("", ""));
    desk.authorize(&call("t", ""));
    let honest = desk.audit().pop().unwrap();
    for user in ["alice", "carol"] {
        desk.gate.freeze_scope(&FreezeScope::User(user.into()), None).unwrap();
    }
    let operator = desk.gate.acting_as(oncegate::Actor::operator("olga"));
    operator.thaw_scope(&FreezeScope::User("carol".into()), None).unwrap();
    assert_eq!(desk.authorize(&by("carol", call("t", ""))).code, Code::Ok);
    desk.gate.audit().erase(&Erasure::User("olga".into())).unwrap();
    assert_eq!(differences(&desk.gate), "[]");

    forge(&desk, &honest, IntentId::new(honest.ts, [7; 12]));
    assert_contains(&differences(&desk.gate), "the answer is READ_ONLY");
}

#[test]
fn sqlite_replay_catches_an_unseen_overrun_under_a_module_of_the_first_contract() {
    // An empty custom section makes it a module of one's own, which the gate leaves alone.
    let first = std::fs::read(repository().join("tests/frozen/1/module.wasm")).unwrap();
    let policy = PolicySource::new(&REFUNDS.replace("window =", "overrun = 'ask'\nwindow ="))
        .module([&first[..], &[0, 2, 1, b'x']].concat());
    let desk = Desk::with(Gate::builder().settings(settings()), &policy);
    let ids = ["one", "two", "six"].map(|user| {
        let call = Call::new(
            &Caller::new("alice", user).permissions(["*:*"]),
            "create_refund",
            refund("40").arguments,
        );
        let id = desk.pending(&call);
        desk.gate.approve_with(id, &Approver::new("bob"), &Consent::default()).unwrap();
        (id, call)
    });
    assert!(ids[..2].iter().all(|(_, call)| desk.authorize(call).is_allow()));
    assert_eq!(differences(&desk.gate), "[]");

    let mut third = desk.audit().pop().unwrap();
    third.personal.actor = Some("six".into());
    forge(&desk, &third, ids[2].0);
    assert_contains(&differences(&desk.gate), "the answer is HUMAN_APPROVAL_REQUIRED");
}
