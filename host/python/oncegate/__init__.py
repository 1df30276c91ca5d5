"""A gate between AI agents and their tools. It binds each approval to one exact call, once.

This package decides nothing itself: it asks the gate, in this process or behind a URL.
"""

from ._aio import AsyncGate
from ._calling import calling
from ._errors import AlreadyRan, Denied, NothingHappened, NotRun, Pending, Unavailable
from ._gate import Gate
from ._native import Decision, GateError
from ._types import Task

__all__ = [
    "AlreadyRan",
    "AsyncGate",
    "Decision",
    "Denied",
    "Gate",
    "GateError",
    "NotRun",
    "NothingHappened",
    "Pending",
    "Task",
    "Unavailable",
    "calling",
]
