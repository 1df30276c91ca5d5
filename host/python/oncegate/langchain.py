"""Puts the tools of a LangChain agent or a LangGraph `ToolNode` behind the gate."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, interrupt

from ._errors import AlreadyRan, Denied, Pending, Unavailable
from ._gate import Gate
from ._spent import UNKNOWN, Spent, spend_in_thread
from ._tool_call import ToolCall, json_in, note_of_edit, pause_for

__all__ = ["Gated", "resume", "tool_node"]

Output = ToolMessage | Command[Any]
# The parallel calls of one node share its count of interrupts, which has no lock of its own.
_interrupting = threading.Lock()


class Gated(AgentMiddleware[Any, Any]):
    """For `create_agent`. List it last, so that no other middleware changes an allowed call."""

    def __init__(self, gate: Gate, *, target: str | None = None) -> None:
        super().__init__()
        self._gate, self._target = gate, target

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]
    ) -> Output:
        while True:
            try:
                spent = self._call(request).spend()
            except Pending as pending:
                _pause(pending)
            except Denied as denied:
                return _instead(request, denied)
            else:
                break
        return _noted(spent, spent.run(lambda: handler(_canonical(request, spent)), _result_of))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        while True:
            try:
                spent = await spend_in_thread(self._call(request).spend)
            except Pending as pending:
                _pause(pending)
            except Denied as denied:
                return _instead(request, denied)
            else:
                break
        output = await spent.run_async(lambda: handler(_canonical(request, spent)), _result_of)
        return _noted(spent, output)

    def _call(self, request: ToolCallRequest) -> ToolCall:
        call = request.tool_call
        return ToolCall(self._gate, call["name"], call["args"], call["id"], self._target)


def tool_node(
    gate: Gate,
    tools: Sequence[BaseTool | Callable[..., Any]],
    *,
    target: str | None = None,
    **options: Any,
) -> ToolNode:
    """LangGraph's own `ToolNode`, with these tools and `options`."""
    gated = Gated(gate, target=target)
    wrappers = {"wrap_tool_call": gated.wrap_tool_call, "awrap_tool_call": gated.awrap_tool_call}
    return ToolNode(tools, **wrappers, **options)  # type: ignore[arg-type]


def resume(interrupts: Iterable[Interrupt]) -> Command[Any]:
    """Goes on from a paused run's interrupts. It approves nothing: the gate is asked again."""
    own = [p for p in interrupts if isinstance(p.value, dict) and "oncegate" in p.value]
    return Command(resume={pause.id: True for pause in own})


def _pause(pending: Pending) -> None:
    with _interrupting:
        interrupt(pause_for(pending.decision))


def _instead(request: ToolCallRequest, denied: Denied) -> ToolMessage:
    if isinstance(denied, Unavailable):
        # The run can be resumed under the same id, where the model would make a new call.
        raise denied
    call = request.tool_call
    status = "success" if isinstance(denied, AlreadyRan) else "error"
    return ToolMessage(str(denied), name=call["name"], tool_call_id=call["id"], status=status)


def _canonical(request: ToolCallRequest, spent: Spent) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": spent.arguments})


def _result_of(output: Output) -> object:
    if not isinstance(output, ToolMessage):
        return None
    return UNKNOWN if output.status == "error" else json_in(output.content)


def _noted(spent: Spent, output: Output) -> Output:
    if spent.is_edited and isinstance(output, ToolMessage):
        note, content = note_of_edit(spent), output.content
        output.content = f"{note}\n{content}" if isinstance(content, str) else [note, *content]
    return output
