"""Who makes the calls in a `with` block."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ._native import GateError
from ._types import Call, Task


@dataclass(frozen=True)
class Caller:
    call: Call
    token: str | None = None


_caller: ContextVar[Caller] = ContextVar("oncegate caller")
#: The id of the open conversation's task, and the caller that the conversation has named.
_conversation: ContextVar[tuple[str, Call]] = ContextVar("oncegate conversation")


def calling(
    *,
    agent: str | None = None,
    user: str | None = None,
    permissions: Collection[str] = (),
    attributes: Mapping[str, str] | None = None,
    token: str | None = None,
    task: Task | str | None = None,
    call_id: str | None = None,
    context: Mapping[str, str] | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Says who makes the guarded calls in a `with` block. Take it from the application's session.

    With a `token` that came with the call, that is redeemed, and it already names the user. A
    `task` names both the user and the agent. Under a `call_id`, the same call runs at most once.
    `context` is a few texts for approvers and the log.
    """
    if agent is None and (task is None or token is not None):
        raise TypeError("say who calls, with `agent` or `task`")
    call: Call = {"user": user, "agent": agent, "permissions": permissions, "task": task}
    call |= {"attributes": attributes, "call_id": call_id, "context": context}
    return _as(Caller(_within_conversation(call), token))


@contextlib.contextmanager
def in_conversation(task_id: str, call: Call) -> Iterator[None]:
    mark = _conversation.set((task_id, call))
    try:
        with _as(Caller(call)):
            yield
    finally:
        _conversation.reset(mark)


def _within_conversation(call: Call) -> Call:
    """A conversation's task stores no permissions, since each turn states them anew."""
    task_id, own = _conversation.get(("", {}))
    if not own or str(call["task"]) not in (task_id, own["task"]):
        return call
    stated: Call = {name: value for name, value in call.items() if value}  # type: ignore[assignment]
    is_theirs = all(stated.get(name, own.get(name)) == own.get(name) for name in ("user", "agent"))
    if not is_theirs:
        return call
    attributes = {**(call["attributes"] or {}), **(own.get("attributes") or {})}
    return own | stated | {"task": own["task"], "attributes": attributes}


def caller_of(tool: str) -> Caller:
    if caller := _caller.get(None):
        return caller
    raise GateError(
        f"say who calls `{tool}`, in `with oncegate.calling(...)` or `with gate.conversation(...)`"
    )


def inside_call() -> contextlib.AbstractContextManager[None]:
    """A token or an id is for one call, not for the guarded calls that this one makes."""
    caller = _caller.get()
    return _as(replace(caller, call=caller.call | {"call_id": None}, token=None))


@contextlib.contextmanager
def _as(caller: Caller) -> Iterator[None]:
    mark = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(mark)
