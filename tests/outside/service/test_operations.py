"""Alerts, the watched policy, stopping, crashing and the read-only drill."""

import collections
import contextlib
import json
import random
import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from standardwebhooks import Webhook

from support.gate import ALICE, LOGIN, REFUNDS, ROOMY, ROOT, eventually, free_port, refund
from support.load import BROKEN, callers, http_drill
from support.programs import listening
from support.receiver import WEBHOOK_SECRET, webhook
from support.watching import END, change_back_while_stopped


def mismatch(server, app):
    token = server.post("/v1/issue", app, refund(18, **ALICE))["token"]
    answer = server.post("/v1/redeem", app, refund(400, token=token, agent="bot"))
    assert answer["code"] == "INTENT_MISMATCH"
    return answer["intent_id"]


def test_a_mismatch_has_a_metric_a_log_event_and_a_signed_webhook(gate, receiver):
    gate.init(REFUNDS, webhook(receiver, "intent_mismatch"))
    app, server = gate.app_key(), gate.serve()
    intent = mismatch(server, app)
    assert server.metric("oncegate_intent_mismatches_total") == 1
    assert [event["intent_id"] for event in server.events("intent_mismatch")] == [intent]
    _, headers, body = eventually(lambda: receiver.posts)[0]
    data = Webhook(WEBHOOK_SECRET).verify(body, headers)["data"]
    assert (data["intent_id"], data["fields"], data["agent"]) == (intent, ["amount"], "bot")


def test_webhooks_retry_survive_a_restart_and_hold_up_no_decision(gate, receiver):
    gate.init(REFUNDS, webhook(receiver, "intent_mismatch"))
    app, server = gate.app_key(), gate.serve()
    receiver.status = 500
    receiver.answering.clear()
    intents = [mismatch(server, app)]
    eventually(lambda: receiver.posts)
    intents.append(mismatch(server, app))
    receiver.answering.set()
    eventually(lambda: len(receiver.posts) > 1)
    server.kill()

    receiver.status = 204
    gate.serve()
    eventually(lambda: len(receiver.delivered("intent_mismatch")) == 2)
    assert [data["intent_id"] for data in receiver.delivered("intent_mismatch")] == intents
    assert len({headers["webhook-id"] for _, headers, _ in receiver.posts}) == 2


def test_checkpoints_go_elsewhere_by_webhook(gate, receiver):
    gate.init(REFUNDS, "[audit]\ncheckpoint_seconds = 1\n" + webhook(receiver, "checkpoint"))
    gate.serve()
    sent = eventually(lambda: receiver.delivered("checkpoint"))[0]
    kept = gate.write("kept.txt", sent["checkpoint"])
    assert gate.json("audit", "verify", "--checkpoint", kept)["signed"] >= sent["size"] > 0


def test_metrics_take_no_label_from_a_caller_and_the_alert_rules_use_real_ones(gate, receiver):
    gate.init(REFUNDS, webhook(receiver, "intent_mismatch") + "[server]\nrequests_per_second = 3")
    app, server = gate.app_key(), gate.serve()
    mismatch(server, app)
    for _ in range(20):
        server.post("/v1/check", app, {"tool": "zebra", "user": "zebra", "agent": "zebra"})
    server.get("/v1/intents/zebra", app)
    server.get("/zebra")
    eventually(lambda: server.metric("oncegate_webhook_deliveries_total"))
    metrics, rules = server.get("/metrics").text, ROOT / "deploy/alerts.yaml"
    assert "zebra" not in metrics and metrics.count("\n") < 300
    used = set(re.findall(r"oncegate_\w+", rules.read_text()))
    assert used and used <= set(re.findall(r"^oncegate_\w+", metrics, re.MULTILINE))


def test_metrics_give_the_waiting_requests_and_the_versions(gate):
    agent, server = gate.init().agent_key(), gate.serve()
    ids = [server.post("/v1/propose", agent, refund(amount))["intent_id"] for amount in (1, 2)]
    assert server.metric("oncegate_waiting_requests") == 2
    labels = 'operation="propose",code="HUMAN_APPROVAL_REQUIRED",tool="create_refund"'
    assert server.metric(f"oncegate_decisions_total{{{labels}}}") == 2
    eventually(lambda: server.metric("oncegate_oldest_wait_seconds") >= 1)
    for id in ids:
        gate.run("reject", id, "--as", "bob")
    assert server.metric("oncegate_waiting_requests") == 0
    assert server.metric("oncegate_oldest_wait_seconds") == 0

    release = gate.run("--version").stdout.split()[1]
    assert server.metric(f'oncegate_build_info{{version="{release}"}}') == 1
    policy = gate.swap(ROOMY)["policy_version"]
    assert server.metric(f'oncegate_policy_info{{version="{policy}"}}') == 1
    assert server.metric("oncegate_policy_info") == 1


def test_show_says_why_a_call_was_refused_here_and_through_a_server(gate):
    app, server = gate.init().app_key(), gate.serve()
    refusal = server.post("/v1/authorize", app, refund(10**6, **ALICE))
    for options in [[], ["--server", server.url, "--key", app]]:
        shown = gate.json(*options, "show", refusal["intent_id"])
        assert shown["state"] == "refused"
        assert all(shown[name] == refusal[name] for name in ["code", "rule", "field", "message"])
    assert refusal["message"] in gate.run("show", refusal["intent_id"]).stdout
    assert "no intent" in gate.run("show", "0" * 36, status=2).stderr


def test_only_so_many_tools_get_a_label(gate):
    tool = '[tools.t{}]\naction = "read"\nresource = "r"\nrisk = "low"\n'
    app, server = gate.init("".join(map(tool.format, range(205)))).app_key(), gate.serve()
    for number in range(205):
        server.post("/v1/check", app, {"tool": f"t{number}", "arguments": {}} | ALICE)
    labels = re.findall(r'tool="(.*)"} (\d+)', server.get("/metrics").text)
    assert len(labels) == 201 and ("(other)", "5") in labels


def test_prometheus_alerts_on_a_mismatch_a_dead_webhook_and_a_dead_replica(gate, receiver):
    app = gate.init(REFUNDS, webhook(receiver, "intent_mismatch")).app_key()
    server, port, receiver.status = gate.serve(), free_port(), 410
    job = {"job_name": "gate", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    settings = {"rule_files": [str(ROOT / "deploy/alerts.yaml")], "scrape_configs": [job]}
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    gate.write("prometheus.yml", json.dumps(settings))

    def series(name):
        with contextlib.suppress(OSError):
            url = f"http://127.0.0.1:{port}/api/v1/query?query={name}"
            return json.load(urllib.request.urlopen(url))["data"]["result"]

    def alerts():
        return {alert["metric"]["alertname"].removeprefix("Oncegate") for alert in series("ALERTS")}

    with listening(port, "prometheus", f"--web.listen-address=127.0.0.1:{port}", cwd=gate.folder):
        eventually(lambda: series("oncegate_intent_mismatches_total"))
        mismatch(server, app)
        eventually(lambda: alerts() == {"IntentMismatch", "WebhookFailing"})
        server.kill()
        eventually(lambda: alerts() >= {"ReplicaDown", "NoReplica"})


def test_a_watched_policy_that_changed_back_while_stopped_is_activated(gate):
    change_back_while_stopped(gate)


def test_serve_names_a_stored_rule_that_no_longer_loads(gate):
    idle = REFUNDS + '[budgets.idle]\nlimit = 1\nper = "user"\nwindow = "day"\n'
    server = gate.init(idle, "", "--module", ROOT / "tests/frozen/1/module.wasm").serve()
    (event,) = server.events("status_warning")
    assert "of policy.toml no longer loads" in event["warning"]
    assert server.greeting["warnings"] == [event["warning"]]


def test_a_watched_policy_follows_a_symlink_swap_and_never_loads_half(gate):
    for name, text in [("one", REFUNDS + END), ("two", REFUNDS + LOGIN + END)]:
        (gate.folder / name).mkdir()
        gate.write(f"{name}/policy.toml", text)
    (gate.folder / "live").symlink_to("one")
    gate.configure('[server]\nwatch_policy = "../live/policy.toml"')
    server = gate.serve()

    def tools():
        return set(server.get("/v1/policies/active", server.greeting["keys"]["operator"])["tools"])

    assert tools() == {"read_order", "create_refund"}
    (gate.folder / "next").symlink_to("two")
    (gate.folder / "next").replace(gate.folder / "live")
    eventually(lambda: "login" in tools())

    # The first half is a valid policy by itself.
    for failures, text in enumerate([REFUNDS, REFUNDS + "limt = 1\n" + END], 1):
        gate.write("two/policy.toml", text)
        eventually(lambda least=failures: len(server.events("policy_watch_failed")) >= least)
        assert "login" in tools()
    eventually(lambda: server.metric("oncegate_policy_watch_failing") == 1)
    gate.write("two/policy.toml", REFUNDS + END)
    eventually(lambda: "login" not in tools())


def test_stopping_answers_the_requests_that_have_begun(gate):
    agent, server = gate.init().agent_key(), gate.serve()
    assert server.get("/readyz").status == 200
    intent = server.post("/v1/propose", agent, refund(18))["intent_id"]
    waiting = server.connect()
    headers = {"Authorization": f"Bearer {agent}"}
    waiting.request("POST", f"/v1/intents/{intent}/collect?wait=60", headers=headers)
    time.sleep(0.5)
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(server.stop)
        assert waiting.getresponse().status == 202
        stopped.result()


def test_no_write_that_starts_after_a_freeze_is_allowed_and_reads_go_on(gate):
    app, server = gate.init(ROOMY).app_key(), gate.serve()
    assert len(http_drill([server], app, rounds=10)) == 10


def test_fifty_kills_under_load_lose_no_decision_and_revive_no_token(gate):
    app, chance = gate.init(ROOMY).app_key(), random.Random(1)
    tokens, issued, allowed = [], set(), collections.Counter()

    def redeem(server, token):
        answer = server.post("/v1/redeem", app, refund(1, token=token, agent="bot"))
        assert answer["code"] in ("OK", "REPLAY", "EXPIRED"), answer.text
        allowed[answer["intent_id"]] += answer["code"] == "OK"

    def step(server):
        try:
            answer = server.post("/v1/issue", app, refund(1, **ALICE))
            issued.add(answer["intent_id"])
            tokens.append(answer["token"])
            redeem(server, answer["token"])
        except BROKEN:
            time.sleep(0.01)

    for _ in range(50):
        server = gate.serve()
        for token in tokens[-32:]:
            redeem(server, token)
        with callers(*[lambda server=server: step(server)] * 8):
            least = len(tokens) + 8
            eventually(lambda least=least: len(tokens) > least)
            time.sleep(chance.random() / 10)
            server.kill()

    records = gate.audit()
    spent = collections.Counter(r["intent_id"] for r in records if r.get("reason_code") == "OK")
    assert set(spent.values()) == set((+allowed).values()) == {1}
    assert +allowed <= spent
    assert issued <= {record["intent_id"] for record in records if record["event"] == "issue"}
    assert gate.json("budgets")[0]["spent"] == f"{len(spent)}.00"
    assert gate.json("audit", "replay")["ok"]
