"""`mcp import` and `mcp add --write`, on each client's file as people really have it."""

import json
import os
import sys
import tomllib
from pathlib import Path

import pytest

from support.gate import PASSWORD, free_port
from support.programs import listening
from support.proxy import text
from support.wire import RECORDER, Wire

PROGRAM, ARGS = json.dumps(RECORDER[0]), json.dumps(RECORDER[1:])
ENTRY = {"command": RECORDER[0], "args": RECORDER[1:]}
COMMENTED = f"""{{
\t// my servers
\t"mcpServers": {{
\t\t/* first */ "one": {{ "command": {PROGRAM}, "args": {ARGS}, "env": {{ "KEY": "old" }} }},
\t\t"地图": {{
\t\t\t"command": {PROGRAM}, // second
\t\t\t"args": {ARGS},
\t\t}},
\t}},
}}
"""
CODEX = f"""model = "m"  # first

# my servers
[mcp_servers.one]
command = {PROGRAM}  # second
args = {ARGS}
env = {{ KEY = "old" }}

[mcp_servers."地图"]
command = {PROGRAM}
args = {ARGS}
"""
OPENCODE = f"""{{ // my servers
  "mcp": {{
    "one": {{ "type": "local", "command": {json.dumps(RECORDER)},
      "environment": {{ "KEY": "old" }} }},
    "地图": {{ "type": "local", "command": {json.dumps(RECORDER)} }} /* first, second */
  }}
}}"""


@pytest.fixture
def home(gate, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    gate.env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home / ".config")}
    gate.env["ONCEGATE_DIR"] = str(gate.dir)
    return home


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def call(gate, entry, tool, env=(), **arguments):
    command = entry["command"]
    command = command if isinstance(command, list) else [command, *entry["args"]]
    wire = Wire(command, cwd="/", env=gate.env | dict(env)).initialize()
    try:
        return text(wire.call(tool, **arguments))
    finally:
        wire.close()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".gemini/settings.json", COMMENTED),
        (".vscode/mcp.json", "\ufeff" + COMMENTED.replace("mcpS", "s").replace("\n", "\r\n")),
        (".codex/config.toml", CODEX),
        (".codex/config.toml", CODEX.replace("\n", "\r\n")),
        ("opencode.jsonc", OPENCODE),
    ],
    ids=["comments", "windows", "toml", "windows-toml", "opencode"],
)
def test_each_server_is_imported_and_undo_keeps_comments_and_changes(gate, home, name, content):
    file = save(home / name, content)
    assert gate.json("mcp", "import", file) == {"changed": ["one", "地图"], "left": {}}
    imported = file.read_bytes().decode()
    assert imported.count("--upstream") == 2 and "recorder" not in imported
    assert all(comment in imported for comment in ["my servers", "first", "second"])
    assert ("\r" in content) == (imported.count("\r\n") == imported.count("\n"))

    save(file, imported.replace('"old"', '"new"'))
    gate.run("mcp", "import", file, "--undo")
    assert file.read_bytes().decode() == content.replace('"old"', '"new"')


def test_claude_codes_projects_each_get_their_own_folder(gate, home):
    files = {"command": "mcp-server-filesystem", "args": ["."]}
    projects = {str(home / name): {"mcpServers": {"files": files}} for name in "ab"}
    for name in "ab":
        save(home / name / "own", name)
    servers = {"anywhere": files, "地图": ENTRY, "off": ENTRY | {"enabled": False}}
    file = save(home / ".claude.json", {"mcpServers": servers, "projects": projects})
    original = file.read_text()

    left = gate.json("mcp", "import", file, status=1)["left"]
    assert left.keys() == {"anywhere", "off"} and "project" in left["anywhere"]
    settings = json.loads(file.read_text())
    for name in "ab":
        entry = settings["projects"][str(home / name)]["mcpServers"]["files"]
        assert call(gate, entry, "read_text_file", path="own") == name
    assert "/requests/" in call(gate, settings["mcpServers"]["地图"], "look")
    gate.run("mcp", "import", file, "--undo")
    assert file.read_text() == original


@pytest.fixture(scope="module")
def keyed():
    port = free_port()
    server = Path(__file__).parent / "upstreams/keyed.py"
    with listening(port, sys.executable, server, port, PASSWORD):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.mark.parametrize("reference", ["$KEY", "${KEY}", "${env:KEY}", "${KEY:-none}"])
def test_a_variable_in_a_header_stays_with_the_client(gate, home, keyed, reference):
    entry = {"httpUrl": keyed, "headers": {"Authorization": f"Bearer {reference}"}}
    file = save(home / ".gemini/settings.json", {"mcpServers": {"web": entry}})
    original = file.read_text()
    assert gate.json("mcp", "import", file, status=1)["left"].keys() == {"web"}

    gate.run("mcp", "import", file, env=gate.env | {"KEY": PASSWORD})
    entry = json.loads(file.read_text())["mcpServers"]["web"]
    env = {name: value.replace(reference, PASSWORD) for name, value in entry["env"].items()}
    assert call(gate, entry, "get_greeting", env) == "hello"
    assert PASSWORD not in file.read_text() + (gate.dir / "oncegate.toml").read_text()
    gate.run("mcp", "import", file, "--undo")
    assert file.read_text() == original


def test_codex_hands_over_its_token_and_a_programs_variables_are_filled_in(gate, home, keyed):
    content = f'[mcp_servers.web]\nurl = "{keyed}"\nbearer_token_env_var = "KEY"\n'
    file = save(home / ".codex/config.toml", content)
    gate.env["KEY"] = PASSWORD
    gate.run("mcp", "import", file)
    entry = tomllib.loads(file.read_text())["mcp_servers"]["web"]
    assert entry.keys() == {"command", "args", "env_vars"} and entry["env_vars"] == ["KEY"]
    assert call(gate, entry, "get_greeting") == "hello"
    gate.run("mcp", "import", file, "--undo")
    assert file.read_text() == content

    entry = ENTRY | {"env": {"ABOUT": "Made for ${TEAM}"}}
    file = save(gate.folder / ".mcp.json", {"mcpServers": {"own": entry}})
    assert "TEAM" in gate.json("mcp", "import", file, status=1)["left"]["own"]
    gate.run("mcp", "import", file, env=gate.env | {"TEAM": "blue"})
    assert "Made for blue" in gate.run("policy", "show").stdout


def test_an_oauth_block_becomes_the_gates_sign_in(gate, home, keyed):
    oauth = {"clientId": "desk", "clientSecret": "${SECRET}", "scope": "read write"}
    entry = {"type": "http", "url": keyed, "oauth": oauth}
    entry["headers"] = {"Authorization": f"Bearer {PASSWORD}"}
    file = save(home / ".claude.json", {"mcpServers": {"web": entry}})
    gate.run("mcp", "import", file, env=gate.env | {"SECRET": "s"})
    web = tomllib.loads((gate.dir / "oncegate.toml").read_text())["upstreams"]["web"]
    assert [web["client_id"], web["client_secret"], *web["scopes"]] == [
        "desk",
        "s",
        "read",
        "write",
    ]
    assert json.loads(file.read_text())["mcpServers"]["web"].keys() == {"type", "command", "args"}
    assert os.stat(gate.dir / "oncegate.toml").st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"mcpServers": {"a": {}\n"b": {}}}', "line 1"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "`a` twice"),
        ('{"mcpServers": []}', "`mcpServers` is not"),
        ("[]", "not a JSON object"),
        ("[" * 100_000, "depth"),
        ('{"mcpServers": {"a": {"command": 5}}}', "`command`"),
        ('{"mcpServers": {"a": {"url": "http://127.0.0.1:1", "headersHelper": "x"}}}', "headersH"),
    ],
    ids=range(7),
)
def test_what_cannot_be_understood_is_named_and_left_untouched(gate, home, content, cause):
    file = save(home / "client.json", content)
    (said,) = gate.json("mcp", "import", file, status=1)["left"].values()
    assert cause in said and file.read_text() == content


def test_write_gives_each_client_the_shape_that_it_reads(gate, home):
    def written(name, content=None):
        file = home / name if content is None else save(home / name, content)
        gate.run("mcp", "add", "own", "--write", file, "--", *RECORDER)
        return file.read_text()

    entry = json.loads(written(".config/Code/User/mcp.json"))["servers"]["own"]
    assert json.loads(written(".config/Code/User/settings.json"))["mcp"]["servers"]["own"] == entry
    codex = written(".codex/config.toml", 'model = "m"  # kept\n')
    assert "# kept" in codex and tomllib.loads(codex)["mcp_servers"]["own"] == entry
    local = {"type": "local", "command": [entry["command"], *entry["args"]]}
    assert json.loads(written("opencode.json"))["mcp"]["own"] == local
    gemini = written(".gemini/settings.json", '{"mcp": {"excluded": ["old"]}} // kept')
    assert json.loads(gemini.removesuffix("// kept"))["mcpServers"]["own"] == entry
