"""The manual's commands work, and it leaves nothing out."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support.gate import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A network and processes of its own, so that the default port is free and no server outlives it.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


def read(path):
    return (ROOT / path).read_text()


def script(page):
    for language, file, text in BLOCK.findall(page.read_text()):
        if file:
            yield f"mkdir -p $(dirname {file}); cat > {file} <<'END'\n{text}END\n"
        elif language == "sh":
            yield text


@pytest.mark.parametrize("page", [p for p in PAGES if any(script(p))], ids=lambda page: page.stem)
def test_a_pages_commands_work(gate, page, site, npm_project, tmp_path_factory):
    (gate.folder / "policies").symlink_to(ROOT / "policies")
    (gate.folder / "node_modules").symlink_to(npm_project / "node_modules")
    commands = "set -e; ip link set lo up\n" + "".join(script(page))
    gate.dir.rmdir()
    rust = {"CARGO_HOME": str(Path.home() / ".cargo"), "RUSTUP_HOME": str(Path.home() / ".rustup")}
    env = rust | gate.env | {"PYTHONPATH": str(site), "HOME": str(tmp_path_factory.mktemp("home"))}
    subprocess.run(
        [*APART, "bash", "-c", commands], cwd=gate.folder, env=env, check=True, timeout=120
    )


def test_every_link_leads_somewhere_and_every_page_is_linked():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    assert all(f"(docs/{page.name})" in read("README.md") for page in PAGES[1:])


def test_every_setting_code_and_command_is_documented(gate):
    source = "".join(file.read_text() for file in ROOT.glob("host/gate/src/settings/*.rs"))
    settings = set(re.findall(r"^ +(\w+): .* = .*,$", source, re.MULTILINE))
    assert len(settings) > 60 and settings <= set(re.findall(r"\w+", read("docs/settings.md")))
    codes = set(re.findall(r'= "([A-Z_]+)",', read("host/core/src/code.rs")))
    assert codes == set(re.findall(r"`([A-Z_]+)`", read("docs/decisions.md")))
    assert codes == set(re.findall(r'"([A-Z_]+)"', read("host/typescript/src/codes.ts")))
    usage = gate.run("--help").stdout + gate.run("policy", "--help").stdout
    commands = set(re.findall(r"^  ([a-z-]+)  +[A-Z]", usage, re.MULTILINE)) - {"help"}
    assert len(commands) > 40 and commands <= set(re.findall(r"[a-z-]+", read("docs/cli.md")))


def test_each_test_that_holds_a_promise_exists():
    files = [*ROOT.glob("tests/product/**/*.rs"), *ROOT.glob("tests/outside/**/*.py")]
    files.append(ROOT / "host/ledger/src/rules/bounds.rs")
    tests = set(re.findall(r"(?:fn|def) (\w+)\(", "".join(file.read_text() for file in files)))
    named = set(re.findall(r"`(\w{30,})`", read("docs/architecture.md")))
    assert len(named) >= 8 and named <= tests


def test_the_openapi_document_is_the_servers(gate):
    served, kept = gate.serve().get("/openapi.json").json, read("docs/openapi.json")
    (ROOT / "docs/openapi.json").write_text(json.dumps(served, indent=1) + "\n")
    assert served == json.loads(kept), "docs/openapi.json has been written again; review it"
