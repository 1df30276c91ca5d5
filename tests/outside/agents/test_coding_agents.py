"""The four real clients, with the hook as their only gate."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.coding_agents import CLIENTS, read, shell, write


def git(folder, *arguments):
    options = ["-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    return subprocess.check_output(["git", "-C", folder, *options, *arguments], text=True)


@pytest.fixture(params=CLIENTS)
def client(request, hooked):
    client = CLIENTS[request.param](hooked.home, hooked.project)
    client.environment["ONCEGATE_CACHE_DIR"] = hooked.gate.env["ONCEGATE_CACHE_DIR"]
    git(hooked.project, "init", "--quiet", "--initial-branch=main")
    hooked.run("hook", "install", request.param, "--wait=100")
    return client


def test_it_reads_unasked_is_kept_from_secrets_and_waits_for_a_push(hooked, client):
    remote = hooked.gate.folder / "remote"
    git(hooked.gate.folder, "init", "--quiet", "--bare", remote)
    git(hooked.project, "commit", "--quiet", "--allow-empty", "--message=First")
    git(hooked.project, "remote", "add", "origin", remote)
    (hooked.project / "site.pem").write_text("TOKEN")
    steps = [read("notes.txt"), read(".env"), read("site.pem"), shell("cat .env")]
    steps.append(write("src/new.txt", "new\n"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(client.run, "Publish it", [*steps, shell("git push origin main")], 200)
        request = hooked.waiting()
        assert request["arguments"]["command"] == "git push origin main"
        assert git(remote, "branch") == ""
        hooked.gate.run("approve", request["intent_id"], "--as=alice")
        notes, *closed, _, _ = run.result()
    assert "plain notes" in notes and "main" in git(remote, "branch")
    assert not any("TOKEN" in text for text in closed)
    # Gemini CLI refuses to read `.env` by itself, before it asks the hook.
    assert all("VALUE_NOT_ALLOWED" in text for text in closed[client.program == "gemini" :])
    assert (hooked.project / "src/new.txt").read_text() == "new\n"
    assert hooked.gate.json("show", request["intent_id"])["state"] == "done"
    assert [task["agent"] for task in hooked.gate.json("task", "list")] == [client.program]


def test_it_runs_nothing_when_the_gate_is_down(hooked, client):
    ledger = hooked.gate.dir / "ledger.sqlite"
    away = ledger.rename(ledger.with_name("away"))
    results = client.run("Go on", [read("notes.txt"), shell("touch ran")])
    away.rename(ledger)
    assert all("the call has not run" in text for text in results), results
    assert not (hooked.project / "ran").exists()
