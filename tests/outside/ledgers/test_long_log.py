"""Archiving the log to real storage, feeding it to others, and backing a gate up."""

import json
import random
import subprocess
import time

import duckdb
import pytest

from support.gate import ALICE, BINARY, ROOMY, Gate, eventually, refund
from support.load import callers
from support.receiver import webhook
from support.storage import KEYS, bucket

CALLER = ["--user=alice", "--agent=bot", "--permission=*:*"]
READ = ["authorize", "read_order", '{"order_id": "7"}', *CALLER]


def query(folder, select):
    return duckdb.sql(select.format(f"read_json('{folder}/*.jsonl.zst')")).fetchall()


def test_a_server_archives_to_a_bucket_under_load(gate):
    with bucket(gate.folder) as storage:
        gate.env |= KEYS
        schedule = "archive_after_seconds = 1\narchive_every_seconds = 1"
        gate.init(ROOMY, f'[audit]\n{schedule}\narchive_to = "{storage.place}"')
        app, server = gate.app_key(), gate.serve()
        first = server.post("/v1/authorize", app, refund(1, **ALICE))["intent_id"]
        server.post("/v1/authorize", app, refund(1, **ALICE | {"user": "zebedee"}))

        def decide():
            assert server.post("/v1/authorize", app, refund(1, **ALICE))["code"] == "OK"

        with callers(decide):
            eventually(lambda: len(server.events("archived")) >= 2)
        server.stop()
        assert gate.json("audit", "erase", "--user", "zebedee")["erased"] == 1
        gate.run("audit", "archive", "--before", "0s")
        length, fetched = gate.json("status")["audit_records"], storage.fetch(gate.folder / "all")
        assert query(fetched, "SELECT count(*), max(seq) FROM {}") == [(length - 1,) * 2]
        users = (
            "SELECT DISTINCT personal.acting_on_behalf_of FROM {} WHERE record.reason_code = 'OK'"
        )
        assert set(query(fetched, users)) == {("alice",), (None,)}
        gate.run("audit", "replay")

        receipt = gate.write("receipt.json", gate.run("--json", "audit", "receipt", first).stdout)
        key = gate.json("audit", "key")["public_key"]
        storage.send("DELETE", f"/{(name := storage.names()[0])}")
        assert name.split("/")[-1] in gate.run("audit", "verify", status=1).stdout
    gate.run("--dir", "nowhere", "audit", "receipt", receipt, "--public-key", key)


def test_a_kill_at_any_point_of_an_archive_run_loses_nothing(gate):
    app, server, seeded = gate.init(ROOMY).app_key(), gate.serve(), random.Random(1)
    archive = ["audit", "archive", "--before", "0s", "--to", "old"]
    began = time.monotonic()
    gate.run(*archive)
    took = time.monotonic() - began
    for _ in range(15):
        for _ in range(30):
            server.post("/v1/authorize", app, refund(1, **ALICE))
        options = {"cwd": gate.folder, "env": gate.env, "stdout": subprocess.DEVNULL}
        with subprocess.Popen([BINARY, *archive], **options) as run:
            time.sleep(seeded.uniform(0.3, 2) * took)
            run.kill()
        gate.run("audit", "verify")
    gate.run(*archive)
    assert gate.json("audit", "replay")["replayed"] == 450
    ((count, distinct, last),) = query(
        gate.folder / "old", "SELECT count(*), count(DISTINCT seq), max(seq) FROM {}"
    )
    assert count == distinct == last


def test_a_follower_and_a_webhook_get_every_record_in_order(gate, receiver):
    server = gate.init(ROOMY, webhook(receiver, "record")).serve()
    start = gate.json("status")["audit_records"]
    command = [BINARY, "--json", "audit", "list", "--follow", f"--after={start}", "--limit=6"]
    with subprocess.Popen(command, cwd=gate.folder, env=gate.env, stdout=subprocess.PIPE) as feed:
        receiver.status = 410
        gate.run("freeze", "--agent", "other")
        eventually(lambda: server.events("webhook_stopped"))
        server.stop()
        receiver.status = 204
        for _ in range(5):
            gate.run(*READ)
        followed = [json.loads(line) for line in feed.stdout]
    assert followed == gate.audit(f"--after={start}")
    gate.serve()
    eventually(lambda: receiver.delivered("record")[-6:] == followed)


def test_a_webhook_that_is_told_to_wait_does(gate, receiver):
    receiver.status, receiver.headers = 429, {"retry-after": "600"}
    server = gate.init(ROOMY, webhook(receiver, "record")).serve()
    gate.run(*READ)
    eventually(lambda: server.events("webhook_failed"))
    # Without that header, the next two tries would have come by now.
    time.sleep(2)
    assert len(receiver.posts) == 1


@pytest.mark.parametrize("command", ["report", "policy backtest policy.toml"])
def test_an_auditor_with_no_secret_gets_the_same_answer(gate, command):
    server, auditor = gate.init().serve(), gate.key("audit", "auditor")
    server.post("/v1/propose", gate.agent_key(), refund(18))
    gate.run("audit", "export", "evidence")
    own, elsewhere = gate.json(*command.split()), ["--dir", "nowhere", *command.split()]
    assert gate.json(*elsewhere, "--export", "evidence") == own
    assert gate.json(*elsewhere, "--server", server.url, "--key", auditor) == own


def test_a_backup_of_a_served_gate_takes_its_place(gate):
    app, server = gate.init(ROOMY).app_key(), gate.serve()
    token = server.post("/v1/issue", app, refund(1, **ALICE))["token"]
    gate.run("backup", "copy/.oncegate")
    assert "not empty" in gate.run("backup", "copy/.oncegate", status=2).stderr
    server.stop()
    restored = Gate(gate.folder / "copy")
    shown = refund(1, token=token, agent="bot")
    assert restored.serve().post("/v1/redeem", app, shown)["code"] == "REVOKED"
    assert restored.json("status")["frozen"]
    restored.run("audit", "replay")
    restored.close()


def test_records_and_keys_say_who_used_which_credential(gate):
    key, server = (
        gate.init().json("key", "add", "shop", "--role=executor", "--ttl=1d"),
        gate.serve(),
    )
    request = server.post("/v1/authorize", key["key"], refund(18, **ALICE))["intent_id"]
    assert gate.audit()[-1]["credential"] == f"key {key['id']}"
    # Even if it stops at once.
    server.stop()
    assert any("last_used_at" in own for own in gate.json("key", "list"))
    gate.env["USER"] = "mallory"
    gate.run("approve", request, "--as", "bob")
    assert "by bob for alice sent by mallory" in gate.run("audit", "receipt", request).stdout
