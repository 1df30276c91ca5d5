"""Each of the server's limits gives a quick refusal that names it."""

import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.gate import ALICE, REFUNDS, ROOMY, eventually, refund


def exchange(server, text):
    with socket.create_connection(("127.0.0.1", server.port), 30) as raw:
        raw.sendall(text.encode())
        return raw.makefile().read()


def test_a_malformed_request_gets_problem_details(gate):
    app, server = gate.init().app_key(), gate.serve()
    for body, status, cause in [
        ("{", 400, "EOF"),
        ("[]", 400, "JSON object"),
        (b'{"tool": "\xff"}', 400, "unicode"),
        ('{"tool": "a", "tool": "b"}', 400, "duplicate field `tool`"),
        (refund(18, permisions=[]), 400, "unknown field `permisions`"),
        (refund(18), 422, "`user` and `agent`"),
    ]:
        reply = server.post("/v1/check", app, body)
        assert (reply.status, reply["status"]) == (status, status)
        assert reply.headers["content-type"] == "application/problem+json"
        assert cause in reply["detail"]
    assert server.get("/v2")["status"] == 404
    assert server.get("/v1/check")["status"] == 405
    assert server.post("/v1/freeze", app, headers={"Origin": "http://other.test"}).status == 403


def test_large_and_slow_requests(gate):
    app = gate.init(REFUNDS, "[server]\nclient_timeout_seconds = 1").app_key()
    server = gate.serve()
    head = f"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {app}\r\n"
    assert "4194304 bytes" in exchange(server, f"{head}Content-Length: {10**12}\r\n\r\n")
    assert "client_timeout_seconds" in exchange(server, f"{head}Content-Length: 9\r\n\r\n{{")
    assert exchange(server, head) == ""
    assert server.get("/healthz", headers={"Padding": "x" * 32_000}).status == 200
    assert "header_bytes" in server.get("/healthz", headers={"Padding": "x" * 33_000})["detail"]
    large = server.post("/v1/check", app, refund(18, "x" * 2_000_000, **ALICE))
    assert "limits.arguments_bytes" in large["message"]


def test_one_credential_cannot_crowd_out_another(gate):
    gate.init(REFUNDS, "[server]\nrequests_per_credential = 2\n[limits]\npending_per_agent = 1")
    bot, other, server = gate.agent_key(), gate.agent_key("other"), gate.serve()
    intent = server.post("/v1/propose", bot, refund(1))["intent_id"]
    assert server.post("/v1/propose", bot, refund(2))["code"] == "TOO_MANY_PENDING"
    with ThreadPoolExecutor() as pool:
        collect = f"/v1/intents/{intent}/collect?wait=60"
        waiting = [pool.submit(server.post, collect, bot) for _ in range(3)]
        refused = eventually(lambda: [w.result() for w in waiting if w.done()])[0]
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
        assert server.post("/v1/propose", other, refund(1)).status == 202
        gate.run("approve", intent, "--as", "bob")
    assert sorted(w.result().status for w in waiting) == [200, 200, 429]


def test_overload_is_shed_while_the_ledger_is_stuck_but_a_freeze_is_not(gate):
    gate.init(ROOMY, "[server]\nrequests = 2\n[ledger]\nlock_timeout_ms = 60000")
    app, server = gate.app_key(), gate.serve()
    assert server.post("/v1/authorize", app, refund(1, **ALICE)).status == 200
    ledger = sqlite3.connect(gate.dir / "ledger.sqlite")
    ledger.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(9) as pool:
        calls = [
            pool.submit(server.post, "/v1/authorize", app, refund(1, **ALICE)) for _ in range(8)
        ]
        eventually(lambda: sum(call.done() for call in calls) == 6)
        shed = [call.result() for call in calls if call.done()]
        freeze = pool.submit(server.post, "/v1/freeze", app)
        ledger.close()
    assert {(reply.status, reply["code"]) for reply in shed} == {(503, "UNAVAILABLE")}
    assert "server.requests" in shed[0]["message"]
    assert freeze.result()["frozen"]


def test_a_connection_past_the_limit_is_told_so(gate):
    server = gate.init(REFUNDS, "[server]\nconnections = 2").serve()
    held = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(2)]
    assert "server.connections" in server.get("/healthz")["detail"]
    for connection in held:
        connection.close()
    eventually(lambda: server.get("/healthz").status == 200)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[server]\nlisten = "0.0.0.0:0"', "beyond loopback"),
        ('[server]\nlisen = "127.0.0.1:0"', "oncegate.toml:2: unknown field `lisen`"),
        ('[server]\ntls_key = "key.pem"', "needs both"),
        ('[webhooks.chat]\nurl = "http://localhost:1"\nsecret = "short"', "webhooks.chat.secret"),
        ('[identity]\njwks_url = "https://localhost:1"', "identity.issuer"),
    ],
)
def test_the_server_does_not_start_on_unsafe_or_unknown_settings(gate, settings, cause):
    gate.configure(settings)
    assert cause in gate.run("serve", status=2, timeout=60).stderr
