"""Vendors' own SDKs work through the gate with another base URL and key."""

import json
import subprocess
from pathlib import Path

import pytest
import stripe
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from support.gate import free_port
from support.stand_in import CREDENTIAL, HANG_UP, PAYMENTS, Fronted

ANY_CHARGE = PAYMENTS.replace('ask_unless_vouched = "charge"', 'pattern = "ch_.*"')
KEYED = 'idempotency_header = "Idempotency-Key"'
GITHUB = """
[types]
owner = { type = "token", one_of = ["shop"] }

[tools.create_issue]
action = "write"
resource = "issues"
risk = "low"
http = { method = "POST", path = "/repos/{owner}/{repo}/issues" }
targets = ["github"]
fields.owner = "owner"
fields.repo = "token"
fields.title = "text"
fields.labels = { type = "list", items = "label" }

[tools.list_issues]
action = "read"
resource = "issues"
risk = "low"
http = { method = "GET", path = "/repos/{owner}/{repo}/issues", query = ["page"] }
targets = ["github"]
fields = { owner = "owner", repo = "token", page = { type = "integer", optional = true } }

[tools.get_content]
action = "read"
resource = "code"
risk = "low"
http = { method = "GET", path = "/repos/{owner}/{repo}/contents/{path}", slashes = ["path"] }
targets = ["github"]
fields = { owner = "owner", repo = "token", path = "text" }

[types.label]
type = "token"
none_of = ["release"]
ask_unless = ["bug"]
"""
SLACK = """
[tools.post_message]
action = "send"
resource = "chat"
risk = "low"
http.method = "POST"
http.path = "/chat.postMessage"
http.body = "form"
http.also = "json"
http.as_json = ["blocks"]
targets = ["slack"]
fields.channel = { type = "token", none_of = ["press"], ask_unless = ["team"] }
fields.text = "text"
fields.blocks = { type = "list", items = { type = "object", fields = { type = "token" } } }

[tools.history]
action = "read"
resource = "chat"
risk = "low"
http = { method = "GET", path = "/conversations.history", query = ["channel"], also_post = true }
targets = ["slack"]
fields.channel = "token"
"""


def node(call, front, value="", url=None):
    command = ["node", Path(__file__).with_name("with_node_sdk.js"), call, url or front.url]
    return json.loads(subprocess.check_output([*command, front.key, str(value)], timeout=120))


def refund_in_python(front, amount):
    client = stripe.StripeClient(
        front.key, base_addresses={"api": front.url}, max_network_retries=2
    )
    fields = {"charge": "ch_18", "amount": amount, "metadata": {"0": "a&b"}}
    try:
        return {"answer": {"id": client.v1.refunds.create(fields).id}}
    except stripe.StripeError as error:
        return {"error": str(error)}


def refund_in_node(front, amount):
    return node("refund", front, amount, f"http://127.0.0.1:{front.own_port}")


def passes_refuses_and_asks(front, api, call, passing, refused, asking):
    assert "answer" in call(passing)
    assert "The gate did not run this call" in call(refused)["error"]
    assert f"{front.server.pages}/requests/" in call(asking)["error"]
    assert len(api.seen) == 1
    front.approve()
    assert "answer" in call(asking)
    assert "HUMAN_APPROVAL_REQUIRED" in call(asking)["error"]
    assert [seen.headers["authorization"] for seen in api.seen] == [f"Bearer {CREDENTIAL}"] * 2


@pytest.mark.parametrize("refund", [refund_in_python, refund_in_node])
def test_stripe_passes_refuses_asks_and_retries_a_lost_answer_as_one_refund(gate, api, refund):
    front = Fronted(gate, api.url, ANY_CHARGE, more=KEYED, own_port=free_port())
    api.answer = lambda seen: {"id": "re_1"}
    passes_refuses_and_asks(front, api, lambda amount: refund(front, amount), 1800, 40000, 6000)
    assert api.seen[0].form == [("amount", "1800"), ("charge", "ch_18"), ("metadata[0]", "a&b")]

    api.seen.clear()
    api.answer = lambda seen: HANG_UP if len(api.seen) == 1 else {"id": "re_2"}
    assert refund(front, 100) == {"answer": {"id": "re_2"}}
    first, again = api.seen
    assert first.headers["idempotency-key"] == again.headers["idempotency-key"]
    assert first.body == again.body
    assert front.spent() == 18 + 60 + 1


def test_octokit_passes_refuses_asks_and_pages_through_the_gate(gate, api):
    front = Fronted(gate, api.url, GITHUB, "github")
    passes_refuses_and_asks(front, api, lambda v: node("label", front, v), "bug", "release", "idea")
    assert json.loads(api.seen[0].body) == {"labels": ["bug"], "title": "Broken"}

    link = {"Link": f'<{api.url}/repositories/7/issues?page=2>; rel="next"'}
    api.answer = lambda seen: [{"number": 2}] if seen.query else (200, link, [{"number": 1}])
    assert node("pages", front) == {"answer": [{"number": 1}, {"number": 2}]}
    assert api.seen[-1].target == "/repos/shop/site/issues?page=2"

    assert "answer" in node("file", front, "docs/a b.md")
    assert api.seen[-1].target == "/repos/shop/site/contents/docs/a%20b.md"
    assert "dot segment" in node("file", front, "../../other/contents/x")["error"]


def test_slack_passes_refuses_and_asks(gate, api):
    front = Fronted(gate, api.url + "/api", SLACK, "slack")
    client = WebClient(front.key, base_url=front.url + "/")

    def post(channel):
        try:
            blocks = [{"type": "divider"}]
            return {"answer": client.chat_postMessage(channel=channel, text="Hi", blocks=blocks)}
        except SlackApiError as error:
            return {"error": str(error)}

    passes_refuses_and_asks(front, api, post, "team", "press", "sales")
    assert api.seen[0].path == "/api/chat.postMessage"
    assert dict(api.seen[0].form)["blocks"] == '[{"type":"divider"}]'
    assert client.conversations_history(channel="team")["ok"]
    assert (api.seen[-1].method, api.seen[-1].query) == ("GET", [("channel", "team")])
