"""A framework's tool call on its way through the gate. All adapters share this."""

import json
from dataclasses import dataclass
from typing import Any

from ._calling import caller_of
from ._gate import Arguments, Call, Gate
from ._native import Decision
from ._spent import Spent


@dataclass
class ToolCall:
    gate: Gate
    tool: str
    arguments: Arguments
    call_id: str | None
    target: str | None

    def spend(self) -> Spent:
        """Raises `NotRun` unless the call, or the edit that has taken its place, may run now."""
        decision, is_edited = self._ask("authorize")
        spent = Spent(self.gate, caller_of(self.tool), decision)
        spent.is_edited = is_edited
        return spent

    def waits(self) -> bool:
        """Files the call's request if it needs one, and says whether it waits. It spends nothing.

        An outage counts as waiting, so that the call keeps its id.
        """
        decision, _ = self._ask("check")
        if decision.decision == "pending" and decision.intent_id is None:
            decision, _ = self._ask("propose")
        return decision.decision == "pending" or decision.code == "UNAVAILABLE"

    def _ask(self, operation: str) -> tuple[Decision, bool]:
        if not self.call_id:
            raise ValueError(f"the call to `{self.tool}` has no id, so it could run twice")
        call: Call = caller_of(self.tool).call | {"call_id": self.call_id, "target": self.target}
        decision, is_edited = self.gate._submit(operation, self.tool, self.arguments, **call), False
        while (edited := decision.replacement_text) is not None:
            decision, is_edited = self.gate._submit(operation, self.tool, edited, **call), True
        return decision, is_edited


def pause_for(decision: Decision) -> dict[str, Any]:
    """What a paused run tells its application."""
    names = ["intent_id", "approval_url", "message"]
    return {"oncegate": {name: getattr(decision, name) for name in names}}


def note_of_edit(spent: Spent) -> str:
    """The model must not report its own arguments as done."""
    return f"A person edited this call, and it ran with {spent.decision.arguments_text}."


def json_in(result: object) -> object:
    """Frameworks turn a tool's result into text."""
    try:
        return json.loads(result) if isinstance(result, str) else result
    except (ValueError, RecursionError):
        return result
