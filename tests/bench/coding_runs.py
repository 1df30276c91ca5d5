"""Replays recorded coding runs through the hook, and prints the share of calls that ask, by cause.

    python3 tests/bench/coding_runs.py FOLDER [--binary FILE] [--grants]

FOLDER holds runs.jsonl.gz, with one run on each line. A run has `calls`, and a call has `tool` and
`input` as Claude Code names them, `cwd` if that is not /project, and `typed` if the user typed its
URL. The home folder is /home/user. The calls are only text for the gate: none is ever run.
"""

import argparse
import gzip
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]


class Laptop:
    """A home folder with the user's gate, and one empty repository."""

    def __init__(self, binary: Path, folder: Path, cache: Path) -> None:
        self.binary = binary
        self.home = folder / "home"
        self.project = folder / "project"
        self.gate = self.home / ".oncegate"
        self.gate.mkdir(parents=True)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "USER": "user"}
        self.env |= {"ONCEGATE_DIR": str(self.gate), "ONCEGATE_CACHE_DIR": str(cache)}
        subprocess.run(["git", "init", "--quiet", self.project], check=True, env=self.env)
        (self.gate / "oncegate.toml").write_text("[approval]\ndesktop_notice = false\n")
        self.run("init", "--preset", "coding-agent")
        # As if a server were running, so that the hook starts no inbox.
        (self.gate / "server.url").write_text("http://localhost")

    def run(self, *arguments: str, text: str = "") -> str:
        command = [str(self.binary), *arguments]
        options: Json = {"cwd": self.project, "env": self.env, "capture_output": True}
        return str(subprocess.run(command, input=text, text=True, check=True, **options).stdout)

    def send(self, session: str, event: str, cwd: str = "/project", **members: object) -> str:
        """Returns the reason of a refusal, or else nothing."""
        text = json.dumps({"hook_event_name": event, "session_id": session, "cwd": cwd, **members})
        moved = {"/project": str(self.project), "/home/user": str(self.home)}
        moved["/-project"] = "/" + re.sub("[^A-Za-z0-9]", "-", str(self.project))
        places = r"(?<![\w.-])(/project|/home/user)\b|/-project\b"
        text = re.sub(places, lambda found: moved[found[0]], text)
        answer = json.loads(self.run("hook", "claude", "--wait=0", text=text) or "{}")
        output = answer.get("hookSpecificOutput", {})
        is_denied = output.get("permissionDecision") == "deny"
        return str(output["permissionDecisionReason"]) if is_denied else ""

    def outcome(self, session: str, call: Json, gives_grants: bool) -> str:
        if call.get("typed"):
            self.send(session, "UserPromptSubmit", prompt=call["input"]["url"])
        tool = {"tool_name": call["tool"], "tool_input": call["input"]}
        reason = self.send(session, "PreToolUse", call.get("cwd", "/project"), **tool)
        waiting = re.search("oncegate approve ([0-9a-f]+)", reason)
        if not waiting:
            return "is refused" if reason else "passes"
        request = json.loads(self.run("show", waiting[1], "--json"))
        if gives_grants and request.get("grant_offer"):
            self.run("approve", waiting[1], "--as=user", "--grant")
            self.send(session, "PreToolUse", call.get("cwd", "/project"), **tool)
        else:
            self.run("withdraw", waiting[1])
        return f"asks: {cause(request)}"


def cause(request: Json) -> str:
    words = json.dumps([request.get("reason"), request.get("asks")])
    paths = json.dumps([request["arguments"].get(name) for name in ["path", "paths"]])
    if request["tool"] == "shell":
        is_unread = "more of the shell" in words
        return (
            "a line that the gate cannot read"
            if is_unread
            else "a command that may do more than look"
        )
    if re.search(r"home/\.claude/|/tmp/claude-|/worktrees/", paths):
        return "the client's own files, or a worktree"
    if request["tool"] == "other_tool":
        is_mcp = request["arguments"]["name"].startswith("mcp__")
        return "an MCP server's tool" if is_mcp else "another of the client's tools"
    if request["tool"] in ("fetch", "web_search"):
        return "the web"
    return (
        "a path outside the project" if "outside" in words else "a guarded file or a doubtful glob"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/oncegate")
    parser.add_argument("--grants", action="store_true", help="give each grant that is on offer")
    options = parser.parse_args()
    with gzip.open(options.folder / "runs.jsonl.gz", "rt") as lines:
        runs = [json.loads(line) for line in lines]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        # The runs from one source are one user's, whose lasting grants carry over.
        laptops = {
            source: Laptop(options.binary.resolve(), folder / str(number), folder / "cache")
            for number, source in enumerate({run.get("source") for run in runs})
        }
        for number, run in enumerate(runs):
            laptop = laptops[run.get("source")]
            laptop.send(str(number), "UserPromptSubmit", prompt="Go on")
            counts.update(
                laptop.outcome(str(number), call, options.grants) for call in run["calls"]
            )
    asking = sum(count for outcome, count in counts.items() if outcome.startswith("asks"))
    for outcome, count in [("calls", counts.total()), ("ask", asking), *counts.most_common()]:
        print(f"{count:6} {count / counts.total():7.1%}  {outcome}")


if __name__ == "__main__":
    main()
