"""The same small agent in each Python framework, with a model that numbers its calls from zero.

A user's message is a JSON list of calls. The model makes them, and then says what it was told.
A paused run is kept only as text, or in LangGraph's own store, and can be resumed many times.
"""

import asyncio
import json

import agents
import pydantic_ai
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from oncegate import langchain, openai_agents
from oncegate import pydantic_ai as gated_pydantic
from pydantic import TypeAdapter
from pydantic_ai.models.function import FunctionModel


def numbered(message):
    return [(f"call_{n}", *call) for n, call in enumerate(json.loads(message))]


class ChatModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        start = max(n for n, message in enumerate(messages) if isinstance(message, HumanMessage))
        told = [message.content for message in messages[start + 2 :]]
        calls = [{"id": i, "name": n, "args": a} for i, n, a in numbered(messages[start].content)]
        answer = AIMessage(" | ".join(told)) if told else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=answer)])


class LangChain:
    def __init__(self, gate, tools):
        self.gate = gate
        subagent = self.build(tools, None)

        def delegate(request: str) -> str:
            """Hand a request to a subagent."""
            return subagent.invoke({"messages": [("user", request)]})["messages"][-1].content

        self.graph = self.build([*tools, delegate], InMemorySaver())
        self.thread = {"configurable": {"thread_id": "1"}}

    def build(self, tools, saver):
        middleware = [langchain.Gated(self.gate)]
        return create_agent(ChatModel(), tools, middleware=middleware, checkpointer=saver)

    def invoke(self, input):
        return self.graph.invoke(input, self.thread)

    def answer(self, state):
        return None if "__interrupt__" in state else state["messages"][-1].content

    def say(self, message):
        return self.answer(self.invoke({"messages": [("user", message)]}))

    def resume(self):
        interrupts = self.graph.get_state(self.thread).interrupts
        json.dumps([pause.value for pause in interrupts])
        return self.answer(self.invoke(langchain.resume(interrupts)))


class LangGraph(LangChain):
    def __init__(self, gate, tools, **options):
        self.options = options
        super().__init__(gate, tools)

    def build(self, tools, saver):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [ChatModel().invoke(state["messages"])]})
        graph.add_node("tools", langchain.tool_node(self.gate, tools, **self.options))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(saver)


class AsyncLangGraph(LangGraph):
    def invoke(self, input):
        return asyncio.run(self.graph.ainvoke(input, self.thread))


class ResponsesModel(agents.Model):
    async def get_response(self, system_instructions, input, *_, **__):
        start = max(n for n, item in enumerate(input) if item.get("role") == "user")
        told = sorted((i["call_id"], i["output"]) for i in input[start:] if "output" in i)
        calls = [function_call(n, a, call_id=i) for i, n, a in numbered(input[start]["content"])]
        output = [assistant_message(" | ".join(text for _, text in told))] if told else calls
        return agents.ModelResponse(output, agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


class OpenAi:
    def __init__(self, gate, tools):
        agents.set_tracing_disabled(True)
        tools = [agents.function_tool(tool) for tool in tools]
        model = ResponsesModel()
        subagent = agents.Agent("subagent", model=model, tools=openai_agents.gated(gate, tools))
        tools.append(subagent.as_tool("delegate", "Hand a request to a subagent."))
        self.agent = agents.Agent("agent", model=model, tools=openai_agents.gated(gate, tools))
        self.session = agents.SQLiteSession("1")

    async def run(self, input):
        run = await agents.Runner.run(self.agent, input, session=self.session)
        if run.interruptions:
            self.saved = run.to_state().to_string()
        return run.final_output

    def say(self, message):
        return asyncio.run(self.run(message.replace('"request"', '"input"')))

    def resume(self):
        async def run():
            state = await agents.RunState.from_string(self.agent, self.saved)
            return await self.run(await openai_agents.resume(state))

        return asyncio.run(run())


class PydanticAi:
    saving = TypeAdapter(tuple[list[pydantic_ai.ModelMessage], pydantic_ai.DeferredToolRequests])

    def __init__(self, gate, tools):
        model, capabilities = FunctionModel(self.respond), [gated_pydantic.Gated(gate)]
        subagent = pydantic_ai.Agent(model, tools=tools, capabilities=capabilities)

        async def delegate(request: str) -> str:
            return (await subagent.run(request)).output

        self.agent = pydantic_ai.Agent(
            model,
            tools=[*tools, delegate],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=capabilities,
        )
        self.history = []

    @staticmethod
    def respond(messages, _):
        parts = [part for message in messages for part in message.parts]
        start = max(n for n, part in enumerate(parts) if part.part_kind == "user-prompt")
        told = [part for part in parts[start:] if part.part_kind == "tool-return"]
        text = " | ".join(text for _, text in sorted((p.tool_call_id, p.content) for p in told))
        calls = [pydantic_ai.ToolCallPart(n, a, i) for i, n, a in numbered(parts[start].content)]
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)] if told else calls)

    def answer(self, run):
        self.history = run.all_messages()
        if isinstance(run.output, str):
            return run.output
        self.saved = self.saving.dump_json((self.history, run.output))

    def say(self, message):
        return self.answer(asyncio.run(self.agent.run(message, message_history=self.history)))

    def resume(self):
        history, requests = self.saving.validate_json(self.saved)
        results = gated_pydantic.resume(requests)
        run = self.agent.run(message_history=history, deferred_tool_results=results)
        return self.answer(asyncio.run(run))
