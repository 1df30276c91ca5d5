"""The shipped egress rules, between hosts that the test makes in network namespaces of its own."""

import subprocess
import sys

import yaml

from support.gate import ROOT

# This runs as root of a new, empty network, which holds the gate and another host's addresses.
NETWORK = r"""
set -eu
trap 'kill $(jobs -p)' EXIT
unshare --net sleep 120 & agent=$!
while [ "$(readlink /proc/$agent/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
inside() { nsenter --net --target $agent "$@"; }
ip link set lo up
ip link add outer type veth peer name inner netns $agent
ip address add 10.0.1.10/24 dev outer
ip address add 10.0.1.99/24 dev outer
ip address add fd00::99/64 dev outer nodad
ip link set outer up
inside ip address add 10.0.1.20/24 dev inner
inside ip address add fd00::20/64 dev inner nodad
inside ip link set inner up

ONCEGATE_SERVER_BEHIND_TLS_PROXY=true oncegate serve --listen 10.0.1.10:443 >/dev/null 2>&1 &
"$PYTHON" -m http.server --bind :: 8080 >/dev/null 2>&1 &
"$PYTHON" -m http.server --bind 10.0.1.99 443 >/dev/null 2>&1 &
reach() { inside curl --noproxy '*' -so /dev/null -m 5 "http://$1/healthz"; }
targets=(10.0.1.10:443 10.0.1.10:8080 10.0.1.99:443 '[fd00::99]:8080')
for target in "${targets[@]}"; do until reach "$target"; do sleep 0.1; done; done

inside nft --file "$RULES"
for target in "${targets[@]}"; do if reach "$target"; then echo "$target"; fi; done
"""


def test_under_the_nftables_rules_the_agent_reaches_the_gate_and_nothing_else(gate):
    env = gate.env | {"PYTHON": sys.executable, "RULES": str(ROOT / "deploy/agent-egress.nft")}
    env["PATH"] += ":/usr/sbin"
    script = ["unshare", "--map-root-user", "--net", "bash", "-c", NETWORK]
    reached = subprocess.check_output(script, cwd=gate.folder, env=env, text=True, timeout=100)
    assert reached.split() == ["10.0.1.10:443"]


def test_the_network_policy_lets_agents_reach_the_shipped_gate_and_dns_alone():
    objects = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    by_kind = {item["kind"]: item.get("spec") for item in objects}
    pod = by_kind["Deployment"]["template"]
    to_gate, to_dns = by_kind["NetworkPolicy"]["egress"]
    assert to_gate["to"] == [{"podSelector": {"matchLabels": pod["metadata"]["labels"]}}]
    assert to_gate["ports"][0]["port"] == pod["spec"]["containers"][0]["ports"][0]["containerPort"]
    assert {port["port"] for port in to_dns["ports"]} == {53}
