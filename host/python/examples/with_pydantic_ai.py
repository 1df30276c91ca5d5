"""A Pydantic AI run that pauses for a person."""

from oncegate.pydantic_ai import Gated, resume
from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from shop import CALLS, KIM, MESSAGE, SAVED, open_gate, refund

gate = open_gate()
saved = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    told = [part for m in messages for part in m.parts if isinstance(part, ToolReturnPart)]
    for part in told:
        print("told", part.tool_call_id, repr(part.content))
    calls = [ToolCallPart("refund", args, id) for id, args in CALLS.items()]
    return ModelResponse([TextPart("Done.")] if told else calls)


agent = Agent(
    FunctionModel(scripted),
    tools=[refund],
    output_type=[str, DeferredToolRequests],
    capabilities=[Gated(gate)],
)
with gate.conversation("thread-1", prompt="" if SAVED.exists() else MESSAGE, **KIM):
    if SAVED.exists():
        history, requests = saved.validate_json(SAVED.read_bytes())
        agent.run_sync(message_history=history, deferred_tool_results=resume(requests))
    elif isinstance((run := agent.run_sync(MESSAGE)).output, DeferredToolRequests):
        SAVED.write_bytes(saved.dump_json((run.all_messages(), run.output)))
