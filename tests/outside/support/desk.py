"""A served gate with people at their browsers, directly or as a company would run it."""

import base64
import contextlib
import hashlib
import shutil

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from support.gate import ALICE, REFUNDS, free_port
from support.people import QUIET, Person
from support.programs import nginx

PROXY = """server {{
  listen 127.0.0.1:{outer} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
  location / {{ proxy_pass http://127.0.0.1:{inner}; proxy_buffering off; }}
}}"""


def launch(playwright, certificate=None):
    flags = []
    if certificate:
        key = x509.load_pem_x509_certificate(certificate.read_bytes()).public_key()
        pin = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
        flags = [f"--ignore-certificate-errors-spki-list={base64.b64encode(pin.digest()).decode()}"]
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET + flags)


class Desk(contextlib.ExitStack):
    """With `tls` and `database`, it is behind nginx at a `public_url`, and on that database."""

    def __init__(self, gate, browser, tls=None, database=None):
        super().__init__()
        self.gate, self.browser, self.people = gate, browser, []
        self.tls, self.database = tls, database

    def start(self, policy=REFUNDS, settings=""):
        inner = 0
        if self.tls:
            inner, outer = free_port(), free_port()
            self.gate.env["ONCEGATE_LEDGER_URL"] = self.database.new_url()
            self.gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "5000"
            self.gate.env["ONCEGATE_SERVER_PUBLIC_URL"] = f"https://localhost:{outer}"
            http = PROXY.format(inner=inner, outer=outer, certificate=self.tls[0], key=self.tls[1])
            self.enter_context(nginx(self.gate.folder, outer, http))
        self.gate.init(policy, settings)
        self.agent, self.app = self.gate.agent_key(), self.gate.app_key()
        self.server = self.gate.serve(inner)

    def enrol(self, name, *flags, **options):
        invitation = self.gate.json("person", "invite", name, *flags)["url"]
        self.people.append(Person(self.browser, **options).enrol(invitation))
        self.callback(self.people[-1].page.context.close)
        return self.people[-1]

    def propose(self, call):
        return self.server.post("/v1/propose", self.agent, call).json

    def collect(self, request):
        return self.server.post(f"/v1/intents/{request['intent_id']}/collect", self.agent).json

    def authorize(self, call):
        return self.server.post("/v1/authorize", self.app, call | ALICE)["code"]
