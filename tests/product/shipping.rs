//! Backtests, shadows, signed packs and guarded activation.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use oncegate::{Call, Decision, Gate, PolicySource};

use crate::support::*;

const FIXTURES: &str = include_str!("../../policies/refunds/policy.test.toml");
const READ: &str = r#"authorize read_order {"order_id":"7"} --user u --agent a --permission *:*"#;

#[test]
fn a_prediction_equals_what_the_activated_candidate_then_answers() {
    let unattended = unattended_refunds();
    let asking = "max_per_call = \"60.00 CNY\", ask_above = \"40.00 CNY\"";
    let candidate = (unattended.replace("100.00 CNY", "70.00 CNY"))
        .replace("max_per_call = \"50.00 CNY\"", asking)
        .replace("order_id = \"token\" }", "order_id = { type = 'token', none_of = ['3'] } }");
    let day = |desk: &Desk| -> Vec<(Call, Decision)> {
        let calls = (0..60).map(|n| match n % 5 {
            0 => call("read_order", &format!(r#"{{"order_id":"{}"}}"#, n % 4)),
            _ => by(&format!("user {}", n % 7), refund(&(1 + n * 37 % 61).to_string())),
        });
        calls.map(|call| (call.clone(), desk.authorize(&call))).collect()
    };
    let desk = Desk::new(&unattended);
    let (before, length) = (day(&desk), desk.audit().len());

    let mut backtest = desk.gate.audit().backtest(&PolicySource::new(&candidate), None).unwrap();
    let mut predicted = Vec::new();
    while let Some(changes) = backtest.advance().unwrap() {
        predicted.extend(changes.into_iter().map(|c| (c.examples[0].seq - 4, c.was, c.would_be)));
    }
    assert_eq!((desk.audit().len(), desk.gate.admin().policies().unwrap().len()), (length, 1));

    desk.swap(&candidate);
    desk.clock.advance(86_400);
    let both = (0..).zip(before.into_iter().zip(day(&desk)));
    let changed = both.filter(|(_, (was, is))| was.1.verdict != is.1.verdict);
    let actual: Vec<_> = changed.map(|(index, (was, is))| (index, was.1.code, is.1.code)).collect();
    assert_eq!(predicted, actual);
    let totals = backtest.prediction();
    assert!(totals.newly_allowed > 0 && totals.newly_denied > 0 && totals.newly_pending > 0);
}

#[test]
fn a_backtest_has_an_exit_status_for_ci_and_says_what_it_could_not_judge() {
    let shell = Shell::with_gate(REFUNDS);
    shell.run(READ).expect(0);
    shell.run(&READ.replace("order_id", "order")).expect(1);
    shell.run("policy backtest policy.toml").expect(0).says("not judged: 1 whose arguments");
    shell.write("next.toml", REFUNDS.replace("\"low\"", "\"high\""));
    let report = shell.run("policy backtest next.toml").expect(1);
    report.says("newly needing a person: 1 of read_order, from OK to HUMAN_APPROVAL_REQUIRED");
    shell.write("next.toml", unattended_refunds());
    shell.run("policy backtest next.toml").expect(0).says("tools changed  create_refund");
}

#[test]
fn a_shadow_follows_the_log_and_changes_no_answer() {
    let shell = Shell::with_gate(REFUNDS);
    shell.write("next.toml", REFUNDS.replace("read_order", "read_other"));
    let mut shadow = shell.command("policy shadow next.toml --since 1h");
    let mut shadow = shadow.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(shadow.stdout.take().unwrap()).lines().map(Result::unwrap);
    for _ in 0..2 {
        shell.run(READ).expect(0);
        let change = lines.find(|line| !line.starts_with(' ')).unwrap();
        assert_eq!(change, "newly denied: 1 of read_order, from OK to TOOL_NOT_ALLOWED");
    }
    shell.script(&format!("kill -INT {}", shadow.id())).expect(0);
    assert_contains(&lines.last().unwrap(), "2 newly denied");
    assert_eq!(shadow.wait().unwrap().code(), Some(1));
}

#[test]
fn an_activation_can_name_what_it_replaces_and_says_what_appears_and_vanishes() {
    let shell = Shell::with_gate(REFUNDS);
    let first = shell.run("status --json").text("policy_version");
    shell.write("next.toml", OFFICE);
    let next = shell.run("policy push next.toml --json").text("policy_version");
    let activate = format!("policy activate {next} --replaces {first:.12}");
    let swapped = shell.run(&activate).expect(0);
    swapped.says("create_refund, read_order").says("budgets removed  refunds");
    shell.run(&activate).expect(2).says("nothing was activated");
    shell.run("audit list").says(&format!("policy {next:.12}"));
}

/// A folder with `policy.pack`, whose publisher the gate there trusts alone.
fn trusting_gate() -> Shell {
    let shell = Shell::new();
    shell.write("policy.toml", REFUNDS);
    shell.write("policy.test.toml", FIXTURES);
    let key = shell.run("policy keygen security --json").text("public_key");
    shell.run("policy pack policy.toml").expect(0).says("with 1 fixture file");
    std::fs::create_dir(shell.path(".oncegate")).unwrap();
    shell.write(".oncegate/oncegate.toml", format!("[policy]\npublishers = ['{key}']"));
    shell.run("init").expect(2).says("policy.publishers");
    shell.run("init --policy policy.pack").expect(0);
    shell
}

#[test]
fn a_gate_that_lists_publishers_loads_nothing_else_by_any_route() {
    let shell = trusting_gate();
    shell.write("loose.toml", unattended_refunds());
    shell.run("policy keygen security -o other.key").expect(0);
    shell.run("policy pack policy.toml --publisher-key other.key -o other.pack").expect(0);
    for file in ["loose.toml", "policy.toml", "other.pack"] {
        shell.run(&format!("policy push {file} --activate")).expect(2).says("policy.publishers");
    }
    let token_key = "policy pack policy.toml --publisher-key .oncegate/keys/signing.key";
    shell.run(token_key).expect(2).says("not a publisher's key");

    // A process with laxer settings cannot slip one in through the ledger.
    let lax = Gate::builder().settings(embedded_settings()).open(shell.path(".oncegate")).unwrap();
    let loose = lax.admin().push_policy(&PolicySource::new(&unattended_refunds())).unwrap().version;
    shell.run(&format!("policy activate {loose}")).expect(2).says("policy.publishers");
    lax.admin().activate_policy(loose).unwrap();
    shell.run(READ).expect(1).says("POLICY_FAULT");
    shell.run("status").says("the active policy does not load");
    shell.run("policy rollback").expect(0);
    shell.run(READ).expect(0);
}

#[test]
fn a_damaged_pack_is_refused_with_the_reason_and_the_active_policy_stays() {
    let shell = trusting_gate();
    let pack = std::fs::read_to_string(shell.path("policy.pack")).unwrap();
    let version = shell.run("status --json").text("policy_version");
    for (damaged, cause) in [
        (pack.split_at(pack.len() / 2).0.into(), "cut short"),
        (pack.split_at(40).0.into(), "cut short"),
        (pack.replace("100.00 CNY", "900.00 CNY"), "altered"),
        (pack.replace(&version, &"0".repeat(64)), "signature is wrong"),
        (pack.replace("oncegate pack 1", "oncegate pack 2"), "this is `oncegate pack 2`"),
    ] {
        shell.write("damaged.pack", damaged);
        shell.run("policy push damaged.pack --activate").expect(2).says(cause);
    }
    assert_eq!(shell.run("policy list --json").json().as_array().unwrap().len(), 1);
}

#[test]
fn a_packs_fixtures_must_pass_where_it_is_made_and_where_it_is_pushed() {
    let shell = trusting_gate();
    let mut push = shell.command("policy push policy.pack --activate");
    let pushed = Ran::from(push.env("ONCEGATE_LIMITS_ARGUMENTS_BYTES", "20").output().unwrap());
    pushed.expect(2).says("the scenario `A. An approved refund runs");
    shell.write("policy.toml", REFUNDS.replace("100.00 CNY", "900.00 CNY"));
    shell.run("policy pack policy.toml -o next.pack").expect(2).says("policy.test.toml:");
    assert!(!shell.path("next.pack").exists());
}
