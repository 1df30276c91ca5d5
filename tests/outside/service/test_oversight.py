"""The audit view and the gate's page, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, refund

pytestmark = pytest.mark.parametrize("desk", ["direct"], indirect=True)


def test_an_operator_freezes_one_agent_and_sees_what_others_do(desk):
    desk.start()
    request, kim = desk.propose(refund(18)), desk.enrol("kim", "--role", "operator")
    page = kim.open(f"{desk.server.pages}/gate")
    expect(page.locator("main")).to_contain_text("create_refund risk: 1 asked")
    page.get_by_label("Its name").fill("bot")
    page.get_by_label("Reason").fill("<b>leak</b>")
    page.get_by_role("button", name="Stop it").click()
    expect(page.locator(".banner").first).to_contain_text("by kim: <b>leak</b>")
    assert desk.authorize(refund(1)) == "READ_ONLY"
    assert desk.gate.audit("--agent", "kim")[-1]["credential"] == "passkey"

    desk.gate.run("freeze")
    expect(page.get_by_role("button", name="Thaw")).to_be_visible()
    page.get_by_role("button", name="Lift").click()
    expect(page.get_by_role("button", name="Lift")).to_have_count(0)
    expect(kim.open(request["approval_url"]).get_by_role("status")).to_contain_text("a freeze")
    desk.gate.run("audit", "erase", "--user", "alice")
    expect(kim.open(request["approval_url"]).locator("main")).to_contain_text("have been erased")


def test_the_switch_works_while_the_policy_does_not_load(desk):
    desk.start()
    kim = desk.enrol("kim", "--role", "operator")
    publisher = desk.gate.json("policy", "keygen", "security")["public_key"]
    desk.server.stop()
    desk.gate.configure(f'[policy]\npublishers = ["{publisher}"]')
    page = kim.open(f"{desk.gate.serve(desk.server.port).pages}/gate")
    expect(page.locator("main")).to_contain_text("Every call is refused")
    page.get_by_role("button", name="Freeze").click()
    expect(page.get_by_role("button", name="Thaw")).to_be_visible()


def test_budgets_come_fullest_first_and_fit_a_phone(desk):
    desk.start()
    for number in range(99):
        call = refund(1, **ALICE | {"user": f"user{number}"})
        token = desk.server.post("/v1/issue", desk.app, call)["token"]
        desk.server.post("/v1/redeem", desk.app, refund(1, token=token, agent="bot"))
    token = desk.server.post("/v1/issue", desk.app, refund(9, **ALICE | {"user": "x" * 200}))[
        "token"
    ]
    spent = desk.server.post("/v1/redeem", desk.app, refund(9, token=token, agent="bot"))
    desk.gate.run("budget", "correct", spent["intent_id"], "120", "CNY")
    kim = desk.enrol("kim", "--role", "auditor", viewport={"width": 360, "height": 700})
    page = kim.open(f"{desk.server.pages}/gate")
    expect(page.locator("tbody tr").first).to_contain_text("120.00 of 100.00 CNY over")
    expect(page.get_by_role("link", name="More")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Owner or budget").fill("USER42")
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("progressbar", name="Share spent")).to_have_count(1)


def test_an_auditor_finds_a_refund_by_its_order_and_sees_who_really_approved(desk):
    desk.start()
    request, kim = desk.propose(refund(18, "AB-77")), desk.enrol("kim", "--role", "auditor")
    desk.gate.env["USER"] = "mallory"
    desk.gate.run("approve", request["intent_id"], "--as", "bob")
    shown = {"tool": "read_order", "agent": "bot", "token": desk.collect(request)["token"]}
    desk.server.post("/v1/redeem", desk.app, shown)

    def search(query):
        return expect(kim.open(f"{desk.server.pages}/audit?{query}").locator("main"))

    search("text=ab-77").to_contain_text("Refund 18.00 CNY")
    search("approver=BOB").to_contain_text("by bob for alice, sent by mallory")
    search("code=intent_mismatch").to_contain_text("Approved for the toolcreate_refund")
    search("user=kim").to_contain_text("Rolesauditor")
    search("user=alice&intent=zz").to_contain_text("The intent id is malformed")
    expect(kim.page.get_by_label("User")).to_have_value("alice")
