"""The official conformance suite passes through the proxy what it passes without it."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.gate import PASSWORD, ROOT, environment, free_port
from support.programs import listening, nginx

UPSTREAM = [sys.executable, Path(__file__).with_name("upstreams") / "conformance.py"]
PASS = ["resources", "prompts", "completions", "logging", "roots", "sampling"]
# The gate answers with plain JSON where it has nothing to stream, and the suite then skips this.
NOT_APPLICABLE = ("server-sse-multiple-streams", "server-sse-streams-functional")


def passed_checks(url, revision, folder):
    suite = ["conformance", "server", "--url", url, "--requirements", revision, "-o", folder]
    subprocess.run(suite, capture_output=True)
    outcomes = {}
    for file in folder.glob("*/checks.json"):
        scenario = re.sub(r"^server-|-\d{4}-.*", "", file.parent.name)
        for check in json.loads(file.read_text()):
            if outcomes.get((scenario, check["id"]), "") == "":
                fault = "" if check["status"] == "SUCCESS" else json.dumps(check)
                outcomes[scenario, check["id"]] = fault
    return outcomes


@pytest.mark.parametrize(("revision", "least"), [("2025-11-25", 40), ("2026-07-28", 60)])
def test_the_suite_passes_through_the_proxy_what_it_passes_without(gate, revision, least):
    bare, guarded, front = free_port(), free_port(), free_port()
    with listening(bare, *UPSTREAM, bare, ""):
        direct = passed_checks(f"http://localhost:{bare}/mcp", revision, gate.folder / "direct")
    expected = {check for check, fault in direct.items() if not fault} - {NOT_APPLICABLE}
    print(f"{len(expected)} of {len(direct)} checks pass without the proxy")
    assert len(expected) >= least

    upstream = f'url = "http://localhost:{guarded}/mcp"\ntoken = "{PASSWORD}"\npass = {PASS}'
    public = f'[server]\npublic_url = "http://localhost:{front}"\n'
    gate.configure(f"{public}[upstreams.suite]\n{upstream}")
    with listening(guarded, *UPSTREAM, guarded, PASSWORD):
        draft = gate.run("policy", "draft", "--upstream", "suite").stdout
        draft = re.sub(r'action = "\w+"', 'action = "read"', draft)
        key = gate.init(re.sub(r'risk = "\w+"', 'risk = "low"', draft)).agent_key()
        # The suite cannot send a credential, so nginx adds the agent's.
        adding = f"""server {{ listen 127.0.0.1:{front}; location / {{
            proxy_pass {gate.serve().url}; proxy_buffering off; proxy_http_version 1.1;
            proxy_set_header Authorization "Bearer {key}"; }} }}"""
        with nginx(gate.folder, front, adding):
            url = f"http://localhost:{front}/mcp/suite"
            proxied = passed_checks(url, revision, gate.folder / "proxied")
    assert {check: proxied.get(check) for check in expected if proxied.get(check) != ""} == {}


def test_the_gate_passes_the_suites_scenarios_for_signing_in(tmp_path):
    listed = subprocess.check_output(["conformance", "list"], text=True)
    named_in_docs = re.findall(r"`(auth/[\w-]+)`", (ROOT / "docs/mcp.md").read_text())
    scenarios = set(re.findall(r"auth/[\w-]+", listed)) - set(named_in_docs)
    assert len(scenarios) >= 26
    here = Path(__file__).parent
    client = f"{sys.executable} {here / 'upstreams/signing_in.py'}"
    env = environment(BROWSER=str(here.parent / "support/browser.py"))

    def fault(scenario):
        suite = ["conformance", "client", "--command", client, "--scenario", scenario]
        done = subprocess.run(suite, cwd=tmp_path, env=env, capture_output=True, text=True)
        return f"{scenario}\n{(done.stdout + done.stderr)[-3000:]}" if done.returncode else ""

    with ThreadPoolExecutor(2) as pool:
        faults = "".join(pool.map(fault, sorted(scenarios)))
    assert not faults, faults
