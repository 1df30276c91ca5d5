"""Callers on threads, and the read-only drill."""

import contextlib
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support.gate import ALICE, eventually, refund

BROKEN = (OSError, http.client.HTTPException)


@contextlib.contextmanager
def callers(*steps):
    """Repeats each step on a thread of its own until the block ends."""
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        running = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
        for caller in running:
            caller.result()


def drill(write, read, freeze, thaw, rounds, writers=8):
    """Freezes under load, and returns each round's seconds from `freeze` to the last write.

    `write` and `read` say whether they were allowed.
    """
    writes, reads, delays = [], [], []

    def timed(call, log):
        start = time.monotonic()
        allowed = call()
        log.append((start, time.monotonic(), allowed))

    def since(log, moment):
        return [allowed for start, _, allowed in log[-500:] if start > moment]

    steps = [lambda: timed(write, writes)] * writers + [lambda: timed(read, reads)]
    with callers(*steps):
        for _ in range(rounds):
            thaw()
            thawed = time.monotonic()
            eventually(lambda at=thawed: sum(since(writes, at)) > 2 * writers)
            first, asked = len(writes) - writers, time.monotonic()
            freeze()
            acknowledged = time.monotonic()
            eventually(lambda at=acknowledged: len(since(writes, at)) > 2 * writers)
            eventually(lambda at=acknowledged: since(reads, at))
            allowed = [(start, end) for start, end, allowed in writes[first:] if allowed]
            assert all(start < acknowledged for start, _ in allowed)
            delays.append(max([end - asked for _, end in allowed] + [0]))
    assert all(allowed for _, _, allowed in reads)
    return delays


def http_drill(servers, key, rounds):
    """The drill with callers on all `servers`, and the switch on the first."""
    turn = iter(range(10**9))

    def allowed(call, refusal):
        reply = servers[next(turn) % len(servers)].post("/v1/authorize", key, call | ALICE)
        assert reply["code"] in ("OK", refusal), reply.text
        return reply.status == 200

    def switch(path):
        assert servers[0].post(path, key).status == 200

    return drill(
        lambda: allowed(refund(1), "READ_ONLY"),
        lambda: allowed({"tool": "read_order", "arguments": {"order_id": "7"}}, None),
        lambda: switch("/v1/freeze"),
        lambda: switch("/v1/thaw"),
        rounds,
    )
