//! `policy diff`: each change is named with its way, and where it can be, shown by a call.

use oncegate::PolicySource;
use oncegate_diff::Diff;

use crate::support::*;

const OLD: &str = r#"
[tools.refund]
action = "write"
resource = "orders"
risk = "medium"
summary = "Refund {amount}"
approval = { count = 2, groups = ["finance"] }
grant = { same = ["order"], for = "1h", calls = 5 }
fields.order = { type = "token", pattern = "[A-Z]{2}-\\d{4}" }
fields.currency = "currency"
fields.amount = { type = "money", currency_field = "currency", max_per_call = "500 CNY", ask_above = "50 CNY", budgets = ["refunds"] }

[tools.mail]
action = "send"
resource = "mail"
risk = "low"
fields.to = { type = "list", items = { type = "email", domains = ["shop.test"], none_of = ["boss@shop.test"] } }
fields.file = { type = "path", under = ["/srv/public"] }

[budgets.refunds]
limit = "400 CNY"
per = "user"
window = "day"

[rules.large]
tools = ["refund"]
when = 'args.amount > money("200 CNY")'
then = "ask"
approval = { groups = ["leads"] }
"#;

/// Each difference as its way, its place, and what its example shows.
fn differences(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| [PolicySource::new(text)]);
    let mut diff = Diff::between(old.first(), new.first());
    diff.add_examples(&old, &new, &embedded_settings()).unwrap();
    let ways = [("looser", diff.looser), ("stricter", diff.stricter), ("reworded", diff.reworded)];
    let lines = ways.into_iter().flat_map(|(way, found)| {
        found.into_iter().map(move |one| {
            let shown = one.example.map(|call| format!(": {} / {}", call.old, call.new));
            format!("{way} {}{}", one.place, shown.unwrap_or_default())
        })
    });
    lines.collect()
}

#[test]
fn each_change_is_named_and_shown_by_a_call() {
    let amount = "tools.refund.fields.amount";
    let finance = "needs 2 from finance";
    let both = "needs 2 from finance and 1 from leads";
    for (old, new, expected) in [
        (
            "\"500 CNY\"",
            "\"100 CNY\"",
            format!("stricter {amount}.max_per_call: {finance} / is refused with OVER_PER_CALL"),
        ),
        ("\"50 CNY\"", "\"90 CNY\"", format!("looser {amount}.ask_above: {finance} / passes")),
        (
            "count = 2",
            "count = 1",
            format!("looser tools.refund.approval: {finance} / needs 1 from finance"),
        ),
        ("\"medium\"", "\"high\"", format!("stricter tools.refund.risk: passes / {finance}")),
        (
            "\"400 CNY\"",
            "\"450 CNY\"",
            format!("looser budgets.refunds.limit: is refused with OVER_DAILY_CAP / {both}"),
        ),
        ("\"day\"", "\"week\"", "stricter budgets.refunds.window".into()),
        ("\"200 CNY\"", "\"300 CNY\"", format!("looser rules.large.when: {both} / {finance}")),
        ("calls = 5", "calls = 50", "looser tools.refund.grant".into()),
        (
            "[\"shop.test\"]",
            "[\"shop.test\", \"x.test\"]",
            "looser tools.mail.fields.to.items.domains: is refused with VALUE_NOT_ALLOWED / passes"
                .into(),
        ),
        (
            ", none_of = [\"boss@shop.test\"]",
            "",
            "looser tools.mail.fields.to.items.none_of: is refused with VALUE_NOT_ALLOWED / passes"
                .into(),
        ),
        (
            "/srv/public",
            "/srv",
            "looser tools.mail.fields.file.under: is refused with VALUE_NOT_ALLOWED / passes"
                .into(),
        ),
        ("risk = \"low\"", "risk = \"low\"\nmarks = [\"m\"]", "stricter tools.mail.marks".into()),
        ("Refund {", "Pay back {", "reworded tools.refund.summary".into()),
    ] {
        assert_eq!(differences(OLD, &OLD.replacen(old, new, 1)), [expected], "{new}");
    }
    let respelt = format!(
        "# A comment.\n[types.code]\ntype = 'currency'\n{}",
        OLD.replace("currency = \"currency\"", "currency = 'code'")
    );
    assert_eq!(differences(OLD, &respelt), [""; 0]);
}

#[test]
fn a_change_inside_a_preset_and_another_module_are_looser() {
    let preset = "preset = 'coding-agent'\n";
    let opened = format!("{preset}tools.shell.fields.command.ask_unless = ['npm publish']");
    let diff = Diff::between(Some(&PolicySource::new(preset)), Some(&PolicySource::new(&opened)));
    assert_eq!(
        Vec::from_iter(diff.looser.iter().map(|found| &found.message)),
        ["adds npm publish"]
    );

    let own = |config| PolicySource::new(config).module(b"another".to_vec());
    let places = |old, new| {
        Vec::from_iter(
            Diff::between(Some(&old), Some(&new)).looser.into_iter().map(|found| found.place),
        )
    };
    assert_eq!(places(PolicySource::new(OLD), own(OLD)), ["module"]);
    assert_eq!(places(own("a"), own("b")), ["configuration"]);
    assert_eq!(places(own("a"), own("a")), [""; 0]);
}

#[test]
fn what_only_looks_stricter_is_looser() {
    let money = |cap| {
        format!(
            "x = {{ type = 'either', string = {{ type = 'money', currency = 'EUR', max_per_call = '{cap} EUR' }}, number = {{ type = 'money', currency = 'EUR', as = 'number' }} }}"
        )
    };
    let routes = |targets| {
        let other =
            tool("id = 'token'", "targets = ['a', 'b']\nhttp = { method = 'GET', path = '/{id}' }");
        tool("", &format!("targets = {targets}\nhttp = {{ method = 'GET', path = '/purge' }}\n"))
            .replace("tools.t", "tools.u")
            + &other
    };
    let stand_in = tool("", "").replace("tools.t", "tools.other_tool");
    let ruled =
        |fields, when| tool(fields, &format!("[rules.r]\nwhen = '{when}'\nthen = 'refuse'"));
    let is_prod = r#"args.x == "PROD""#;
    let has_none = "size(destinations) == 0";
    for [old, new] in [
        [100, 900].map(|cap| tool(&money(cap), "")),
        ["['a', 'b']", "['b']"].map(routes),
        [tool("", "") + &stand_in, stand_in.clone()],
        ["'.env', '.key'", "'.key'"]
            .map(|list| tool("", &format!("[types.file]\ntype = 'path'\nnone_of = [{list}]"))),
        ["x = 'token'", "x = { type = 'token', one_of = ['prod'] }"]
            .map(|fields| ruled(fields, is_prod)),
        ["x = 'token'", "x = { type = 'token', ask_unless_vouched = 'k' }"]
            .map(|fields| ruled(fields, has_none)),
        ["", ", one_of = ['a']"]
            .map(|more| tool(&format!("x = {{ type = 'token', ask_unless = ['a']{more} }}"), "")),
        ["", r", under = ['C:\Users']"]
            .map(|more| tool(&format!("x = {{ type = 'path'{more} }}"), "")),
    ] {
        let diff = Diff::between(Some(&PolicySource::new(&old)), Some(&PolicySource::new(&new)));
        assert!(diff.looser.iter().any(|found| found.place != "configuration"), "{new}\n{diff:?}");
    }
}

#[test]
fn sqlite_the_command_fails_on_anything_looser_and_a_backtest_sees_fewer_people() {
    let shell = Shell::with_gate(OLD);
    let arguments = r#"{"order":"AB-1234","amount":60,"currency":"CNY"}"#;
    shell.run(&format!("propose refund {arguments} --user u --agent a --permission *:*")).expect(3);
    let loose = OLD
        .replace("\"500 CNY\"", "\"50000 CNY\"")
        .replace("approval = { count = 2, groups = [\"finance\"] }", "");
    shell.write(
        "loose.toml",
        loose.replace("[\"boss@shop.test\"]", "[\"boss@shop.test\", \"`[a](b)@shop.test\"]"),
    );
    shell.write(
        "strict.toml",
        format!("\u{feff}{}", OLD.replace("\"500 CNY\"", "\"100 CNY\"").replace('\n', "\r\n")),
    );
    shell.write("broken.toml", OLD.replace("args.amount", "args.amuont"));

    shell.run("policy diff policy.toml policy.toml").expect(0).says("decide alike");
    let strict = shell.run("policy diff active strict.toml --json").expect(0).json();
    assert_eq!(
        (strict["looser"].as_array().unwrap().len(), strict["stricter"].as_array().unwrap().len()),
        (0, 1)
    );
    shell.run("policy diff policy.toml broken.toml").expect(2).says("amuont");
    let review = shell.run("policy diff policy.toml loose.toml --markdown").expect(1);
    review
        .says("### Looser")
        .says("`from 500.00 CNY to 50000.00 CNY`")
        .says("`` adds `[a](b)@shop.test ``");
    shell.run("policy backtest loose.toml").expect(1).says("from 2 from finance to 1 person");
    shell
        .run("policy push loose.toml --activate")
        .expect(0)
        .says("looser:")
        .says("tools.refund.approval: from 2 from finance to 1 person");
}
