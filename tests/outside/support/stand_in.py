"""A stand-in for a vendor's API on loopback, and a gate in front of it."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from support.gate import PASSWORD, ROOT

PAYMENTS = (ROOT / "policies/payments/policy.toml").read_text()
# `Gate.close` fails if the gate has said this anywhere.
CREDENTIAL = f"sk_live_{PASSWORD}"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
HANG_UP = object()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qsl(urlsplit(self.target).query, keep_blank_values=True)

    @property
    def form(self):
        return parse_qsl(self.body.decode(), keep_blank_values=True)


class StandIn:
    """`answer` gives a body, or a status with headers and a body, or `HANG_UP`."""

    def __init__(self, port=0):
        self.seen, self.answer = [], lambda seen: {"ok": True}
        own = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                seen = Seen(self.command, self.path, headers, body)
                own.seen.append(seen)
                answer = own.answer(seen)
                if answer is HANG_UP:
                    self.close_connection = True
                else:
                    self.reply(*answer if isinstance(answer, tuple) else (200, {}, answer))

            def reply(self, status, headers, body):
                if isinstance(body, dict | list):
                    headers, body = JSON | headers, json.dumps(body).encode()
                self.send_response(status)
                for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in [body] if isinstance(body, bytes) else body:
                    if piece:
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                self.wfile.write(b"0\r\n\r\n")

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.server.handle_error = lambda *arguments: None
        self.port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Fronted:
    """A served gate with one API, and an agent's key for it."""

    def __init__(
        self, gate, url, policy=PAYMENTS, name="payments", more="", settings="", own_port=None
    ):
        if own_port:
            self.own_port, more = own_port, f'listen = "127.0.0.1:{own_port}"\n{more}'
        credential = "" if "client_id" in more else f'token = "{CREDENTIAL}"'
        gate.init(policy, f'{settings}\n[apis.{name}]\nurl = "{url}"\n{credential}\n{more}')
        self.gate, self.name, self.key, self.server = gate, name, gate.agent_key(), gate.serve()

    @property
    def url(self):
        return f"{self.server.url}/api/{self.name}"

    def request(self, method, path, body=None, headers=FORM, key=None):
        headers = headers if body or headers is not FORM else {}
        path = f"/api/{self.name}{path}"
        return self.server.request(method, path, key or self.key, body, headers)

    def approve(self):
        (request,) = self.gate.json("pending")
        self.gate.run("approve", request["intent_id"], "--as", "alice")

    def spent(self):
        return sum(float(row["spent"]) for row in self.gate.json("budgets"))
