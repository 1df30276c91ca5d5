"""Builds the Python wheel and the npm tarball."""

import subprocess
import sys

from support.gate import ROOT

SHARING = ["--locked", "--features", "share-build"]
MEASURE = """
[tools.measure]
action = "read"
resource = "numbers"
risk = "low"
fields = { id = "integer", ratio = "number" }
"""


def build_wheel(folder, profile="dev"):
    maturin = ["maturin", "build", "--profile", profile, *SHARING, "--out", folder]
    log = subprocess.run(
        [*maturin, "--compression-method", "stored"],
        cwd=ROOT / "host/python",
        capture_output=True,
        text=True,
    )
    assert log.returncode == 0, log.stderr
    assert "Compiling wasmtime" not in log.stderr, "`share-build` lacks a crate"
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
