"""Receivers of webhooks that refuse, as real ones do."""

import json

from support.gate import ALICE, PAY, eventually, pay
from support.receiver import webhook

NOTED = PAY.replace("to {to}", "for {note}")


def chat(receiver):
    return f'[webhooks.chat]\nurl = "{receiver.url}"\nformat = "slack"\nevents = ["pending"]\n'


def test_a_message_that_grows_when_it_is_escaped_still_fits_discord(gate, receiver):
    app, server = gate.init(NOTED, chat(receiver)).app_key(), gate.serve()
    caller = ALICE | {"user": "&" * 200, "agent": "😀" * 60}
    for number, text in enumerate(["&", "<", "@", "😀", "://", ">"], 1):
        assert server.post("/v1/propose", app, pay(number, note=text * 300) | caller).status == 202
    eventually(lambda: receiver.posts)
    for _, _, body in receiver.posts:
        text = json.loads(body)["text"]
        assert len(text.encode("utf-16-le")) // 2 <= 2000
        assert text.count("&") == text.count(";") > 0


def test_a_chat_message_that_is_refused_holds_up_no_other_and_a_404_stops_all(gate, receiver):
    receiver.answer_json = lambda message: (400 if "first" in message["text"] else 200, {})
    app, server = gate.init(NOTED, chat(receiver)).app_key(), gate.serve()
    for name in ["first", "second"]:
        server.post("/v1/propose", app, pay(1, note=name) | ALICE | {"user": name})
    eventually(lambda: [status for status, _, _ in receiver.posts] == [400, 200])
    assert server.metric('oncegate_webhook_deliveries_total{webhook="chat",outcome="dropped"}') == 1

    receiver.answer_json = lambda _: (404, {"message": "Unknown Webhook"})
    server.post("/v1/propose", app, pay(3) | ALICE)
    eventually(lambda: server.events("webhook_stopped"))
    assert server.metric("oncegate_webhook_failing") == 1


def test_a_signed_message_that_is_refused_holds_up_no_other_and_outlives_a_restart(gate, receiver):
    def answer(message):
        return 400 if "first" in message["data"]["summary"] else 200, {}

    def taken():
        return [json.loads(body)["data"]["summary"] for s, _, body in receiver.posts if s == 200]

    receiver.answer_json = answer
    app, server = gate.init(NOTED, webhook(receiver, "pending")).app_key(), gate.serve()
    for name in ["first", "second"]:
        server.post("/v1/propose", app, pay(1, note=name) | ALICE)
    eventually(lambda: any("second" in summary for summary in taken()))
    eventually(lambda: [status for status, _, _ in receiver.posts].count(400) > 1)
    server.stop()
    receiver.answer_json = lambda _: (200, {})
    gate.serve()
    eventually(lambda: any("first" in summary for summary in taken()))
