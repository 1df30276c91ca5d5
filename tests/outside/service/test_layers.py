"""Layers on a server: a layer's key, and a watched file for each."""

from support.gate import ROOT, eventually
from support.watching import END

SECURITY, SUPPORT, MARKETING = (
    (ROOT / f"policies/recipes/two-teams/{name}.toml").read_text()
    for name in ["policy", "support", "marketing"]
)
CALLER = ["--user", "u", "--agent", "a", "--permission", "*:*"]


def gift(gate, euros):
    return gate.json("check", "gift_card", f'{{"value":{euros}}}', *CALLER, status=None)["code"]


def test_a_layers_key_ships_its_layer_and_does_nothing_else(gate):
    gate.init(SUPPORT)
    gate.run("policy", "push", gate.write("s.toml", SECURITY), "--layer", "security", "--activate")
    key = gate.key("marketing", "operator", "--layer", "marketing")
    server = gate.serve()

    def as_team(*arguments, status=0):
        env = gate.env | {"ONCEGATE_SERVER": server.url, "ONCEGATE_KEY": key}
        done = gate.run(*arguments, status=status, env=env)
        return done.stdout + done.stderr

    own = gate.write("m.toml", MARKETING)
    pushed = as_team("policy", "push", own, "--layer", "marketing", "--activate")
    assert "tools.gift_card: the tool is new" in pushed
    assert [gift(gate, 5000), gift(gate, 5001)] == ["APPROVED_BY_POLICY", "VALUE_NOT_ALLOWED"]
    assert as_team("policy", "show", "--layer", "security") == SECURITY
    assert "--layer marketing" in as_team("policy", "push", own, "--activate", status=2)
    as_team("policy", "remove", "--layer", "security", status=2)
    as_team("policy", "rollback", "--layer", "security", status=2)
    for path, body in [
        ("/v1/keys", {"identity": {"name": "mine", "roles": ["operator"]}}),
        ("/v1/thaw", {}),
        ("/v1/budgets/refunds/raise", {"user": "u", "amount": "1 EUR"}),
    ]:
        assert server.post(path, key, body).status == 403
    assert server.get("/v1/audit", key).status == 403
    as_team("policy", "remove", "--layer", "marketing")
    assert gift(gate, 1) == "TOOL_NOT_ALLOWED"

    for roles, flags in [("agent", []), ("operator,approver", []), ("operator", ["--group", "g"])]:
        gate.run("key", "add", "k", "--role", roles, "--layer", "a", *flags, status=2)
    gate.run("key", "add", "k", "--role", "layer_operator", status=2)


def test_each_watched_file_is_its_own_layer(gate):
    layers = {"marketing": MARKETING, "security": SECURITY, "support": SUPPORT}
    for name, policy in layers.items():
        gate.write(f"{name}.toml", policy + END)
    gate.configure("".join(f'[layers.{n}]\nwatch_policy = "../{n}.toml"\n' for n in layers))
    server = gate.serve()
    assert list(gate.json("status")["layers"]) == list(layers)
    assert gift(gate, 5001) == "VALUE_NOT_ALLOWED"

    gate.write("marketing.toml", MARKETING.replace("send_mail", "refund") + END)
    gate.write("security.toml", SECURITY.replace("5000", "6000") + END)
    eventually(lambda: gift(gate, 5001) == "APPROVED_BY_POLICY")
    eventually(lambda: server.events("policy_watch_failed"))
    assert "both declare the tool `refund`" in server.events("policy_watch_failed")[0]["error"]
