"""The Python package's guard, embedded and over HTTP."""

import asyncio
import importlib
import inspect
import json
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from support.gate import ALICE, MAIL, PAY, REFUNDS, ROOT, UNATTENDED, free_port, pay, refund
from support.packages import MEASURE

BOOK = """
[tools.book]
action = "write"
resource = "rooms"
risk = "low"
fields.day = "date"
fields.guests = { type = "list", items = "integer" }
fields.nights = { type = "integer", max = 3 }
fields.note = { type = "text", optional = true }

[tools.unlock]
action = "write"
resource = "rooms"
risk = "low"
fields.code = "token"
fields.guests = { type = "list", items = { type = "object", fields = { pin = "token" } } }
"""
EXAMPLE = ROOT / "host/python/examples/langgraph_refunds.py"


@pytest.fixture
def oncegate(site, gate, monkeypatch):
    monkeypatch.setenv("ONCEGATE_CACHE_DIR", gate.env["ONCEGATE_CACHE_DIR"])
    return importlib.import_module("oncegate")


@pytest.fixture(params=["embedded", "remote"])
def desk(request, oncegate, gate):
    embedded = oncegate.Gate.init(gate.dir, gate.write("p.toml", UNATTENDED + MEASURE + BOOK))
    key = gate.key("bob", "issuer,executor,approver,operator")
    with oncegate.calling(**ALICE):
        is_remote = request.param == "remote"
        yield oncegate.Gate.connect(gate.serve().url, key) if is_remote else embedded


def test_the_function_gets_the_canonical_arguments_in_its_own_types(desk, oncegate):
    @desk.guard
    def create_refund(order_id: str, amount: Decimal, currency: str = "cny"):
        """Refund an order."""
        return order_id, amount, currency

    class Hotel:
        @desk.guard(tool="book", ignore=["session"])
        def reserve(self, day: date, guests: list[int], session, nights=9, note: str | None = None):
            return day, guests, session, nights, note

    assert create_refund(" 0018 ", 18.004) == ("0018", Decimal("18.00"), "CNY")
    assert create_refund.__doc__ == "Refund an order."
    assert list(inspect.signature(create_refund).parameters) == ["order_id", "amount", "currency"]
    day, session = date(2026, 1, 5), object()
    assert Hotel().reserve(day, '["7"]', session, "2") == (day, [7], session, 2, None)
    with pytest.raises(oncegate.Denied, match="`nights` is above"):
        Hotel().reserve(day, [], session)

    exact = {"id": 9007199254740993, "ratio": Decimal("0.12345678901234567890123")}
    assert (
        desk.guard(tool="measure")(lambda id, ratio: {"id": id, "ratio": ratio})(**exact) == exact
    )


def test_only_nothing_happened_returns_the_charge(desk, oncegate, gate):
    @desk.guard(ignore=["error"])
    async def create_refund(order_id, amount: int, currency, error=None):
        if error:
            raise error

    asyncio.run(create_refund("7", 10, "CNY"))
    for error in [TimeoutError, oncegate.NothingHappened]:
        with pytest.raises(error):
            asyncio.run(create_refund("7", 10, "CNY", error))
    with pytest.raises(TypeError, match="do not fit"):
        asyncio.run(create_refund("7", 10.5, "CNY"))
    assert gate.json("budgets")[0]["spent"] == "20.00"
    assert [r["outcome"] for r in gate.audit() if "outcome" in r] == ["done", "failed", "failed"]


def test_nothing_happened_returns_only_the_charge_of_the_call_that_raised_it(desk, oncegate, gate):
    @desk.guard
    def create_refund(order_id, amount, currency):
        if order_id == "inner":
            raise oncegate.NothingHappened
        create_refund("inner", 1, currency)

    with pytest.raises(oncegate.NothingHappened):
        create_refund("outer", 10, "CNY")
    assert gate.json("budgets")[0]["spent"] == "10.00"


def test_only_a_methods_first_parameter_is_kept_from_the_gate(desk, oncegate):
    class Orders:
        @desk.guard
        def read_order(self, order_id, cls=None):
            return order_id

    assert Orders().read_order(" 7 ") == "7"
    plain = desk.guard(tool="read_order")(lambda cls, order_id: cls)
    for smuggle in [lambda: Orders().read_order("7", "first"), lambda: plain("first", "7")]:
        with pytest.raises(oncegate.Denied, match="UNSCHEMED_FIELD"):
            smuggle()


def test_a_pydantic_secret_is_judged_and_run_as_its_value(desk):
    class Guest(BaseModel):
        pin: SecretStr

    @desk.guard(tool="unlock")
    def unlock(code: SecretStr, guests: list[Guest]):
        return code.get_secret_value(), guests[0].pin.get_secret_value()

    assert unlock(SecretStr(" a "), [Guest(pin=" b ")]) == ("a", "b")


def test_a_token_that_came_with_the_call_is_redeemed_once(desk, oncegate):
    read_order = desk.guard(tool="read_order")(lambda order_id: order_id)
    create = desk.guard(tool="create_refund")(
        lambda order_id, amount, currency: read_order(order_id)
    )
    token = desk.issue("create_refund", refund(18)["arguments"], **ALICE).token
    with oncegate.calling(**ALICE, token=token):
        with pytest.raises(oncegate.Denied) as mismatch:
            create("0018", 400, "CNY")
        assert create("0018", 18, "CNY") == "0018"
        with pytest.raises(oncegate.Denied, match="REPLAY"):
            create("0018", 18, "CNY")
    decision = pickle.loads(pickle.dumps(mismatch.value)).decision
    assert (bool(decision), decision.fields, decision.token) == (False, ["amount"], None)


def test_the_async_gate_has_every_operation_and_waits_for_approval(desk, oncegate, gate):
    operations = {name for name in dir(oncegate.Gate) if name[0] != "_"}
    assert operations - set(vars(oncegate.AsyncGate)) == {"open", "init", "connect", "aio", "guard"}
    gate.swap(REFUNDS)
    call, bob = (
        ["create_refund", refund(18)["arguments"]],
        {} if gate.servers else {"approver": "b"},
    )

    async def story(aio):
        pending = await aio.authorize(*call, **ALICE)
        assert not pending and (await aio.pending())[0]["intent_id"] == pending.intent_id
        waiting = asyncio.create_task(aio.collect(pending.intent_id, wait=60))
        await aio.approve(pending.intent_id, **bob)
        collected = await waiting
        assert collected.token not in repr(collected)
        assert await aio.revoke(user="alice") == [pending.intent_id]
        assert (await aio.redeem(*call, token=collected.token, agent="bot")).code == "REVOKED"
        again = await aio.authorize(*call, **ALICE)
        assert (await aio.reject(again.intent_id, "no", **bob)).code == "REJECTED"
        await aio.freeze()
        assert (await aio.check(*call, **ALICE)).code == "READ_ONLY"
        with pytest.raises(oncegate.GateError, match="only a spent one"):
            await aio.settle(again.intent_id, "done")

    asyncio.run(story(desk.aio))


def test_no_caller_no_answer_or_a_strange_one_never_runs_the_tool(oncegate, receiver):
    def tool(url):
        return oncegate.Gate.connect(url, "key", timeout=0.3).guard(lambda: pytest.fail("it ran"))

    with pytest.raises(oncegate.GateError, match="say who calls"):
        tool(receiver.url)()
    allow = {"decision": "allow", "code": "OK", "message": "", "intent_id": "0" * 36}
    with oncegate.calling(**ALICE):
        for receiver.status, answer in [
            (200, "<html>"),
            (200, allow),
            (200, allow | {"arguments": {}, "code": "APPROVED_BY_POLICY"}),
            (500, allow | {"arguments": {}}),
        ]:
            receiver.answer = json.dumps(answer).encode()
            with pytest.raises(oncegate.Denied):
                tool(receiver.url)()
        receiver.answering.clear()
        for url in [receiver.url, f"http://127.0.0.1:{free_port()}"]:
            with pytest.raises(oncegate.Denied, match="UNAVAILABLE"):
                tool(url)()


def test_python_runs_on_while_the_embedded_gate_waits(oncegate, gate):
    desk = oncegate.Gate.open(gate.init(UNATTENDED).dir)
    ledger = f"__import__('sqlite3').connect('{gate.dir}/ledger.sqlite')"
    hold = f"cursor = {ledger}.execute('BEGIN IMMEDIATE'); input('\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder,
        ThreadPoolExecutor() as pool,
    ):
        holder.stdout.readline()
        waiting = pool.submit(desk.authorize, "read_order", {"order_id": "7"}, **ALICE)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        holder.communicate(b"\n")
    assert waiting.result().code == "OK"


def test_a_langgraph_run_pauses_and_resumes_only_once_it_is_approved(oncegate, gate, monkeypatch):
    monkeypatch.chdir(gate.init().folder)
    example, asked = runpy.run_path(EXAMPLE), []
    assert list(example["create_refund"].args) == ["order_id", "amount", "currency"]

    def approve_the_second_time(intent_id):
        asked.append(intent_id)
        if len(asked) == 2:
            gate.run("approve", intent_id, "--as", "alice")

    refunded, refused = example["converse"](example["scripted_model"](), approve_the_second_time)
    assert (refunded, asked[0]) == ("refunded 18.00 CNY on order 0018", asked[1])
    assert "OVER_PER_CALL" in refused
    assert len(gate.audit("--code", "OK")) == 1


@pytest.mark.parametrize("way", ["embedded", "remote"])
def test_a_guarded_functions_return_value_vouches_in_its_task(oncegate, gate, way):
    desk = oncegate.Gate.init(gate.dir, gate.write("p.toml", MAIL))
    if way == "remote":
        desk = oncegate.Gate.connect(gate.serve().url, gate.app_key())

    class Contact(BaseModel):
        email: str

    circular = []
    circular.append(circular)
    results = [object(), circular, "x" * (5 << 20), [Contact(email="lee@example.com")]]
    lazy = ({"email": "sam@example.com"} for _ in range(1))
    returned = iter([*results, lazy])
    contacts = desk.guard(tool="contacts")(lambda: next(returned))

    @desk.guard
    async def send(to: str):
        return to

    task = desk.begin_task(**ALICE, prompt="Write to kim@example.com \ud800 " + "x " * (3 << 20))
    assert "only the first" in task.warning and task.key not in repr(task)
    with oncegate.calling(task=task):
        assert all(contacts() is result for result in results) and len(list(contacts())) == 1
        for name in ["kim", "lee"]:
            asyncio.run(send(f"{name}@example.com"))
        with pytest.raises(oncegate.Pending) as pending:
            asyncio.run(send("sam@example.com"))
        assert pending.value.decision.asks[0]["why"] == "unvouched"
        desk.say(task, "sam@example.com too")
        asyncio.run(send("sam@example.com"))
    assert [record["outcome"] for record in gate.audit() if "outcome" in record] == ["done"] * 8
    desk.end_task(task)
    assert desk.task(task)["state"] == "ended" and desk.tasks() == []


@pytest.mark.parametrize("way", ["embedded", "remote"])
def test_one_answer_covers_many_calls_later_calls_or_an_edit(oncegate, gate, way):
    desk, bob = oncegate.Gate.init(gate.dir, gate.write("p.toml", PAY)), {"approver": "bob"}
    if way == "remote":
        desk, bob = (
            oncegate.Gate.connect(gate.serve().url, gate.key("bob", "executor,approver")),
            {},
        )

    def ask(to, dollars=9):
        return desk.authorize("pay", pay(dollars, to)["arguments"], **ALICE)

    a, b, c, d, e = (ask(to).intent_id for to in "abcde")
    assert desk.approve_all([a], **bob)[0]["decision"]["code"] == "APPROVED_BY_HUMAN"
    assert "is approved" in desk.reject_all([a, b], "No", **bob)[0]["error"]
    assert desk.approve(c, grant=True, **bob).grant_id == ask("c", 1).grant_id == c
    assert desk.grants()[0]["calls_left"] == 4
    desk.revoke_grant(c)
    assert desk.approve(d, edit=pay(1, "d")["arguments"], **bob)
    assert ask("d").replacement["arguments"]["amount"] == 100 and ask("d", 1)
    desk.withdraw(e)
    assert desk.intent(e)["state"] == "revoked"
