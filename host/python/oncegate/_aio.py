"""The gate's operations, to await."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from ._native import Decision
from ._operations import Operations
from ._types import Conversation
from ._waiting import Wait

P = ParamSpec("P")
R = TypeVar("R")


def _in_thread(
    method: Callable[Concatenate[Operations, P], R],
) -> Callable[Concatenate["AsyncGate", P], Coroutine[Any, Any, R]]:
    async def run(self: "AsyncGate", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self._gate, *args, **kwargs)

    run.__name__, run.__doc__ = method.__name__, method.__doc__
    return run


class AsyncGate:
    """A `Gate` for asyncio. Cancelling an operation may not stop it; give a spend an `attempt`."""

    def __init__(self, gate: Operations) -> None:
        self._gate = gate

    check = _in_thread(Operations.check)
    propose = _in_thread(Operations.propose)
    issue = _in_thread(Operations.issue)
    authorize = _in_thread(Operations.authorize)
    redeem = _in_thread(Operations.redeem)
    approve = _in_thread(Operations.approve)
    reject = _in_thread(Operations.reject)
    approve_all = _in_thread(Operations.approve_all)
    reject_all = _in_thread(Operations.reject_all)
    intent = _in_thread(Operations.intent)
    withdraw = _in_thread(Operations.withdraw)
    grants = _in_thread(Operations.grants)
    revoke_grant = _in_thread(Operations.revoke_grant)
    settle = _in_thread(Operations.settle)
    begin_task = _in_thread(Operations.begin_task)
    say = _in_thread(Operations.say)
    end_task = _in_thread(Operations.end_task)
    task = _in_thread(Operations.task)
    tasks = _in_thread(Operations.tasks)
    revoke = _in_thread(Operations.revoke)
    freeze = _in_thread(Operations.freeze)
    thaw = _in_thread(Operations.thaw)
    pending = _in_thread(Operations.pending)

    @contextlib.asynccontextmanager
    async def conversation(
        self, name: str, **conversation: Unpack[Conversation]
    ) -> AsyncIterator[str]:
        """`Gate.conversation`, for `async with`."""
        task_id, caller = await asyncio.to_thread(self._gate._converse, name, conversation)
        with caller:
            yield task_id

    async def collect(self, intent_id: str, *, wait: float = 0) -> Decision:
        """`Gate.collect`, whose wait holds no thread and can be cancelled."""
        waiting = Wait(wait)
        while True:
            decision = await asyncio.to_thread(self._gate.collect, intent_id)
            if not (pause := waiting.pause_after(decision)):
                return decision
            await asyncio.sleep(pause)
