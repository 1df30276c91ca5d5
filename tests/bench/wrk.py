"""Load from wrk, on the gate and on its peer."""

import json
import os
import re
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import jwt

from support.gate import ALICE, ROOT, refund

HERE = Path(__file__).parent
CONNECTIONS = 64
ARGUMENTS = refund(" 18.00 ")["arguments"] | {"currency": "cny"}


@dataclass
class Load:
    correct: int
    per_second: float
    p99_ms: float


def wrk(
    folder,
    url,
    key,
    bodies,
    wanted,
    seconds,
    *,
    connections=CONNECTIONS,
    pause=0,
    tokens=(),
    status=200,
):
    file = folder / "bodies"
    file.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    # Otherwise the first commits would wait for those files too.
    os.sync()
    options = [f"-c{connections}", f"-d{seconds}", "-H", f"Authorization: Bearer {key}"]
    options += ["-H", "Content-Type: application/json"]
    script = ["-s", HERE / "load.lua", url, "--", file, wanted, str(status), str(pause), *tokens]
    last = subprocess.check_output(["wrk", "-t1", *options, *script], text=True).splitlines()[-1]
    correct, answered, microseconds, p99 = map(float, last.split())
    assert correct == answered > 0, f"{answered - correct} of {answered} answers were wrong"
    return Load(int(correct), correct / microseconds * 1e6, p99 / 1000)


def flood(folder, url, key, mix, seconds):
    """Posts each body of `mix` on its number of connections, whatever the answers are."""
    running = []
    for number, (body, connections) in enumerate(mix):
        file = folder / f"flood-{number}"
        file.write_text(body + "\n")
        options = [f"-c{connections}", f"-d{seconds}", "-H", f"Authorization: Bearer {key}"]
        script = ["-s", HERE / "load.lua", url, "--", file, "", "200", "0"]
        running.append(subprocess.Popen(["wrk", "-t1", *options, *script], stdout=subprocess.PIPE))
    answered = sum(int(process.communicate()[0].split()[-3]) for process in running)
    assert answered > 0


def uncached_module(folder):
    """The built-in module, with a custom section that makes it one that no cache holds."""
    unique = b"\0\x11\x10" + os.urandom(8).hex().encode()
    (folder / "new.wasm").write_bytes((ROOT / "policies/rules/rules.wasm").read_bytes() + unique)
    return folder / "new.wasm"


class Loaded:
    """A served gate under a roomy refund policy."""

    def __init__(self, gate):
        self.gate, self.key, self.server = gate, gate.app_key(), gate.serve()

    def calls(self, users, arguments=ARGUMENTS):
        call = {"tool": "create_refund", "arguments": arguments, **ALICE}
        return [call | {"user": f"user{number}"} for number in range(users)]

    def post(self, operation, bodies, code, seconds, **options):
        url = f"{self.server.url}/v1/{operation}"
        return wrk(self.gate.folder, url, self.key, bodies, f'"{code}"', seconds, **options)

    def spent(self):
        return round(sum(float(row["spent"]) for row in self.gate.json("budgets")) / 18)

    def spend(self, *arguments, **options):
        """Each counted allow is in the ledger; only calls that were under way add more."""
        before, load = self.spent(), self.post(*arguments, **options)
        assert 0 <= self.spent() - before - load.correct <= CONNECTIONS
        return load

    def check(self, seconds, users):
        return self.post("check", self.calls(users), "APPROVED_BY_POLICY", seconds)

    def authorize(self, seconds, users, **options):
        return self.spend("authorize", self.calls(users), "OK", seconds, **options)

    def redeem(self, seconds, users):
        # Another order, or `authorize` would find the tokens that are left over and spend those.
        file, arguments = self.gate.folder / "tokens", ARGUMENTS | {"order_id": "0019"}
        calls = self.calls(users, arguments)
        self.post("issue", calls, "APPROVED_BY_HUMAN", 3 * seconds, tokens=[file])
        call = {"tool": "create_refund", "arguments": arguments, "agent": "bot"}
        bodies = [call | {"token": token} for token in file.read_text().split()]
        return self.spend("redeem", bodies, "OK", seconds)


class Opa:
    """The peer. `folder` has a refunds.rego and perhaps an input.json to use instead of ours."""

    def __init__(self, folder, port):
        self.url = f"http://127.0.0.1:{port}/v1/data/refunds/decision"
        quiet = ["--skip-version-check", "--log-level", "error"]
        self.command = [
            "opa",
            "run",
            "-s",
            "-a",
            f"127.0.0.1:{port}",
            *quiet,
            folder / "refunds.rego",
        ]
        given = folder / "input.json"
        self.body = json.loads(given.read_text()) if given.exists() else own_input()

    def authorize(self, folder, seconds):
        return wrk(folder, self.url, "", [self.body], '"OK"', seconds)


def own_input():
    approved = b'{"amount":1800,"currency":"CNY","order_id":"0018"}'
    claims = {"tool": "create_refund", "args_hash": sha256(approved).hexdigest(), "exp": 120}
    token = jwt.encode(claims | ALICE, "a key for the benchmark, which guards nothing")
    state = {"now": 0, "is_spent": False, "spent_cents": 0}
    return {"input": {"token": token, "tool": "create_refund", "args": ARGUMENTS, "state": state}}


def resident_mb(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(int(kb) for kb in re.findall(rf"{field}:\s*(\d+)", status)) / 1024


def start_to_first_decision(command, url, key, body, **options):
    """Milliseconds to the first answer, and the memory a second later."""
    headers = {"Authorization": f"Bearer {key}"}
    request, start = (
        urllib.request.Request(url, json.dumps(body).encode(), headers),
        time.monotonic(),
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        while process.poll() is None:
            try:
                assert b'"OK"' in urllib.request.urlopen(request).read()
                break
            except urllib.error.URLError:
                time.sleep(0.001)
        elapsed = time.monotonic() - start
        time.sleep(1)
        memory = resident_mb(process)
        process.terminate()
    return elapsed * 1000, memory
