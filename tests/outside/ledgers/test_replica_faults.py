"""Three replicas under racing callers, while they and their database fail."""

import collections
import random
import subprocess
import time

import pytest

from support.databases import Cable, Postgres, Redis, Standby
from support.gate import ALICE, PAY, REFUNDS, UNATTENDED, eventually, pay, refund
from support.load import BROKEN, callers

MARKS = """
[tools.look]
action = "read"
resource = "files"
risk = "low"
marks = ["secret"]

[tools.post]
action = "send"
resource = "web"
risk = "medium"
ask_after = ["secret"]
"""
POLICY = REFUNDS.replace("100.00", "60.00") + PAY + MARKS


class Unavailable(Exception):
    pass


class Race:
    """Callers who all go for the same few tokens, grants and tasks, each time on any replica."""

    def __init__(self, gate, url):
        gate.env["ONCEGATE_LEDGER_URL"] = url
        self.gate, self.key, self.bob = (
            gate,
            gate.init(POLICY).app_key(),
            gate.key("bob", "approver"),
        )
        self.replicas = [gate.serve() for _ in range(3)]
        self.tokens, self.tasks = collections.deque(maxlen=4), collections.deque(maxlen=2)
        self.answers, self.allowed, self.marked = [], [], set()

    def running(self):
        def step(work):
            try:
                work()
            except (Unavailable, *BROKEN):
                time.sleep(0.05)

        return callers(*[lambda: step(self.redeem)] * 9, *[lambda: step(self.work_in_task)] * 3)

    def post(self, path, body, key=None):
        reply = random.choice(self.replicas).post(f"/v1/{path}", key or self.key, body)
        if reply.status == 503:
            raise Unavailable
        if path in ("redeem", "authorize"):
            self.answers.append(reply["code"])
            self.allowed.extend([reply["intent_id"]] if reply.status == 200 else [])
        return reply

    def redeem(self):
        if self.tokens and random.random() > 0.3:
            self.post("redeem", refund(5, token=random.choice(list(self.tokens)), agent="bot"))
            return
        caller = ALICE | {"user": f"user{(len(self.answers) + random.randrange(99)) // 100}"}
        issued = self.post("issue", refund(5, **caller)).json
        self.tokens.extend([issued["token"]] if "token" in issued else [])

    def begin_task_with_grant(self):
        caller = ALICE | {"user": f"payer{random.getrandbits(32)}"}
        caller["task"] = self.post("tasks", caller)["task_id"]
        asked = self.post("authorize", pay(9) | caller)["intent_id"]
        assert self.post(f"intents/{asked}/approve", {"grant": {}}, self.bob)["grant_id"] == asked
        self.tasks.append(caller)

    def work_in_task(self):
        kind = random.randrange(20)
        if not self.tasks or kind == 0:
            return self.begin_task_with_grant()
        caller = random.choice(list(self.tasks))
        if kind < 3:
            assert (
                self.post("authorize", {"tool": "look", "arguments": {}} | caller)["code"] == "OK"
            )
            self.marked.add(caller["task"])
        elif kind < 8:
            was_marked = caller["task"] in self.marked
            posted = self.post("authorize", {"tool": "post", "arguments": {}} | caller)
            assert not (was_marked and posted.status == 200)
        else:
            self.post("authorize", pay(1) | caller)

    def go_on(self, calls):
        least, allowed = len(self.answers) + calls, len(self.allowed)
        eventually(lambda: len(self.answers) > least and len(self.allowed) > allowed, 600)

    def see_outage(self):
        for replica in self.replicas:
            answer = replica.post("/v1/authorize", self.key, refund(5, **ALICE))
            assert (answer.status, answer["code"]) == (503, "UNAVAILABLE")
        assert self.replicas[0].get("/readyz").status == 503

    def check_the_log(self):
        print(collections.Counter(self.answers))
        assert {"OK", "REPLAY", "OVER_DAILY_CAP", "HUMAN_APPROVAL_REQUIRED"} <= set(self.answers)
        spent = self.gate.audit("--code", "OK")
        logged = collections.Counter(record["intent_id"] for record in spent)
        assert set(logged.values()) == {1}
        assert collections.Counter(self.allowed) <= logged
        refunded = [r["acting_on_behalf_of"] for r in spent if r["tool"] == "create_refund"]
        assert max(collections.Counter(refunded).values()) == 12
        granted = [record["grant_id"] for record in spent if "grant_id" in record]
        assert max(collections.Counter(granted).values()) == 5
        assert self.gate.json("audit", "replay")["ok"]
        self.gate.close()


@pytest.mark.parametrize("kind", [Postgres, Redis])
def test_racing_redemptions_survive_killed_replicas_and_a_lost_database(gate, kind, pytestconfig):
    rounds, between = (10, 3400) if pytestconfig.getoption("full") else (2, 400)
    with kind() as database:
        cable = Cable(database.port)
        race = Race(gate, database.new_url(cable.port))
        with race.running():
            for number in range(rounds):
                race.go_on(between)
                race.replicas[number % 3].kill()
                race.replicas[number % 3] = gate.serve()
                race.go_on(between)
                database.kill()
                race.see_outage()
                database.start()
                race.go_on(between)
                cable.is_cut = True
                race.see_outage()
                cable.is_cut = False
            race.go_on(1)
        race.check_the_log()


def test_a_failover_to_a_synchronous_standby_loses_no_allow(gate, pytestconfig):
    between = 10_000 if pytestconfig.getoption("full") else 800
    with Postgres() as primary, Standby(primary) as standby:
        cable = Cable(primary.port)
        both = f"{cable.port},localhost:{standby.port}"
        race = Race(gate, f"{primary.new_url(both)}?target_session_attrs=read-write")
        with race.running():
            race.go_on(between)
            # It stays silent, as a machine without power does.
            cable.is_cut = True
            race.see_outage()
            primary.kill()
            assert standby.sql("SELECT pg_promote()") == "t"
            race.go_on(between)
        cable.is_cut = False
        race.check_the_log()


def test_a_commit_that_the_network_holds_back_never_lands(gate):
    with Postgres() as database:
        cable = Cable(database.port, delay=0.001)
        gate.env["ONCEGATE_LEDGER_URL"] = url = database.new_url(cable.port)
        gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "2000"
        app, server = gate.init(UNATTENDED).app_key(), gate.serve()

        def authorize():
            return server.post("/v1/authorize", app, refund(1, **ALICE))["code"]

        # Any other write would spoil the commit, such as the note that the key was used.
        assert authorize() == "OK"
        eventually(lambda: gate.json("key", "list")[0].get("last_used_at"))
        assert authorize() == "OK"
        cable.delay = 4
        assert authorize() == "UNAVAILABLE"
        cable.delay = 0.001
        time.sleep(3)
        assert (
            database.sql(
                "SELECT count(*) FROM oncegate_audit WHERE record->>'event' = 'authorize'", url
            )
            == "2"
        )


@pytest.mark.parametrize("kind", [Postgres, Redis])
def test_a_replica_that_finds_commits_lost_freezes_the_gate(gate, kind):
    with kind() as database:
        gate.env["ONCEGATE_LEDGER_URL"] = database.new_url()
        gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "10000"
        app, server = gate.init(UNATTENDED).app_key(), gate.serve()
        token = server.post("/v1/issue", app, refund(1, **ALICE))["token"]

        def redeem():
            code = server.post("/v1/redeem", app, refund(1, token=token, agent="bot"))["code"]
            return code if code != "UNAVAILABLE" else None

        def restart_after(copy):
            database.kill()
            subprocess.run(copy, shell=True, check=True, cwd=database.folder)
            database.start()

        behind = gate.folder / "behind"
        restart_after(f"cp -a . {behind}")
        assert eventually(redeem) == "OK"
        restart_after(f"rm -r * && cp -a {behind}/. .")
        assert eventually(redeem) == "REVOKED"
        assert "lost commits" in gate.json("status")["freezes"][0]["reason"]
        gate.run("thaw")
        assert server.post("/v1/authorize", app, refund(1, **ALICE))["code"] == "OK"
        gate.run("audit", "replay")
        server.stop()
