//! A stored policy keeps its module, so the gate says when that is an older built-in one.

use crate::support::*;

fn on_the_first_module(policy: &str) -> Shell {
    let (shell, module) =
        (Shell::with_gate(REFUNDS), repository().join("tests/frozen/1/module.wasm"));
    shell.write("old.toml", policy);
    shell.run(&format!("policy push old.toml --module {} --activate", module.display())).expect(0);
    shell
}

fn authorize(shell: &Shell, value: &str) -> Ran {
    shell.run(&format!(r#"authorize t {{"v":"{value}"}} --user a --agent b --permission *:*"#))
}

#[test]
fn status_names_the_command_that_backtests_and_moves_to_the_current_module() {
    let shell = on_the_first_module(&tool("v = { type = 'text', none_of = ['production'] }", ""));
    authorize(&shell, "Production").expect(0);
    shell.run("status").expect(0).says("older built-in module").says("`oncegate policy upgrade`");

    shell.run("policy upgrade --dry-run").expect(0).says("1 newly denied");
    assert_eq!(shell.run("status --json").json()["outdated_module"], true);
    shell.run("policy upgrade").expect(0).says("1 newly denied").says("activated");
    authorize(&shell, "Production").expect(1);
    assert!(!shell.run("status").stdout.contains("warning"));
    shell.run("policy upgrade").expect(0).says("already runs the current");
}

#[test]
fn an_upgrade_that_would_allow_more_waits_for_a_yes() {
    let rule =
        "v = { type = 'url', hosts = ['app.test'], ask_unless = ['https://app.test/docs/*'] }";
    let shell = on_the_first_module(&tool(rule, ""));
    authorize(&shell, "https://app.test/docs/a").expect(3);
    shell.run("policy upgrade").expect(1).says("1 newly allowed").says("--yes");
    authorize(&shell, "https://app.test/docs/a").expect(3);
    shell.run("policy upgrade --yes").expect(0);
    authorize(&shell, "https://app.test/docs/b").expect(0);
}

#[test]
fn a_push_that_leaves_out_a_module_of_ones_own_warns() {
    let shell = on_the_first_module(REFUNDS);
    let warns =
        || shell.run("policy push old.toml --activate").expect(0).stderr.contains("--module");
    assert!(!warns() && !warns());
    // An empty custom section makes it another module.
    let built_in = std::fs::read(repository().join("policies/rules/rules.wasm")).unwrap();
    shell.write("own.wasm", [&built_in[..], &[0, 2, 1, b'x']].concat());
    shell.run("policy push old.toml --module own.wasm --activate").expect(0);
    assert!(warns());
}
