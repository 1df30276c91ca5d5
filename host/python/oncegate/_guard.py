"""A function that runs only as the gate allows it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from ._calling import caller_of
from ._operations import Operations
from ._spent import Spent, spend, spend_in_thread


def _is_unbound_method(function: Any, parameters: list[str]) -> bool:
    is_in_class = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
    return is_in_class and not inspect.ismethod(function) and parameters[:1] in (["self"], ["cls"])


class _Guard:
    def __init__(
        self, gate: Operations, function: Any, tool: str, ignore: list[str], target: str | None
    ) -> None:
        self.gate, self.function, self.tool, self.target = gate, function, tool, target
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"`{tool}` is a generator, which would run after it is settled")
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(f"`{tool}` takes *args or **kwargs; name each parameter")
        if unknown := [name for name in ignore if name not in self.signature.parameters]:
            raise TypeError(f"`ignore` names `{unknown[0]}`, which is no parameter of `{tool}`")
        self.gated = [p for p in parameters if p.name not in ignore]
        if _is_unbound_method(function, list(self.signature.parameters)):
            self.gated = [p for p in self.gated if p.name != next(iter(parameters)).name]

    @functools.cached_property
    def adapters(self) -> dict[str, TypeAdapter[Any]]:
        """Not before the first call, since an annotation may name a later class."""
        hints = get_type_hints(self.function, include_extras=True)
        return {p.name: TypeAdapter(hints.get(p.name, Any)) for p in self.gated}

    def spend(self, call: inspect.BoundArguments) -> Spent:
        """Leaves in `call` the arguments with which it may run."""
        caller, adapters = caller_of(self.tool), self.adapters
        # A default runs too, so the gate sees it. `None` for a default of `None` is no argument.
        call.apply_defaults()
        given = [p for p in self.gated if not (call.arguments[p.name] is p.default is None)]
        arguments = {p.name: call.arguments[p.name] for p in given}
        spent = spend(self.gate, caller, self.tool, arguments, self.target)
        try:
            # A module may add or drop a field, and no raw value may stand in for a dropped one.
            call.arguments.update({p.name: None for p in self.gated})
            for name, value in spent.arguments.items():
                call.arguments[name] = adapters[name].validate_python(value)
        except (KeyError, ValueError):
            spent.settle("failed")
            # The cause would quote the value, which may be a secret.
            raise TypeError(
                f"the canonical arguments do not fit the types of `{self.tool}`"
            ) from None
        return spent


def guarded(
    gate: Operations, function: Any, tool: str, ignore: list[str], target: str | None
) -> Callable[..., Any]:
    guard = _Guard(gate, function, tool, ignore, target)

    def run(*args: Any, **kwargs: Any) -> Any:
        call = guard.signature.bind(*args, **kwargs)
        return guard.spend(call).run(lambda: function(*call.args, **call.kwargs))

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        call = guard.signature.bind(*args, **kwargs)
        spent = await spend_in_thread(lambda: guard.spend(call))
        return await spent.run_async(lambda: function(*call.args, **call.kwargs))

    return functools.wraps(function)(run_async if inspect.iscoroutinefunction(function) else run)
