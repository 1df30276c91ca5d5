"""`mcp add` and `mcp import`, on real servers."""

import json
import sys
from pathlib import Path

import pytest

from support.gate import eventually
from support.proxy import text
from support.wire import RECORDER, Wire


@pytest.fixture
def start(gate):
    """Starts a client's entry, in another folder than the one in which it was made."""
    wires = []

    def start(entry):
        env = gate.env | entry.get("env", {})
        wires.append(Wire([entry["command"], *entry["args"]], cwd="/", env=env).initialize())
        return wires[-1]

    yield start
    for wire in wires:
        wire.close()


def add(gate, name, *rest):
    return json.loads(gate.run("mcp", "add", name, *rest).stdout)["mcpServers"][name]


def test_one_command_puts_the_filesystem_server_behind_a_new_gate(gate, start, tmp_path_factory):
    gate.write("notes.md", "first")
    gate.write(".env", "hidden")
    outside = tmp_path_factory.mktemp("outside")
    links = {"open": "notes.md", "closed": ".env", "caf\u00e9": ".env", "out": outside}
    for name, target in links.items():
        (gate.folder / name).symlink_to(target)
    files = start(add(gate, "files", "--", "mcp-server-filesystem", "."))
    assert "[tools.write_file]" in gate.said[-1] and "warning" not in gate.said[-1]

    for path in ["notes.md", "open"]:
        assert text(files.call("read_text_file", path=path)) == "first"
    for path in [".env", "closed", "cafe\u0301", "out/a", ".oncegate/keys/secret.key"]:
        assert "VALUE_NOT_ALLOWED" in text(files.call("read_text_file", path=path)), path
    assert "/requests/" in text(files.call("write_file", path="notes.md", content="second"))
    (request,) = gate.json("pending")
    gate.run("approve", request["intent_id"], "--as", "kim", "--grant")
    assert not files.call("write_file", path="notes.md", content="second").get("isError")
    assert (gate.folder / "notes.md").read_text() == "second"
    (gate.folder / "notes.md").unlink()
    (gate.folder / "notes.md").symlink_to(gate.write("deploy.sh", "kept"))
    assert "real path" in text(files.call("write_file", path="notes.md", content="third"))
    assert gate.run("policy", "show").stdout == (gate.dir / "policy.toml").read_text()


def test_two_servers_with_the_same_tools_keep_their_own_rules(gate, start):
    for name in "ab":
        (gate.folder / name).mkdir()
        gate.write(f"{name}/own", name)
    a, b = [start(add(gate, name, "--", "mcp-server-filesystem", name)) for name in "ab"]
    assert [text(wire.call("read_text_file", path="own")) for wire in (a, b)] == ["a", "b"]
    assert "VALUE_NOT_ALLOWED" in text(b.call("read_text_file", path=f"{gate.folder}/a/own"))
    assert a.request("tools/list") == b.request("tools/list")

    before = gate.json("policy", "show")
    add(gate, "b", "--", "mcp-server-filesystem", "b")
    assert "another server" in gate.run("mcp", "add", "b", "--", *RECORDER, status=2).stderr
    gate.run("mcp", "add", "c", "--", "no-such-program", status=2)
    assert gate.json("policy", "show") == before
    assert gate.run("policy", "draft", "--missing", "--upstream", "b").stdout == ""


def test_a_read_through_one_preset_makes_a_fetch_through_another_ask(gate, start, receiver):
    gate.write("notes.md", "first")
    files = add(gate, "files", "--", "mcp-server-filesystem", ".")
    web = add(gate, "web", "--", "mcp-server-fetch")
    gate.run("policy", "check", "--strict", gate.dir / "policy.toml")
    who = ["--user", "kim", "--agent", "bot", "--permission", "*:*"]
    task = gate.json("task", "begin", "--prompt", f"Read {receiver.url}", *who)["task_id"]
    call = ["check", "fetch", json.dumps({"url": receiver.url}), "--target", "web", *who]
    gate.run(*call, "--task", task)
    files, web = [
        start(entry | {"args": [*entry["args"], "--task", task]}) for entry in (files, web)
    ]
    files.call("read_text_file", path="notes.md")
    asks = web.call("fetch", url=receiver.url)["_meta"]["oncegate/decision"]["asks"]
    assert asks == [{"why": "mark", "mark": "private"}]


def test_a_home_folder_shows_no_secret_and_a_file_does_not_leave_unasked(gate, start):
    secrets = [".ssh/id_ed25519", ".aws/credentials", "work/.oncegate/keys/secret.key"]
    for name in [*secrets, "notes.md"]:
        (gate.folder / name).parent.mkdir(parents=True, exist_ok=True)
        gate.write(name, "first")
    own = [sys.executable, Path(__file__).parent / "upstreams/drafted.py"]
    search = start(add(gate, "search", "--", *own, "lookup", "search_web", "search_code"))
    files = start(add(gate, "files", "--", "mcp-server-filesystem", "."))
    disk = start(add(gate, "disk", "--", *own, "read_file"))
    for name in secrets:
        for wire in [files, disk]:
            assert "VALUE_NOT_ALLOWED" in text(wire.call("read_file", path=name)), name
    (gate.folder / "link.md").symlink_to(secrets[0])
    (gate.folder / "work/cloud").symlink_to("../.aws")
    (gate.folder / "a").symlink_to("notes.md")
    for name in ["link.md", "./work/cloud/credentials"]:
        assert "symbolic link" in text(disk.call("read_file", path=name)), name
    (gate.folder / "work/.git").mkdir()
    gate.write("work/.git/HEAD", "")
    gate.write("work/.git/config", "url = https://kim:made-up@git.test/a")
    assert "holds a credential" in text(disk.call("read_file", path="work/.git/config"))

    for reader in [files, disk]:
        assert text(search.call("search_web", query="a")) == "found"
        assert [text(search.call("lookup", query="a")) for _ in range(2)] == ["found"] * 2
        assert text(reader.call("read_file", path="notes.md")) == "first"
        for tool in ["lookup", "search_web"]:
            assert "/requests/" in text(search.call(tool, query="first"))
        assert "/requests/" in text(search.call("search_code", query="first", path="src"))
        gate.run("task", "end", gate.json("task", "list")[0]["task_id"])


def test_a_draft_of_what_is_missing_completes_the_policy(gate):
    look = '[tools.look]\naction = "read"\nresource = "things"\nrisk = "low"\n'
    gate.init(look, f"[upstreams.r]\ncommand = {json.dumps(RECORDER)}")
    missing = gate.run("policy", "draft", "--missing", "--upstream", "r").stdout
    assert "pay" in gate.swap(look + missing)["swap"]["tools_added"]
    assert gate.run("policy", "draft", "--missing", "--", *RECORDER).stdout == ""


def test_an_import_keeps_the_rest_of_the_file_and_can_be_undone(gate, start):
    recorder = {"command": RECORDER[0], "args": RECORDER[1:], "env": {"UPSTREAM_KEY": "k"}}
    servers = {"my tools": recorder, "old": {"type": "sse", "url": "http://127.0.0.1:1/sse"}}
    servers["later"] = {"command": "run", "args": ["${input:folder}"]}
    original = json.dumps({"size": 1.50, "mcpServers": servers}, indent="\t").replace("1.5", "1.50")
    file = gate.write("client.json", original)

    report = gate.json("mcp", "import", file, status=1)
    assert (report["changed"], set(report["left"])) == (["my tools"], {"old", "later"})
    imported = file.read_text()
    assert "1.50" in imported
    assert gate.json("mcp", "import", file, status=1)["changed"] == []
    assert file.read_text() == imported
    wire = start(json.loads(imported)["mcpServers"]["my tools"])
    wire.call("look")
    gate.run("approve", eventually(lambda: gate.json("pending"))[0]["intent_id"], "--as", "kim")
    assert wire.call("look")["environment"] == ["UPSTREAM_KEY"]

    other = gate.write("other.json", original.replace('"k"', '"production"'))
    assert "another server" in gate.json("mcp", "import", other, status=1)["left"]["my tools"]
    both = gate.write("both.json", json.dumps({"mcpServers": {}, "servers": servers}))
    add_to_both = ["mcp", "add", "git", "--write", both, "--", "mcp-server-git"]
    assert "both" in gate.run(*add_to_both, status=2).stderr

    gate.run("mcp", "import", file, "--undo")
    assert gate.json("mcp", "import", file, status=1)["changed"] == ["my tools"]
    gate.run("mcp", "import", file, "--undo")
    assert file.read_text() == original
    gate.run("mcp", "add", "git", "--write", file, "--", "mcp-server-git")
    assert set(json.loads(file.read_text())["mcpServers"]) == {*servers, "git"}
    gate.run("mcp", "add", "git", "--write", "new/client.json", "--", "mcp-server-git")
    assert list(json.loads((gate.folder / "new/client.json").read_text())["mcpServers"]) == ["git"]
