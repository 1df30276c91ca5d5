"""Lets a Pydantic AI tool pause for a subagent inside it.

The framework starts such a tool again, and its subagent with no history. So the pause carries what
the subagent's model and tools have answered, and the next start is given the same answers.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic_ai import ApprovalRequired, ModelMessagesTypeAdapter, ModelResponse, RunContext
from pydantic_core import to_jsonable_python

from ._native import Decision
from ._tool_call import pause_for


@dataclass
class Journal:
    """All that has happened below one call of the outermost agent, as JSON, by the ids of calls."""

    pauses: dict[str, int] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    responses: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(**to_jsonable_python(saved))


class Frame:
    """One start of a tool."""

    def __init__(self, journal: Journal, call_id: str, outer: "Frame | None") -> None:
        self.journal = journal
        self.call_id = call_id
        self.outer = outer
        #: The calls of its subagents that wait for a person.
        self.waiting: dict[str, Decision] = {}
        self._unused = list(journal.responses.get(call_id, []))
        if outer:
            outer.waiting.pop(call_id, None)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        mark = _frame.set(self)
        try:
            yield
        finally:
            _frame.reset(mark)

    def pause(self, decision: Decision, pauses: int) -> ApprovalRequired:
        pause = pause_for(decision)
        if pauses:
            self.journal.pauses[self.call_id] = pauses
        if self.outer:
            self.outer.waiting[self.call_id] = decision
        elif pauses:
            pause["journal"] = asdict(self.journal)
        return ApprovalRequired(pause)

    def keep(self, result: object) -> None:
        if self.outer:
            plain = to_jsonable_python(result, bytes_mode="base64", fallback=str)
            self.journal.results[self.call_id] = plain

    def earlier_response(self, ctx: RunContext[Any]) -> ModelResponse | None:
        """The prompt tells parallel subagents apart, but it may have changed meanwhile."""
        at_step = [noted for noted in self._unused if noted["step"] == ctx.run_step]
        if not at_step:
            return None
        noted = next((noted for noted in at_step if noted["prompt"] == str(ctx.prompt)), at_step[0])
        self._unused.remove(noted)
        (response,) = ModelMessagesTypeAdapter.validate_json(noted["response"])
        return response if isinstance(response, ModelResponse) else None

    def note(self, ctx: RunContext[Any], response: ModelResponse) -> ModelResponse:
        text = ModelMessagesTypeAdapter.dump_json([response]).decode()
        noted = {"step": ctx.run_step, "prompt": str(ctx.prompt), "response": text}
        self.journal.responses.setdefault(self.call_id, []).append(noted)
        return response


_frame: ContextVar[Frame] = ContextVar("oncegate frame")


def current_frame() -> Frame | None:
    return _frame.get(None)
