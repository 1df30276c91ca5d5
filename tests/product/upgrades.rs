//! A policy on the built-in module always runs this binary's own, and a module of one's own is kept.

use oncegate::{Code, Digest, Event, Gate, PolicySource};

use crate::support::*;

fn built_in() -> Vec<u8> {
    std::fs::read(repository().join("policies/rules/rules.wasm")).unwrap()
}

fn released(release: &str) -> Vec<u8> {
    std::fs::read(repository().join(format!("tests/frozen/{release}/module.wasm"))).unwrap()
}

/// `module` as `policies/rules/build` would stamp it in that release.
fn stamped(module: &[u8], release: &str) -> Vec<u8> {
    let stamp = format!("\0\x62\x11oncegate-built-in{release:16}{}", Digest::of(module));
    [module, stamp.as_bytes()].concat()
}

/// An empty custom section makes it another module.
pub(crate) fn own_module() -> Vec<u8> {
    [&built_in()[..], &[0, 2, 1, b'x']].concat()
}

fn on(module: Vec<u8>, policy: &str) -> Desk {
    Desk::with(Gate::builder().settings(settings()), &PolicySource::new(policy).module(module))
}

fn active(gate: &Gate) -> Digest {
    gate.admin().status().unwrap().policy_version
}

/// A frozen gate whose active policy its own release has been given, with this text.
fn frozen_with(release: &str, policy: &str) -> Shell {
    let shell = Shell::new();
    let frozen = repository().join("tests/frozen").join(release);
    shell
        .script(&format!("cp -r {0}/gate .oncegate && cp {0}/module.wasm .", frozen.display()))
        .expect(0);
    move_to_test_ledger(&shell.path(".oncegate"));
    shell.write("old.toml", policy);
    shell.run("policy push old.toml --module module.wasm --activate").expect(0);
    shell
}

fn authorize(shell: &Shell, tool: &str, arguments: &str) -> Ran {
    shell.run(&format!("authorize {tool} {arguments} --user a --agent b --permission *:*"))
}

#[test]
fn the_committed_module_ends_with_the_stamp_of_this_release() {
    let module = built_in();
    assert!(stamped(&module[..module.len() - 100], env!("CARGO_PKG_VERSION")) == module);
}

#[test]
fn both_frozen_gates_move_once_at_their_opening_and_refuse_what_their_policies_close() {
    for release in ["1", "2"] {
        let shell = Shell::new();
        let frozen = repository().join("tests/frozen").join(release);
        shell.script(&format!("cp -r {}/gate .oncegate", frozen.display())).expect(0);
        let policy =
            PolicySource::new(&std::fs::read_to_string(frozen.join("policy.toml")).unwrap());
        let dir = shell.path(".oncegate");
        move_to_test_ledger(&dir);
        let mut settings = oncegate::Settings::read(&dir).unwrap();
        settings.cache = embedded_settings().cache;
        let open = || Gate::builder().settings(settings.clone()).open(&dir);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert_eq!(active(&open().unwrap()), policy.version()));
            }
        });
        let gate = open().unwrap();
        let status = gate.admin().status().unwrap();
        assert!(status.broken_rules.is_empty());
        let latest = gate.audit().records(status.audit_records - 5, 5).unwrap();
        let is_move = |record: &&oncegate::Record| {
            record.event == Event::PolicyActivate && record.policy_version == Some(policy.version())
        };
        assert_eq!(latest.iter().filter(is_move).count(), 1);
        assert_eq!(gate.check(&refund("51")).code, Code::OverPerCall);

        let closed = tool("v = { type = 'path', base = '/p', none_of = ['secrets/'] }", "");
        let shell = frozen_with(release, &closed);
        authorize(&shell, "t", r#"{"v":"secrets/key"}"#).expect(1).says("VALUE_NOT_ALLOWED");
        authorize(&shell, "t", r#"{"v":"notes"}"#).expect(0);
        shell.run("status").says(env!("CARGO_PKG_VERSION"));
        // This goes past the move, to the policy that was there before.
        let back = shell.run("policy rollback --json").text("policy_version");
        assert_eq!(back, policy.version().to_string());
    }
}

#[test]
fn a_stored_rule_that_no_longer_loads_makes_its_tool_ask_and_status_names_the_line() {
    let fields = "v = { type = 'token', optional = true, one_of = ['a'] }";
    let policy = tool(fields, "[tools.other]\naction = 'read'\nresource = 'r'\nrisk = 'low'\n");
    let shell = frozen_with("1", &policy);
    shell.run("status").expect(0).says("line 5 of old.toml no longer loads");
    authorize(&shell, "t", "{}").expect(3);
    authorize(&shell, "t", r#"{"v":"b"}"#).expect(1);
    authorize(&shell, "other", "{}").expect(0);
    shell.run("check t {} --user a --agent b --permission *:* --explain").says("line");
    shell.run("audit replay").expect(0);
    shell.run("policy upgrade --dry-run").expect(0).says("line 5");

    shell.run("policy push old.toml").expect(2).says("if_absent");
    shell.write("mended.toml", policy.replace("optional = true, ", ""));
    shell.run("policy push mended.toml --activate").expect(0);
    assert!(!shell.run("status").stdout.contains("warning"));
    authorize(&shell, "t", r#"{"v":"a"}"#).expect(0);
}

#[test]
fn a_modules_own_reason_counts_beside_a_fields_and_no_grant_covers_it() {
    let fields = "a = { type = 'token', ask_unless = ['known'] }, \
        v = { type = 'token', optional = true, one_of = ['a'] }";
    let shell = frozen_with("2", &tool(fields, "grant = { same = ['a'], for = '1h', calls = 5 }"));
    let ask = || authorize(&shell, "t", r#"{"a":"strange"} --json"#);
    let asked = ask().expect(3).says("`a` is not one of the values").says("no longer loads");
    shell.run(&format!("approve {} --as bob --grant", asked.text("intent_id"))).expect(0);
    ask().expect(0);
    ask().expect(3);
}

#[test]
fn an_earlier_stamp_is_moved_and_a_changed_module_is_the_users_own() {
    let current = PolicySource::new(REFUNDS).version();
    let earlier = stamped(&released("2"), "0.1.5");
    assert_eq!(active(&on(earlier.clone(), REFUNDS).gate), current);
    let changed = [&released("2")[..], &[0, 2, 1, b'x'], &earlier[earlier.len() - 100..]].concat();
    let desk = on(changed, REFUNDS);
    assert_ne!(active(&desk.reopen(settings())), current);
    assert_replays(&desk.gate);
}

#[test]
fn sqlite_an_older_binary_neither_runs_nor_replaces_a_later_module() {
    let later = stamped(&built_in(), "99.0.0");
    let source = PolicySource::new(REFUNDS).module(later.clone());
    let desk = Desk::new(REFUNDS);
    let refused = desk.gate.admin().push_policy(&source).err().unwrap();
    assert_contains(&refused.to_string(), "newer Oncegate");

    // The ledger as that release would leave it.
    let current = PolicySource::new(REFUNDS).version();
    let ledger = rusqlite::Connection::open(desk.dir.path().join("ledger.sqlite")).unwrap();
    let get = |key: &[u8]| -> Vec<u8> {
        ledger.query_row("SELECT value FROM state WHERE key = ?", [key], |row| row.get(0)).unwrap()
    };
    let put = |key: &[u8], value: &[u8]| {
        ledger.execute("REPLACE INTO state VALUES (?, ?)", [key, value]).unwrap();
    };
    let swap = |mut bytes: Vec<u8>, old: Digest, new: Digest| {
        let at = bytes.windows(32).position(|window| window == old.0).unwrap();
        bytes[at..at + 32].copy_from_slice(&new.0);
        bytes
    };
    let key = |space: &[u8], id: Digest| [space, &id.0].concat();
    let entry = swap(get(&key(b"p", current)), current, source.version());
    put(&key(b"p", source.version()), &swap(entry, Digest::of(built_in()), Digest::of(&later)));
    put(&key(b"m", Digest::of(&later)), &later);
    put(b"h", &swap(get(b"h"), current, source.version()));

    for gate in [desk.gate.clone(), desk.reopen(settings())] {
        let decision = gate.check(&call("read_order", r#"{"order_id":"7"}"#));
        assert_contains(&decision.message, "newer Oncegate");
        assert!(!decision.is_allow() && gate.admin().activate_policy(current).is_err());
        assert_eq!(active(&gate), source.version());
    }
}

#[test]
fn a_publishers_signature_stays_good_on_the_current_module() {
    let shell = Shell::new();
    let pack = repository().join("tests/frozen/1/policy.pack");
    let text = std::fs::read_to_string(&pack).unwrap();
    let settings = format!("[policy]\npublishers = ['{}']", text.lines().nth(3).unwrap());
    std::fs::create_dir(shell.path(".oncegate")).unwrap();
    shell.write(".oncegate/oncegate.toml", settings);
    let version =
        shell.run(&format!("init --policy {} --json", pack.display())).text("policy_version");
    assert_ne!(version, text.lines().nth(1).unwrap());
    authorize(&shell, "read_order", r#"{"order_id":"7"}"#).expect(0);
    shell.write("loose.toml", unattended_refunds());
    shell.run("policy push loose.toml").expect(2).says("policy.publishers");
}

#[test]
fn a_push_keeps_a_module_of_ones_own_until_it_is_told_to_drop_it() {
    let shell = Shell::with_gate(REFUNDS);
    shell.write("own.wasm", own_module());
    shell.write("next.toml", unattended_refunds());
    shell.run("policy push policy.toml --module own.wasm --activate").expect(0);
    let version = |line: &str| shell.run(&format!("policy {line} --json")).text("policy_version");
    let next = PolicySource::new(&unattended_refunds());
    let kept = next.clone().module(own_module()).version().to_string();
    assert_eq!(version("backtest next.toml"), kept);
    assert_eq!(version("push next.toml --activate"), kept);

    shell.run("policy keygen security").expect(0);
    shell.run("policy pack next.toml").expect(0);
    shell.run("policy push policy.pack").expect(2).says("--built-in");
    assert_eq!(version("push next.toml --activate --built-in"), next.version().to_string());
}

#[test]
fn a_watched_file_keeps_a_module_of_ones_own() {
    let desk = on(own_module(), REFUNDS);
    for policy in [unattended_refunds(), REFUNDS.into()] {
        let watched = PolicySource::new(&policy);
        assert!(desk.gate.admin().follow_watched_policy(&watched).unwrap());
        assert_eq!(active(&desk.gate), watched.module(own_module()).version());
    }
}
