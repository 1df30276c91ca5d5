"""A project whose coding agents are behind a gate."""

import json
import shutil
import subprocess

from support.gate import eventually

ASKS, CLOSED = "HUMAN_APPROVAL_REQUIRED", "VALUE_NOT_ALLOWED"


def git(folder, *arguments):
    options = ["-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    return subprocess.check_output(["git", "-C", folder, *options, *arguments], text=True)


class Hooked:
    def __init__(self, gate):
        self.gate, self.project, self.home = gate, gate.folder / "project", gate.folder / "home"
        (self.project / "src").mkdir(parents=True)
        (self.project / "notes.txt").write_text("plain notes\n")
        (self.project / ".env").write_text("TOKEN=closed\n")
        gate.env = {k: v for k, v in gate.env.items() if not k.startswith(("XDG_", "CLAUDE"))}
        gate.env |= {"HOME": str(self.home), "ONCEGATE_DIR": str(gate.dir), "USER": "alice"}
        gate.configure("[approval]\ndesktop_notice = false\n")
        gate.run("init", "--preset", "coding-agent")

    def run(self, *arguments, **options):
        return self.gate.run(*arguments, **{"cwd": self.project} | options)

    def event(self, name, **members):
        event = {"hook_event_name": name, "session_id": "one", "cwd": str(self.project)}
        return json.dumps(event | members)

    def send(self, name, *flags, client="claude", **members):
        flags = flags or ["--wait=0"]
        return self.run("hook", client, *flags, input=self.event(name, **members)).stdout

    def refusal(self, tool, arguments, *flags, **members):
        """Why the call is refused, or else nothing."""
        answer = self.send("PreToolUse", *flags, tool_name=tool, tool_input=arguments, **members)
        return reason_in(answer)

    def assert_answers(self, rows):
        """Each row has a tool, its input, and words of its refusal or else nothing."""
        answers = [(row, self.refusal(*row[:2])) for row in rows]
        wrong = [(row, why) for row, why in answers if row[2] not in why or (why and not row[2])]
        assert not wrong, wrong

    def add_to_policy(self, lines):
        self.gate.swap(f'preset = "coding-agent"\n{lines}')

    def start(self, tool, arguments, *flags):
        command = [self.gate.binary, "hook", "claude", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        hook = subprocess.Popen(command, env=self.gate.env, **pipes)
        hook.stdin.write(self.event("PreToolUse", tool_name=tool, tool_input=arguments))
        hook.stdin.close()
        return hook

    def waiting(self):
        return eventually(lambda: self.gate.json("pending"), 90)[0]

    def close(self):
        """An inbox that a hook has started ends with the file of its address."""
        (self.gate.dir / "pages.url").unlink(missing_ok=True)
        shutil.rmtree(self.home, ignore_errors=True)


def verdict_in(answer):
    return answer and json.loads(answer)["hookSpecificOutput"]["permissionDecision"]


def reason_in(answer):
    if verdict_in(answer) in ("", "allow"):
        return ""
    assert verdict_in(answer) == "deny"
    return json.loads(answer)["hookSpecificOutput"]["permissionDecisionReason"]
