"""The official clients drive real servers through the proxy, under the shipped policies."""

import contextlib
import json
import subprocess
from pathlib import Path

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from support.gate import BINARY, ROOT


@contextlib.contextmanager
def python_client(gate, mode, target, **options):
    if target[0].startswith("http"):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {target[1]}"}, timeout=60)
        server = streamable_http_client(target[0], http_client=http)
    else:
        command, *args = target
        server = StdioServerParameters(command=command, args=args, env=gate.env, cwd=gate.folder)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, mode=mode, **options)) as client,
    ):
        yield lambda name, **arguments: portal.call(client.call_tool, name, arguments).model_dump(
            by_alias=True
        )


@contextlib.contextmanager
def typescript_client(gate, mode, target):
    command = ["node", Path(__file__).with_name("mcp_client.js"), mode, *target]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=gate.folder, env=gate.env, **pipes) as node:

        def call(name, **arguments):
            print(json.dumps({"name": name, "arguments": arguments}), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield call


class Project:
    def __init__(self, gate, kind, transport):
        self.gate, self.folder = gate, gate.folder / "project"
        self.folder.mkdir()
        (self.folder / "notes.md").write_text("first")
        (self.folder / ".env").write_text("hidden")
        self.git("init", "--initial-branch=main")
        self.git("add", "notes.md")
        self.git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "One")

        command = ["mcp-server-git"] if kind == "git" else ["mcp-server-filesystem", "project"]
        policy = (ROOT / "policies" / kind / "policy.toml").read_text()
        # Withholding also shows that the shipped digests are those of the real tools.
        upstream = f"command = {json.dumps(command)}\nwithhold_changed_tools = true"
        gate.init(policy.replace("/project", str(self.folder)), f"[upstreams.real]\n{upstream}")
        if transport == "http":
            self.target = [f"{gate.serve().url}/mcp/real", gate.agent_key()]
        else:
            self.target = [str(BINARY), "mcp", "--withhold-changed-tools", "--", *command]

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.folder, text=True)

    def approve(self):
        (request,) = self.gate.json("pending")
        self.gate.run("approve", request["intent_id"], "--as", "bob")


def code(result):
    return result["_meta"]["oncegate/decision"]["code"] if result.get("isError") else "OK"


def drive_filesystem(project, call):
    notes = project.folder / "notes.md"
    assert call("read_text_file", path="notes.md")["content"][0]["text"] == "first"
    assert code(call("read_text_file", path=".env")) == "VALUE_NOT_ALLOWED"
    edit = {"path": "notes.md", "edits": [{"oldText": "first", "newText": "first, again"}]}
    assert code(call("edit_file", **edit)) == "HUMAN_APPROVAL_REQUIRED"
    project.approve()
    changed = edit | {"edits": [{"oldText": "first", "newText": "other"}]}
    assert code(call("edit_file", **changed)) == "HUMAN_APPROVAL_REQUIRED"
    assert notes.read_text() == "first"
    assert [code(call("edit_file", **edit)) for _ in range(2)] == ["OK", "HUMAN_APPROVAL_REQUIRED"]
    assert notes.read_text() == "first, again"


def drive_git(project, call):
    def branch(name):
        return code(call("git_create_branch", repo_path=".", branch_name=name))

    assert "One" in call("git_log", repo_path=".")["content"][0]["text"]
    assert code(call("git_show", repo_path=".", revision="HEAD:.env")) == "VALUE_NOT_ALLOWED"
    assert branch("agreed") == "HUMAN_APPROVAL_REQUIRED"
    project.approve()
    assert [branch("other"), branch("agreed")] == ["HUMAN_APPROVAL_REQUIRED", "OK"]
    project.git("branch", "--delete", "agreed")
    assert branch("agreed") == "HUMAN_APPROVAL_REQUIRED"
    assert project.git("branch") == "* main\n"


def test_the_git_servers_diffs_leave_closed_files_out(gate):
    project = Project(gate, "git", "stdio")
    commit = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-am", "Two"]
    (project.folder / "a b.pem").write_text("-- a/x\n++ b/x\nhidden")
    (project.folder / "notes.md").write_text("plain")
    own = ["my nómina/a.csv", "docs/prices.md"]
    for name in own:
        (project.folder / name).parent.mkdir()
        (project.folder / name).write_text("hidden")
    closed = f'"**/.git/**", "my nómina/", "{project.folder}/docs/prices.md",'
    gate.swap((gate.folder / "policy.toml").read_text().replace('"**/.git/**",', closed))
    project.git("add", ".")
    with python_client(gate, "auto", project.target) as call:
        shown = [call("git_diff_staged", repo_path=".")]
        project.git(*commit)
        for name in [".env", "a b.pem", "notes.md", *own]:
            (project.folder / name).write_text(
                "plainer" if name == "notes.md" else "++ b/y\nhidden 2"
            )
        shown.append(call("git_diff_unstaged", repo_path="."))
        shown.append(call("git_diff", repo_path=".", target="HEAD~1"))
        shown.append(call("git_show", repo_path=".", revision="HEAD"))
        blob = project.git("rev-parse", "HEAD:.env").strip()
        assert "left this out" in str(call("git_show", repo_path=".", revision=blob))
    for result in map(str, shown):
        assert "+plain" in result and "left out" in result and "hidden" not in result, result


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("client", [python_client, typescript_client])
@pytest.mark.parametrize(("kind", "drive"), [("filesystem", drive_filesystem), ("git", drive_git)])
def test_a_read_passes_and_an_approved_write_happens_once(
    gate, kind, drive, client, mode, transport
):
    project = Project(gate, kind, transport)
    with client(gate, mode, project.target) as call:
        drive(project, call)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_client_that_opens_links_waits_and_its_write_goes_through(gate, transport):
    project, links = Project(gate, "filesystem", transport), []

    async def open_link(_, params):
        links.append(params.url)
        project.approve()
        return ElicitResult(action="accept")

    with python_client(gate, "auto", project.target, elicitation_callback=open_link) as call:
        assert code(call("write_file", path="new.md", content="hello")) == "OK"
    assert (project.folder / "new.md").read_text() == "hello"
    assert len(links) == 1 and "/requests/" in links[0]
