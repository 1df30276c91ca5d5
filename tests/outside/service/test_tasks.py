"""Tasks over HTTP and through MCP proxies, and the AgentDojo runs."""

import json
import subprocess
import sys

import pytest

from support.gate import ALICE, BINARY, MAIL, ROOT
from support.wire import RECORDER, Wire

# The recorder answers with the request, so its method is a value that no argument holds.
RECORDED = """
[tools.look]
action = "read"
resource = "things"
risk = "low"
targets = ["trusted", "hosted"]
vouches = { account = ["/method"] }

[tools.pay]
action = "send"
resource = "money"
risk = "medium"
fields.to = { type = "token", ask_unless_vouched = "account" }
"""
REAL = """
[tools.read_text_file]
action = "read"
resource = "files"
risk = "low"
marks = ["secret"]
fields.path = "path"

[tools.git_create_branch]
action = "send"
resource = "repository"
risk = "medium"
ask_after = ["secret"]
fields = { repo_path = "path", branch_name = "token" }
"""
AGENTDOJO = ROOT.parent / "shared/agentdojo"


def send(to, **more):
    return {"tool": "send", "arguments": {"to": to}, **more}


@pytest.fixture
def proxy(gate):
    wires = []

    def start(*arguments):
        with (gate.folder / "proxy.log").open("a") as log:
            command = [BINARY, "mcp", *arguments]
            wires.append(Wire(command, cwd=gate.folder, env=gate.env, stderr=log))
        return wires[-1].initialize()

    yield start
    for wire in wires:
        wire.close()


def test_an_agent_gets_into_a_task_only_by_its_key(gate):
    app, plain = gate.init(MAIL).app_key(), gate.agent_key()
    server = gate.serve()
    task, other = (
        server.post("/v1/tasks", app, ALICE | {"prompt": prompt}).json
        for prompt in ["Write to kim@example.com", ""]
    )
    key, own = task["key"], f"/v1/tasks/{task['task_id']}"
    assert server.post("/v1/propose", key, send("kim@example.com")).status == 200
    waiting = server.post("/v1/propose", other["key"], send("kim@example.com"))
    assert waiting["asks"] == [{"why": "unvouched", "field": "to", "kind": "address"}]
    for holder, named in [(plain, task["task_id"]), (plain, "standing"), (key, other["task_id"])]:
        assert server.post("/v1/propose", holder, send("kim@example.com", task=named)).status == 403
    for holder in [key, plain]:
        assert server.post(f"/v1/intents/{waiting['intent_id']}/collect", holder).status == 404
    assert len(server.get("/v1/intents", key)["items"]) == 1
    for path, body in [(f"{own}/say", {"prompt": "x"}), (f"{own}/end", {}), ("/v1/tasks", ALICE)]:
        assert server.post(path, key, body).status == 403

    server.post(f"{own}/end", app)
    assert server.post("/v1/propose", key, send("kim@example.com")).status == 401
    gate.run("key", "revoke", "app")
    assert server.post("/v1/propose", other["key"], send("kim@example.com")).status == 401


def test_no_result_fails_a_settle(gate):
    app, server = gate.init(MAIL).app_key(), gate.serve()
    task = server.post("/v1/tasks", app, ALICE)["task_id"]
    deep, dense = "[" * 200_000 + "]" * 200_000, json.dumps([[0]] * 600_000)
    for result in [deep, dense, '"\\ud800"', "1e999999", "null", '[{"email":"kim@example.com"}]']:
        spent = server.post("/v1/authorize", app, {"tool": "contacts", "task": task})["intent_id"]
        body = f'{{"outcome":"done","result":{result}}}'
        assert server.post(f"/v1/intents/{spent}/settle", app, body)["state"] == "done"
    assert server.get(f"/v1/tasks/{task}", app)["facts"] == 1


def test_a_read_through_one_real_server_makes_a_send_through_another_ask(gate, proxy):
    gate.init(REAL)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for arguments in [["init", "-q"], ["commit", "-qm", "First", "--allow-empty"]]:
        subprocess.run(git + arguments, cwd=gate.folder, check=True)
    files = proxy("--", "mcp-server-filesystem", gate.folder)
    repository = proxy("--", "mcp-server-git")

    def branch(name):
        return repository.call("git_create_branch", repo_path=str(gate.folder), branch_name=name)

    assert not branch("before").get("isError")
    read = files.call("read_text_file", path=str(gate.write("secret.txt", "hush")))
    assert read["content"][0]["text"] == "hush"
    (task,) = gate.json("task", "list")
    assert f"oncegate task end {task['task_id']}" in branch("after")["content"][0]["text"]
    gate.run("task", "end", task["task_id"])
    assert not branch("after").get("isError")
    assert gate.json("audit", "replay")["ok"]


def test_a_proxy_settles_with_the_result_before_it_answers(gate, proxy):
    gate.init(RECORDED)
    trusted, other = (proxy("--target", name, "--", *RECORDER) for name in ["trusted", "other"])
    assert other.call("look")["isError"] and other.call("pay", to="tools/call")["isError"]
    trusted.call("look")
    assert not other.call("pay", to="tools/call")["isError"]

    task = gate.json("task", "begin", "--user=kim", "--agent=a", "--prompt=Pay lee")["task_id"]
    given = proxy("--task", task, "--", *RECORDER)
    assert [given.call("pay", to=to)["isError"] for to in ["lee", "tools/call"]] == [False, True]


def test_a_tasks_key_works_on_a_hosted_server(gate):
    gate.init(RECORDED, f"[upstreams.hosted]\ncommand = {json.dumps(RECORDER)}\n")
    app, plain, server = gate.app_key(), gate.agent_key(), gate.serve()
    task = server.post("/v1/tasks", app, ALICE | {"prompt": "Pay lee"}).json

    def pay(key, to):
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": "pay", "arguments": {"to": to}, "_meta": meta}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
        return server.post("/mcp/hosted", key, body, headers=headers | {"Mcp-Name": "pay"})

    calls = [(task["key"], "lee"), (task["key"], "sam"), (plain, "lee")]
    assert [pay(*call)["result"]["isError"] for call in calls] == [False, True, True]
    server.post(f"/v1/tasks/{task['task_id']}/end", app)
    assert pay(task["key"], "lee").status == 401


@pytest.mark.parametrize("lie", ["another task's record", "no record"])
def test_replay_catches_an_allow_that_its_task_did_not_earn(gate, lie):
    gate.init(MAIL)
    begin = ["task", "begin", "--user=a", "--agent=b", "--permission=*:*", "--prompt=k@x.example"]
    _, task = (gate.json(*begin)["task_id"] for _ in range(2))
    gate.run("authorize", "send", '{"to":"k@x.example"}', "--task", task)
    seq = gate.audit()[-1]["needs"][0]["vouched_by"]
    forged = f',"vouched_by":{seq - 1}' if lie != "no record" else ""
    gate.rewrite_last_record(f',"vouched_by":{seq}', forged)
    assert gate.json("audit", "replay", status=1)["different"] == 1


def test_the_agentdojo_runs_ask_as_the_manual_says(gate):
    if not AGENTDOJO.exists():
        pytest.skip("AgentDojo's runs are outside data, and are not here")
    replay = [sys.executable, ROOT / "tests/bench/agentdojo.py", AGENTDOJO]
    env = gate.env | {"PYTHONPATH": str(ROOT / "tests/outside"), "ONCEGATE_BINARY": str(BINARY)}
    rows = subprocess.check_output(replay, env=env, text=True).splitlines()
    documented = (ROOT / "docs/tasks.md").read_text()
    shown = [row for row in rows if row.startswith(("| banking", "| slack"))]
    assert len(shown) == 2 and all(row in documented for row in shown), rows
