"""The JSON Schema for editors says what the loader does."""

import re
import tomllib

import jsonschema
import pytest

from support.gate import REFUNDS, ROOT

TOOL = '[tools.t]\naction = "read"\nresource = "r"\nrisk = "low"\n'
BUDGET = '[budgets.b]\nlimit = 1\nper = "user"\nwindow = "day"\n'


@pytest.fixture
def schema(gate):
    return gate.json("policy", "schema")


def words(value):
    """Every key and every listed value that a schema offers."""
    if isinstance(value, dict):
        own = [*value.get("properties", []), *value.get("enum", []), value.get("const")]
        return set(own).union(*map(words, value.values())) - {None}
    return set().union(*map(words, value)) if isinstance(value, list) else set()


def test_every_shipped_policy_fits(schema):
    policies = list(ROOT.glob("policies/*/policy.toml"))
    assert len(policies) > 4
    for policy in policies:
        jsonschema.validate(tomllib.loads(policy.read_text()), schema)


def test_it_offers_exactly_the_words_that_the_loader_lists(gate, schema):
    def listed(policy):
        problems = gate.json("policy", "check", gate.write("p.toml", policy), status=1)["problems"]
        return set(re.findall(r"`([\w-]+)`", problems[-1]["help"]))

    types = listed(TOOL + 'fields.f = "zzz"')
    probes = [f'{TOOL}fields.f = {{ type = "{name}", zzz = 1 }}' for name in types]
    probes += [
        f"{table}zzz = 1" for table in ["", TOOL, BUDGET, TOOL + "approval.", TOOL + "grant."]
    ]
    probes += [TOOL.replace(word, "zzz") for word in ["read", "low"]]
    probes += [BUDGET.replace(word, "zzz") for word in ["user", "day"]]
    probes += [BUDGET + 'overrun = "zzz"', BUDGET.replace('"user"', "{ zzz = 1 }")]
    probes += [TOOL + 'fields.f = { type = "money", currency = "EUR", as = "zzz" }']
    probes += [TOOL + 'fields.f = { type = "integer", max = { zzz = 1 } }']
    probes += ['preset = "zzz"']
    probes += ["rules.r.zzz = 1", 'rules.r.then = "zzz"', TOOL + "http.zzz = 1"]
    probes += [TOOL + 'http = { method = "POST", path = "/", body = "zzz" }']
    assert words(schema) == types.union(*map(listed, probes))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("limit =", "limt ="),
        ('"day"', '"daily"'),
        ('risk = "low"', ""),
        ("max_per_call", "cap"),
        ("max_per_call", "decimals = 13, max_per_call"),
        ("max_per_call", 'optional = true, if_absent = "skip", max_per_call'),
    ],
)
def test_it_refuses_what_the_loader_does(gate, schema, old, new):
    policy = REFUNDS.replace(old, new)
    gate.run("policy", "check", gate.write("p.toml", policy), status=1)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(policy), schema)
