"""OAuth on both sides of the gate, with a real authorization server."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata

from support.browser import visit
from support.gate import BINARY, PASSWORD, eventually, free_port
from support.people import Person
from support.programs import listening
from support.proxy import text
from support.wire import RECORDER, Wire

HERE = Path(__file__).parent
BROWSER = str(HERE.parent / "support/browser.py")
REDIRECT = "http://127.0.0.1:1/back"
POLICY = "".join(
    f'[tools.{name}]\naction = "{action}"\nresource = "things"\nrisk = "low"\n'
    for name, action in [("look", "read"), ("get_name", "read"), ("fail", "write")]
)
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture
def provider(tmp_path, request):
    """Its URL. A test may give the seconds for which its tokens live."""
    port, seconds = free_port(), getattr(request, "param", 600)
    command = ["node", HERE / "upstreams/provider.js", port, seconds]
    with (tmp_path / "grants").open("w") as grants, listening(port, *command, stdout=grants):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def protected(provider):
    port = free_port()
    with listening(port, sys.executable, HERE / "upstreams/protected.py", port, provider):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture
def hosted(gate, provider):
    command = f"command = {json.dumps(RECORDER)}"
    settings = f"""
        [identity]
        issuer = "{provider}"
        jwks_url = "{provider}/jwks"
        scopes = ["tools"]
        permissions = {{ "groups=support" = ["read:things"], "groups=admins" = ["*:*"] }}
        [upstreams.r]\n{command}\n[upstreams.other]\n{command}"""
    return gate.init(POLICY, settings).serve()


def grants(gate):
    lines = (gate.folder / "grants").read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def call(server, upstream, key, tool):
    params = {"name": tool, "_meta": META}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    return server.post(f"/mcp/{upstream}", key, body, headers=headers)


def python_client(url):
    kept = {}

    class Storage:
        async def get_tokens(self):
            return kept.get("tokens")

        async def set_tokens(self, tokens):
            kept["tokens"] = tokens

        async def get_client_info(self):
            return kept.get("client")

        async def set_client_info(self, client):
            kept["client"] = client

    async def redirect(page):
        kept["back"] = dict(parse_qsl(urlsplit(visit(page, until=REDIRECT)).query))

    async def come_back():
        return AuthorizationCodeResult(**kept["back"])

    async def look():
        about = OAuthClientMetadata(redirect_uris=[REDIRECT], token_endpoint_auth_method="none")
        auth = OAuthClientProvider(url, about, Storage(), redirect, come_back)
        http = httpx2.AsyncClient(auth=auth, timeout=60)
        async with Client(streamable_http_client(url, http_client=http)) as client:
            return (await client.call_tool("look")).model_dump(by_alias=True)

    return anyio.run(look)


def typescript_client(url):
    command = ["node", HERE / "mcp_sign_in.js", url, REDIRECT, "look"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as node:
        back = visit(node.stdout.readline().strip(), until=REDIRECT)
        return json.loads(node.communicate(back + "\n", timeout=60)[0])


@pytest.mark.parametrize("client", [python_client, typescript_client])
def test_an_official_client_signs_in_from_the_url_alone(gate, hosted, client):
    assert not client(f"{hosted.url}/mcp/r")["isError"]
    assert gate.audit("--tool", "look")[0]["acting_on_behalf_of"] == "kim"

    # It claims the role of an operator, too.
    token = grants(gate)[-1]["access_token"]
    assert "PERMISSION_DENIED" in text(call(hosted, "r", token, "fail")["result"])
    assert hosted.post("/v1/freeze", token).status == 401
    elsewhere = call(hosted, "other", token, "look")
    assert elsewhere.status == 401
    assert "oauth-protected-resource/mcp/other" in elsewhere.headers["www-authenticate"]


@pytest.mark.parametrize("provider", [3], indirect=True)
def test_the_gate_signs_in_and_its_proxies_outlive_a_token(gate, protected):
    gate.env["BROWSER"] = BROWSER
    (entry,) = gate.json("mcp", "add", "crm", "--url", protected)["mcpServers"].values()
    log = gate.folder / "proxy.log"
    command = [entry["command"], *entry["args"]]
    wires = [Wire(command, env=gate.env, stderr=log.open("a")).initialize() for _ in range(2)]

    def has_refreshed_twice():
        assert [text(wire.call("get_name")) for wire in wires] == ["kim", "kim"]
        return [grant["grant"] for grant in grants(gate)].count("refresh_token") >= 2

    eventually(has_refreshed_twice)
    gate.run("mcp", "logout", "crm")
    assert "oncegate mcp login crm" in text(wires[0].call("get_name"))
    gate.run("mcp", "login", "crm")
    assert text(wires[0].call("get_name")) == "kim"
    for wire in wires:
        wire.close()
    stored = b"".join(file.read_bytes() for file in [log, *gate.dir.glob("ledger.*")])
    tokens = [grant[kind] for grant in grants(gate) for kind in ["access_token", "refresh_token"]]
    assert not any(token.encode() in stored for token in tokens)


def test_client_credentials_need_no_person(gate, provider, protected):
    settings = f"""[upstreams.crm]\nurl = "{protected}"\nlogin = "client_credentials"
        client_id = "robot"\nclient_secret = "{PASSWORD}"\nissuer = "{provider}" """
    gate.init(POLICY, settings)
    wire = Wire([BINARY, "mcp", "--upstream", "crm"], cwd=gate.folder, env=gate.env).initialize()
    assert text(wire.call("get_name")) == "robot"
    wire.close()


def test_each_user_connects_their_own_account_and_erasure_removes_it(gate, protected, browser):
    gate.init(POLICY, f'[upstreams.crm]\nurl = "{protected}"\nlogin = "each_user"')
    server = gate.serve()

    def ask(key):
        return text(call(server, "crm", key, "get_name")["result"])

    alice, bob = gate.agent_key("a", "alice"), gate.agent_key("b", "bob")
    link = f"{server.pages}/connect/crm"
    assert link in ask(alice)
    person = Person(browser)
    person.enrol(gate.json("person", "invite", "alice")["url"])
    person.page.goto(link)
    assert "crm" in person.page.inner_text("main")
    assert ask(alice) == "kim"
    assert link in ask(bob)
    gate.run("audit", "erase", "--user", "alice")
    assert link in ask(gate.agent_key("c", "alice"))
