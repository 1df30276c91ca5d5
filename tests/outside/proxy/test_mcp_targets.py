"""Two MCP servers with a tool of one name: an approval runs only where it was asked for."""

import json

import pytest

from support.gate import BINARY, PASSWORD
from support.wire import RECORDER, Wire

POLICY = """
[tools.pay]
action = "send"
resource = "money"
risk = "high"
fields = { amount = "integer" }

[tools.look]
action = "read"
resource = "things"
risk = "low"
wide = "it takes any environment"
fields = { env = { type = "any", ordered = true } }
"""
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture
def start(gate):
    wires = []

    def start(*arguments, **env):
        command = [BINARY, "mcp", *arguments]
        with (gate.folder / "proxy.log").open("a") as log:
            wires.append(Wire(command, cwd=gate.folder, env=gate.env | env, stderr=log))
        return wires[-1].initialize()

    gate.init(POLICY)
    yield start
    for wire in wires:
        wire.close()
    gate.said.append((gate.folder / "proxy.log").read_text())


def approve_the_only_request(gate):
    (request,) = gate.json("pending")
    gate.run("approve", request["intent_id"], "--as", "bob")
    return request["target"]


@pytest.mark.parametrize("difference", ["argument", "environment", "name"])
def test_two_proxies_share_no_approval(gate, start, difference):
    def proxy(name):
        if difference == "argument":
            return start("--", *RECORDER, f"{name}-{PASSWORD}")
        if difference == "environment":
            return start("--", *RECORDER, UPSTREAM_KEY=f"{name}-{PASSWORD}")
        return start("--target", name, "--", *RECORDER)

    assert proxy("staging").call("pay", amount=5)["isError"]
    target = approve_the_only_request(gate)
    assert target.startswith("staging" if difference == "name" else "recorder.py #")
    assert proxy("production").call("pay", amount=5)["isError"]
    assert not proxy("staging").call("pay", amount=5)["isError"]
    assert gate.json("audit", "replay")["ok"]


def test_two_hosted_servers_share_no_approval(gate):
    command = f"command = {json.dumps(RECORDER)}\n"
    gate.init(POLICY, f"[upstreams.staging]\n{command}[upstreams.production]\n{command}")
    bot, server = gate.agent_key(), gate.serve()

    def is_refused(name):
        params = {"name": "pay", "arguments": {"amount": 5}, "_meta": MODERN}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": "tools/call",
            "Mcp-Name": "pay",
        }
        return server.post(f"/mcp/{name}", bot, body, headers=headers)["result"]["isError"]

    assert is_refused("staging")
    assert approve_the_only_request(gate) == "staging"
    assert [is_refused(name) for name in ["production", "staging", "staging"]] == [
        True,
        False,
        True,
    ]


def test_keys_that_differ_in_case_inside_a_value_run_once_a_person_has_seen_them(gate, start):
    proxy, twins = start("--", *RECORDER), {"http_proxy": "", "HTTP_PROXY": ""}
    assert "letter case" in proxy.call("pay", amount=twins)["error"]["message"]
    assert "letter case" in proxy.call("look", env=1, ENV=2)["error"]["message"]
    assert proxy.call("look", env=twins)["isError"]
    approve_the_only_request(gate)
    reached = json.loads(proxy.call("look", env=twins)["content"][0]["text"])
    assert list(reached["params"]["arguments"]["env"].items()) == list(twins.items())
