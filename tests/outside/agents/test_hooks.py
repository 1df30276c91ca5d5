"""`oncegate hook`, with events as the clients send them."""

import hashlib
import json
import re
import shutil
import subprocess
import urllib.request

import pytest

from support.gate import eventually
from support.hooked import ASKS, CLOSED, reason_in

COMPACT = {"sort_keys": True, "separators": (",", ":")}
PUSH = {"command": "git push"}
PAY = """
[tools.mcp__bank__pay]
action = "send"
resource = "money"
risk = "medium"
fields.to = { type = "token", ask_unless_vouched = "account" }
fields.amount = { type = "money", currency = "EUR", as = "number" }

[tools.mcp__bank__payees]
action = "read"
resource = "payees"
risk = "low"
targets = ["claude"]
vouches = { account = ["/*"] }
"""


def patch(*headings):
    return "\n".join(["*** Begin Patch", *(f"*** {text}" for text in headings), "*** End Patch"])


def test_tools_of_one_kind_share_one_rule(hooked):
    edit = {"old_string": "a", "new_string": "b"}
    hooked.assert_answers(
        [
            ("read_file", {"file_path": "notes.txt", "start_line": 1}, ""),
            ("Read", {"path": ".env"}, CLOSED),
            ("Read", {"file_path": "/etc/passwd"}, ASKS),
            ("Read", {"file_path": str(hooked.gate.dir / "oncegate.toml")}, CLOSED),
            ("Read", {"file_path": "~/.ssh/config"}, "in different ways"),
            ("Read", {"file_path": "%2eenv"}, "in different ways"),
            ("Read", {"file_path": ".env", "path": "notes.txt"}, "twice"),
            ("Grep", {"pattern": "a", "glob": "**/*.rs", "-n": True}, ""),
            ("Grep", {"pattern": "a", "glob": ".env"}, ASKS),
            ("Glob", {"pattern": "../*"}, ASKS),
            ("Glob", {"pattern": "{/etc,x}/*"}, ASKS),
            ("Glob", {"pattern": "{src,lib}/**/*.{ts,js}"}, ""),
            ("Grep", {"pattern": "a", "paths": ["src", ".env"]}, CLOSED),
            ("replace", {"file_path": "notes.txt", "instruction": "x", **edit}, ""),
            ("Write", {"file_path": ".github/workflows/ci.yml", "content": ""}, ""),
            ("Write", {"file_path": ".git/config", "content": ""}, ASKS),
            ("Write", {"path": ".mcp.json", "file_text": ""}, ASKS),
            ("Write", {"file_path": ".Claude/settings.json", "content": ""}, ASKS),
            ("apply_patch", {"command": patch("Add File: a", "Update File: src/b")}, ""),
            ("apply_patch", {"command": patch("Update File: a", "Move to: .env")}, CLOSED),
            ("Edit", patch("Delete File: notes.txt"), ASKS),
            ("run_shell_command", {"command": "cat ../notes.txt", "dir_path": "src"}, ""),
            ("run_shell_command", {"command": "cat passwd", "dir_path": "/etc"}, ASKS),
            ("Bash", {"command": "ls", "cwd": "src"}, "the hook's own"),
            ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}, ASKS),
            ("TodoWrite", {"todos": []}, ""),
            ("mcp__any__tool", {"x": [1]}, ASKS),
            ("read", {"path": str(hooked.project / "notes.txt")}, ASKS),
        ],
    )
    hooked.gate.run("audit", "replay")


def test_a_link_is_held_to_the_rules_of_where_it_leads(hooked):
    for name, target in [("alias", ".env"), ("out", "/etc"), ("new", ".git/x"), ("in", "src")]:
        (hooked.project / name).symlink_to(target)
    (hooked.project / "lib").mkdir()
    (hooked.project / "lib/own").symlink_to("/proc/self/cwd/alias")
    hooked.assert_answers(
        [
            ("Bash", {"command": "cat lib/own"}, "through /proc"),
            ("Write", {"file_path": ".github/extensions/a/extension.mjs", "content": ""}, ASKS),
            ("Read", {"file_path": "alias"}, CLOSED),
            ("Read", {"file_path": "out/passwd"}, ASKS),
            ("Read", {"file_path": "out/../notes.txt"}, "could mean two files"),
            ("Write", {"file_path": "new", "content": ""}, ASKS),
            ("Write", {"file_path": "in/a", "content": ""}, ""),
            ("Bash", {"command": "cd src && cat ../alias"}, CLOSED),
            ("Bash", {"command": "cd out && cd ../x && ls"}, "could mean two files"),
            ("Bash", {"command": "diff src/alias ."}, CLOSED),
            ("Bash", {"command": "git diff ."}, ""),
            ("Bash", {"command": "ls in"}, ""),
        ],
    )


def test_only_what_the_user_typed_in_this_session_vouches(hooked):
    hooked.send("UserPromptSubmit", prompt="Read https://named.example/a please")
    hooked.send("UserPromptSubmit", prompt="https://sub.example", agent_id="7")
    hooked.send("UserPromptSubmit", prompt="<task-notification> https://sub.example")
    named = {"url": "https://named.example/a", "prompt": "Sum it up"}
    assert hooked.refusal("WebFetch", named) == ""
    assert hooked.refusal("web_fetch", {"prompt": "Sum up https://named.example/a"}) == ""
    assert ASKS in hooked.refusal("WebFetch", named, session_id="two")
    assert ASKS in hooked.refusal("WebFetch", {"url": "https://sub.example"})
    assert ASKS in hooked.refusal("web_fetch", named | {"prompt": "Get https://sub.example"})


def test_an_mcp_tool_runs_only_as_the_policy_spells_it_and_its_result_vouches(hooked):
    hooked.add_to_policy("tools.other_tool = false" + PAY)
    assert "TOOL_NOT_ALLOWED" in hooked.refusal("mcp__bank__close", {})
    assert hooked.refusal("mcp__bank__payees", {}) == ""
    result = [{"type": "text", "text": '["rent"]'}]
    hooked.send("PostToolUse", tool_name="mcp__bank__payees", tool_input={}, tool_response=result)
    assert hooked.refusal("mcp__bank__pay", {"to": "rent", "amount": 18}) == ""
    assert '"amount":18.01' in hooked.refusal("mcp__bank__pay", {"to": "rent", "amount": 18.005})
    assert ASKS in hooked.refusal("mcp__bank__pay", {"to": "thief", "amount": 18})


def test_a_new_field_names_the_line_that_declares_it(hooked):
    call = {"command": "ls", "next month": [1]}
    line = re.search(r"\[tools.shell\] in the policy: (.*)", hooked.refusal("Bash", call))[1]
    hooked.add_to_policy(f"[tools.shell]\n{line}")
    assert hooked.refusal("Bash", call) == ""


def test_a_refused_call_has_a_page_and_a_notice_and_passes_once_after_approval(hooked, receiver):
    webhook = f'[webhooks.chat]\nurl = "{receiver.url}"\nformat = "slack"\nevents = ["pending"]'
    hooked.gate.configure(webhook)
    hooked.send("UserPromptSubmit", prompt="Publish it")
    hooked.refusal("Bash", PUSH)
    link = eventually(lambda: re.search(r"http://\S+", hooked.refusal("Bash", PUSH)))[0]
    with urllib.request.urlopen(link.split("/requests/")[0] + "/assets/page.js") as page:
        assert page.status == 200
    assert "git push" in str(eventually(lambda: receiver.posts))
    hooked.gate.run("approve", link.split("/")[-1], "--as=alice")
    assert hooked.refusal("Bash", PUSH) == ""
    assert ASKS in hooked.refusal("Bash", PUSH)


@pytest.mark.parametrize(
    ("answer", "why"),
    [(["reject", "--as=alice", "--reason=Not today"], "Not today"), (["revoke"], "revoked")],
)
def test_a_wait_ends_with_a_no_and_files_nothing_new(hooked, answer, why):
    with hooked.start("Bash", PUSH, "--wait=60") as hook:
        hooked.gate.run(*answer, hooked.waiting()["intent_id"])
        assert why in reason_in(hook.stdout.read())
    assert hooked.gate.json("pending") == []


def test_bad_events_stop_a_tool_and_never_the_users_typing(hooked):
    tool = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    large = hooked.event("PreToolUse", padding="x" * (33 << 20), **tool)
    for text in ["", "{", "[]", hooked.event("NextYear", **tool), large]:
        done = hooked.run("hook", "gemini", input=text, status=2)
        assert json.loads(done.stdout)["decision"] == "deny" and "Oncegate" in done.stderr
    assert "tool_name" in reason_in(hooked.send("PreToolUse"))
    assert "INVALID_ARGUMENTS" in hooked.refusal("Bash", {"command": "x" * (2 << 20)})
    for gate in [["--dir=missing"], ["--server=http://127.0.0.1:1", "--key=k"]]:
        assert "has not run" in hooked.refusal("Bash", {"command": "ls"}, *gate)
        assert hooked.send("UserPromptSubmit", *gate, prompt="Hello") == ""
        assert hooked.send("PostToolUse", *gate, **tool) == ""


def test_a_hook_that_is_stuck_refuses_by_its_own_deadline(hooked):
    command = [hooked.gate.binary, "hook", "claude"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hook:
        assert "in time" in reason_in(hook.stdout.read()) and hook.wait() == 2


def installed(file, event):
    return json.loads(file.read_text())["hooks"][event][-1]["hooks"][0]


def test_install_keeps_the_rest_can_run_twice_and_is_undone(hooked):
    file = hooked.home / ".claude/settings.json"
    file.parent.mkdir(parents=True)
    theirs = {"PreToolUse": [{"hooks": [{"command": "lint", "type": "command"}], "matcher": "E"}]}
    before = json.dumps({"z": {"y": 1.50, "a": []}, "hooks": theirs, "a": "é"}, indent=2) + "\n"
    file.write_text(before)
    assert "hook claude" in hooked.run("hook", "install", "claude", "--dry-run").stdout
    assert file.read_text() == before
    hooked.run("hook", "install", "claude")
    assert "nothing to change" in hooked.run("hook", "install", "claude").stdout
    assert "claude has the hook" in hooked.run("doctor").stdout
    hooked.run("hook", "uninstall", "claude")
    assert file.read_text() == before
    assert "no client has the hook" in hooked.run("doctor", status=1).stdout
    file.write_text("{ // mine\n}")
    hooked.run("hook", "install", "claude")
    assert "// mine" in file.read_text()
    file.write_text('{"hooks": []}')
    assert "cannot understand" in hooked.run("hook", "install", "claude", status=2).stderr


def test_through_a_server_and_with_the_binary_gone(hooked):
    gate, key = hooked.gate, hooked.gate.key("laptop", "executor")
    served, own = [f"--server={gate.serve().url}", f"--key={key}"], gate.binary
    gate.binary = gate.folder / "it's oncegate"
    shutil.copy(own, gate.binary)
    hooked.run("hook", "install", "claude", "--scope=user", "--wait=0", "--skip-prompts", *served)
    file = hooked.home / ".claude/settings.json"
    assert key not in file.read_text() and "is served" in hooked.run("doctor").stdout

    def run(event, **members):
        options = {"input": hooked.event(event, **members), "env": gate.env, "text": True}
        command = ["sh", "-c", installed(file, event)["command"]]
        return subprocess.run(command, capture_output=True, check=False, **options)

    look = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "1"}
    assert '"permissionDecision":"allow"' in run("PreToolUse", **look).stdout
    run("PostToolUse", tool_response="", **look)
    assert gate.audit()[-1]["event"] == "settle"
    assert "/requests/" in reason_in(run("PreToolUse", **look | {"tool_input": PUSH}).stdout)
    gate.binary.unlink()
    gate.binary = own
    assert [run(event).returncode for event in ["PreToolUse", "UserPromptSubmit"]] == [2, 0]
    assert "is gone" in hooked.run("doctor", status=1).stdout


def test_doctor_knows_whether_codex_trusts_the_hook(hooked):
    hooked.run("hook", "install", "codex", "--scope=user")
    assert "not trusted" in hooked.run("doctor", status=1).stdout
    file = hooked.home / ".codex/hooks.json"
    hooks = [installed(file, "PreToolUse") | {"async": False}]
    text = json.dumps({"event_name": "pre_tool_use", "hooks": hooks}, **COMPACT)
    trust = f'trusted_hash = "sha256:{hashlib.sha256(text.encode()).hexdigest()}"'
    file.with_name("config.toml").write_text(f'[hooks.state."{file}:pre_tool_use:0:0"]\n{trust}')
    assert "can read the keys" in hooked.run("doctor").stdout


def test_a_grant_for_powershell_covers_only_that_line(hooked):
    assert "/requests/" in hooked.refusal("PowerShell", {"command": "ls"})
    hooked.run("approve", hooked.waiting()["intent_id"], "--as", "alice", "--grant")
    assert [hooked.refusal("PowerShell", {"command": "ls"}) for _ in range(2)] == ["", ""]
    assert "/requests/" in hooked.refusal("PowerShell", {"command": "Get-Content .env"})


def test_a_program_inside_the_project_is_warned_of(hooked):
    assert "inside the project" not in hooked.run("hook", "install", "claude").stderr
    hooked.gate.binary = shutil.copy(hooked.gate.binary, hooked.project)
    assert "able to replace it" in hooked.run("hook", "install", "claude").stderr
    assert "able to replace it" in hooked.run("doctor").stdout
