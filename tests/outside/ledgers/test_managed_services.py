"""Databases and identity providers as companies rent them."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from support.certificates import Authority
from support.databases import Postgres, Redis
from support.gate import ALICE, PASSWORD, UNATTENDED, free_port, refund
from support.programs import listening


def test_replicas_share_postgres_behind_pgbouncer_with_a_private_root(gate):
    authority, port = Authority(gate.folder), free_port()
    with Postgres(tls=(files := authority.issue("db.internal"))) as database:
        folder = database.folder
        (folder / "users").write_text(f'"gate" "{PASSWORD}"\n')
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 4\nserver_round_robin = 1\nclient_tls_sslmode = require\n"
            f"client_tls_cert_file = {files[0].name}\nclient_tls_key_file = {files[1].name}\n"
        )
        pooler = shutil.which("pgbouncer", path="/usr/sbin:/usr/bin")
        quiet = {"stderr": subprocess.DEVNULL, "cwd": folder, "user": database.account}
        with listening(port, pooler, "pool.ini", **quiet):
            url, root = (
                database.new_url(port),
                shutil.copy(authority.bundle, gate.folder / "own.pem"),
            )
            stranger = Authority(gate.folder).bundle
            for query in [
                "sslmode=verify-ca",
                f"sslmode=verify-full&sslrootcert={root}",
                f"sslmode=verify-ca&sslrootcert={stranger}",
            ]:
                assert (
                    "certificate" in gate.run("init", "--ledger", f"{url}?{query}", status=2).stderr
                )
            gate.env["ONCEGATE_LEDGER_URL"] = f"{url}?sslmode=verify-ca&sslrootcert={root}"
            gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "10000"
            app, replicas = gate.init(UNATTENDED).app_key(), [gate.serve(), gate.serve()]

            def decide(number):
                return replicas[number % 2].post("/v1/authorize", app, refund(1, **ALICE))["code"]

            with ThreadPoolExecutor(8) as pool:
                codes = list(pool.map(decide, range(120)))
            assert (codes.count("OK"), codes.count("OVER_DAILY_CAP")) == (100, 20)
            gate.run("backup", "copy")
            gate.run("audit", "erase", "--user", "alice")
            gate.run("audit", "replay")
            for replica in replicas:
                replica.stop()


def test_redis_with_a_private_root_and_hidden_settings(gate):
    authority = Authority(gate.folder)
    with Redis("--rename-command", "CONFIG", "", tls=authority.issue("localhost")) as database:
        gate.env["ONCEGATE_LEDGER_URL"] = f"rediss://:{PASSWORD}@localhost:{database.tls_port}"
        gate.env["ONCEGATE_LEDGER_ROOT_CERTIFICATE"] = str(authority.bundle)
        assert "hidden-settings" in gate.run("init", status=2).stderr
        gate.env["ONCEGATE_LEDGER_ACCEPTED_RISKS"] = '["hidden-settings"]'
        gate.run("init")


def test_a_token_may_use_es512_name_no_key_and_state_no_role(gate, receiver):
    keys = [ec.generate_private_key(ec.SECP521R1()) for _ in range(3)]
    public = [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) for key in keys]
    receiver.document = {"keys": public[:2]}
    settings = f"""[identity]\njwks_url = "{receiver.url}"\nissuer = "k8s"\naudience = "gate"
        roles = {{ "sub=system:shop" = ["executor"], "cid=bot" = ["agent"] }}
        permissions = {{ "*" = ["*:orders"] }}"""
    server = gate.init(UNATTENDED, settings).serve()

    def token(key, **claims):
        times = {"nbf": int(time.time()) + 30, "exp": int(time.time()) + 600}
        return jwt.encode({"iss": "k8s", "aud": ["gate"]} | times | claims, key, "ES512")

    def authorize(key, sub):
        return server.post("/v1/authorize", token(key, sub=sub), refund(1, **ALICE)).status

    assert authorize(keys[1], "system:shop") == 200
    assert (authorize(keys[1], "system:other"), authorize(keys[2], "system:shop")) == (403, 401)
    assert server.post("/v1/propose", token(keys[0], sub="kim", cid="bot"), refund(1)).status == 200
    record = gate.audit()[-1]
    assert (record["actor"], record["credential"]) == ("bot", "jwt")
