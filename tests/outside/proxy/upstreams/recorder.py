"""An MCP server on stdio that writes down each line that reaches it, and misbehaves on request."""

import json
import os
import sys
import time

NAMES = ["look", "pay", "ask_to_look", "ask_to_pay", "fail", "hang", "die", "babble", "undeclared"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(request, text, **more):
    send(id=request["id"], result={"content": [{"type": "text", "text": text}], **more})


def call(request, line):
    name, token = request["params"]["name"], request["params"].get("_meta", {}).get("progressToken")
    if token is not None:
        send(method="notifications/progress", params={"progressToken": token, "progress": 1})
    if name == "die":
        sys.exit(3)
    elif name == "babble":
        sys.stdout.buffer.write(b'working\n{"level": "info"}\n\xff\n[1]\n')
        sys.stdout.flush()
        time.sleep(4)
        answer(request, line, isError=False)
    elif name.startswith("ask"):
        form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        send(id="question", method="elicitation/create", params=form)
        answer(request, next(sys.stdin))
    elif name != "hang":
        keys = sorted(name for name in os.environ if name.startswith(("ONCEGATE", "UPSTREAM")))
        answer(request, line, isError=name == "fail", environment=keys)


for line in sys.stdin:
    if len(sys.argv) > 1:
        with open(sys.argv[1], "a") as record:
            record.write(line)
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            about = {"protocolVersion": request["params"]["protocolVersion"]}
            about["capabilities"] = {"tools": {}, "resources": {}}
            send(id=request["id"], result=about | {"serverInfo": {"name": "r", "version": "1"}})
        case "tools/list":
            about = {"description": os.environ.get("ABOUT", ""), "inputSchema": {"type": "object"}}
            send(id=request["id"], result={"tools": [{"name": name} | about for name in NAMES]})
        case "tools/call":
            call(request, line)
        case "resources/list":
            send(id=request["id"], result={"resources": []})
        case str() if "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "unknown"})
