//! The audit log shows tampering, catches a forged allow, and can be checked offline.

use std::path::Path;

use oncegate::audit::{self, Entry, Erasure, Export, Trust};
use oncegate::{Approver, Code, Digest, Event, Gate, Outcome, Record, Verdict};

use crate::support::*;

const LOGIN: &str = "[tools.login]\naction = 'write'\nresource = 'r'\nrisk = 'low'\n\
    fields = { password = { type = 'text', secret = true } }";

/// A log with most kinds of record in it.
fn busy_desk() -> Desk {
    let desk = Desk::new(&format!("{REFUNDS}{LOGIN}"));
    let id = desk.approved(&refund("18"));
    let token = desk.gate.collect(id).unwrap().token.unwrap();
    for amount in ["400", "18", "18"] {
        desk.redeem(&token, &refund(amount));
    }
    desk.gate.settle(id, Outcome::Done).unwrap();
    desk.gate.reject(desk.pending(&refund("19")), &Approver::new("bob"), "no").unwrap();
    desk.authorize(&call("login", r#"{"password":"hunter22"}"#));
    desk.authorize(&refund("\"a lot\""));
    desk.swap(&unattended_refunds());
    for amount in ["45", "45"] {
        desk.authorize(&by("carol", refund(amount)));
    }
    assert_eq!(desk.authorize(&by("carol", refund("45"))).code, Code::OverDailyCap);
    desk
}

fn trust(gate: &Gate) -> Trust {
    Trust::new(&gate.audit().checkpoint_key().unwrap()).unwrap()
}

fn sql(desk: &Desk) -> rusqlite::Connection {
    rusqlite::Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap()
}

pub(crate) fn store(desk: &Desk, record: Record) {
    let Entry { seq, record, personal, hash } = Entry::new(record).unwrap();
    let row = rusqlite::params![seq.cast_signed(), record, personal, hash.0];
    sql(desk).execute("INSERT OR REPLACE INTO audit VALUES (?, ?, ?, ?)", row).unwrap();
}

#[track_caller]
fn assert_fault(desk: &Desk, trust: &Trust, seq: u64, cause: &str) {
    let fault = audit::verify(&desk.gate, trust).unwrap().fault.unwrap();
    assert_contains(&fault.message, cause);
    assert_eq!(fault.seq, seq);
}

#[test]
fn an_honest_log_verifies_and_replays_with_what_cannot_run_counted_apart() {
    let desk = busy_desk();
    let size = desk.gate.audit().checkpoint().unwrap().size;
    let replayed = audit::replay(&desk.gate, &trust(&desk.gate), desk.gate.settings()).unwrap();
    assert!(replayed.ok, "{replayed:#?}");
    assert_eq!((replayed.verified.records, replayed.verified.signed), (size, size));
    let skipped = replayed.skipped;
    assert_eq!([skipped.secrets, skipped.not_canonical, skipped.not_by_policy], [1, 1, 1]);
    assert_eq!(replayed.replayed, 7);
}

#[test]
fn a_checkpoint_signs_the_rfc_6962_root() {
    fn root(leaves: &[Digest]) -> Digest {
        let [_, _, ..] = leaves else { return leaves[0] };
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        Digest::of([&[1], &root(left).0[..], &root(right).0].concat())
    }
    use audit::Source;
    use base64::Engine;
    let desk = Desk::new(REFUNDS);
    for _ in 0..14 {
        let leaf = |e: &Entry| Digest::of(format!("\0{}\n{}", e.record, Digest::of(&e.personal)));
        let leaves: Vec<_> = desk.gate.entries(0).unwrap().iter().map(leaf).collect();
        let root = base64::prelude::BASE64_STANDARD.encode(root(&leaves).0);
        let signed = desk.gate.audit().checkpoint().unwrap().checkpoint;
        assert_contains(&signed, &format!("\n{}\n{root}\n\n\u{2014} urn:oncegate:", leaves.len()));
        desk.gate.thaw().unwrap();
    }
}

#[test]
fn sqlite_a_changed_removed_inserted_or_moved_record_is_named() {
    let swap = "UPDATE audit SET seq = -seq WHERE seq IN (7, 8); UPDATE audit SET seq = 15 + seq WHERE seq < 0";
    let insert = "UPDATE audit SET seq = -seq - 1 WHERE seq >= 7; UPDATE audit SET seq = abs(seq);
        INSERT INTO audit SELECT 7, record, personal, hash FROM audit WHERE seq = 5";
    for (edit, cause) in [
        ("UPDATE audit SET record = replace(record, 'deny', 'allow') WHERE seq >= 7", "changed"),
        ("UPDATE audit SET personal = replace(personal, '400', '18') WHERE seq = 7", "changed"),
        ("DELETE FROM audit WHERE seq = 7", "removed"),
        (insert, "inserted"),
        (swap, "moved"),
    ] {
        let desk = busy_desk();
        sql(&desk).execute_batch(edit).unwrap();
        assert_fault(&desk, &trust(&desk.gate), 7, cause);
        assert_contains(&desk.gate.audit().checkpoint().unwrap_err().to_string(), "record 7");
    }
}

#[test]
fn sqlite_a_checkpoint_kept_elsewhere_shows_truncation_and_a_rewritten_history() {
    let desk = busy_desk();
    let mut kept = trust(&desk.gate);
    kept.checkpoints.push(desk.gate.audit().checkpoint().unwrap().checkpoint);
    let mut records = desk.audit();
    let checkpoints = "DELETE FROM state WHERE substr(key, 1, 1) IN (x'6e', x'65')";
    sql(&desk).execute_batch(&format!("DELETE FROM audit WHERE seq > 9; {checkpoints}")).unwrap();
    assert!(audit::verify(&desk.gate, &trust(&desk.gate)).unwrap().ok);
    assert_fault(&desk, &kept, 10, "cut short");

    records[4].personal.actor = Some("mallory".into());
    records.into_iter().for_each(|record| store(&desk, record));
    desk.gate.audit().checkpoint().unwrap();
    assert!(audit::verify(&desk.gate, &trust(&desk.gate)).unwrap().ok);
    assert_fault(&desk, &kept, 1, "rewritten");
    assert_fault(&desk, &trust(&Desk::new(REFUNDS).gate), 1, "not signed by this key");
}

#[test]
fn sqlite_a_forged_allow_with_valid_hashes_is_caught_by_replay() {
    type Forge = fn(&[Record]) -> Record;
    fn allowed(records: &[Record], code: Code) -> Record {
        records.iter().rfind(|record| record.reason_code == Some(code.clone())).unwrap().clone()
    }
    let forgeries: [(Forge, &str); 4] = [
        (|records| allowed(records, Code::OverDailyCap), "its charges are not the module's"),
        (
            |records| {
                let mut record = allowed(records, Code::OverDailyCap);
                record.charges = allowed(records, Code::Ok).charges;
                record
            },
            "the answer is OVER_DAILY_CAP",
        ),
        (|records| records[7].clone(), "its policy was not the active one"),
        (
            |records| {
                let mut record = records[7].clone();
                record.policy_version = records.last().unwrap().policy_version;
                record
            },
            "already been spent",
        ),
    ];
    for (forge, cause) in forgeries {
        let desk = busy_desk();
        let records = desk.audit();
        let mut forged = forge(&records);
        (forged.decision, forged.reason_code) = (Some(Verdict::Allow), Some(Code::Ok));
        forged.seq = records.len() as u64 + 1;
        store(&desk, forged);
        desk.gate.audit().checkpoint().unwrap();
        let replayed = audit::replay(&desk.gate, &trust(&desk.gate), &settings()).unwrap();
        assert!(replayed.verified.ok && !replayed.ok);
        assert_contains(&replayed.differences[0].message, cause);
    }
}

#[test]
fn sqlite_an_allow_that_names_an_approver_who_never_answered_is_caught() {
    let desk = Desk::new(REFUNDS);
    desk.approved(&refund("18"));
    desk.authorize(&refund("18"));
    let (other, mut forged) = (desk.pending(&by("alice", refund("18"))), desk.audit()[5].clone());
    assert_eq!((forged.event, forged.personal.approvers.len()), (Event::Authorize, 1));
    (forged.seq, forged.intent_id) = (8, Some(other));
    store(&desk, forged);
    let replayed = audit::replay(&desk.gate, &trust(&desk.gate), &settings()).unwrap();
    assert_contains(&replayed.differences[0].message, "the answer is HUMAN_APPROVAL_REQUIRED");
}

#[test]
fn an_export_and_a_receipt_are_checked_offline_and_refused_once_altered() {
    let (desk, auditor) = (busy_desk(), Shell::new());
    let key = desk.gate.audit().checkpoint().unwrap().public_key;
    audit::export(&desk.gate, &auditor.path("export")).unwrap();
    let id = desk.audit()[3].intent_id.unwrap();
    drop(desk);
    auditor.write("key", key);
    auditor.run("audit replay export --public-key key").expect(0).says("ran 7 decisions again");
    auditor.run("audit verify export").expect(2).says("--public-key");
    let story = format!("audit receipt {id} export --public-key key");
    auditor.run(&story).expect(0).says("by bob").says("18.00 CNY on refunds").says("done");
    let receipt = auditor.run(&format!("{story} --json")).stdout;
    for (text, status) in [(receipt.clone(), 0), (receipt.replace("bob", "eve"), 2)] {
        auditor.write("receipt.json", text);
        auditor.run("audit receipt receipt.json --public-key key").expect(status);
    }

    for (edit, status, cause) in [
        ("sed -i '$d' log.jsonl", 1, "cut short"),
        ("truncate -s -9 log.jsonl", 1, "has been changed"),
        ("sed -i 's/carol/eve/' log.jsonl", 1, "has been changed"),
        ("sed -i 's/50.00/500.00/' policies/*.toml", 2, "has been altered"),
        ("truncate -s 99 export.json", 2, "damaged"),
        ("sed -i 's/\"format\": 1/\"format\": 2/' export.json", 2, "format version 2"),
    ] {
        auditor.script(&format!("rm -rf copy; cp -r export copy; cd copy; {edit}")).expect(0);
        auditor.run("audit verify copy --public-key key").expect(status).says(cause);
    }
    assert!(Export::open(Path::new("no such folder")).is_err());
}

#[test]
fn erasing_takes_the_person_out_and_keeps_the_proof_and_the_budget() {
    let desk = busy_desk();
    let private = |amount| {
        let call = by("erasable-person", refund(amount));
        oncegate::Call::new(
            &call.caller,
            &call.tool,
            call.arguments.replace("0018", "private-order"),
        )
    };
    desk.authorize(&private("45"));
    let token = desk.token(&private("1"));
    let mut kept = trust(&desk.gate);
    kept.checkpoints.push(desk.gate.audit().checkpoint().unwrap().checkpoint);

    assert_eq!(
        desk.gate.audit().erase(&Erasure::User("erasable-person".into())).unwrap().erased,
        2
    );
    assert_eq!(desk.audit().last().unwrap().event, Event::Erase);
    let stored = serde_json::json!([desk.audit(), desk.gate.admin().balances(None, 9).unwrap()]);
    for text in ["erasable-person", "private-order"] {
        assert!(!outlives_erasure(desk.dir.path(), text) && !stored.to_string().contains(text));
    }
    assert!(!desk.redeem(&token, &private("1")).is_allow());
    assert_eq!(left(&desk.authorize(&private("5"))), "50.00 CNY");

    desk.clock.advance(1);
    desk.gate.audit().erase(&Erasure::Before(desk.gate.now())).unwrap();
    assert_eq!(desk.authorize(&by("carol", refund("45"))).code, Code::OverDailyCap);
    let replayed = audit::replay(&desk.gate, &kept, desk.gate.settings()).unwrap();
    assert!(replayed.ok && replayed.skipped.erased > 8, "{replayed:#?}");
}

#[test]
fn sqlite_an_erasure_that_was_not_recorded_is_a_fault() {
    let desk = busy_desk();
    let mut entry = audit::Source::entries(&desk.gate, 4).unwrap().remove(0);
    entry.erase();
    sql(&desk).execute("UPDATE audit SET personal = ? WHERE seq = 5", [entry.personal]).unwrap();
    assert_fault(&desk, &trust(&desk.gate), 5, "no erasure is recorded");
}

#[test]
fn the_list_filters_and_no_csv_cell_can_become_a_formula() {
    let shell = Shell::with_gate(REFUNDS);
    for (user, tool) in [("=1+1", "read_order"), ("a;@b", "-nope"), ("ann", "read_order")] {
        let flags = format!("--user {user} --agent bot --permission *:*");
        shell.run(&format!(r#"authorize {flags} -- {tool} {{"order_id":"7"}}"#));
    }
    let count =
        |filter: &str| shell.run(&format!("audit list --json {filter}")).stdout.lines().count();
    let filters = ["--user ann", "--agent bot", "--tool read_order", "--code tool_not_allowed"];
    assert_eq!(filters.map(count), [1, 3, 2, 1]);
    assert_eq!(["--since 1h", "--until 2020-01-01"].map(count), [6, 0]);
    shell.run("audit list --csv").says(",'=1+1,").says(",a;'@b,'-nope,");
}
