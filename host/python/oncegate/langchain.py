"""Puts the tools of a LangChain agent or a LangGraph `ToolNode` behind the gate."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, interrupt

from ._defaults import Schema
from ._errors import AlreadyRan, Denied, NothingHappened, Pending, Unavailable
from ._gate import Gate
from ._spent import UNKNOWN, Spent, spend_in_thread
from ._tool_call import ToolCall, is_own_pause, json_in, lasting_id, note_of_edit, pause_for

__all__ = ["Gated", "resume", "tool_node"]

Output = ToolMessage | Command[Any]
# The parallel calls of one node share its count of interrupts, which has no lock of its own.
_interrupting = threading.Lock()


@dataclass
class _Step:
    """The calls that one run of a `ToolNode` makes."""

    outputs: dict[str, Any] = field(default_factory=dict)
    pauses: dict[str, int] = field(default_factory=dict)
    running: list[asyncio.Future[None]] = field(default_factory=list)


_step: ContextVar[_Step] = ContextVar("oncegate step")


class Gated(AgentMiddleware[Any, Any]):
    """For `create_agent`. List it last, so that no other middleware changes an allowed call."""

    def __init__(self, gate: Gate, *, target: str | None = None) -> None:
        super().__init__()
        self._gate, self._target = gate, target

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Output]
    ) -> Output:
        call = self._call(request)
        try:
            spent = _spend(call)
        except Denied as denied:
            return _instead(request, call, denied)
        allowed = _allowed(request, spent)
        with _counting_pauses(call):
            output = spent.run(lambda: handler(allowed), partial(_result_of, allowed))
        return _kept(call, _noted(spent, output))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Output]]
    ) -> Output:
        call = self._call(request)
        with _awaited_by_step():
            try:
                spent = await spend_in_thread(lambda: _spend(call))
            except Denied as denied:
                return _instead(request, call, denied)
            allowed = _allowed(request, spent)
            result_of = partial(_result_of, allowed)
            with _counting_pauses(call):
                output = await spent.run_async(lambda: handler(allowed), result_of)
            return _kept(call, _noted(spent, output))

    def _call(self, request: ToolCallRequest) -> ToolCall:
        name, arguments = request.tool_call["name"], request.tool_call["args"]
        call_id = lasting_id(request.tool_call["id"], lambda: _turn_of(request))
        pauses = _carried(request, "pauses").get(call_id, 0)
        schema = _schema_of(request.tool)
        return ToolCall(self._gate, name, arguments, schema, call_id, self._target, pauses)


class _Watched:
    """Stands in for a tool in one call, since a `ToolNode` may make a message of its exception."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        self.raised: NothingHappened | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, *arguments: Any, **options: Any) -> Any:
        with self._watching():
            return self._tool.invoke(*arguments, **options)

    async def ainvoke(self, *arguments: Any, **options: Any) -> Any:
        with self._watching():
            return await self._tool.ainvoke(*arguments, **options)

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except NothingHappened as error:
            self.raised = error
            raise


class _ToolNode(ToolNode):
    """A node runs again from its start, so its pause carries its finished calls' outputs."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _carrying_outputs():
            return super().invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _carrying_outputs() as step:
            try:
                return await super().ainvoke(input, config, **kwargs)
            except GraphInterrupt:
                await asyncio.gather(*step.running)
                raise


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
    return _ToolNode(tools, **wrappers, **options)  # type: ignore[arg-type]


def resume(interrupts: Iterable[Interrupt]) -> Command[Any]:
    """Goes on from a paused run's interrupts. It approves nothing: the gate is asked again."""
    return Command(
        resume={pause.id: pause.value for pause in interrupts if is_own_pause(pause.value)}
    )


def _spend(call: ToolCall) -> Spent:
    """On a resumed run a pause returns, and the gate is asked again."""
    while True:
        try:
            return call.spend()
        except Pending as pending:
            _pause(pending, call)


def _pause(pending: Pending, call: ToolCall) -> None:
    pause = pause_for(pending.decision)
    if call.pauses:
        pause["pauses"] = {call.call_id: call.pauses}
        _step.get(_Step()).pauses[call.call_id] = call.pauses
    with _interrupting:
        interrupt(pause)


def _carry(paused: GraphInterrupt, kind: str, by_call: dict[str, Any]) -> None:
    """What a pause holds is saved with the run, and `resume` hands it back."""
    for pause in paused.args[0]:
        if is_own_pause(pause.value) and by_call:
            pause.value.setdefault(kind, {}).update(by_call)


def _carried(request: ToolCallRequest, kind: str) -> dict[str, Any]:
    answers = request.runtime.config.get("configurable", {}).get("__pregel_resume_map") or {}
    own = [answer.get(kind, {}) for answer in answers.values() if is_own_pause(answer)]
    return {call_id: value for by_call in own for call_id, value in by_call.items()}


@contextlib.contextmanager
def _counting_pauses(call: ToolCall) -> Iterator[None]:
    try:
        yield
    except GraphInterrupt as paused:
        _carry(paused, "pauses", {call.call_id: call.pauses + 1})
        _step.get(_Step()).pauses[call.call_id] = call.pauses + 1
        raise


@contextlib.contextmanager
def _carrying_outputs() -> Iterator[_Step]:
    mark = _step.set(step := _Step())
    try:
        yield step
    except GraphInterrupt as paused:
        _carry(paused, "outputs", step.outputs)
        _carry(paused, "pauses", step.pauses)
        raise
    finally:
        _step.reset(mark)


@contextlib.contextmanager
def _awaited_by_step() -> Iterator[None]:
    ended = asyncio.get_running_loop().create_future()
    _step.get(_Step()).running.append(ended)
    try:
        yield
    finally:
        if not ended.done():
            ended.set_result(None)


def _kept(call: ToolCall, output: Output) -> Output:
    plain = output.model_dump() if isinstance(output, ToolMessage) else output
    _step.get(_Step()).outputs[call.call_id] = plain
    return output


def _turn_of(request: ToolCallRequest) -> object:
    """The id of the message that makes the call, or else the graph's own name for this step."""
    state = request.state
    members = state if isinstance(state, dict) else getattr(state, "__dict__", {"": state})
    for messages in (member for member in members.values() if isinstance(member, list)):
        for message in reversed(messages):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            if any(call["id"] == request.tool_call["id"] for call in calls):
                return message.id or len(messages)
    return request.runtime.config.get("configurable", {}).get("checkpoint_ns")


def _schema_of(tool: BaseTool | None) -> Schema:
    schema: Any = {} if tool is None else tool.tool_call_schema
    if isinstance(schema, dict):
        return schema
    return dict(
        schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.schema()
    )


def _instead(request: ToolCallRequest, call: ToolCall, denied: Denied) -> Output:
    if isinstance(denied, Unavailable):
        # The run can be resumed under the same id, where the model would make a new call.
        raise denied
    output = _carried(request, "outputs").get(call.call_id)
    if isinstance(denied, AlreadyRan) and output is not None:
        return _kept(call, ToolMessage(**output) if isinstance(output, dict) else output)
    status = "success" if isinstance(denied, AlreadyRan) else "error"
    call_id = request.tool_call["id"]
    return ToolMessage(str(denied), name=call.tool, tool_call_id=call_id, status=status)


def _allowed(request: ToolCallRequest, spent: Spent) -> ToolCallRequest:
    tool: Any = None if request.tool is None else _Watched(request.tool)
    return request.override(tool_call={**request.tool_call, "args": spent.arguments}, tool=tool)


def _result_of(allowed: ToolCallRequest, output: Output) -> object:
    tool: object = allowed.tool
    if isinstance(tool, _Watched) and tool.raised is not None:
        return tool.raised
    if not isinstance(output, ToolMessage):
        return None
    return UNKNOWN if output.status == "error" else json_in(output.content)


def _noted(spent: Spent, output: Output) -> Output:
    if spent.is_edited and isinstance(output, ToolMessage):
        note, content = note_of_edit(spent), output.content
        output.content = f"{note}\n{content}" if isinstance(content, str) else [note, *content]
    return output
