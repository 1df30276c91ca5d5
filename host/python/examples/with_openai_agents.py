"""A run of the OpenAI Agents SDK that pauses for a person."""

import asyncio

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from oncegate.openai_agents import gated, resume
from shop import CALLS, KIM, MESSAGE, SAVED, open_gate, refund

set_tracing_disabled(True)
gate = open_gate()
calls = [function_call("refund", args, call_id=id) for id, args in CALLS.items()]
model = ScriptedModel([[assistant_message("Done.")]] if SAVED.exists() else [calls])
agent = Agent[None]("support", model=model, tools=gated(gate, [function_tool(refund)]))


async def main() -> None:
    if not SAVED.exists():
        SAVED.write_text((await Runner.run(agent, MESSAGE)).to_state().to_string())
        return
    run = await Runner.run(
        agent, await resume(await RunState.from_string(agent, SAVED.read_text()))
    )
    for item in map(dict, [] if run.interruptions else run.to_input_list()):
        if item.get("type") == "function_call_output":
            print("told", item["call_id"], repr(item["output"]))


with gate.conversation("thread-1", prompt="" if SAVED.exists() else MESSAGE, **KIM):
    asyncio.run(main())
