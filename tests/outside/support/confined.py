"""A made-up account with a home folder, secrets and a repository, for `oncegate run`."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.gate import BINARY, eventually

SECRET = "made-up-secret"
NOBODY = 65534
# Only root can also be another account.
ACCOUNTS = [0, NOBODY] if os.getuid() == 0 else [os.getuid()]


class Confined:
    def __init__(self, cache, account=ACCOUNTS[0]):
        self.account, self.started = account, []
        self.folder = Path(tempfile.mkdtemp(prefix="confined-")).resolve()
        self.home, self.project = self.folder / "home", self.folder / "home/project"
        self.binary = BINARY
        if account != os.getuid():
            self.binary = cache / "oncegate"
            if not self.binary.exists():
                shutil.copy(BINARY, self.binary)
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "USER": "alice",
            "CLOUD_TOKEN": SECRET,
            "ONCEGATE_CACHE_DIR": str(cache / str(account)),
            "ONCEGATE_APPROVAL_DESKTOP_NOTICE": "false",
        }
        (cache / str(account)).mkdir(0o700, exist_ok=True)
        for folder in [self.folder, cache / str(account)]:
            os.chown(folder, account, -1)
        self.outside(
            f"""mkdir -p home/.ssh home/project/src && cd home && echo {SECRET} >.ssh/id_ed25519
            git config --global user.name alice && git config --global user.email alice@localhost
            git init -q --bare -b main ../remote.git && cd project && git init -q -b main
            echo 'plain notes' >notes.txt && echo one >src/one.txt && git add -A
            git commit -qm First && git remote add origin {self.folder}/remote.git
            echo TOKEN={SECRET} >.env""",
            cwd=self.folder,
        )

    def options(self, **more):
        user = {"user": self.account, "group": self.account, "extra_groups": []}
        own = {"cwd": self.project, "env": self.env, "text": True, "stdin": subprocess.DEVNULL}
        return own | (user if self.account != os.getuid() else {}) | more

    def call(self, words, status, **more):
        options = self.options(capture_output=True, timeout=200, **more)
        done = subprocess.run(list(map(str, words)), **options)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def outside(self, script, status=0, **more):
        """What the user does, with no gate."""
        return self.call(["sh", "-ec", script], status, **more).stdout

    def oncegate(self, *words, status=0, **more):
        return self.call([self.binary, *words], status, **more)

    def json(self, *words):
        return json.loads(self.oncegate("--json", *words).stdout)

    def run(self, script, *flags, status=0, **more):
        return self.oncegate("run", *flags, "--", "sh", "-ec", script, status=status, **more)

    def start(self, *flags, **more):
        self.started.append(Shell(self, flags, more))
        return self.started[-1]

    def waiting(self):
        return eventually(lambda: self.json("pending"), 90)[0]

    def approve(self, expected, *flags):
        """Only the call that the test expects."""
        request = self.waiting()
        assert request["arguments"].items() >= expected.items(), request
        self.oncegate("approve", request["intent_id"], "--as=alice", *flags)
        return request

    def calls(self, tool):
        lines = self.oncegate("audit", "list", "--json", f"--tool={tool}").stdout.splitlines()
        return [record for record in map(json.loads, lines) if record["event"] == "authorize"]

    def close(self):
        for shell in self.started:
            shell.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Shell:
    """A run that goes on while the test does things outside."""

    def __init__(self, confined, flags, more):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        words = [confined.binary, "run", *flags, "--", "sh"]
        self.process = subprocess.Popen(words, **confined.options(**pipes, **more))
        self.do("true")

    def send(self, script):
        self.process.stdin.write(f"( {script}\n) </dev/null 2>&1; echo; echo end of output\n")
        self.process.stdin.flush()

    def output(self):
        lines = []
        while (line := self.process.stdout.readline()) != "end of output\n":
            assert line, self.process.stderr.read()
            lines.append(line)
        return "".join(lines).strip()

    def do(self, script):
        self.send(script)
        return self.output()

    def end(self):
        """What `run` itself has said."""
        return self.process.communicate(timeout=60)[1]

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()


class Site(ThreadingHTTPServer):
    """A server of the test's own on loopback, which answers from `pages` and counts visits."""

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Page)
        self.port, self.visits, self.pages = self.server_port, [], {"/": b"the site"}
        self.url, self.place = f"http://{host}:{self.port}", {"host": host, "port": self.port}

    def use_tls(self, certificate, key):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        body = self.server.pages.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass
