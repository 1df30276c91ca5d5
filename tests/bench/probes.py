"""What is measured beside a disturbance: a bystander's decisions, and the brakes."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import quantiles

from support.gate import ALICE, refund
from support.load import BROKEN, callers

CALLS_PER_SECOND, THREADS = 200, 16
READ = {"tool": "read_order", "arguments": {"order_id": "7"}} | ALICE | {"user": "bystander"}


@dataclass
class Decided:
    due: float
    seconds: float
    is_allowed: bool


class Bystander:
    """Authorizes a read, which a freeze lets through, at a steady rate.

    A call is timed from when it was due, so that a stall counts for every call that it held up.
    """

    def __init__(self, server, key):
        self.server, self.key, self.decided = server, key, []

    @contextlib.contextmanager
    def deciding(self):
        start, turns = time.monotonic(), itertools.count()
        with callers(*[lambda: self._decide(start + next(turns) / CALLS_PER_SECOND)] * THREADS):
            yield
            # The calls that are overdue still count.
            end = time.monotonic()
            while not any(call.due > end for call in self.decided[-THREADS:]):
                time.sleep(0.05)

    def _decide(self, due):
        time.sleep(max(0, due - time.monotonic()))
        try:
            reply = self.server.post("/v1/authorize", self.key, READ)
            assert reply.status in (200, 503), reply.text
            is_allowed = reply.status == 200
        except BROKEN:
            is_allowed = False
        self.decided.append(Decided(due, time.monotonic() - due, is_allowed))

    def unavailable(self):
        return sum(not call.is_allowed for call in self.decided)

    def p99_ms(self, start, end):
        # Even the briefest disturbance has a few calls beside it.
        end = max(end, start + 0.1)
        seconds = [call.seconds for call in self.decided if start <= call.due <= end]
        return quantiles(seconds, n=100, method="inclusive")[-1] * 1000


class Brakes:
    """Each method gives milliseconds, which are infinite if the brake failed."""

    def __init__(self, server, key):
        self.server, self.key = server, key

    def freeze(self):
        start = time.monotonic()
        has_failed = self.server.post("/v1/freeze", self.key).status != 200
        took_ms = (time.monotonic() - start) * 1000
        while self.server.post("/v1/thaw", self.key).status != 200:
            time.sleep(0.1)
        return float("inf") if has_failed else took_ms

    def revoke(self, path, body, agent, tokens):
        """Until one of the agent's tokens is refused. Those that are tried before are spent."""

        def is_refused(token):
            reply = self.server.post("/v1/redeem", self.key, refund(1, token=token, agent=agent))
            assert reply["code"] in ("OK", "REVOKED", "UNAVAILABLE"), reply.text
            return reply["code"] == "REVOKED"

        def send():
            return self.server.post(path, self.key, body)

        with ThreadPoolExecutor(1) as pool:
            start, answer = time.monotonic(), pool.submit(send)
            for left, token in zip(range(len(tokens), 0, -1), tokens, strict=True):
                if left == 1:
                    answer.result()
                is_last = answer.done()
                if is_refused(token):
                    return (time.monotonic() - start) * 1000
                if is_last:
                    break
        return float("inf")
