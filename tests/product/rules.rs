//! `[rules.NAME]`: conditions are exact and checked at load, and a rule never allows.

use oncegate::{Approver, Checker, Code, Decision, PolicySource, Verdict};

use crate::support::*;

const TOOLS: &str = "
time_zone = 'Europe/Berlin'

[tools.t]
action = 'send'
resource = 'things'
risk = 'low'
fields.price = { type = 'money', currency = 'EUR', as = 'minor', optional = true }
fields.fees = { type = 'list', optional = true, items = { type = 'object', fields = { currency = 'currency', sum = { type = 'money', currency_field = 'currency' } } } }
fields.n = { type = 'integer', optional = true }
fields.x = { type = 'number', optional = true }
fields.day = { type = 'date', optional = true }
fields.at = { type = 'timestamp', optional = true }
fields.to = { type = 'list', items = 'email', optional = true }
fields.text = { type = 'text', optional = true }
fields.force = { type = 'either', string = 'token', boolean = 'boolean', optional = true }
fields.tags = { type = 'map', values = 'text', optional = true }

[tools.look]
action = 'read'
resource = 'customers'
risk = 'low'
marks = ['customer_data']
";

fn with_rule(when: &str, rest: &str) -> String {
    format!("{TOOLS}\n[rules.r]\ntools = ['t']\nwhen = '''{when} '''\n{rest}\n")
}

fn told(decision: &Decision) -> &'static str {
    match decision.verdict {
        Verdict::Allow => "no",
        Verdict::Pending => "yes",
        Verdict::Deny if decision.rule.as_deref() == Some("r") => "error",
        Verdict::Deny => panic!("{decision}"),
    }
}

#[test]
fn a_condition_is_exact_and_one_that_cannot_be_evaluated_refuses() {
    const FEES: &str =
        r#"{"price": 1, "fees": [{"currency": "usd", "sum": 3}, {"currency": "USD", "sum": 4}]}"#;
    let desk = Desk::new(TOOLS);
    let cases: &[(&str, &[(&str, &str)])] = &[
        (
            "args.price > money('10 EUR')",
            &[(r#"{"price": 1000}"#, "no"), (r#"{"price": 1001}"#, "yes"), ("{}", "error")],
        ),
        (
            "has(args.price) && args.price * 3 == money('0.30 EUR')",
            &[(r#"{"price": 10}"#, "yes"), ("{}", "no")],
        ),
        ("args.x + 0.2 == 0.3 && 'é' != ''", &[(r#"{"x": 0.1}"#, "yes")]),
        ("'é' != '' && args.x > -.10000000000000000001", &[(r#"{"x": -0.1}"#, "yes")]),
        (
            "args.n > 9007199254740992",
            &[(r#"{"n": 9007199254740993}"#, "yes"), (r#"{"n": 1e40}"#, "yes")],
        ),
        ("args.n * 2 > 0", &[(r#"{"n": 9223372036854775807}"#, "error")]),
        (
            "7 / args.n == 3 && 1.0 / 8.0 == 0.125",
            &[(r#"{"n": 2}"#, "yes"), (r#"{"n": 0}"#, "error")],
        ),
        ("args.x / 3.0 > 0", &[(r#"{"x": 1}"#, "error"), (r#"{"x": 0.3}"#, "yes")]),
        ("args.force == true", &[(r#"{"force": false}"#, "no"), (r#"{"force": "true"}"#, "error")]),
        ("args.n > 0 || true", &[("{}", "yes")]),
        ("amounts.exists(a, a.currency == 'USD' && a == money('7 USD'))", &[(FEES, "yes")]),
        (
            "amounts.exists(a, a > money('5 EUR'))",
            &[(FEES, "error"), (r#"{"price": 1, "fees": []}"#, "no"), (r#"{"fees": []}"#, "yes")],
        ),
        ("args.fees.filter(f, f.sum.amount > 3).map(f, f.currency) == ['USD']", &[(FEES, "yes")]),
        (
            "args.day > date(now) + duration('48h')",
            &[(r#"{"day": "2026-01-07"}"#, "no"), (r#"{"day": "2026-01-08"}"#, "yes")],
        ),
        (
            "args.day.getDayOfWeek() in [0, 6]",
            &[(r#"{"day": "2026-01-04"}"#, "yes"), (r#"{"day": "2026-01-05"}"#, "no")],
        ),
        (
            "args.at.getHours() == 0 && args.at.getHours('UTC') == 22",
            &[(r#"{"at": "2026-07-01T22:30:00Z"}"#, "yes")],
        ),
        ("args.at - now > duration('1h')", &[(r#"{"at": "2026-01-05T12:00:01+01:00"}"#, "yes")]),
        (
            "args.text.lowerAscii().matches('^urgent\\\\b') && size(args.text) == 8",
            &[(r#"{"text": "URGENT é"}"#, "yes")],
        ),
        (
            "'k' in args.tags && args.tags.all(key, args.tags[key] != '')",
            &[(r#"{"tags": {"k": "v"}}"#, "yes")],
        ),
        (
            "!has(attributes.tier) && user == 'alice' && target == '' && tool == 't'",
            &[("{}", "yes")],
        ),
        (
            "action == 'send' && destinations.exists(to, to.domain != 'shop.example')",
            &[
                (
                    r#"{"to": ["a@Shop.example"], "text": "See https://shop.example/a or b@shop.example."}"#,
                    "no",
                ),
                (r#"{"to": ["a@shop.example", "b@evil.test"]}"#, "yes"),
                (r#"{"text": "evil.test/x"}"#, "yes"),
                (r#"{"text": "[https://shop.example/](https://evil.test)"}"#, "yes"),
                (r#"{"text": "https://shop.example@evil.test"}"#, "yes"),
                (r#"{"tags": {"www.evil.test": ""}}"#, "yes"),
            ],
        ),
    ];
    for (when, calls) in cases {
        desk.swap(&with_rule(when, "then = 'ask'"));
        for (arguments, expected) in *calls {
            assert_eq!(
                told(&desk.gate.check(&call("t", arguments))),
                *expected,
                "{when}: {arguments}"
            );
        }
    }
}

#[test]
fn a_rule_that_cannot_work_does_not_load_and_the_error_has_its_place() {
    let checker = Checker::new(&settings()).unwrap();
    let refuse = "then = 'refuse'";
    let chain = format!("{} > 0", ["1"; 200].join(" + "));
    let brackets = format!("{}true{}", "(".repeat(100), ")".repeat(100));
    for (when, rest, cause) in [
        ("args.prize > money('1 EUR')", refuse, "the closest name is `price`"),
        ("price > money('1 EUR')", refuse, "write `args.price`"),
        ("args.day < args.price", refuse, "`<` does not take a date and money in EUR"),
        ("args.price > 100", refuse, "write an amount as `money("),
        ("args.price > money('1 USD')", refuse, "two currencies"),
        ("args.price > money('1,000 EUR')", refuse, "money is not like"),
        ("args.day < now", refuse, "`date(now)`"),
        ("args.n", refuse, "must be true or false"),
        ("args.n = 1", refuse, "compare with `==`"),
        ("action == 'sned'", refuse, "never `sned`"),
        ("destinations.exists(d, d.domain == 'Evil.test')", refuse, "lower case"),
        ("now.getHours('Berlin') > 8", refuse, "time zone"),
        ("args.text.matches('(')", refuse, "no regular expression"),
        ("args.text.startswith('a')", refuse, "the closest name is `startsWith`"),
        ("b'a' == b'a'", refuse, "subset of CEL has no bytes"),
        ("'a' in [1, 'a']", refuse, "no lists and maps of mixed types"),
        ("[1].all(a, [1].all(b, [1].all(c, true)))", refuse, "at most 2 macros"),
        (&chain, refuse, "at most 32 levels"),
        (&brackets, refuse, "at most 32 levels"),
        (&"true || ".repeat(300), refuse, "at most 2048 bytes"),
        ("true", "then = 'allow'", "a rule never allows"),
        ("true", "", "has no `then`"),
        ("true", "then = 'refuse'\napproval.count = 2", "needs `then = \"ask\"`"),
        ("true", "then = 'ask'\nafter = 'customer_dta'", "the closest name is `customer_data`"),
        (
            "true",
            "then = 'ask'\n[rules.s]\ntools = ['lok']\nthen = 'ask'",
            "the closest name is `look`",
        ),
        (
            "true",
            "then = 'ask'\n[rules.s]\nwhen = 'args.n > 1'\nthen = 'ask'",
            "for the tool `look`",
        ),
    ] {
        let Err(oncegate::Error::Rejected(report)) =
            checker.load(&PolicySource::new(&with_rule(when, rest)))
        else {
            panic!("{when} loads");
        };
        assert_contains(&report.to_string(), cause);
        assert!(
            report
                .problems
                .iter()
                .all(|problem| problem.line.is_some_and(|line| line > TOOLS.lines().count())),
            "{report}"
        );
    }
}

#[test]
fn a_rule_after_a_mark_holds_from_then_on_also_for_a_token_that_is_out() {
    let desk = Desk::new(&with_rule(
        "destinations.exists(to, to.domain != 'shop.example')",
        "then = 'refuse'\nafter = 'customer_data'",
    ));
    let (task, other) = (desk.begin("Help"), desk.begin("Help"));
    let send = call("t", r#"{"to": ["a@evil.test"]}"#);
    let token = desk.token(&send.clone().task(task));
    assert_eq!(desk.authorize(&call("look", "{}").task(task)).code, Code::Ok);
    for refused in [desk.redeem(&token, &send), desk.authorize(&send.clone().task(task))] {
        assert_eq!(refused.code, Code::ValueNotAllowed);
        assert_eq!((refused.rule.as_deref(), refused.layer.as_deref()), (Some("r"), Some("main")));
    }
    assert_eq!(
        desk.authorize(&call("t", r#"{"to": ["a@shop.example"]}"#).task(task)).code,
        Code::Ok
    );
    assert_eq!(desk.authorize(&send.task(other)).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn each_quorum_is_met_by_its_own_people_in_whatever_order_they_answer() {
    let desk = Desk::new(include_str!("../../policies/refund-rules/policy.toml"));
    let people =
        [("both", &["leads", "finance"][..]), ("lead", &["leads"]), ("clerk", &["finance"])];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [2, 1, 0]] {
        let refund = call(
            "refund",
            &format!(r#"{{"order_id": "{order:?}", "amount": 1500, "reason": "late"}}"#),
        );
        let id = desk.pending(&refund);
        assert!(desk.gate.approve(id, &Approver::new("other").groups(["sales"])).is_err());
        for (place, (name, groups)) in order.map(|index| people[index]).into_iter().enumerate() {
            assert_eq!(desk.authorize(&refund).verdict, Verdict::Pending);
            let answer =
                desk.gate.approve(id, &Approver::new(name).groups(groups.iter().copied())).unwrap();
            assert_eq!(answer.is_allow(), place == 2);
        }
        assert_eq!(desk.authorize(&refund).code, Code::Ok);
    }
    let waiting =
        desk.authorize(&call("refund", r#"{"order_id": "1", "amount": 1500, "reason": "late"}"#));
    assert_contains(&waiting.message, "1 from leads and 2 from finance");
    assert_replays(&desk.gate);
}

#[test]
fn no_grant_and_no_earlier_approval_covers_a_rules_ask() {
    let rule = "[rules.late]\nwhen = 'now.getMinutes() >= 5'\nthen = 'ask'";
    let desk = Desk::new(&format!("{PAY}\n{rule}"));
    desk.granted(&pay("kim", 100));
    let approved = pay("lee", 100);
    desk.approved(&approved);
    assert_eq!(desk.authorize(&pay("kim", 50)).code, Code::Ok);
    desk.clock.advance(300);
    assert_eq!(desk.authorize(&pay("kim", 40)).verdict, Verdict::Pending);
    assert_eq!(desk.authorize(&approved).code, Code::PolicyChanged);
    assert_replays(&desk.gate);
}

#[test]
fn a_rule_charges_its_budget_across_tools_and_refuses_what_that_cannot_count() {
    let budget = "[budgets.all]\nlimit = '10 EUR'\nper = 'user'\nwindow = 'day'\n[rules.count]\nbudgets = ['all']";
    let other =
        tool("sum = { type = 'money', currency = 'EUR' }", "").replace("tools.t]", "tools.u]");
    let desk = Desk::new(&format!("{TOOLS}\n{other}\n{budget}"));
    assert_eq!(left(&desk.authorize(&call("t", r#"{"price": 600, "fees": []}"#))), "4.00 EUR");
    assert_eq!(desk.authorize(&call("u", r#"{"sum": 4.01}"#)).code, Code::OverDailyCap);
    assert_eq!(desk.authorize(&call("look", "{}")).code, Code::Ok);
    for uncounted in [r#"{"fees": []}"#, r#"{"price": 1, "fees": [{"currency": "USD", "sum": 1}]}"#]
    {
        assert_eq!(desk.authorize(&call("t", uncounted)).rule.as_deref(), Some("count"));
    }
    assert_replays(&desk.gate);
}

#[test]
fn rules_are_in_explanations_reports_and_the_coverage_of_fixtures() {
    let policy = include_str!("../../policies/refund-rules/policy.toml");
    let shell = Shell::with_gate(policy);
    let refund = r#"refund '{"order_id":"1","amount":150,"reason":"fraud"}' --user a --agent b --permission '*:*'"#;
    let explained = shell.script(&format!("oncegate --json check {refund} --explain")).json();
    let outcome = |name: &str| {
        let rules = explained["rules"].as_array().unwrap();
        let rule = rules.iter().find(|rule| rule["rule"] == name).unwrap();
        let line = policy.lines().nth(rule["line"].as_u64().unwrap() as usize - 1);
        assert_eq!(line, Some(&*format!("[rules.{name}]")));
        rule["outcome"].clone()
    };
    assert_eq!([outcome("team_lead"), outcome("finance")], ["asks", "passed"]);
    shell.script(&format!("oncegate propose {refund}; oncegate report")).says("team_lead");

    shell.write("policy.toml", policy);
    let step = r#"{ do = "check", tool = "refund", arguments = '{"order_id":"1","amount":150,"reason":"fraud"}', expect = { asks = ["rule team_lead"] } }"#;
    shell.write("one.test.toml", format!("[[scenario]]\nname = 'One'\nstep = [{step}]"));
    shell
        .run("policy test one.test.toml")
        .expect(0)
        .says("finance, office_hours, starts_before_it_ends");
}
