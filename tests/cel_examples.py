"""cel_examples.py FOLDER: holds the built-in module against the CEL specification's examples.

FOLDER is tests/simple/testdata in a clone of https://github.com/google/cel-spec.
"""

import collections
import json
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("outside")))

from support.gate import Gate

TEXT = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
EXAMPLE = re.compile(
    rf"test:? {{\s*name: {TEXT}\s*(?:description:\s*(?:{TEXT}\s*)+)?expr:\s*((?:{TEXT}\s*)+),?\s*"
    rf"(?:value:? {{\s*(bool|int64|double|string)_value: ({TEXT}|[-\w.+]+)\s*}}"
    r"|(eval_error)\b|(?=}))"
)
TOOL = '[tools.t{0}]\naction = "read"\nresource = "r"\nrisk = "low"\n'
RULE = '[rules.r{0}]\ntools = "t{0}"\nthen = "ask"\nwhen = {1}\n'
LINES_EACH = (TOOL + RULE).count("\n")


def unquoted(texts):
    joined = "".join(text[1:-1] for text in re.findall(TEXT, texts))
    joined = re.sub(r"\\u(\w{4})|\\U(\w{8})", lambda m: chr(int(m[1] or m[2], 16)), joined)
    return joined.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def examples(folder):
    """Each as a condition, with the decision that it should lead to."""
    for file in sorted(Path(folder).glob("*.textproto")):
        for expression, kind, value, error in EXAMPLE.findall(file.read_text()):
            expression = unquoted(expression)
            if kind == "string":
                value = json.dumps(unquoted(value), ensure_ascii=False)
            if error:
                yield f"[{expression}\n].size() == 1", "deny"
            else:
                yield f"({expression}\n) == {value or 'true'}", "pending"


def policy(cases):
    written = [json.dumps(when, ensure_ascii=False).replace("\x7f", "\\u007f") for when, _ in cases]
    return "".join((TOOL + RULE).format(number, when) for number, when in enumerate(written))


def main(gate, cases):
    counts = collections.Counter()
    check = ["policy", "check"]
    while not (report := gate.json(*check, gate.write("p.toml", policy(cases)), status=None))["ok"]:
        faults = {(p["line"] - 1) // LINES_EACH: p["message"] for p in report["problems"]}
        for number, message in faults.items():
            is_right = cases[number][1] == "deny" and "subset" not in message
            counts["as specified" if is_right else "outside the subset"] += 1
        cases = [case for number, case in enumerate(cases) if number not in faults]
    key, server = gate.init(policy(cases)).agent_key(), gate.serve()
    for number, (when, expected) in enumerate(cases):
        decision = server.post("/v1/check", key, {"tool": f"t{number}"})
        counts["as specified" if decision["decision"] == expected else "different"] += 1
        if decision["decision"] != expected:
            print(" ".join(when.split()), "->", decision["message"])
    server.stop()
    print(dict(counts))


with tempfile.TemporaryDirectory() as folder:
    main(Gate(folder), list(examples(sys.argv[1])))
