"""Call ids, the roles around a pause, and the test kit, from Python and over HTTP."""

import asyncio
import importlib
import threading

import pytest
from pydantic import BaseModel

from support.gate import ALICE, PAY, eventually, free_port, pay

KIM = {"to": "kim@example.com", "amount": 1800}
QUORUM = PAY + 'approval = { groups = ["finance"] }\n'


@pytest.fixture
def oncegate(site, gate, monkeypatch):
    monkeypatch.setenv("ONCEGATE_CACHE_DIR", gate.env["ONCEGATE_CACHE_DIR"])
    return importlib.import_module("oncegate")


@pytest.fixture
def kit(oncegate, gate):
    return importlib.import_module("oncegate.testing").TestGate(gate.write("pay.toml", PAY))


def test_a_guarded_call_runs_once_under_its_id_and_a_rejection_lasts(oncegate, kit):
    paid = []
    guarded = kit.guard(tool="pay")(lambda to, amount: paid.append(amount))

    def call(call_id):
        with oncegate.calling(**ALICE, call_id=call_id, context={"id": call_id}):
            try:
                return guarded(**KIM)
            except oncegate.NotRun as error:
                return error

    assert {type(call(call_id)) for call_id in "abab"} == {oncegate.Pending}
    kit.answer(lambda request: request["context"]["id"] == "a" or "once is enough")
    assert call("a") is None
    kit.advance(3600)
    assert isinstance(call("a"), oncegate.AlreadyRan) and call("a").decision.outcome == "done"
    assert "once is enough" in str(call("b"))
    assert (paid, len(kit.asked), kit.pending()) == ([1800], 2, [])


def test_a_call_that_is_cancelled_while_the_gate_decides_is_not_left_charged(oncegate, kit):
    intent_id = kit.authorize("pay", KIM, **ALICE).intent_id
    kit.answer(lambda _: True)
    deciding, cancelled, authorize = threading.Event(), threading.Event(), kit.authorize

    def slowly(*args, **call):
        deciding.set()
        cancelled.wait()
        return authorize(*args, **call)

    kit.authorize = slowly

    @kit.guard
    async def pay(to, amount):
        pytest.fail("it ran")

    async def main():
        with oncegate.calling(**ALICE):
            task = asyncio.create_task(pay(**KIM))
        await asyncio.to_thread(deciding.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    asyncio.run(main())
    eventually(lambda: kit.intent(intent_id)["state"] == "failed")
    assert authorize("pay", KIM, **ALICE).code == "OK"


def test_a_nested_none_counts_as_left_out_and_a_misspelt_ignore_is_refused(oncegate, gate):
    class Order(BaseModel):
        id: str
        note: str | None = None

    policy = (
        '[tools.t]\naction = "read"\nresource = "r"\nrisk = "low"\nfields.order.type = "object"\n'
    )
    policy += 'fields.order.fields = { id = "token", note = { type = "token", optional = true } }'
    kit = importlib.import_module("oncegate.testing").TestGate(gate.write("t.toml", policy))
    with oncegate.calling(**ALICE):
        assert kit.guard(tool="t")(lambda order: order)(Order(id="1")) == {"id": "1"}
    with pytest.raises(TypeError, match="`sesion`, which is no parameter"):
        kit.guard(ignore=["sesion"])(lambda session: None)


def test_a_wait_outlives_a_restart_of_the_gate(oncegate, gate):
    port, key = free_port(), gate.init(PAY).key("app", "executor")
    server = gate.serve(port)
    client = oncegate.Gate.connect(server.url, key)
    intent_id = client.propose("pay", KIM, **ALICE).intent_id
    server.kill()
    with pytest.raises(oncegate.Unavailable), oncegate.calling(**ALICE):
        client.guard(tool="pay")(lambda to, amount: None)(**KIM)
    restart = threading.Timer(
        0.5, lambda: (gate.run("approve", intent_id, "--as", "bob"), gate.serve(port))
    )
    restart.start()
    assert client.collect(intent_id, wait=90).code == "APPROVED_BY_HUMAN"
    restart.join()


def test_an_approval_app_answers_in_a_persons_name_and_nobody_else_can(gate):
    app = gate.init(QUORUM).key("shop", "approval_app", "--group", "finance")
    executor, carol, server = (
        gate.key("run", "executor"),
        gate.key("carol", "approver"),
        gate.serve(),
    )
    filed = server.post("/v1/propose", executor, pay(18) | ALICE)
    assert (filed.status, [r["state"] for r in server.get("/v1/intents", app)["items"]]) == (
        202,
        ["pending"],
    )
    approve = f"/v1/intents/{filed['intent_id']}/approve"
    bob = {"name": "bob", "groups": ["finance"]}
    refused = [
        (app, {}),
        (app, {"as": bob | {"groups": ["board"]}}),
        (app, {"as": {"name": "bob"}}),
    ]
    refused += [(carol, {"as": bob}), (executor, {"as": bob})]
    assert [server.post(approve, key, body).status for key, body in refused] == [
        422,
        403,
        403,
        403,
        403,
    ]
    assert server.post(approve, app, {"as": bob})["code"] == "APPROVED_BY_HUMAN"
    assert (gate.audit()[-1]["actor"], gate.audit()[-1]["via"]) == ("bob", "shop")
    assert server.post("/v1/authorize", executor, pay(18) | ALICE)["code"] == "OK"


def test_an_output_function_does_not_run_past_the_gate(oncegate, kit):
    from pydantic_ai import Agent, ToolOutput
    from pydantic_ai.models.test import TestModel

    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    gated = importlib.import_module("oncegate.pydantic_ai").Gated(kit)
    with pytest.raises(TypeError, match="output function"):
        Agent(TestModel(), output_type=ToolOutput(pay), capabilities=[gated]).run_sync("Pay")
    assert paid == []


def test_a_tool_in_a_namespace_is_not_the_tool_of_its_bare_name(oncegate, kit):
    from agents import RunContextWrapper, function_tool, tool_namespace

    def pay(to: str, amount: int) -> str:
        return "paid"

    tools = tool_namespace(name="payroll", description="Payroll", tools=[function_tool(pay)])
    (tool,) = importlib.import_module("oncegate.openai_agents").gated(kit, tools)
    with kit.conversation("c", **ALICE):
        assert not asyncio.run(tool.needs_approval(RunContextWrapper(None), KIM, "c1"))
    assert kit.pending() == []
