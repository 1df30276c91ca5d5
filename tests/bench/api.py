"""A call through `/api`, beside nginx asking OPA before the same stand-in."""

import subprocess

from rows import row
from wrk import HERE, wrk

from support.gate import free_port
from support.programs import listening
from support.stand_in import Fronted

POLICY = """
[tools.create_refund]
action = "write"
resource = "refunds"
risk = "low"
http = { method = "POST", path = "/v1/refunds" }
targets = ["payments"]
fields.charge = "token"

[tools.create_refund.fields.amount]
type = "money"
currency = "USD"
as = "minor"
max_per_call = "50 USD"
budgets = ["refunds"]

[budgets.refunds]
limit = "10000000000 USD"
per = "user"
window = "day"
"""
# A subrequest has no body, so the peer judges only the route and the key.
NGINX = """
daemon off; pid nginx.pid; error_log /dev/null; worker_processes 2; events {}
http {
  access_log off;
  upstream opa { server 127.0.0.1:OPA; keepalive 64; }
  upstream api { server 127.0.0.1:API; keepalive 64; }
  proxy_http_version 1.1;
  server { listen 127.0.0.1:API; default_type application/json; return 200 '{"id":"re_1"}'; }
  server {
    listen 127.0.0.1:PEER;
    location / { auth_request /ask; proxy_pass http://api; proxy_set_header Connection ""; }
    location = /ask {
      internal; proxy_method POST; proxy_pass http://opa/v0/data/route/allow;
      proxy_set_header Connection "";
      proxy_set_body '{"path": "$request_uri", "authorization": "$http_authorization"}';
    }
  }
}
"""


def measure(gate, folder, rounds, seconds):
    ports = {name: free_port() for name in ["OPA", "API", "PEER"]}
    config = NGINX
    for name, port in ports.items():
        config = config.replace(f":{name}", f":{port}")
    (folder / "nginx.conf").write_text(config)
    front = Fronted(gate, f"http://127.0.0.1:{ports['API']}", POLICY)
    quiet = ["--skip-version-check", "--log-level", "error"]
    opa = ["opa", "run", "-s", "-a", f"127.0.0.1:{ports['OPA']}", *quiet, HERE / "route.rego"]
    nginx = ["nginx", "-p", folder, "-c", folder / "nginx.conf"]
    bodies = [{"charge": "ch_18", "amount": 1800}]

    def rate(base, key):
        load = wrk(folder, f"{base}/v1/refunds", key, bodies, "re_1", seconds)
        return load.per_second

    own, peer = [], []
    with listening(ports["OPA"], *opa, stderr=subprocess.DEVNULL), listening(ports["PEER"], *nginx):
        for _ in range(rounds):
            peer.append(rate(f"http://127.0.0.1:{ports['PEER']}", "agent"))
            own.append(rate(front.url, front.key))
    row("nginx asking OPA before an API, storing nothing", peer, "/s")
    row("A call through `/api`", own, "/s", peer, "nginx and OPA", "at least 2")
