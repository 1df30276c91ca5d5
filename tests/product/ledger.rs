//! The store: pruning, its format, and what happens when it fails.

use oncegate::{Code, Error, Gate, Outcome};
use rusqlite::Connection;

use crate::support::*;

#[test]
fn sqlite_pruning_revives_no_token_and_forgets_no_spending() {
    let desk = Desk::new(&REFUNDS.replace("\"day\"", "'lifetime'"));
    let [spent, unused] = [0; 2].map(|_| desk.token(&refund("18")));
    let id = desk
        .gate
        .redeem(&redemption(&spent, &refund("18")).attempt("a"))
        .permit()
        .unwrap()
        .intent_id();
    desk.pending(&refund("1"));
    let rows = || {
        let ledger = Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap();
        ledger.query_row("SELECT count(*) FROM state", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let before = rows();

    desk.clock.advance(9 * 86_400);
    desk.gate.thaw().unwrap();
    assert!(matches!(desk.gate.settle(id, Outcome::Failed), Err(Error::UnknownIntent(_))));
    assert_eq!(before - rows(), 9, "three intents, their hour, an attempt and four index entries");

    desk.clock.advance(-9 * 86_400);
    assert_eq!(
        [spent, unused].map(|token| desk.redeem(&token, &refund("18")).code),
        [Code::Expired, Code::Expired]
    );
    assert_eq!(left(&desk.gate.check(&refund("1"))), "82.00 CNY");
}

#[test]
fn pruning_spares_a_request_that_still_waits() {
    let mut settings = settings();
    settings.lifetimes.retention_seconds = 0;
    let desk = Desk::with(Gate::builder().settings(settings), &oncegate::PolicySource::example());
    let id = desk.pending(&refund("1"));
    desk.clock.advance(86_399);
    desk.gate.thaw().unwrap();
    assert_eq!(desk.pending(&refund("1")), id);
}

#[test]
fn sqlite_a_newer_format_or_another_secret_is_refused_by_name() {
    let shell = Shell::with_gate(REFUNDS);
    shell.write(".oncegate/keys/secret.key", "ab".repeat(32));
    shell.run("status").expect(2).says("`secret.key` is not the one");
    Connection::open(shell.path(".oncegate/ledger.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 7)
        .unwrap();
    shell.run("status").expect(2).says("format version 7");
}

#[test]
fn sqlite_a_locked_ledger_answers_unavailable_and_spends_nothing() {
    let desk = Desk::new(REFUNDS);
    let mut hasty = settings();
    hasty.ledger.lock_timeout_ms = 20;
    let token = desk.token(&refund("18"));
    let other = Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let gate = desk.reopen(hasty);
    let code = || gate.redeem(&redemption(&token, &refund("18"))).decision().code.clone();
    assert_eq!([code(), gate.issue(&refund("1")).code], [Code::Unavailable, Code::Unavailable]);
    other.execute_batch("ROLLBACK").unwrap();
    assert_eq!(code(), Code::Ok);
}

#[test]
fn sqlite_a_full_disk_answers_unavailable_and_spends_nothing() {
    let shell = Shell::with_gate(&unattended_refunds());
    let authorize = format!(
        "oncegate authorize create_refund '{}' --user a --agent b --permission '*:*' --json",
        refund("18").arguments
    );
    shell.write("large.json", refund("18").arguments.replace("0018", &"1".repeat(1_000_000)));
    let large = authorize.replace(&refund("18").arguments, "@large.json");
    // These stop the ledger from opening, the sandbox from starting, and a commit half way.
    for kibibytes in [1, 40, 900] {
        let ran = shell.script(&format!("trap '' XFSZ; ulimit -f {kibibytes}; {large}")).expect(1);
        assert_eq!(ran.text("code"), "UNAVAILABLE");
    }
    assert_eq!(shell.script(&authorize).expect(0).text("message"), "82.00 CNY left today");
}
