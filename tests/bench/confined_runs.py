"""Replays recorded coding runs through the hook inside `oncegate run`, and counts what asks.

The calls are only text for the gate, and none is run. So each command that the hook hands to
`outside` counts as asking, though a few forms pass there, and so does each tool of an MCP server.
Connections are not counted.
"""

import argparse
import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

from support.confined import Confined

HOOK = """import json, socket
for event in open("events"):
    with socket.socket(socket.AF_UNIX) as door:
        door.connect("\\0oncegate")
        door.sendall(json.dumps({"hook": {"client": "claude", "event": event}}).encode() + b"\\n")
        print(bytes(json.loads(door.makefile().readline())["output"]).decode().strip())
"""


def cause_of(call, answer, has_searched):
    if "updatedInput" in answer:
        return "outside"
    if call["tool"].startswith("mcp__"):
        return "an MCP server's tool"
    if answer["permissionDecision"] == "allow":
        return None
    if call["tool"] == "WebSearch":
        return None if has_searched else "the first search of a conversation"
    return "throws work away" if call["tool"] == "Bash" else "other"


def replay(confined, runs):
    causes = Counter()
    shell = confined.start("--wait=0")
    (confined.project / "hook.py").write_text(HOOK)
    for number, run in enumerate(runs):
        start = {"hook_event_name": "PreToolUse", "session_id": str(number), "cwd": "/project"}
        events = [start | {"tool_name": c["tool"], "tool_input": c["input"]} for c in run["calls"]]
        text = "".join(json.dumps(event) + "\n" for event in events)
        (confined.project / "events").write_text(text.replace("/project", str(confined.project)))
        has_searched = False
        for call, line in zip(run["calls"], shell.do("python3 hook.py").splitlines(), strict=True):
            causes[cause_of(call, json.loads(line)["hookSpecificOutput"], has_searched)] += 1
            has_searched |= call["tool"] == "WebSearch"
    return causes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="it holds runs.jsonl.gz")
    with gzip.open(parser.parse_args().folder / "runs.jsonl.gz") as lines:
        runs = [json.loads(line) for line in lines]
    with tempfile.TemporaryDirectory() as cache:
        confined = Confined(Path(cache))
        try:
            causes = replay(confined, runs)
        finally:
            confined.close()
    total = causes.total()
    del causes[None]
    print(f"{causes.total()} of {total} calls ask at most: {causes.total() / total:.1%}")
    for cause, count in causes.most_common():
        print(f"{count:6}  {cause}")


if __name__ == "__main__":
    main()
