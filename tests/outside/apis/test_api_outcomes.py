"""An answer settles its call, a repeat never runs twice, and the credential stays in the gate."""

import base64
import gzip
import http.client
import json
import threading
from pathlib import Path
from urllib.parse import quote

import pytest

from support.databases import Postgres, Redis
from support.gate import PASSWORD, eventually, free_port
from support.stand_in import CREDENTIAL, FORM, HANG_UP, JSON, PAYMENTS, Fronted, StandIn

ANY_CHARGE = PAYMENTS.replace('ask_unless_vouched = "charge"', 'pattern = "ch_.*"')
KEYED = 'idempotency_header = "Idempotency-Key"'


def refund(front, amount=1800, attempt="one", charge="ch_18", key=None):
    headers = FORM | {"Idempotency-Key": attempt}
    return front.request("POST", "/v1/refunds", f"charge={charge}&amount={amount}", headers, key)


def state(front):
    intents = front.server.get("/v1/intents", front.key)["items"]
    return [intent["state"] for intent in intents]


@pytest.fixture(params=[None, Postgres, Redis], ids=["sqlite", "postgres", "redis"])
def ledger(request):
    if request.param is None:
        yield ""
        return
    with request.param() as database:
        yield f'[ledger]\nurl = "{database.new_url()}"'


def test_a_retry_after_a_killed_gate_is_sent_under_the_same_key_until_a_brake(gate, api, ledger):
    front = Fronted(gate, api.url, ANY_CHARGE, more=KEYED, settings=ledger)
    api.answer = lambda seen: front.server.process.kill() or HANG_UP
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        refund(front)
    front.server.kill()
    front.server, api.answer = gate.serve(), lambda seen: {"id": "re_1"}
    assert refund(front).json == {"id": "re_1"}
    assert len({(seen.headers["idempotency-key"], seen.body) for seen in api.seen}) == 1
    assert (len(api.seen), front.spent()) == (2, 18)
    assert [record["reason_code"] for record in gate.audit() if record["event"] == "resend"] == [
        "OK"
    ]

    gate.run("freeze")
    gate.run("thaw")
    assert refund(front)["code"] == "REVOKED"
    assert refund(front, attempt="two").status == 200
    gate.run("revoke", "--agent", "bot")
    assert refund(front, attempt="two")["code"] == "REVOKED"
    assert refund(front, attempt="three").status == 200
    gate.swap(ANY_CHARGE.replace("200.00 USD", "10.00 USD").replace("50.00 USD", "5.00 USD"))
    assert refund(front, attempt="three")["code"] == "OVER_PER_CALL"
    assert len(api.seen) == 4
    gate.run("audit", "replay")
    assert json.loads(gate.run("--json", "report").stdout)["ran"] == 3


def test_a_retry_is_not_sent_past_a_new_ask_or_after_its_task(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE, more=KEYED)
    refund(front)
    for task in gate.json("task", "list"):
        gate.run("task", "end", task["task_id"])
    assert refund(front)["code"] == "REVOKED"
    refund(front, attempt="two")
    gate.swap(ANY_CHARGE + '[rules.all]\nthen = "ask"\napproval.count = 2')
    assert (refund(front, attempt="two")["code"], len(api.seen)) == ("REPLAY", 2)


def test_no_cookie_and_no_wide_character_set_brings_a_credential_back(gate, api):
    cookie = f'headers.Cookie = "session={PASSWORD}; theme=dark"'
    front = Fronted(gate, api.url, ANY_CHARGE, more=cookie)
    api.answer = lambda seen: {"session": PASSWORD}
    assert refund(front)["session"] == "*" * len(PASSWORD)
    wide = "application/json; charset=UTF-16LE"
    api.answer = lambda seen: (200, {"Content-Type": wide}, PASSWORD.encode("utf-16le"))
    assert refund(front, attempt="two").status == 502
    asking = front.request("POST", "/v1/refunds", "charge=ch_1&amount=1", FORM | {"Accept": wide})
    assert (asking.status, len(api.seen)) == (403, 2)


def test_a_repeat_is_never_sent_to_an_api_that_would_run_it_again(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE)
    api.answer = lambda seen: HANG_UP
    lost = refund(front)
    assert (lost.status, lost["may_have_run"]) == (502, True)
    assert "may have run" in lost["error"]["message"]
    for task in gate.json("task", "list"):
        gate.run("task", "end", task["task_id"])
    repeat = refund(front)
    assert (repeat.status, repeat["code"]) == (403, "REPLAY")
    assert (len(api.seen), front.spent(), state(front)) == (1, 18, ["spent"])
    assert "idempotency-key" not in api.seen[0].headers


def test_a_call_that_was_not_sent_keeps_its_approval_and_is_decided_afresh(gate):
    port = free_port()
    front = Fronted(gate, f"http://127.0.0.1:{port}", ANY_CHARGE, more=KEYED)
    assert refund(front, 6000, "asked")["decision"] == "pending"
    front.approve()
    for _ in range(2):
        dead = refund(front, 6000)
        assert (dead.status, dead["may_have_run"], front.spent()) == (502, False, 0)
    api = StandIn(port)
    assert [refund(front, 6000).status for _ in range(2)] == [200, 200]
    assert (len({seen.headers["idempotency-key"] for seen in api.seen}), front.spent()) == (1, 60)
    api.close()


def test_a_slow_or_failing_api_leaves_the_call_charged(gate, api):
    front, done = Fronted(gate, api.url, ANY_CHARGE, more="timeout_seconds = 1"), threading.Event()
    api.answer = lambda seen: done.wait(60) and HANG_UP
    late = refund(front)
    done.set()
    assert (late.status, late["may_have_run"]) == (504, True)
    for status in [500, 400, 401]:
        api.answer = lambda seen, status=status: (status, {}, {"error": "theirs"})
        answer = refund(front, attempt=str(status))
        assert (answer.status, answer.json) == (status, {"error": "theirs"})
    assert sorted(state(front)) == ["done", "failed", "spent", "spent"]
    assert front.spent() == 3 * 18


def test_an_approval_does_not_follow_its_tool_to_another_route(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE)
    refund(front, 6000)
    front.approve()
    gate.swap(ANY_CHARGE.replace("/v1/refunds", "/v1/payouts"))
    moved = front.request("POST", "/v1/payouts", "charge=ch_18&amount=6000")
    assert (moved["code"], api.seen, front.spent()) == ("POLICY_CHANGED", [], 0)


def test_a_request_waits_for_a_person_unless_its_key_is_revoked_meanwhile(gate, api):
    front, answers = Fronted(gate, api.url, ANY_CHARGE, more="wait_seconds = 60"), []
    for is_revoked in [False, True]:
        attempt = str(is_revoked)
        waiting = threading.Thread(target=lambda a=attempt: answers.append(refund(front, 6000, a)))
        waiting.start()
        (request,) = eventually(lambda: gate.json("pending"))
        if is_revoked:
            gate.run("key", "revoke", "bot")
        gate.run("approve", request["intent_id"], "--as", "alice", status=None)
        waiting.join()
    assert answers[0].status == 200 and answers[1].status in (401, 403)
    assert (len(api.seen), front.spent()) == (1, 60)


def test_only_a_2xx_in_the_keys_own_task_vouches(gate, api):
    front = Fronted(gate, api.url)
    begin = ["task", "begin", "--user", "alice", "--agent", "bot", "--permission", "*:*"]
    key = gate.json(*begin, "--prompt", "Refund cus_mug42")["key"]
    for status, charge in [(200, "ch_18"), (404, "ch_77")]:
        api.answer = lambda seen, s=status, c=charge: (s, {}, {"data": [{"id": c}]})
        assert front.request("GET", "/v1/charges?customer=cus_mug42", key=key).status == status
    api.answer = lambda seen: {}
    assert refund(front, key=key).status == 200
    assert refund(front, charge="ch_77", key=key)["asks"][0]["why"] == "unvouched"
    assert refund(front)["asks"][0]["why"] == "unvouched"


def test_the_key_is_taken_wherever_sdks_put_it_and_goes_no_further(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE)
    basic = base64.b64encode(f"{front.key}:".encode()).decode()
    post = ["POST", "/api/payments/v1/refunds", None, "charge=ch_18&amount=1"]
    for header in [
        {"Authorization": f"token {front.key}"},
        {"Authorization": f"Basic {basic}"},
        {"X-Api-Key": front.key, "Cookie": "a=b"},
    ]:
        assert front.server.request(*post, FORM | header).status == 200
        assert not {"x-api-key", "cookie"} & set(api.seen[-1].headers)
    missing = front.server.request(*post, FORM)
    assert missing.status == 401 and "credential" in missing["error"]["message"]
    assert refund(front, key=gate.app_key()).status == 403
    gate.run("key", "revoke", "bot")
    assert (refund(front).status, len(api.seen)) == (401, 3)


def test_the_credential_follows_no_redirect_and_never_comes_back(gate, api):
    front, elsewhere = Fronted(gate, api.url, ANY_CHARGE), StandIn()
    api.answer = lambda seen: (307, {"Location": f"{elsewhere.url}/{CREDENTIAL}"}, b"")
    moved = refund(front)
    assert (moved.status, elsewhere.seen) == (307, [])
    assert PASSWORD not in moved.headers["Location"]
    elsewhere.close()

    echo = f"a {CREDENTIAL} b {quote(CREDENTIAL)} sk_li".encode()
    for size in [1, 7, len(echo)]:
        pieces = [echo[start : start + size] for start in range(0, len(echo), size)]
        api.answer = lambda seen, pieces=pieces: (200, {"Set-Cookie": "a=b"}, iter(pieces))
        answer, stars = refund(front, attempt=str(size)), "*" * len(CREDENTIAL)
        assert answer.text == f"a {stars} b {stars} sk_li"
        assert answer.headers["Set-Cookie"] is None

    api.answer = lambda seen: (200, {"Content-Encoding": "gzip"}, gzip.compress(echo))
    headers = FORM | {"Accept-Encoding": "gzip", "Accept-Charset": "utf-16"}
    assert front.request("POST", "/v1/refunds", "charge=ch_18&amount=1", headers).status == 502
    assert api.seen[-1].headers["accept-encoding"] == "identity"
    assert "accept-charset" not in api.seen[-1].headers


def test_links_to_pages_lead_back_through_the_gate_and_other_urls_stay(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE)
    page = f"{api.url}/v1/charges?starting_after=ch_1"
    body = f'{{"paging": {{"next": "{page}"}}, "note": "{page}", "total": 1.10}}'
    api.answer = lambda seen: (200, JSON, body.encode())
    answer = refund(front)
    own = f"http://localhost:{front.server.port}/api/payments/v1/charges?starting_after=ch_1"
    assert (answer["paging"]["next"], answer["note"]) == (own, page)
    assert '"total":1.10' in answer.text


def test_a_large_answer_passes_as_it_comes_in_bounded_memory(gate, api):
    front, first_has_arrived = Fronted(gate, api.url, ANY_CHARGE), threading.Event()
    refund(front)

    def peak_mb():
        status = Path(f"/proc/{front.server.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    def pieces():
        yield b"data: first\n\n"
        assert first_has_arrived.wait(60)
        yield from [b"x" * 2**20] * 100

    api.answer, before = (
        lambda seen: (200, {"Content-Type": "text/event-stream"}, pieces()),
        peak_mb(),
    )
    connection = front.server.connect()
    headers = FORM | {"Authorization": f"Bearer {front.key}"}
    connection.request("POST", "/api/payments/v1/refunds", "charge=ch_18&amount=1", headers)
    response = connection.getresponse()
    assert response.read(13) == b"data: first\n\n"
    first_has_arrived.set()
    most = max(peak_mb() for _ in range(100) if len(response.read(2**20)) == 2**20)
    assert response.read() == b"" and most - before < 20


def test_a_token_comes_from_client_credentials_and_is_renewed_once_refused(gate, api):
    provider = StandIn()
    metadata = {"issuer": provider.url, "token_endpoint": f"{provider.url}/token"}

    def provide(seen):
        if seen.method == "GET":
            return metadata
        assert dict(seen.form)["grant_type"] == "client_credentials"
        number = sum(other.method == "POST" for other in provider.seen)
        return {"access_token": f"{PASSWORD}-{number}", "token_type": "Bearer", "expires_in": 3600}

    def serve(seen):
        if seen.method == "GET":
            return 404, {}, {}
        return 401 if seen.form[0] == ("amount", "401") else 200, {}, dict(seen.headers)

    provider.answer, api.answer = provide, serve
    more = f'login = "client_credentials"\nclient_id = "gate"\nclient_secret = "{PASSWORD}"\n'
    front = Fronted(gate, api.url, ANY_CHARGE, more=f'{more}issuer = "{provider.url}"')
    answers = [refund(front, amount) for amount in [1, 401, 2]]
    assert [answer.status for answer in answers] == [200, 401, 200]
    assert PASSWORD not in json.dumps([answer.json for answer in answers])
    tokens = [seen.headers["authorization"][-1] for seen in api.seen if seen.method == "POST"]
    assert tokens == ["1", "1", "2"]
    provider.close()


def test_an_apis_own_address_serves_it_at_the_root_and_nothing_else(gate, api):
    front = Fronted(gate, api.url, ANY_CHARGE, own_port=free_port())

    def post(path, key, body=None):
        own = http.client.HTTPConnection("127.0.0.1", front.own_port, timeout=90)
        return front.server.request("POST", path, key, body, FORM, connection=own)

    assert post("/v1/refunds?amount=1", front.key, "charge=ch_18").status == 200
    assert post("/v1/refunds", None, "charge=ch_18&amount=1").status == 401
    operator = gate.app_key()
    for path in ["/", "/v1/freeze", "/../../v1/freeze", "/api/payments/v1/refunds"]:
        assert {post(path, key).status for key in [front.key, operator]} == {403}
    assert (len(api.seen), gate.json("status")["frozen"]) == (1, False)

    taken = f"127.0.0.1:{front.own_port}"
    for listen, cause in [(taken, "cannot listen"), ("0.0.0.0:0", "need TLS")]:
        env = gate.env | {"ONCEGATE_APIS_PAYMENTS_LISTEN": listen}
        said = gate.run("serve", "--listen=127.0.0.1:0", env=env, status=None, timeout=60).stderr
        assert "`apis.payments.listen`" in said and cause in said
