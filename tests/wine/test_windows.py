"""The wheel for Windows, under Wine. `tests/windows` installs it in C:\\site."""

import json
import os
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from support.gate import ROOT, eventually
from support.hooked import reason_in
from support.wire import Wire

DRIVE = Path(os.environ["WINEPREFIX"]) / "drive_c"
PROGRAMS = Path(os.environ["WINDOWS_PROGRAMS"])
ONCEGATE = ["wine", r"C:\site\bin\oncegate.exe"]
SERVER = ROOT / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"


class Project:
    """C:\\NAME\\project, with a gate beside it."""

    def __init__(self, name):
        self.folder, self.name = DRIVE / name / "project", rf"C:\{name}\project"
        self.folder.mkdir(parents=True)
        self.log = self.folder.parent / "errors.txt"
        (self.folder / "notes.txt").write_text("plain notes")
        (self.folder / ".env").write_text("TOKEN=closed")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ONCEGATE_")}
        self.options = {"cwd": self.folder, "env": inherited | {"ONCEGATE_DIR": rf"C:\{name}\gate"}}

    def run(self, *arguments, text="", status=0):
        # Under Wine, Node.js can write to a file of Linux's, and not to one of its pipes.
        with self.log.open("w") as log:
            pipes = {"input": text, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            ran = subprocess.run([*ONCEGATE, *arguments], **pipes, **self.options)
        assert ran.returncode == status, ran.stdout + self.log.read_text()
        return ran.stdout if status == 0 else self.log.read_text()

    def event(self, tool, **arguments):
        event = {"hook_event_name": "PreToolUse", "session_id": "one", "cwd": self.name}
        return json.dumps(event | {"tool_name": tool, "tool_input": arguments})

    def refusal(self, tool, **arguments):
        return reason_in(self.run("hook", "claude", "--wait=0", text=self.event(tool, **arguments)))

    def waiting(self):
        return eventually(lambda: json.loads(self.run("pending", "--json")), 90)[0]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.name)


@pytest.fixture
def hooked(project):
    project.run("init", "--preset", "coding-agent", "--root", ".")
    return project


def test_the_demo_allows_refuses_and_asks(project):
    said = project.run("demo")
    assert all(code in said for code in ["OK", "REPLAY", "HUMAN_APPROVAL_REQUIRED"])


def test_no_other_account_can_read_the_gates_keys(project):
    # Wine passes a folder's access on even to a protected list. New files stay open to all.
    project.folder.parent.chmod(0o700)
    project.run("init")
    files = [r"..\gate\.gitignore", r"..\gate\keys\secret.key", r"..\gate\ledger.sqlite"]
    command = ["wine", PROGRAMS / "python.exe", ROOT / "tests/wine/access.py", *files]
    ran = subprocess.run(command, input="", capture_output=True, text=True, **project.options)
    assert ran.returncode == 0, ran.stderr
    everyone = ";WD)"
    assert [everyone in line for line in ran.stdout.split()] == [True, False, False]


def test_the_python_package_spends_a_token_once(project):
    project.run("init")
    desk = [PROGRAMS / "python.exe", ROOT / "tests/outside/packages/refund_desk.py"]
    project.options["env"]["PYTHONPATH"] = r"C:\site"
    (project.folder.parent / "gate").rename(project.folder / "embedded")
    ran = subprocess.run(
        ["wine", *desk, "embedded"], input=b"", capture_output=True, **project.options
    )
    assert ran.returncode == 0, ran.stderr
    assert '"REPLAY"' in project.run("--dir", "embedded", "audit", "list", "--json")


def test_a_hook_holds_each_spelling_of_a_path_to_the_rules(hooked):
    lower_drive = "c" + hooked.name[1:]
    for plain in ["notes.txt", rf"{hooked.name}\notes.txt", f"{lower_drive}/a/../notes.txt"]:
        assert hooked.refusal("Read", file_path=plain) == "", plain
    assert hooked.refusal("Write", file_path=r"new\a.txt", content="") == ""

    closed = [".env", ".ENV", ".env.", ".env::$DATA", "ENV~1", "NUL", r"..\GATE\keys\secret.key"]
    closed += [rf"\\?\{hooked.name}\.env", hooked.name[2:] + r"\.env", "C:.env", r"\\.\C:\a"]
    closed += [rf"{hooked.name}\C:\..{hooked.name[2:]}\notes.txt"]
    for path in closed:
        refusal = hooked.refusal("Read", file_path=path)
        assert refusal and "/requests/" not in refusal, path
    assert "/requests/" in hooked.refusal("Read", file_path=r"C:\windows\win.ini")


def test_a_hook_serves_the_page_while_it_waits_and_then_passes_once(hooked):
    hook = Wire([*ONCEGATE, "hook", "claude"], **hooked.options)
    hook.send(hooked.event("Bash", command="git status"))
    hook.process.stdin.close()
    request = hooked.waiting()["intent_id"]
    address = hooked.folder.parent / "gate/pages.url"
    origin = eventually(lambda: address.exists() and address.read_text())
    with pytest.raises(HTTPError) as page:
        urlopen(f"{origin}/requests/{request}")
    assert page.value.code == 401 and "Sign in" in page.value.read().decode()
    hooked.run("approve", request, "--as", "kim")
    assert hook.process.wait(60) == 0
    assert "allow" in str(hook.lines.get(timeout=10))
    assert "/requests/" in hooked.refusal("Bash", command="git status")


def test_only_a_hook_that_fails_closed_is_installed(hooked):
    hooked.run("hook", "install", "claude")
    assert "claude has the hook" in hooked.run("doctor")
    assert "WSL" in hooked.run("hook", "install", "codex", status=2)


def test_the_proxy_stands_before_the_filesystem_server(project):
    server = [f"Z:{PROGRAMS}/node.exe", f"Z:{SERVER}", project.name]
    project.run("mcp", "add", "files", "--yes", "--", *server)
    proxy = [*ONCEGATE, "mcp", "--upstream", "files"]
    client = Wire(proxy, stderr=subprocess.DEVNULL, **project.options).initialize()

    assert "plain notes" in str(client.call("read_text_file", path=rf"{project.name}\notes.txt"))
    for path in [".ENV", ".env::$DATA", "ENV~1", r"..\gate\keys\secret.key", r"C:\windows\win.ini"]:
        answer = client.call("read_text_file", path=path)
        assert answer["isError"] and ("NOT_ALLOWED" in str(answer) or "INVALID" in str(answer))

    write = {"name": "write_file", "arguments": {"path": "NOTES.txt", "content": "/v1/a:b"}}
    assert "/requests/" in str(client.request("tools/call", **write))
    project.run("approve", project.waiting()["intent_id"], "--as", "kim")
    assert not client.request("tools/call", **write).get("isError")
    assert (project.folder / "notes.txt").read_text() == "/v1/a:b"
    client.close()
