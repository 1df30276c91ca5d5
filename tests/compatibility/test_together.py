"""The released binary and today's, as replicas on one ledger of each kind."""

import contextlib
import os
from pathlib import Path

import pytest

from support.databases import Postgres, Redis
from support.gate import ALICE, REFUNDS, ROOT, UNATTENDED, Gate, refund
from support.watching import END

RELEASED = Path(os.environ["RELEASED_BINARY"])


@pytest.fixture(scope="module", params=[None, Postgres, Redis], ids=["sqlite", "postgres", "redis"])
def database(request):
    with request.param() if request.param else contextlib.nullcontext() as database:
        yield database


@pytest.fixture
def gates(tmp_path, database):
    """One directory and one ledger, through the released binary and through today's."""
    old, new = Gate(tmp_path, RELEASED), Gate(tmp_path)
    new.servers = old.servers
    if database:
        old.configure(f'[ledger]\nurl = "{database.new_url()}"')
    yield old, new
    for server in old.servers:
        server.kill()


@pytest.mark.parametrize("order", [1, -1], ids=["made by the release", "made today"])
def test_each_reads_all_that_the_other_writes(gates, order):
    first, second = gates[::order]
    # The release cannot run today's built-in module.
    first.init(REFUNDS, "", "--module", ROOT / "tests/frozen/1/module.wasm")
    app, bot, bob = second.app_key(), first.agent_key(), second.key("bob", "approver")
    a, b = first.serve(), second.serve()

    intent = f"/v1/intents/{a.post('/v1/propose', bot, refund(18))['intent_id']}"
    assert b.post(f"{intent}/approve", bob)["code"] == "APPROVED_BY_HUMAN"
    spend = refund(18, token=a.post(f"{intent}/collect", bot)["token"], agent="bot", attempt="1")
    assert b.post("/v1/redeem", app, spend)["message"] == "82.00 CNY left today"
    assert a.post("/v1/redeem", app, spend)["same_attempt"]
    assert a.post(f"{intent}/settle", app, {"outcome": "failed"})["state"] == "failed"

    b.post("/v1/issue", app, refund(5, **ALICE))
    again = refund(5, attempt="2", **ALICE)
    assert a.post("/v1/authorize", app, again)["message"] == "95.00 CNY left today"
    assert b.post("/v1/authorize", app, again)["same_attempt"]

    for issuer, other in [(a, b), (b, a)]:
        for brake, body in [("revoke", {"agent": "bot"}), ("freeze", {})]:
            token = issuer.post("/v1/issue", app, refund(1, **ALICE))["token"]
            assert issuer.post(f"/v1/{brake}", app, body).status == 200
            other.post("/v1/thaw", app)
            refused = other.post("/v1/redeem", app, refund(1, token=token, agent="bot"))
            assert refused["code"] == "REVOKED"

    second.run("person", "invite", "kim", "--group", "finance")
    first.run("audit", "checkpoint")
    second.run("audit", "checkpoint")
    for command in ["person list", "key list", "policy list", "budgets"]:
        assert first.json(*command.split()) == second.json(*command.split())
    assert first.json("audit", "replay")["ok"] and second.json("audit", "replay")["ok"]


@pytest.mark.parametrize("first_write", ["target", "ceiling", "task"])
def test_the_release_fails_closed_from_the_first_write_that_needs_format_2(gates, first_write):
    old, new = gates
    app = old.init(REFUNDS).app_key()
    running, current = old.serve(), new.serve()
    spent, live = (running.post("/v1/issue", app, refund(18, **ALICE))["token"] for _ in range(2))
    assert running.post("/v1/redeem", app, refund(18, token=spent, agent="bot")).status == 200

    if first_write == "target":
        assert current.post("/v1/issue", app, refund(1, target="staging", **ALICE)).status == 200
    elif first_write == "task":
        assert current.post("/v1/tasks", app, ALICE).status == 200
    else:
        new.key("reader", "executor", "--permission", "read:*")
    calls = [refund(18, token=token, agent="bot") for token in (spent, live)]
    assert running.post("/v1/redeem", app, calls[1])["code"] == "UNAVAILABLE"
    assert running.post("/v1/authorize", app, refund(1, **ALICE))["code"] == "UNAVAILABLE"
    assert running.get("/readyz").status == 503
    assert "format version 2" in old.run("status", status=2).stderr

    answers = [current.post("/v1/redeem", app, call) for call in calls]
    assert (answers[0]["code"], answers[1]["message"]) == ("REPLAY", "64.00 CNY left today")
    assert new.json("audit", "replay")["ok"]


def test_a_rollback_under_the_release_outlives_the_first_start_of_today(gates):
    old, new = gates
    with (old.dir / "oncegate.toml").open("a") as settings:
        settings.write(
            '\n[server]\nwatch_policy = "../watched.toml"\nwatch_module = "../module.wasm"'
        )
    (old.folder / "module.wasm").symlink_to(ROOT / "tests/frozen/1/module.wasm")
    for policy in [REFUNDS, UNATTENDED]:
        old.write("watched.toml", policy + END)
        old.serve().stop()
    strict = old.json("policy", "rollback")["policy_version"]
    new.serve().stop()
    assert new.json("status")["policy_version"] == strict


def test_a_watched_policy_keeps_its_module_so_that_the_release_can_still_run_it(gates):
    old, new = gates
    with (old.dir / "oncegate.toml").open("a") as settings:
        settings.write('\n[server]\nwatch_policy = "../watched.toml"')
    old.write("watched.toml", UNATTENDED + END)
    running = old.serve()
    new.serve().stop()
    assert running.post("/v1/authorize", old.app_key(), refund(1, **ALICE)).status == 200
    assert new.json("status")["outdated_module"]
