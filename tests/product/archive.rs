//! The log across ledger and archive, searching it, and backups.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use oncegate::audit::{self, Erasure, Search, Trust};
use oncegate::{Call, Code, Gate};

use crate::support::*;

fn read(user: &str, order: usize) -> Call {
    by(user, call("read_order", &format!(r#"{{"order_id":"Order-{order}"}}"#)))
}

fn archive(desk: &Desk) -> u64 {
    desk.clock.advance(1);
    let place = desk.dir.path().join("old/log");
    desk.gate.audit().archive(desk.gate.now(), place.to_str()).unwrap().records
}

fn segments(desk: &Desk) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(
        desk.dir.path().join("old/log").read_dir().unwrap().map(|file| file.unwrap().path()),
    );
    files.sort();
    files
}

fn archived_text(desk: &Desk) -> String {
    let unpacked = segments(desk)
        .into_iter()
        .map(|file| zstd::decode_all(std::fs::File::open(file).unwrap()).unwrap());
    String::from_utf8(unpacked.flatten().collect()).unwrap()
}

#[test]
fn proofs_replay_and_erasure_work_across_ledger_and_archive() {
    let desk = Desk::new(&unattended_refunds());
    let old = desk.authorize(&refund("50")).intent_id.unwrap();
    desk.authorize(&read("zebedee", 1));
    let kept = desk.gate.audit().checkpoint().unwrap();
    let whole = serde_json::json!(desk.audit());
    assert_eq!(archive(&desk), kept.size);
    assert_eq!(serde_json::json!(desk.audit()), whole);
    desk.authorize(&refund("50"));
    archive(&desk);
    assert_eq!(desk.authorize(&refund("1")).code, Code::OverDailyCap);
    desk.authorize(&read("zebedee", 2));

    assert_contains(&archived_text(&desk), "zebedee");
    assert_eq!(desk.gate.audit().erase(&Erasure::User("Zebedee".into())).unwrap().erased, 2);
    assert!(
        !archived_text(&desk).contains("zebedee") && !outlives_erasure(desk.dir.path(), "zebedee")
    );
    assert_eq!(segments(&desk).len(), 2);

    let (gate, mut trust) = (desk.reopen(settings()), Trust::new(&kept.public_key).unwrap());
    assert_replays(&gate);
    trust.checkpoints.push(kept.checkpoint);
    assert!(audit::verify(&gate, &trust).unwrap().ok);
    assert_eq!(
        audit::receipt(&gate, old).unwrap().verify(&trust).unwrap()[0].reason_code,
        Some(Code::Ok)
    );

    let file = &segments(&desk)[1];
    let fault = || audit::verify(&desk.reopen(settings()), &trust).unwrap().fault.unwrap().message;
    std::fs::write(file, "other").unwrap();
    assert_contains(&fault(), file.file_name().unwrap().to_str().unwrap());
    std::fs::remove_file(file).unwrap();
    assert_contains(&fault(), "is missing");
}

#[test]
fn an_archive_moves_only_with_its_files() {
    let desk = Desk::new(REFUNDS);
    archive(&desk);
    let (old, new) = (desk.dir.path().join("old/log"), desk.dir.path().join("new"));
    let point = || desk.reopen(settings()).audit().archive(desk.gate.now(), new.to_str());
    assert_contains(&point().unwrap_err().to_string(), "copy its files");
    std::fs::rename(old, &new).unwrap();
    point().unwrap();
    assert_replays(&desk.reopen(settings()));
}

#[test]
fn erasures_beside_archive_runs_leave_no_name_and_lose_no_record() {
    let desk = Desk::new(REFUNDS);
    archive(&desk);
    std::thread::scope(|scope| {
        // Fewer runs than an erasure has tries, so that it cannot lose them all.
        scope.spawn(|| {
            for _ in 0..12 {
                archive(&desk);
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        // A name of its own, since another test searches the files of a server that they share.
        for user in (0..5).map(|round| format!("ignatius{round}")) {
            (0..40).for_each(|order| drop(desk.authorize(&read(&user, order))));
            assert_eq!(desk.gate.audit().erase(&Erasure::User(user)).unwrap().erased, 40);
        }
    });
    assert!(!archived_text(&desk).contains("ignatius"));
    assert_replays(&desk.gate);
}

#[test]
fn a_search_finds_the_same_with_the_index_and_in_the_archive() {
    let desk = Desk::new(REFUNDS);
    let task = desk.begin("");
    let rare = desk.authorize(&read("alice", 0).task(task)).intent_id;
    desk.approved(&refund("1"));
    // A record's place in the log does not say its time.
    let start = desk.gate.now();
    let at = |seconds| Some(start.plus_seconds(seconds));
    desk.clock.advance(3600);
    desk.authorize(&read("kim", 1));
    desk.clock.advance(-3600);
    // Refusals are the quickest records to make, and these fill a chapter of the index.
    std::thread::scope(|scope| {
        for user in ["a", "b", "c", "d", "e", "f", "g", "h"] {
            let desk = &desk;
            scope.spawn(move || {
                (0..520).for_each(|_| drop(desk.authorize(&by(user, call("other", "{}")))))
            });
        }
    });
    desk.clock.advance(7200);
    desk.authorize(&read("Alice", 7));
    let find = |set: &dyn Fn(&mut Search), is_backward: bool| {
        let (mut search, mut found) = (Search::default(), Vec::new());
        set(&mut search);
        search.before = is_backward.then_some(u64::MAX);
        loop {
            let page = desk.gate.audit().search_audit(&search).unwrap();
            found.extend(page.items.iter().map(|record| record.seq));
            let Some(next) = page.next else { return found };
            *(if is_backward { &mut search.before } else { &mut search.after }) = Some(next);
        }
    };
    let searches: [&dyn Fn(&mut Search); 9] = [
        &|search| search.intent = rare,
        &|search| search.task = Some(task),
        &|search| search.user = Some("ALICE".into()),
        &|search| search.user = Some("c".into()),
        &|search| search.approver = Some("Bob".into()),
        &|search| search.text = Some("order-7".into()),
        &|search| (search.since, search.until) = (at(3600), at(7201)),
        &|search| (search.since, search.until) = (at(3601), at(7201)),
        &|search| search.until = at(0),
    ];
    let all = || searches.map(|set| [find(set, false), find(set, true)]);
    let scanned = all();
    assert_eq!(scanned.each_ref().map(|[found, _]| found.len()), [1, 2, 5, 520, 1, 1, 2, 1, 0]);
    assert!(desk.gate.audit().index_audit().unwrap());
    assert_eq!(all(), scanned);
    desk.clock.advance(1);
    archive(&desk);
    assert_eq!(all(), scanned);
}

#[test]
fn a_backup_of_a_busy_gate_is_of_one_moment() {
    let desk = Desk::new(&unattended_refunds().replace("100.00 CNY", "100000.00 CNY"));
    archive(&desk);
    (0..100).for_each(|_| drop(desk.authorize(&refund("1"))));
    let (folder, is_over) = (desk.dir.path().join("backup"), AtomicBool::new(false));
    let length = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                desk.authorize(&refund("1"));
            }
        });
        let backup = desk.gate.admin().back_up(&folder);
        is_over.store(true, Ordering::Relaxed);
        backup.unwrap().records
    });
    let restored = Gate::builder()
        .settings(embedded_settings())
        .clock(desk.clock.clone())
        .open(&folder)
        .unwrap();
    let mut search = Search::default();
    (search.code, search.limit) = (Some(Code::Ok), 1000.try_into().ok());
    let ran = restored.audit().search_audit(&search).unwrap().items.len();
    assert_eq!(restored.admin().status().unwrap().audit_records, length);
    assert_eq!(restored.admin().balances(None, 1).unwrap()[0].spent, ran.into());
    assert_replays(&restored);

    // And back into a store of the first kind.
    let url = settings().ledger.url.reveal().replace("ledger.sqlite", "again.sqlite");
    Gate::copy_ledger("sqlite:ledger.sqlite", &url, &folder).unwrap();
    let mut own = settings();
    own.ledger.url = url.into();
    let again = Gate::builder().settings(own).clock(desk.clock.clone()).open(&folder).unwrap();
    assert_eq!(again.authorize(&refund("1")).decision().code, Code::ReadOnly);
    again.thaw().unwrap();
    assert_eq!(again.authorize(&refund("1")).decision().code, Code::Ok);
    assert_replays(&again);
}
