"""A LangGraph run that pauses for a person. With the argument `agent`, LangChain's agent."""

import sys
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from oncegate.langchain import Gated, resume, tool_node
from shop import CALLS, KIM, MESSAGE, SAVED, open_gate, refund

gate = open_gate()


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        told = [message for message in messages if isinstance(message, ToolMessage)]
        for message in told:
            print("told", message.tool_call_id, repr(message.content))
        calls = [{"name": "refund", "args": args, "id": id} for id, args in CALLS.items()]
        answer = AIMessage("Done.") if told else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=answer)])


def build(saver: SqliteSaver) -> Any:
    model = ScriptedModel()
    if sys.argv[1:] == ["agent"]:
        return create_agent(model, [refund], middleware=[Gated(gate)], checkpointer=saver)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tool_node(gate, [refund]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(saver)


with (
    SqliteSaver.from_conn_string("run.sqlite") as saver,
    gate.conversation("thread-1", prompt="" if SAVED.exists() else MESSAGE, **KIM),
):
    agent, thread = build(saver), RunnableConfig(configurable={"thread_id": "thread-1"})
    if SAVED.exists():
        agent.invoke(resume(agent.get_state(thread).interrupts), thread)
    else:
        agent.invoke({"messages": [("user", MESSAGE)]}, thread)
        SAVED.touch()
