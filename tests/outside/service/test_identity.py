"""Credentials from an identity provider, and SPIFFE certificates."""

import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from support.certificates import Authority
from support.gate import UNATTENDED, eventually, free_port, refund


class Provider:
    def __init__(self, receiver):
        self.receiver = receiver
        self.settings = (
            f'[identity]\njwks_url = "{receiver.url}"\nissuer = "idp"\naudience = "gate"\n'
            'attribute_claims = ["tier"]\n'
        )
        self.rotate("first")

    def rotate(self, name):
        self.name, self.key = name, ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        self.receiver.document = {"keys": [{"kty": "future"}, public | {"kid": name}]}

    def token(self, key=None, algorithm="ES256", **claims):
        claims = {"iss": "idp", "aud": "gate", "sub": "alice", "exp": time.time() + 600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or self.key, algorithm, {"kid": self.name})


def test_a_jwt_gives_user_agent_and_permissions_and_an_actor_is_only_an_agent(gate, receiver):
    provider = Provider(receiver)
    server = gate.init(UNATTENDED, provider.settings).serve()
    actor = {"sub": "bot", "act": {"sub": "earlier"}}
    agent = provider.token(act=actor, roles=["operator"], permissions=["write:orders"], tier="gold")
    assert server.post("/v1/propose", agent, refund(18))["code"] == "APPROVED_BY_POLICY"
    assert server.post("/v1/freeze", agent).status == 403
    record = gate.audit()[-1]
    assert (record["actor"], record["acting_on_behalf_of"]) == ("bot", "alice")
    assert (record["permissions"], record["attributes"]) == (["write:orders"], {"tier": "gold"})
    assert server.post("/v1/freeze", provider.token(roles=["agent", "operator"])).status == 403
    assert server.post("/v1/freeze", provider.token()).status == 403
    assert server.post("/v1/freeze", provider.token(roles=["operator"]))["frozen"]


def test_plain_http_goes_through_no_proxy(gate, receiver):
    dead = f"http://127.0.0.1:{free_port()}"
    gate.env |= {"HTTP_PROXY": dead, "ALL_PROXY": dead, "NO_PROXY": "", "no_proxy": ""}
    provider = Provider(receiver)
    server = gate.init(UNATTENDED, provider.settings).serve()
    agent = provider.token(act={"sub": "bot"}, permissions=["write:orders"])
    assert server.post("/v1/propose", agent, refund(18))["code"] == "APPROVED_BY_POLICY"
    gate.run("--server", server.url, "--key", gate.key("kim", "operator"), "status")


def test_https_goes_through_the_proxy_unless_its_host_is_exempt(gate):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        address = f"127.0.0.1:{listener.getsockname()[1]}"

        def first_bytes(exempt):
            gate.env |= {"HTTPS_PROXY": f"http://kim:made-up@{address}", "NO_PROXY": exempt}
            ran = pool.submit(
                gate.run, "--server", f"https://{address}", "--key=k", "status", status=2
            )
            with listener.accept()[0] as connection:
                sent = connection.recv(4096)
            ran.result()
            return sent

        tunnel = first_bytes("other.test")
        assert tunnel.startswith(b"CONNECT ") and b"Basic a2ltOm1hZGUtdXA=" in tunnel
        tls_handshake = b"\x16\x03"
        assert first_bytes("127.0.0.1").startswith(tls_handshake)


def test_a_jwt_that_does_not_hold_is_401_and_the_provider_may_rotate(gate, receiver):
    provider = Provider(receiver)
    server = gate.init(UNATTENDED, provider.settings).serve()

    def status(**claims):
        return server.get("/v1/status", provider.token(roles=["auditor"], **claims)).status

    assert status() == 200
    for fault in [
        *({claim: None} for claim in ["iss", "aud", "exp", "sub"]),
        {"iss": "other"},
        {"aud": "other"},
        {"exp": time.time() - 1},
        {"nbf": time.time() + 300},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"key": "k" * 32, "algorithm": "HS256"},
    ]:
        assert status(**fault) == 401, fault
    provider.rotate("second")
    eventually(lambda: status() == 200)


def test_one_person_counts_once_by_key_and_by_jwt(gate, receiver):
    provider = Provider(receiver)
    two = UNATTENDED.replace('"low"\nsummary', '"high"\napproval = { count = 2 }\nsummary')
    server = gate.init(two, provider.settings).serve()
    intent = server.post("/v1/propose", gate.agent_key(), refund(18))["intent_id"]
    for credential, answer in [
        (gate.key("laptop", "approver", "--user", "Bob"), "pending"),
        (provider.token(sub="bob", roles=["approver"]), "pending"),
        (provider.token(sub="carol", roles=["approver"]), "allow"),
    ]:
        assert server.post(f"/v1/intents/{intent}/approve", credential)["decision"] == answer


def test_a_group_claim_that_is_a_string_is_one_name(gate, receiver):
    provider = Provider(receiver)
    policy = UNATTENDED.replace('"low"\nsummary', '"high"\napproval.groups = ["Finance"]\nsummary')
    server = gate.init(policy, provider.settings).serve()
    intent = server.post("/v1/propose", gate.agent_key(), refund(18))["intent_id"]
    for group, status in [("Finance Interns", 403), ("Finance", 200)]:
        token = provider.token(sub="bob", roles=["approver"], groups=group)
        assert server.post(f"/v1/intents/{intent}/approve", token).status == status


def test_an_audience_that_is_no_url_binds_a_token_to_one_hosted_server(gate, receiver):
    provider = Provider(receiver)
    servers = '[upstreams.a]\ncommand = ["true"]\n[upstreams.b]\ncommand = ["true"]\n'
    own = 'server_audiences.a = "6e74172b"\nserver_scopes.a = ["api://a/tools"]\n'
    server = gate.init(UNATTENDED, provider.settings + own + servers).serve()
    token = provider.token(aud="6e74172b", roles=["operator"])
    statuses = [server.post(path, token, {}).status for path in ["/mcp/a", "/mcp/b", "/v1/freeze"]]
    assert statuses == [400, 401, 401]
    metadata = server.get("/.well-known/oauth-protected-resource/mcp/a")
    assert metadata["scopes_supported"] == ["api://a/tools"]

    gate.configure(provider.settings + 'server_audiences.a = "gate"\n' + servers)
    assert "must differ" in gate.run("serve", "--listen", "127.0.0.1:0", status=2).stderr


def test_a_workload_is_its_one_spiffe_id_under_its_own_domains_bundle(gate):
    own, partner, stranger = (Authority(gate.folder) for _ in range(3))
    certificate, key = own.issue("localhost")
    bot = "spiffe://example.org/bot"
    settings = f"""
        [server]
        tls_certificate = "{certificate}"
        tls_key = "{key}"
        [identity.trust_bundles]
        "example.org" = "{own.bundle}"
        "partner.test" = "{partner.bundle}"
        [identity.workloads."{bot}"]
        roles = ["agent"]
        user = "alice"
        permissions = ["write:orders"]
    """
    server = gate.init(UNATTENDED, settings).serve(tls=own.context())

    def propose(client):
        connection = server.connect(own.context(client))
        return server.post("/v1/propose", body=refund(18), connection=connection)

    assert propose(own.issue(bot)).status == 200
    assert gate.audit()[-1]["actor"] == bot
    for client in [
        None,
        own.issue("spiffe://example.org/unlisted"),
        own.issue(bot, "spiffe://example.org/second"),
        own.issue("spiffe://example.org/x/../bot"),
        partner.issue(bot),
    ]:
        assert propose(client).status == 401
    for client in [stranger.issue(bot), own.issue(bot, is_ca=True)]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            propose(client)

    for fresh, file in zip(stranger.issue("localhost"), [certificate, key], strict=True):
        fresh.replace(file)
    server.tls = stranger.context()

    def is_renewed():
        try:
            return server.get("/healthz", connection=server.connect()).status == 200
        except ssl.SSLError:
            return False

    eventually(is_renewed)
