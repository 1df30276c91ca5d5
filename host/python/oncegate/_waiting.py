"""The one rule for waiting for a person, with or without asyncio."""

import time

from ._native import Decision

PAUSE_SECONDS = 0.2


class Wait:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def pause_after(self, decision: Decision) -> float | None:
        """How long until the next look, if there is one. A wait goes on while the gate restarts."""
        is_open = decision.decision == "pending" or decision.code == "UNAVAILABLE"
        return PAUSE_SECONDS if is_open and time.monotonic() < self._end else None
