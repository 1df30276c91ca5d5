"""The audit view and the gate's page, in a real browser."""

import json
import re
import shutil
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, PAY, pay, refund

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
    expect(page.get_by_role("region", name="Budgets").locator("tbody tr").first).to_contain_text(
        "120.00 of 100.00 CNY over"
    )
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


def test_each_call_is_one_story_of_who_agreed_what_ran_and_how_it_ended(desk):
    desk.start(PAY)
    gate, kim = desk.gate, desk.enrol("kim", "--role", "auditor")
    token = desk.server.post("/v1/issue", desk.app, pay(18, "ann") | ALICE)["token"]
    for dollars in [400, 18, 18]:
        shown = pay(dollars, "ann") | {"token": token, "agent": "bot"}
        ran = desk.server.post("/v1/redeem", desk.app, shown)["intent_id"]
    gate.run("settle", ran, "done")
    granted = desk.propose(pay(9, "bea"))["intent_id"]
    gate.run("approve", granted, "--as", "bob", "--grant")
    failed = desk.server.post("/v1/authorize", desk.app, pay(7, "bea") | ALICE)["intent_id"]
    gate.run("settle", failed, "failed")
    edited = desk.propose(pay(300, "cy"))["intent_id"]
    gate.run("approve", edited, "--as", "dan", "--with", json.dumps(pay(3, "cy")["arguments"]))

    def story(query):
        found = kim.open(f"{desk.server.pages}/audit?{query}").locator(".story")
        expect(found).to_have_count(1)
        return found

    attacked = story("code=INTENT_MISMATCH")
    expect(attacked.locator(".ending")).to_have_text("ran")
    expect(attacked.locator("> .arguments .value")).to_have_text(["ann@example.com", "18.00 USD"])
    for code in ["INTENT_MISMATCH", "REPLAY"]:
        expect(attacked.locator("summary")).to_contain_text(f"1 attempt refused: {code}")
        expect(attacked.locator(".steps li", has_text=code)).not_to_contain_text("done")
    summary = story(f"intent={failed[:30].upper()}").locator("summary")
    expect(summary).to_contain_text("failed, and not charged")
    expect(summary).to_contain_text("under a grant from bob")
    expect(story(f"intent={edited}")).to_contain_text("edited by dan")
    values = kim.page.locator(".story > .arguments .value")
    expect(values).to_have_text(["cy@example.com", "300.00 USD", "cy@example.com", "3.00 USD"])


def test_search_puts_an_exact_value_first_and_says_what_is_wrong(desk):
    desk.start(settings="[limits]\npending_per_agent = 100")
    kim = desk.enrol("kim", "--role", "auditor", timezone_id="Pacific/Kiritimati")
    exact = desk.propose(refund(1, "A-77"))
    for number in range(60):
        desk.propose(refund(1, f"A-77{number}"))
    desk.gate.run("freeze", "--agent", "other")

    def search(query, path="audit"):
        return kim.open(f"{desk.server.pages}/{path}?{query}").locator("main")

    expect(search("text=a-77").locator(".story").first).to_contain_text(exact["intent_id"])
    expect(search("agent=OTHER").locator(".record")).to_contain_text(["freeze agent other"])
    expect(search("event=freeze").locator(".record")).to_have_count(1)
    made = datetime.fromisoformat(kim.page.locator("time").get_attribute("datetime"))
    expect(kim.page.locator("time")).to_contain_text("GMT+14")
    local_day = (made + timedelta(hours=14)).date()
    for day, count in [(local_day, 1), (local_day - timedelta(days=1), 0)]:
        for label in ["From", "To"]:
            kim.page.get_by_label(label, exact=True).fill(str(day))
        kim.page.get_by_role("button", name="Search").click()
        expect(kim.page).to_have_url(re.compile(f"from={day}.*from_offset=840"))
        expect(kim.page.locator(".record")).to_have_count(count)
    for path, name in [("audit", "before"), ("gate", "skip"), ("", "after"), ("gate", "period")]:
        expect(search(f"{name}=x", path)).to_contain_text(f"`{name}` in the address must be")
    expect(search("after=x", "gate")).to_contain_text("not the cursor of a balance")


def test_the_report_agrees_with_the_command_across_the_archive_and_the_page_is_live(desk):
    desk.start(PAY)
    gate, kim = desk.gate, desk.enrol("kim", "--role", "operator")
    requests = [desk.propose(pay(9, to))["intent_id"] for to in "abc"]
    gate.run("approve", requests[0], "--as", "bob", "--with", json.dumps(pay(1)["arguments"]))
    desk.server.post("/v1/authorize", desk.app, pay(1) | ALICE | {"user": "gone"})
    gate.run("audit", "erase", "--user", "gone")
    archive = gate.folder / "archive"
    gate.run("audit", "archive", "--before", "2999-01-01", "--to", archive)
    report = gate.json("report")
    assert (report["asked"], [rule["why"] for rule in report["rules"]]) == (4, ["risk"])
    page = kim.open(f"{desk.server.pages}/gate")
    asks = page.get_by_role("region", name="What asks most")
    expect(asks).to_contain_text("In the last 30 days, 0 calls ran and 4 asked")
    desk.propose(pay(9, "d"))
    expect(asks).to_contain_text("pay risk: 4 asked, 0 approved, 1 rejected")
    expect(page.locator("#agent-names option")).to_have_attribute("value", "bot")

    page.get_by_label("Its name").fill("bot")
    page.get_by_label("Its name").press("Enter")
    page.get_by_label("Why it may go on").fill("False alarm")
    page.get_by_label("Why it may go on").press("Enter")
    expect(page.get_by_role("button", name="Lift")).to_have_count(0)
    assert gate.audit("--agent", "bot")[-1]["note"] == "False alarm"

    desk.server.stop()
    shutil.rmtree(archive)
    page = kim.open(f"{gate.serve(desk.server.port).pages}/audit")
    expect(page.get_by_role("alert")).to_contain_text("The search stopped early")
    expect(page.locator(".record", has_text="False alarm")).to_contain_text("thaw")
