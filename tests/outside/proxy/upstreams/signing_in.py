"""The gate as the conformance suite's client, with a person who signs in when told to."""

import json
import os
import subprocess
import sys
import tempfile

context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
settings = {"url": sys.argv[1]}
settings |= {
    key: context[key] for key in ["client_id", "client_secret", "issuer"] if key in context
}
if "cimd" in scenario:
    settings["client_id"] = "https://conformance-test.local/client-metadata.json"
if "client-credentials" in scenario:
    settings["login"] = "client_credentials"


def oncegate(*arguments, **options):
    return subprocess.run(["oncegate", *arguments], capture_output=True, text=True, **options)


def use():
    """What the proxy answers to a list and a call."""
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    requests = [("initialize", hello), ("tools/list", {}), ("tools/call", {"name": "test-tool"})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["oncegate", "mcp", "--upstream", "s"], **pipes) as proxy:
        for method, params in requests:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=proxy.stdin, flush=True)
            yield proxy.stdout.readline()


with tempfile.TemporaryDirectory() as folder:
    os.environ["ONCEGATE_DIR"] = folder
    with open(f"{folder}/oncegate.toml", "w") as file:
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        print("[upstreams.s]", *lines, sep="\n", file=file)
    policy = '[tools.test-tool]\naction = "read"\nresource = "r"\nrisk = "low"'
    oncegate("init", "--policy", "-", input=policy, check=True)
    for _ in range(3):
        if "mcp login" not in (said := "".join(use())):
            break
        if (login := oncegate("mcp", "login", "s")).returncode:
            sys.exit(login.stderr)
    print(said)
