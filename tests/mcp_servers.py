"""Puts ten real servers behind one gate, calls each, and counts the reading tools that ask.

It installs their newest versions, so it is not part of tests/run. After `cargo build`:
. tests/setup; python tests/mcp_servers.py
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("outside")))
from support.gate import BINARY
from support.wire import Wire

NPM = "@modelcontextprotocol/server-"
THOUGHT = {"thought": "a", "nextThoughtNeeded": False, "thoughtNumber": 1, "totalThoughts": 1}
# A package, its program's arguments, and a call that stays on this machine.
SERVERS = {
    "files": (f"{NPM}filesystem", ".", "list_directory", {"path": "."}),
    "everything": (f"{NPM}everything", "", "echo", {"message": "a"}),
    "memory": (f"{NPM}memory", "", "read_graph", {}),
    "thinking": (f"{NPM}sequential-thinking", "", "sequentialthinking", THOUGHT),
    "git": ("mcp-server-git", "", "git_status", {"repo_path": "{project}"}),
    "time": ("mcp-server-time", "", "get_current_time", {"timezone": "UTC"}),
    "sqlite": ("mcp-server-sqlite mcp<2", "--db-path a.db", "list_tables", {}),
    "calculator": ("mcp-server-calculator mcp<2", "", "calculate", {"expression": "1+1"}),
    "editor": ("mcp-text-editor mcp<2", "", "get_text_file_contents", {"files": []}),
    "excel": ("excel-mcp-server", "stdio", "create_workbook", {"path": "{project}/a.xlsx"}),
}
READING_NAME = re.compile(r"(get|list|read|search|describe|open|validate)[_-]")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def install(packages, folder):
    name = packages.split()[0]
    if name.startswith(NPM):
        run("npm", "install", "--ignore-scripts", "--prefix", folder, name)
        return folder / "node_modules/.bin" / name.replace(NPM, "mcp-server-")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-compile", *packages.split())
    return folder / "bin" / name


def main(home):
    (project := home / "project").mkdir()
    run("git", "init", project)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "ONCEGATE_DIR": str(home / "gate")}

    def gate(*words):
        return json.loads(run(BINARY, "--json", *words, cwd=project, env=env))

    for name, (packages, options, tool, arguments) in SERVERS.items():
        program = install(packages, home / name)
        added = gate("mcp", "add", name, "--yes", "--", program, *options.split())
        entry = added["mcpServers"][name]
        wire = Wire([entry["command"], *entry["args"]], env=env, stderr=subprocess.DEVNULL)
        tools = wire.initialize().request("tools/list")["tools"]
        arguments = json.loads(json.dumps(arguments).replace("{project}", str(project)))
        result = wire.call(tool, **arguments)
        for request in gate("pending"):
            gate("approve", request["intent_id"], "--as", "kim")
            result = wire.call(tool, **arguments)
        wire.close()
        assert "content" in result and not result.get("isError"), (name, result)

        rules = tomllib.loads(added["policy"])["tools"]
        reading = [own["name"] for own in tools if reads(own)]
        asking = [own for own in reading if asks(rules.get(f"{name}__{own}") or rules[own])]
        print(f"{name}: {len(tools)} tools, {len(reading)} read, and of those these ask: {asking}")


def reads(tool):
    by_name = bool(READING_NAME.match(tool["name"]))
    return (tool.get("annotations") or {}).get("readOnlyHint", by_name)


def asks(rule):
    return rule["risk"] in ("high", "critical") or "wide" in rule


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder).resolve())
