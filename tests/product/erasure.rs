//! Erasure leaves nothing of the person, and takes nothing of anyone else's. Each test has names of
//! its own, since a database server's files hold all tests' ledgers.

use oncegate::audit::Erasure;
use oncegate::{Actor, Approver, Call, Code, Gate, Identity, Role};

use crate::support::*;

fn erase(gate: &Gate, name: &str) -> u64 {
    gate.audit().erase(&Erasure::User(name.into())).unwrap().erased
}

fn order(user: &str, order_id: &str) -> Call {
    by(user, call("create_refund", &refund("1").arguments.replace("0018", order_id)))
}

fn owners(desk: &Desk) -> Vec<Option<String>> {
    let mut owners: Vec<_> =
        desk.gate.admin().balances(None, 9).unwrap().into_iter().map(|b| b.owner).collect();
    owners.sort();
    owners
}

#[track_caller]
fn assert_gone(desk: &Desk, texts: &[&str]) {
    let log = serde_json::to_string(&desk.audit()).unwrap();
    for text in texts {
        assert!(!log.contains(text) && !outlives_erasure(desk.dir.path(), text), "{text}");
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_person_is_erased_however_their_name_was_written() {
    let desk = Desk::new(&unattended_refunds());
    let spellings = ["D\u{e1}ve-Quist", "DA\u{301}VE-QUIST ", "d\u{e1}ve-quist"];
    let mut keys = Vec::new();
    for name in spellings {
        desk.authorize(&order(name, "quist-order").target("quist-laptop"));
        let mut agent = Identity::new("bot", [Role::Agent]);
        agent.user = Some(name.into());
        for identity in [agent, Identity::new(name, [Role::Operator])] {
            keys.push(desk.gate.admin().add_key(&identity, None).unwrap().key);
        }
        desk.gate.admin().invite(&Identity::new(name, [Role::Approver])).unwrap();
    }
    assert!(outlives_erasure(desk.dir.path(), "ve-Quist"));

    // They erase themselves.
    erase(&desk.gate.acting_as(Actor::operator(spellings[0])), spellings[2]);
    assert!(keys.iter().all(|key| desk.gate.admin().authenticate(key).unwrap().is_none()));
    assert!(desk.gate.admin().people().unwrap().is_empty());
    assert_gone(&desk, &["ve-Quist", "VE-QUIST", "ve-quist", "quist-order", "quist-laptop"]);
}

#[test]
fn an_erased_users_tokens_are_refused_without_her_name() {
    let mut settings = settings();
    settings.audit.raw_arguments = true;
    let desk = Desk::with(Gate::builder().settings(settings), &oncegate::PolicySource::example());
    let call = order("erin-vale", "vale-order");
    let [live, spent] = [0; 2].map(|_| desk.token(&call));
    desk.redeem(&spent, &call);
    erase(&desk.gate, "erin-vale");

    assert_eq!([&live, &spent].map(|t| desk.redeem(t, &call).code), [Code::Revoked, Code::Replay]);
    for _ in ["expired", "pruned"] {
        desk.clock.advance(5 * 86_400);
        desk.gate.thaw().unwrap();
        assert_eq!(desk.redeem(&live, &call).code, Code::Expired);
    }
    assert_gone(&desk, &["erin-vale", "vale-order"]);
}

#[test]
fn text_that_an_agent_chose_is_shown_until_it_is_erased() {
    let desk = Desk::new(REFUNDS);
    let undeclared = by("finn", call("mail-finn-at-home", "{}"));
    desk.authorize(&undeclared);
    desk.authorize(&undeclared.clone().ttl(0));
    desk.redeem(&desk.token(&by("finn", refund("1"))), &undeclared);
    let named =
        desk.audit().into_iter().filter(|record| record.tool == Some(undeclared.tool.clone()));
    assert_eq!(named.count(), 3);
    erase(&desk.gate, "finn");
    assert_gone(&desk, &["mail-finn-at-home"]);
}

#[test]
fn erasing_an_approver_leaves_other_peoples_names_for_their_own_erasure() {
    let shared = "[budgets.all]\nlimit = '900 CNY'\nper = 'everyone'\nwindow = 'day'\n\
        [budgets.order]\nlimit = '9 CNY'\nper = { field = 'order_id' }\nwindow = 'day'";
    let desk =
        Desk::new(&(REFUNDS.replace(r#"["refunds"]"#, "['refunds', 'all', 'order']") + shared));
    let calls = ["lund-order", "unspent", "rejected"].map(|id| order("greta-lund", id));
    let ids = calls.each_ref().map(|call| desk.pending(call));
    let approver = Approver::new("Hugo-Brandt");
    desk.gate.approve(ids[0], &approver).unwrap();
    desk.gate.approve(ids[1], &approver).unwrap();
    desk.gate.reject(ids[2], &approver, "brandt-says-no").unwrap();
    assert_eq!(desk.authorize(&calls[0]).code, Code::Ok);
    let before = owners(&desk);

    erase(&desk.gate, "hugo-brandt");
    assert_gone(&desk, &["Hugo-Brandt", "brandt-says-no"]);
    assert_eq!(owners(&desk), before);
    assert_eq!(desk.gate.intent(ids[0]).unwrap().user, "greta-lund");
    assert_eq!(desk.authorize(&calls[1]).code, Code::HumanApprovalRequired);
    assert_eq!(desk.authorize(&calls[2]).code, Code::Rejected);

    erase(&desk.gate, "greta-lund");
    assert_gone(&desk, &["greta-lund", "lund-order"]);
    assert_eq!(owners(&desk), [None, None, Some("everyone".into())]);
}

#[test]
fn erasing_nothing_says_so() {
    let shell = Shell::with_gate(REFUNDS);
    shell.run("audit erase --user nobody").expect(0).says("warning: nothing was erased");
    shell.run("audit erase --before 2020-01-01").expect(0).says("warning: nothing was erased");
}

#[test]
fn a_name_in_a_reason_is_erased_and_one_in_anothers_call_is_pointed_out() {
    let desk = Desk::new(REFUNDS);
    let agent = oncegate::FreezeScope::Agent("rogue".into());
    desk.gate.freeze_scope(&agent, Some("Ida-Moss's laptop was stolen")).unwrap();
    let id = desk.pending(&refund("1"));
    desk.gate.reject(id, &Approver::new("bob"), "ask ida-moss first").unwrap();
    desk.gate
        .freeze_scope(&oncegate::FreezeScope::User("eve".into()), Some("frida-mossberg"))
        .unwrap();
    desk.pending(&order("alice", "IDA-MOSS"));

    let erased = desk.gate.audit().erase(&Erasure::User("ida-moss".into())).unwrap();
    assert_eq!(erased.still_mentioned_in.len(), 1);
    let reasons = desk.gate.freezes().unwrap().into_iter().map(|freeze| freeze.reason);
    assert_eq!(Vec::from_iter(reasons), [None, Some("frida-mossberg".into())]);
    assert_gone(&desk, &["Ida-Moss", "ask ida-moss"]);
}

/// Makes the file large, and leaves `text` in its free pages and between its rows, as the first
/// release did. The gate never reads the key space `~`.
fn leave_in_free_space(file: &rusqlite::Connection, text: &str) {
    file.execute_batch(&format!(
        "PRAGMA secure_delete = OFF;
        WITH RECURSIVE n(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 900)
        INSERT INTO state SELECT CAST('~' || n AS BLOB), CASE
            WHEN n % 3 = 0 THEN zeroblob(60000)
            WHEN n % 3 = 1 THEN CAST('a small row of {text}' AS BLOB)
            ELSE CAST(hex(zeroblob(4000)) || '{text}' AS BLOB) END FROM n;
        DELETE FROM state WHERE key > x'7e' AND length(value) < 60000"
    ))
    .unwrap();
}

#[test]
fn sqlite_a_large_file_is_cleared_while_another_process_decides() {
    let desk = Desk::new(&unattended_refunds().replace("100.00 CNY", "100000.00 CNY"));
    desk.authorize(&order("kaja-nyberg", "1"));
    let file = rusqlite::Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap();
    let count = |sql: &str| file.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    // As an erasure that was killed would leave it.
    file.execute_batch("CREATE TABLE scrub_0_old_audit AS SELECT * FROM audit").unwrap();
    file.execute_batch("CREATE VIEW recent AS SELECT seq FROM audit").unwrap();
    leave_in_free_space(&file, "kaja-nyberg");
    let failed = desk.gate.audit().erase(&Erasure::User("kaja-nyberg".into())).unwrap_err();
    assert_contains(&failed.to_string(), "--rewrite-files");
    file.execute_batch("DROP VIEW recent; DELETE FROM state WHERE key > x'7e'").unwrap();
    leave_in_free_space(&file, "kaja-nyberg");
    assert!(outlives_erasure(desk.dir.path(), "kaja-nyberg"));

    let other = desk.reopen(settings());
    let mut allowed = 0;
    std::thread::scope(|scope| {
        let erasing = scope.spawn(|| erase(&desk.gate, "kaja-nyberg"));
        while !erasing.is_finished() {
            assert_eq!(other.authorize(&refund("1")).decision().code, Code::Ok);
            allowed += 1;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    });
    assert_gone(&desk, &["kaja-nyberg"]);
    let balances = desk.gate.admin().balances(None, 9).unwrap();
    let spent = balances.iter().find(|balance| balance.owner.is_some()).unwrap().spent;
    assert_eq!(spent, allowed.into());
    assert_eq!(count("SELECT count(*) FROM state WHERE key > x'7e'"), 300);
    assert_eq!(count("SELECT count(*) FROM sqlite_schema WHERE sql NOT NULL"), 2);
}
