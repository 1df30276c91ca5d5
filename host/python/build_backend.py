"""Builds the wheel with maturin, and puts the `oncegate` command in it.

The command is the native binary, since a hook runs it for each call and cannot wait for Python.
Maturin builds either a library or a binary, so the binary goes in as the wheel's data.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]
from maturin import build_editable, get_requires_for_build_wheel

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_wheel"]

Settings = Mapping[str, Any] | None
# Maturin looks for a folder of this name.
DATA = Path("oncegate._native.data")


class UnsupportedOperation(Exception):
    """The name by which build tools know to go on without a source distribution."""


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    raise UnsupportedOperation("the package needs the whole repository, so build it from a clone")


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """`ONCEGATE_BINARY` names a command that has been built already."""
    command = os.environ.get("ONCEGATE_BINARY") or build_command(config_settings)
    try:
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        shutil.copy(command, DATA / "scripts")
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        shutil.rmtree(DATA)


def build_command(settings: Settings) -> str:
    """With the profile and the target that maturin is given."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    given, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    cargo = ["cargo", "build", "--locked", "--package", "oncegate-cli", "--profile", given.profile]
    cargo += ["--target", given.target] if given.target else []
    cargo += ["--message-format", "json-render-diagnostics"]
    built = subprocess.run(cargo, stdout=subprocess.PIPE, check=True)
    files = [json.loads(line).get("executable") for line in built.stdout.splitlines()]
    (command,) = filter(None, files)
    return str(command)
