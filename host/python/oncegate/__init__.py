"""A gate between AI agents and their tools. It binds each approval to one exact call, once.

This package decides nothing itself: it asks the gate, in this process or behind a URL.
"""

from ._gate import AsyncGate, Gate, Task
from ._guard import Denied, NothingHappened, NotRun, Pending, calling
from ._native import Decision, GateError

__all__ = [
    "AsyncGate",
    "Decision",
    "Denied",
    "Gate",
    "GateError",
    "NotRun",
    "NothingHappened",
    "Pending",
    "Task",
    "calling",
]
