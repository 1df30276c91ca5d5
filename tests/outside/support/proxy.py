"""Proxies in front of a server that records what reaches it."""

import json

from support.gate import BINARY, eventually
from support.wire import RECORDER, Wire

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"url": {}}},
}
POLICY = """
[budgets.calls]
limit = 10
per = "user"
window = "lifetime"

[tools.pay]
action = "send"
resource = "money"
risk = "high"
fields = { amount = { type = "money", currency = "EUR", max_per_call = "50 EUR" } }
""" + "".join(
    f'[tools.{name}]\naction = "{action}"\nresource = "things"\nrisk = "low"\n'
    f'budgets = ["calls"]\nfields.id = {{ type = "integer", optional = true }}\n'
    for action, names in [
        ("read", "look ask_to_look"),
        ("write", "ask_to_pay fail hang die babble"),
    ]
    for name in names.split()
)


class Proxy:
    def __init__(self, gate):
        self.gate, self.wires, self.record = gate, [], gate.write("record", "")
        self.log = gate.folder / "proxy.log"

    def start(self, *flags, settings="", url=None, **env):
        recorder = f"command = {json.dumps([*RECORDER, str(self.record)])}"
        upstream = f'url = "{url}"' if url else recorder
        self.gate.configure(f"[upstreams.r]\n{upstream}\n{settings}")
        command = [BINARY, "mcp", "--upstream", "r", *flags]
        options = {"cwd": self.gate.folder, "env": self.gate.env | env}
        self.wires.append(Wire(command, stderr=self.log.open("a"), **options))
        return self.wires[-1]

    def reached(self, method="tools/call"):
        messages = map(json.loads, self.record.read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") == method]

    def spent(self):
        return self.gate.json("budgets")[0]["spent"]

    def approve(self):
        (request,) = eventually(lambda: self.gate.json("pending"))
        self.gate.run("approve", request["intent_id"], "--as", "bob")


def text(result):
    return result["content"][0]["text"]


def names(wire):
    return {tool["name"] for tool in wire.request("tools/list")["tools"]}
