"""The official server, which answers only a request with its key: keyed.py PORT KEY"""

import sys

import uvicorn
from mcp.server import MCPServer
from starlette.responses import Response

port, key = sys.argv[1:]
server = MCPServer("keyed", log_level="ERROR")


@server.tool()
def get_greeting() -> str:
    return "hello"


app = server.streamable_http_app()


async def with_key(scope, receive, send):
    has_key = (b"authorization", f"Bearer {key}".encode()) in scope.get("headers", [])
    answer = app if has_key or scope["type"] != "http" else Response(status_code=400)
    await answer(scope, receive, send)


uvicorn.run(with_key, port=int(port), log_level="error")
