"""A standard error that nobody reads holds nothing up."""

import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

from support.gate import ALICE, BINARY, ROOMY, refund
from support.wire import RECORDER, Wire

# Each mismatch logs its agent's name, so these lines are more than the pipe and the queue hold.
AGENT, LINES = "a" * 250, 3500


def test_serve_drops_the_lines_that_nobody_reads_and_says_how_many(gate):
    app = gate.init(ROOMY).app_key()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [BINARY, "serve", "--json", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, cwd=gate.folder, env=gate.env, **pipes) as server:
        try:
            port = urlsplit(json.loads(server.stdout.readline())["url"]).port
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)

            def post(path, body):
                connection.request(
                    "POST", path, json.dumps(body), {"Authorization": f"Bearer {app}"}
                )
                return json.load(connection.getresponse())

            token = post("/v1/issue", refund(1, **ALICE | {"agent": AGENT}))["token"]
            for _ in range(LINES):
                mismatch = post("/v1/redeem", refund(2, token=token, agent=AGENT))
                assert mismatch["code"] == "INTENT_MISMATCH"
        finally:
            server.terminate()
        lines = [json.loads(line) for line in server.stderr]
    assert server.returncode == 0
    dropped = sum(line["count"] for line in lines if line["event"] == "log_lines_dropped")
    kept = sum(line["event"] in ("intent_mismatch", "stopping") for line in lines)
    assert dropped > 0 and kept + dropped == LINES + 1


def test_a_proxy_and_its_noisy_upstream_work_and_end_with_nobody_reading(gate):
    gate.init(ROOMY.replace("read_order", "look"))
    noise = "import runpy, sys; print('noise\\n' * 500_000, file=sys.stderr)"
    upstream = [sys.executable, "-c", f"{noise}; runpy.run_path({RECORDER[1]!r})"]
    command = [BINARY, "mcp", "--", *upstream]
    wire = Wire(command, cwd=gate.folder, env=gate.env, stderr=subprocess.PIPE).initialize()
    assert not wire.call("look", order_id="7")["isError"]
    wire.close()
    assert b"\nnoise\n" in wire.process.stderr.read()
