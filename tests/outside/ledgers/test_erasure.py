"""What an erasure leaves in a database server's files."""

import subprocess

from support.databases import Postgres, Redis
from support.gate import ALICE, ROOMY, refund
from support.load import callers

NAME = "erasable-person"
ERASE = ["audit", "erase", "--user", NAME]
# Values in a key space that the gate never reads.
BALLAST = """
    INSERT INTO oncegate_state SELECT '~'::bytea || int4send(n), repeat(md5(n::text), 40)::bytea
    FROM generate_series(1, 15000) AS n"""


def serve_with_name(gate, url):
    settings = f'[ledger]\nurl = "{url}"\nnetwork_timeout_ms = 10000'
    app, server = gate.init(ROOMY, settings).app_key(), gate.serve()
    for _ in range(20):
        server.post("/v1/authorize", app, refund(1, **ALICE | {"user": NAME}))
    return app, server


def is_stored(database):
    if isinstance(database, Postgres):
        database.sql("CHECKPOINT")
    # Postgres keeps old rows in its write-ahead log until that is recycled.
    search = ["grep", "-rqa", "--exclude-dir=pg_wal", NAME, database.folder]
    return subprocess.run(search).returncode == 0


def test_a_large_postgres_store_is_written_anew_while_calls_go_on(gate):
    with Postgres() as database:
        url = database.new_url()
        app, server = serve_with_name(gate, url)
        database.sql(
            f"{BALLAST}; CREATE ROLE reader; GRANT SELECT ON oncegate_audit TO reader", url
        )
        database.sql("CREATE VIEW recent AS SELECT seq FROM oncegate_audit", url)
        assert "--rewrite-files" in gate.run(*ERASE, status=2).stderr
        database.sql("DROP VIEW recent", url)
        allowed = []

        def decide():
            answer = server.post("/v1/authorize", app, refund(1, **ALICE))
            assert answer["code"] == "OK", answer.text
            allowed.append(answer)

        assert is_stored(database)
        with callers(decide):
            gate.run(*ERASE)
            gate.run(*ERASE)
        assert allowed and not is_stored(database)
        spent = {balance.get("owner"): balance["spent"] for balance in gate.json("budgets")}
        assert spent == {"user alice": f"{len(allowed)}.00", None: "20.00"}
        kept = "count(*), has_table_privilege('reader', 'oncegate_audit', 'SELECT')"
        assert database.sql(f"SELECT {kept} FROM oncegate_state WHERE key > '~'", url) == "15000|t"
        gate.run("audit", "replay")
        server.stop()


def test_a_role_that_does_not_own_the_tables_is_told_what_is_left(gate):
    with Postgres() as database:
        url = database.new_url()
        serve_with_name(gate, url)[1].stop()
        rights = "CREATE ROLE guest LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO guest"
        database.sql(rights, url)
        failed = gate.run(*ERASE, "--ledger", url.replace("//gate:", "//guest:"), status=2)
        assert "does not own the tables" in failed.stderr and is_stored(database)
        gate.run(*ERASE)
        assert not is_stored(database)


def test_a_redis_snapshot_is_written_anew(gate):
    with Redis("--rdbcompression", "no") as database:
        url = database.new_url()
        serve_with_name(gate, url)[1].stop()
        subprocess.run(["redis-cli", "-u", url.replace("//:", "//default:"), "save"], check=True)
        assert NAME.encode() in (database.folder / "dump.rdb").read_bytes()
        gate.run(*ERASE)
        assert NAME.encode() not in (database.folder / "dump.rdb").read_bytes()
