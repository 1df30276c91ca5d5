"""Who may use which route, and whether the API is what its OpenAPI document says."""

import re
import subprocess

from support.gate import ROLES, UNATTENDED, environment

OVERSEERS = "operator auditor"
BY_ROLE = {
    "POST /v1/check": "agent issuer executor operator",
    "POST /v1/propose": "agent executor",
    "POST /v1/issue": "issuer",
    "POST /v1/authorize": "executor",
    "POST /v1/redeem": "executor",
    "POST /v1/intents/{id}/collect": "agent issuer executor",
    "POST /v1/intents/{id}/approve": "approver approval_app",
    "POST /v1/intents/{id}/reject": "approver approval_app",
    "POST /v1/intents/{id}/settle": "executor operator",
    "POST /v1/intents/{id}/revoke": "operator",
    "GET /v1/intents": "agent approver approval_app operator auditor",
    "GET /v1/intents/{id}": "agent issuer executor approver approval_app operator auditor",
    "POST /v1/intents/{id}/withdraw": "agent issuer executor",
    "POST /v1/approve": "approver approval_app",
    "POST /v1/reject": "approver approval_app",
    "GET /v1/grants": "approver operator auditor",
    "POST /v1/grants/{id}/revoke": "approver operator",
    "POST /v1/explain": "operator",
    "POST /v1/tasks": "issuer executor",
    "POST /v1/tasks/{id}/say": "issuer executor",
    "POST /v1/tasks/{id}/end": "issuer executor operator",
    "GET /v1/tasks/{id}": "issuer executor operator auditor",
    "GET /v1/tasks": OVERSEERS,
    "POST /v1/revoke": "operator",
    "POST /v1/freeze": "operator",
    "POST /v1/thaw": "operator",
    "GET /v1/status": "executor operator layer_operator auditor",
    "GET /v1/budgets": OVERSEERS,
    "POST /v1/budgets/{id}/raise": "operator",
    "POST /v1/intents/{id}/correct": "operator",
    "POST /v1/keys/{id}/rotate": "operator",
    "GET /v1/audit": OVERSEERS,
    "GET /v1/audit/entries": OVERSEERS,
    "GET /v1/audit/checkpoints": OVERSEERS,
    "POST /v1/audit/checkpoints": OVERSEERS,
    "GET /v1/audit/key": OVERSEERS,
    "POST /v1/audit/erase": "operator",
    "GET /v1/policies": "operator layer_operator auditor",
    "POST /v1/policies": "operator layer_operator",
    "GET /v1/policies/{id}": "executor operator layer_operator auditor",
    "GET /v1/policies/{id}/config": "executor operator auditor",
    "GET /v1/policies/{id}/files": "operator layer_operator auditor",
    "POST /v1/policies/{id}/activate": "operator layer_operator",
    "POST /v1/rollback": "operator layer_operator",
    "POST /v1/layers/{id}/remove": "operator layer_operator",
    "GET /v1/keys": OVERSEERS,
    "POST /v1/keys": "operator",
    "POST /v1/keys/{id}/revoke": "operator",
    "GET /v1/people": OVERSEERS,
    "POST /v1/people": "operator",
    "POST /v1/people/{id}/remove": "operator",
    "POST /v1/signing-keys": "operator",
    "POST /v1/signing-keys/{id}/retire": "operator",
    "POST /mcp/{id}": "agent",
    "GET /mcp/{id}": "agent",
    "DELETE /mcp/{id}": "agent",
}
API_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
BY_ROLE |= {f"{method} /api/{{*id}}": "agent" for method in API_METHODS}
PUBLIC = "/healthz /readyz /metrics /openapi.json /.well-known/jwks.json /enrol"
ASSETS = "/assets/page.css /assets/page.js /assets/live.js /assets/passkeys.js /assets/icon.svg"
ASSETS += " /assets/inbox.js /assets/kept.js /assets/request.js"
PAGES = "/ /requests/{id} /answers /audit /gate /gate/{id}"
ACTIONS = "/ui/challenge /ui/answer /ui/edit /ui/revoke-grant /ui/enrol"
ACTIONS += " /ui/sign-in /ui/sign-out /ui/switch /ui/retract"
# No key of any role changes these answers: the pages take only a passkey's session.
FOR_ALL = {
    f"{method} {path}": status
    for method, paths, status in [
        ("GET", f"{PUBLIC} {ASSETS}", 200),
        ("GET", f"{PAGES} /connect/{{id}}", 401),
        ("GET", "/.well-known/oauth-protected-resource/mcp/{id} /connect/{id}/client.json", 404),
        ("GET", "/sign-in /sign-in/callback", 404),
        ("POST", ACTIONS, 403),
    ]
    for path in paths.split()
}


def test_every_route_answers_every_role_as_listed(gate):
    gate.init()
    keys = {role: gate.key(role, role) for role in ROLES} | {"none": None, "wrong": "ogk_no"}
    keys["layer_operator"] = gate.key("team", "operator", "--layer", "main")
    server = gate.serve()
    # A route cannot be mounted without getting its series.
    series = re.findall(r'method="(\w+)",route="([^"]+)"', server.get("/metrics").text)
    assert {" ".join(route) for route in series} == BY_ROLE.keys() | FOR_ALL.keys()

    for route in BY_ROLE | FOR_ALL:
        name = "main" if "/layers/" in route else "nothing"
        method, path = re.sub(r"\{\*?id\}", name, route).split()
        for role, key in keys.items():
            reply = server.request(method, path, key)
            if route in FOR_ALL:
                assert reply.status == FOR_ALL[route], (route, role)
            elif role in BY_ROLE[route].split():
                assert reply.status in (200, 400, 404, 409, 422), (route, role, reply.text)
            else:
                assert reply.status == (401 if role in ["none", "wrong"] else 403), (route, role)
                # Vendors' SDKs read an error only as plain JSON.
                media_type = "json" if "/api/" in route else "problem+json"
                assert reply.headers["content-type"] == f"application/{media_type}"

    document = server.get("/openapi.json")["paths"]
    stated = {
        f"{method.upper()} {path}": " ".join(operation["x-roles"])
        for path, operations in document.items()
        for method, operation in operations.items()
        if "x-roles" in operation
    }
    assert stated == {route: roles for route, roles in BY_ROLE.items() if "/v1/" in route}


# JSON Schema cannot say all that a value must be, so 422 is a right answer to a valid request.
SCHEMATHESIS = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "401", "403", "404", "409", "422"]
"""


def test_schemathesis_finds_no_fault(gate):
    gate.init(UNATTENDED)
    everything = gate.key("fuzzer", ",".join(ROLES[1:]))
    server = gate.serve()
    gate.write("schemathesis.toml", SCHEMATHESIS)
    # Revoking keys and erasing users could take the run's own key away, so they come last.
    own = "/v1/(keys/.*/revoke|audit/erase)"
    for key, paths in [
        (gate.agent_key(), ["--include-path-regex", "/v1/(check|propose|intents)"]),
        (everything, ["--exclude-path-regex", f"{own}|/v1/propose"]),
        (everything, ["--include-path-regex", own]),
    ]:
        options = ["--checks", "all", "--seed", "1", "--max-examples", "15", "--no-color", *paths]
        credential = ["--header", f"Authorization: Bearer {key}"]
        done = subprocess.run(
            ["schemathesis", "run", f"{server.url}/openapi.json", *credential, *options],
            cwd=gate.folder,
            env=environment(),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
