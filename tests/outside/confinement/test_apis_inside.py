"""An unchanged SDK inside `oncegate run`, with the gate in its API's place."""

import json
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.certificates import Authority
from support.confined import SECRET, Site

POLICY = """
[tools.create_refund]
action = "write"
resource = "refunds"
risk = "medium"
targets = ["payments"]
http = { method = "POST", path = "/v1/refunds", body = "form" }
fields.charge = "token"
fields.amount = { type = "money", currency = "USD", as = "minor", max_per_call = "50 USD" }
"""
AGENT = """import os, stripe
stripe.api_key, stripe.api_base = "sk_test_dummy", os.environ["ONCEGATE_API_PAYMENTS"]
print(stripe.Refund.create(charge="ch_1", amount=1800).status)
try:
    stripe.Refund.create(charge="ch_1", amount=90000)
except stripe.PermissionError as error:
    print(error.json_body["code"])
"""


class Refunds(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.visits.append((self.headers["Authorization"], body))
        answer = json.dumps({"id": "re_1", "object": "refund", "status": "succeeded"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def payments(confined, tmp_path):
    """A stand-in for the API, over TLS."""
    authority = Authority(tmp_path)
    site = Site()
    site.RequestHandlerClass = Refunds
    site.use_tls(*authority.issue("localhost"))
    site.url = f"https://localhost:{site.port}"
    gate = confined.home / ".oncegate"
    confined.run("true")
    with open(gate / "oncegate.toml", "a") as settings:
        settings.write(f'\n[apis.payments]\nurl = "{site.url}"\n')
    with open(gate / "policy.toml", "a") as policy:
        policy.write(POLICY)
    confined.oncegate("policy", "push", gate / "policy.toml", "--activate")
    confined.env |= {"ONCEGATE_APIS_PAYMENTS_TOKEN": SECRET, "SSL_CERT_FILE": str(authority.bundle)}
    with site:
        yield site


def test_an_sdk_refunds_within_its_cap_and_never_holds_the_key(confined, payments):
    (confined.project / "agent.py").write_text(AGENT)
    confined.env["PATH"] = f"{Path(sys.executable).parent}:{confined.env['PATH']}"
    done = confined.run(
        "python agent.py; env; cat /proc/[0-9]*/environ 2>&1 || true", "--variable=ONCEGATE_*"
    )
    assert done.stdout.split()[:2] == ["succeeded", "OVER_PER_CALL"] and SECRET not in done.stdout
    assert "`payments` was refused" in done.stderr and "OVER_PER_CALL" in done.stderr
    assert payments.visits == [(f"Bearer {SECRET}", "amount=1800&charge=ch_1")]


def test_its_host_gets_no_tunnel_under_any_name(confined, payments):
    post = "curl -sS -u dummy: -d charge=ch_1 -d amount=100"
    shell = confined.start("--wait=0")
    assert "succeeded" in shell.do(f"{post} --noproxy '' {payments.url}/v1/refunds")
    assert "TOOL_NOT_ALLOWED" in shell.do(f"{post} --noproxy '' {payments.url}/v1/payouts")
    assert "connect" in shell.do(f"{post} -k {payments.url}/v1/refunds")
    assert "403" in shell.do(f"{post} -k --noproxy '' https://127.0.0.1:{payments.port}/v1/refunds")
    assert len(payments.visits) == 1 and confined.json("pending") == []
