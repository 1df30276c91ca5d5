"""The shipped manifest, as far as it can be checked without a cluster."""

import subprocess

import yaml

from support.gate import ROOT

MANIFEST = ROOT / "deploy/kubernetes.yaml"


def validate(file):
    return subprocess.run(["kubernetes-validate", "--strict", file], capture_output=True, text=True)


def test_the_manifest_fits_the_schemas_of_kubernetes(gate):
    done = validate(MANIFEST)
    assert done.returncode == 0, done.stdout + done.stderr
    misspelt = gate.write("misspelt.yaml", MANIFEST.read_text().replace("preStop", "prestop"))
    assert validate(misspelt).returncode != 0


def test_a_replica_starts_with_the_policy_of_the_config_map(gate):
    objects = {own["kind"]: own for own in yaml.safe_load_all(MANIFEST.read_text())}
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    name = variables["ONCEGATE_SERVER_WATCH_POLICY"].removeprefix("/policy/")
    policy = gate.write(name, objects["ConfigMap"]["data"][name])
    server = gate.serve(ONCEGATE_SERVER_WATCH_POLICY=str(policy))
    active = server.get("/v1/policies/active", gate.key("auditor", "auditor"))
    assert list(active["tools"]) == ["read_order"]
