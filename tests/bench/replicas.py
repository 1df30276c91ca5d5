"""Replicas on a Postgres that is a few milliseconds away."""

import socket
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from rows import row
from wrk import Loaded, wrk

from support.databases import Cable, Postgres

DELAY_SECONDS, CALLERS, REPLICAS, ROUNDS, SECONDS = 0.002, 8, 4, 3, 4


def round_trip_seconds(port):
    """Of a request for TLS, which the server turns down at once."""

    def once():
        with socket.create_connection(("127.0.0.1", port)) as link:

            def ask():
                link.sendall(bytes.fromhex("0000000804d2162f"))
                assert link.recv(1) == b"N"

            # The server starts a process for each connection, which must not count.
            time.sleep(0.05)
            return timeit.timeit(ask, number=1)

    return median(once() for _ in range(15))


def measure(new_gate):
    with Postgres() as database:
        cable = Cable(database.port, DELAY_SECONDS)
        gate = Loaded(new_gate(ledger=database.new_url(cable.port)))
        servers = [gate.server, *(gate.gate.serve() for _ in range(REPLICAS - 1))]
        calls = gate.calls(100 * REPLICAS)

        def per_second(count, own_calls):
            def load(number):
                folder = gate.gate.folder / f"load-{number}"
                folder.mkdir(exist_ok=True)
                url, bodies = f"{servers[number].url}/v1/authorize", own_calls(number)
                return wrk(folder, url, gate.key, bodies, '"OK"', SECONDS, connections=CALLERS)

            before = gate.spent()
            with ThreadPoolExecutor(count) as pool:
                loads = list(pool.map(load, range(count)))
            assert 0 <= gate.spent() - before - sum(x.correct for x in loads) <= count * CALLERS
            return sum(load.per_second for load in loads)

        for whose, own_calls, target in [
            ("each with its own users", lambda n: calls[n::REPLICAS], "at least 3.3"),
            ("any user on any", lambda n: calls[100 * n :] + calls[: 100 * n], ""),
            ("one budget for all", lambda _: calls[:1], ""),
        ]:
            rounds = [[per_second(n, own_calls) for n in (1, REPLICAS)] for _ in range(ROUNDS)]
            one, all_four = zip(*rounds, strict=True)
            if target:
                trip = round_trip_seconds(cable.port)
                row("A round trip to Postgres", [trip * 1000], " ms")
                row("One replica", one, "/s")
                waits = [CALLERS / rate / trip for rate in one]
                row("Its callers wait for", waits, " round trips", target="at most 4")
            row(f"Four replicas, {whose}", all_four, "/s", one, "one", target)
        for server in servers:
            server.stop()
