"""The server's memory is bounded whatever callers send, and each takes only a share of it."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crowd import Crowd, head, peak_mb, post, readable, reply
from support.gate import BINARY, ROOMY, eventually, refund
from support.wire import RECORDER, Wire

MIB = 1 << 20
POLICY = f"""{ROOMY}
[tools.look]
action = "read"
resource = "things"
risk = "low"
wide = "it takes anything"
fields.x = "any"
"""
PATIENT = (
    f"[upstreams.r]\ncommand = {json.dumps(RECORDER)}\n[server]\nclient_timeout_seconds = 90\n"
)
MCP_HEADERS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "pay"}


def dense(size):
    """Arguments that take fifty times their size to parse."""
    return '{"x":[' + "[0]," * (size // 4) + "0]}"


def call(tool, arguments):
    return f'{{"tool":"{tool}","arguments":{arguments}}}'


def mcp_call(arguments):
    prefix = "io.modelcontextprotocol/"
    meta = {f"{prefix}protocolVersion": "2026-07-28", f"{prefix}clientCapabilities": {}}
    params = f'{{"name":"pay","_meta":{json.dumps(meta)},"arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'


def test_dense_calls_at_once_wait_their_turn_within_500_mb(gate):
    gate.init(POLICY, PATIENT)
    keys, server = [gate.agent_key(name) for name in "ab"], gate.serve()
    body = call("create_refund", dense(1_000_000))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda key: server.post("/v1/propose", key, body), keys * 8))
    assert {reply["code"] for reply in replies} == {"UNSCHEMED_FIELD"}
    assert peak_mb(server) < 500


def test_hosted_mcp_messages_are_admitted_by_bytes_too(gate):
    gate.init(POLICY.replace("tools.create_refund", "tools.pay"), PATIENT)
    key, server = gate.agent_key(), gate.serve()

    def send(size):
        return server.post("/mcp/r", key, mcp_call(dense(size)), headers=MCP_HEADERS)

    with ThreadPoolExecutor(10) as pool:
        assert all("UNSCHEMED_FIELD" in reply.text for reply in pool.map(send, [1_000_000] * 10))
    refused = send(4_000_000)
    assert (refused.status, "limits.arguments_bytes" in refused["detail"]) == (413, True)
    hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "x" * 100_000}}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    assert "65536 bytes" in server.post("/mcp/r", key, initialize)["error"]["message"]
    assert peak_mb(server) < 500


@pytest.mark.parametrize("path", ["/v1/check", "/mcp/r"])
def test_slow_bodies_take_only_their_credentials_share(gate, path):
    gate.init(POLICY, PATIENT)
    bot, other, server = gate.agent_key(), gate.agent_key("other"), gate.serve()
    # The server says "continue" when it has room for the body, and not before.
    announced = head(path, bot, f"Content-Length: {MIB}", "Expect: 100-continue")
    with Crowd(server) as crowd:
        slow = [crowd.open(announced) for _ in range(100)]
        eventually(lambda: len(readable(slow)) >= 8)
        large = call("look", json.dumps({"x": "x" * 1_000_000}))
        assert server.post("/v1/check", other, large).status == 202
        assert server.post("/v1/check", bot, refund(1)).status == 200
        admitted = readable(slow)
        assert len(admitted) == 8
        slow.remove(admitted[0])
        admitted[0].close()
        eventually(lambda: len(readable(slow)) == 8)


def test_a_body_that_finds_no_room_in_time_is_told_which_limit(gate):
    gate.init(POLICY, f"[server]\nclient_timeout_seconds = 1\nbuffer_bytes = {4 * MIB}")
    bot, server = gate.agent_key(), gate.serve()
    chunked = head("/v1/check", bot, "Transfer-Encoding: chunked") + b"fffff\r\n" + b" " * 40_000
    with Crowd(server) as crowd:
        replies = [reply(raw) for raw in [crowd.open(chunked) for _ in range(20)]]
    assert {reply.status for reply in replies} == {408, 429}
    assert all("server.buffer_bytes" in r["detail"] for r in replies if r.status == 429)


def test_unread_answers_are_dropped_beginning_with_whoever_left_the_most(gate):
    gate.init(POLICY, PATIENT + f"answer_bytes = {4 * MIB}")
    bot, other, server = gate.agent_key(), gate.agent_key("other"), gate.serve()
    large = call("look", json.dumps({"x": "x" * 400_000}))
    with Crowd(server) as crowd:
        unread = []
        for key in [other] + [bot] * 20:
            unread.append(crowd.open(post("/v1/check", key, large), is_narrow=True))
            eventually(lambda: readable(unread[-1:]))
        fitting = 4 * MIB // len(reply(unread[0]).text)
        assert server.metric('oncegate_shed_total{limit="answer_bytes"}') == 21 - fitting
        assert reply(unread[-1]).status == 202


@pytest.mark.parametrize("cap_mib", [512, 1200, 2048])
def test_the_gate_decides_under_a_cap_on_address_space(gate, cap_mib):
    capped = f'#!/bin/sh\nulimit -v {cap_mib << 10}\nexec {shlex.quote(str(BINARY))} "$@"\n'
    gate.binary = gate.write("capped", capped)
    gate.binary.chmod(0o700)
    key, server = gate.init(POLICY, PATIENT).agent_key(), gate.serve()
    bodies = [refund(1)] * 60 + [call("create_refund", dense(1_000_000))] * 3
    with ThreadPoolExecutor(32) as pool:
        codes = list(pool.map(lambda body: server.post("/v1/propose", key, body)["code"], bodies))
    assert codes == ["APPROVED_BY_POLICY"] * 60 + ["UNSCHEMED_FIELD"] * 3
    order = ["read_order", '{"order_id": "7"}', "--user=a", "--agent=b", "--permission=*:*"]
    assert gate.json("authorize", *order)["code"] == "OK"
    with (gate.folder / "proxy.log").open("w") as log:
        wire = Wire(
            [gate.binary, "mcp", "--", *RECORDER], cwd=gate.folder, env=gate.env, stderr=log
        )
    assert "HUMAN_APPROVAL_REQUIRED" in str(wire.initialize().call("look", x=1))
    wire.close()
