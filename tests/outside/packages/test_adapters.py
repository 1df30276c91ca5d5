"""Defaults, ids that repeat, results across a pause and subagents, in each real framework."""

import ast
import graphlib
import importlib
import itertools
import json
import re
import shutil
import subprocess

import pytest
from pydantic import BaseModel

from support.databases import Postgres, Redis
from support.gate import ALICE, ROOT
from support.packages import link_frameworks

POLICY = """
[tools.pay]
action = "send"
resource = "money"
risk = "medium"
fields.v = { type = "money", currency = "USD", as = "minor", ask_above = "0.2 USD", max_per_call = "0.5 USD" }

[tools.pay_each]
action = "send"
resource = "money"
risk = "low"
fields.items = { type = "list", items = { type = "object", fields.v = { type = "integer", max = 50 } } }

[tools.look]
action = "read"
resource = "things"
risk = "low"

[tools.delegate]
action = "read"
resource = "agents"
risk = "low"
fields = { request = { type = "text", optional = true }, input = { type = "text", optional = true } }
"""  # noqa: E501
FRAMEWORKS = ["LangChain", "LangGraph", "AsyncLangGraph", "OpenAi", "PydanticAi"]


def on_each_ledger(test):
    """Each framework on SQLite, and one on each database server."""
    pairs = [(name, "sqlite") for name in FRAMEWORKS] + [("LangGraph", Postgres), ("OpenAi", Redis)]
    test = pytest.mark.parametrize(("agent", "each_ledger"), pairs, indirect=True)(test)
    return pytest.mark.usefixtures("each_ledger")(test)


class Item(BaseModel):
    v: int = 5000


@pytest.fixture
def oncegate(site, gate, monkeypatch):
    monkeypatch.setenv("ONCEGATE_CACHE_DIR", gate.env["ONCEGATE_CACHE_DIR"])
    return importlib.import_module("oncegate")


@pytest.fixture
def kit(oncegate, gate):
    class OnOwnLedger(importlib.import_module("oncegate.testing").TestGate):
        """A throw-away gate is always on SQLite."""

        def __init__(self, policy):
            oncegate.Gate.__init__(self, oncegate._native.Connection.init(gate.dir, policy, None))
            self.asked = []

    return OnOwnLedger(gate.write("pay.toml", POLICY))


@pytest.fixture(params=FRAMEWORKS)
def agent(request, kit):
    paid, looks = [], itertools.count(1)

    def pay(v: int = 5000) -> str:
        """Pay."""
        paid.append(v)
        return f"paid {v}"

    def pay_each(items: list[Item] | None = None) -> str:
        """Pay each."""
        paid.extend(item.v for item in items)
        return "paid"

    def look() -> str:
        """Look."""
        return f"look {next(looks)}"

    framework = getattr(importlib.import_module("support.frameworks"), request.param)
    agent = framework(kit, [pay, pay_each, look])
    agent.paid = paid
    with kit.conversation("c", **ALICE):
        yield agent


def calls(*calls):
    return json.dumps(calls)


def test_the_gate_sees_a_default_also_inside_a_list(agent):
    told = agent.say(calls(["pay", {}], ["pay_each", {"items": [{"v": 1}, {}]}]))
    assert "OVER_PER_CALL" in told and "above" in told.split(" | ")[1]
    assert agent.paid == []


@on_each_ledger
def test_the_same_call_under_the_same_id_runs_in_each_turn(agent, kit):
    small, large = calls(["pay", {"v": 5}]), calls(["pay", {"v": 30}])
    assert [agent.say(small), agent.say(small)] == ["paid 5"] * 2
    for _ in range(2):
        assert agent.say(large) is None
        kit.answer(lambda _: True)
        assert agent.resume() == "paid 30"
    assert (agent.paid, len(kit.asked)) == ([5, 5, 30, 30], 2)


@on_each_ledger
def test_a_result_from_before_a_pause_reaches_the_model(agent, kit):
    assert agent.say(calls(["pay", {"v": 30}], ["look", {}], ["pay", {"v": 40}])) is None
    kit.answer(lambda request: request["arguments"]["v"] == 30 or None)
    assert agent.resume() is None
    kit.answer(lambda _: True)
    assert agent.resume() == "paid 30 | look 1 | paid 40"
    assert agent.paid == [30, 40]


@on_each_ledger
def test_an_approved_call_inside_a_subagent_runs_once(agent, kit):
    request = calls(["look", {}], ["pay", {"v": 5}], ["pay", {"v": 30}])
    for turn in [1, 2]:
        assert agent.say(calls(["delegate", {"request": request}])) is None
        assert agent.resume() is None
        kit.answer(lambda _: True)
        assert agent.resume() == f"look {turn} | paid 5 | paid 30"
        assert (agent.paid, len(kit.asked)) == ([5, 30] * turn, turn)


@pytest.mark.parametrize("agent", ["OpenAi", "PydanticAi"], indirect=True)
def test_a_saved_run_with_a_subagent_runs_nothing_on_a_second_resume(agent, kit):
    agent.say(calls(["delegate", {"request": calls(["pay", {"v": 30}])}]))
    kit.answer(lambda _: True)
    assert agent.resume() == "paid 30"
    assert "already run" in agent.resume() and agent.paid == [30]


@pytest.mark.parametrize(
    ("framework", "each_ledger"),
    [("LangGraph", "sqlite"), ("AsyncLangGraph", Postgres), ("OpenAi", Redis)],
    indirect=["each_ledger"],
)
@pytest.mark.usefixtures("each_ledger")
def test_an_exception_that_the_framework_catches_is_no_result(oncegate, kit, gate, framework):
    def pay(v: int) -> str:
        """Pay."""
        raise oncegate.NothingHappened if v == 1 else TimeoutError

    options = {} if framework == "OpenAi" else {"handle_tool_errors": "error"}
    build = getattr(importlib.import_module("support.frameworks"), framework)
    agent = build(kit, [pay], **options)
    with kit.conversation("c", **ALICE):
        assert agent.say(calls(["pay", {"v": 1}], ["pay", {"v": 2}])).count("error") == 2
    assert [record["outcome"] for record in gate.audit() if "outcome" in record] == ["failed"]


@pytest.mark.usefixtures("each_ledger")
def test_naming_the_conversations_task_keeps_its_permissions(oncegate, kit):
    look, pay = kit.guard(tool="look")(lambda: "seen"), kit.guard(tool="pay")(lambda v: v)
    reader = ALICE | {"permissions": ["read:things"]}
    with kit.conversation("c", **reader) as task, oncegate.calling(task=task, call_id="1"):
        assert look() == "seen"
        with pytest.raises(oncegate.AlreadyRan):
            look()
        with pytest.raises(oncegate.Denied, match="PERMISSION_DENIED"):
            pay(1)


@pytest.mark.parametrize("lost", [1, 2])
def test_an_allow_that_was_lost_on_its_way_runs_the_call_once(oncegate, kit, lost):
    authorize, answers = kit.authorize, itertools.count()
    outage = oncegate.Decision('{"decision": "deny", "code": "UNAVAILABLE", "message": ""}')

    def losing(*args, **call):
        decision = authorize(*args, **call)
        return outage if next(answers) < lost else decision

    kit.authorize = losing
    pay = kit.guard(tool="pay")(lambda v: v)
    with oncegate.calling(**ALICE, call_id="1"):
        if lost == 2:
            with pytest.raises(oncegate.Unavailable):
                pay(5)
        assert pay(5) == 5
        with pytest.raises(oncegate.AlreadyRan):
            pay(5)


def test_the_vercel_sdk_does_the_same(gate, npm_project):
    link_frameworks(npm_project)
    shutil.copy(ROOT / "tests/outside/packages/ai_checks.js", npm_project)
    env = gate.env | {"POLICY": str(gate.write("pay.toml", POLICY))}
    subprocess.run(["node", "--test", "ai_checks.js"], cwd=npm_project, env=env, check=True)


def test_neither_package_has_a_circle_of_imports():
    def relative(file):
        nodes = ast.walk(ast.parse(file.read_text()))
        return [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level]

    python = {file.stem: relative(file) for file in (ROOT / "host/python/oncegate").glob("*.py")}
    files = (ROOT / "host/typescript/src").glob("*.ts")
    typescript = {file.stem: re.findall(r'"\./(\w+)\.js"', file.read_text()) for file in files}
    for imports in [python, typescript]:
        assert any(imports.values())
        graphlib.TopologicalSorter(imports).prepare()
