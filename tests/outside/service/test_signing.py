"""Tokens that stock libraries verify, from keys in a file, in the environment or in Vault."""

import hashlib
import json
import subprocess
import urllib.request
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from support.certificates import private_pem
from support.gate import ALICE, PASSWORD, REFUNDS, accepts, eventually, free_port, refund


def issue(server, key):
    return server.post("/v1/issue", key, refund(1, **ALICE))["token"]


def redeem(server, key, token):
    return server.post("/v1/redeem", key, refund(1, token=token, agent="bot"))["code"]


def verify(server, token, algorithm):
    key = jwt.PyJWKClient(f"{server.url}/.well-known/jwks.json").get_signing_key_from_jwt(token)
    return jwt.decode(token, key, [algorithm], audience="oncegate")


def key_id(token):
    return jwt.get_unverified_header(token)["kid"]


@pytest.mark.parametrize("algorithm", ["ES256", "RS256", "EdDSA"])
def test_pyjwt_and_jose_verify_a_token_from_the_jwks(gate, algorithm):
    gate.init(REFUNDS, "", "--algorithm", algorithm)
    app, server = gate.app_key(), gate.serve()
    token = issue(server, app)
    claims = verify(server, token, algorithm)
    canonical = b'{"amount":"1.00","currency":"CNY","order_id":"0018"}'
    assert claims["args_hash"] == hashlib.sha256(canonical).hexdigest()
    assert (claims["sub"], claims["agent"], claims["amount"]) == ("alice", "bot", ["1.00 CNY"])
    assert claims["exp"] - claims["iat"] == 120

    script, issuer = Path(__file__).with_name("verify_token.js"), gate.json("status")["issuer"]
    jose = ["node", script, f"{server.url}/.well-known/jwks.json", issuer, token]
    assert json.loads(subprocess.check_output(jose)) == claims


def test_rotation_strands_no_live_token_until_its_key_is_retired(gate):
    gate.init(REFUNDS, "", "--algorithm", "HS256")
    app, server = gate.app_key(), gate.serve()
    assert server.get("/.well-known/jwks.json")["keys"] == []
    tokens = []
    for algorithm in ["ES256", "EdDSA", "RS256"]:
        tokens.append([issue(server, app), issue(server, app)])
        new = gate.json("signing-key", "rotate", "--algorithm", algorithm)["key_id"]
        eventually(lambda new=new: key_id(issue(server, app)) == new)
    server.stop()
    server = gate.serve()
    assert verify(server, tokens[1][0], "ES256")["sub"] == "alice"
    for first, second in tokens:
        assert redeem(server, app, first) == "OK"
        gate.run("signing-key", "retire", key_id(second))
        assert redeem(server, app, second) == "INTENT_TAMPERED"
    assert [key["kid"] for key in server.get("/.well-known/jwks.json")["keys"]] == [new]
    assert "rotate it first" in gate.run("signing-key", "retire", new, status=2).stderr


def test_keys_from_the_environment_leave_none_on_disk(gate):
    key = ed25519.Ed25519PrivateKey.generate()
    gate.env |= {
        "ONCEGATE_SIGNING_KEY": private_pem(key).decode(),
        "ONCEGATE_SIGNING_SECRET": "7" * 64,
    }
    app, server = gate.init().app_key(), gate.serve()
    assert jwt.decode(issue(server, app), key.public_key(), ["EdDSA"], audience="oncegate")
    assert list(gate.dir.glob("keys/*")) == []


class Vault:
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        flags = [f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={PASSWORD}"]
        command = ["vault", "server", "-dev", "-dev-no-store-token", *flags]
        log = folder / "vault.log"
        self.process = subprocess.Popen(command, stdout=log.open("w"), stderr=subprocess.STDOUT)
        eventually(lambda: accepts(port) and "Root Token" in log.read_text())
        self.post("sys/mounts/transit", type="transit")

    def post(self, path, **body):
        url, headers = f"{self.url}/v1/{path}", {"X-Vault-Token": PASSWORD}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        return json.loads(urllib.request.urlopen(request).read() or "{}")


@pytest.fixture
def vault(tmp_path):
    vault = Vault(tmp_path)
    yield vault
    vault.process.kill()
    vault.process.wait()


@pytest.mark.parametrize(
    ("kind", "algorithm"), [("ecdsa-p256", "ES256"), ("rsa-2048", "RS256"), ("ed25519", "EdDSA")]
)
def test_a_key_stays_in_vault_rotates_there_and_fails_closed(vault, gate, kind, algorithm):
    vault.post("transit/keys/oncegate", type=kind)
    gate.env["ONCEGATE_SIGNING_VAULT_TOKEN"] = PASSWORD
    gate.init(REFUNDS, f'[signing]\nvault_url = "{vault.url}"')
    app, server = gate.app_key(), gate.serve()
    old = issue(server, app)
    assert not (gate.dir / "keys/signing.key").exists()

    vault.post("transit/keys/oncegate/rotate")
    new = eventually(lambda: key_id(token := issue(server, app)) != key_id(old) and token)
    assert [verify(server, token, algorithm)["sub"] for token in (old, new)] == ["alice"] * 2
    assert redeem(server, app, old) == "OK"

    vault.post("sys/seal")
    refused = server.post("/v1/issue", app, refund(1, **ALICE))
    assert (refused.status, refused["code"]) == (503, "UNAVAILABLE")
    assert redeem(server, app, new) == "OK"


def test_a_server_renews_its_vault_token(vault, gate):
    vault.post("transit/keys/oncegate", type="ecdsa-p256")
    gate.env["ONCEGATE_SIGNING_VAULT_TOKEN"] = PASSWORD
    app = gate.init(REFUNDS, f'[signing]\nvault_url = "{vault.url}"').app_key()
    login = vault.post("auth/token/create", period="12s")["auth"]
    gate.serve(ONCEGATE_SIGNING_VAULT_TOKEN=login["client_token"])

    def end():
        return vault.post("auth/token/lookup", token=login["client_token"])["data"]["expire_time"]

    first = end()
    eventually(lambda: end() > first)
    assert issue(gate.servers[0], app)
