"""What a guarded function raises instead of running, and what it may raise itself."""

from ._native import Decision


class NotRun(Exception):
    """The gate did not let a guarded function run. The message is fit for the model."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision


class Denied(NotRun):
    """The call was refused, or the gate could not be asked."""


class Unavailable(Denied):
    """The gate or its ledger did not answer. Trying again may help, and is safe with a call id."""


class AlreadyRan(Denied):
    """The call has already run under this call id. `decision.outcome` says what came of it."""

    def __str__(self) -> str:
        return f"Note: {self.decision.message}."


class Pending(NotRun):
    """The call waits for a person. Once it is approved, make it again."""


class NothingHappened(Exception):
    """Raise this from a guarded function that surely had no effect, to get its charge back."""

    _is_claimed = False

    def _claim(self) -> bool:
        """It speaks for one call, not for the guarded functions that it then passes through."""
        was_claimed, self._is_claimed = self._is_claimed, True
        return not was_claimed


def not_run(decision: Decision, has_call_id: bool) -> NotRun:
    if decision.decision == "pending":
        return Pending(decision)
    if decision.code == "UNAVAILABLE":
        return Unavailable(decision)
    return AlreadyRan(decision) if decision.code == "REPLAY" and has_call_id else Denied(decision)
