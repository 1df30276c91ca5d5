"""One scenario in each real framework: a run pauses, its process ends, and it is resumed twice."""

import json
import shutil
import subprocess
import sys

import pytest

from support.gate import BINARY, ROOT
from support.packages import link_frameworks

EXAMPLES = ROOT / "host/python/examples"
PROGRAMS = {
    "langgraph": [sys.executable, EXAMPLES / "with_langgraph.py"],
    "langchain": [sys.executable, EXAMPLES / "with_langgraph.py", "agent"],
    "openai": [sys.executable, EXAMPLES / "with_openai_agents.py"],
    "pydantic": [sys.executable, EXAMPLES / "with_pydantic_ai.py"],
    "vercel": ["node", "with_ai_sdk.js"],
}


class Shop:
    def __init__(self, gate, program, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        serve = [BINARY, "--json", "policy", "serve", EXAMPLES / "shop.toml"]
        self.server = subprocess.Popen(serve, env=gate.env, cwd=gate.folder, **pipes)
        served = json.loads(self.server.stdout.readline())
        gate.env |= {"ONCEGATE_SERVER": served["url"], "ONCEGATE_KEY": served["key"], **env}
        self.gate, self.program, self.paid = gate, program, []

    def advance(self, seconds):
        print(seconds, file=self.server.stdin, flush=True)
        self.server.stdout.readline()

    def run(self):
        """What the model is told, by call. Each resume starts from the run as first saved."""
        folder, first = self.gate.folder, self.gate.folder / "first"
        if first.exists():
            shutil.copytree(first, folder, dirs_exist_ok=True)
        done = subprocess.run(self.program, cwd=folder, env=self.gate.env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        if not first.exists():
            first.mkdir()
            for saved in folder.glob("run.*"):
                shutil.copy(saved, first)
        lines = done.stdout.decode().splitlines()
        self.paid += [line for line in lines if line.startswith("paid")]
        return dict(line.split(" ", 2)[1:] for line in lines if line.startswith("told"))

    def requests(self):
        return {r["arguments"]["amount"]: r for r in self.gate.json("pending")}


@pytest.fixture(params=PROGRAMS)
def shop(request, gate, site, npm_project):
    link_frameworks(npm_project)
    example = shutil.copy(ROOT / "host/typescript/examples/with_ai_sdk.js", npm_project)
    program = ["node", example] if request.param == "vercel" else PROGRAMS[request.param]
    shop = Shop(gate, program, {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"})
    yield shop
    shop.server.communicate()


def test_each_effect_happens_once_however_the_run_resumes(shop):
    assert shop.run() == {}
    assert shop.paid == ["paid 15.00 to kim@example.com"]
    requests = shop.requests()
    whys = {amount: [ask["why"] for ask in r["asks"]] for amount, r in requests.items()}
    assert whys == {"45.00": ["value"], "5.00": ["unvouched"]}
    shop.gate.run("approve", requests["45.00"]["intent_id"], "--as", "bob")
    shop.gate.run("reject", requests["5.00"]["intent_id"], "--as", "bob", "--reason", "a stranger")

    told = shop.run()
    assert "refunded" in told["call_1"] and "a stranger" in told["call_2"]
    shop.advance(3600)
    told = shop.run()
    assert "already run" in told["call_1"] and "a stranger" in told["call_2"]
    assert "deny" not in told["call_0"] + told["call_1"]
    assert shop.paid == ["paid 15.00 to kim@example.com", "paid 45.00 to kim@example.com"]
    asked = {r["intent_id"] for r in shop.gate.audit("--code", "HUMAN_APPROVAL_REQUIRED")}
    assert asked == {request["intent_id"] for request in requests.values()}
    shop.gate.run("audit", "replay")


def test_a_run_that_resumes_early_waits_on_and_then_follows_an_edit(shop):
    shop.run()
    requests = shop.requests()
    assert shop.run() == {} and shop.requests().keys() == requests.keys()
    edit = json.dumps({"to": "kim@example.com", "amount": 30})
    shop.gate.run("approve", requests["45.00"]["intent_id"], "--as", "bob", "--with", edit)
    shop.gate.run("revoke", requests["5.00"]["intent_id"])
    shop.advance(3600)
    told = shop.run()
    assert "edited" in told["call_1"] and "30" in told["call_1"] and "REVOKED" in told["call_2"]
    assert shop.paid[1:] == ["paid 30.00 to kim@example.com"] and shop.requests() == {}


def test_the_kit_for_vitest_moves_its_clock_and_answers(gate, npm_project):
    link_frameworks(npm_project)
    shutil.copy(ROOT / "tests/outside/packages/kit.test.js", npm_project)
    env = gate.env | {"POLICY": str(EXAMPLES / "shop.toml")}
    subprocess.run(["vitest", "run", "kit.test.js"], cwd=npm_project, env=env, check=True)
