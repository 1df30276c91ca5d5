"""An MCP client on stdio that sends exactly the lines that it is given."""

import itertools
import json
import queue
import subprocess
import sys
import threading

from support.gate import ROOT

RECORDER = [sys.executable, str(ROOT / "tests/outside/proxy/upstreams/recorder.py")]


class Wire:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self.ids, self.lines, self.others = itertools.count(1), queue.Queue(), []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.put(line)

    def initialize(self, version="2025-11-25", **capabilities):
        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": client}
        self.greeting = self.request("initialize", **hello)
        self.send({"method": "notifications/initialized"})
        return self

    def send(self, message):
        line = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def start(self, method, **params):
        self.send({"id": (number := next(self.ids)), "method": method, "params": params})
        return number

    def wait(self, **wanted):
        """The first message with these members. Any other is kept for later."""
        while True:
            for message in self.others:
                if all(message.get(key, ...) == value for key, value in wanted.items()):
                    self.others.remove(message)
                    return message
            self.others.append(json.loads(self.lines.get(timeout=60)))

    def request(self, method, **params):
        response = self.wait(id=self.start(method, **params))
        return response.get("result", response)

    def call(self, name, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(30) == 0
