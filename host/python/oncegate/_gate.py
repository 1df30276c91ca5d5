"""Opening a gate, and guarding a function with it."""

from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar, overload

from ._aio import AsyncGate
from ._encoding import name_list
from ._guard import guarded
from ._native import Connection
from ._operations import Operations
from ._types import Path

Tool = TypeVar("Tool", bound=Callable[..., Any])


class Gate(Operations):
    """A gate in this process or behind a URL. It is safe to share between threads.

    Arguments are a mapping, or JSON text as the model wrote it. A call always gets a `Decision`,
    even if the gate cannot be reached. Any other failure raises `GateError`.
    """

    @classmethod
    def open(cls, dir: Path = ".oncegate") -> Self:
        """Embeds the gate in `dir`. Do so only where the model cannot run code."""
        return cls(Connection.open(dir))

    @classmethod
    def init(cls, dir: Path, policy: Path, module: Path | None = None) -> Self:
        """Makes a gate in `dir` from a policy's files, and embeds it."""
        return cls(Connection.init(dir, policy, module))

    @classmethod
    def connect(cls, url: str, key: str, *, timeout: float = 30) -> Self:
        """Talks to a server, with an API key or a JWT. `timeout` is the wait for a decision."""
        return cls(Connection.connect(url, key, timeout))

    @property
    def aio(self) -> AsyncGate:
        """The same operations, to await."""
        return AsyncGate(self)

    @overload
    def guard(self, function: Tool, /) -> Tool: ...

    @overload
    def guard(
        self, /, *, tool: str | None = None, ignore: Collection[str] = (), target: str | None = None
    ) -> Callable[[Tool], Tool]: ...

    def guard(
        self,
        function: Any = None,
        /,
        *,
        tool: str | None = None,
        ignore: Collection[str] = (),
        target: str | None = None,
    ) -> Any:
        """Runs a function only as the gate allows it, with the canonical arguments, and settles.

        In a task, what it returns is its result, which may vouch for values.

        `tool` is its name in the policy, by default its own. `ignore` names parameters that the
        application fills in and the gate does not see. `target` names where it runs, if another
        function has the same tool. Say who calls with `oncegate.calling`.
        """

        def wrap(function: Any) -> Any:
            return guarded(self, function, tool or function.__name__, name_list(ignore), target)

        return wrap if function is None else wrap(function)
