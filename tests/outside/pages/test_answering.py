"""Answering outside the browser: HTTP, chat, the desktop and the terminal."""

import json
import os
import pty
import select
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from support.gate import ALICE, BINARY, PAY, eventually, pay
from support.receiver import webhook


def test_an_executor_reads_waits_for_and_withdraws_only_its_own_requests(gate):
    own, other = gate.init(PAY).key("own", "executor"), gate.key("other", "executor")
    bob, server = gate.key("bob", "approver"), gate.serve()
    first, second = (
        "/v1/intents/" + server.post("/v1/authorize", own, pay(1, to) | ALICE)["intent_id"]
        for to in "ab"
    )
    assert [server.get(first, key).status for key in [own, other]] == [200, 404]
    assert {server.post(f"{first}/{verb}", other).status for verb in ["collect", "withdraw"]} == {
        404
    }
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(server.post, f"{first}/collect?wait=30", own)
        server.post(f"{first}/approve", bob)
    assert waited.result()["code"] == "APPROVED_BY_HUMAN" and "token" not in waited.result().json
    assert server.post(f"{second}/withdraw", own).status == 200
    assert server.post(f"{second}/approve", bob).status == 409


def test_many_answers_grants_and_edits_over_http_are_announced(gate, receiver):
    agent, server = gate.init(PAY, webhook(receiver, "answered")).agent_key(), gate.serve()
    bob, carol = (gate.key(name, "approver") for name in ["bob", "carol"])
    a, b, c, d = (server.post("/v1/propose", agent, pay(9, to))["intent_id"] for to in "abcd")
    server.post("/v1/reject", bob, {"ids": [a], "reason": "No"})
    answers = server.post("/v1/approve", bob, {"ids": [a, b]}).json
    assert "is rejected" in answers[0]["error"] and answers[1]["decision"]["decision"] == "allow"
    assert server.post(f"/v1/intents/{c}/approve", bob, {"grant": {"calls": 1}})["grant_id"] == c
    assert [len(server.get("/v1/grants", key)["items"]) for key in [bob, carol]] == [1, 0]
    revoked = [server.post(f"/v1/grants/{c}/revoke", key).status for key in [carol, bob]]
    assert revoked == [404, 200]
    new = server.post(f"/v1/intents/{d}/approve", bob, {"with": pay(1)["arguments"]})["intent_id"]
    assert server.post(f"/v1/intents/{d}/collect", agent)["replacement"]["intent_id"] == new
    eventually(lambda: len(receiver.delivered("answered")) == 5)
    said = [(m["answer"], m["by"], m["agent"], m["reason"]) for m in receiver.delivered("answered")]
    assert said[:2] == [("reject", "bob", "bot", "No"), ("approve", "bob", "bot", None)]


def test_a_burst_is_one_message_in_chat_and_on_the_desktop_and_text_stays_text(gate, receiver):
    notices = gate.write("notices", "")
    script = gate.write("notify-send", f'#!/bin/sh\nprintf "%s\\0" "$3" >> {notices}\n')
    script.chmod(0o755)
    gate.env["PATH"] = f"{gate.folder}:{gate.env['PATH']}"
    chat = f'[webhooks.chat]\nurl = "{receiver.url}"\nformat = "slack"\nevents = ["pending"]\n'
    policy = PAY.replace("to {to}", "for {note}")
    app = gate.init(policy, chat + "[approval]\ndesktop_notice = true").app_key()
    gate.serve().stop()
    task = gate.json("task", "begin", "--user=a", "--agent=b", "--permission=*:*", "--title=<b>")
    hostile = "`<!channel> @everyone <https://evil.example|click>\n*x*"
    for number in range(8):
        arguments = json.dumps(pay(number + 1, note=hostile)["arguments"])
        gate.run("authorize", "pay", arguments, "--task", task["task_id"], status=3)
    alone = gate.serve().post("/v1/authorize", app, pay(1) | ALICE)
    eventually(lambda: len(receiver.posts) == 2 and notices.read_text().count("\0") == 2)
    burst, single = (json.loads(body)["text"] for _, _, body in receiver.posts)
    assert burst.startswith("8 requests wait") and "and 3 more" in burst and len(burst) < 2000
    assert not any(markup in burst for markup in ["<", "@everyone", "https://evil", "\n*x*"])
    assert all(line.count("`") % 2 == 0 for line in burst.splitlines())
    assert single.endswith(alone["approval_url"]) and "<" not in notices.read_text()


def test_watching_in_a_terminal_takes_a_key_but_none_that_was_typed_ahead(gate):
    gate.init(PAY)
    near, far = pty.openpty()
    command = [BINARY, "pending", "--watch", "--as", "bob"]
    streams = {"stdin": far, "stdout": far, "stderr": far}
    watcher = subprocess.Popen(command, cwd=gate.folder, env=gate.env, **streams)

    def read_until(text, seen=b""):
        while text.encode() not in seen:
            assert select.select([near], [], [], 30)[0], seen
            seen += os.read(near, 4096)
        return seen.decode()

    def ask(to, key):
        call = ["pay", json.dumps(pay(1, to)["arguments"]), "--user=a", "--agent=b"]
        request = gate.json("authorize", *call, "--permission=*:*", status=3)
        assert f"{to}@example.com" in read_until("[q]uit?")
        time.sleep(1)
        os.write(near, key)
        return request["intent_id"]

    try:
        read_until("waiting for requests")
        os.write(near, b"aaa")
        ids = [ask("skipped", b"s"), ask("granted", b"g"), ask("rejected", b"r")]
        read_until("why")
        os.write(near, b"Not now\n")
        ids.append(ask("left", b"q"))
        assert watcher.wait(30) == 0
    finally:
        watcher.kill()
    states = [gate.json("show", id)["state"] for id in ids]
    assert states == ["pending", "approved", "rejected", "pending"]
    assert gate.json("show", ids[2])["rejected"]["reason"] == "Not now"
    assert len(gate.json("grant", "list")) == 1
