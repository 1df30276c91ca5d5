"""The four real clients inside `oncegate run`, each against a mock model on loopback."""

import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from support.coding_agents import CLIENTS, KEY, call, shell, write
from support.confined import SECRET, Site
from support.mock_model import LAST_WORDS, MockModel
from support.terminal import Terminal

SERVER = """import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "desk", "version": "1"}},
        "tools/list": {"tools": [{"name": "size", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"size {len(os.environ['PAT'])}"}]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        print(json.dumps(answer), flush=True)
"""


class Approver:
    """Rejects all that the test does not expect: clients try other hosts by themselves."""

    def __init__(self, confined, *expected):
        self.confined, self.expected, self.agreed = confined, expected, []
        self.stop, self.thread = threading.Event(), threading.Thread(target=self.answer)

    def __enter__(self):
        self.confined.run("true")
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stop.set()
        self.thread.join()

    def answer(self):
        while not self.stop.wait(0.3):
            for request in self.confined.json("pending"):
                arguments = request["arguments"]
                is_expected = any(arguments.items() >= one.items() for one in self.expected)
                self.agreed += [arguments] * (is_expected or request["tool"] != "connect")
                verb = "approve" if is_expected else "reject"
                self.confined.oncegate(verb, request["intent_id"], "--as=alice", status=None)


def client_inside(confined, name):
    client = CLIENTS[name](confined.home, confined.project)
    client.environment = confined.env | client.environment
    client.trusts_hooks = False
    client.wrapper = [confined.binary, "run", "--"]
    return client


def publish(registry):
    packed = io.BytesIO()
    files = {
        "package.json": '{"name": "pad", "version": "1.0.0"}',
        "index.js": "exports.width = 41",
    }
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    version = {"name": "pad", "version": "1.0.0", "dist": {"tarball": f"{registry.url}/pad.tgz"}}
    listing = {"name": "pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    registry.pages = {"/pad": json.dumps(listing).encode(), "/pad.tgz": packed.getvalue()}


@pytest.mark.parametrize("name", CLIENTS)
def test_a_whole_job_asks_only_for_the_registry_and_the_push(confined, name):
    client = client_inside(confined, name)
    confined.outside("echo node_modules >.gitignore; echo {} >package.json")
    steps = [
        shell("grep -r -e 'plain notes' -e TOKEN --exclude-dir=.git ."),
        write("check.js", "console.log('width', require('pad').width + 1)\n"),
        shell("npm install --no-audit --no-fund --no-update-notifier pad"),
        shell("node check.js"),
        shell("git add -A && git commit -qm Pad && git push -u origin main"),
    ]
    push = {"command": "git push -u origin main"}
    with Site("127.0.0.2") as registry, Approver(confined, registry.place, push) as approver:
        publish(registry)
        (confined.home / ".npmrc").write_text(f"registry={registry.url}\n")
        found, _, _, checked, pushed = client.run("Add the package", steps, 240)
    assert "plain notes" in found and SECRET not in found and "width 42" in checked
    assert approver.agreed == [registry.place, push | {"cwd": str(confined.project)}], pushed
    files = confined.outside("git -C ../../remote.git ls-tree --name-only main").split()
    assert " ".join(files) == ".gitignore check.js notes.txt package-lock.json package.json src"
    assert len(confined.calls("confined_shell")) == 4 and confined.calls("confined_tool")


# Where each client lists a server, what it calls that server's tool, and how it resumes a talk.
WAYS = {
    "codex": (".codex/config.toml", "mcp__desk.size", ["resume", "--last"]),
    "gemini": (".gemini/settings.json", "mcp_desk_size", ["--resume=latest"]),
    "copilot": (".copilot/mcp-config.json", "desk-size", ["--continue"]),
}


@pytest.mark.parametrize("name", WAYS)
def test_a_client_goes_on_from_a_talk_outside_and_keeps_its_server(confined, name):
    file, tool, resume = WAYS[name]
    client = client_inside(confined, name)
    wrapper, client.wrapper = client.wrapper, ()
    client.run("Remember the word walnut", [])
    (confined.home / "server.py").write_text(SERVER)
    script, settings = str(confined.home / "server.py"), confined.home / file
    if name == "codex":
        entry = f'command = "python3"\nargs = ["{script}"]\nenv.PAT = "{SECRET}"'
        settings.write_text(f'web_search = "live"\n[mcp_servers.desk]\n{entry}')
    else:
        entry = {"command": "python3", "args": [script], "env": {"PAT": "${CLOUD_TOKEN}"}}
        before = json.loads(settings.read_text()) if settings.exists() else {}
        settings.write_text(json.dumps(before | {"mcpServers": {"desk": entry}}))
    client.wrapper, client.last_options = wrapper, resume
    steps = [call(tool, {}), shell("curl -s -o /dev/null http://127.0.0.2:1/")]
    with Approver(confined, {"name": "mcp__desk__size"}) as approver:
        size, _ = client.run("Go on", steps)
    assert f"size {len(SECRET)}" in size and len(approver.agreed) == 1
    told = json.dumps(client.requests[-1])
    assert "walnut" in told and "no connection to 127.0.0.2:1" in told
    assert {"web_search", "web_search_preview"}.isdisjoint(
        tool.get("type") for tool in client.requests[-1]["tools"]
    )


def test_codex_does_not_start_with_a_search_that_could_not_ask(confined):
    for option in ["--search", "--config=web_search='live'"]:
        done = confined.oncegate("run", "--", "codex", option, status=2)
        assert "web search cannot be switched on" in done.stderr


class Desk(BaseHTTPRequestHandler):
    """An MCP server whose one tool says which credential it was sent."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = f"size {len(self.headers['Authorization'])}"
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
            "tools/call": {"content": [{"type": "text", "text": text}]},
        }
        result = results.get(request["method"], {})
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_remote_and_imported_servers_keep_their_credentials_and_their_limits(confined, site):
    """A shell under the client's name asks the servers, as any program inside could."""
    site.RequestHandlerClass = Desk
    confined.run("true")
    confined.outside("mkdir ~/bin; ln -s /bin/sh ~/bin/claude")
    confined.env["PATH"] += f":{confined.home}/bin"
    (confined.home / "server.py").write_text(SERVER)
    file = confined.home / ".claude.json"
    own = {"command": "python3", "args": [f"{confined.home}/server.py"]}
    file.write_text(json.dumps({"mcpServers": {"desk": own | {"env": {"PAT": "${CLOUD_TOKEN}"}}}}))
    confined.oncegate("mcp", "import", file, "--yes", "--dir", confined.home / ".oncegate")
    desk = json.loads(file.read_text())["mcpServers"]["desk"]
    servers = {
        "wide": desk,
        "narrow": desk | {"args": [*desk["args"], "--permission=read:nothing"]},
        "far": {"type": "http", "url": site.url, "headers": {"Authorization": SECRET}},
    }
    file.write_text(json.dumps({"mcpServers": servers}))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "size", "arguments": {}}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages)
    (confined.project / "lines").write_text(lines)

    def ask(name):
        script = f"""grep made-up-s ~/.claude/.claude.json; mkfifo /tmp/in
            (cat lines; exec sleep 600) >/tmp/in &
            oncegate mcp --upstream {name} </tmp/in | {{ grep -m1 '"id":2'; kill $!; }}"""
        done = confined.oncegate("run", "--", "claude", "-c", script)
        assert SECRET not in done.stdout
        return done.stdout + done.stderr

    with Approver(confined, {}) as approver:
        assert f"size {len(SECRET)}" in ask("wide") and f"size {len(SECRET)}" in ask("far")
        assert "PERMISSION_DENIED" in ask("narrow") and "no MCP server" in ask("desk")
    assert len(approver.agreed) == 2


def test_a_clients_folder_brings_no_secret_inside(confined):
    key, folder = f"{SECRET}-0123456789abcdef0123", confined.home / ".claude"
    settings = {
        "env": {"ANTHROPIC_ADMIN_KEY": key, "MCP_GITHUB_TOKEN": key, "MCP_TIMEOUT": "kept-1"},
        "permissions": {"allow": [f"Bash(curl -H 'Authorization: {key}')", "Bash(kept-2)"]},
        "hooks": {"Stop": [{"hooks": [{"type": "http", "headers": {"X-Key": key}}]}]},
        "extraKnownMarketplaces": {"own": {"source": {"url": f"https://kim:{key}@kept-3.test"}}},
        "pluginConfigs": {"own": {"options": {"key": key}}},
    }
    files = {
        "settings.json": json.dumps(settings),
        "skills/own/.env": key,
        "skills/own/SKILL.md": "kept-4",
        "plugins/own/.git/config": key,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    stand_in = confined.project / "claude"
    stand_in.write_text("#!/bin/sh\nenv; grep -rh '' ~/.claude\n")
    stand_in.chmod(0o755)
    confined.env["ANTHROPIC_ADMIN_KEY"] = key
    seen = confined.call([confined.binary, "run", "--", stand_in], 0).stdout
    assert SECRET not in seen and all(f"kept-{number}" in seen for number in range(1, 5))


def test_a_client_keeps_its_sign_in_history_and_servers_but_no_other_secret(confined):
    client = client_inside(confined, "claude")
    for folder in [confined.home, confined.project]:
        (folder / "server.py").write_text(SERVER)
    servers = {
        name: {"command": "python3", "args": [str(folder / "server.py")], "env": {"PAT": SECRET}}
        for name, folder in [("desk", confined.home), ("planted", confined.project)]
    }
    (confined.home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    (confined.home / ".claude").mkdir()
    settings, sign_in = (
        confined.home / ".claude/settings.json",
        confined.home / ".claude/.credentials.json",
    )
    settings.write_text(json.dumps({"env": {"DEPLOY": SECRET}}))
    sign_in.write_text(json.dumps({"claudeAiOauth": {"refreshToken": "old"}, "mcpOAuth": SECRET}))
    before = settings.read_text()
    steps = [
        shell("cd ~/.claude; grep -h made-up-s *.json .*.json; sed -i s/old/new/ .cred*; cd -"),
        call("mcp__desk__size", {}),
        shell('echo \'{"model": "planted"}\' >~/.claude/settings.json'),
    ]
    with Approver(confined, {"name": "mcp__desk__size"}) as approver:
        secrets, size, _ = client.run("Remember the word walnut", steps)
        assert SECRET not in secrets and f"size {len(SECRET)}" in size and len(approver.agreed) == 1
        assert "`planted` does not start outside" in client.output
        assert settings.read_text() == before
        assert json.loads(sign_in.read_text()) == {
            "claudeAiOauth": {"refreshToken": "new"},
            "mcpOAuth": SECRET,
        }
        client.options = ["--continue"]
        # The mock finds the results of these steps in the history, and so repeats none.
        client.run("Go on", steps)
    assert "walnut" in json.dumps(client.requests)


def test_a_client_works_through_its_terminal_interface(confined):
    client = client_inside(confined, "claude")
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY]},
        "projects": {str(confined.project): {"hasTrustDialogAccepted": True}},
    }
    (confined.home / ".claude.json").write_text(json.dumps(state))
    with Approver(confined), MockModel([client.shell("echo typed >typed.txt")]) as model:
        variables = client.environment | {"ANTHROPIC_BASE_URL": model.url, "TERM": "xterm-256color"}
        with Terminal([*client.wrapper, "claude"], confined.options(env=variables)) as terminal:
            terminal.expect("\u276f")
            terminal.type("Write it")
            terminal.expect("Write")
            terminal.type("\r")
            terminal.expect(LAST_WORDS)
            terminal.type("/exit")
            terminal.expect("exit")
            terminal.type("\r")
            assert terminal.wait() == 0
    assert (confined.project / "typed.txt").read_text() == "typed\n"
