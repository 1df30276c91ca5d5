"""The approval pages, in Chromium with a virtual authenticator."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, BINARY, LOGIN, MAIL, PASSWORD, REFUNDS, accepts, eventually, refund
from support.people import Person
from support.receiver import webhook
from support.wire import RECORDER, Wire

NOTE = """
[tools.note]
action = "send"
resource = "notes"
risk = "high"
summary = "Send {text}"
fields = { text = "text", id = { type = "integer", optional = true } }
"""
FINANCE = 'approval = { count = 2, groups = ["finance"], user_counts = false }\nsummary'


def test_the_first_runs_link_enrols_once_and_one_click_approves(gate, browser):
    server = gate.serve()
    owner = Person(browser).enrol(server.greeting["invitation"])
    agent, page = server.greeting["keys"]["agent"], owner.page
    request = server.post("/v1/propose", agent, refund(18)).json
    page.get_by_role("link", name="Refund 18.00 CNY on order 0018").click()
    for fact in ["agent", "create_refund", "high risk", "the call's risk is high", "min left"]:
        expect(page.get_by_role("main")).to_contain_text(fact)
    expect(page.get_by_role("row", name="refunds")).to_contain_text("100.00 CNY 82.00 CNY")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved. The agent can now")
    expect(page.get_by_role("button", name="Approve")).to_be_hidden()
    assert "token" in server.post(f"/v1/intents/{request['intent_id']}/collect", agent).json
    assert gate.json("audit", "replay")["assertions"] == 1

    late = Person(browser).open(server.greeting["invitation"])
    expect(late.get_by_role("alert")).to_contain_text("has been used")


def test_the_link_alone_grants_nothing_and_a_keyboard_is_enough(desk, receiver):
    desk.start(REFUNDS, webhook(receiver, "pending"))
    bob = desk.enrol("bob")
    bob.page.get_by_role("button", name="Sign out").click()
    expect(bob.page.get_by_role("heading")).to_have_text("Sign in")
    request = desk.propose(refund(18))
    page = bob.open(eventually(lambda: receiver.delivered("pending"))[0]["approval_url"])
    expect(page.locator("body")).not_to_contain_text("0018")
    page.get_by_role("button", name="Sign in").press("Enter")
    page.get_by_label("If you reject").press_sequentially("Ask for a receipt first")
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("Rejected")
    expect(page.get_by_role("status")).to_be_focused()
    for answer in [desk.collect(request), desk.propose(refund(18))]:
        assert answer["code"] == "REJECTED"
        assert answer["message"].endswith("do not try it again: Ask for a receipt first")


def test_a_quorum_needs_two_people_of_the_group_who_are_not_the_user(desk):
    desk.start(REFUNDS.replace("summary", FINANCE))
    alice, bob, carol = (desk.enrol(n, "--group", "finance") for n in ["alice", "bob", "carol"])
    outsider, request = desk.enrol("dan"), desk.propose(refund(18))
    for person in [alice, outsider]:
        expect(person.open(desk.server.pages).get_by_role("status")).to_contain_text("0 requests")
        expect(person.open(request["approval_url"]).locator("main")).to_contain_text("not yours")
        assert person.post("answer", person.sign(request))[0] == 403
    bob.approve(request, "1 of 2 approvals")
    assert bob.post("answer", bob.sign(request)) == (200, {"code": "HUMAN_APPROVAL_REQUIRED"})
    carol.approve(request)
    assert desk.collect(request)["message"] == "approved by bob, carol"
    assert desk.gate.json("audit", "replay")["assertions"] == 3


def test_an_assertion_is_good_for_one_answer_to_one_intent_once(desk):
    desk.start(REFUNDS.replace("summary", FINANCE))
    bob, carol = (desk.enrol(name, "--group", "finance") for name in ["bob", "carol"])
    small, large = desk.propose(refund(18)), desk.propose(refund(50))
    signed = bob.sign(small)
    for forged in [
        signed["asked"] | {"id": large["intent_id"], "args_hash": large["args_hash"]},
        signed["asked"] | {"to": "reject", "reason": ""},
    ]:
        status, problem = bob.post("answer", signed | {"asked": forged})
        assert (status, problem["detail"]) == (403, "the passkey signed something else")
    assert carol.post("answer", signed)[0] == 403
    assert bob.post("answer", signed)[0] == 200
    assert "already been used" in bob.post("answer", signed)[1]["detail"]
    assert len(desk.gate.json("show", small["intent_id"])["approvers"]) == 1
    assert desk.gate.json("show", large["intent_id"])["approvers"] == []


@pytest.mark.parametrize("fault", ["isBogusSignature", "isBadUV", "isBadUP"])
def test_a_faulty_authenticator_approves_nothing(desk, fault):
    desk.start()
    bob, request = desk.enrol("bob"), desk.propose(refund(18))
    bob.devtools.send("WebAuthn.setResponseOverrideBits", bob.authenticator | {fault: True})
    bob.open(request["approval_url"]).get_by_role("button", name="Approve").click()
    expect(bob.page.get_by_role("alert")).to_contain_text("the passkey")
    assert desk.collect(request)["decision"] == "pending"


def test_every_argument_is_shown_in_full_as_text_and_is_what_runs(desk):
    desk.start(REFUNDS + NOTE + LOGIN)
    bob = desk.enrol("bob", "--role", "approver,auditor")
    hostile = "<img src=x onerror=alert(1)>{{ 7 * 7 }}" + "x" * 5000 + "\u202eevil\u200b end"
    note = {"tool": "note", "arguments": {"text": hostile, "id": 9007199254740993}}
    request = desk.propose(note)
    shown = hostile.replace("\u202e", "\\u{202e}").replace("\u200b", "\\u{200b}")
    page = bob.open(request["approval_url"])
    assert page.locator(".arguments .value").all_inner_texts() == [shown, "9007199254740993"]
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    login = desk.propose({"tool": "login", "arguments": {"name": "alice", "password": PASSWORD}})
    expect(bob.open(login["approval_url"]).locator(".arguments")).to_contain_text("[secret]")
    for url in [
        request["approval_url"],
        login["approval_url"],
        "/",
        "/audit",
        '/audit?user="><img>',
    ]:
        page = bob.open(url if url.startswith("http") else desk.server.pages + url)
        assert page.locator("main img").count() == 0
        assert PASSWORD not in page.content() and "\u202e" not in page.content()
    bob.approve(request)
    ran = desk.server.post("/v1/authorize", desk.app, note | ALICE)
    assert ran["arguments"] == note["arguments"]


def test_approving_one_of_several_calls_releases_only_that_and_retries_add_nothing(desk):
    desk.start()
    bob = desk.enrol("bob")
    requests = [desk.propose(refund(amount)) for amount in [18, 19, "18.0", 18]]
    expect(bob.page.get_by_role("status")).to_contain_text("2 requests waiting")
    bob.approve(requests[0])
    assert [desk.authorize(refund(19)), desk.authorize(refund(18))] == [
        "HUMAN_APPROVAL_REQUIRED",
        "OK",
    ]


def test_two_approvers_at_once_and_a_click_sent_twice_make_one_run(desk):
    desk.start()
    people, request = [desk.enrol("bob"), desk.enrol("carol")], desk.propose(refund(18))
    clicks = [(person.sign(request), person.headers()) for person in people] * 2
    with ThreadPoolExecutor() as pool:
        send = desk.server.post
        replies = list(pool.map(lambda c: send("/ui/answer", None, c[0], headers=c[1]), clicks))
        runs = list(pool.map(desk.authorize, [refund(18)] * 4))
    assert [reply.status for reply in replies].count(200) == runs.count("OK") == 1


def test_a_request_survives_a_restart_but_not_its_time_or_an_earlier_answer(desk):
    desk.start()
    bob, kept = desk.enrol("bob"), desk.propose(refund(18))
    desk.server.kill()
    desk.server = desk.gate.serve(desk.server.port, ONCEGATE_LIFETIMES_APPROVAL_SECONDS="1")
    late = bob.sign(kept)
    desk.gate.run("reject", kept["intent_id"], "--as", "carol")
    assert "is rejected" in bob.post("answer", late)[1]["detail"]

    brief = desk.propose(refund(19))
    time.sleep(1.1)
    assert "is expired" in bob.post("answer", bob.sign(brief))[1]["detail"]
    expect(bob.open(brief["approval_url"]).get_by_role("status")).to_contain_text("Expired")
    assert desk.collect(brief)["code"] == "EXPIRED"


def test_a_setting_makes_passkeys_the_only_way_from_a_risk_upward(desk):
    critical = NOTE.replace('"high"', '"critical"')
    desk.start(REFUNDS + critical, '[approval]\npasskeys_from = "critical"')
    bob, note = desk.enrol("bob"), {"tool": "note", "arguments": {"text": "hello"}}
    assert desk.server.post("/v1/issue", desk.app, refund(18, **ALICE)).status == 200
    request = desk.server.post("/v1/issue", desk.app, note | ALICE).json
    assert request["decision"] == "pending"
    by_key = desk.gate.key("bob", "approver")
    refused = desk.server.post(f"/v1/intents/{request['intent_id']}/approve", by_key)
    assert "only be approved with a passkey" in refused["detail"]
    desk.gate.run("approve", request["intent_id"], "--as", "bob", status=2)
    bob.approve(request)


def test_other_sites_can_neither_frame_the_pages_nor_post_to_them(desk):
    desk.start()
    operator = desk.enrol("olga", "--role", "operator")
    headers = operator.headers()
    policy = desk.server.get("/gate", headers=headers).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    for origin in [{}, {"Origin": "http://localhost:1"}, {"Origin": "null"}]:
        cross = {"Cookie": headers["Cookie"]} | origin
        assert desk.server.post("/ui/switch", None, {"frozen": True}, headers=cross).status == 403
    assert not desk.gate.json("status")["frozen"]
    desk.gate.run("person", "remove", "olga")
    assert desk.server.get("/gate", headers=headers).status == 401


def test_operators_see_mismatches_budgets_and_the_switch_and_approvers_do_not(desk):
    desk.start()
    olga, bob = desk.enrol("olga", "--role", "operator"), desk.enrol("bob")
    token = desk.server.post("/v1/issue", desk.app, refund(18, **ALICE))["token"]
    for amount in [400, 18]:
        desk.server.post("/v1/redeem", desk.app, refund(amount, token=token, agent="bot"))
    page = olga.page
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("Reason code").fill("intent_mismatch")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("details")).to_have_count(1)
    expect(page.locator(".differs .value")).to_have_text(["18.00", "400.00"])
    page.get_by_role("link", name="Gate", exact=True).click()
    expect(page.get_by_role("row", name="refunds")).to_contain_text("18.00 of 100.00 CNY")
    page.get_by_role("button", name="Freeze").click()
    expect(page.get_by_role("button", name="Thaw")).to_be_visible()
    assert desk.authorize(refund(1)) == "READ_ONLY"
    expect(bob.open(f"{desk.server.pages}/audit").locator("main")).to_contain_text("for operators")
    assert bob.post("switch", {"frozen": False})[0] == 403


@pytest.mark.parametrize("desk", ["direct"], indirect=True)
def test_replay_catches_an_assertion_that_the_passkey_did_not_make(desk):
    desk.start()
    desk.enrol("bob").approve(desk.propose(refund(18)))
    desk.server.stop()
    signature = desk.gate.audit()[-1]["assertion"]["signature"]
    forged = bytearray(base64.urlsafe_b64decode(signature + "=="))
    forged[-1] ^= 1
    desk.gate.rewrite_last_record(signature, base64.urlsafe_b64encode(forged).decode().strip("="))
    assert desk.gate.json("audit", "verify")["ok"]
    assert "signature is wrong" in json.dumps(desk.gate.json("audit", "replay", status=1))


def test_links_on_a_laptop_outlive_the_proxy_that_gave_them(gate, browser):
    gate.init(NOTE.replace("tools.note", "tools.pay"))
    command = [BINARY, "mcp", "--", *RECORDER]
    wires = [Wire(command, cwd=gate.folder, env=gate.env).initialize() for _ in range(2)]
    bob = Person(browser).enrol(gate.json("person", "invite", "bob")["url"])
    links = [wires[0].call("pay", text=text)["_meta"]["oncegate/decision"] for text in "abc"]
    for text, request in zip("abc", links, strict=True):
        if not wires:
            wires.append(Wire(command, cwd=gate.folder, env=gate.env).initialize())
        eventually(lambda: accepts(urlsplit(bob.origin).port))
        bob.approve(request)
        assert not wires[-1].call("pay", text=text)["isError"]
        wires.pop(0).close()


def test_a_request_says_in_plain_words_why_its_task_asks(desk):
    desk.start(MAIL)
    page = desk.enrol("alice").page
    task = desk.server.post("/v1/tasks", desk.app, ALICE | {"title": "Invite <b>Kim</b>"})["key"]
    call = {"tool": "send", "arguments": {"to": "lee@example.com"}}
    page.goto(desk.server.post("/v1/propose", task, call)["approval_url"])
    expect(page.locator("#task")).to_have_text("In the task Invite <b>Kim</b>")
    reason = "you did not name this address (`to`), and no trusted tool returned it"
    expect(page.locator(".facts")).to_contain_text(reason)
    expect(page.locator("#answer")).to_contain_text("later calls in this task can go there unasked")
