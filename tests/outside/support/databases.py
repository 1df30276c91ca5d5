"""Real Postgres and Redis servers, on free loopback ports in temporary folders."""

import collections
import contextlib
import itertools
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from support.gate import PASSWORD, eventually, free_port


class Database:
    account, stop_signal = None, signal.SIGINT

    def __init__(self, *settings, tls=None):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="oncegate-")), free_port()
        self.settings, self.count = list(settings), itertools.count(1)
        files = [Path(shutil.copy(file, self.folder)) for file in tls or []]
        for path in [self.folder, *files]:
            path.chmod(0o700)
            if self.account:
                shutil.chown(path, self.account)
        self.create(files)
        self.start()

    def start(self):
        def is_up():
            if self.process is None or self.process.poll() is not None:
                with (self.folder / "log").open("a") as log:
                    self.process = subprocess.Popen(
                        self.command(), cwd=self.folder, user=self.account, stdout=log, stderr=log
                    )
            return self.answers()

        self.process = None
        eventually(is_up, 60)

    def kill(self):
        """As a crash would, with no time to write anything."""
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)
        shutil.rmtree(self.folder)


class Postgres(Database):
    # Postgres refuses to run as root.
    account = "postgres" if os.geteuid() == 0 else None
    # Otherwise it would first sync files that are about to be deleted.
    stop_signal = signal.SIGQUIT

    def create(self, tls):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        initdb = [self.programs / "initdb", "-N", "-A", "trust", "-U", "gate", "-E", "UTF8", "data"]
        subprocess.run(initdb, cwd=self.folder, user=self.account, check=True, capture_output=True)
        if tls:
            self.settings += ["-l", f"--ssl_cert_file={tls[0]}", f"--ssl_key_file={tls[1]}"]

    def command(self):
        place = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "400"]
        return [self.programs / "postgres", *place, *self.settings]

    def sql(self, query, url=None):
        psql = [self.programs / "psql", "-XqAt", url or self.base_url(), "-c", query]
        return subprocess.run(psql, capture_output=True, text=True).stdout.strip()

    def answers(self):
        return self.sql("SELECT 1") == "1"

    def base_url(self, port=None, name="postgres"):
        return f"postgres://gate:{PASSWORD}@localhost:{port or self.port}/{name}"

    def new_url(self, port=None):
        name = f"gate{next(self.count)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.base_url(port, name)


class Standby(Postgres):
    """A copy of `primary`, which then answers no commit before this has it on disk."""

    def __init__(self, primary):
        self.primary = primary
        super().__init__()
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")
        eventually(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")

    def create(self, tls):
        self.programs, source = self.primary.programs, self.primary.base_url()
        copy = [self.programs / "pg_basebackup", "-NR", "-c", "fast", "-D", "data", "-d", source]
        subprocess.run(copy, cwd=self.folder, user=self.account, check=True, capture_output=True)


class Redis(Database):
    def create(self, tls):
        if tls:
            self.tls_port = free_port()
            self.settings += ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
            self.settings += ["--tls-cert-file", tls[0], "--tls-key-file", tls[1]]

    def command(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--databases", "1024"]
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return ["redis-server", *place, *durable, "--requirepass", PASSWORD, *self.settings]

    def answers(self):
        ping = ["redis-cli", "-p", str(self.port), "-a", PASSWORD, "dbsize"]
        return subprocess.run(ping, capture_output=True).stdout.strip().isdigit()

    def base_url(self, port=None):
        return f"redis://:{PASSWORD}@localhost:{port or self.port}"

    def new_url(self, port=None):
        return f"{self.base_url(port)}/{next(self.count)}"


class Cable:
    """Carries bytes to a database until it is cut. Then it drops them and closes nothing.

    With `delay`, they take that many seconds each way.
    """

    def __init__(self, port, delay=0):
        self.delay = delay
        self.listener, self.is_cut = socket.create_server(("127.0.0.1", 0)), False
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        while True:
            near, far = self.listener.accept()[0], socket.socket()
            if self.is_cut:
                threading.Thread(target=self._carry, args=(near, far), daemon=True).start()
                continue
            if far.connect_ex(("127.0.0.1", port)):
                near.close()
                continue
            for ends in [(near, far), (far, near)]:
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                carry = self._carry_slowly if self.delay else self._carry
                threading.Thread(target=carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        has_dropped = False
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                has_dropped |= self.is_cut
                if not has_dropped:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            eventually(lambda: not self.is_cut, 600)
            sink.shutdown(socket.SHUT_RDWR)

    def _carry_slowly(self, source, sink):
        on_the_way, sources = collections.deque(), [source]
        with contextlib.suppress(OSError):
            while sources or on_the_way:
                wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
                if not select.select(sources, [], [], wait)[0]:
                    sink.sendall(on_the_way.popleft()[1])
                elif data := source.recv(1 << 16):
                    on_the_way.append((time.monotonic() + self.delay, data))
                else:
                    sources = []
            sink.shutdown(socket.SHUT_WR)
