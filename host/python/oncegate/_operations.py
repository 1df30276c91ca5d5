"""The gate's operations."""

import contextlib
import json
import time
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal, Unpack

from ._calling import in_conversation
from ._encoding import arguments_text, name_list, prompt_text, result_text
from ._native import Connection, Decision
from ._types import Arguments, Call, Conversation, Grant, Task
from ._waiting import Wait


class Operations:
    """All that a gate can be asked."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        #: For each guarded call whose decision was lost on the way, the attempt that may have won.
        self._undecided: dict[str, str] = {}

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
        return self._connection.redeem((tool, arguments_text(args), target), token, agent, attempt)

    def collect(self, intent_id: str, *, wait: float = 0) -> Decision:
        """Gives an intent's state and, once approved, its token, after up to `wait` seconds."""
        waiting = Wait(wait)
        while pause := waiting.pause_after(decision := self._connection.collect(intent_id)):
            time.sleep(pause)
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
            "with": None if edit is None else arguments_text(edit),
            "overruns": name_list(overruns),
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
        body = {"ids": name_list(ids)}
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
        body = {"ids": name_list(ids), "reason": reason}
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
        return self._connection.settle(intent_id, outcome, result_text(result))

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
        rest = {"permissions": name_list(permissions), "title": title, "ttl": ttl}
        begun = self._send("begin_task", "", prompt=prompt_text(prompt), **caller, **rest)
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
        return dict(self._send("say", str(task), prompt=prompt_text(prompt)))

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

    def _converse(
        self, name: str, given: Conversation
    ) -> tuple[str, contextlib.AbstractContextManager[None]]:
        caller: dict[str, Any] = dict(given)
        said = {"prompt": prompt_text(caller.pop("prompt", "")), "title": caller.pop("title", None)}
        call: Call = {"task": f"session:{name}", **caller}  # type: ignore[typeddict-item]
        whose = {"user": given["user"], "agent": given["agent"], "session": name}
        task_id = self._send("begin_task", "", **said, **whose)["task_id"]
        return task_id, in_conversation(task_id, call)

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
        held = name_list(permissions) if permissions else None
        task_id = None if task is None else str(task)
        caller = (user, agent, held, dict(attributes) if attributes else None, task_id)
        extras = (ttl, attempt, call_id, dict(context) if context else None)
        return self._connection.submit(
            operation, (tool, arguments_text(args), target), caller, extras
        )

    def _answer(
        self,
        operation: str,
        id: str,
        approver: str | None,
        groups: Collection[str],
        body: Mapping[str, object],
    ) -> str:
        person = {} if approver is None else {"as": {"name": approver, "groups": name_list(groups)}}
        return self._connection.send(operation, id, json.dumps({**body, **person}))

    def _all(self, operation: str, **query: str) -> list[dict[str, Any]]:
        pages = [self._send(operation, "", **query)]
        while after := pages[-1].get("next"):
            pages.append(self._send(operation, "", after=after, **query))
        return [item for page in pages for item in page["items"]]

    def _send(self, operation: str, id: str = "", **members: object) -> Any:
        answer = self._connection.send(operation, id, json.dumps(members))
        return json.loads(answer, parse_float=Decimal)
