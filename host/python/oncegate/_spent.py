"""A call from its allow to its settlement."""

import asyncio
import contextlib
import contextvars
import logging
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from hashlib import sha256
from typing import Any, Literal, TypeVar

from ._calling import Caller, inside_call
from ._encoding import arguments_text
from ._errors import NothingHappened, not_run
from ._native import Decision, GateError
from ._operations import Operations
from ._types import Arguments

R = TypeVar("R")
#: A tool's own error proves nothing, so its call is left unsettled and charged.
UNKNOWN = object()
RETRY_SECONDS = 0.2
UNDECIDED_MAX = 1024


def spend(
    gate: Operations, caller: Caller, tool: str, arguments: Arguments, target: str | None
) -> "Spent":
    """The one answer to "may I run it now?". Any other than yes raises `NotRun`."""
    text = arguments_text(arguments)

    def ask(attempt: str) -> Decision:
        if caller.token is not None and (agent := caller.call.get("agent")) is not None:
            token = caller.token
            return gate.redeem(tool, text, token=token, agent=agent, target=target, attempt=attempt)
        return gate.authorize(tool, text, **caller.call | {"target": target, "attempt": attempt})

    # A lost answer may have been an allow, so the call keeps its attempt until it gets one.
    names = [str(caller.call.get(name)) for name in ("user", "agent", "task", "call_id")]
    key = sha256(ascii([*names, caller.token, tool, target, text]).encode()).hexdigest()
    attempt = gate._undecided.pop(key, None) or secrets.token_hex(16)
    if (decision := ask(attempt)).code == "UNAVAILABLE":
        time.sleep(RETRY_SECONDS)
        decision = ask(attempt)
    if decision.code == "UNAVAILABLE" and len(gate._undecided) < UNDECIDED_MAX:
        gate._undecided[key] = attempt

    # Nobody else knows an attempt that was made here, so its call has not run.
    won_unheard = decision.same_attempt and decision.outcome is None
    may_run = (bool(decision) and decision.code == "OK") or won_unheard
    if not may_run or decision.intent_id is None or decision.arguments is None:
        raise not_run(decision, has_call_id=bool(caller.call.get("call_id")) and not caller.token)
    return Spent(gate, caller, decision)


class Spent:
    """Leave to run one call, with `arguments`."""

    def __init__(self, gate: Operations, caller: Caller, decision: Decision) -> None:
        self.gate = gate
        self.decision = decision
        self.intent_id = decision.intent_id or ""
        self.arguments: dict[str, Any] = decision.arguments or {}
        self.is_edited = False
        # A token's intent may be in a task that this caller does not know of.
        self.may_vouch = caller.call.get("task") is not None or caller.token is not None

    def run(self, tool: Callable[[], R], result_of: Callable[[R], object] = lambda r: r) -> R:
        with self._running():
            returned = tool()
        self._end(result_of(returned))
        return returned

    async def run_async(
        self, tool: Callable[[], Awaitable[R]], result_of: Callable[[R], object] = lambda r: r
    ) -> R:
        try:
            with inside_call():
                returned = await tool()
        except NothingHappened as error:
            if error._claim():
                await asyncio.to_thread(self.settle, "failed")
            raise
        await asyncio.to_thread(self._end, result_of(returned))
        return returned

    def settle(self, outcome: Literal["done", "failed"], result: object = None) -> None:
        if result is UNKNOWN:
            return
        log, result = logging.getLogger("oncegate"), result if self.may_vouch else None
        try:
            if warning := self.gate.settle(self.intent_id, outcome, result=result):
                log.info("intent %s: %s", self.intent_id, warning)
        except GateError as error:
            # The call has run, and an error here would invite a second one. It stays charged.
            log.warning("intent %s is not settled: %s", self.intent_id, error)

    def give_up(self) -> None:
        """It has not started, so its charge is returned and its approval still holds."""
        try:
            self.gate._send("settle", self.intent_id, outcome="failed", unsent=True)
        except GateError as error:
            logging.getLogger("oncegate").warning(
                "intent %s stays charged: %s", self.intent_id, error
            )

    def _end(self, result: object) -> None:
        """A framework may have caught `NothingHappened`, which then comes as the result."""
        if not isinstance(result, NothingHappened):
            self.settle("done", result)
        elif result._claim():
            self.settle("failed")

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with inside_call():
                yield
        except NothingHappened as error:
            if error._claim():
                self.settle("failed")
            raise


async def spend_in_thread(spend: Callable[[], Spent]) -> Spent:
    """The gate decides even if the caller is cancelled meanwhile, and then gets its charge back."""
    decided: Future[Spent] = Future()

    def decide() -> None:
        if decided.set_running_or_notify_cancel():
            try:
                decided.set_result(spend())
            except BaseException as error:
                decided.set_exception(error)

    def give_back(_: object) -> None:
        if not decided.cancelled() and decided.exception() is None:
            threading.Thread(target=decided.result().give_up).start()

    asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, decide)
    try:
        return await asyncio.wrap_future(decided)
    except asyncio.CancelledError:
        decided.add_done_callback(give_back)
        raise
