"""Puts function tools of the OpenAI Agents SDK behind the gate."""

import asyncio
import copy
import json
from collections.abc import Iterable
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, Tool
from agents.tool_context import ToolContext

from ._errors import NotRun, Unavailable
from ._gate import Gate
from ._spent import spend_in_thread
from ._tool_call import ToolCall, json_in, note_of_edit

__all__ = ["gated", "resume"]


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
    for item in state.get_interruptions():
        tools = [tool for tool in item.agent.tools if isinstance(tool, FunctionTool)]
        named = [tool for tool in tools if tool.qualified_name == item.qualified_name]
        for guard in [tool.on_invoke_tool for tool in named]:
            if isinstance(guard, _Guard):
                call = guard.call(item.arguments or "", item.call_id)
                if not await asyncio.to_thread(call.waits):
                    state.approve(item)
    return state


class _Guard:
    """The SDK treats its own invokers apart, and skips `needs_approval` for some of them."""

    def __init__(self, gate: Gate, tool: FunctionTool, target: str | None) -> None:
        self.gate, self.tool, self.target = gate, tool, target

    def call(self, arguments: str, call_id: str | None) -> ToolCall:
        return ToolCall(self.gate, self.tool.qualified_name, arguments, call_id, self.target)

    async def needs_approval(
        self, _: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        call = self.call(json.dumps(arguments), call_id)
        return await asyncio.to_thread(call.waits)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        try:
            spent = await spend_in_thread(self.call(arguments, context.tool_call_id).spend)
        except Unavailable:
            # The run can be resumed under the same id, where the model would make a new call.
            raise
        except NotRun as not_run:
            return str(not_run)
        canonical = spent.decision.arguments_text or ""
        # A tool may read its arguments from either.
        context.tool_arguments = canonical
        result = await spent.run_async(
            lambda: self.tool.on_invoke_tool(context, canonical), json_in
        )
        return f"{note_of_edit(spent)}\n{result}" if spent.is_edited else result
