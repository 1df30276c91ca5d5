"""Work that could grow with the store or the input, each beside the same on little or nothing."""

import contextlib
import functools
import json
import os
import sqlite3
import subprocess
import tempfile
import time
import timeit
from datetime import UTC, datetime
from pathlib import Path

from bystander import Filled
from long_log import end_chapter
from playwright.sync_api import sync_playwright
from rows import row
from wrk import resident_mb

from support.databases import Redis
from support.desk import Desk, launch
from support.gate import ALICE, BINARY, Gate, eventually, refund

ROUNDS = 9
NOTES = """
[tools.note]
action = "write"
resource = "notes"
risk = "low"
fields.text = { type = "text", max_length = 1000000 }
"""


def note(text):
    call = {"tool": "note", "arguments": {"text": text}} | ALICE
    return json.dumps(call, ensure_ascii=False)


def compare(title, many, none, name, most):
    """Each gives the milliseconds of one round."""
    rounds = [(many(), none()) for _ in range(ROUNDS)]
    own, floor = zip(*rounds, strict=True)
    row(title, own, " ms", floor, name, f"under {most}")


def command_ms(gate, *arguments):
    return timeit.timeit(lambda: gate.run(*arguments), number=1) * 1000


def revoking(folder, count):
    def revoke(gate):
        whose = ["--user=kim", "--agent=rare", "--permission=*:*"]
        gate.run("issue", "read_order", '{"order_id": "7"}', *whose)
        return command_ms(gate, "revoke", "--agent=rare")

    full, empty = Filled(folder).with_tokens(count), Filled(folder)
    title = f"`revoke --agent` of one token among {full.count:,}"
    compare(title, lambda: revoke(full.gate), lambda: revoke(empty.gate), "among none", 3)


def empty_list_ms(server, key):
    began, query = time.perf_counter(), ""
    while query is not None:
        page = server.get(f"/v1/intents{query}", key).json
        assert page["items"] == []
        query = f"?after={page['next']}" if page.get("next") else None
    return (time.perf_counter() - began) * 1000


def listing(folder, count):
    full, empty = Filled(folder).with_ended_intents(count), Filled(folder)
    lists = []
    for filled in [full, empty]:
        server, key = filled.gate.serve(), filled.gate.agent_key("rare")
        if filled is full:
            end_chapter(server, filled.operator)
        lists.append(functools.partial(empty_list_ms, server, key))
    # The server indexes the log within seconds.
    time.sleep(5)
    compare(
        f"An agent's empty `GET /v1/intents` after {full.count:,} tokens", *lists, "after none", 4
    )
    since = ["audit", "list", "--since", datetime.now(UTC).isoformat()]
    searches = [lambda gate=filled.gate: command_ms(gate, *since) for filled in [full, empty]]
    compare("An empty `audit list --since` after those", *searches, "after none", 4)
    for filled in [full, empty]:
        filled.gate.servers[-1].stop()


def audit_page(folder):
    gate = Gate(tempfile.mkdtemp(dir=folder))
    with sync_playwright() as playwright, Desk(gate, launch(playwright)) as desk:
        desk.start(NOTES)
        headers = desk.enrol("bob", "--role", "auditor").headers()
    for _ in range(9):
        assert desk.server.post("/v1/authorize", desk.app, note("a\u200b" * 249_000)).status == 200
    before = resident_mb(desk.server.process, "VmHWM")
    page = desk.server.get("/audit", headers=headers).text
    assert "A hidden character" in page
    more = resident_mb(desk.server.process, "VmHWM") - before
    title = "The audit page after nine calls of 1 MB of hidden characters"
    row(title, [len(page.encode()) / 1e6], " MB", target="under 50 MB")
    row("What it adds to the server's peak memory", [more], " MB", target="under 50 MB")
    desk.server.stop()


def verifying(folder, count):
    with Redis() as database:
        verifies = []
        for settings in [f'[ledger]\nurl = "{database.new_url()}"', ""]:
            gate = Gate(tempfile.mkdtemp(dir=folder)).init(NOTES, settings)
            key, server = gate.app_key(), gate.serve()
            for _ in range(count):
                assert server.post("/v1/authorize", key, note("a" * 999_000)).status == 200
            server.stop()
            verifies.append(lambda gate=gate: command_ms(gate, "audit", "verify"))
        compare(f"`audit verify` of {count} records of 1 MB on Redis", *verifies, "SQLite", 5)


def peak_mb(gate, *arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([BINARY, *arguments], cwd=gate.folder, env=gate.env, **quiet)
    # The kernel's own count at exit would include this script's memory, from before the exec.
    peak = 0
    while process.poll() is None:
        peak = max(peak, resident_mb(process, "VmHWM"))
        time.sleep(0.01)
    assert process.returncode == 0
    return peak


def replaying(folder, count):
    """The difference between two logs leaves out what any replay takes."""
    filled, records, peaks = Filled(folder), [], []
    for name, more in [("early", count // 10), ("late", count)]:
        calls = [refund(1, **ALICE | {"user": f"{name}{number}"}) for number in range(4 * more)]
        filled.fill(more, "authorize", filled.operator, calls, "OK")
        records.append(filled.gate.json("status")["audit_records"])
        peaks.append(peak_mb(filled.gate, "audit", "replay"))
    users = records[1] - records[0]
    each = (peaks[1] - peaks[0]) * 2**20 / users
    row(f"Replay's memory for each of {users:,} more users", [each], " bytes", target="under 200")


@contextlib.contextmanager
def idle_sessions(folder, count):
    """A gate starts to prune once a minute, so other things are measured meanwhile."""
    gate = Gate(tempfile.mkdtemp(dir=folder)).init(NOTES)
    key, server = gate.app_key(), gate.serve()
    for number in range(count):
        prompt = " ".join(os.urandom(6).hex() for _ in range(600))
        session = ALICE | {"session": f"s{number}", "prompt": prompt}
        assert server.post("/v1/tasks", key, session).status == 200
    server.stop()

    def bytes_each():
        query = "SELECT total(length(value)) FROM state WHERE key > x'66' AND key < x'67'"
        with contextlib.closing(sqlite3.connect(gate.dir / "ledger.sqlite")) as ledger:
            return ledger.execute(query).fetchone()[0] / count

    def is_pruned():
        for _ in range(20):
            assert server.post("/v1/authorize", key, note("a")).status == 200
        return bytes_each() == 0

    row(f"Facts of each of {count:,} sessions", [bytes_each()], " bytes")
    yield
    server = gate.serve(ONCEGATE_LIFETIMES_TASK_SECONDS="1")
    with contextlib.suppress(AssertionError):
        eventually(is_pruned, 90)
    row("The same, once they have lapsed", [bytes_each()], " bytes", target="0")
    server.stop()


def measure(folder, is_small):
    folder, scale = Path(tempfile.mkdtemp(dir=folder)), 20 if is_small else 1
    with idle_sessions(folder, 2000 // scale):
        revoking(folder, 25_000 // scale)
        listing(folder, 100_000 // scale)
        audit_page(folder)
        verifying(folder, 140 // scale)
        replaying(folder, 100_000 // scale)
