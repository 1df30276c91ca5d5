"""Each of the server's limits gives a quick refusal that names it."""

import importlib
import json
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.gate import ALICE, BINARY, REFUNDS, ROOMY, eventually, refund
from support.wire import RECORDER, Wire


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


@pytest.mark.parametrize("megabytes", [5, 50])
def test_a_body_past_the_limit_gets_413_with_any_client(gate, megabytes):
    app, server = gate.init().app_key(), gate.serve()
    call = refund(18, "x" * megabytes * 1_000_000, **ALICE)
    file, url = gate.write("call.json", json.dumps(call)), f"{server.url}/v1/check"
    for body in [call, iter([file.read_bytes()])]:
        refused = server.post("/v1/check", app, body, connection=server.connect())
        assert (refused.status, "server.body_bytes" in refused["detail"]) == (413, True)
    assert server.post("/v1/check", "ogk_made-up", call, connection=server.connect()).status == 401

    curl = ["curl", "-sS", url, "-H", f"Authorization: Bearer {app}", "--data-binary", f"@{file}"]
    fetch = """
        const [url, key, file] = process.argv.slice(1);
        const request = { method: "POST", headers: { authorization: `Bearer ${key}` } };
        const answer = fetch(url, { ...request, body: fs.readFileSync(file) });
        answer.then((response) => response.text()).then(console.log);
    """
    for client in [curl, [*curl, "-H", "Expect:"], ["node", "-e", fetch, url, app, file]]:
        assert json.loads(subprocess.check_output(client))["status"] == 413

    gate.write("arguments.json", json.dumps(call["arguments"]))
    remote = ["--server", server.url, "--key", app, "check", "create_refund", "@arguments.json"]
    assert "server.body_bytes" in gate.run(*remote, "--user=a", "--agent=b", status=2).stderr


def test_the_packages_name_a_limit_instead_of_an_outage(gate, site, npm_project):
    app, server = gate.init().app_key(), gate.serve()
    oncegate = importlib.import_module("oncegate")
    with pytest.raises(oncegate.GateError, match=r"server\.body_bytes"):
        oncegate.Gate.connect(server.url, app).check("t", {"x": "x" * 50_000_000}, **ALICE)
    script = """
        import { Gate } from "oncegate";
        const [url, key] = process.argv.slice(1);
        const say = (error) => console.log(error.status);
        await Gate.connect(url, key).check("t", { x: "x".repeat(50_000_000) }).catch(say);
        await Gate.connect(url, "k".repeat(500_000)).check("t", {}).catch(say);
    """
    node = ["node", "--input-type=module", "-e", script, server.url, app]
    assert subprocess.check_output(node, cwd=npm_project).split() == [b"413", b"431"]


def test_headers_far_past_the_limit_are_no_outage(gate):
    server = gate.init().serve()
    assert server.get("/healthz", headers={"Padding": "x" * 5_000_000}).status == 431
    for size in [40_000, 120_000]:
        remote = ["--server", server.url, "--key", "k" * size, "check", "read_order"]
        assert "server.header_bytes" in gate.run(*remote, status=2).stderr


def test_a_proxy_names_the_servers_limit_and_a_revoked_key(gate):
    gate.init(ROOMY.replace("read_order", "look"), "[server]\nbody_bytes = 2000")
    key, server = gate.key("proxy", "executor"), gate.serve()
    command = [BINARY, "--dir", "laptop", "mcp", "--server", server.url, "--", *RECORDER]
    env = gate.env | {"ONCEGATE_KEY": key}
    wire = Wire(command, cwd=gate.folder, env=env, stderr=subprocess.DEVNULL).initialize()

    def refusal(order_id):
        return wire.call("look", order_id=order_id)["_meta"]["oncegate/decision"]

    large = refusal("x" * 3_000_000)
    assert (large["code"], "server.body_bytes" in large["message"]) == ("INVALID_ARGUMENTS", True)
    gate.run("key", "revoke", "proxy")
    revoked = refusal("7")
    assert (revoked["code"], "revoked" in revoked["message"]) == ("PERMISSION_DENIED", True)
    wire.close()


def test_a_revoked_key_is_no_outage(gate):
    gate.init(ROOMY)
    paths = ["/v1/check", "/v1/propose", "/v1/freeze"]
    keys, server = [gate.agent_key() for _ in paths], gate.serve()
    assert {server.post("/v1/check", key, refund(1)).status for key in keys} == {200}
    gate.run("key", "revoke", "bot")
    for path, key in zip(paths * 2, keys * 2, strict=True):
        assert server.post(path, key, refund(1)).status == 401
    assert '"ERROR"' not in server.log.read_text()
    assert "UNAVAILABLE" not in server.get("/metrics").text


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
