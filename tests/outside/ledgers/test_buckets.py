"""Archives in buckets as companies set them up: locked, versioned, busy, and reached by a role."""

import contextlib
import json
import re
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.gate import ROOMY
from support.storage import KEYS, bucket

RETENTION = """<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>
<DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention>
</Rule></ObjectLockConfiguration>"""


@pytest.fixture
def storage(gate):
    gate.env = {name: value for name, value in gate.env.items() if not name.startswith("AWS_")}
    gate.init(ROOMY)
    call(gate, "zebedee")
    with bucket(gate.folder, lockable=True) as storage:
        yield storage


def call(gate, user):
    caller = [f"--user={user}", "--agent=bot", "--permission=*:*"]
    gate.run("authorize", "read_order", '{"order_id": "7"}', *caller)


def archive(gate, place, status=0):
    return gate.run("audit", "archive", "--before", "0s", "--to", place, status=status)


@contextlib.contextmanager
def serving(answer):
    """A server on loopback, at which `answer` turns a request and its body into a reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, reply = answer(self, body)
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        do_PUT = do_POST = do_HEAD = do_DELETE = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_archive_goes_into_a_locked_bucket_and_survives_a_503(gate, storage):
    storage.configure("object-lock", RETENTION)
    faults = [500, 503]

    def relay(request, body):
        if request.command == "PUT":
            assert "content-md5" in request.headers
            if faults:
                return faults.pop(), [], b"<Error><Code>SlowDown</Code></Error>"
        with contextlib.closing(HTTPConnection(storage.endpoint.removeprefix("http://"))) as real:
            real.request(request.command, request.path, body, dict(request.headers))
            reply = real.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    gate.env |= KEYS
    with serving(relay) as front:
        archive(gate, f"s3://logs/gate?endpoint={front}")
        assert faults == [] and storage.versions() == 1
        gate.run("audit", "verify")

        # The lock keeps the name, so the erasure must not report success.
        assert "Object Lock" in gate.run("audit", "erase", "--user", "zebedee", status=2).stderr
        call(gate, "alice")
        archive(gate, f"s3://logs/gate?endpoint={front}")
        gate.run("audit", "verify")


def test_an_erasure_leaves_no_earlier_version_and_an_error_has_its_code(gate, storage):
    gate.env |= KEYS | {"AWS_SECRET_ACCESS_KEY": "another"}
    assert "SignatureDoesNotMatch" in archive(gate, storage.place, status=2).stderr
    gate.env |= KEYS
    archive(gate, storage.place)
    before = storage.names()
    gate.run("audit", "erase", "--user", "zebedee")
    assert storage.names() != before and storage.versions() == 1


@pytest.mark.parametrize("source", ["web identity", "container"])
def test_a_role_gives_the_credentials(gate, storage, source):
    xml, asked = storage.role_credentials(), []
    token = gate.write("token", "of-the-pod\n")

    def element(name):
        return re.search(f"<{name}>([^<]+)", xml.decode())[1]

    def give(request, body):
        asked.append(f"{request.headers['authorization']} {body.decode()}")
        keys = {name: element(name) for name in ["AccessKeyId", "SecretAccessKey", "Expiration"]}
        document = json.dumps(keys | {"Token": element("SessionToken")}).encode()
        return 200, [], xml if request.command == "POST" else document

    with serving(give) as url:
        if source == "web identity":
            gate.env["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(token)
            gate.env["AWS_ROLE_ARN"] = "arn:aws:iam::111122223333:role/gate"
            gate.env["AWS_ENDPOINT_URL_STS"] = url
        else:
            gate.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(token)
            gate.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = url
        archive(gate, storage.place)
    assert len(asked) == 1 and "of-the-pod" in asked[0]
    assert storage.versions() == 1
