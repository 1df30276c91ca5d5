"""An approver can tell what a call does, and why it asks."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, PAY, pay

pytestmark = pytest.mark.parametrize("desk", ["direct"], indirect=True)

FILES = """
[tools.change]
action = "write"
resource = "files"
risk = "high"
fields.path = "path"
fields.old_string = { type = "text", optional = true }
fields.new_string = { type = "text", optional = true }
fields.text = { type = "text", optional = true }
"""
SHELL = """
[tools.shell]
action = "execute"
resource = "shell"
risk = "medium"
fields.command = { type = "shell", ask_unless = ["ls"], reason = "it can change files" }
"""
FETCH = """
[tools.fetch]
action = "send"
resource = "web"
risk = "medium"
grant = { same = ["url.host"], for = "30d", calls = 10000, lasting = true }
fields.url = { type = "url", ask_unless_vouched = "url" }
"""
COLUMNS = [f"column_{number}" for number in range(11)]
WIDE = PAY + "".join(f'fields.{name} = "token"\n' for name in COLUMNS)
LONG = "".join(f"line {number}\n" for number in range(300))
PATCH = "*** Begin Patch\n*** Update File: a\n@@\n same\n-old\n+new\n+more\n*** End Patch\n"
BROKEN = """(values) => values.filter((value) => {
  const range = document.createRange();
  range.selectNodeContents(value);
  return new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size > 1;
}).map((value) => value.textContent)"""


def test_a_change_shows_its_lines_with_a_count_and_folds_the_rest(desk):
    desk.start(FILES)
    bob = desk.enrol("bob")

    def shown(context=None, **arguments):
        call = {"tool": "change", "arguments": {"path": "/a", **arguments}, "context": context}
        return bob.open(desk.server.post("/v1/authorize", desk.app, call | ALICE)["approval_url"])

    page = shown(old_string=LONG, new_string=LONG.replace("line 150\n", "changed\n"))
    expect(page.locator(".change > p")).to_have_text("1 line added, 1 removed")
    folds = page.locator(".diff summary")
    expect(folds).to_have_text(["147 unchanged lines", "146 unchanged lines"])
    assert page.evaluate("document.documentElement.scrollHeight") < 1400
    folds.last.click()
    expect(page.locator(".diff").get_by_text("line 299")).to_be_visible()

    page = shown(text=PATCH)
    expect(page.locator(".change > p")).to_have_text("2 lines added, 1 removed")
    expect(page.locator(".diff ins")).to_have_text(["new", "more"])

    page = shown({"overwrites": "@@ -1 +1 @@\n-line zero\n+line 0\n"}, text=LONG)
    overwrites = page.get_by_role("region", name="overwrites an existing file")
    expect(overwrites.locator("del")).to_have_text("line zero")
    expect(page.locator(".arguments")).to_contain_text("300 lines")
    assert page.evaluate("document.documentElement.scrollHeight") < 1600


def test_search_finds_what_is_on_the_screen(desk):
    desk.start(PAY)
    bob = desk.enrol("bob")
    desk.propose(pay(66, "ann", note='For José "Pepe" O\u2019Neil'))
    desk.propose(pay(5, "lee", note="Rent"))
    page = bob.open(desk.server.pages)
    for words in ["66.00 USD", '"Pepe"', "pepe JOSE", "o'neil", "Jose\u0301"]:
        page.goto(f"{desk.server.pages}/?{urlencode({'q': words})}")
        expect(page.get_by_role("rowheader")).to_have_text(["Pay 66.00 USD to ann@example.com"])
    expect(page.locator(".batch")).to_contain_text("1 more of these waits outside this search")


@pytest.mark.parametrize("width", [390, 1280])
def test_amounts_and_names_stay_whole_in_13_columns(desk, width):
    desk.start(WIDE)
    bob = desk.enrol("bob", viewport={"width": width, "height": 800})
    for number in range(3):
        more = {name: f"value-{number}-of-{name}" for name in COLUMNS}
        desk.propose(pay(400 + number, f"customer{number}", **more))
    page = bob.open(desk.server.pages)
    expect(page.locator(".calls .value")).to_have_count(39)
    assert page.locator(".calls .value").evaluate_all(BROKEN) == []
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_page_says_truly_what_became_of_its_request(desk):
    desk.start(PAY.replace("summary", 'approval_waits = "1s"\nsummary'))
    bob, request = desk.enrol("bob"), desk.propose(pay(1))
    bob.approve(request, "Approved, but the agent did not make the call in time")

    page = bob.open(desk.propose(pay(2))["approval_url"])
    page.route(
        "**/requests/*", lambda route: route.continue_(url=f"{bob.origin}/requests/{'0' * 36}")
    )
    expect(page.get_by_role("status")).to_contain_text("there is no such request")
    expect(page.locator("#stale")).to_be_hidden()


def test_a_policy_gives_its_reason_in_words_and_the_command_that_asks_is_marked(desk):
    desk.start(SHELL)
    call = {"tool": "shell", "arguments": {"command": "ls && rm -r 'old logs' | ls"}}
    page = desk.enrol("bob").open(desk.propose(call)["approval_url"])
    expect(page.locator(".facts")).to_contain_text("it can change files")
    expect(page.locator(".arguments .value")).to_have_text(call["arguments"]["command"])
    expect(page.locator(".asking")).to_have_text(["rm -r 'old logs'"])


def test_in_a_quorum_all_must_grant_and_the_first_can_take_an_approval_back(desk):
    desk.start(PAY.replace("summary", "approval = { count = 2 }\nsummary"))
    bob, request = desk.enrol("bob"), desk.propose(pay(1))
    page = bob.open(request["approval_url"])
    page.get_by_label("Allow calls like it too").check()
    expect(page.locator("#grant")).to_contain_text("only if all 2 approvers give one")
    page.get_by_role("button", name="Approve and grant").click()
    page.get_by_role("button", name="Take my approval back").click()
    expect(page.get_by_role("status")).to_contain_text("0 of 2 approvals")
    desk.gate.run("approve", request["intent_id"], "--as", "carol")
    assert desk.authorize(pay(1)) == "HUMAN_APPROVAL_REQUIRED"
    desk.gate.run("approve", request["intent_id"], "--as", "dan")
    assert bob.post("retract", {"id": request["intent_id"]})[0] == 409
    assert desk.collect(request)["message"] == "approved by carol, dan"
    assert desk.gate.json("audit", "replay")["ok"]


def test_always_allowing_a_site_holds_in_the_next_conversation(desk):
    desk.start(FETCH)

    def fetch(url):
        task = desk.server.post("/v1/tasks", desk.app, ALICE)["task_id"]
        call = {"tool": "fetch", "arguments": {"url": url}, "task": task}
        return desk.server.post("/v1/authorize", desk.app, call | ALICE)

    page = desk.enrol("bob").open(fetch("https://docs.test/a")["approval_url"])
    page.get_by_label("Always allow").check()
    expect(page.locator("#grant")).to_contain_text("keep url's host the same")
    expect(page.locator("#grant")).not_to_contain_text("may be anything")
    page.get_by_role("button", name="Approve and grant").click()
    expect(page.get_by_role("region", name="Its grant")).to_contain_text("in every conversation")
    codes = [fetch(url)["code"] for url in ["https://docs.test/b", "https://other.test/a"]]
    assert codes == ["OK", "HUMAN_APPROVAL_REQUIRED"]


def test_the_audit_page_cuts_long_calls_short_and_an_intents_own_page_does_not(desk):
    desk.start(FILES)
    headers = desk.enrol("bob", "--role", "auditor").headers()
    call = {"tool": "change", "arguments": {"path": "/a", "text": "\u200b" * 60_000 + "the end"}}
    first, _ = (desk.server.post("/v1/propose", desk.agent, call | {"call_id": id}) for id in "ab")

    listed = desk.server.get("/audit", headers=headers).text
    assert listed.count("cut short") == 2 and "the end" not in listed
    whole = desk.server.get(f"/audit?intent={first['intent_id']}", headers=headers).text
    assert "cut short" not in whole and "the end" in whole and whole.count("{200b}") >= 60_000
    assert len(listed) < 300_000 and len(whole) < 700_000
