"""A person with a browser of their own, and a passkey in its virtual authenticator."""

import json
from urllib.parse import urlsplit

from playwright.sync_api import expect

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}
SIGN = """async ({ fresh, rp_id }) => (await navigator.credentials.get({
  publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(
    { challenge: fresh.challenge, rpId: rp_id, userVerification: "required" }),
})).toJSON()"""
POST = """async ([url, body]) => {
  const response = await fetch(url, { method: "POST", body });
  return [response.status, await response.json()];
}"""


def press(page, key):
    """A test sees a page's text before it is drawn, and so before a person could press a key."""
    page.wait_for_load_state()
    page.keyboard.press(key)


class Person:
    def __init__(self, browser, **options):
        self.page, self.faults = browser.new_context(**options).new_page(), []
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", self._note_violation)
        self.devtools = self.page.context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        options = {"options": AUTHENTICATOR}
        self.authenticator = self.devtools.send("WebAuthn.addVirtualAuthenticator", options)

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def open(self, url):
        self.page.goto(url)
        return self.page

    def enrol(self, invitation):
        self.origin = "{}://{}".format(*urlsplit(invitation))
        self.open(invitation).get_by_role("button", name="Create passkey").click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text("Inbox")
        return self

    def approve(self, request, then="Approved."):
        self.open(request["approval_url"]).get_by_role("button", name="Approve").click()
        expect(self.page.get_by_role("status")).to_contain_text(then)

    def headers(self):
        (cookie,) = self.page.context.cookies()
        return {"Cookie": f"{cookie['name']}={cookie['value']}", "Origin": self.origin}

    def post(self, action, body):
        return tuple(self.page.evaluate(POST, [f"/ui/{action}", json.dumps(body)]))

    def sign(self, request):
        """What the page would post to approve `request`."""
        asked = {"to": "approve", "id": request["intent_id"], "args_hash": request["args_hash"]}
        return self.sign_for(asked)

    def sign_for(self, asked):
        challenge = self.post("challenge", asked)[1]
        credential = self.page.evaluate(SIGN, challenge)
        assertion = {
            "passkey_id": credential["id"],
            "nonce": challenge["fresh"]["nonce"],
            "authenticator_data": credential["response"]["authenticatorData"],
            "client_data": credential["response"]["clientDataJSON"],
            "signature": credential["response"]["signature"],
        }
        return {"asked": asked, "assertion": assertion}
