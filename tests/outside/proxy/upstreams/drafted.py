"""The official server, with tools for which there is no preset: drafted.py TOOL..."""

import sys
from pathlib import Path

from mcp.server import MCPServer


def read_file(path: str) -> str:
    return Path(path).read_text()


def search(query: str) -> str:
    return "found"


def search_code(query: str, path: str) -> str:
    return "found"


server = MCPServer("drafted", log_level="ERROR")
for name in sys.argv[1:]:
    server.add_tool({"read_file": read_file, "search_code": search_code}.get(name, search), name)
server.run()
