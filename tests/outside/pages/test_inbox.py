"""Asking a person once, in Chromium: many at once, grants, edits, and what the pages tell."""

import json

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, LOGIN, PAY, ROOT, pay
from support.people import press

AXE = ROOT / "node_modules/axe-core/axe.min.js"
REMIND = """
[tools.remind]
action = "send"
resource = "mail"
risk = "high"
summary = "Remind {to}"
fields = { subject = "text", body = "text", to = "email" }

[tools.edit_file]
action = "write"
resource = "files"
risk = "high"
fields = { old_string = "text", new_string = "text", path = "path" }
"""
BUDGET = PAY.replace("max_per_call", 'budgets = ["day"], max_per_call') + (
    '[budgets.day]\nlimit = "100 USD"\nper = "user"\nwindow = "day"\noverrun = "ask"\n'
)
PHONE = {"viewport": {"width": 360, "height": 740}}
direct = pytest.mark.parametrize("desk", ["direct"], indirect=True)


def remind(number, body="Hello,\n\nyour invoice is due.\n"):
    arguments = {"to": f"customer{number}@example.com", "subject": "Invoice", "body": body}
    return {"tool": "remind", "arguments": arguments}


def test_one_touch_answers_38_of_40_and_not_a_41st_that_came_meanwhile(desk):
    desk.start(REMIND)
    bob = desk.enrol("bob")
    task = desk.server.post("/v1/tasks", desk.app, ALICE | {"title": "Chase invoices"})["task_id"]

    def run(number):
        return desk.authorize(remind(number) | {"task": task})

    assert {run(number) for number in range(40)} == {"HUMAN_APPROVAL_REQUIRED"}
    page = bob.open(desk.server.pages)
    expect(page.get_by_role("heading", level=2)).to_contain_text("Chase invoices")
    assert page.get_by_text("your invoice is due").count() == 1
    assert page.get_by_role("columnheader").all_inner_texts() == ["Request", "to"]
    for number in [3, 17]:
        page.get_by_role("checkbox", name=f"Remind customer{number}@example.com").uncheck()
    page.route("**/ui/answer", lambda route: (run(40), route.continue_()))
    page.get_by_role("button", name="Approve 38 with passkey").click()
    expect(page.get_by_role("status")).to_have_text("3 requests waiting")
    expect(page.get_by_role("button", name="Approve 0 with passkey")).to_be_visible()
    assert [number for number in range(41) if run(number) != "OK"] == [3, 17, 40]
    assert "OK" not in map(run, range(41))
    replayed = desk.gate.json("audit", "replay")
    assert (replayed["ok"], replayed["assertions"]) == (True, 1)
    receipt = desk.gate.run("audit", "receipt", desk.gate.audit("--code", "OK")[0]["intent_id"])
    assert "signed with a passkey" in receipt.stdout


@direct
def test_a_signed_list_is_good_for_no_other_list_terms_or_edit(desk):
    desk.start(PAY)
    bob, (a, b) = desk.enrol("bob"), (desk.propose(pay(9, to)) for to in "ab")
    one, both = ({r["intent_id"]: r["args_hash"] for r in rs} for rs in [[a], [a, b]])
    signed = bob.sign_for({"to": "answer", "answer": {"requests": one}})
    for forged in [
        {"requests": both},
        {"requests": one, "grant": {"seconds": 1, "calls": 1}},
        {"requests": one, "overruns": ["day"]},
        {"requests": one, "rejection": ""},
    ]:
        status, problem = bob.post("answer", signed | {"asked": {"to": "answer", "answer": forged}})
        assert (status, problem["detail"]) == (403, "the passkey signed something else")
    shown = bob.post("edit", {"id": b["intent_id"], "changes": {"amount": "100"}})[1]
    edit = {"requests": {b["intent_id"]: b["args_hash"]}, "edit": shown["args_hash"]}
    assert [bob.post("answer", signed)[0] for _ in range(2)] == [200, 403]
    swapped = {"arguments": json.dumps(pay(400, "b")["arguments"])}
    answered = bob.post("answer", bob.sign_for({"to": "answer", "answer": edit}) | swapped)[1]
    assert "not the call that the page showed" in answered["answers"][0]["error"]

    bob.post("answer", bob.sign_for({"to": "answer", "answer": {"requests": both}}))
    desk.server.stop()
    assert desk.gate.json("audit", "replay")["ok"]
    desk.gate.rewrite_last_record(b["args_hash"], a["args_hash"])
    assert "is not what record" in json.dumps(desk.gate.json("audit", "replay", status=1))


def test_an_approver_edits_400_to_18_and_grants_calls_like_another(desk):
    desk.start(PAY)
    bob, request = desk.enrol("bob"), desk.propose(pay(400, note="two\nlines"))
    page = bob.open(request["approval_url"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Pay 400.00 USD to kim@example.com")
    values = ["kim@example.com", "two\nlines", "400.00 USD"]
    assert page.locator(".arguments .value").all_inner_texts() == values
    press(page, "e")
    page.get_by_label("amount").fill("60000")
    page.get_by_role("button", name="Check the edit").click()
    expect(page.locator("#edit").get_by_role("alert")).to_contain_text("the limit for one call")
    page.get_by_label("amount").fill("1800")
    page.get_by_role("button", name="Check the edit").click()
    expect(page.locator("#edited")).to_contain_text("18.00 USD")
    page.get_by_role("button", name="Approve the edit").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Pay 18.00 USD")
    codes = [desk.authorize(pay(dollars, note="two\nlines")) for dollars in [400, 18, 18]]
    assert codes == ["REJECTED", "OK", "HUMAN_APPROVAL_REQUIRED"]

    page.get_by_role("link", name="Next request").click()
    expect(page.locator("main")).to_contain_text("The same call already ran")
    press(page, "g")
    expect(page.locator("#grant")).to_contain_text("note, amount may be anything")
    page.get_by_label("Calls", exact=True).fill("2")
    page.get_by_role("button", name="Approve and grant").click()
    expect(page.get_by_role("region", name="Its grant")).to_contain_text("2 of 2 calls left")
    assert desk.authorize(pay(1)) == "OK"
    page.get_by_role("link", name="Your answers").click()
    expect(page.locator(".requests .tag")).to_have_text(
        ["approved", "with a grant", "approved", "edited"]
    )
    page.get_by_role("button", name="End this grant").click()
    expect(page.get_by_role("button", name="End this grant")).to_be_hidden()
    assert desk.authorize(pay(2)) == "HUMAN_APPROVAL_REQUIRED"
    assert desk.gate.json("audit", "replay")["assertions"] == 2


@direct
def test_the_forecast_counts_approvals_and_an_approval_covers_the_overrun_that_it_showed(desk):
    desk.start(BUDGET)
    bob, requests = desk.enrol("bob"), [desk.propose(pay(40, to)) for to in "abcd"]
    page = bob.open(desk.server.pages)
    expect(page.locator(".batch")).to_contain_text("together need 160.00 USD")
    page.get_by_role("checkbox", name="d@example.com").uncheck()
    expect(page.locator("[data-total]")).to_have_text("120.00 USD")
    expect(page.locator(".batch")).to_contain_text("together need 120.00 USD")
    page.get_by_role("checkbox", name="c@example.com").uncheck()
    expect(page.get_by_text("together need")).to_be_hidden()
    desk.gate.run("approve", *(request["intent_id"] for request in requests[:3]), "--as", "carol")
    bob.open(requests[2]["approval_url"])
    expect(page.get_by_role("status")).to_contain_text("Approved, but the budget `day`")
    bob.open(requests[3]["approval_url"])
    expect(page.get_by_role("row", name="day")).to_contain_text("-20.00 USD -60.00 USD over")
    bob.approve(requests[3])
    assert [desk.authorize(pay(40, to)) == "OK" for to in "abcd"] == [True, True, False, True]
    assert desk.gate.json("audit", "replay")["ok"]


@direct
def test_ordinary_text_is_not_red_a_replacement_is_a_diff_and_a_mask_is_not_mimicked(desk):
    desk.start(REMIND + LOGIN)
    bob = desk.enrol("bob")

    def shown(call):
        return bob.open(desk.propose(call)["approval_url"])

    ordinary = "Hi,\r\n\tthe family 👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 می\u200cروم\u00a0!\n"
    assert shown(remind(1, ordinary)).locator("mark").count() == 0
    assert shown(remind(1, "pay\u200dpal\rx 👨\u200d\u200d👩")).locator("mark").count() == 4
    change = {"path": "/a", "old_string": "same\nold\n", "new_string": "same\nnew\n"}
    page = shown({"tool": "edit_file", "arguments": change})
    expect(page.locator(".diff > *")).to_have_text(["same", "old", "new"])
    expect(page.locator(".diff ins")).to_have_text("new")
    page = shown({"tool": "login", "arguments": {"name": "[secret]", "password": "hush-hush"}})
    expect(page.locator(".arguments div:has(.secret) dt")).to_have_text("password")


@direct
def test_rows_stay_under_the_pointer_and_keys_answer_them(desk):
    desk.start(PAY)
    bob, requests = desk.enrol("bob"), [desk.propose(pay(1, to)) for to in "abc"]
    page = bob.open(desk.server.pages)
    row = page.get_by_role("row", name="c@example.com")
    row.hover()
    place = row.bounding_box()
    desk.gate.run("reject", requests[0]["intent_id"], "--as", "carol")
    desk.propose(pay(1, "late"))
    expect(page.locator("#arrivals")).to_contain_text("late@example.com")
    assert row.bounding_box() == place
    page.get_by_label("Why you reject").fill("Not <b>now</b>")
    row.get_by_role("checkbox").focus()
    for key in "xr":
        press(page, key)
    expect(page.get_by_role("status")).to_have_text("2 requests waiting")
    bob.open(requests[1]["approval_url"])
    expect(page.get_by_role("status")).to_contain_text("Rejected by bob Not <b>now</b>")
    press(page, "n")
    expect(page.get_by_role("heading", level=1)).to_contain_text("c@example.com")
    press(page, "a")
    expect(page.get_by_role("status")).to_contain_text("Approved.")


@direct
def test_a_page_says_when_it_is_stale_recovers_from_a_hung_poll_and_explains_itself(desk):
    desk.start(PAY)
    bob, request = desk.enrol("bob"), desk.propose(pay(1))
    page, hung = bob.open(request["approval_url"]), []
    page.route("**/requests/*", lambda route: hung.append(route))
    expect(page.locator("#stale")).to_contain_text("The gate is not answering")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#stale")).to_be_hidden()
    page.context.set_offline(True)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#answer").get_by_role("alert")).to_contain_text("did not answer")
    expect(page.locator("#stale")).to_contain_text("You are offline")
    page.context.set_offline(False)
    expect(bob.open(f"{desk.server.pages}/nowhere").locator("main")).to_contain_text("no page at")
    assert desk.server.get("/nowhere")["status"] == 404


@direct
def test_a_thousand_requests_can_be_paged_and_searched_at_a_phones_width(desk):
    desk.start(REMIND, "[limits]\npending_per_agent = 1000")
    page = desk.enrol("bob", **PHONE).page
    for number in range(1000):
        desk.propose(remind(number))
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("The oldest 50 requests")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.get_by_role("button", name="Approve 50")).to_be_in_viewport()
    expect(page.locator(".batch")).to_contain_text("950 more of these wait on other pages")
    for first in range(50, 300, 50):
        page.get_by_role("link", name="Later requests").click()
        expect(page.get_by_role("rowheader").first).to_have_text(
            f"Remind customer{first}@example.com"
        )
    page.get_by_label("Search").fill("CUSTOMER999@")
    press(page, "Enter")
    expect(page.get_by_role("rowheader")).to_have_text(["Remind customer999@example.com"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
@direct
def test_the_pages_pass_an_accessibility_check(desk, scheme):
    desk.start(BUDGET + REMIND)
    bob = desk.enrol("bob", "--role", "approver,operator", color_scheme=scheme)
    change = {"path": "/a", "old_string": "old", "new_string": "new\u202e"}
    calls = [pay(90), pay(80, "lee"), {"tool": "edit_file", "arguments": change}, remind(1)]
    requests = [desk.propose(call) for call in calls]
    desk.gate.run("approve", requests[0]["intent_id"], "--as", "bob", "--grant")
    desk.propose(pay(70, "sam"))
    paths = ["/", "/answers", "/audit", "/gate", "/enrol#dead", "/nowhere"]
    for url in [desk.server.pages + path for path in paths] + [r["approval_url"] for r in requests]:
        page = bob.open(url)
        expect(page.get_by_text("ing…")).to_have_count(0)
        page.evaluate("document.querySelectorAll('details').forEach((part) => part.open = true)")
        page.evaluate(AXE.read_text())
        found = page.evaluate("axe.run()")["violations"]
        assert [(fault["id"], fault["nodes"][0]["html"]) for fault in found] == [], url
