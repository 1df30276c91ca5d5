"""The official server, with tools for which there is no preset: drafted.py TOOL..."""

import sys
from pathlib import Path

from mcp.server import MCPServer


def read_file(path: str) -> str:
    return Path(path).read_text()


def search(query: str) -> str:
    return "found"


server = MCPServer("drafted", log_level="ERROR")
for name in sys.argv[1:]:
    server.add_tool(read_file if name == "read_file" else search, name)
server.run()
