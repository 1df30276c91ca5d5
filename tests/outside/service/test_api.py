"""The operations over HTTP, and the command line on a remote gate."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.gate import ALICE, LOGIN, PASSWORD, REFUNDS, UNATTENDED, Gate, eventually, refund


def test_the_first_run_prints_a_curl_line_that_works_and_the_second_no_keys(gate):
    server = gate.serve()
    curl = subprocess.run(server.greeting["curl"], shell=True, capture_output=True, check=True)
    decision = json.loads(curl.stdout)
    assert decision["code"] == "HUMAN_APPROVAL_REQUIRED"
    assert decision["approval_url"] == f"{server.pages}/requests/{decision['intent_id']}"
    server.stop()
    assert gate.serve().greeting["keys"] == {}


def test_a_call_goes_from_proposal_to_settlement_and_only_an_allow_is_2xx(gate):
    gate.init()
    agent, app, bob = gate.agent_key(), gate.app_key(), gate.key("bob", "approver")
    server = gate.serve()
    proposed = server.post("/v1/propose", agent, refund(18))
    assert (proposed.status, proposed["decision"]) == (202, "pending")
    early = server.post("/v1/authorize", app, refund(18, **ALICE))
    assert (early.status, early["intent_id"]) == (403, proposed["intent_id"])

    intent = f"/v1/intents/{proposed['intent_id']}"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.post, f"{intent}/collect?wait=60", agent)
        assert "token" not in server.post(f"{intent}/approve", bob).json
        token = waiting.result()["token"]

    wrong = server.post("/v1/redeem", app, refund(400, token=token, agent="bot"))
    assert (wrong.status, wrong["code"], wrong["fields"]) == (403, "INTENT_MISMATCH", ["amount"])
    right = refund(18, token=token, agent="bot", attempt="first")
    right["arguments"] = json.dumps(right["arguments"])
    spent = server.post("/v1/redeem", app, right)
    assert (spent.status, spent["remaining"][0]["amount"]) == (200, "82.00")
    again = server.post("/v1/redeem", app, right)
    assert (again.status, again["code"], again["same_attempt"]) == (403, "REPLAY", True)

    other = gate.key("other", "executor")
    assert server.post(f"{intent}/settle", other, {"outcome": "failed"}).status == 403
    assert server.post(f"{intent}/settle", app, {"outcome": "failed"})["state"] == "failed"
    assert server.post(f"{intent}/settle", app, {"outcome": "done"}).status == 409
    assert server.get("/v1/budgets", app)["items"][0]["remaining"] == "100.00"


def test_arguments_cross_the_wire_digit_for_digit_and_duplicates_are_refused(gate):
    gate.init(UNATTENDED.replace('{ order_id = "token" }', '{ order_id = "integer" }'))
    app, server = gate.app_key(), gate.serve()

    def read(arguments):
        body = json.dumps({"tool": "read_order", **ALICE})[:-1] + f',"arguments":{arguments}}}'
        return server.post("/v1/authorize", app, body)

    assert read('{"order_id":9007199254740993}')["arguments"] == {"order_id": 9007199254740993}
    assert '"arguments":{"order_id":9007199254740993}' in server.get("/v1/audit", app).text
    assert read('{"order_id":1,"order_id":2}')["code"] == "INVALID_ARGUMENTS"
    smuggled = '{"$serde_json::private::RawValue":"{\\"order_id\\":1}"}'
    assert read(smuggled).status == 400


def test_an_executors_key_states_no_more_than_its_ceiling(gate):
    key = gate.init(UNATTENDED).key("app", "executor", "--permission", "*:orders", "--agent", "bot")
    server, within = gate.serve(), ALICE | {"permissions": ["write:orders"]}
    assert server.post("/v1/authorize", key, refund(1, **within)).status == 200
    for beyond in [ALICE, within | {"agent": "other"}]:
        refused = server.post("/v1/authorize", key, refund(1, **beyond))
        assert (refused.status, refused["code"]) == (403, "PERMISSION_DENIED")


def test_an_agent_cannot_vouch_for_itself_or_see_anothers_intents(gate):
    gate.init()
    reader = gate.key("reader", "agent", "--user", "alice", "--permission", "read:orders")
    bot, twin, server = gate.agent_key(), gate.agent_key(user="carol"), gate.serve()
    assert server.post("/v1/propose", reader, refund(18))["code"] == "PERMISSION_DENIED"
    for claim in [{"permissions": ["*:*"]}, {"user": "bob"}, {"attributes": {"tier": "gold"}}]:
        assert "credential" in server.post("/v1/propose", reader, refund(18, **claim))["detail"]
    both = gate.run("key", "add", "x", "--role", "agent,approver", status=2)
    assert "no other role" in both.stderr

    intent = f"/v1/intents/{server.post('/v1/propose', bot, refund(18))['intent_id']}"
    assert server.get(intent, bot)["state"] == "pending"
    for other in [reader, twin]:
        assert server.get(intent, other).status == 404
        assert server.post(f"{intent}/collect", other).status == 404
        assert server.get("/v1/intents?agent=bot&user=alice", other)["items"] == []


def test_a_key_expires_and_a_revoked_agents_tokens_go_with_its_key(gate):
    gate.init(UNATTENDED)
    bot, app, server = gate.agent_key(), gate.app_key(), gate.serve()
    token = server.post("/v1/propose", bot, refund(18))["token"]
    assert len(server.post("/v1/keys/bot/revoke", app)["intents"]) == 1
    assert server.post("/v1/propose", bot, refund(18)).status == 401
    assert server.post("/v1/redeem", app, refund(18, token=token, agent="bot"))["code"] == "REVOKED"

    brief = {"identity": {"name": "brief", "roles": ["auditor"]}, "ttl": 2}
    key = server.post("/v1/keys", app, brief)["key"]
    assert server.get("/v1/status", key).status == 200
    eventually(lambda: server.get("/v1/status", key).status == 401)
    assert not any(key.encode() in file.read_bytes() for file in gate.dir.glob("ledger*"))


def test_lists_come_in_pages_that_miss_nothing(gate):
    gate.init(UNATTENDED)
    app, server = gate.app_key(), gate.serve()
    for number in range(5):
        server.post("/v1/authorize", app, refund(1, **ALICE | {"user": f"user{number}"}))
        server.post("/v1/policies", app, {"config": f"{REFUNDS}# {number}"})
    for path, least in [("intents", 5), ("budgets", 5), ("audit", 10), ("policies", 6)]:
        pages = [server.get(f"/v1/{path}?limit=2", app).json]
        while "next" in pages[-1]:
            pages.append(server.get(f"/v1/{path}?limit=2&after={pages[-1]['next']}", app).json)
        items = [item for page in pages for item in page["items"]]
        assert items == server.get(f"/v1/{path}", app)["items"]
        assert len(items) >= least


def test_the_same_commands_work_on_a_remote_gate(gate, tmp_path_factory):
    gate.init()
    app, bob, server = gate.app_key(), gate.key("bob", "approver"), gate.serve()
    remote = Gate(tmp_path_factory.mktemp("remote"))
    remote.env |= {"ONCEGATE_SERVER": server.url, "ONCEGATE_KEY": app}
    call = ["create_refund", json.dumps(refund(18)["arguments"])]
    intent = remote.json("--key", remote.agent_key(), "propose", *call, status=3)["intent_id"]
    assert "needs the role approver" in remote.run("approve", intent, status=2).stderr
    remote.run("--key", bob, "approve", intent)
    token = remote.json("collect", intent)["token"]
    assert remote.json("redeem", *call, "--token", token, "--agent", "bot")["code"] == "OK"
    remote.run("redeem", *call, "--token", token, "--agent", "bot", status=1)
    assert remote.json("budgets")[0]["remaining"] == "82.00"

    broken = remote.write("broken.toml", REFUNDS.replace("limit =", "limt ="))
    assert "closest name is `limit`" in remote.run("policy", "push", broken, status=2).stderr
    swapped = remote.swap(REFUNDS + LOGIN)["swap"]
    assert swapped["tools_added"] == ["login"]
    assert remote.json("policy", "rollback")["policy_version"] == swapped["previous_version"]
    assert remote.audit() == gate.audit()
    assert remote.json("audit", "replay")["replayed"] == 3
    server.stop()
    assert remote.json("check", *call, status=1)["code"] == "UNAVAILABLE"


def test_a_secret_in_any_wrong_place_reaches_no_log_error_metric_or_record(gate):
    gate.init(REFUNDS + LOGIN, '[server]\nlog_level = "debug"')
    app, server = gate.app_key(), gate.serve()
    login = {"tool": "login", "arguments": {"name": "alice", "password": PASSWORD}}
    token = server.post("/v1/issue", app, login | ALICE)["token"]
    for wrong in [
        {"tool": "logn"},
        {"arguments": {"name": "alice", "pasword": PASSWORD}},
        {"arguments": {"name": "alice", "password": PASSWORD + "!"}},
        {"arguments": f'{{"password": "{PASSWORD}'},
        {"token": token[:-2]},
        {"attempt": [token]},
    ]:
        body = login | {"token": token, "agent": "bot"} | wrong
        assert server.post("/v1/redeem", app, body).status in (400, 403)
    assert server.post("/v1/issue", app, login | ALICE | {"ttl": PASSWORD}).status == 400
    assert server.get(f"/v1/intents/{token}", app).status == 404
    assert server.get("/v1/status", token).status == 401
    assert server.post(f"/v1/keys/{app}/revoke", app).status == 404
    gate.close()

    # The search that follows every test does find what it looks for.
    for leak in [app, token, PASSWORD, (gate.dir / "keys/secret.key").read_text()]:
        gate.said = [f"error: {leak}"]
        with pytest.raises(AssertionError):
            gate.close()
    gate.said = []
