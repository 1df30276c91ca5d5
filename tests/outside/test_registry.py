"""Packs go to and come from a real OCI registry."""

import subprocess

from support.gate import REFUNDS, UNATTENDED, free_port
from support.programs import listening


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
