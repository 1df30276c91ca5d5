"""Other programs that a test starts, and ends."""

import contextlib
import subprocess

from support.gate import accepts, eventually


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
