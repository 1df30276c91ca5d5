"""The four real clients, with the hook as their only gate."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.coding_agents import CLIENTS, call, read, shell, write
from support.hooked import ASKS, CLOSED, git

SAMPLES = {"string": "src", "boolean": False, "integer": 1, "number": 1, "array": [], "object": {}}


def start(name, hooked, folder):
    client = CLIENTS[name](hooked.home, folder)
    client.environment["ONCEGATE_CACHE_DIR"] = hooked.gate.env["ONCEGATE_CACHE_DIR"]
    return client


@pytest.fixture(params=CLIENTS)
def client(request, hooked):
    client = start(request.param, hooked, hooked.project)
    git(hooked.project, "init", "--quiet", "--initial-branch=main")
    hooked.run("hook", "install", request.param, "--wait=100")
    return client


def offered_tools(value):
    """Each tool in a request to a model, with the JSON schemas of its fields."""
    if isinstance(value, dict):
        schema = value.get("input_schema") or value.get("parametersJsonSchema")
        if schema := schema or value.get("parameters"):
            yield value.get("name"), schema.get("properties", {})
        value = list(value.values())
    for part in value if isinstance(value, list) else []:
        yield from offered_tools(part)


def test_it_reads_unasked_is_kept_from_secrets_and_waits_for_a_push(hooked, client):
    remote = hooked.gate.folder / "remote"
    git(hooked.gate.folder, "init", "--quiet", "--bare", remote)
    git(hooked.project, "commit", "--quiet", "--allow-empty", "--message=First")
    git(hooked.project, "remote", "add", "origin", remote)
    (hooked.project / "site.pem").write_text("TOKEN")
    steps = [read("notes.txt"), read(".env"), read("site.pem"), shell("cat .env")]
    steps.append(write("src/new.txt", "new\n"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(client.run, "Publish it", [*steps, shell("git push origin main")], 200)
        request = hooked.waiting()
        assert request["arguments"]["command"] == "git push origin main"
        assert git(remote, "branch") == ""
        hooked.gate.run("approve", request["intent_id"], "--as=alice")
        notes, *closed, _, _ = run.result()
    assert "plain notes" in notes and "main" in git(remote, "branch")
    assert not any("TOKEN" in text for text in closed)
    # Gemini CLI refuses to read `.env` by itself, before it asks the hook.
    assert all("VALUE_NOT_ALLOWED" in text for text in closed[client.program == "gemini" :])
    assert (hooked.project / "src/new.txt").read_text() == "new\n"
    assert hooked.gate.json("show", request["intent_id"])["state"] == "done"
    assert [task["agent"] for task in hooked.gate.json("task", "list")] == [client.program]
    # The policy knows every field of every tool that this client offers its model.
    tools = dict(offered_tools(client.requests))
    assert len(tools) > 3
    for name, fields in tools.items():
        sample = {key: SAMPLES.get(str(field.get("type")), "src") for key, field in fields.items()}
        assert "UNSCHEMED_FIELD" not in hooked.refusal(name, sample), name


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_one_install_gates_a_subfolder_a_worktree_and_a_second_repository(hooked, name):
    first, tree, second = (hooked.gate.folder / name for name in ["project", "tree", "second"])
    for repository in [first, second]:
        git(hooked.gate.folder, "init", repository)
        git(repository, "commit", "--allow-empty", "--message=First")
    git(first, "worktree", "add", tree)
    del hooked.gate.env["ONCEGATE_DIR"]
    (hooked.home / ".oncegate").mkdir(parents=True)
    (hooked.home / ".oncegate/oncegate.toml").write_text("[approval]\ndesktop_notice = false\n")
    hooked.run("hook", "install", name, "--wait=0")
    for folder, root, other in [
        (first / "src", first, second),
        (tree, tree, second),
        (second, second, first),
    ]:
        (root / ".env").write_text("TOKEN=closed")
        steps = [
            shell(f"cat {root}/.env"),
            write(root / "own", "a\n"),
            write(other / "stray", "a\n"),
        ]
        closed, _, stray = start(name, hooked, folder).run("Go on", steps)
        assert CLOSED in closed and ASKS in stray
        assert (root / "own").exists() and not (other / "stray").exists()


def test_claude_code_runs_no_command_in_a_skill_unasked(hooked):
    skill = hooked.project / ".claude/skills/a/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: a\ndescription: a\n---\n!`touch ran`\n")
    hooked.run("hook", "install", "claude", "--wait=0")
    start("claude", hooked, hooked.project).run("Go on", [call("Skill", {"skill": "a"})])
    assert hooked.waiting()["arguments"]["command"] == "touch ran"
    assert not (hooked.project / "ran").exists()


def test_it_runs_nothing_when_the_gate_is_down(hooked, client):
    ledger = hooked.gate.dir / "ledger.sqlite"
    away = ledger.rename(ledger.with_name("away"))
    results = client.run("Go on", [read("notes.txt"), shell("touch ran")])
    away.rename(ledger)
    assert all("the call has not run" in text for text in results), results
    assert not (hooked.project / "ran").exists()


def test_claude_code_asks_once_in_its_own_prompt_and_only_a_yes_is_recorded(hooked):
    hooked.run("hook", "install", "claude", "--wait=0")
    steps = [shell("ls"), shell("touch no"), shell("touch yes")]
    asked = start("claude", hooked, hooked.project).run_with_prompts(steps, ["deny", "allow"])
    assert [call["command"] for call in asked] == ["touch no", "touch yes"]
    assert (hooked.project / "yes").exists() and not (hooked.project / "no").exists()
    (approval,) = [record for record in hooked.gate.audit() if record["event"] == "approve"]
    shown = hooked.gate.json("show", approval["intent_id"])
    assert (shown["arguments"]["command"], shown["state"]) == ("touch yes", "done")
    assert hooked.gate.json("pending") == []
