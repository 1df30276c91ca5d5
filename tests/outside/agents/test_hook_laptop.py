"""One set-up for a laptop: the user's gate, each repository as a project, and one answer."""

import json
import re
import signal

import pytest

from support.gate import eventually
from support.hooked import ASKS, CLOSED, git, verdict_in

PUSH = {"command": "git push"}


def write(path):
    return "Write", {"file_path": str(path), "content": ""}


def read(path):
    return "Read", {"file_path": str(path)}


def test_install_alone_makes_the_users_gate_and_other_commands_find_it(hooked):
    git(hooked.project, "init")
    del hooked.gate.env["ONCEGATE_DIR"]
    before = git(hooked.project, "status", "--porcelain")
    assert (
        f"made a gate in {hooked.home}/.oncegate" in hooked.run("hook", "install", "claude").stderr
    )
    assert git(hooked.project, "status", "--porcelain") == before
    assert f"using the gate in {hooked.home}/.oncegate" in hooked.run("pending").stderr
    assert "made a gate" not in hooked.run("hook", "install", "codex").stderr
    hooked.run("init")
    assert hooked.refusal(*read("notes.txt")) == ""
    assert "inside the project" in hooked.refusal(*read("notes.txt"), "--dir=.oncegate")
    hooked.run("hook", "install", "claude", "--dir=.oncegate", status=2)


def test_the_preset_makes_no_gate_in_the_project(hooked):
    del hooked.gate.env["ONCEGATE_DIR"]
    hooked.run("init", "--preset", "coding-agent")
    assert (hooked.home / ".oncegate/keys").exists() and not (hooked.project / ".oncegate").exists()


def test_a_projects_own_hook_stays_out_of_git(hooked):
    git(hooked.project, "init")
    before = git(hooked.project, "status", "--porcelain")
    for client in ["claude", "codex", "gemini", "copilot"]:
        hooked.run("hook", "install", client, "--scope=project")
    assert git(hooked.project, "status", "--porcelain") == before
    git(hooked.project, "add", "--force", ".codex")
    assert "teammates" in hooked.run("hook", "install", "codex", "--scope=project", status=2).stderr
    hooked.run("hook", "install", "claude")
    assert not (hooked.project / ".claude/settings.local.json").exists()


def test_the_project_is_the_repository_in_which_the_conversation_began(hooked):
    first, second, tree = (hooked.gate.folder / name for name in ["project", "second", "tree"])
    for repository in [first, second, hooked.home]:
        git(hooked.gate.folder, "init", repository)
        git(repository, "commit", "--allow-empty", "--message=First")
    git(first, "worktree", "add", tree)
    inner = first / ".claude/worktrees/a"
    git(first, "worktree", "add", inner)

    def answers(session, cwd, *paths):
        event = {"session_id": session, "cwd": str(cwd)}
        return [hooked.refusal(*write(path), **event)[10:33] for path in paths]

    assert answers("1", first / "src", first / "a", tree / "a", second / "a") == ["", "", ASKS]
    assert answers("1", second, second / "a", inner / "a") == [ASKS, ""]
    assert answers("1", inner, inner / ".claude/settings.json", inner / ".git") == [ASKS, ASKS]
    assert answers("2", second, second / "a", first / "a") == ["", ASKS]
    assert answers("3", tree, tree / "a", first / "a") == ["", ""]
    assert answers("4", hooked.home, hooked.home / "a") == [ASKS]
    notes = hooked.home / "notes"
    notes.mkdir()
    assert answers("5", notes, notes / "a", hooked.home / "a") == ["", ASKS]
    (notes / ".git").write_text((tree / ".git").read_text())
    assert answers("5", notes, first / "a") == [ASKS]


def test_a_clients_own_housekeeping_passes(hooked):
    own, name = hooked.home / ".claude", re.sub("[^A-Za-z0-9]", "-", str(hooked.project))
    hooked.assert_answers(
        [
            (*write(own / "plans/a.md"), ""),
            (*write(own / f"projects/{name}/memory/MEMORY.md"), ""),
            (*read(own / f"projects/{name}/12-ab/tool-results/a.txt"), ""),
            (*read(f"/tmp/claude-1000/{name}/tasks/a.output"), ""),
            (*read(own / "plugins/cache/a/SKILL.md"), ""),
            ("Skill", {"skill": "a"}, ""),
            ("collaborationwait_agent", {}, ""),
            ("read_file", {"file_path": "notes.txt", "wait_for_previous": True}, ""),
            ("grep_search", {"pattern": "a", "dir_path": "src", "after": 1, "before": 1}, ""),
            ("ExitWorktree", {"action": "remove", "discard_changes": True}, ASKS),
            (*write(own / "plugins/cache/a/SKILL.md"), ASKS),
            (*write(own / "settings.json"), ASKS),
            (*write(own / "projects/-other/memory/MEMORY.md"), ASKS),
            (*read(own / f"projects/{name}/12-ab.jsonl"), ASKS),
        ]
    )


def test_a_monitors_command_and_a_skills_are_judged_as_the_shells(hooked):
    monitor = {"description": "a", "timeout_ms": 1}
    rows = [("ls", ""), ("cat .env", CLOSED), ("make", ASKS)]
    hooked.assert_answers([("Monitor", monitor | {"command": line}, why) for line, why in rows])
    answer = hooked.send("PreSkillShellCommand", tool_name="Bash", tool_input=PUSH)
    assert json.loads(answer)["hookSpecificOutput"]["hookEventName"] == "PreSkillShellCommand"
    assert [request["tool"] for request in hooked.gate.json("pending")] == ["shell", "shell"]


def test_only_the_typed_part_of_a_prompt_vouches(hooked):
    opened = "<ide_selection>https://a.test/1 </ide_selection> https://a.test/2</ide_selection>"
    hooked.send("UserPromptSubmit", prompt=f"{opened}\nRead https://a.test/typed")
    hooked.send("UserPromptSubmit", prompt="https://a.test/3", source="loop_wakeup")
    attached = "\n--- Content from referenced files ---\nContent from @a:\nhttps://a.test/4"
    hooked.send("BeforeAgent", prompt=f"Read @a and https://a.test/also{attached}")
    pages = [("typed", ""), ("also", ""), *((number, ASKS) for number in "1234")]
    hooked.assert_answers([("WebFetch", {"url": f"https://a.test/{p}"}, why) for p, why in pages])


def test_the_agents_of_cursor_and_vs_code_are_left_alone(hooked):
    hooked.run("hook", "install", "claude")
    cursor = {"cursor_version": "2", "tool_name": "Shell", "tool_input": PUSH}
    assert hooked.send("preToolUse", **cursor) == ""
    assert hooked.refusal("run_in_terminal", PUSH, timestamp="2027-01-01T00:00:00Z") == ""
    assert ASKS in hooked.refusal("Bash", PUSH, timestamp="2027-01-01T00:00:00Z")
    assert "Cursor and VS Code" in hooked.run("doctor").stdout


def test_an_answer_in_the_gate_is_not_asked_for_again_by_the_client(hooked):
    assert (
        verdict_in(hooked.send("PreToolUse", tool_name="Bash", tool_input={"command": "ls"})) == ""
    )
    with hooked.start("Bash", PUSH, "--wait=60") as hook:
        hooked.run("approve", hooked.waiting()["intent_id"], "--as=alice")
        assert verdict_in(hook.stdout.read()) == "allow"


def test_the_user_answers_in_the_clients_own_prompt_where_that_is_enough(hooked):
    call = {"tool_name": "Bash", "tool_input": PUSH, "permission_mode": "default"}
    assert verdict_in(hooked.send("PreToolUse", tool_use_id="1", **call)) == "ask"
    request = hooked.waiting()["intent_id"]
    hooked.send("PostToolUse", tool_use_id="1", **call)
    shown = hooked.gate.json("show", request)
    assert (shown["state"], shown["approvers"][0]["name"]) == ("done", "alice")
    # A no in that prompt sends no event, so the next prompt ends the request.
    assert verdict_in(hooked.send("PreToolUse", tool_use_id="2", **call)) == "ask"
    hooked.send("UserPromptSubmit", prompt="No")
    assert hooked.gate.json("pending") == []
    assert verdict_in(hooked.send("PreToolUse", "--wait=0", "--ask-in-gate", **call)) == "deny"
    hooked.add_to_policy("[tools.shell]\napproval = { count = 2 }")
    assert verdict_in(hooked.send("PreToolUse", **call)) == "deny"
    hooked.gate.run("audit", "replay")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_the_request_of_an_interrupted_client_is_withdrawn(hooked, number):
    with hooked.start("Bash", PUSH, "--wait=60") as hook:
        eventually((hooked.gate.dir / "pages.url").exists)
        hooked.send("UserPromptSubmit", prompt="A hook that still waits keeps its request")
        assert hooked.waiting()
        hook.send_signal(number)
    if number == signal.SIGKILL:
        hooked.send("SessionEnd")
    assert hooked.gate.json("pending") == []


def test_the_hooks_own_refusals_are_in_the_log(hooked):
    for path, cause in [("~/a", "in different ways"), ("a/" * 600_000, "longer than 4096")]:
        assert cause in hooked.refusal(*read(path))
        record = hooked.gate.audit()[-1]
        assert (record["decision"], record["actor"]) == ("deny", "claude") and cause in record[
            "note"
        ]
    hooked.gate.run("audit", "replay")


def test_a_write_over_a_file_shows_the_approver_what_it_changes(hooked):
    (hooked.project / ".mcp.json").write_text("old\n")
    hooked.refusal("Write", {"file_path": ".mcp.json", "content": "new\n"})
    assert "-old\n+new" in hooked.waiting()["context"]["overwrites"]


def test_a_grant_for_a_site_or_a_command_holds_in_the_next_conversation(hooked):
    calls = [("WebFetch", {"url": "https://a.test/1"}), ("Bash", {"command": "make"})]
    for call in calls:
        hooked.refusal(*call)
        hooked.run("approve", hooked.waiting()["intent_id"], "--as=alice", "--grant")
    later = [("WebFetch", {"url": "https://a.test/2"}), calls[1]]
    assert [hooked.refusal(*call, session_id="two") for call in later] == ["", ""]
    assert ASKS in hooked.refusal("WebFetch", {"url": "https://b.test/1"}, session_id="two")
    assert ASKS in hooked.refusal("Bash", {"command": "make", "dangerouslyDisableSandbox": True})


def test_the_report_names_what_asks_most_with_lines_that_let_it_pass(hooked):
    for line in ["make test", "make test | tail -5", "rm ANY...", "git push"]:
        hooked.refusal("Bash", {"command": line})
    hooked.run("reject", hooked.gate.json("pending")[-1]["intent_id"], "--as=alice")
    hooked.refusal("WebFetch", {"url": "https://a.test/1"})
    report = hooked.gate.json("report")
    assert [(one["name"], one["asked"], one["entry"]) for one in report["commands"]] == [
        ("make test", 2, "make test"),
        ("git push", 1, None),
        ("rm ANY...", 1, None),
    ]
    hooked.add_to_policy(hooked.run("report").stdout.split("push it:\n")[1])
    assert hooked.refusal("Bash", {"command": "make test"}) == ""
    assert hooked.refusal("WebFetch", {"url": "https://a.test/2/3?q"}) == ""
    assert ASKS in hooked.refusal("Bash", {"command": "make install"})


@pytest.mark.parametrize(
    ("client", "file", "text", "cause"),
    [
        ("codex", "home/.codex/config.toml", "[features]\nhooks = false", "hooks = false"),
        ("gemini", "home/.gemini/trustedFolders.json", '{"/": "DO_NOT_TRUST"}', "untrusted"),
        ("claude", "project/.claude/settings.json", '{"disableAllHooks": true}', "disableAll"),
        ("claude", ".oncegate/policy.toml", "# edited", "policy push"),
    ],
)
def test_doctor_names_what_keeps_the_gate_from_holding(hooked, client, file, text, cause):
    git(hooked.project, "init")
    hooked.run("hook", "install", client)
    (hooked.gate.folder / file).parent.mkdir(exist_ok=True)
    hooked.gate.write(file, text)
    assert cause in hooked.gate.run("doctor", cwd=hooked.project / "src", status=1).stdout
