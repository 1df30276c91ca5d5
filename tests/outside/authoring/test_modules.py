"""Policy modules that are built from source: in Rust, in Python and in JavaScript."""

import subprocess

import pytest

from support.gate import ROOT, TARGET

# The Rust example is built as users build it.
QUICKLY = ["--", "--config=profile.policy.opt-level=1", "--config=profile.policy.lto=false"]


@pytest.mark.parametrize("language", ["python", "javascript", "javascript-guard"])
def test_an_example_in_another_language_passes_its_fixtures(gate, language):
    example, module = ROOT / "policies" / language, gate.folder / "policy.wasm"
    subprocess.run([example / "build", module], check=True)
    assert gate.json("policy", "test", example, "--module", module)["passed"] == 2
    wrong = gate.write("wrong.json", "{}")
    checked = gate.run("policy", "check", wrong, "--module", module, status=1)
    assert "expected JSON" in checked.stdout


def test_the_rust_example_passes_its_fixtures(gate):
    example, module = ROOT / "policies/office-hours", gate.folder / "policy.wasm"
    gate.run("policy", "build", example, "--output", module, "--", "--locked")
    assert gate.json("policy", "test", example, "--module", module)["passed"] == 4


def test_a_new_crate_builds_passes_and_reports_a_panic_outside_this_repository(gate):
    gate.env["CARGO_TARGET_DIR"] = str(TARGET / "tmp/new-policy")
    gate.run("policy", "new", "My Rules")
    crate = gate.folder / "My Rules"
    source = crate / "src/lib.rs"
    asking = 'terms.ask("the customer is not in a trusted tier")'
    panic = 'assert!(request.call.user != "boom", "no {} today", terms.summary)'
    faulting = f"{{ {panic}; {asking} }}"
    source.write_text(source.read_text().replace(asking, faulting))
    subprocess.run(["cargo", "test", "--quiet"], cwd=crate, env=gate.env, check=True)
    gate.run("policy", "build", crate, *QUICKLY)
    assert gate.json("policy", "test", crate)["passed"] == 3

    fixtures = crate / "policy.test.toml"
    fixtures.write_text(fixtures.read_text().replace('"propose",', '"propose", user = "boom",'))
    assert (
        "no Refund 18.00 EUR on order 7 today" in gate.run("policy", "test", crate, status=1).stdout
    )


def test_a_new_guard_judges_other_layers_and_one_that_faults_refuses_the_call(gate):
    gate.env["CARGO_TARGET_DIR"] = str(TARGET / "tmp/new-policy")
    gate.run("policy", "new", "--guard", "words")
    crate = gate.folder / "words"
    source = crate / "src/lib.rs"
    lowering = "let arguments = call.arguments.to_lowercase();"
    faulting = f'{lowering} assert!(!arguments.contains("boom"));'
    source.write_text(source.read_text().replace(lowering, faulting))
    gate.run("policy", "build", crate, *QUICKLY)
    assert gate.json("policy", "test", crate)["passed"] == 1

    gate.init((crate / "team.toml").read_text())
    push = ["policy", "push", crate / "words.txt", "--layer", "security", "--activate"]
    gate.run(*push, "--module", crate / "policy.wasm")
    gate.run(*push)
    caller = ["--user", "u", "--agent", "a", "--permission", "*:*"]
    for text, status, code in [
        ("boom", 1, "POLICY_FAULT"),
        ("unreleased", 3, "HUMAN_APPROVAL_REQUIRED"),
    ]:
        answer = gate.json("authorize", "post", f'{{"text":"{text}"}}', *caller, status=status)
        assert (answer["code"], answer["layer"]) == (code, "security")
    gate.run("audit", "replay")


def test_build_names_the_tool_or_the_target_that_is_missing(gate):
    gate.run("policy", "new", "rules")
    gate.env["PATH"] = str(gate.folder)
    assert "`rustc` is not installed" in gate.run("policy", "build", "rules", status=2).stderr
    gate.write("rustc", "#!/bin/sh\necho /no/such/target").chmod(0o755)
    assert "rustup target add wasm32" in gate.run("policy", "build", "rules", status=2).stderr
