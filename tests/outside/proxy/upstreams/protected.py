"""The official server behind OAuth: protected.py PORT ISSUER"""

import sys

import jwt
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

port, issuer = sys.argv[1:]
resource, keys = f"http://127.0.0.1:{port}/mcp", jwt.PyJWKClient(f"{issuer}/jwks")


class Verifier:
    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, keys.get_signing_key_from_jwt(token), audience=resource)
        except jwt.PyJWTError:
            return None
        return AccessToken(token=token, client_id=claims["sub"], scopes=claims["scope"].split())


auth = AuthSettings(issuer_url=issuer, resource_server_url=resource, required_scopes=["tools"])
server = MCPServer("protected", token_verifier=Verifier(), auth=auth, log_level="ERROR")


@server.tool()
def get_name() -> str:
    return get_access_token().client_id


server.run("streamable-http", port=int(port))
