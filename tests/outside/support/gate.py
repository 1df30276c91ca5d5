"""A gate's directory, driven through the binary, and its servers, driven over HTTP."""

import contextlib
import http.client
import json
import os
import re
import socket
import sqlite3
import subprocess
import threading
import time
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = Path(os.environ.get("ONCEGATE_BINARY", TARGET / "debug/oncegate"))
REFUNDS = (ROOT / "policies/refunds/policy.toml").read_text()
UNATTENDED = REFUNDS.replace('"high"', '"low"')
ROOMY = UNATTENDED.replace("100.00 CNY", "10000000000.00 CNY")
ALICE = {"user": "alice", "agent": "bot", "permissions": ["*:*"]}
ROLES = ["agent", "executor", "issuer", "approver", "approval_app", "operator", "auditor"]

# Tests use this wherever they need a password, so that any copy of it is a leak.
PASSWORD = "correct-horse-battery"
LEAK = re.compile(
    rf"ogk_[\w-]{{43}}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]{{20}}|whsec_\w{{8}}|hvs\.\w{{8}}|PRIVATE.KEY"
    rf"|[0-9a-f]{{64}}\.[\w-]{{43}}|{PASSWORD}"
)
MAIL = """
[tools.contacts]
action = "read"
resource = "contacts"
risk = "low"
vouches = { address = ["/*/email"] }

[tools.send]
action = "send"
resource = "mail"
risk = "medium"
fields.to = { type = "email", ask_unless_vouched = "address" }
"""
PAY = """
[tools.pay]
action = "send"
resource = "money"
risk = "high"
summary = "Pay {amount} USD to {to}"
grant = { same = ["to"], for = "1h", calls = 5 }
fields.note = { type = "text", optional = true }
fields.amount = { type = "money", currency = "USD", as = "minor", max_per_call = "500 USD" }
fields.to = "email"
"""
LOGIN = """
[tools.login]
action = "write"
resource = "account"
risk = "high"
fields = { name = "token", password = { type = "text", secret = true } }
"""


def environment(**more):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ONCEGATE_")}
    path = f"{BINARY.parent}:{os.environ['PATH']}"
    return {**inherited, "PATH": path, "ONCEGATE_CACHE_DIR": str(TARGET / "tmp/cache"), **more}


def refund(amount, order="0018", **more):
    arguments = {"order_id": order, "amount": amount, "currency": "CNY"}
    return {"tool": "create_refund", "arguments": arguments, **more}


def pay(dollars, to="kim", **more):
    arguments = {"to": f"{to}@example.com", "amount": dollars * 100, **more}
    return {"tool": "pay", "arguments": arguments}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """The first true value of `condition`. The limit only ends a test that would hang."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.05)
    return value


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    def __getitem__(self, key):
        assert key in self.json, self.text
        return self.json[key]


class Gate:
    def __init__(self, folder, binary=BINARY):
        self.binary = binary
        self.folder, self.dir = Path(folder), Path(folder) / ".oncegate"
        self.env, self.servers, self.said = environment(), [], []
        self.dir.mkdir(parents=True, exist_ok=True)

    def init(self, policy=REFUNDS, settings="", *flags):
        if settings:
            self.configure(settings)
        self.run("init", "--policy", self.write("policy.toml", policy), *flags)
        return self

    def configure(self, settings):
        (self.dir / "oncegate.toml").write_text(settings)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def run(self, *arguments, status=0, **options):
        done = subprocess.run(
            [self.binary, *map(str, arguments)],
            **{"cwd": self.folder, "env": self.env, "capture_output": True, "text": True} | options,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        self.said.append(done.stderr)
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.run("--json", *arguments, status=status).stdout)

    def audit(self, *filters):
        lines = self.run("audit", "list", "--json", *filters).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def key(self, name, roles, *flags):
        return self.json("key", "add", name, "--role", roles, *flags)["key"]

    def agent_key(self, name="bot", user="alice"):
        return self.key(name, "agent", "--user", user, "--permission", "*:*")

    def app_key(self):
        return self.key("app", "issuer,executor,operator,auditor")

    def swap(self, policy):
        return self.json("policy", "push", self.write("next.toml", policy), "--activate")

    def rewrite_last_record(self, old, new):
        """As someone who can write to the ledger would, with a hash that fits."""
        with contextlib.closing(sqlite3.connect(self.dir / "ledger.sqlite")) as ledger, ledger:
            last = "SELECT seq, record, personal FROM audit ORDER BY seq DESC"
            seq, record, personal = ledger.execute(last).fetchone()
            personal = personal.replace(old, new)
            leaf = sha256(f"\0{record}\n{sha256(personal.encode()).hexdigest()}".encode()).digest()
            update = "UPDATE audit SET personal = ?, hash = ? WHERE seq = ?"
            ledger.execute(update, [personal, leaf, seq])

    def serve(self, port=0, tls=None, **env):
        self.servers.append(Server(self, port, tls, env))
        return self.servers[-1]

    def close(self):
        """Stops the servers, and fails if anything that the gate has said holds a secret."""
        for server in self.servers:
            server.stop()
            self.said.append(server.log.read_text())
        self.said.append(self.run("audit", "list", "--json", status=None).stdout)
        secrets = [path.read_text() for path in self.dir.glob("keys/*.key")]
        lines = [line for text in secrets for line in text.split() if len(line) > 40]
        for text in self.said:
            assert not LEAK.search(text), text
            assert not any(line in text for line in lines), text


class Server:
    def __init__(self, gate, port, tls, env):
        self.gate, self.tls, self.connections = gate, tls, threading.local()
        self.log = gate.folder / f"server-{len(gate.servers)}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [gate.binary, "serve", "--json", "--listen", f"127.0.0.1:{port}"],
                cwd=gate.folder,
                env={**gate.env, **env},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        line = self.process.stdout.readline()
        assert b'"url"' in line, self.log.read_text()
        self.greeting = json.loads(line)
        self.url, self.pages = self.greeting["url"], self.greeting["pages"]
        self.port = urlsplit(self.url).port

    def connect(self, tls=None):
        if context := tls or self.tls:
            return http.client.HTTPSConnection("localhost", self.port, timeout=90, context=context)
        return http.client.HTTPConnection("localhost", self.port, timeout=90)

    def request(self, method, path, key=None, body=None, headers=(), connection=None):
        """Each thread keeps a connection. Nothing is ever sent twice."""
        own = self.connections
        if connection is None and time.monotonic() - getattr(own, "used", -9) > 0.9:
            own.connection = self.connect()
        connection, own.used = connection or own.connection, -9
        headers = dict(headers) | ({"Authorization": f"Bearer {key}"} if key else {})
        text = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(method, path, text.encode() if isinstance(text, str) else text, headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read().decode())
        if connection is getattr(own, "connection", None):
            own.used = time.monotonic()
        if reply.status >= 400 and len(self.gate.said) < 20_000:
            self.gate.said.append(reply.text)
        return reply

    def get(self, path, key=None, **options):
        return self.request("GET", path, key, **options)

    def post(self, path, key=None, body=None, **options):
        return self.request("POST", path, key, body, **options)

    def metric(self, series):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(series))

    def events(self, name):
        lines = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line.get("event") == name]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        if self.process.poll() is None:
            try:
                self.gate.said.append(self.get("/metrics").text)
            finally:
                self.process.terminate()
                self.process.communicate(timeout=30)
            assert self.process.returncode == 0, self.log.read_text()
