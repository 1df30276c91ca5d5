"""A bystander decides all the while, on each ledger, beside work that must not disturb it."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from probes import READ, Brakes, Bystander
from rows import row
from wrk import flood, resident_mb, uncached_module, wrk

from support.databases import Postgres, Redis
from support.gate import ALICE, ROOMY, Gate, eventually, refund
from support.load import callers

USERS = 100
# Tokens must outlive the whole run.
SETTINGS = "[lifetimes]\ntoken_seconds = 7200\n"


@dataclass
class Sizes:
    tokens: int = 100_000
    intents: int = 40_000
    records: int = 1_000_000
    quiet_seconds: float = 3
    flood_seconds: int = 5


SMALL = Sizes(tokens=300, intents=300, records=1000, quiet_seconds=0.5, flood_seconds=1)


class Filled:
    """A gate on SQLite, which is filled once and copied for each measurement."""

    def __init__(self, folder):
        self.gate = Gate(tempfile.mkdtemp(dir=folder)).init(ROOMY, SETTINGS)
        self.operator, self.bystander = self.gate.app_key(), self.gate.key("bystander", "executor")
        self.agent = self.gate.agent_key("fleet")

    def fill(self, count, operation, key, bodies, code, **options):
        server, done, seconds = self.gate.serve(), 0, 1
        url = f"{server.url}/v1/{operation}"
        while done < count:
            load = wrk(self.gate.folder, url, key, bodies, f'"{code}"', seconds, **options)
            done += load.correct
            seconds = max(1, int((count - done) / load.per_second))
        server.stop()
        return done

    def with_tokens(self, count):
        file = self.gate.folder / "tokens"
        fill = ["propose", self.agent, [refund(1)], "APPROVED_BY_POLICY"]
        self.count = self.fill(count, *fill, tokens=[file])
        # The newest first, which a revoke that goes in order would reach last.
        self.tokens = file.read_text().split()[::-1]
        return self

    def with_ended_intents(self, count):
        def issue_one():
            flags = ["--user=alice", "--agent=bot", "--permission=*:*", "--ttl=1"]
            return self.gate.json("issue", "read_order", '{"order_id": "7"}', *flags)["intent_id"]

        self.first_intent = issue_one()
        calls = [refund(1, **ALICE, ttl=1)]
        self.count = self.fill(count, "issue", self.operator, calls, "APPROVED_BY_HUMAN")
        self.last_intent = issue_one()
        return self

    def with_records(self, count):
        """Refusals, which are the quickest records to make."""
        calls = [refund(51, **ALICE | {"user": f"user{number}"}) for number in range(USERS)]
        self.count = self.fill(
            count, "authorize", self.operator, calls, "OVER_PER_CALL", status=403
        )
        return self

    @contextlib.contextmanager
    def copy(self, database):
        gate = Gate(tempfile.mkdtemp(dir=self.gate.folder.parent))
        shutil.copytree(self.gate.dir, gate.dir, dirs_exist_ok=True)
        if database:
            url = database.new_url()
            gate.run("ledger", "copy", "--to", url)
            gate.configure(f'{SETTINGS}[ledger]\nurl = "{url}"')
        # Otherwise the first commits would wait for the copy to reach the disk.
        os.sync()
        try:
            yield gate
        finally:
            for server in gate.servers:
                server.stop()
            shutil.rmtree(gate.folder)


class Trial:
    """One disturbance. The quiet times are taken on the same server, once it is over."""

    def __init__(self, title, filled, server, sizes):
        self.title, self.filled, self.server, self.sizes = title, filled, server, sizes
        self.bystander = Bystander(server, filled.bystander)
        self.brakes = Brakes(server, filled.operator)
        assert server.post("/v1/check", filled.bystander, READ).status == 200

    def beside_freezes(self, disturb):
        """`disturb` may return when it really began, if that was later."""
        freezes = []

        def freeze():
            freezes.append((time.monotonic(), self.brakes.freeze()))
            time.sleep(0.1)

        with self.bystander.deciding(), callers(freeze):
            start = time.monotonic()
            start, end = disturb() or start, time.monotonic()
        self._report_bystander(start, end)
        disturbed = [ms for at, ms in freezes if at + ms / 1000 >= start] or [freezes[-1][1]]
        freezes.clear()
        with self.bystander.deciding(), callers(freeze):
            time.sleep(self.sizes.quiet_seconds / 2)
        quiet = [median(ms for _, ms in freezes)] * len(disturbed)
        self._row("`freeze`", disturbed, " ms", quiet, "quiet", "at most 10")
        self._row("slowest `freeze`", [max(disturbed)], " ms", quiet[:1], "quiet")
        self._report_memory()

    def of_a_revoke(self, request_for):
        """`request_for` gives the path and the body that revoke an agent."""
        with self.bystander.deciding():
            start = time.monotonic()
            took_ms = self.brakes.revoke(*request_for("fleet"), "fleet", self.filled.tokens)
            end = time.monotonic()
        self._report_bystander(start, end)
        quiet = []
        for agent in [f"small{number}" for number in range(5)]:
            key = self.server.gate.agent_key(agent)
            tokens = [self.server.post("/v1/propose", key, refund(1))["token"] for _ in range(20)]
            with self.bystander.deciding():
                quiet.append(self.brakes.revoke(*request_for(agent), agent, tokens))
        self._row(
            "until a token is refused", [took_ms], " ms", [median(quiet)], "quiet", "at most 10"
        )
        self._report_memory()

    def _report_bystander(self, start, end):
        unavailable = self.bystander.unavailable()
        with self.bystander.deciding():
            time.sleep(self.sizes.quiet_seconds / 3)
            calm = time.monotonic()
            time.sleep(self.sizes.quiet_seconds)
        p99, quiet = (
            self.bystander.p99_ms(start, end),
            self.bystander.p99_ms(calm, time.monotonic()),
        )
        self._row("its length", [end - start], " s")
        self._row("bystander's `UNAVAILABLE`", [unavailable], "", target="0")
        self._row("bystander's p99", [p99], " ms", [quiet], "quiet", "at most 5")

    def _report_memory(self):
        peak = max(resident_mb(server.process, "VmHWM") for server in self.server.gate.servers)
        self._row("peak memory", [peak], " MB", target="under 500 MB")

    def _row(self, measure, *values, **options):
        row(f"{self.title}: {measure}", *values, **options)


def revoke_agent(ledger, filled, gate, sizes):
    trial = Trial(f"{ledger}, `revoke --agent` of {filled.count:,}", filled, gate.serve(), sizes)
    trial.of_a_revoke(lambda agent: ("/v1/revoke", {"agent": agent}))


def revoke_key(ledger, filled, gate, sizes):
    trial = Trial(f"{ledger}, `key revoke` of {filled.count:,}", filled, gate.serve(), sizes)
    trial.of_a_revoke(lambda agent: (f"/v1/keys/{agent}/revoke", {}))


def prune(ledger, filled, gate, sizes):
    server = gate.serve(ONCEGATE_LIFETIMES_RETENTION_SECONDS="1")

    def is_pruned(intent):
        return server.get(f"/v1/intents/{intent}", filled.operator).status == 404

    def disturb():
        # A gate prunes once a minute.
        eventually(lambda: is_pruned(filled.first_intent), 300)
        began = time.monotonic() - 0.2
        eventually(lambda: is_pruned(filled.last_intent), 300)
        return began

    Trial(f"{ledger}, a prune of {filled.count:,}", filled, server, sizes).beside_freezes(disturb)


def erase(ledger, filled, gate, sizes):
    server = gate.serve()

    def disturb():
        gate.run("--server", server.url, "--key", filled.operator, "audit", "erase", "--user=user7")

    Trial(f"{ledger}, an erase in {filled.count:,}", filled, server, sizes).beside_freezes(disturb)


def swap(ledger, filled, gate, sizes):
    # Each replica has a cache of its own, as on two machines.
    pusher, other = (gate.serve(ONCEGATE_CACHE_DIR=str(gate.folder / name)) for name in "ab")
    policy, module = gate.write("policy.toml", ROOMY), uncached_module(gate.folder)

    def disturb():
        push = ["policy", "push", policy, "--module", module, "--activate"]
        version = gate.json("--server", pusher.url, "--key", filled.operator, *push)[
            "policy_version"
        ]
        assert other.post("/v1/check", filled.bystander, READ)["policy_version"] == version

    Trial(f"{ledger}, a module swap", filled, other, sizes).beside_freezes(disturb)


def flooding(ledger, filled, gate, sizes):
    server = gate.serve()
    url = f"{server.url}/v1/propose"

    def dense(size):
        return json.dumps(refund(1, [[0]] * (size // 4)), separators=",:")

    def disturb():
        # Together, as many requests at once as one credential may have.
        mix = [(json.dumps(refund(1)), 224), (dense(30_000), 16), (dense(1_000_000), 16)]
        flood(gate.folder, url, filled.agent, mix, sizes.flood_seconds)

    Trial(f"{ledger}, a flood", filled, server, sizes).beside_freezes(disturb)


def measure(folder, is_small, only):
    sizes, folder = SMALL if is_small else Sizes(), Path(tempfile.mkdtemp(dir=folder))
    tokens = functools.cache(lambda: Filled(folder).with_tokens(sizes.tokens))
    fillers = {
        # First, so that a prune is due by the time that it is measured.
        prune: lambda: Filled(folder).with_ended_intents(sizes.intents),
        flooding: lambda: Filled(folder),
        swap: lambda: Filled(folder),
        erase: lambda: Filled(folder).with_records(sizes.records),
        revoke_key: tokens,
        revoke_agent: tokens,
    }
    trials = [(trial, fill()) for trial, fill in fillers.items() if only in (None, trial.__name__)]
    trials.reverse()
    for ledger, start in [
        ("SQLite", contextlib.nullcontext),
        ("Postgres", Postgres),
        ("Redis", Redis),
    ]:
        for trial, filled in trials:
            # A database of its own, which has no tidying left to do from the trial before.
            with start() as database, filled.copy(database) as gate:
                trial(ledger, filled, gate, sizes)
