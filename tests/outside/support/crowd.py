"""Many raw connections to one server, and what the kernel says of its process."""

import contextlib
import http.client
import json
import re
import resource
import select
import socket
from pathlib import Path

from support.gate import Reply


class Crowd(contextlib.ExitStack):
    """Its connections close when the block ends."""

    def __init__(self, server):
        super().__init__()
        self.port = server.port
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))

    def open(self, sent=b"", *, is_narrow=False):
        """The kernel's buffers would take a whole answer that nobody reads, unless it is narrow."""
        raw = self.enter_context(socket.socket())
        if is_narrow:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        raw.settimeout(90)
        raw.connect(("127.0.0.1", self.port))
        raw.sendall(sent)
        return raw


def head(path, key=None, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", *headers]
    return "\r\n".join(lines + [f"Authorization: Bearer {key}"] * bool(key) + ["", ""]).encode()


def post(path, key=None, body=None, *headers):
    text = body if isinstance(body, str) else json.dumps(body or {})
    return head(path, key, f"Content-Length: {len(text)}", *headers) + text.encode()


def reply(raw):
    response = http.client.HTTPResponse(raw)
    response.begin()
    return Reply(response.status, response.headers, response.read().decode())


def readable(connections):
    """Those that have an answer, or have been closed."""
    poll = select.poll()
    for raw in connections:
        poll.register(raw, select.POLLIN)
    ready = {number for number, _ in poll.poll(0)}
    return [raw for raw in connections if raw.fileno() in ready]


def process_status(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1])


def peak_mb(server):
    return process_status(server, "VmHWM") / 1024
