"""What the proxy refuses by itself never reaches the server, and is in the log."""

import json

import pytest

from support.proxy import POLICY, text
from support.wire import RECORDER

READ = """
[budgets.rate]
limit = 1
per = "user"
window = "1s"

[tools.look]
action = "read"
resource = "files"
risk = "low"
budgets = ["rate"]
fields.path = {{ type = "path", under = ["{folder}"] }}
"""


def refusals(gate):
    records = [record for record in gate.audit() if record.get("decision") == "deny"]
    return [(record["reason_code"], record.get("note", "")) for record in records]


@pytest.mark.usefixtures("each_ledger")
def test_a_link_is_never_followed_while_a_budget_comes_back(proxy):
    folder = proxy.gate.folder.resolve() / "open"
    folder.mkdir()
    (folder / "link").symlink_to(proxy.gate.write("outside", "closed"))
    proxy.gate.swap(READ.format(folder=folder))
    wire = proxy.start().initialize()
    for _ in range(4):
        wire.call("look", path=f"{folder}/plain")
        while "symbolic link" not in text(result := wire.call("look", path=f"{folder}/link")):
            assert result["isError"]
    assert {call["arguments"]["path"] for call in proxy.reached()} == {f"{folder}/plain"}
    assert sum("symbolic link" in note for _, note in refusals(proxy.gate)) == 4
    proxy.gate.run("audit", "replay")


def test_a_name_that_only_the_policy_knows_is_withheld(proxy):
    proxy.gate.swap(POLICY.replace("tools.look", "tools.r__look"))
    wire = proxy.start().initialize()
    assert "withheld" in text(wire.call("r__look"))
    assert not wire.call("look")["isError"]
    assert [call["name"] for call in proxy.reached()] == ["look"]
    assert [code for code, _ in refusals(proxy.gate)] == ["TOOL_NOT_ALLOWED"]


def test_keys_that_differ_only_in_case_are_refused_on_the_record(proxy):
    proxy.start().initialize().call("look", id=1, ID=2)
    ((code, note),) = refusals(proxy.gate)
    assert code == "INVALID_ARGUMENTS" and "twice" in note
    assert proxy.reached() == []


def test_only_an_executor_records_a_refusal_and_never_an_allow(gate):
    gate.init(POLICY)
    agent, executor, server = gate.agent_key(), gate.key("own", "executor"), gate.serve()
    call = {"tool": "look", "user": "alice", "agent": "bot"}
    refused = call | {"refusal": {"code": "VALUE_NOT_ALLOWED", "message": "mine"}}
    allowed = call | {"refusal": {"code": "OK", "message": "mine"}}
    assert server.post("/v1/propose", agent, refused).status == 403
    assert server.post("/v1/authorize", executor, allowed).status == 422
    assert server.post("/v1/authorize", executor, refused).status == 403
    assert [code for code, note in refusals(gate) if note == "mine"] == ["VALUE_NOT_ALLOWED"]


def test_a_hosted_server_gets_only_basics_and_its_own_variables(gate):
    gate.init(POLICY)
    gate.configure(f'[upstreams.r]\ncommand = {json.dumps(RECORDER)}\nenv.UPSTREAM_OWN = "1"')
    key, server = gate.agent_key(), gate.serve(UPSTREAM_SECRET="2")
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "look", "_meta": meta}
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "look"}
    headers["accept"] = "application/json, text/event-stream"
    answer = server.post("/mcp/r", key, call, headers=headers)
    assert answer["result"]["environment"] == ["UPSTREAM_OWN"]
