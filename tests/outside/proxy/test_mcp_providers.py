"""Authorization servers whose metadata is as the large providers write it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.gate import REFUNDS
from support.people import Person


@pytest.fixture
def metadata():
    """What a protected server on loopback, which is its own authorization server, says of that."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.reply(201, {"client_id": "new"}) if self.path == "/new" else self.reply(401, {})

        def do_GET(self):
            resource = {"resource": url, "authorization_servers": [url], "scopes_supported": None}
            self.reply(200, resource if "protected-resource" in self.path else about)

        def reply(self, status, document):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        about = {"issuer": url, "authorization_endpoint": f"{url}/ask", "token_endpoint": url}
        about |= {"registration_endpoint": f"{url}/new", "scopes_supported": None}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield about
        server.shutdown()


@pytest.fixture
def connect(gate, metadata, browser):
    """Starts a gate with more settings for the server, and gives its answer to a person."""
    upstream = f'[upstreams.crm]\nurl = "{metadata["issuer"]}"\nlogin = "each_user"\n'
    server = gate.init(REFUNDS, upstream).serve()
    person = Person(browser).enrol(gate.json("person", "invite", "alice")["url"])

    def connect(settings="", **env):
        gate.configure(upstream + settings)
        prefix = "__Host-" if env else ""
        cookie = {"Cookie": prefix + person.headers()["Cookie"]}
        return gate.serve(**env).get("/connect/crm", headers=cookie)

    yield connect
    person.page.context.close()
    server.stop()


def asked(reply):
    assert reply.status == 303, reply.text
    return dict(parse_qsl(urlsplit(reply.headers["location"]).query))


def test_a_provider_that_takes_pkce_unannounced_needs_a_client_that_an_operator_made(
    metadata, connect
):
    assert "client_id" in connect().text
    assert asked(connect('client_id = "own"'))["code_challenge_method"] == "S256"
    metadata["code_challenge_methods_supported"] = ["plain"]
    assert "does not offer PKCE" in connect('client_id = "own"').text


def test_the_gate_names_itself_by_a_document_that_it_serves(gate, metadata, connect):
    metadata["code_challenge_methods_supported"] = ["S256"]
    metadata["client_id_metadata_document_supported"] = True
    public = {"ONCEGATE_SERVER_PUBLIC_URL": "https://gate.test"}
    query = asked(connect(**public))
    document = gate.servers[-1].get(query["client_id"].removeprefix("https://gate.test"))
    assert document["client_id"] == query["client_id"]
    assert document["redirect_uris"] == [query["redirect_uri"]]
    assert asked(connect("client_document = false", **public))["client_id"] == "new"
