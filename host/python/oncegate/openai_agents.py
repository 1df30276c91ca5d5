"""Puts function tools of the OpenAI Agents SDK behind the gate."""

import asyncio
import copy
import json
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from agents import FunctionTool, ItemHelpers, RunContextWrapper, RunState, Tool, ToolApprovalItem
from agents.agent_tool_state import (
    drop_agent_tool_run_result,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._errors import AlreadyRan, NotRun, Unavailable
from ._gate import Gate
from ._spent import UNKNOWN, Spent, spend_in_thread
from ._tool_call import ToolCall, json_in, lasting_id, note_of_edit

__all__ = ["gated", "resume"]

#: The id of the gated call whose subagent is running.
_enclosing: ContextVar[str] = ContextVar("oncegate enclosing call", default="")


def gated(gate: Gate, tools: Iterable[FunctionTool], *, target: str | None = None) -> list[Tool]:
    """Copies of `tools` for an agent. A call that needs a person interrupts the run."""
    copies: list[Tool] = []
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            raise TypeError(f"`{tool.name}` is no function tool, so the gate cannot stop it")
        if tool.needs_approval is not False:
            raise TypeError(f"`{tool.name}` has `needs_approval`; say that in the policy instead")
        own, guard = copy.copy(tool), _Guard(gate, tool, target)
        own.on_invoke_tool, own.needs_approval = guard, guard.needs_approval
        copies.append(own)
    return copies


async def resume(state: RunState[Any]) -> RunState[Any]:
    """Releases each call that has its answer, whether yes or no: the gate is asked again.

    A call that still waits interrupts the run once more.
    """
    for item, call in list(_paused_calls(state, _enclosing.get())):
        if not await asyncio.to_thread(call.waits):
            state.approve(item)
    return state


def _paused_calls(
    state: RunState[Any], enclosing: str
) -> Iterator[tuple[ToolApprovalItem, ToolCall]]:
    """The SDK has no public way to the input and the subagents of a saved run."""
    history = ItemHelpers.input_to_new_input_list(state._original_input)
    response = state._last_processed_response
    for run in response.functions if response else []:
        guard, asked = run.function_tool.on_invoke_tool, run.tool_call
        call = None
        if isinstance(guard, _Guard):
            call = guard.call(asked.arguments, asked.call_id, history, enclosing)
        nested = peek_agent_tool_run_result(asked, scope_id=state._agent_tool_state_scope_id)
        if nested is not None and nested.interruptions:
            yield from _paused_calls(nested.to_state(), call.call_id if call else enclosing)
        elif call is not None:
            for item in state.get_interruptions():
                if (item.call_id, item.qualified_name) == (asked.call_id, call.tool):
                    yield item, call


class _Guard:
    """The SDK treats its own invokers apart, and skips `needs_approval` for some of them."""

    def __init__(self, gate: Gate, tool: FunctionTool, target: str | None) -> None:
        self.gate, self.tool, self.target = gate, tool, target
        # The SDK would turn an exception into text, which looks like a result.
        self.raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    def call(self, arguments: str, call_id: str, history: list[Any], enclosing: str) -> ToolCall:
        call_id = lasting_id(call_id, lambda: (enclosing, _turn_of(call_id, history)))
        name, schema = self.tool.qualified_name, self.tool.params_json_schema
        return ToolCall(self.gate, name, arguments, schema, call_id, self.target)

    async def needs_approval(
        self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        call = self.call(json.dumps(arguments), call_id, context.turn_input, _enclosing.get())
        return await asyncio.to_thread(call.waits)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        call = self.call(arguments, context.tool_call_id, context.turn_input, _enclosing.get())
        try:
            spent = await spend_in_thread(call.spend)
        except Unavailable:
            # The run can be resumed under the same id, where the model would make a new call.
            raise
        except NotRun as not_run:
            is_open = isinstance(not_run, AlreadyRan) and not_run.decision.outcome is None
            if not (is_open and _has_paused_subagent(context)):
                _forget_subagent(context)
                return str(not_run)
            # The SDK takes the subagent up where it paused, so nothing runs a second time.
            spent = Spent(self.gate, call.caller(), not_run.decision)
        # A tool may read its arguments from either.
        context.tool_arguments = spent.decision.arguments_text or arguments
        mark = _enclosing.set(call.call_id if self.tool._is_agent_tool else _enclosing.get())
        try:
            result = await spent.run_async(
                lambda: self.raising.on_invoke_tool(context, context.tool_arguments),
                lambda result: UNKNOWN if _has_paused_subagent(context) else json_in(result),
            )
        except Exception as error:
            result = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self.tool, context=context, error=error
            )
            if result is None:
                raise
        finally:
            _enclosing.reset(mark)
        return f"{note_of_edit(spent)}\n{result}" if spent.is_edited else result


def _has_paused_subagent(context: ToolContext[Any]) -> bool:
    scope = get_agent_tool_state_scope(context)
    nested = context.tool_call and peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return bool(nested and nested.interruptions)


def _forget_subagent(context: ToolContext[Any]) -> None:
    """Otherwise the run would go on waiting for it."""
    if context.tool_call:
        drop_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))


def _turn_of(call_id: str, history: list[Any]) -> object:
    """What the user has said, and how many answers this id has had before the run."""
    items = [dict(item) for item in history]
    said = [item.get("content") for item in items if item.get("role") == "user"]
    answers = [item for item in items if item.get("type") == "function_call_output"]
    return json.dumps(said, sort_keys=True), sum(a["call_id"] == call_id for a in answers)
