"""The brakes work whatever else the server has been sent."""

import base64
import contextlib
import json
import sqlite3
from hashlib import sha256

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.crowd import Crowd, head, post, process_status, readable, reply
from support.gate import ALICE, ROOMY, eventually, refund

PATIENT = "[ledger]\nlock_timeout_ms = 90000\n[server]\nclient_timeout_seconds = 90\n"
MADE_UP = "ogk_made-up"


def sign_in(server):
    """Enrols the first person, with a passkey that is never used, and gives the pages' headers."""

    def encode(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    origin, invitation = {"Origin": server.pages}, server.greeting["invitation"].split("#")[1]
    asked = {"to": "enrol", "invitation": invitation}
    fresh = server.post("/ui/challenge", body=asked, headers=origin)["fresh"]
    client = {"type": "webauthn.create", "challenge": fresh["challenge"], "origin": server.pages}
    layout = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    public_key = ec.generate_private_key(ec.SECP256R1()).public_key().public_bytes(*layout)
    enrolment = {
        "invitation": invitation,
        "nonce": fresh["nonce"],
        "passkey_id": encode(b"passkey"),
        "public_key": encode(public_key),
        "algorithm": -7,
        "authenticator_data": encode(sha256(b"localhost").digest() + b"\x45\0\0\0\0"),
        "client_data": encode(json.dumps(client).encode()),
    }
    enrolled = server.post("/ui/enrol", body=enrolment, headers=origin)
    assert enrolled.status == 200, enrolled.text
    return origin | {"Cookie": enrolled.headers["set-cookie"].split(";")[0]}


def test_silent_and_trickling_connections_give_way_oldest_first(gate):
    app, server = gate.init(ROOMY, PATIENT).app_key(), gate.serve()
    slow_body = head("/ui/challenge", None, f"Origin: {server.pages}", "Content-Length: 99") + b"{"
    with Crowd(server) as crowd:
        known = crowd.open(post("/v1/check", app, refund(1, **ALICE)))
        assert reply(known).status == 200
        strangers = [crowd.open(sent) for sent in [b"", b"POST /v1/fr", slow_body] * 500]
        assert reply(crowd.open(post("/v1/freeze", app)))["frozen"]
        assert server.get("/healthz").status == 200
        given_way = len(strangers) + 3 - 960
        eventually(lambda: readable(strangers) == strangers[:given_way])
        known.sendall(post("/v1/thaw", app))
        assert reply(known).status == 200


def test_one_credentials_idle_connections_give_way_to_another(gate):
    gate.init(ROOMY, PATIENT + "connections = 8\nrequests_per_credential = 4")
    bot, other, server = gate.agent_key(), gate.agent_key("other"), gate.serve()
    with Crowd(server) as crowd:
        held = []
        for key in [bot] * 12 + [other] * 4:
            held.append(crowd.open(post("/v1/check", key, refund(1))))
            assert reply(held[-1]).status == 200
        eventually(lambda: readable(held) == held[:8])


def test_a_brake_gets_through_when_credentials_hold_every_connection(gate):
    gate.init(ROOMY, PATIENT + "connections = 4")
    bot, operator, server = gate.agent_key(), gate.key("ops", "operator"), gate.serve()
    with Crowd(server) as crowd:
        for _ in range(4):
            assert reply(crowd.open(post("/v1/check", bot, refund(1)))).status == 200
        for _ in range(100):
            crowd.open()
        assert "server.connections" in reply(crowd.open(post("/v1/check", bot)))["detail"]
        assert reply(crowd.open(post("/v1/keys/bot/revoke", operator))).status == 200
        assert reply(crowd.open(post("/v1/freeze", operator)))["frozen"]


def test_no_brake_is_shed_with_every_place_and_thread_taken(gate):
    places = 530
    roomy = f"requests = {places}\nrequests_per_credential = {places}\nanswer_bytes = {1 << 30}"
    gate.init(ROOMY, PATIENT + roomy)
    app, unseen, other = gate.app_key(), gate.key("ops", "operator"), gate.agent_key("other")
    server = gate.serve()
    page = sign_in(server)
    spent = server.post("/v1/authorize", app, refund(1, **ALICE))["intent_id"]
    proposed = server.post("/v1/propose", other, refund(1))["intent_id"]
    settle = post(f"/v1/intents/{spent}/settle", app, {"outcome": "done"})
    ledger = contextlib.closing(sqlite3.connect(gate.dir / "ledger.sqlite"))
    with Crowd(server) as crowd:
        with ledger as stuck:
            stuck.execute("BEGIN IMMEDIATE")
            waiting = [crowd.open(settle) for _ in range(places + 1)]
            (refused,) = eventually(lambda: readable(waiting))
            assert reply(refused).status == 429
            eventually(lambda: server.post("/v1/check", other, refund(1)).status == 503)
            assert process_status(server, "Threads") > 512

            made_up = [crowd.open(post(path, MADE_UP)) for path in ["/v1/freeze", "/v1/check"] * 99]
            assert {reply(raw).status for raw in made_up[::2]} == {401}
            # These need a thread and a read but no commit, so they can be answered already.
            assert server.post("/v1/revoke", unseen).status == 422
            assert server.post("/v1/revoke", app).status == 422
            assert "Freeze" in server.get("/gate", headers=page).text
            brakes = [
                crowd.open(post(f"/v1/intents/{proposed}/revoke", unseen)),
                crowd.open(post("/v1/revoke", app, {"agent": "bot"})),
                crowd.open(post("/v1/revoke", app, {"user": "bob"})),
            ]
        assert [reply(raw).status for raw in brakes] == [200] * 3


def test_brakes_wait_on_a_few_threads_and_take_no_place(gate):
    gate.init(ROOMY, PATIENT + "requests = 0\nrequests_per_credential = 0")
    operator, _, server = gate.key("ops", "operator"), gate.agent_key(), gate.serve()
    page = [f"{name}: {value}" for name, value in sign_in(server).items()]
    assert server.get("/v1/status", operator).status == 429
    threads = process_status(server, "Threads")
    ledger = contextlib.closing(sqlite3.connect(gate.dir / "ledger.sqlite"))
    with Crowd(server) as crowd:
        with ledger as stuck:
            stuck.execute("BEGIN IMMEDIATE")
            brakes = [crowd.open(post("/v1/freeze", operator)) for _ in range(200)]
            brakes.append(crowd.open(post("/v1/keys/bot/revoke", operator)))
            brakes.append(crowd.open(post("/ui/switch", None, {"frozen": True}, *page)))
            assert server.post("/v1/revoke", operator).status == 422
            assert process_status(server, "Threads") < threads + 40
        assert {reply(raw).status for raw in brakes} == {200}
