"""Replicas on Postgres and on Redis."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

import pytest

from support.certificates import Authority
from support.databases import Postgres, Redis
from support.gate import (
    ALICE,
    PASSWORD,
    REFUNDS,
    ROOMY,
    ROOT,
    UNATTENDED,
    Gate,
    eventually,
    free_port,
    refund,
)
from support.load import callers, http_drill
from support.programs import shipped_nginx
from support.watching import END, change_back_while_stopped

KINDS = [Postgres, Redis]


@pytest.fixture(scope="module", params=KINDS)
def database(request):
    with request.param() as database:
        yield database


def init(gate, url, policy):
    return gate.init(policy, f'[ledger]\nurl = "{url}"')


@pytest.mark.parametrize("kind", KINDS)
def test_the_ledger_suite_passes_unchanged(gate, kind):
    modules = "approvals attempts bounds budgets ceilings clocks edits erasure grants layers ledger"
    modules += " overruns people proofs races secrets sessions shipping simulation swaps targets"
    modules += " tasks tokens archive backups operations replicas frozen crossings members refusals"
    modules += " call_ids upgrades"
    tests = ["vouching::a_value_vouches_however", "vouching::a_type_says", "drafts::a_drafted_path"]
    suite = ["cargo", "test", "--locked", "--workspace", "--test", "product", "--", "--skip=sqlite"]
    with kind() as database:
        env = gate.env | {
            "TEST_LEDGER": database.base_url(),
            "TEST_LEDGER_FOLDER": str(database.folder),
        }
        subprocess.run(
            suite + [f"{m}::" for m in modules.split()] + tests, cwd=ROOT, env=env, check=True
        )


def test_replicas_start_together_and_each_change_holds_on_all(database, tmp_path, gate):
    gate.env |= {"ONCEGATE_LEDGER_URL": database.new_url(), "ONCEGATE_SIGNING_SECRET": "5" * 64}
    assert "oncegate init" in gate.run("serve", "--listen", "127.0.0.1:0", status=2).stderr
    gate.env["ONCEGATE_SERVER_WATCH_POLICY"] = str(gate.write("watched.toml", REFUNDS + END))
    replicas = [Gate(tmp_path / name) for name in "abc"]
    for replica in replicas:
        replica.env = gate.env
        # One that finds the gate already made does not make itself a key.
        (replica.dir / "keys").mkdir(parents=True)
        genpkey = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out signing.key"
        subprocess.run(genpkey.split(), cwd=replica.dir / "keys", check=True)
    with ThreadPoolExecutor() as pool:
        a, b, c = gate.servers = list(pool.map(Gate.serve, replicas))
    gate.dir, gate.folder = replicas[0].dir, replicas[0].folder
    app, bot, bob = gate.app_key(), gate.agent_key(), gate.key("bob", "approver")

    def redeem(server, token):
        return server.post("/v1/redeem", app, refund(18, token=token, agent="bot"))["code"]

    def issue(server):
        return server.post("/v1/issue", app, refund(18, **ALICE))["token"]

    intent = f"/v1/intents/{a.post('/v1/propose', bot, refund(18))['intent_id']}"
    b.post(f"{intent}/approve", bob)
    token = c.post(f"{intent}/collect", bot)["token"]
    assert [redeem(server, token) for server in (a, b, c)] == ["OK", "REPLAY", "REPLAY"]

    token = issue(a)
    b.post("/v1/revoke", app, {"all": True})
    assert redeem(c, token) == "REVOKED"

    token, old = issue(a), json.loads(a.get("/.well-known/jwks.json").text)["keys"]
    assert a.post("/v1/signing-keys", app).status == 200
    assert redeem(c, issue(a)) == "OK"
    retired = [a.post(f"/v1/signing-keys/{key['kid']}/retire", app).status for key in old[:3]]
    assert retired == [200] * 3 and redeem(c, token) == "INTENT_TAMPERED"

    assert b.get("/v1/intents", bot).status == 200
    c.post("/v1/keys/bot/revoke", app)
    assert b.get("/v1/intents", bot).status == 401

    c.post("/v1/policies", app, {"config": UNATTENDED, "activate": True})
    assert b.post("/v1/authorize", app, refund(1, **ALICE))["remaining"][0]["amount"] == "63.00"
    a.post("/v1/freeze", app)
    assert b.post("/v1/authorize", app, refund(1, **ALICE))["code"] == "READ_ONLY"


def test_the_drill_holds_across_three_replicas(database, gate):
    app = init(gate, database.new_url(), ROOMY).app_key()
    assert len(http_drill([gate.serve() for _ in range(3)], app, rounds=5)) == 5


def test_the_shipped_load_balancer_fails_no_call_in_a_rolling_restart(database, gate):
    gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "10000"
    app = init(gate, database.new_url(), ROOMY).app_key()
    authority, port = Authority(gate.folder), free_port()
    replicas, statuses = [gate.serve(free_port()), gate.serve(free_port())], []
    context = authority.context()

    def call():
        with contextlib.closing(HTTPSConnection("localhost", port, context=context)) as front:
            reply = replicas[0].post("/v1/authorize", app, refund(1, **ALICE), connection=front)
        statuses.append(reply.status)

    def go_on():
        least = len(statuses) + 20
        eventually(lambda: len(statuses) > least)

    with shipped_nginx(gate.folder, port, replicas, authority.issue("localhost")):
        with callers(*[call] * 4):
            for number in [0, 1, 0, 1]:
                go_on()
                replicas[number].stop()
                go_on()
                replicas[number] = gate.serve(replicas[number].port)
        replicas[0].kill()
        time.sleep(0.5)
        call()
    assert set(statuses) == {200}
    assert len(gate.audit("--code", "OK")) == len(statuses)


def test_a_ledger_is_copied_whole_there_and_back(database, gate):
    app, server = gate.init(UNATTENDED).app_key(), gate.serve()
    spent, live = (server.post("/v1/issue", app, refund(18, **ALICE))["token"] for _ in range(2))
    server.post("/v1/redeem", app, refund(18, token=spent, agent="bot"))
    server.stop()
    kept = gate.write("checkpoint", gate.run("audit", "checkpoint").stdout)
    log, url = gate.audit(), database.new_url()

    gate.run("ledger", "copy", "--to", url)
    assert "not empty" in gate.run("ledger", "copy", "--to", url, status=2).stderr
    gate.run("ledger", "copy", "--from", url, "--to", "sqlite:restored.sqlite")
    for ledger in ["sqlite:restored.sqlite", url, "sqlite:ledger.sqlite"]:
        gate.env["ONCEGATE_LEDGER_URL"] = ledger
        is_left_behind = "has been copied" in gate.run("status").stdout
        assert is_left_behind == ("restored" not in ledger)
        assert gate.audit()[: len(log)] == log
        server = gate.serve()
        calls = [refund(18, token=token, agent="bot") for token in (spent, live)]
        answers = [server.post("/v1/redeem", app, call) for call in calls]
        assert [a["code"] for a in answers] == ["REPLAY", "REVOKED" if is_left_behind else "OK"]
        assert is_left_behind or answers[1]["message"] == "64.00 CNY left today"
        assert gate.json("audit", "replay", "--checkpoint", kept)["ok"]


def test_an_erased_name_leaves_the_databases_files(database, gate):
    app = init(gate, database.new_url(), UNATTENDED).app_key()
    gate.serve().post("/v1/authorize", app, refund(1, **ALICE | {"user": "erasable-person"}))

    def is_stored():
        if isinstance(database, Postgres):
            database.sql("CHECKPOINT")
        # Postgres keeps old rows in its write-ahead log until that is recycled.
        search = ["grep", "-rqa", "--exclude-dir=pg_wal", "erasable-person", database.folder]
        return subprocess.run(search).returncode == 0

    assert is_stored()
    gate.run("audit", "erase", "--user", "erasable-person")
    eventually(lambda: not is_stored())


def test_a_command_that_only_opens_a_gate_leaves_an_empty_database_empty(database, gate):
    gate.init().env["ONCEGATE_LEDGER_URL"] = url = database.new_url()
    for command in ["audit verify", "audit replay", "status"]:
        assert "there is no gate in" in gate.run(*command.split(), status=2).stderr
    if isinstance(database, Postgres):
        assert (
            database.sql("SELECT count(*) FROM pg_tables WHERE tablename ~ 'oncegate'", url) == "0"
        )
    else:
        count = ["redis-cli", "--no-auth-warning", "-u", url.replace("//:", "//default:"), "dbsize"]
        assert subprocess.run(count, capture_output=True, text=True).stdout.strip() == "0"


def test_a_password_from_the_environment_stays_out_of_the_settings(database, gate):
    url = database.new_url()
    if isinstance(database, Postgres):
        url += f"?sslmode=disable&password={PASSWORD}"
    gate.env["ONCEGATE_LEDGER_URL"] = url
    gate.run("init")
    settings = (gate.dir / "oncegate.toml").read_text()
    assert PASSWORD not in settings and f"localhost:{database.port}/" in settings
    gate.run("status")


def test_a_watched_policy_that_changed_back_while_stopped_is_activated(database, gate):
    gate.env["ONCEGATE_LEDGER_URL"] = database.new_url()
    change_back_while_stopped(gate)


def test_plain_sql_reads_the_audit_log_in_postgres(gate):
    with Postgres() as database:
        init(gate, url := database.new_url(), REFUNDS)
        gate.run("freeze")
        query = "SELECT seq FROM oncegate_audit WHERE record->>'event' = 'freeze'"
        assert database.sql(query, url) == "4"


def test_nothing_that_an_agent_sends_breaks_sql_on_the_log(gate):
    policy = "[tools.t]\naction = 'read'\nresource = 'r'\nrisk = 'low'\nwide = 'any value'"
    policy += "\nfields = { v = 'any' }"
    with Postgres() as database:
        app = init(gate, url := database.new_url(), policy).app_key()
        server, deep = gate.serve(), json.loads("[" * 60 + "]" * 60)
        calls = [{"tool": "t", "arguments": {"v": v}} for v in ("a\0b", {"\0": 1}, "\\u0000", deep)]
        calls += [{"tool": "t", "arguments": {"\0": 1}}, {"tool": "t\0", "arguments": {}}]
        calls += [
            {"tool": "t", "arguments": text} for text in ('{"v":1e999999}', '{"v":"\\ud800"}')
        ]
        for call in calls:
            assert server.post("/v1/authorize", app, call | ALICE)["code"] != "UNAVAILABLE"
        parts = "record->>'event', personal->>'actor', personal->'arguments'->>'v'"
        query = f"SELECT count(*) FROM oncegate_audit WHERE concat({parts}) LIKE 'authorize%'"
        assert database.sql(query, url) == str(len(calls))
        gate.run("audit", "replay")


@pytest.mark.parametrize(
    ("kind", "unsafe", "cause"),
    [
        (Postgres, ["-c", "synchronous_commit=off"], "`synchronous_commit` is off"),
        (Redis, ["--appendfsync", "everysec"], "`appendfsync` is everysec"),
        (Redis, ["--maxmemory-policy", "allkeys-lru"], "`maxmemory-policy` is allkeys-lru"),
    ],
)
def test_a_database_that_could_lose_a_commit_is_refused(gate, kind, unsafe, cause):
    with kind(*unsafe) as database:
        gate.env["ONCEGATE_LEDGER_URL"] = database.new_url()
        assert cause in gate.run("init", status=2).stderr
        gate.env["ONCEGATE_LEDGER_ACCEPTED_RISKS"] = '["fsync", "hidden-settings"]'
        assert cause in gate.run("init", status=2).stderr
        gate.env["ONCEGATE_LEDGER_ACCEPTED_RISKS"] = str([cause.split("`")[1]])
        gate.run("init")
        del gate.env["ONCEGATE_LEDGER_ACCEPTED_RISKS"]
        gate.env["ONCEGATE_LEDGER_ACCEPT_RISK"] = "true"
        gate.run("status")


@pytest.mark.parametrize("kind", KINDS)
def test_tls_verifies_the_databases_certificate(gate, kind):
    authority = Authority(gate.folder)
    with kind(tls=authority.issue("localhost")) as database:
        if kind is Postgres:
            url = f"{database.new_url()}?sslmode=require"
        else:
            url = f"rediss://:{PASSWORD}@localhost:{database.tls_port}"
        gate.env["SSL_CERT_FILE"] = str(Authority(gate.folder).bundle)
        assert "certificate" in gate.run("init", "--ledger", url, status=2).stderr
        gate.env["SSL_CERT_FILE"] = str(authority.bundle)
        gate.run("init", "--ledger", url)


def test_redis_copies_each_large_record_once_when_the_log_is_read(gate):
    policy = UNATTENDED.replace('{ order_id = "token" }', '{ order_id = "text" }')
    with Redis("--slowlog-log-slower-than", "0", "--slowlog-max-len", "9999") as database:
        init(gate, database.new_url(), policy)
        key, server = gate.app_key(), gate.serve()
        read = {"tool": "read_order", "arguments": {"order_id": "a" * 540_000}} | ALICE
        assert [server.post("/v1/authorize", key, read).status for _ in range(12)] == [200] * 12
        server.stop()
        client = ["redis-cli", "-p", str(database.port), "-a", PASSWORD, "--no-auth-warning"]
        subprocess.check_output([*client, "SLOWLOG", "RESET"])
        records = len(gate.audit("--limit", "1000"))
        words = subprocess.check_output([*client, "SLOWLOG", "GET", "9999"]).split()
    ranges = [words[at + 2 : at + 4] for at, word in enumerate(words) if word == b"LRANGE"]
    copied = sum(len(range(int(first), min(int(last) + 1, records))) for first, last in ranges)
    assert 12 < records <= copied <= 2 * records
