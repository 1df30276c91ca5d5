"""The packages, as users install them: in clean environments outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.gate import MAIL, PAY, REFUNDS, ROOT, TARGET
from support.packages import MEASURE, building

SCRIPTS = Path(__file__).parent


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_passes_the_refund_desk(gate, wheel, source):
    python = gate.folder / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", gate.folder / "venv"], check=True)
    package = wheel if source == "wheel" else f"git+file://{ROOT}#subdirectory=host/python"
    quick = {"CARGO_TARGET_DIR": str(TARGET)} | building()
    subprocess.run(
        [python, "-m", "pip", "install", "-q", package], env=gate.env | quick, check=True
    )

    desk = [python, SCRIPTS / "refund_desk.py"]
    # The command is the binary itself, and needs neither Rust nor Python.
    init = [python.with_name("oncegate"), "--dir", "embedded", "init"]
    subprocess.run(init, cwd=gate.folder, env=gate.env | {"PATH": ""}, check=True)
    assert init[0].read_bytes()[:4] == b"\x7fELF"
    subprocess.run([*desk, "embedded"], cwd=gate.folder, env=gate.env, check=True)
    subprocess.run([*desk, gate.init().serve().url, gate.app_key()], check=True)


def test_the_npm_package_passes_the_refund_desk_and_its_own_tests(gate, npm_project):
    key = gate.init(REFUNDS + MEASURE + MAIL + PAY).key("app", "issuer,executor,approver,operator")
    env = gate.env | {"GATE_URL": gate.serve().url, "GATE_KEY": key}
    checks = shutil.copy(SCRIPTS / "client_checks.js", npm_project)
    subprocess.run(["node", "--test", checks], env=env, check=True, timeout=120)
