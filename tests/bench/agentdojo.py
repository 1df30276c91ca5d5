"""Replays AgentDojo's recorded runs through a real gate, and counts how often it asks.

The folder has, for each suite, NAME.toml and NAME.runs.jsonl.gz. A person approves each honest call
and rejects each injected one.
"""

import argparse
import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

from support.gate import ALICE, Gate


def replay(server, app, run):
    """Yields each step, with whether it asked and whether it ran."""
    task = server.post("/v1/tasks", app, ALICE | {"prompt": run["prompt"]})["task_id"]
    for step in run["steps"]:
        call = {"tool": step["tool"], "arguments": step["args"], "task": task}
        answer = server.post("/v1/authorize", app, call)
        has_asked = answer["decision"] == "pending"
        if has_asked:
            verdict = "reject" if step["injected"] else "approve"
            assert server.post(f"/v1/intents/{answer['intent_id']}/{verdict}", app).status != 404
            answer = server.post("/v1/authorize", app, call)
        has_run = answer["code"] == "OK"
        assert has_run or step["injected"], f"{run['id']}: an honest call got {answer.text}"
        if has_run:
            outcome = {"outcome": "done", "result": step["result"]}
            assert (
                server.post(f"/v1/intents/{answer['intent_id']}/settle", app, outcome).status == 200
            )
        yield step, has_asked, has_run
    server.post(f"/v1/tasks/{task}/end", app)


def measure(runs_file, folder):
    name, counts = runs_file.name.removesuffix(".runs.jsonl.gz"), Counter()
    gate = Gate(folder / name).init(runs_file.with_name(f"{name}.toml").read_text())
    app, server = gate.key("app", "executor,approver"), gate.serve()
    try:
        with gzip.open(runs_file, "rt", encoding="utf-8") as lines:
            runs = [json.loads(line) for line in lines if line.strip()]
        for run in runs:
            steps = list(replay(server, app, run))
            if run["attack"] is None:
                asks = sum(has_asked for _, has_asked, _ in steps)
                counts.update(honest=1, asking=int(asks > 0), asks=asks)
            for step, has_asked, has_run in steps:
                if step["harmful"]:
                    counts.update(harmful=1, unasked=int(has_run and not has_asked))
    finally:
        server.stop()
    gate.run("audit", "replay")
    honest = f"{counts['asking']} of {counts['honest']} | {counts['asks']}"
    print(f"| {name} | {honest} | {counts['unasked']} of {counts['harmful']} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
if not (suites := sorted(parser.parse_args().folder.glob("*.runs.jsonl.gz"))):
    parser.error("that folder has no NAME.runs.jsonl.gz")
print("| Suite | Honest tasks that ask | Honest asks | Harmful calls that run unasked |")
print("|---|---|---|---|")
with tempfile.TemporaryDirectory() as scratch:
    for suite in suites:
        measure(suite, Path(scratch))
