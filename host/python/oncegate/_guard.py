"""A function that runs only as the gate allows it."""

import asyncio
import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

from pydantic import TypeAdapter

from ._native import Decision, GateError

if TYPE_CHECKING:
    from ._gate import Gate, Task


class NotRun(Exception):
    """The gate did not let a guarded function run. The message is fit for the model."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision


class Denied(NotRun):
    """The call was refused, or the gate could not be asked."""


class Pending(NotRun):
    """The call waits for a person. Once it is approved, make it again."""


class NothingHappened(Exception):
    """Raise this from a guarded function that surely had no effect, to get its charge back."""

    _is_claimed = False

    def _claim(self) -> bool:
        """It speaks for one call, not for the guarded functions that it then passes through."""
        was_claimed, self._is_claimed = self._is_claimed, True
        return not was_claimed


@dataclass(frozen=True)
class _Caller:
    user: str | None
    agent: str | None
    permissions: Collection[str]
    attributes: Mapping[str, str] | None
    token: str | None
    task: "Task | str | None"


_caller: ContextVar[_Caller] = ContextVar("oncegate caller")


def calling(
    *,
    agent: str | None = None,
    user: str | None = None,
    permissions: Collection[str] = (),
    attributes: Mapping[str, str] | None = None,
    token: str | None = None,
    task: "Task | str | None" = None,
) -> contextlib.AbstractContextManager[None]:
    """Says who makes the guarded calls in a `with` block. Take it from the application's session.

    With a `token` that came with the call, that is redeemed, and it already names the user. A
    `task` names both the user and the agent.
    """
    if agent is None and (task is None or token is not None):
        raise TypeError("say who calls, with `agent` or `task`")
    return _as(_Caller(user, agent, permissions, attributes, token, task))


@contextlib.contextmanager
def _as(caller: _Caller) -> Iterator[None]:
    mark = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(mark)


def _is_unbound_method(function: Any, parameters: list[str]) -> bool:
    is_in_class = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
    return is_in_class and not inspect.ismethod(function) and parameters[:1] in (["self"], ["cls"])


class _Guard:
    def __init__(
        self, gate: "Gate", function: Any, tool: str, ignore: list[str], target: str | None
    ) -> None:
        self.gate, self.function, self.tool, self.target = gate, function, tool, target
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"`{tool}` is a generator, which would run after it is settled")
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(f"`{tool}` takes *args or **kwargs; name each parameter")
        self.gated = [p for p in parameters if p.name not in ignore]
        if _is_unbound_method(function, list(self.signature.parameters)):
            self.gated = [p for p in self.gated if p.name != next(iter(parameters)).name]

    @functools.cached_property
    def adapters(self) -> dict[str, TypeAdapter[Any]]:
        """Not before the first call, since an annotation may name a later class."""
        hints = get_type_hints(self.function, include_extras=True)
        return {p.name: TypeAdapter(hints.get(p.name, Any)) for p in self.gated}

    def spend(self, args: Any, kwargs: Any) -> tuple[str, inspect.BoundArguments]:
        """The spent intent, and the call as it may run."""
        caller, adapters = _caller.get(None), self.adapters
        if caller is None:
            raise GateError(f"say who calls `{self.tool}`, in `with oncegate.calling(...)`")
        call = self.signature.bind(*args, **kwargs)
        # A default runs too, so the gate sees it. `None` for a default of `None` is no argument.
        call.apply_defaults()
        given = [p for p in self.gated if not (call.arguments[p.name] is p.default is None)]
        decision = self.ask(caller, {p.name: call.arguments[p.name] for p in given})
        intent_id, canonical = decision.intent_id, decision.arguments
        if not decision or decision.code != "OK" or intent_id is None or canonical is None:
            raise (Pending if decision.decision == "pending" else Denied)(decision)
        try:
            # A module may add or drop a field, and no raw value may stand in for a dropped one.
            call.arguments.update({p.name: None for p in self.gated})
            call.arguments.update({k: adapters[k].validate_python(v) for k, v in canonical.items()})
        except (KeyError, ValueError):
            self.settle(intent_id, "failed")
            # The cause would quote the value, which may be a secret.
            raise TypeError(
                f"the canonical arguments do not fit the types of `{self.tool}`"
            ) from None
        return intent_id, call

    def ask(self, caller: _Caller, arguments: dict[str, Any]) -> Decision:
        if caller.token is not None and caller.agent is not None:
            return self.gate.redeem(
                self.tool, arguments, token=caller.token, agent=caller.agent, target=self.target
            )
        return self.gate.authorize(
            self.tool,
            arguments,
            user=caller.user,
            agent=caller.agent,
            permissions=caller.permissions,
            attributes=caller.attributes,
            target=self.target,
            task=caller.task,
        )

    def settle(
        self, intent_id: str, outcome: Literal["done", "failed"], result: object = None
    ) -> None:
        # A token's intent may be in a task that this caller does not know of.
        caller = _caller.get()
        result = None if caller.task is None and caller.token is None else result
        try:
            if warning := self.gate.settle(intent_id, outcome, result=result):
                logging.getLogger("oncegate").info("intent %s: %s", intent_id, warning)
        except GateError as error:
            # The call has run, and an error here would invite a second one. It stays charged.
            logging.getLogger("oncegate").warning("intent %s is not settled: %s", intent_id, error)


def _without_token() -> contextlib.AbstractContextManager[None]:
    """A token is for one call, not for the guarded calls that this one makes."""
    return _as(replace(_caller.get(), token=None))


def guarded(
    gate: "Gate", function: Any, tool: str, ignore: list[str], target: str | None
) -> Callable[..., Any]:
    guard = _Guard(gate, function, tool, ignore, target)

    def run(*args: Any, **kwargs: Any) -> Any:
        intent_id, call = guard.spend(args, kwargs)
        try:
            with _without_token():
                result = function(*call.args, **call.kwargs)
        except NothingHappened as error:
            if error._claim():
                guard.settle(intent_id, "failed")
            raise
        guard.settle(intent_id, "done", result)
        return result

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        intent_id, call = await asyncio.to_thread(guard.spend, args, kwargs)
        try:
            with _without_token():
                result = await function(*call.args, **call.kwargs)
        except NothingHappened as error:
            if error._claim():
                await asyncio.to_thread(guard.settle, intent_id, "failed")
            raise
        await asyncio.to_thread(guard.settle, intent_id, "done", result)
        return result

    return functools.wraps(function)(run_async if inspect.iscoroutinefunction(function) else run)
