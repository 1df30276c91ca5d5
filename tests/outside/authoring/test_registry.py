"""Packs go to and come from a real OCI registry."""

import json
import subprocess

from support.gate import PASSWORD, REFUNDS, UNATTENDED, free_port
from support.programs import listening, nginx


def test_a_pack_comes_back_by_its_digest_and_by_nothing_else(gate):
    publisher = gate.json("policy", "keygen", "security")["public_key"]
    gate.run("policy", "pack", gate.write("first.toml", REFUNDS), "--output", "first.pack")
    gate.configure(f'[policy]\npublishers = ["{publisher}"]')
    gate.run("init", "--policy", "first.pack")
    version = gate.json("policy", "pack", gate.write("next.toml", UNATTENDED))["policy_version"]

    port, storage = free_port(), gate.folder / "registry"
    settings = gate.write(
        "registry.yaml",
        f"version: 0.1\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: '{storage}'}}}}\n",
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with listening(port, "docker-registry", "serve", settings, **quiet):
        tag = f"localhost:{port}/policies/refunds:latest"
        pinned = gate.json("policy", "publish", "policy.pack", tag)["reference"]
        gate.run("policy", "publish", "first.pack", tag)
        assert "a tag can be moved" in gate.run("policy", "pull", tag, status=2).stderr
        assert gate.json("policy", "pull", pinned, "-o", "pulled.pack")["policy_version"] == version

        for blob in storage.glob("**/data"):
            blob.write_bytes(blob.read_bytes().replace(b"100.00 CNY", b"900.00 CNY"))
        altered = gate.run("policy", "pull", pinned, "-o", "altered.pack", status=2)
        assert "digest" in altered.stderr.lower()
        assert not (gate.folder / "altered.pack").exists()

    remote = ["--server", gate.serve().url, "--key", gate.app_key()]
    gate.run(*remote, "policy", "push", "next.toml", "--activate", status=2)
    gate.run(*remote, "policy", "push", "pulled.pack", "--activate")
    assert gate.json("status")["policy_version"] == version


def test_a_login_comes_from_dockers_credential_helper(gate):
    gate.run("policy", "keygen", "security")
    gate.run("policy", "pack", gate.write("policy.toml", REFUNDS))
    port, front = free_port(), free_port()
    storage = f"storage: {{filesystem: {{rootdirectory: '{gate.folder}/registry'}}}}"
    http = f"http: {{addr: '127.0.0.1:{port}', relativeurls: true}}"
    settings = gate.write("registry.yaml", f"version: 0.1\n{http}\n{storage}\n")
    users = gate.write("users", f"kim:{{PLAIN}}{PASSWORD}\n")
    # It takes no upload in chunks, either.
    guard = f"""server {{ listen 127.0.0.1:{front}; client_max_body_size 0;
        auth_basic registry; auth_basic_user_file {users};
        if ($request_method = PATCH) {{ return 405; }}
        location / {{ proxy_pass http://127.0.0.1:{port}; }} }}"""
    login = json.dumps({"Username": "kim", "Secret": PASSWORD})
    gate.write("docker-credential-own", f"#!/bin/sh\ncat >/dev/null\necho '{login}'").chmod(0o700)
    gate.env |= {"DOCKER_CONFIG": str(gate.folder), "PATH": f"{gate.folder}:{gate.env['PATH']}"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    publish = ["policy", "publish", "policy.pack", f"localhost:{front}/refunds:1"]
    with (
        listening(port, "docker-registry", "serve", settings, **quiet),
        nginx(gate.folder, front, guard),
    ):
        gate.run(*publish, status=2)
        gate.write("config.json", '{"credsStore": "own"}')
        gate.run(*publish)
