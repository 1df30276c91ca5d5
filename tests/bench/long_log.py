"""Searching a million records, and archiving them to S3-compatible storage while calls go on."""

import contextlib
import json
import sqlite3
import tempfile
import time
from pathlib import Path

import duckdb
from bystander import USERS, Filled
from probes import Bystander
from rows import row

from support.gate import ALICE, eventually, refund
from support.storage import KEYS, bucket

RARE = ALICE | {"user": "zebedee"}
CHAPTER = 4096


def fill(folder, count):
    """Allowed refunds, with one rare user, task and intent among the first."""
    filled = Filled(folder)
    server, key = filled.gate.serve(), filled.operator
    task = server.post("/v1/tasks", key, RARE)["task_id"]
    intent = server.post("/v1/authorize", key, refund(1, task=task, **RARE))["intent_id"]
    server.stop()
    calls = [refund(1, **ALICE | {"user": f"user{number}"}) for number in range(USERS)]
    filled.fill(count, "authorize", key, calls, "OK")
    return filled, {"intent": intent, "task": task, "user": RARE["user"]}


def ledger_number(gate, query):
    with contextlib.closing(sqlite3.connect(gate.dir / "ledger.sqlite")) as ledger:
        return ledger.execute(query).fetchone()[0]


def search_ms(server, key, name, value):
    began = time.monotonic()
    found = server.get(f"/v1/audit?{name}={value}&before={2**62}", key).json
    assert found["items"] and "next" not in found, found
    return (time.monotonic() - began) * 1000


def end_chapter(server, key):
    """A search reads all of an unfinished chapter, whose chance length would set the ratio."""
    for _ in range(-server.get("/v1/status", key)["audit_records"] % CHAPTER):
        assert server.post("/v1/authorize", key, refund(1, **ALICE))["code"] == "OK"


def searches(short, long):
    servers = [(filled.gate.serve(), filled.operator, rare) for filled, rare in (short, long)]
    for server, key, rare in servers:
        end_chapter(server, key)
        # Until the index has caught up, a search stops short of the oldest records.
        path = f"/v1/audit?intent={rare['intent']}&before={2**62}"
        eventually(lambda server=server, key=key, path=path: server.get(path, key)["items"], 600)
    time.sleep(5)
    for name in ["intent", "user", "task"]:
        rounds = [
            [search_ms(s, key, name, rare[name]) for s, key, rare in servers] for _ in range(15)
        ]
        few, many = zip(*rounds, strict=True)
        lengths = [
            f"{server.get('/v1/status', key)['audit_records']:,}" for server, key, _ in servers
        ]
        row(
            f"A search by {name} in {lengths[1]}", many, " ms", few, f"in {lengths[0]}", "at most 3"
        )
    servers[0][0].stop()
    return servers[1][0]


def archiving(filled, rare, server):
    gate, count = filled.gate, filled.gate.json("status")["audit_records"]
    used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count,"
    used += " pragma_freelist_count, pragma_page_size"
    with bucket(gate.folder) as storage:
        gate.env |= KEYS
        before, bystander = ledger_number(gate, used), Bystander(server, filled.bystander)
        with bystander.deciding():
            time.sleep(3)
            began = time.monotonic()
            moved = gate.json("audit", "archive", "--before", "0s", "--to", storage.place)[
                "records"
            ]
            ended = time.monotonic()
        assert moved >= count and bystander.unavailable() == 0
        assert ledger_number(gate, "SELECT min(seq) FROM audit") == moved + 1
        row("`audit archive` to a bucket", [moved / (ended - began)], "/s")
        quiet = [bystander.p99_ms(began - 3, began)]
        row("A bystander's p99 meanwhile", [bystander.p99_ms(began, ended)], " ms", quiet, "quiet")
        row(
            "The ledger's used bytes afterwards",
            [ledger_number(gate, used) / 1e6],
            " MB",
            [before / 1e6],
            "before",
        )

        assert gate.json("audit", "erase", "--user", RARE["user"])["erased"] == 2
        fetched = storage.fetch(gate.folder / "segments")
        size = sum(file.stat().st_size for file in fetched.iterdir())
        row("Archived for each decision", [size / moved], " bytes", target="200")
        lines = f"read_ndjson_objects('{fetched}/*.jsonl.zst')"
        named = (
            f"SELECT count(*), count(*) FILTER (json::text LIKE '%{RARE['user']}%') FROM {lines}"
        )
        assert duckdb.sql(named).fetchall() == [(moved, 0)]
        receipt = gate.write(
            "receipt.json", json.dumps(gate.json("audit", "receipt", rare["intent"]))
        )
        key = gate.json("audit", "key")["public_key"]
        began = time.monotonic()
        gate.run("audit", "verify")
        row("`audit verify` from the bucket", [moved / (time.monotonic() - began)], "/s")
    gate.run("--dir", "nowhere", "audit", "receipt", receipt, "--public-key", key)


def measure(folder, is_small):
    folder = Path(tempfile.mkdtemp(dir=folder))
    short, long = fill(folder, 10_000), fill(folder, 20_000 if is_small else 1_000_000)
    try:
        archiving(*long, searches(short, long))
    finally:
        for server in short[0].gate.servers + long[0].gate.servers:
            server.stop()
