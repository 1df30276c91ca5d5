"""What callers hand to the gate's operations, and get back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Required, TypedDict

Path = str | PathLike[str]
Arguments = Mapping[str, Any] | str | None


@dataclass(frozen=True)
class Task:
    """A conversation that has begun. Pass it, or its id, as the `task` of its calls."""

    task_id: str
    #: An agent's credential for this task alone.
    key: str = field(repr=False)
    expires_at: str
    #: Why the prompt vouches for less than it might.
    warning: str | None = None

    def __str__(self) -> str:
        return self.task_id


class Call(TypedDict, total=False):
    """Who calls (an agent's key says so itself), and all else that a call may carry."""

    user: str | None
    agent: str | None
    permissions: Collection[str] | None
    attributes: Mapping[str, str] | None
    target: str | None
    task: "Task | str | None"
    ttl: int | None
    attempt: str | None
    call_id: str | None
    context: Mapping[str, str] | None


class Conversation(TypedDict, total=False):
    """Whose conversation it is, and what its user has just typed."""

    user: Required[str]
    agent: Required[str]
    permissions: Collection[str]
    attributes: Mapping[str, str] | None
    context: Mapping[str, str] | None
    prompt: str
    title: str | None


class Grant(TypedDict, total=False):
    """How far a grant reaches. What is left out is the most that the policy offers."""

    seconds: int
    calls: int
