"""Builds the Python wheel and the npm tarball."""

import os
import subprocess
import sys

from support.gate import BINARY, ROOT

MEASURE = """
[tools.measure]
action = "read"
resource = "numbers"
risk = "low"
fields = { id = "integer", ratio = "number" }
"""


def building(profile="dev", binary=BINARY):
    """The variables with which pip builds the package around a binary that is there already."""
    arguments = f"--locked --profile {profile} --compression-method stored"
    return {"MATURIN_PEP517_ARGS": arguments, "ONCEGATE_BINARY": str(binary)}


def build_wheel(folder, profile="dev", binary=BINARY):
    pip = [sys.executable, "-m", "pip", "wheel", "--verbose", "--no-deps", "--no-build-isolation"]
    log = subprocess.run(
        [*pip, "--wheel-dir", folder, ROOT / "host/python"],
        env=os.environ | building(profile, binary),
        capture_output=True,
        text=True,
    )
    assert log.returncode == 0, log.stderr
    assert "Compiling wasmtime" not in log.stdout + log.stderr, "`share-build` lacks a crate"
    (wheel,) = folder.glob("*-abi3-*.whl")
    return wheel


def import_wheel(wheel):
    """Makes the package importable here, beside the frameworks that the tests use."""
    site = wheel.parent / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, wheel]
    subprocess.run(pip, check=True)
    sys.path.insert(0, str(site))
    return site


def install_tarball(folder):
    """Makes `folder` an npm project that has only this package."""
    pack = ["npm", "pack", "--silent", "--pack-destination", folder]
    subprocess.run(pack, cwd=ROOT / "host/typescript", check=True)
    (folder / "package.json").write_text('{"type": "module"}')
    install = ["npm", "install", "--silent", "--no-audit", *folder.glob("*.tgz")]
    subprocess.run(install, cwd=folder, check=True)


def link_frameworks(project):
    """Lets an npm project import the frameworks that the tests have installed."""
    for name in ["ai", "vitest", "zod"]:
        if not (link := project / "node_modules" / name).exists():
            link.symlink_to(ROOT / "node_modules" / name)
