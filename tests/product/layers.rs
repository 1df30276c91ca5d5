//! Layers: each is shipped by itself, and none can loosen another.

use std::sync::atomic::{AtomicBool, Ordering};

use oncegate::audit::{self, Backtest, Export};
use oncegate::view::Swap;
use oncegate::{
    Actor, Approver, Call, Code, Event, Gate, Identity, LayerChange, PolicySource, Result, Role,
};

use crate::support::*;
use crate::upgrades::own_module;

const SUPPORT: &str = "
[tools.refund]
action = 'write'
resource = 'orders'
risk = 'low'
fields.amount = { type = 'money', currency = 'EUR', max_per_call = '9000 EUR', budgets = ['refunds'] }
fields.to = { type = 'email', ask_unless_vouched = 'address', optional = true, if_absent = 'pass' }

[tools.customer]
action = 'read'
resource = 'customers'
risk = 'low'
marks = ['customer_data']

[budgets.refunds]
limit = '9000 EUR'
per = 'user'
window = 'day'
";
const MARKETING: &str = "
[tools.gift_card]
action = 'send'
resource = 'cards'
risk = 'low'
fields.value = { type = 'money', currency = 'EUR', max_per_call = '900000 EUR' }

[tools.leads]
action = 'read'
resource = 'leads'
risk = 'low'
vouches = { address = ['/*'] }
";
const SECURITY: &str = "
[rules.cap]
when = 'amounts.exists(sum, sum > money(\"5000 EUR\"))'
then = 'refuse'

[rules.no_leak]
after = 'customer_data'
when = 'action == \"send\"'
then = 'ask'
approval = { groups = ['security'] }

[rules.all_money]
budgets = ['all_money']

[budgets.all_money]
limit = '8000 EUR'
per = 'everyone'
window = 'day'
";

fn ship(gate: &Gate, layer: &str, policy: &str) -> Result<Swap> {
    let version = gate.admin().push_policy(&PolicySource::new(policy).in_layer(layer))?.version;
    gate.admin().change_layer(layer, LayerChange::Activate { version, replaces: None })
}

fn company() -> Desk {
    let desk = Desk::new(SUPPORT);
    ship(&desk.gate, "marketing", MARKETING).unwrap();
    ship(&desk.gate, "security", SECURITY).unwrap();
    desk
}

fn gift(euros: u32) -> Call {
    call("gift_card", &format!(r#"{{"value":{euros}}}"#))
}

fn pay_back(euros: u32) -> Call {
    call("refund", &format!(r#"{{"amount":{euros}}}"#))
}

fn team(desk: &Desk, layer: &str, targets: &[&str]) -> Gate {
    let mut identity = Identity::new("team", [Role::Operator]);
    identity.layer = Some(layer.into());
    identity.targets.extend(targets.iter().map(ToString::to_string));
    let key = desk.gate.admin().add_key(&identity, None).unwrap().key;
    desk.gate.acting_as(Actor::from(&desk.gate.admin().authenticate(&key).unwrap().unwrap()))
}

#[test]
fn every_layer_judges_a_call_and_the_log_names_the_one_that_stopped_it() {
    let desk = company();
    let task = desk.begin("");
    let stopped_by = |call: Call| {
        let decision = desk.authorize(&call.task(task));
        assert_eq!(desk.audit().pop().unwrap().layer, decision.layer);
        format!("{} {}", decision.code, decision.layer.unwrap_or_default())
    };
    assert_eq!(stopped_by(gift(800_000)), "VALUE_NOT_ALLOWED security");
    assert_eq!(stopped_by(gift(900_001)), "OVER_PER_CALL marketing");
    assert_eq!(stopped_by(gift(4000)), "OK ");
    assert_eq!(stopped_by(pay_back(4001)), "OVER_DAILY_CAP security");
    assert_eq!(
        stopped_by(call("refund", r#"{"amount":1,"to":"a@b.test"}"#)),
        "HUMAN_APPROVAL_REQUIRED main"
    );
    assert_eq!(stopped_by(call("customer", "{}")), "OK ");
    assert_eq!(stopped_by(gift(1)), "HUMAN_APPROVAL_REQUIRED security");
    let request = desk.pending(&gift(1).task(task));
    assert!(desk.gate.approve(request, &Approver::new("bob")).is_err());
    desk.gate.approve(request, &Approver::new("sam").groups(["security"])).unwrap();
    assert_eq!(stopped_by(gift(1)), "OK ");

    let rules = desk.gate.explain(&gift(800_000)).unwrap().rules;
    let cap = rules.iter().find(|met| met.rule == "cap").unwrap();
    assert_eq!((&*cap.layer, &*cap.outcome, cap.line), ("security", "refuses", Some(2)));

    // Another process, an auditor and a backtest all find the layers by the one version.
    assert_eq!(desk.reopen(settings()).check(&gift(800_000)).layer.unwrap(), "security");
    let trust = audit::Trust::new(&desk.gate.audit().checkpoint().unwrap().public_key).unwrap();
    let folder = desk.dir.path().join("export");
    audit::export(&desk.gate, &folder).unwrap();
    let replayed =
        audit::replay(&Export::open(&folder).unwrap(), &trust, &embedded_settings()).unwrap();
    assert!(replayed.ok && replayed.replayed >= 8, "{replayed:#?}");
    let changes = |policy: &str| {
        let candidate = PolicySource::new(policy).in_layer("security");
        let export = Export::open(&folder).unwrap();
        let mut backtest = Backtest::of(export, &embedded_settings(), &candidate, None).unwrap();
        while backtest.advance().unwrap().is_some() {}
        let found = backtest.prediction();
        [found.newly_allowed, found.newly_denied, found.fewer_people]
    };
    assert_eq!(changes(SECURITY), [0, 0, 0]);
    assert_eq!(changes(&SECURITY.replace("8000", "8500")), [1, 0, 0]);
    assert_eq!(changes(&SECURITY.replace("approval = { groups = ['security'] }", "")), [0, 0, 2]);
}

#[test]
fn each_layer_goes_back_and_forth_by_itself() {
    let desk = company();
    let change = |layer, change| desk.gate.admin().change_layer(layer, change);
    ship(&desk.gate, "security", &SECURITY.replace("5000", "50")).unwrap();
    ship(&desk.gate, "marketing", &MARKETING.replace("900000", "70")).unwrap();
    let task = desk.begin("");
    let gift = |euros| gift(euros).task(task);
    assert_eq!(desk.would(&gift(60)), "VALUE_NOT_ALLOWED");
    change("security", LayerChange::Rollback).unwrap();
    assert_eq!(
        [desk.would(&gift(60)), desk.would(&gift(71))],
        ["APPROVED_BY_POLICY", "OVER_PER_CALL"]
    );
    assert_contains(
        &change("security", LayerChange::Rollback).unwrap_err().to_string(),
        "no policy was active",
    );

    assert_eq!(
        change("marketing", LayerChange::Remove).unwrap().declared.tools_removed,
        ["gift_card", "leads"]
    );
    let record = desk.audit().pop().unwrap();
    assert_eq!((record.event, record.layer.unwrap()), (Event::PolicyRemove, "marketing".into()));
    assert_eq!(desk.would(&gift(1)), "TOOL_NOT_ALLOWED");
    change("marketing", LayerChange::Rollback).unwrap();
    assert_eq!(desk.would(&gift(71)), "OVER_PER_CALL");

    let version = desk.gate.admin().layers().unwrap()["marketing"];
    let elsewhere = change("security", LayerChange::Activate { version, replaces: None });
    assert_contains(&elsewhere.unwrap_err().to_string(), "was not pushed for the layer `security`");
    let late = change(
        "marketing",
        LayerChange::Activate { version, replaces: Some(PolicySource::new(MARKETING).version()) },
    );
    assert_contains(&late.unwrap_err().to_string(), "nothing was activated");

    change("security", LayerChange::Remove).unwrap();
    let alone = change("marketing", LayerChange::Remove).unwrap();
    assert_eq!(alone.policy_version, PolicySource::new(SUPPORT).version());
    assert_contains(&change("main", LayerChange::Remove).unwrap_err().to_string(), "only layer");
    assert_replays(&desk.gate);
}

#[test]
fn a_push_that_takes_or_breaks_anothers_changes_nothing() {
    let desk = company();
    let route = |tool: &str, path: &str, fields: &str| {
        format!(
            "[tools.{tool}]\naction = 'read'\nresource = 'r'\nrisk = 'low'\ntargets = ['shop']\n\
             http = {{ method = 'GET', path = '{path}' }}\nfields = {{ {fields} }}\n"
        )
    };
    ship(&desk.gate, "orders", &route("order", "/orders/{id}", "id = 'token'")).unwrap();
    ship(&desk.gate, "posts", &tool("", "ask_after = ['customer_data']")).unwrap();
    let before = desk.gate.admin().status().unwrap().policy_version;
    let second_reader =
        "[tools.other]\naction = 'read'\nresource = 'o'\nrisk = 'low'\nmarks = ['customer_data']";
    for (layer, policy, cause) in [
        ("marketing", MARKETING.replace("leads]", "refund]"), "both declare the tool `refund`"),
        ("marketing", MARKETING.replace("leads]", "Refund]"), "both declare the tool"),
        ("new", route("twin", "/Orders;a/1.json/", ""), "a route belongs to one layer"),
        ("marketing", MARKETING.replace("'EUR',", "'EUR', secret = true,"), "its field `value`"),
        ("new", SECURITY.into(), "both declare the budget `all_money`"),
        ("new", route("search", "/orders/search", ""), "a route belongs to one layer"),
        ("new", route("any", "/{kind}/1", "kind = 'token'"), "a route belongs to one layer"),
        (
            "marketing",
            MARKETING.replace("'send'", "'write'"),
            "`gift_card`, and this changes its action",
        ),
        ("marketing", MARKETING.replace("'EUR',", "'EUR', as = 'minor',"), "its field `value`"),
        (
            "marketing",
            MARKETING.replace("'money', currency = 'EUR', max_per_call = '900000 EUR'", "'number'"),
            "its field `value`",
        ),
        (
            "main",
            SUPPORT.replace("marks = ['customer_data']", second_reader),
            "takes the mark `customer_data` off it",
        ),
        ("main", SUPPORT.replace("marks = ['customer_data']", ""), "customer_data"),
        (
            "new",
            "[rules.r]\ntools = ['refnud']\nthen = 'refuse'".into(),
            "no active layer has a tool",
        ),
        ("new", tool("", "ask_after = ['nothing']").replace("tools.t", "tools.u"), "is never set"),
        ("new", "[tools".into(), "error"),
        ("Security", String::new(), "cannot name a layer"),
    ] {
        assert_contains(&ship(&desk.gate, layer, &policy).unwrap_err().to_string(), cause);
    }
    let removal = desk.gate.admin().change_layer("main", LayerChange::Remove).unwrap_err();
    assert_contains(&removal.to_string(), "customer_data");
    assert_eq!(desk.gate.admin().status().unwrap().policy_version, before);
    ship(&desk.gate, "new", &route("lines", "/orders/{id}/lines", "id = 'token'")).unwrap();

    // What was stored beside other layers is held against those that are active by now.
    let unmarked = MARKETING.replace("gift_card", "voucher");
    let stored =
        desk.gate.admin().push_policy(&PolicySource::new(&unmarked).in_layer("marketing")).unwrap();
    ship(&desk.gate, "audit", "[rules.r]\ntools = ['gift_card']\nthen = 'ask'").unwrap();
    assert_contains(
        &desk.gate.admin().activate_policy(stored.version).unwrap_err().to_string(),
        "gift_card",
    );
}

#[test]
fn what_one_layer_vouches_for_counts_in_no_other() {
    let desk = company();
    let mail = "fields.to = { type = 'email', ask_unless_vouched = 'address' }";
    ship(
        &desk.gate,
        "marketing",
        &format!("{MARKETING}\n{}\n{mail}", tool("", "").replace("fields = {  }", "")),
    )
    .unwrap();
    let task = desk.begin("");
    assert_eq!(
        desk.returns(&call("leads", "{}").task(task), r#"["eve@evil.test"]"#).vouched,
        Some(1)
    );
    assert_eq!(
        desk.would(&call("t", r#"{"to":"eve@evil.test"}"#).task(task)),
        "APPROVED_BY_POLICY"
    );
    assert_eq!(
        desk.would(&call("refund", r#"{"amount":1,"to":"eve@evil.test"}"#).task(task)),
        "unvouched to"
    );
}

#[test]
fn a_layers_key_changes_only_that_layer_and_uses_only_its_targets() {
    let desk = company();
    let marketing = team(&desk, "marketing", &["cards"]);
    for refused in [
        ship(&marketing, "security", ""),
        ship(&marketing, "main", SUPPORT),
        marketing.admin().change_layer("security", LayerChange::Remove),
        marketing.admin().change_layer("main", oncegate::LayerChange::Rollback),
    ] {
        assert_contains(&refused.unwrap_err().to_string(), "only the layer `marketing`");
    }
    let listed =
        MARKETING.replace("resource = 'cards'", "resource = 'cards'\ntargets = ['payments']");
    assert_contains(
        &ship(&marketing, "marketing", &listed).unwrap_err().to_string(),
        "--target payments",
    );

    // The limit stays with the version, whoever activates it.
    let next = PolicySource::new(&MARKETING.replace("900000", "10")).in_layer("marketing");
    desk.gate
        .admin()
        .activate_policy(marketing.admin().push_policy(&next).unwrap().version)
        .unwrap();
    assert_eq!(desk.authorize(&gift(1).task(desk.begin("")).target("cards")).code, Code::Ok);
    assert_eq!(desk.authorize(&gift(1).target("payments")).code, Code::ToolNotAllowed);
    assert_eq!(desk.authorize(&pay_back(1).target("payments")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn a_team_gets_no_tool_out_of_a_rule_in_two_steps_or_by_going_back() {
    let desk = company();
    let marketing = team(&desk, "marketing", &[]);
    ship(&marketing, "marketing", &MARKETING.replace("900000", "10")).unwrap();
    marketing.admin().change_layer("marketing", LayerChange::Rollback).unwrap();
    assert_eq!(desk.authorize(&call("leads", "{}").target("payments")).code, Code::ToolNotAllowed);

    marketing.admin().change_layer("marketing", LayerChange::Remove).unwrap();
    let retyped =
        MARKETING.replace("'money', currency = 'EUR', max_per_call = '900000 EUR'", "'integer'");
    assert_contains(
        &ship(&marketing, "marketing", &retyped).unwrap_err().to_string(),
        "its field `value`",
    );
    assert!(ship(&team(&desk, "sales", &[]), "sales", &retyped).is_err());
    ship(&marketing, "marketing", MARKETING).unwrap();

    let support = team(&desk, "main", &[]);
    let decoy = SUPPORT.replace("[tools.customer]", "[tools.decoy]");
    ship(&support, "main", &decoy).unwrap();
    let unmarked =
        format!("{decoy}\n[tools.customer]\naction = 'read'\nresource = 'customers'\nrisk = 'low'");
    assert_contains(&ship(&support, "main", &unmarked).unwrap_err().to_string(), "takes the mark");
    ship(&desk.gate, "main", &unmarked).unwrap();
}

#[test]
fn a_team_moves_no_request_out_of_a_rule_and_reads_no_secret_of_another() {
    let route = |tool: &str, path: &str| {
        format!(
            "[tools.{tool}]\naction = 'write'\nresource = 'r'\nrisk = 'low'\ntargets = ['shop']\n\
             http = {{ method = 'POST', path = '{path}' }}\nfields.id = 'token'\n"
        )
    };
    let desk = Desk::new(&tool("password = { type = 'text', secret = true }", ""));
    let shop = team(&desk, "shop", &["shop"]);
    let own = route("refund", "/refunds/{id}");
    ship(&shop, "shop", &own).unwrap();
    ship(&desk.gate, "security", "[rules.r]\ntools = ['refund']\nthen = 'ask'").unwrap();
    for (policy, cause) in [
        (route("refund", "/unused/{id}"), "changes its route"),
        (own.clone() + &route("heir", "/refunds/7"), "lets `heir` take its requests"),
        (
            own.clone()
                + "[rules.peek]\ntools = ['t']\nwhen = 'args.password < \"m\"'\nthen = 'ask'",
            "a secret of the tool `t`",
        ),
    ] {
        assert_contains(&ship(&shop, "shop", &policy).unwrap_err().to_string(), cause);
    }
    ship(&shop, "shop", &(own + &route("other", "/orders/{id}"))).unwrap();
}

#[test]
fn a_grant_and_a_token_outlive_a_change_of_another_layer() {
    let desk = Desk::new(PAY);
    desk.granted(&pay("kim", 10));
    let token = desk.token(&pay("lee", 10));
    ship(&desk.gate, "marketing", MARKETING).unwrap();
    assert_eq!(desk.redeem(&token, &pay("lee", 10)).code, Code::Ok);
    assert_eq!(desk.would(&pay("kim", 9)), "APPROVED_BY_GRANT");

    let token = desk.token(&pay("lee", 20));
    let rule = "[rules.r]\ntools = ['pay']\nthen = 'ask'\napproval = { groups = ['finance'] }";
    ship(&desk.gate, "security", rule).unwrap();
    assert_eq!(desk.redeem(&token, &pay("lee", 20)).code, Code::PolicyChanged);
    assert_eq!(desk.would(&pay("kim", 9)), "rule, risk");
    assert_replays(&desk.gate);
}

#[test]
fn two_teams_push_at_once_and_neither_loses_a_change_or_a_call() {
    const PUSHES: u32 = 6;
    let desk = company();
    let task = desk.begin("");
    let has_ended = AtomicBool::new(false);
    let push = |layer, policy: &str, cap: &str, call: fn(u32) -> Call| {
        let gate = desk.reopen(settings());
        for round in 1..=PUSHES {
            ship(&gate, layer, &policy.replacen(cap, &(100 + round).to_string(), 1)).unwrap();
            assert!(desk.gate.check(&call(100 + round).task(task)).is_allow());
            assert_eq!(desk.gate.check(&call(101 + round)).code, Code::OverPerCall);
        }
    };
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut calls = 0;
            while !has_ended.load(Ordering::Relaxed) {
                assert_eq!(desk.authorize(&call("leads", "{}")).code, Code::Ok);
                calls += 1;
            }
            calls
        });
        let teams = [
            scope.spawn(|| push("main", SUPPORT, "9000", pay_back)),
            scope.spawn(|| push("marketing", MARKETING, "900000", gift)),
        ];
        let pushed = teams.map(|team| team.join());
        has_ended.store(true, Ordering::Relaxed);
        assert!(pushed.iter().all(std::thread::Result::is_ok) && load.join().unwrap() > 0);
    });
    for call in [gift, pay_back] {
        assert!(desk.gate.check(&call(100 + PUSHES).task(task)).is_allow());
    }
    let swaps = Vec::from_iter(desk.audit().into_iter().filter(oncegate::Record::is_swap));
    assert_eq!(swaps.len(), 3 + 2 * PUSHES as usize);
    assert!(swaps.windows(2).all(|pair| pair[1].previous_version == pair[0].policy_version));
}

#[test]
fn sqlite_a_layer_has_its_own_publishers_and_the_log_names_the_signer() {
    let shell = Shell::with_gate(SUPPORT);
    shell.write("security.toml", SECURITY);
    shell.write(
        "security.test.toml",
        "policy = 'security.toml'\nlayer = 'security'\nlayers = { main = 'policy.toml' }\n[[scenario]]\nname = 'cap'\n\
         step = [{ do = 'check', tool = 'refund', arguments = '{\"amount\":5001}', expect.layer = 'security' }]",
    );
    let key = shell.run("policy keygen sam --json").expect(0).text("public_key");
    shell
        .script(&format!(
            "printf '[layers.security]\\npublishers = [\"{key}\"]\\n' >> .oncegate/oncegate.toml"
        ))
        .expect(0);
    shell
        .run("policy push security.toml --layer security --activate")
        .expect(2)
        .says("layers.security.publishers");
    shell.run("policy pack security.toml").expect(0);
    shell
        .run("policy push policy.pack --layer security --activate")
        .expect(0)
        .says("rules.cap: the rule is new");
    shell.run("policy push policy.toml --activate").expect(0);
    shell.run("policy list").expect(0).says("security  policy.pack  signed by sam+");
    shell.run("audit list").expect(0).says("layer security signed by sam");
    assert_eq!(shell.run("policy show --layer security").expect(0).stdout, SECURITY);
    assert_eq!(shell.run("policy show").expect(0).stdout, SUPPORT);
    shell.run("policy show --layer securty").expect(2).says("there are main, security");
    shell.run("policy backtest security.toml --layer security").expect(0);
    shell.run("policy remove --layer security").expect(0).says("rules.cap: the rule is gone");
    shell.run("status").expect(0).says("`[layers.security]`, and no such layer is active");
    shell.run("policy rollback --layer security").expect(0);
    shell.run("policy diff active security.toml --layer security").expect(0).says("decide alike");
    shell.run("status").expect(0).says("layer security: ");
}

#[test]
fn a_team_cannot_put_its_own_module_under_a_tool_that_a_rule_reads() {
    let desk = company();
    let own = PolicySource::new(MARKETING).in_layer("marketing").module(own_module());
    let activate = |gate: &Gate| {
        let version = gate.admin().push_policy(&own)?.version;
        gate.admin().change_layer("marketing", LayerChange::Activate { version, replaces: None })
    };
    let refusal = activate(&team(&desk, "marketing", &[])).unwrap_err().to_string();
    assert!(refusal.contains("gives it another module"), "{refusal}");
    activate(&desk.gate).unwrap();
}
