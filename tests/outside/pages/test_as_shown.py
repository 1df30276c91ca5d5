"""An answer covers what the screen showed when it was given, and nothing else."""

import random
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, PAY, pay
from support.people import press

pytestmark = pytest.mark.parametrize("desk", ["direct"], indirect=True)

KNOWN_PAYEES = PAY.replace(
    'to = "email"', 'to = { type = "email", ask_unless = ["*@example.com"] }'
)
PRICES = """
[tools.reprice]
action = "write"
resource = "prices"
risk = "high"
fields.old_price = { type = "money", currency = "EUR" }
fields.new_price = { type = "money", currency = "EUR" }
"""
STRANGER = {"tool": "pay", "arguments": {"to": "eve@elsewhere.test", "amount": 100}}


def tick(page, name):
    return page.get_by_role("checkbox", name=f"to {name}@")


def ticked(page):
    rows = page.locator("tr[data-id]:has(input:checked)")
    return rows.evaluate_all("(rows) => rows.map((row) => row.dataset.id)")


def test_the_one_approve_button_and_its_key_sign_the_edit_that_the_form_holds(desk):
    desk.start(PAY)
    bob = desk.enrol("bob")
    for to in ["click", "key", "grant", "folded", "reloaded"]:
        page = bob.open(desk.propose(pay(400, to))["approval_url"])
        if to == "grant":
            press(page, "g")
        press(page, "e")
        page.get_by_label("amount").fill("1800")
        if to == "folded":
            page.get_by_text("Change it first").click()
        if to == "reloaded":
            page.reload()
        expect(page.get_by_label("amount")).to_be_visible()
        button = page.get_by_role("button", name="Approve")
        expect(button).to_have_text("Approve the edit with passkey")
        if to == "key":
            press(page, "Escape")
            press(page, "a")
        else:
            button.click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("Pay 18.00 USD")
        assert [desk.authorize(pay(dollars, to)) for dollars in [400, 18]] == ["REJECTED", "OK"]
    assert desk.gate.json("grant", "list") == []


def test_an_edit_that_the_policy_respells_is_read_first_and_unticks_its_request(desk):
    desk.start(PAY)
    bob, request = desk.enrol("bob"), desk.propose(pay(400))
    page = bob.open(request["approval_url"])
    press(page, "e")
    page.locator("[data-name=to]").fill("lee@EXAMPLE.com")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("button", name="Approve 0")).to_be_visible()
    page.go_back()
    page.get_by_role("button", name="Approve the edit").click()
    expect(page.get_by_role("alert")).to_contain_text("read it above")
    expect(page.locator("#edited")).to_contain_text("lee@example.com")
    assert desk.collect(request)["decision"] == "pending"
    page.get_by_role("button", name="Undo the edit").click()
    page.get_by_role("button", name="Approve with passkey").click()
    expect(page.get_by_role("status")).to_contain_text("Approved.")
    assert desk.authorize(pay(400)) == "OK"


def test_the_same_button_gives_the_grant_that_was_chosen_which_its_request_shows_and_ends(desk):
    desk.start(PAY)
    page = desk.enrol("bob").open(desk.propose(pay(20))["approval_url"])
    page.get_by_label("Allow calls like it too").check()
    page.get_by_label("Calls", exact=True).fill("3")
    press(page, "Escape")
    expect(page.get_by_role("button", name="Approve")).to_have_text(
        "Approve and grant with passkey"
    )
    press(page, "a")
    grant = page.get_by_role("region", name="Its grant", exact=True)
    expect(grant).to_contain_text("The agent bot may call pay for alice")
    expect(grant).to_contain_text('to: "kim@example.com"')
    expect(grant).to_contain_text("at most 20.00 USD")
    assert desk.authorize(pay(7)) == "OK"
    page.reload()
    expect(grant).to_contain_text("2 of 3 calls left")
    expect(page.get_by_role("region", name="latest calls")).to_contain_text("7.00 USD")
    page.get_by_role("button", name="End this grant").click()
    expect(grant).to_be_hidden()
    assert desk.authorize(pay(6)) == "HUMAN_APPROVAL_REQUIRED"


def test_ticks_and_reasons_belong_to_their_requests(desk):
    desk.start(KNOWN_PAYEES)
    bob = desk.enrol("bob")
    bob.page.goto("about:blank")
    first = desk.server.post("/v1/authorize", desk.app, pay(1, "z") | ALICE | {"agent": "other"})
    requests = {to: desk.propose(pay(1, to)) for to in "abcd"}
    desk.propose(STRANGER)
    page = bob.open(desk.server.pages)
    expect(page.locator(".odd")).to_contain_text(["eve@elsewhere.test"])
    expect(tick(page, "eve")).not_to_be_checked()
    tick(page, "c").uncheck()
    page.get_by_label("Why you reject").last.fill("Not these")
    page.get_by_role("link", name="to a@").click()
    for gone in [first, requests["a"]]:
        desk.gate.run("reject", gone["intent_id"], "--as", "carol")
    desk.propose(pay(1, "late"))
    desk.server.post("/v1/authorize", desk.app, pay(1, "y") | ALICE | {"agent": "third"})
    for come_back in [page.go_back, page.reload, page.get_by_role("link", name="Inbox").click]:
        come_back()
        expect(page.get_by_role("status")).to_have_text("6 requests waiting")
        expect(page.get_by_label("Why you reject").first).to_have_value("Not these")
        expect(page.get_by_label("Why you reject").last).to_have_value("")
        assert ticked(page.locator(".batch").first) == [requests[to]["intent_id"] for to in "bd"]
    page.get_by_role("button", name="Approve 2").click()
    expect(page.get_by_role("status")).to_have_text("4 requests waiting")
    calls = [pay(1, to) for to in ["b", "c", "d", "late"]] + [STRANGER]
    assert [desk.authorize(call) == "OK" for call in calls] == [True, False, True, False, False]


def test_each_money_field_has_its_own_total(desk):
    desk.start(PRICES)
    bob = desk.enrol("bob")
    for old, new in [(10, 30), (20, 36)]:
        desk.propose({"tool": "reprice", "arguments": {"old_price": old, "new_price": new}})
    total = bob.open(desk.server.pages).locator("[data-total]")
    expect(total).to_have_text("old_price 30.00 EUR, new_price 66.00 EUR")


class Walk:
    """A person who wanders through the pages, and a model of what they have agreed to."""

    def __init__(self, desk, seed):
        self.desk, self.random = desk, random.Random(seed)
        self.page = desk.enrol("bob").page
        self.waiting, self.declined, self.agreed, self.made = {}, set(), set(), 0

    def arrive(self):
        self.made += 1
        call = pay(100 + self.made, f"p{self.made}")
        self.waiting[self.desk.propose(call)["intent_id"]] = call["arguments"]

    def leave(self):
        if self.waiting:
            gone = self.random.choice(list(self.waiting))
            self.desk.gate.run("reject", gone, "--as", "carol")
            del self.waiting[gone]

    def some_row(self):
        shown = self.page.locator("tr[data-id]").evaluate_all(
            "(all) => all.map((r) => r.dataset.id)"
        )
        live = [id for id in shown if id in self.waiting]
        return self.random.choice(live) if live else None

    def toggle(self):
        if id := self.some_row():
            box = self.page.locator(f"#tick-{id}")
            box.click()
            (self.declined.discard if box.is_checked() else self.declined.add)(id)

    def open(self):
        if id := self.some_row():
            self.page.locator(f"#request-{id}").click()
            self.page.wait_for_url(f"**/{id}")
            self.on_request(id)
            self.random.choice([self.page.go_back, self.inbox])()

    def on_request(self, id):
        amount = self.page.locator("[data-name=amount]")
        if self.random.random() < 0.6:
            if not amount.is_visible():
                self.page.get_by_text("Change it first").click()
            amount.fill(str(self.random.randrange(1, 9000)))
            self.declined.add(id)
        if self.random.random() < 0.3:
            self.page.reload()
        if self.random.random() < 0.5:
            asked, shown = self.waiting.pop(id), int(amount.input_value())
            self.agreed.add((asked["to"], shown))
            self.page.get_by_role("button", name="Approve").click()
            expect(self.page.get_by_role("status")).to_contain_text("Approved.")
            if shown != asked["amount"]:
                # It has moved on to the page of the edit.
                self.page.go_back()

    def inbox(self):
        self.page.goto(self.desk.server.pages)

    def reload(self):
        self.page.reload()

    def approve(self):
        if not self.some_row():
            return
        # Under the pointer the list holds still, so this is what the click will meet.
        button = self.page.get_by_role("button", name="Approve")
        button.hover()
        ids = [id for id in ticked(self.page) if id in self.waiting]
        if not ids:
            return
        if ids == ticked(self.page):
            cents = sum(self.waiting[id]["amount"] for id in ids)
            total = self.page.locator("[data-total]").inner_text()
            assert Decimal(total.split()[0]) * 100 == cents
        self.agreed |= {tuple(self.waiting.pop(id).values()) for id in ids}
        with self.page.expect_response("**/ui/answer"):
            button.click()
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    def step(self):
        steps = [self.arrive, self.toggle, self.open, self.approve, self.reload, self.leave]
        self.random.choices(steps, weights=[4, 5, 3, 2, 3, 1])[0]()
        expect(self.page.get_by_role("heading", level=1)).to_have_text("Inbox")
        self.page.wait_for_load_state()
        assert not self.declined & set(ticked(self.page))


def test_a_random_walk_approves_only_what_was_ticked_and_shown(desk, request):
    desk.start(PAY)
    seed = random.randrange(1 << 32) if request.config.getoption("--full") else 1
    print(f"seed {seed}")
    walk = Walk(desk, seed)
    for _ in range(4):
        walk.arrive()
    walk.reload()
    for _ in range(80):
        walk.step()
    intents = desk.server.get("/v1/intents?state=approved", desk.app)["items"]
    approved = {(intent["arguments"]["to"], intent["arguments"]["amount"]) for intent in intents}
    assert approved == walk.agreed and len(approved) > 3
    assert desk.gate.json("audit", "replay")["ok"]
