"""A server says when it cannot decide, and prepares for a module before that is active."""

import resource

from support.gate import ALICE, ROOMY, ROOT, refund


def test_a_server_that_cannot_write_is_not_ready_until_it_can(gate):
    app = gate.init(ROOMY).app_key()
    # With its signal ignored, a limit on files fails a write as a full disk does.
    script = gate.write("serve", f'#!/bin/sh\ntrap "" XFSZ\nexec {gate.binary} "$@"')
    script.chmod(0o755)
    gate.binary = script
    server = gate.serve()

    def allow_files_of(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def authorize():
        return server.post("/v1/authorize", app, refund(1, **ALICE))["code"]

    assert (authorize(), server.get("/readyz").status) == ("OK", 200)
    allow_files_of(4096)
    assert (authorize(), server.get("/readyz").status) == ("UNAVAILABLE", 503)
    assert (server.get("/readyz").status, server.get("/healthz").status) == (503, 200)
    allow_files_of(resource.RLIM_INFINITY)
    assert (server.get("/readyz").status, authorize()) == (200, "OK")


def test_a_server_compiles_a_new_module_before_it_becomes_active(gate, tmp_path):
    gate.init(ROOMY)
    cache = tmp_path / "own-cache"
    gate.serve(ONCEGATE_CACHE_DIR=str(cache))

    def compiled():
        return [
            file
            for file in cache.glob("compiled/*")
            if file.is_file() and file.stat().st_size > 9999
        ]

    before = len(compiled())
    # An empty custom section makes it a module of one's own, which the gate does not replace.
    module = tmp_path / "own.wasm"
    module.write_bytes((ROOT / "tests/frozen/1/module.wasm").read_bytes() + b"\0\2\1x")
    gate.run("policy", "push", gate.write("old.toml", ROOMY), "--module", module, "--activate")
    # No call has reached the server, so only the announcement can have made it compile.
    assert len(compiled()) == before + 1
