//! The command line: exit statuses, JSON, and text that stays text.

use crate::support::*;

const WHO: &str = "--user alice --agent bot --permission *:*";

#[test]
fn a_call_goes_from_proposal_to_settlement() {
    let shell = Shell::new();
    shell.run("status").expect(2).says("oncegate init");
    shell.run("init").expect(0);
    shell.run("init").expect(2).says("already is a gate");
    let call = format!("create_refund {}", refund("18").arguments);

    let id = shell.run(&format!("--json propose {call} {WHO}")).expect(3).text("intent_id");
    shell.run("pending").expect(0).says("Refund 18.00 CNY on order 0018").says("1 request waiting");
    shell.run(&format!("collect {id}")).expect(3);
    shell.run(&format!("approve {id} --as bob")).expect(0).says("approved by bob");
    shell.run(&format!("approve {id} --as bob")).expect(2).says("takes no answer");
    let token = shell.run(&format!("collect {id} --json")).expect(0).text("token");

    let redeem = format!("redeem {call} --token {token} --agent bot --json");
    let mut spent = shell.run(&redeem).expect(0).json();
    assert!(
        ["policy_version", "args_hash"]
            .iter()
            .all(|key| spent[key].take().as_str().unwrap().len() == 64)
    );
    let expected = serde_json::json!({
        "decision": "allow", "code": "OK", "message": "82.00 CNY left today", "risk": "high",
        "intent_id": id, "policy_version": null, "args_hash": null,
        "arguments": {"amount": "18.00", "currency": "CNY", "order_id": "0018"},
        "arguments_text": r#"{"amount":"18.00","currency":"CNY","order_id":"0018"}"#,
        "remaining": [{"budget": "refunds", "amount": "82.00", "unit": "CNY"}],
    });
    assert_eq!(spent, expected);
    assert_eq!(shell.run(&redeem).expect(1).text("code"), "REPLAY");
    shell.run(&format!("settle {id} failed")).expect(0);
    shell.run("budgets").expect(0).says("refunds  user alice  0.00   100.00  100.00 CNY today");

    let log = shell.run("audit list --after 3 --json").expect(0).stdout;
    let events = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].take());
    assert_eq!(
        events.collect::<Vec<_>>(),
        ["propose", "approve", "approve", "collect", "redeem", "redeem", "settle"]
    );
}

#[test]
fn rejecting_revoking_and_freezing_succeed_and_unknown_ids_are_errors() {
    let shell = Shell::with_gate(REFUNDS);
    let propose = |amount| {
        shell.run(&format!("propose create_refund {} {WHO} --json", refund(amount).arguments))
    };
    let [first, second] = ["1", "2"].map(|amount| propose(amount).text("intent_id"));
    shell.run(&format!("reject {first} --as bob --reason no")).expect(0);
    assert_eq!(
        shell.run("revoke --agent bot --json").expect(0).json()["revoked"],
        serde_json::json!([second])
    );
    assert_eq!(shell.run("freeze --json").expect(0).json()["frozen"], true);
    assert_eq!(propose("3").expect(1).text("code"), "READ_ONLY");
    shell.run("freeze --agent rogue").expect(0);
    shell.run("thaw").expect(0).says("other freezes still hold");
    assert!(!shell.run("thaw --agent rogue").expect(0).stderr.contains("warning"));
    propose("3").expect(3);
    assert_contains(
        &shell.run(&format!("collect {} --json", "0".repeat(36))).expect(2).text("error"),
        "no intent",
    );
    shell.run("collect nonsense").expect(2);
}

#[test]
fn arguments_come_from_text_a_file_or_standard_input_digit_for_digit() {
    let shell = Shell::with_gate(&tool("id = { type = 'integer', optional = true }", ""));
    let exact = r#""arguments":{"id":9007199254740993}"#;
    shell.write("call.json", "\u{feff}{\"id\": 9007199254740993}\r\n");
    shell.run(&format!("authorize t @call.json {WHO} --json")).expect(0).says(exact);
    shell
        .script(&format!("set -f; oncegate check t - {WHO} --json <call.json"))
        .expect(0)
        .says(exact);
    shell.run("audit list --json").says(exact);
    assert_eq!(
        shell.run(&format!("authorize t {WHO} --json")).expect(0).text("arguments_text"),
        "{}"
    );
    shell.run(&format!("check t @/dev/zero {WHO}")).expect(1).says("limits.arguments_bytes");
    shell.run(&format!("check t @absent.json {WHO}")).expect(2).says("absent.json");
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let shell = Shell::with_gate(&tool("x = 'text'", "summary = '{x}'").replace("'low'", "'high'"));
    let proposed = shell.run("propose t {\"x\":\"\\u001b[2J\\n\\u202e\"} --user \u{1b}[1m --agent b --permission *:*").expect(3);
    for ran in [proposed, shell.run("pending"), shell.run("audit list")] {
        assert!(!ran.says(r"\u{202e}").stdout.contains(['\u{1b}', '\u{202e}']));
    }
}

#[test]
fn settings_come_from_the_file_then_the_environment_and_an_unknown_one_is_an_error() {
    let shell = Shell::with_gate(REFUNDS);
    let issue = |name: &str, value: &str| {
        let mut command =
            shell.command(&format!("issue read_order {{\"order_id\":\"1\"}} {WHO} --ttl 200"));
        Ran::from(command.env(name, value).output().unwrap())
    };
    shell.write(".oncegate/oncegate.toml", "[lifetimes]\ntoken_seconds = 200");
    issue("ONCEGATE_SIGNING_AUDIENCE", "123").expect(0);
    issue("ONCEGATE_LIFETIMES_TOKEN_SECONDS", "199").expect(1).says("TTL_TOO_LONG");
    issue("ONCEGATE_LIFETIMES_TOKEN", "1")
        .expect(2)
        .says("ONCEGATE_LIFETIMES_TOKEN: unknown field");
    shell.write(".oncegate/oncegate.toml", "[lifetimes]\ntoken_secs = 200");
    shell.run("status").expect(2).says("oncegate.toml:2").says("token_seconds");
}

#[test]
fn the_demo_decides_live_and_leaves_nothing_behind() {
    let shell = Shell::new();
    let demo = shell.run("demo").expect(0).stdout;
    for code in [
        "OK",
        "INTENT_MISMATCH",
        "REPLAY",
        "OVER_DAILY_CAP",
        "TOOL_NOT_ALLOWED",
        "EXPIRED",
        "UNSCHEMED_FIELD",
        "PERMISSION_DENIED",
    ] {
        assert_contains(&demo, &format!(" {code}: "));
    }
    assert_eq!(std::fs::read_dir(shell.dir.path()).unwrap().count(), 0);
}

#[test]
fn a_typed_directory_overrides_a_server_in_the_environment() {
    let shell = Shell::with_gate(REFUNDS);
    let run = |line| shell.script(&format!("ONCEGATE_SERVER=http://localhost oncegate {line}"));
    run("status").expect(2).says("needs a key");
    run("--dir .oncegate status").expect(0);
    run("policy list --dir .oncegate").expect(0);
}

#[test]
fn a_mistake_on_the_line_is_named_also_in_json() {
    let shell = Shell::with_gate(REFUNDS);
    assert_contains(&shell.run("--json status --bogus").expect(2).text("error"), "--bogus");
    shell
        .run("key add a --role agent --user u --permission orders:write")
        .expect(2)
        .says("an action is");
    shell.run("--ledger sqlite:typo.sqlite status").expect(2).says("typo.sqlite");
}

#[test]
fn an_accounts_gates_share_compiled_modules_unless_others_could_write_there() {
    let shell = Shell::new();
    let init = |gate: &str| {
        let script = format!(
            "unset ONCEGATE_CACHE_DIR; XDG_CACHE_HOME=$PWD/home oncegate init --dir {gate}"
        );
        shell.script(&script).expect(0);
    };
    let compiled = |folder: &str| {
        let files = walkdir::WalkDir::new(shell.path(folder)).into_iter().map(Result::unwrap);
        files.filter(|file| file.metadata().unwrap().len() > 100_000).count()
    };
    init("a");
    init("b");
    assert_eq!(["home/oncegate", "a/cache", "b/cache"].map(compiled), [1, 0, 0]);
    assert_eq!(shell.script("stat -c %a home/oncegate").stdout, "700\n");

    shell.script("chmod 777 home").expect(0);
    init("c");
    assert_eq!(compiled("c/cache"), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_waits_for_another_that_compiles_the_same_module() {
    let shell = Shell::new();
    // The script has the turn, and puts the shared cache's code in place of compiling it.
    let script = r#"oncegate init --dir gate --preset coding-agent --root . >/dev/null
        mkdir -p own/turns own/compiled; exec 9>own/turns/$(echo $module | cut -c 1); flock 9
        ONCEGATE_CACHE_DIR=$PWD/own oncegate --dir gate policy check gate/policy.toml >/dev/null 9>&- &
        while kill -0 $! && ! ls -l /proc/$!/fd | grep -q turns/; do sleep 0.05; done
        cp $ONCEGATE_CACHE_DIR/compiled/$module-* own/compiled; ls -i own/compiled >before
        flock -u 9; wait $! && ls -i own/compiled | cmp - before"#;
    let module = oncegate::Digest::of(oncegate::PolicySource::example().component());
    shell.script(&format!("module={module}; {script}")).expect(0);
}

#[test]
fn a_damaged_cache_is_made_again() {
    let shell = Shell::new();
    let run =
        |command: &str| shell.script(&format!("ONCEGATE_CACHE_DIR=$PWD/own oncegate {command}"));
    run("init --dir gate --preset coding-agent --root .").expect(0);
    let kept = || shell.script("sha256sum own/compiled/* own/loaded/*").expect(0).stdout.clone();
    let whole = kept();
    shell.script("truncate -s 4096 own/compiled/*; sed -i s/shell/shelf/ own/loaded/*").expect(0);
    run("--dir gate policy check gate/policy.toml").expect(0);
    assert_eq!(kept(), whole);
}

#[test]
fn init_starts_from_each_recipe_and_preset_with_no_clone() {
    let shell = Shell::new();
    let policies = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policies");
    let recipes = policies.join("recipes").read_dir().unwrap();
    for name in recipes.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let script =
            format!("oncegate init --dir {name} --preset {name} && oncegate policy test {name}");
        shell.script(&script).expect(0);
    }
    let check = |gate: &str, call: &str| {
        shell.script(&format!(
            "oncegate --dir {gate} check {call} --user u --agent a --permission '*:*'"
        ))
    };
    let capped = check("two-teams", r#"gift_card '{"value": 800000}'"#);
    assert!(capped.expect(1).stdout.contains("no tool pays over"));

    shell
        .script("mkdir notes && oncegate init --dir files --preset filesystem --root notes")
        .expect(0);
    let read =
        |path| check("files", &format!(r#"read_text_file "{{\"path\": \"$(pwd -P)/{path}\"}}""#));
    read("notes/today.txt").expect(0);
    read("notes/.env").expect(1);
    read("other.txt").expect(1);
    let misplaced = shell.script("oncegate init --dir shop --preset shop --root notes");
    assert!(misplaced.expect(2).stderr.contains("leave --root out"));
}
