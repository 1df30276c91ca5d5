"""Whatever an agent sends, the API gets the canonical arguments on the route that was judged."""

import gzip
import json
import random
import re
from urllib.parse import quote, unquote, urlencode

import pytest

from support.stand_in import FORM, JSON, Fronted

POLICY = """
[tools.refund]
action = "write"
resource = "charges"
risk = "low"
targets = ["payments"]
fields.charge = "text"
fields.amount = { type = "integer", max = 50 }
fields.account = { type = "text", optional = true }
fields.expand = { type = "list", items = "text", optional = true }
fields.metadata = { type = "map", values = "text", optional = true }
fields.items = { type = "list", optional = true, items = { type = "object", fields.n = "integer" } }

[tools.refund.http]
method = "POST"
path = "/v1/charges/{charge}"
query = ["expand"]
headers = { account = "Shop-Account" }
body = "form"
not_for = ["/v1/charges/search"]

[tools.refund_all]
action = "write"
resource = "charges"
risk = "critical"
targets = ["payments"]
http = { method = "POST", path = "/v1/charges/all" }

[tools.note]
action = "write"
resource = "notes"
risk = "low"
targets = ["payments"]
http.method = "PUT"
http.path = "/v1/notes/{id}:save"
http.query = ["tag", "kind"]
http.repeated = ["tag"]
http.commas = ["kind"]
fields.id = "token"
fields.size = "number"
fields.tag = { type = "list", items = "token", optional = true }
fields.kind = { type = "list", items = "token", optional = true }
"""
CHARGES = ["ch_1", "ch 1", "é", "a;b", "a?b=c", "a#b", "a%b"] * 4 + [
    *["", ".", "..", "a/b", "../all", "all", "ALL", "all.json", "all;x", "search", "Search"],
    *["..;x", "%2e%2e", "a%2Fb", "sea%72ch", "a\\b", "a\nb"],
]
PAIRS = [
    *[("expand[]", "a"), ("expand[]", "b&amount=9"), ("metadata[k]", "v=1"), ("account", "x")] * 4,
    *[("metadata[0]", "z"), ("items[0][n]", "1"), ("metadata[é ]", "+"), ("items[1][n]", "2")] * 3,
    *[("amount", "49"), ("amount[]", "1"), ("amount[0]", "1"), ("charge", "ch_2"), ("expand", "a")],
    *[("metadata[a][b]", "c"), ("metadata[", "c"), ("metadata]", "c"), ("metadata[a]b", "c")],
    *[("metadata", '{"a][b": "c"}'), ("metadata", '{"": "c"}'), ("metadata", '{"j": "c"}')],
    *[("expand", "[]"), ("expand[1]", "a"), ("items[][n]", "1"), ("[a]", "1"), ("_method", "GET")],
    *[("account", " x"), ("account", "a\r\nX: y"), ("metadata[[]]", "c"), ("Amount", "900")],
]
HEADERS = [{}] * 12 + [
    {"Shop-Account": "acct_1"},
    {"Shop_Account": "acct_other"},
    {"X-HTTP-Method-Override": "DELETE"},
    {"X_HTTP_Method_Override": "DELETE"},
    {"X-Original-URL": "/v1/charges/all"},
    {"X-Forwarded-Host": "elsewhere.test"},
]


def flattened(name, value):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        assert value and all(re.fullmatch(r"[^\[\]]+", str(key)) for key in dict(parts))
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, part in parts for pair in flattened(f"{name}[{key}]", part)]
    return [(name, str(value))]


def test_whatever_reaches_the_api_is_the_canonical_call_on_its_route(gate, api):
    front, dice = Fronted(gate, api.url, POLICY, more='pass_headers = ["*"]'), random.Random(32)
    for _ in range(600):
        parts = {"query": [], "body": []}
        for pair in [("amount", dice.choice(["18", "1.8e1", " 7"])), *dice.sample(PAIRS, 2)]:
            parts[dice.choice(list(parts))].append(pair)
        charge = quote(dice.choice(CHARGES), safe=dice.choice(["", "", "/;%"]))
        path = f"/v1/charges/{charge}?{urlencode(parts['query'])}"
        answer = front.request("POST", path, urlencode(parts["body"]), FORM | dice.choice(HEADERS))
        assert answer.status in (200, 400, 403, 415), answer.text

    records = gate.audit()
    done = {record["intent_id"] for record in records if record.get("outcome") == "done"}
    allowed = [r for r in records if r["event"] == "authorize" and r["intent_id"] in done]
    assert 40 < len(allowed) == len(api.seen)
    for record, seen in zip(allowed, api.seen, strict=True):
        arguments = record["arguments"]
        (charge,) = re.fullmatch(r"/v1/charges/([\w%.~-]+)", seen.path).groups()
        assert (seen.method, record["tool"]) == ("POST", "refund")
        assert unquote(charge) == arguments.pop("charge")
        assert not re.match(r"(all|search|\.*)([.;]|$)|.*[/\\]", unquote(unquote(charge)), re.I)
        assert seen.headers.get("shop-account") == arguments.pop("account", None)
        expand = arguments.pop("expand", None)
        assert seen.query == ([] if expand is None else flattened("expand", expand))
        assert seen.form == [pair for item in arguments.items() for pair in flattened(*item)]
        assert not any(name.startswith("x") or "_" in name for name in seen.headers)


def test_a_request_that_cannot_be_read_gets_its_cause_is_logged_and_is_not_sent(gate, api):
    front, note = Fronted(gate, api.url, POLICY), ["PUT", "/v1/notes/n1:save"]
    zipped = JSON | {"Content-Encoding": "gzip"}
    latin = {"Content-Type": "application/json; charset=latin-1"}
    cases = [
        (["POST", "/v1/payouts", "amount=1"], 403, "no tool in the policy has the route"),
        (["GET", "/v1/charges/ch_1"], 403, "no tool in the policy has the route"),
        (["POST", "/v1/charges/search", "amount=1"], 403, "no tool in the policy has the route"),
        (["POST", "/v1/charges/ch_1?amount=1", "amount=9"], 403, "`amount` comes twice"),
        (["POST", "/v1/charges/a%2Fb", "amount=1"], 403, "holds a slash"),
        (["POST", "/v1/charges/ch_1", '{"amount": 1}', JSON], 415, "this route takes a form"),
        (["POST", "/v1/charges/ch_1", "a" + "[b]" * 40 + "=1"], 403, "at most 32 levels"),
        ([*note, '{"size": 1, "size": 2}', JSON], 400, "appears twice"),
        ([*note, '{"size": ', JSON], 400, "not strict JSON"),
        ([*note, "[1]", JSON], 400, "not an object"),
        ([*note, gzip.compress(b"{}"), zipped], 415, "compressed"),
        ([*note, "{}", latin], 415, "UTF-8"),
        ([*note, "--x", {"Content-Type": "multipart/form-data; boundary=x"}], 415, "multipart"),
        ([*note, " " * 2**20 + "{}", JSON], 413, "limits.arguments_bytes"),
        (
            [*note, '{"size": 1}', JSON | {"Shop-Account": "a"}],
            403,
            'pass_headers = ["shop-account"]',
        ),
        (["PUT", "/v1/notes/%20..:save", '{"size": 1}', JSON], 403, "dot segment"),
    ]
    for request, status, cause in cases:
        answer = front.request(*request)
        assert (answer.status, answer["decision"]) == (status, "deny"), request[:2]
        assert cause in answer["error"]["message"]
    refused = [record for record in gate.audit() if record.get("decision") == "deny"]
    assert (len(refused), api.seen) == (len(cases), [])
    assert front.server.get("/api/other/v1/charges", front.key).status == 404

    body = '\ufeff{"size": 0.10000000000000000001}'
    assert front.request("PUT", "/v1/notes/n:1:save?tag=a&kind=x,y&tag=b", body, JSON).status == 200
    assert api.seen[0].target == "/v1/notes/n%3A1:save?kind=x%2Cy&tag=a&tag=b"
    assert api.seen[0].body == b'{"size":0.10000000000000000001}'


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"/v1/charges/all"', '"/v1/Charges/{id}" }\nfields.id = { type = "token"', "ties with"),
        ('method = "PUT"', 'method = "GET"', "no part of the route carries the field `size`"),
        ('method = "PUT"', 'method = "SAVE"', "a method that is none of"),
        ("{id}:save", "{name}", "`name`, which is no field"),
        ("{id}:save", "{id}?a=b", "has a query"),
        ("{id}:save", "../{id}", "dot segment"),
        ("{id}:save", "{id}/{id}", "carries `id` twice"),
        ('fields.id = "token"', 'fields.id = { type = "token", optional = true }', "one value"),
        ('risk = "critical"\ntargets = ["payments"]', 'risk = "critical"', "belongs to no API"),
    ],
)
def test_a_route_that_cannot_work_does_not_load(gate, old, new, cause):
    policy = gate.write("policy.toml", POLICY.replace(old, new))
    done = gate.run("--json", "policy", "check", policy, status=None)
    assert done.returncode != 0 and cause in done.stdout + done.stderr
    assert re.search(r'"line": ?\d', json.dumps(json.loads(done.stdout)))
