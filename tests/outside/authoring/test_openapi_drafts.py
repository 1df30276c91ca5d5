"""`policy draft --openapi` and `api add`: a draft loads, errs towards asking, and works."""

import json
import tomllib

import pytest

from support.stand_in import CREDENTIAL, FORM, JSON, StandIn

SHOP = """
openapi: 3.1.0
info: {title: The Shop, version: 1}
paths:
  /v1/charges/search:
    get: {operationId: searchCharges}
  /v1/charges/{charge}:
    parameters: [{$ref: "#/components/parameters/charge"}]
    get:
      operationId: getCharge
      parameters:
        - {name: expand, in: query, style: deepObject, schema: &texts {type: array, items: {type: string}}}
        - {name: id, in: query, schema: *texts}
        - {name: tags, in: query, explode: false, schema: *texts}
        - {name: "page[size]", in: query, schema: {type: integer}}
        - {name: country, in: query, schema: {enum: [no, se]}}
        - {name: Shop-Account, in: header, schema: {type: string}}
        - {name: key, in: query, required: true, schema: {type: string}}
      responses: {200: {description: The charge}}
    patch:
      operationId: updateCharge
      requestBody:
        content:
          application/json:
            schema: {properties: {charge: {type: [string, "null"]}, id: {type: string, readOnly: true}}, required: [id]}
    delete: {}
  /v1/charges/{charge}/refunds:
    post:
      operationId: createRefund
      parameters: [{$ref: "#/components/parameters/charge"}, {name: Idempotency-Key, in: header}]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              required: [amount]
              properties:
                amount: {type: integer}
                fee: {anyOf: [{type: integer}, {enum: [""]}]}
                destination: {type: string}
                metadata: {anyOf: [{type: object, additionalProperties: {type: string}}, {enum: [""]}]}
  /v1/charges/{id}/refunds:
    post: {operationId: twin}
  /v1/files:
    post: {operationId: upload, requestBody: {content: {multipart/form-data: {}}}}
    put: {operationId: replaceFiles, requestBody: {content: {application/json: {schema: *texts}}}}
    get: {operationId: listFiles, parameters: [{$ref: "http://127.0.0.1:1/more.yaml#/page"}]}
  /v1/files/{name}:
    get: {operationId: getFile, parameters: [{name: name, in: path, x-multi-segment: true}]}
  /v1/files/{name}/owner:
    get: {operationId: ownerOfFile}
components:
  securitySchemes: {key: {type: apiKey, in: query, name: key}}
  parameters:
    charge: {name: charge, in: path, required: true, schema: {type: string}}
"""  # noqa: E501
TOKEN = {"name": "token", "in": "header", "type": "string", "description": "Authentication token."}
BLOCKS = {"name": "blocks", "in": "formData", "type": "string", "description": "A JSON-based array"}
CHAT = {
    "swagger": "2.0",
    "info": {"title": "Chat"},
    "consumes": ["application/x-www-form-urlencoded", "application/json"],
    "paths": {
        "/chat.post": {"post": {"parameters": [TOKEN, BLOCKS]}},
        "/history": {"get": {"parameters": [{"name": "ts", "in": "query", "type": "number"}]}},
    },
}


def draft(gate, document, *options):
    file = gate.write("api", document if isinstance(document, str) else json.dumps(document))
    return gate.run("policy", "draft", "--openapi", file, *options).stdout


@pytest.fixture
def stand_in():
    stand_in = StandIn()
    yield stand_in
    stand_in.close()


class Added:
    def __init__(self, gate, stand_in, document, *options):
        file = gate.write("api", document)
        self.add = ["api", "add", "shop", "--url", stand_in.url, "--openapi", file, "--yes"]
        gate.run(*self.add, *options)
        self.gate, self.key = gate, gate.agent_key()
        self.server = gate.serve(ONCEGATE_APIS_SHOP_TOKEN=CREDENTIAL)

    def send(self, method, path, body=None, headers=()):
        return self.server.request(method, f"/api/shop{path}", self.key, body, dict(headers))

    def send_approved(self, *request):
        pending = self.send(*request)
        assert pending["code"] == "HUMAN_APPROVAL_REQUIRED"
        self.gate.run("approve", pending["intent_id"], "--as", "kim")
        assert self.send(*request).status == 200


def test_a_draft_names_what_it_leaves_out_and_points_out_money(gate):
    text = draft(gate, SHOP)
    for said in ["multipart/form-data", "more.yaml#/page, which is not in", "ties with"]:
        assert any(line.startswith("# Left out") and said in line for line in text.splitlines())
    assert "Likely money" in text and "Likely an address" in text
    tools = tomllib.loads(text)["tools"]
    assert tools["delete_v1_charges_charge"]["risk"] == "critical"
    assert tools["createRefund"]["targets"] == ["the-shop"] and "wide" not in tools["createRefund"]
    assert draft(gate, "\ufeff" + SHOP.replace("\n", "\r\n")) == text


def test_each_part_of_a_request_reaches_the_api_as_the_document_writes_it(gate, stand_in):
    shop = Added(gate, stand_in, SHOP)
    query = "country=no&expand[0]=a&id=1&id=2&page[size]=5&tags=a,b"
    assert shop.send("GET", f"/v1/charges/ch_1?{query}", None, {"Shop-Account": "x"}).status == 200
    seen = stand_in.seen[-1]
    assert "&".join(map("=".join, sorted(seen.query))) == query
    assert seen.headers["shop-account"] == "x" and CREDENTIAL in seen.headers["authorization"]

    form = "amount=5&fee=1&metadata[7]=x"
    shop.send_approved("POST", "/v1/charges/ch_1/refunds", form, FORM)
    assert "&".join(map("=".join, sorted(stand_in.seen[-1].form))) == form
    assert "idempotency-key" in stand_in.seen[-1].headers
    for *request, body in [
        ("PATCH", "/v1/charges/c", '{"charge":null}'),
        ("PUT", "/v1/files", '["a"]'),
    ]:
        shop.send_approved(*request, body, JSON)
        assert (stand_in.seen[-1].path, stand_in.seen[-1].body.decode()) == (request[1], body)


def test_only_refuses_the_siblings_until_they_are_added(gate, stand_in):
    shop = Added(gate, stand_in, SHOP, "--only", "getCh*", "--only", "/v1/files/{name}")
    assert [shop.send("GET", path).status for path in ["/v1/charges/c", "/v1/files/a/b"]] == [
        200
    ] * 2
    for path in ["/v1/charges/search", "/v1/files/a/owner"]:
        assert shop.send("GET", path)["code"] == "TOOL_NOT_ALLOWED"
    gate.run(*shop.add, "--only", "searchCharges", "--only", "getCharge")
    assert shop.send("GET", "/v1/charges/search").status == 200
    before = gate.json("policy", "show")
    gate.run(*shop.add, "--only", "getCharge")
    moved = [word.replace("127.0.0.1", "localhost") for word in map(str, shop.add)]
    assert "another API" in gate.run(*moved, status=2).stderr
    assert gate.json("policy", "show") == before


def test_swagger_with_forms_or_json_and_json_inside_a_form(gate, stand_in):
    chat = Added(gate, stand_in, json.dumps(CHAT))
    assert chat.send("POST", "/history", "ts=1700000000.000100", FORM).status == 200
    assert stand_in.seen[-1].target == "/history?ts=1700000000.000100"
    chat.send_approved("POST", "/chat.post", '{"blocks": [{"type": "divider"}]}', JSON)
    assert stand_in.seen[-1].form == [("blocks", '[{"type":"divider"}]')]


def test_a_method_such_as_slacks_takes_a_post_and_a_truth_as_a_digit(gate, stand_in):
    truth = {"name": "all", "in": "query", "schema": {"type": "boolean"}}
    paths = {"/users.list": {"get": {"parameters": [truth]}}}
    chat = Added(gate, stand_in, json.dumps({"openapi": "3.0.0", "paths": paths}))
    assert chat.send("POST", "/users.list", "all=1", FORM).status == 200
    assert (stand_in.seen[-1].method, stand_in.seen[-1].target) == ("GET", "/users.list?all=1")


def test_a_get_whose_words_say_that_it_changes_something_asks(gate):
    asking = {
        "/auth.revoke": {"operationId": "auth_revoke"},
        "/users/{id}/delete": {"operationId": "GetUsersIdDelete"},
        "/logout": {},
        "/workflows.stepCompleted": {},
        "/a": {"operationId": "getAndClearInbox"},
        "/b": {"summary": "Cancels the order"},
        "/c": {"operationId": "actions/list-secrets"},
    }
    passing = {
        "/commits/{ref}": {"operationId": "repos/get-commit"},
        "/refunds/{refund}": {"operationId": "GetRefundsRefund"},
        "/users.info": {"operationId": "users_info"},
    }
    paths = {path: {"get": operation} for path, operation in (asking | passing).items()}
    tools = tomllib.loads(draft(gate, {"openapi": "3.0.3", "paths": paths}))["tools"].values()
    assert {tool["http"]["path"] for tool in tools if tool["risk"] == "low"} == passing.keys()


@pytest.mark.parametrize(
    ("document", "options", "cause"),
    [
        ("{]", [], "not strict JSON"),
        ("a: [", [], "neither JSON nor YAML"),
        ("name: a", [], "no OpenAPI document"),
        ("openapi: 3.0.0", [], "no operation"),
        ("openapi: 3.0.0\npaths: {/a: {$ref: a.yaml}}", [], "bundle the document"),
        (SHOP, ["--only", "refund*"], "like `refund*`"),
    ],
    ids=range(6),
)
def test_a_document_that_cannot_be_drafted_is_an_error_with_the_cause(
    gate, document, options, cause
):
    command = ["policy", "draft", "--openapi", gate.write("api", document), *options]
    assert cause in gate.run(*command, status=2).stderr
