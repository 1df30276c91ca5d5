"""The gate's operations, sync and async."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from decimal import Decimal
from os import PathLike
from typing import (
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Required,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from ._calling import calling
from ._guard import guarded
from ._native import Connection, Decision

P = ParamSpec("P")
R = TypeVar("R")
Tool = TypeVar("Tool", bound=Callable[..., Any])
Path = str | PathLike[str]
Arguments = Mapping[str, Any] | str | None
POLL_SECONDS = 0.2
# A gate reads no more of a prompt than this, and says so if there is more.
PROMPT_CHARACTERS = (1 << 20) + 1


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


class Gate:
    """A gate in this process or behind a URL. It is safe to share between threads.

    Arguments are a mapping, or JSON text as the model wrote it. A call always gets a `Decision`,
    even if the gate cannot be reached. Any other failure raises `GateError`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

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
    def aio(self) -> "AsyncGate":
        """The same operations, to await."""
        return AsyncGate(self)

    def check(self, tool: str, args: Arguments = None, **call: Unpack[Call]) -> Decision:
        """Says what `propose` would say, and writes nothing. An allow here permits nothing."""
        return self._submit("check", tool, args, **call)

    def propose(self, tool: str, args: Arguments = None, **call: Unpack[Call]) -> Decision:
        """Records an intent: a token if it needs no person, else pending."""
        return self._submit("propose", tool, args, **call)

    def issue(self, tool: str, args: Arguments = None, **call: Unpack[Call]) -> Decision:
        """Records a call that its user has just confirmed, and gives its token."""
        return self._submit("issue", tool, args, **call)

    def authorize(self, tool: str, args: Arguments = None, **call: Unpack[Call]) -> Decision:
        """Proposes and spends a call at once. On an allow, run the decision's `arguments`."""
        return self._submit("authorize", tool, args, **call)

    def redeem(
        self,
        tool: str,
        args: Arguments = None,
        *,
        token: str,
        agent: str,
        target: str | None = None,
        attempt: str | None = None,
    ) -> Decision:
        """Spends a token on this call. On an allow, run the decision's `arguments`."""
        return self._connection.redeem((tool, _text(args), target), token, agent, attempt)

    def collect(self, intent_id: str, *, wait: float = 0) -> Decision:
        """Gives an intent's state and, once approved, its token, after up to `wait` seconds."""
        end = time.monotonic() + wait
        while _waits(decision := self._connection.collect(intent_id), end):
            time.sleep(POLL_SECONDS)
        return decision

    def approve(
        self,
        intent_id: str,
        *,
        approver: str | None = None,
        groups: Collection[str] = (),
        grant: bool | Grant = False,
        edit: Arguments = None,
        overruns: Collection[str] = (),
    ) -> Decision:
        """Adds one person's approval. Name them, unless the key is their own.

        `grant` approves later calls like it too. `edit` rejects the request and approves the call
        with all of these arguments instead. `overruns` are the budgets that the person has seen
        it overrun.
        """
        body = {
            "grant": None if grant is False else {} if grant is True else grant,
            "with": None if edit is None else _text(edit),
            "overruns": _names(overruns),
        }
        given = {name: value for name, value in body.items() if value not in (None, [])}
        return Decision(self._answer("approve", intent_id, approver, groups, given))

    def reject(
        self,
        intent_id: str,
        reason: str = "",
        *,
        approver: str | None = None,
        groups: Collection[str] = (),
    ) -> Decision:
        """Ends a request. The agent is told `reason`."""
        return Decision(self._answer("reject", intent_id, approver, groups, {"reason": reason}))

    def approve_all(
        self, ids: Collection[str], *, approver: str | None = None, groups: Collection[str] = ()
    ) -> list[dict[str, Any]]:
        """Approves several requests. Each item has an `intent_id`, and a `decision` or `error`."""
        body = {"ids": _names(ids)}
        return list(json.loads(self._answer("approve_all", "", approver, groups, body)))

    def reject_all(
        self,
        ids: Collection[str],
        reason: str = "",
        *,
        approver: str | None = None,
        groups: Collection[str] = (),
    ) -> list[dict[str, Any]]:
        """Ends several requests, and answers as `approve_all` does."""
        body = {"ids": _names(ids), "reason": reason}
        return list(json.loads(self._answer("reject_all", "", approver, groups, body)))

    def intent(self, intent_id: str) -> dict[str, Any]:
        """One intent, as the HTTP API shows it."""
        return dict(self._send("intent", intent_id))

    def withdraw(self, intent_id: str) -> None:
        """Takes back an open intent that this caller asked for."""
        self._send("withdraw", intent_id)

    def grants(self) -> list[dict[str, Any]]:
        """The live grants, oldest first."""
        return self._all("grants")

    def revoke_grant(self, grant_id: str) -> None:
        """Ends a grant."""
        self._send("revoke_grant", grant_id)

    def settle(
        self, intent_id: str, outcome: Literal["done", "failed"], *, result: object = None
    ) -> str | None:
        """Records what came of a call. Only `failed` returns its charge.

        `result` is what the tool returned, which may vouch for values in the call's task. If it
        vouches for less than it might, the call is settled all the same, and this returns why.
        """
        return self._connection.settle(intent_id, outcome, _result_text(result))

    def begin_task(
        self,
        *,
        user: str,
        agent: str,
        permissions: Collection[str] = (),
        attributes: Mapping[str, str] | None = None,
        prompt: str = "",
        title: str | None = None,
        ttl: int | None = None,
    ) -> Task:
        """Begins a conversation. `prompt` is what the user typed, and nothing else."""
        caller = {"user": user, "agent": agent, "attributes": dict(attributes or {})}
        rest = {"permissions": _names(permissions), "title": title, "ttl": ttl}
        begun = self._send("begin_task", "", prompt=_prompt(prompt), **caller, **rest)
        return Task(begun["task_id"], begun["key"], begun["expires_at"], begun.get("warning"))

    @contextlib.contextmanager
    def conversation(self, name: str, **conversation: Unpack[Conversation]) -> Iterator[str]:
        """Puts the calls in a `with` block in the task of this name, and gives that task's id.

        The task begins at the name's first use and lives until `end_task`, so a run that resumes
        in another process finds it again. `prompt` is what the user has just typed, if anything.
        """
        task_id, caller = self._converse(name, conversation)
        with caller:
            yield task_id

    def say(self, task: Task | str, prompt: str) -> dict[str, Any]:
        """Tells a task a later message of its user's, and gives the task as `task` does."""
        return dict(self._send("say", str(task), prompt=_prompt(prompt)))

    def end_task(self, task: Task | str) -> None:
        """Ends a task, which voids its open intents and its key."""
        self._send("end_task", str(task))

    def task(self, task: Task | str) -> dict[str, Any]:
        """One task, as the HTTP API shows it."""
        return dict(self._send("task", str(task)))

    def tasks(self) -> list[dict[str, Any]]:
        """The live tasks, oldest first."""
        return self._all("tasks")

    def revoke(
        self, intent_id: str | None = None, *, user: str | None = None, agent: str | None = None
    ) -> list[str]:
        """Voids one intent, or all that are open for a user or an agent, and returns their ids."""
        if [intent_id, user, agent].count(None) != 2:
            raise TypeError("give one of `intent_id`, `user` and `agent`")
        if intent_id is not None:
            return list(self._send("revoke", intent_id)["revoked"])
        return list(self._send("revoke_all", user=user, agent=agent)["revoked"])

    def freeze(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tool: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Refuses all but reads, for everyone or in one scope, and voids their open intents."""
        self._send("freeze", agent=agent, user=user, tool=tool, reason=reason)

    def thaw(
        self, *, agent: str | None = None, user: str | None = None, tool: str | None = None
    ) -> None:
        """Lifts the freeze of this very scope."""
        self._send("thaw", agent=agent, user=user, tool=tool)

    def pending(self) -> list[dict[str, Any]]:
        """The requests that wait for a person, oldest first, as the HTTP API shows them."""
        return self._all("intents", state="pending")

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
            return guarded(self, function, tool or function.__name__, _names(ignore), target)

        return wrap if function is None else wrap(function)

    def _converse(
        self, name: str, given: Conversation
    ) -> tuple[str, contextlib.AbstractContextManager[None]]:
        caller: dict[str, Any] = dict(given)
        said = {"prompt": _prompt(caller.pop("prompt", "")), "title": caller.pop("title", None)}
        block = calling(task=f"session:{name}", **caller)
        whose = {"user": given["user"], "agent": given["agent"], "session": name}
        return self._send("begin_task", "", **said, **whose)["task_id"], block

    def _submit(
        self,
        operation: str,
        tool: str,
        args: Arguments,
        *,
        user: str | None = None,
        agent: str | None = None,
        permissions: Collection[str] | None = None,
        attributes: Mapping[str, str] | None = None,
        target: str | None = None,
        task: Task | str | None = None,
        ttl: int | None = None,
        attempt: str | None = None,
        call_id: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> Decision:
        held = _names(permissions) if permissions else None
        task_id = None if task is None else str(task)
        caller = (user, agent, held, dict(attributes) if attributes else None, task_id)
        extras = (ttl, attempt, call_id, dict(context) if context else None)
        return self._connection.submit(operation, (tool, _text(args), target), caller, extras)

    def _answer(
        self,
        operation: str,
        id: str,
        approver: str | None,
        groups: Collection[str],
        body: Mapping[str, object],
    ) -> str:
        person = {} if approver is None else {"as": {"name": approver, "groups": _names(groups)}}
        return self._connection.send(operation, id, json.dumps({**body, **person}))

    def _all(self, operation: str, **query: str) -> list[dict[str, Any]]:
        pages = [self._send(operation, "", **query)]
        while after := pages[-1].get("next"):
            pages.append(self._send(operation, "", after=after, **query))
        return [item for page in pages for item in page["items"]]

    def _send(self, operation: str, id: str = "", **members: object) -> Any:
        answer = self._connection.send(operation, id, json.dumps(members))
        return json.loads(answer, parse_float=Decimal)


def _text(args: Arguments) -> str:
    if isinstance(args, str):
        return args
    return to_json({name: _revealed(value) for name, value in (args or {}).items()}).decode()


def _prompt(text: str) -> str:
    """Half of a surrogate pair cannot be sent, and must not split a word."""
    return text[:PROMPT_CHARACTERS].encode(errors="surrogatepass").decode(errors="replace")


def _result_text(result: object) -> str | None:
    if result is None:
        return None
    try:
        # Writing an iterator out would use it up before its caller gets it.
        if isinstance(result, Iterator):
            return ""
        return to_json(result).decode()
    except Exception:
        # Text that is no JSON, for which the gate gives its own reason.
        return ""


def _revealed(value: Any) -> Any:
    """Pydantic would write a secret as asterisks, and those would be approved and run."""
    if isinstance(value, (str, int, float)):
        return value
    if hasattr(value, "get_secret_value"):
        return _revealed(value.get_secret_value())
    if isinstance(value, Mapping):
        return {name: _revealed(member) for name, member in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_revealed(item) for item in value]
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _revealed(TypeAdapter(Any).dump_python(value, by_alias=True))
    return value


def _names(names: Collection[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of strings, such as [{names!r}]")
    return list(names)


def _waits(decision: Decision, end: float) -> bool:
    """A wait goes on while the gate restarts."""
    is_open = decision.decision == "pending" or decision.code == "UNAVAILABLE"
    return is_open and time.monotonic() < end


def _in_thread(
    method: Callable[Concatenate[Gate, P], R],
) -> Callable[Concatenate["AsyncGate", P], Coroutine[Any, Any, R]]:
    async def run(self: "AsyncGate", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self._gate, *args, **kwargs)

    run.__name__, run.__doc__ = method.__name__, method.__doc__
    return run


class AsyncGate:
    """A `Gate` for asyncio. Cancelling an operation may not stop it; give a spend an `attempt`."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    check = _in_thread(Gate.check)
    propose = _in_thread(Gate.propose)
    issue = _in_thread(Gate.issue)
    authorize = _in_thread(Gate.authorize)
    redeem = _in_thread(Gate.redeem)
    approve = _in_thread(Gate.approve)
    reject = _in_thread(Gate.reject)
    approve_all = _in_thread(Gate.approve_all)
    reject_all = _in_thread(Gate.reject_all)
    intent = _in_thread(Gate.intent)
    withdraw = _in_thread(Gate.withdraw)
    grants = _in_thread(Gate.grants)
    revoke_grant = _in_thread(Gate.revoke_grant)
    settle = _in_thread(Gate.settle)
    begin_task = _in_thread(Gate.begin_task)
    say = _in_thread(Gate.say)
    end_task = _in_thread(Gate.end_task)
    task = _in_thread(Gate.task)
    tasks = _in_thread(Gate.tasks)
    revoke = _in_thread(Gate.revoke)
    freeze = _in_thread(Gate.freeze)
    thaw = _in_thread(Gate.thaw)
    pending = _in_thread(Gate.pending)

    @contextlib.asynccontextmanager
    async def conversation(
        self, name: str, **conversation: Unpack[Conversation]
    ) -> AsyncIterator[str]:
        """`Gate.conversation`, for `async with`."""
        task_id, caller = await asyncio.to_thread(self._gate._converse, name, conversation)
        with caller:
            yield task_id

    async def collect(self, intent_id: str, *, wait: float = 0) -> Decision:
        """`Gate.collect`, whose wait holds no thread and can be cancelled."""
        end = time.monotonic() + wait
        while _waits(decision := await asyncio.to_thread(self._gate.collect, intent_id), end):
            await asyncio.sleep(POLL_SECONDS)
        return decision
