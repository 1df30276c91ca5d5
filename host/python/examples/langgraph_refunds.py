"""A LangGraph agent whose run pauses at a call that needs a person, and resumes after approval.

Run it where `oncegate init` has made a gate. A scripted model stands in for a real one.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import oncegate
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send, interrupt

gate = oncegate.Gate.open(".oncegate")


@tool
@gate.guard
def create_refund(order_id: str, amount: Decimal, currency: str) -> str:
    """Refund a part of an order."""
    return f"refunded {amount} {currency} on order {order_id}"


def run_call(state: ToolCall) -> dict[str, list[ToolMessage]]:
    """A resumed node runs again from its start, so each call has a node run of its own."""
    while True:
        try:
            return {"messages": [create_refund.invoke(state)]}
        except oncegate.Pending as pending:
            # Resuming approves nothing: the call goes to the gate again.
            interrupt(pending.decision.intent_id)
        except oncegate.Denied as denied:
            refusal = ToolMessage(str(denied), tool_call_id=state["id"], status="error")
            return {"messages": [refusal]}


def build(model: BaseChatModel) -> CompiledStateGraph[MessagesState]:
    def next_nodes(state: MessagesState) -> list[Send]:
        last = state["messages"][-1]
        return [Send("call", call) for call in getattr(last, "tool_calls", [])]

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("call", run_call, input_schema=ToolCall)
    graph.add_edge(START, "model").add_edge("call", "model")
    return graph.add_conditional_edges("model", next_nodes).compile(InMemorySaver())


def converse(model: BaseChatModel, ask_person: Callable[[str], object]) -> list[str]:
    agent, thread = build(model), RunnableConfig(configurable={"thread_id": "1"})
    opening = MessagesState(messages=[HumanMessage("Refund my order, please.")])
    # From the application's session, never from the model.
    with oncegate.calling(user="alice", agent="support-bot", permissions=["write:orders"]):
        state: dict[str, Any] = agent.invoke(opening, thread)
        while pauses := state.get("__interrupt__"):
            for pause in pauses:
                ask_person(pause.value)
            state = agent.invoke(Command(resume={pause.id: True for pause in pauses}), thread)
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


def scripted_model() -> BaseChatModel:
    def refund(amount: int) -> ToolCall:
        arguments = {"order_id": "0018", "amount": amount, "currency": "cny"}
        return ToolCall(name="create_refund", args=arguments, id=str(amount), type="tool_call")

    turns = [AIMessage("", tool_calls=[refund(18), refund(400)]), AIMessage("Done.")]
    return GenericFakeChatModel(messages=iter(turns))


def ask_at_the_terminal(intent_id: str) -> None:
    (request,) = [request for request in gate.pending() if request["intent_id"] == intent_id]
    answer = input(f"Run {request['tool']} {request['arguments']!a}? [y/N] ")
    (gate.approve if answer == "y" else gate.reject)(intent_id, approver="alice")


if __name__ == "__main__":
    print(*converse(scripted_model(), ask_at_the_terminal), sep="\n")
