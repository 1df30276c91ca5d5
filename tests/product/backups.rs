//! Backups and restores, damaged files, and what must stay out of Git and logs.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use oncegate::audit::Erasure;
use oncegate::{Code, Gate, Identity, Role};

use crate::support::*;

const READ: &str = r#"authorize read_order {"order_id":"7"} --agent a --permission *:* --user"#;

fn open(desk: &Desk, folder: &Path) -> Gate {
    Gate::builder().settings(embedded_settings()).clock(desk.clock.clone()).open(folder).unwrap()
}

fn only_file(folder: &Path, from: &str) -> String {
    let names =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let [name] = &Vec::from_iter(names.filter(|name| !name.starts_with(from)))[..] else {
        panic!()
    };
    name.clone()
}

#[test]
fn nothing_that_was_open_in_a_backup_runs_after_its_restore() {
    let desk = Desk::new(PAY);
    let [plain, named, issued] = [pay("a", 1), pay("b", 1).call_id("call-1"), pay("c", 1)];
    let approved = desk.approved(&plain);
    desk.approved(&named);
    let token = desk.token(&issued);
    desk.granted(&pay("d", 5));
    let invitation =
        desk.gate.admin().invite(&Identity::new("kim", [Role::Approver])).unwrap().code;
    let folder = tempfile::tempdir().unwrap();
    desk.gate.admin().back_up(folder.path()).unwrap();
    assert_eq!([&plain, &named].map(|call| desk.authorize(call).code), [Code::Ok, Code::Ok]);
    assert_eq!(desk.redeem(&token, &issued).code, Code::Ok);

    let restored = open(&desk, folder.path());
    let status = restored.admin().status().unwrap();
    assert!(status.frozen);
    assert_contains(status.freezes[0].reason.as_ref().unwrap(), "restored from a backup");
    assert_eq!(restored.issue(&pay("e", 1)).code, Code::ReadOnly);
    for _ in ["frozen", "thawed"] {
        assert_eq!(restored.collect(approved).unwrap().code, Code::Revoked);
        assert_eq!(restored.redeem(&redemption(&token, &issued)).decision().code, Code::Revoked);
        assert_eq!(restored.authorize(&named).decision().code, Code::Revoked);
        restored.thaw().unwrap();
    }
    for call in [plain, pay("d", 4)] {
        assert_eq!(restored.authorize(&call).decision().code, Code::HumanApprovalRequired);
    }
    assert!(restored.admin().invited(&invitation).is_err());
    assert_replays(&restored);
}

#[test]
fn an_approval_runs_only_in_the_copy_of_a_ledger() {
    let desk = Desk::new(PAY);
    let approved = pay("a", 1);
    desk.approved(&approved);
    let from = desk.gate.settings().ledger.url.reveal();
    Gate::copy_ledger(from, "sqlite:moved.sqlite", desk.dir.path()).unwrap();

    assert_eq!(desk.authorize(&approved).code, Code::ReadOnly);
    desk.gate.thaw().unwrap();
    assert_eq!(desk.authorize(&approved).code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);

    let mut settings = embedded_settings();
    settings.ledger.url = String::from("sqlite:moved.sqlite").into();
    let moved = Gate::builder().settings(settings).clock(desk.clock.clone()).open(desk.dir.path());
    assert_eq!(moved.unwrap().authorize(&approved).decision().code, Code::Ok);
}

#[test]
fn an_erasure_in_a_gate_or_in_its_backup_leaves_the_other_whole() {
    let desk = Desk::new(&unattended_refunds());
    let place = tempfile::tempdir().unwrap();
    for user in ["ines-roy", "jon-weir"] {
        desk.authorize(&by(user, refund("1")));
    }
    desk.clock.advance(1);
    desk.gate.audit().archive(desk.gate.now(), place.path().to_str()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    desk.gate.admin().back_up(folder.path()).unwrap();

    let erased =
        open(&desk, folder.path()).audit().erase(&Erasure::User("ines-roy".into())).unwrap();
    assert_eq!(erased.erased, 1);
    assert_contains(&erased.originals[0], &only_file(place.path(), "none"));
    assert_replays(&desk.reopen(settings()));
    desk.gate.audit().erase(&Erasure::User("jon-weir".into())).unwrap();
    assert_replays(&open(&desk, folder.path()));
}

#[test]
fn an_erasure_after_a_restore_names_a_later_segment_and_leaves_it() {
    let shell = Shell::with_gate(REFUNDS);
    shell.run("audit archive --before 0s --to old").expect(0);
    shell.run("backup nightly").expect(0);
    shell.run(&format!("{READ} zoe-later")).expect(0);
    shell.run("audit archive --before 0s").expect(0);
    let later = only_file(&shell.path("old"), "000000000001-");
    shell.script("rm -r .oncegate && cp -a nightly .oncegate").expect(0);

    shell.run("audit erase --user zoe-later").expect(2).says(&later);
    std::fs::remove_file(shell.path("old").join(later)).unwrap();
    shell.run("audit erase --user zoe-later").expect(0);
    shell.run("audit verify").expect(0);
}

#[test]
fn a_backup_that_broke_off_and_a_gate_that_lost_its_ledger_are_refused() {
    let shell = Shell::with_gate(REFUNDS);
    shell.script("mkdir .oncegate/imports && echo {} > .oncegate/imports/a.json").expect(0);
    // No file can be as large as the module, so this ends in the middle of the ledger.
    assert_ne!(shell.script("ulimit -f 500; oncegate backup cut; exit $?").status, 0);
    assert!(shell.path("cut/ledger.sqlite").exists());
    for command in ["serve --listen 127.0.0.1:0", "init", "audit verify"] {
        shell.run(&format!("--dir cut {command}")).expect(2).says("incomplete");
    }

    shell.run("backup whole").expect(0);
    assert!(shell.path("whole/imports/a.json").exists());
    shell.script("rm whole/ledger.sqlite*").expect(0);
    shell.run("--dir whole serve --listen 127.0.0.1:0").expect(2).says("incomplete");
}

#[test]
fn sqlite_the_live_ledgers_variable_does_not_stand_in_for_a_backups() {
    let shell = Shell::with_gate(REFUNDS);
    shell.run("backup nightly").expect(0);
    shell.write("nightly/ledger.sqlite", "ruined");
    let live = "ONCEGATE_LEDGER_URL=sqlite:$PWD/.oncegate/ledger.sqlite oncegate";
    shell.script(&format!("{live} audit verify")).expect(0);
    shell
        .script(&format!("{live} --dir nightly audit verify"))
        .expect(2)
        .says("ONCEGATE_LEDGER_URL");
}

#[test]
fn sqlite_an_archive_inside_a_gates_directory_moves_with_it() {
    let shell = Shell::with_gate(REFUNDS);
    shell.run(&format!("{READ} kim")).expect(0);
    shell.run("audit archive --before 0s --to .oncegate/old").expect(0);
    shell.script("cp -a .oncegate copy && mv .oncegate moved").expect(0);
    shell.run("--dir copy audit erase --user kim").expect(0);
    shell.run("--dir moved audit verify").expect(0).says("0 erased");
}

#[test]
fn minutes_are_not_taken_for_months() {
    let shell = Shell::with_gate(REFUNDS);
    for age in ["6m", "6M", "1y6m"] {
        shell.run(&format!("audit erase --before {age}")).expect(2).says("ambiguous");
        shell.run(&format!("audit archive --to old --before {age}")).expect(2).says("ambiguous");
    }
    for age in ["6mo", "6min", "P6M"] {
        shell.run(&format!("audit erase --before {age}")).expect(0);
    }
}

#[test]
fn git_stages_no_private_key() {
    let shell = Shell::new();
    shell.write(".gitignore", "build");
    let steps = "git init -q && oncegate init && oncegate backup nightly && oncegate policy keygen a \
        && oncegate policy keygen b -o 'my [own].key' && mkdir used && touch used/notes \
        && oncegate init --dir used --algorithm HS256 && oncegate --dir used signing-key rotate";
    shell.script(steps).expect(0);
    let staged = shell.script("git add . && git ls-files").expect(0).stdout;
    assert_eq!(staged, ".gitignore\nused/.gitignore\nused/notes\nused/oncegate.toml\n");
}

#[test]
fn a_first_serve_into_a_log_puts_its_keys_in_a_private_file() {
    let shell = Shell::new();
    let mut serve = shell.command("serve --listen 127.0.0.1:0");
    let mut server = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut log = lines.next().unwrap();
    shell.script(&format!("kill -INT {}", server.id())).expect(0);
    log.extend(lines);
    server.wait().unwrap();
    assert!(
        log.contains("first-run.txt") && !log.contains("ogk_") && !log.contains("enrol#"),
        "{log}"
    );

    let file = shell.path(".oncegate/first-run.txt");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    let text = std::fs::read_to_string(file).unwrap();
    assert_contains(&text, "enrol#");
    let key = text.split_whitespace().find(|word| word.starts_with("ogk_")).unwrap();
    let gate = Gate::builder().settings(embedded_settings()).open(shell.path(".oncegate")).unwrap();
    assert_eq!(gate.admin().authenticate(key).unwrap().unwrap().name, "operator");
}

#[test]
fn a_damaged_compiled_module_is_compiled_again() {
    let shell = Shell::with_gate(REFUNDS);
    let read = format!("ONCEGATE_CACHE_DIR=$PWD/own oncegate {} kim", READ.replace('"', "\\\""));
    let module = oncegate::Digest::of(oncegate::PolicySource::example().component());
    shell
        .script(&format!(
            "mkdir -p own/compiled && cp $ONCEGATE_CACHE_DIR/compiled/{module}-* own/compiled"
        ))
        .expect(0);
    let files = shell.path("own/compiled").read_dir().unwrap().map(|file| file.unwrap().path());
    let compiled = Vec::from_iter(files.filter(|file| file.extension().is_none()));
    let damage = |file| {
        let mut bytes = std::fs::read(file).unwrap();
        bytes[64 << 10..1 << 20].fill(0);
        std::fs::write(file, &bytes).map(|()| bytes).unwrap()
    };
    let damaged = Vec::from_iter(compiled.iter().map(damage));
    shell.script(&read).expect(0);
    assert!(compiled.iter().zip(damaged).any(|(file, old)| std::fs::read(file).unwrap() != old));
}
