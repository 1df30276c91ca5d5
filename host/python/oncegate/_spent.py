"""A call from its allow to its settlement."""

import asyncio
import contextlib
import contextvars
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._calling import Caller, inside_call
from ._errors import NothingHappened, not_run
from ._native import Decision, GateError

if TYPE_CHECKING:
    from ._gate import Gate

R = TypeVar("R")
#: A tool's own error proves nothing, so its call is left unsettled and charged.
UNKNOWN = object()


class Spent:
    """Leave to run one call, with `arguments`. Any decision but that allow raises `NotRun`."""

    def __init__(self, gate: "Gate", caller: Caller, decision: Decision) -> None:
        intent_id, arguments = decision.intent_id, decision.arguments
        if not decision or decision.code != "OK" or intent_id is None or arguments is None:
            raise not_run(decision)
        self.gate, self.intent_id, self.decision = gate, intent_id, decision
        self.arguments: dict[str, Any] = arguments
        self.is_edited = False
        # A token's intent may be in a task that this caller does not know of.
        self.may_vouch = caller.call.get("task") is not None or caller.token is not None

    def run(self, tool: Callable[[], R], result_of: Callable[[R], object] = lambda r: r) -> R:
        with self._running():
            returned = tool()
        self.settle("done", result_of(returned))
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
        await asyncio.to_thread(self.settle, "done", result_of(returned))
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
            threading.Thread(target=decided.result().settle, args=["failed"]).start()

    asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, decide)
    try:
        return await asyncio.wrap_future(decided)
    except asyncio.CancelledError:
        decided.add_done_callback(give_back)
        raise
