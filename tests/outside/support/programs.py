"""Other programs that a test starts, and ends."""

import contextlib
import subprocess

from support.gate import ROOT, accepts, eventually


@contextlib.contextmanager
def listening(port, *command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            eventually(lambda: accepts(port))
            yield process
        finally:
            process.terminate()


def nginx(folder, port, http):
    """nginx with `http` as its whole http block."""
    temporary = " ".join(
        f"{kind}_temp_path {folder};"
        for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {temporary}\n{http} }}"
    )
    return listening(port, "/usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf")


def shipped_nginx(folder, port, replicas, tls):
    """`deploy/nginx.conf` with these two replicas, and this certificate and key."""
    settings = (ROOT / "deploy/nginx.conf").read_text()
    own = [f"127.0.0.1:{port}", *(f"127.0.0.1:{replica.port}" for replica in replicas), *tls]
    shipped = ["443", "10.0.1.11:8470", "10.0.1.12:8470", "/etc/ssl/gate.crt", "/etc/ssl/gate.key"]
    for old, new in zip(shipped, own, strict=True):
        assert f" {old}" in settings
        settings = settings.replace(f" {old}", f" {new}")
    return nginx(folder, port, settings)
