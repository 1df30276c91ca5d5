//! `oncegate policy test`.

use crate::support::*;

const FIXTURES: &str = include_str!("../../policies/refunds/policy.test.toml");

fn folder(fixtures: &str) -> Shell {
    let shell = Shell::new();
    shell.write("policy.toml", REFUNDS);
    shell.write("policy.test.toml", fixtures);
    shell
}

#[test]
fn the_shipped_fixtures_pass() {
    let shell = Shell::new();
    for name in ["refunds", "office"] {
        let ran = shell
            .command("policy test")
            .arg(repository().join("policies").join(name))
            .output()
            .unwrap();
        Ran::from(ran).expect(0).says(" passed, 0 failed");
    }
}

#[test]
fn a_wrong_answer_is_shown_with_its_line_beside_the_expected_one() {
    let shell = folder(&FIXTURES.replace("82.00 CNY", "<81> CNY"));
    let ran = shell
        .run("policy test policy.test.toml --junit report.xml")
        .expect(1)
        .says("6 passed, 1 failed");
    ran.says("policy.test.toml:15: redeem create_refund")
        .says("- expected remaining.refunds: <81> CNY")
        .says("+ actual   remaining.refunds: 82.00 CNY");
    let report = std::fs::read_to_string(shell.path("report.xml")).unwrap();
    assert_contains(&report, r#"tests="7" failures="1""#);
    assert_contains(&report, "&lt;81&gt; CNY");
    shell.run("policy test --filter WORKS").expect(0).says("1 passed, 0 failed").says("peak fuel");
    shell.run("policy test --filter nothing-has-this").expect(2).says("no scenario");
}

#[test]
fn a_fixture_saved_on_windows_gives_the_same_result() {
    let windows = format!("\u{feff}{}", FIXTURES.replace('\n', "\r\n"));
    let [clean, saved] =
        [FIXTURES, &windows].map(|text| folder(text).run("policy test -v").expect(0).stdout);
    assert_eq!(clean, saved);
}

#[test]
fn a_step_that_would_check_nothing_is_an_error_with_its_line() {
    for (step, cause) in [
        ("do = 'check', tool = 't', expected = 'OK'", "unknown field `expected`"),
        ("do = 'check', tool = 't'", "needs `expect`"),
        ("do = 'check', tool = 't', expect = {}", "expects nothing"),
        ("do = 'check', tool = 't', expect = { cod = 'OK' }", "unknown field `cod`"),
        ("do = 'freeze', expect = 'OK'", "takes no `expect`"),
        ("do = 'clock', set = 2026-01-01T00:00:00", "with an offset"),
        ("do = 'redeem', intent = 'x', expect = 'OK'", "no earlier step"),
    ] {
        let shell = folder(&format!("[[scenario]]\nname = 'n'\nstep = [{{ {step} }}]"));
        shell.run("policy test").expect(2).says(cause).says("policy.test.toml:3");
    }
}

#[test]
fn steps_can_swap_settle_revoke_and_move_the_clock_and_the_untouched_are_listed() {
    let issue =
        format!("do = 'issue', tool = 'create_refund', arguments = '{}'", refund("45").arguments);
    let shell = folder(&format!(
        "[[scenario]]\nname = 'n'\nstep = [
            {{ {issue}, expect = 'APPROVED_BY_HUMAN' }},
            {{ do = 'redeem', expect = 'OK' }},
            {{ do = 'settle', outcome = 'done' }},
            {{ do = 'settle', outcome = 'failed', expect = {{ error = 'final' }} }},
            {{ do = 'swap', policy = 'tight.toml' }},
            {{ {issue}, expect = 'OVER_DAILY_CAP' }},
            {{ do = 'clock', set = 2026-01-06T00:00:00+08:00 }},
            {{ {issue}, expect = 'APPROVED_BY_HUMAN' }},
            {{ do = 'revoke', user = 'user' }},
            {{ do = 'redeem', expect = 'REVOKED' }},
        ]"
    ));
    shell.write("tight.toml", REFUNDS.replace("100.00", "50.00"));
    shell.run("policy test").expect(0).says("tools that no fixture touches: read_order");
}
