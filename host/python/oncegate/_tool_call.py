"""A framework's tool call on its way through the gate. All adapters share this."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from ._calling import Caller, caller_of
from ._defaults import Schema, with_defaults
from ._encoding import arguments_text
from ._errors import AlreadyRan, Denied
from ._native import Decision
from ._operations import Operations
from ._spent import Spent, spend
from ._types import Arguments

#: Providers' ids that are drawn at random have a long run of letters and digits, or are UUIDs.
RANDOM_ID = re.compile(r"[A-Za-z0-9]{20}|[0-9a-f]{12}")


@dataclass
class ToolCall:
    gate: Operations
    tool: str
    arguments: Arguments
    #: The tool's JSON Schema, which holds its defaults.
    schema: Schema
    call_id: str
    target: str | None
    #: How often the tool has been started and then paused by a subagent inside it.
    pauses: int = 0

    def spend(self) -> Spent:
        """Raises `NotRun` unless the call, or the edit that has taken its place, may run now."""
        asked = [self._filled(self.arguments)]
        while True:
            try:
                spent = spend(self.gate, self.caller(), self.tool, asked[-1], self.target)
            except Denied as denied:
                is_open = isinstance(denied, AlreadyRan) and denied.decision.outcome is None
                if is_open and self.pauses:
                    # An earlier resume of this saved run has paused in turn.
                    self.pauses += 1
                elif not self._follow_edit(denied.decision, asked):
                    raise
            else:
                spent.is_edited = len(asked) > 1
                return spent

    def file(self) -> Decision:
        """Files the call's request if it needs one, and says how it stands. It spends nothing."""
        call = self.caller().call | {"target": self.target}
        asked = [self._filled(self.arguments)]
        while True:
            decision = self.gate.check(self.tool, asked[-1], **call)
            if decision.decision == "pending" and decision.intent_id is None:
                decision = self.gate.propose(self.tool, asked[-1], **call)
            if not self._follow_edit(decision, asked):
                return decision

    def waits(self) -> bool:
        """An outage counts as waiting, so that the call keeps its id."""
        decision = self.file()
        return decision.decision == "pending" or decision.code == "UNAVAILABLE"

    def caller(self) -> Caller:
        # A tool that is started again runs its own code again, so each start is judged as a call.
        call_id = f"{self.call_id}/{self.pauses}" if self.pauses else self.call_id
        caller = caller_of(self.tool)
        return replace(caller, call=caller.call | {"call_id": call_id}, token=None)

    def _filled(self, arguments: Arguments) -> str:
        return with_defaults(arguments_text(arguments), self.schema)

    def _follow_edit(self, decision: Decision, asked: list[str]) -> bool:
        """An edit that only leaves a default out leads back to the call that it replaced."""
        if decision.replacement_text is None:
            return False
        edited = self._filled(decision.replacement_text)
        asked.append(edited)
        return asked.count(edited) == 1


def lasting_id(call_id: str | None, turn: Callable[[], object]) -> str:
    """Some models number their calls from zero in each turn.

    `turn` gives what tells this turn from the others, and is the same on each resume of it.
    """
    if not call_id:
        raise ValueError("a tool's call has no id, so it could run twice")
    if RANDOM_ID.search(call_id):
        return call_id
    return f"{call_id}@{sha256(ascii(turn()).encode()).hexdigest()[:16]}"


def pause_for(decision: Decision) -> dict[str, Any]:
    """What a paused run tells its application."""
    names = ["intent_id", "approval_url", "message"]
    return {"oncegate": {name: getattr(decision, name) for name in names}}


def is_own_pause(value: object) -> bool:
    return isinstance(value, dict) and "oncegate" in value


def note_of_edit(spent: Spent) -> str:
    """The model must not report its own arguments as done."""
    return f"A person edited this call, and it ran with {spent.decision.arguments_text}."


def json_in(result: object) -> object:
    """Frameworks turn a tool's result into text."""
    try:
        return json.loads(result) if isinstance(result, str) else result
    except (ValueError, RecursionError):
        return result
