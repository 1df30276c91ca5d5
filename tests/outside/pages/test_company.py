"""Single sign-on, in a real browser and with a real OpenID provider."""

import contextlib
import json
import subprocess
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.gate import ALICE, PASSWORD, PAY, eventually, free_port, pay
from support.people import Person
from support.programs import listening, shipped_nginx

POLICY = f"""{PAY}approval = {{ groups = ["finance"] }}

[tools.confirm]
action = "write"
resource = "orders"
risk = "high"
"""
KIM = "kim@example.com"
SETTINGS = """[identity]
issuer = "{issuer}"
jwks_url = "{issuer}/jwks"
audience = "api"
client_id = "gate"
user_claim = "email"
roles = {{ "groups=staff" = ["approver"] }}
recheck_seconds = 1
"""


class Company(contextlib.ExitStack):
    """A provider at which kim is in finance, and a gate at `origin` that trusts it."""

    def __init__(self, gate, browser, origin):
        super().__init__()
        self.gate, self.browser, self.origin, self.state = gate, browser, origin, {}
        self.change(at_browser="1", accounts={"1": account()})
        port = free_port()
        command = ["node", Path(__file__).parent / "company.js", port]
        command += [f"{origin}/sign-in/callback", gate.folder / "company.json"]
        self.provider = self.enter_context(listening(port, *command, stdout=subprocess.DEVNULL))
        self.issuer = f"http://127.0.0.1:{port}"
        gate.env["ONCEGATE_IDENTITY_CLIENT_SECRET"] = PASSWORD
        self.agent = gate.init(POLICY, SETTINGS.format(issuer=self.issuer)).agent_key()

    def change(self, **state):
        self.state |= state
        self.gate.write("next.json", json.dumps(self.state)).replace(
            self.gate.folder / "company.json"
        )

    def sign_in(self, person=None, path="/"):
        if person is None:
            person = Person(self.browser)
            self.callback(person.page.context.close)
        person.open(self.origin + path).get_by_role("link", name="Sign in with your").click()
        return person

    def enrol(self):
        person = self.sign_in()
        person.page.get_by_role("button", name="Create passkey").click()
        expect(person.page.get_by_role("heading", level=1)).to_have_text("Inbox")
        return person

    def bearer(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"{self.issuer}/bearer").read().decode()

    def propose(self, call):
        return self.gate.servers[0].post("/v1/propose", self.agent, call).json

    def identity(self):
        return {own["identity"]["name"]: own["identity"] for own in self.people()}[KIM]

    def people(self):
        return self.gate.json("person", "list")


def account(**claims):
    return {"email": KIM, "email_verified": True, "groups": ["staff", "finance"]} | claims


@pytest.fixture
def company(gate, browser):
    port = free_port()
    with Company(gate, browser, f"http://localhost:{port}") as company:
        gate.serve(port)
        yield company


def test_a_member_of_finance_approves_on_two_replicas_until_the_provider_removes_them(
    gate, browser, tls, desks_database
):
    port = free_port()
    gate.env["ONCEGATE_LEDGER_URL"] = desks_database.new_url()
    gate.env["ONCEGATE_LEDGER_NETWORK_TIMEOUT_MS"] = "10000"
    gate.env["ONCEGATE_SERVER_PUBLIC_URL"] = f"https://localhost:{port}"
    with Company(gate, browser, f"https://localhost:{port}") as company:
        replicas = [gate.serve(), gate.serve()]
        company.enter_context(shipped_nginx(gate.folder, port, replicas, tls))
        assert replicas[0].greeting["warnings"] == [] and company.people() == []
        kim, token = company.enrol(), company.bearer()
        own_key = gate.key("laptop", "approver", "--user", KIM, "--group", "finance")
        app = gate.key("desk", "approval_app", "--group", "*")
        issuer = gate.key("shop", "issuer")

        ran, unspent, granted, waiting = (company.propose(pay(1, to)) for to in "abcd")
        kim.approve(ran)
        assert replicas[1].post("/v1/authorize", gate.app_key(), pay(1, "a") | ALICE).status == 200
        kim.approve(unspent)
        grant = {"grant": {"calls": 3}}
        path = f"/v1/intents/{granted['intent_id']}/approve"
        assert replicas[0].post(path, token, grant)["grant_id"]
        kim.open(waiting["approval_url"])
        signed = kim.sign(waiting)

        company.change(accounts={})
        eventually(lambda: gate.json("show", unspent["intent_id"])["state"] == "revoked")
        assert company.propose(pay(2, "c"))["decision"] == "pending"
        assert kim.post("answer", signed)[0] == 403
        kim.open(waiting["approval_url"]).get_by_role("button", name="passkey").click()
        expect(kim.page.get_by_role("alert")).to_contain_text("identity provider")
        path = f"/v1/intents/{waiting['intent_id']}/approve"
        as_kim = {"as": {"name": KIM, "groups": ["finance"]}}
        for credential, body in [(token, {}), (own_key, {}), (app, as_kim)]:
            reply = replicas[1].post(path, credential, body)
            assert reply.status == 403 and "identity provider" in reply.text
        local = gate.run("approve", waiting["intent_id"], "--as", KIM, "--group=finance", status=2)
        assert "identity provider" in local.stderr
        own_call = {"tool": "confirm", "arguments": {}} | ALICE | {"user": KIM}
        assert replicas[0].post("/v1/issue", issuer, own_call).status == 202
        assert replicas[0].post("/v1/issue", issuer, own_call | ALICE).status == 200
        assert gate.json("show", waiting["intent_id"])["state"] == "pending"
        assert gate.json("audit", "replay")["ok"]


def test_someone_who_leaves_a_group_loses_its_power_and_gets_it_back_with_it(gate, company):
    kim, token, request = company.enrol(), company.bearer(), company.propose(pay(1))
    company.change(accounts={"1": account(groups=["staff"])})
    eventually(lambda: company.identity()["groups"] == ["staff"])
    assert kim.post("answer", kim.sign(request))[0] == 403
    path = f"/v1/intents/{request['intent_id']}/approve"
    assert gate.servers[0].post(path, token, {}).status == 403
    assert "identity provider" in gate.run("person", "invite", KIM, status=2).stderr

    company.change(accounts={"1": account()})
    eventually(lambda: "finance" in company.identity()["groups"])
    kim.page.context.clear_cookies()
    company.sign_in(kim, f"/requests/{request['intent_id']}")
    expect(kim.page).to_have_url(request["approval_url"])
    kim.approve(request)


def test_a_name_stays_with_its_account_and_a_renamed_account_counts_once(company):
    company.enrol()
    company.change(at_browser="2", accounts={"1": account(), "2": account()})
    expect(company.sign_in().page.get_by_role("main")).to_contain_text("another account")
    company.change(at_browser="1", accounts={"1": account(email="kim.lee@example.com")})
    company.enrol()
    assert company.identity()["roles"] == []


def test_a_sign_in_that_does_not_hold_says_why_and_lets_nobody_in(gate, company):
    person = Person(company.browser)
    company.callback(person.page.context.close)

    def fails(cause):
        expect(person.page.get_by_role("main")).to_contain_text(cause)
        assert person.page.goto(company.origin).status == 401 and company.people() == []

    for spoil, cause in [
        ({"nonce": "other"}, "nonce"),
        ({"iss": "https://other.test"}, "issuer"),
        ({"aud": "other"}, "audience"),
        ({"aud": ["gate", "other"], "azp": "other"}, "audience"),
        ({"exp": 1}, "run out"),
        ({"sub": "2"}, "someone else"),
    ]:
        company.change(spoil=spoil)
        company.sign_in(person)
        fails(cause)
    for claims, cause in [({"groups": []}, "roles"), ({"email_verified": False}, "not verified")]:
        company.change(spoil=None, accounts={"1": account(**claims)})
        company.sign_in(person)
        fails(cause)

    # The last sign-in has left its cookie.
    person.open(f"{company.origin}/sign-in/callback?code=x&state=other")
    fails("state")
    person.page.context.clear_cookies()
    person.open(f"{company.origin}/sign-in/callback?code=x&state=")
    fails("state")
    company.provider.terminate()
    company.provider.wait()
    company.sign_in(person)
    fails("cannot be reached")
