"""A throw-away gate for an application's tests, with a clock to move and a scripted approver."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ._gate import Gate
from ._native import Connection
from ._types import Path

__all__ = ["TestGate"]

#: `True` approves, `False` or a reason rejects, a mapping edits, and `None` leaves it waiting.
Answer = bool | str | Mapping[str, Any] | None


class TestGate(Gate):
    """Its keys and ledger are removed with it. Its clock moves only when told."""

    # Its name would make pytest collect it.
    __test__ = False

    def __init__(self, policy: Path, module: Path | None = None) -> None:
        super().__init__(Connection.temporary(policy, module))
        #: Each request that has been given to a script.
        self.asked: list[dict[str, Any]] = []

    def advance(self, seconds: int) -> None:
        """Moves the clock."""
        self._connection.advance(seconds)

    def answer(
        self,
        script: Callable[[dict[str, Any]], Answer],
        *,
        approver: str = "approver",
        groups: Collection[str] = (),
    ) -> None:
        """Answers each waiting request as `script` says."""
        for request in self.pending():
            if all(request["intent_id"] != earlier["intent_id"] for earlier in self.asked):
                self.asked.append(request)
            answer, intent_id = script(request), request["intent_id"]
            if answer is False or isinstance(answer, str):
                self.reject(intent_id, answer or "", approver=approver, groups=groups)
            elif answer is not None:
                edit = None if answer is True else answer
                decision = self.approve(intent_id, approver=approver, groups=groups, edit=edit)
                if decision.decision == "deny":
                    raise ValueError(f"the policy refuses this edit: {decision.message}")
