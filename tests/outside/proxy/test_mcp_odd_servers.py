"""Servers and clients that misbehave."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.gate import BINARY, eventually
from support.proxy import POLICY, names, text
from support.wire import RECORDER, Wire


class Remote(BaseHTTPRequestHandler):
    """Turns calls away with each of its server's `statuses`, and then runs them."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, server = request["method"], self.server
        if self.path in server.redirects:
            return self.answer(307, location=server.redirects[self.path])
        if method == "tools/call" and server.statuses:
            server.on_refusal()
            refusal = server.error and {
                "jsonrpc": "2.0",
                "id": request["id"],
                "error": server.error,
            }
            return self.answer(server.statuses.pop(0), refusal, **{"retry-after": "0"})
        server.ran += [self.headers] if method == "tools/call" else []
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "content": []}
        result |= server.listing if method == "tools/list" else {}
        return self.answer(200, {"jsonrpc": "2.0", "id": request.get("id"), "result": result})

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.url, server.listing = f"http://127.0.0.1:{server.server_port}/mcp", {"tools": []}
        server.statuses, server.redirects, server.ran = [], {}, []
        server.on_refusal, server.error = lambda: None, None
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [400, 401, 404, 429])
def test_a_call_that_is_turned_away_keeps_its_approval_and_runs_once(proxy, remote, status):
    wire = proxy.start(url=remote.url).initialize()
    wire.call("pay", amount=18)
    proxy.approve()
    remote.statuses = [status] * 3
    assert "did not run" in text(wire.call("pay", amount=18))
    remote.statuses = []
    assert not wire.call("pay", amount=18).get("isError")
    assert "/requests/" in text(wire.call("pay", amount=18))
    assert len(remote.ran) == 1
    proxy.gate.run("audit", "replay")


@pytest.mark.parametrize("brake", [["freeze"], ["revoke", "--all"]])
def test_a_call_that_is_turned_away_is_not_sent_again_past_a_brake(proxy, remote, brake):
    wire = proxy.start(url=remote.url).initialize()
    wire.call("pay", amount=18)
    proxy.approve()
    remote.statuses, remote.on_refusal = [429], lambda: proxy.gate.run(*brake)
    assert wire.call("pay", amount=18)["isError"]
    assert remote.ran == []


def test_a_400_with_the_calls_own_error_is_its_answer(proxy, remote):
    wire = proxy.start(url=remote.url).initialize()
    wire.call("pay", amount=18)
    proxy.approve()
    remote.statuses, remote.error = [400], {"code": -32000, "message": "half paid"}
    assert wire.call("pay", amount=18)["error"]["message"] == "half paid"
    assert "/requests/" in text(wire.call("pay", amount=18))


def test_a_call_that_may_have_run_uses_its_approval_up(proxy, remote):
    wire = proxy.start(url=remote.url).initialize()
    wire.call("pay", amount=18)
    proxy.approve()
    remote.statuses = [502]
    assert "may or may not have run" in text(wire.call("pay", amount=18))
    assert "/requests/" in text(wire.call("pay", amount=18))
    assert remote.ran == []


def test_a_call_that_is_cancelled_at_once_is_charged_only_if_it_was_sent(proxy):
    wire = proxy.start().initialize()
    wire.call("look")
    for _ in range(8):
        number = wire.start("tools/call", name="look")
        wire.send({"method": "notifications/cancelled", "params": {"requestId": number}})
    proxy.wires.pop().close()
    assert proxy.spent() == str(len(proxy.reached()))


def test_a_redirect_is_followed_only_within_the_origin(proxy, remote):
    remote.redirects = {"/mcp": "/mcp/"}
    wire = proxy.start(url=remote.url, settings='headers.X-Team = "blue"').initialize()
    assert not wire.call("look").get("isError")
    remote.redirects = {"/mcp": f"http://localhost:{remote.server_port}/mcp/"}
    assert wire.call("look")["isError"]
    assert [headers["x-team"] for headers in remote.ran] == ["blue"]


def test_the_tools_that_an_odd_list_does_have_work(proxy, remote):
    look = {"name": "look", "inputSchema": {"type": "object"}}
    remote.listing = {"tools": [None, {"name": 7}, look, look], "nextCursor": "again"}
    wire = proxy.start(url=remote.url).initialize()
    assert not wire.call("look").get("isError")
    assert names(wire) == {"look"}


def test_a_slow_call_runs_whatever_its_server_prints(proxy):
    assert not proxy.start().initialize().call("babble")["isError"]


def test_a_server_behind_a_shell_has_time_to_finish_and_then_ends_whole(gate):
    script = 'sleep 600 & echo $! > pid; "$@"; sleep 0.3; touch finished; wait'
    command = [BINARY, "mcp", "--", "sh", "-c", script, "sh", *RECORDER]
    wire = Wire(command, cwd=gate.init(POLICY).folder, env=gate.env).initialize()
    wire.call("look")
    wire.close()
    assert (gate.folder / "finished").exists()
    process = Path("/proc", (gate.folder / "pid").read_text().strip())
    eventually(lambda: not (process / "cwd").exists())


def test_a_server_need_not_inherit_the_environment(proxy):
    settings = 'inherit_env = false\nenv.UPSTREAM_OWN = "1"'
    wire = proxy.start(settings=settings, UPSTREAM_OTHER="2").initialize()
    assert wire.call("look")["environment"] == ["UPSTREAM_OWN"]


def test_many_retries_of_a_waiting_call_get_one_notice(proxy):
    wire = proxy.start().initialize(elicitation={"url": {}})
    for _ in range(50):
        wire.call("pay", amount=18)
    proxy.approve()
    wire.wait(method="notifications/elicitation/complete")
    assert not wire.call("pay", amount=18)["isError"]
    assert wire.others == []


def test_a_call_can_be_held_until_a_person_answers(proxy):
    wire = proxy.start("--wait", "60").initialize()
    number = wire.start("tools/call", name="pay", arguments={"amount": 18})
    proxy.approve()
    assert not wire.wait(id=number)["result"]["isError"]
    assert "/requests/" in text(proxy.start("--wait", "1").initialize().call("pay", amount=18))
    assert len(proxy.reached()) == 1
