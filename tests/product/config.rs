//! What the built-in module says about a faulty policy.

use oncegate::{Checker, Error, PolicySource, Problem};

use crate::support::*;

/// Each problem as `line: message; help`.
pub(crate) fn problems(checker: &Checker, policy: &str) -> (bool, String) {
    let (loads, report) = match checker.load(&PolicySource::new(policy)) {
        Ok(policy) => (true, policy.warnings.clone()),
        Err(Error::Rejected(report)) => (false, *report),
        Err(error) => panic!("{error}"),
    };
    let line = |p: &Problem| {
        format!("{}: {}; {}\n", p.line.unwrap_or(0), p.message, p.help.as_deref().unwrap_or(""))
    };
    (loads, report.problems.iter().map(line).collect())
}

#[test]
fn each_typo_is_an_error_with_its_line_and_a_suggestion() {
    let checker = Checker::new(&settings()).unwrap();
    for (right, wrong, expected) in [
        (
            "limit =",
            "daily_limt =",
            "21: unknown key `daily_limt` in a budget; the choices are `limit`",
        ),
        (
            "max_per_call",
            "max_per_cal",
            "18: unknown key `max_per_cal` in a `money` field; the closest name is `max_per_call`",
        ),
        (
            r#"["refunds"]"#,
            r#"["refund"]"#,
            "18: no budget named `refund`; the closest name is `refunds`",
        ),
        (
            "Asia/Shanghai",
            "Asia/Shangai",
            "1: `Asia/Shangai` is not an IANA time zone; the closest name is `Asia/Shanghai`",
        ),
        (
            "{order_id}",
            "{order}",
            "13: the summary names `order`, which is not a field; the closest name is `order_id`",
        ),
        (
            r#"field = "currency""#,
            r#"field = "curency""#,
            "18: no field named `curency`; the closest name is `currency`",
        ),
        (
            r#"field = "currency""#,
            r#"field = "order_id""#,
            "18: `order_id` must be of type `currency`",
        ),
        (
            r#""user""#,
            r#"{ field = "order" }"#,
            "18: the budget `refunds` is per `order`, which is not a field",
        ),
        (
            r#""high""#,
            r#""hgih""#,
            "12: `hgih` is not a choice for `risk`; the closest name is `high`",
        ),
        (r#""day""#, r#""1mo""#, "23: `1mo` is not a rolling window"),
        (r#""100.00 CNY""#, "100", "18: the budget `refunds` counts calls, not money"),
        (r#""100.00 CNY""#, "100.0", "21: `limit` must be an amount such as"),
        ("100.00 CNY", "1,000 CNY", "21: `limit` has a comma"),
        ("100.00 CNY", "100.005 CNY", "21: `limit` has more decimals than CNY"),
        (
            "[budgets.",
            "[budget.",
            "20: unknown key `budget` in a policy; the closest name is `budgets`",
        ),
        ("risk = \"high\"\n", "", "9: `create_refund` has no `risk`"),
        (r#""write""#, "“write”", "curly quotes"),
        (
            r#"currency = "currency""#,
            "currency = 'currency'\nq = 'sql'",
            "18: `q` takes any command, query, value or URL",
        ),
    ] {
        assert!(REFUNDS.contains(right), "{right}");
        let (loads, problems) = problems(&checker, &REFUNDS.replace(right, wrong));
        assert!(!loads, "{wrong}");
        assert_contains(&problems, expected);
    }
}

#[test]
fn field_options_that_could_not_hold_are_errors() {
    let checker = Checker::new(&settings()).unwrap();
    let budget = "[budgets.b]\nlimit = '1 EUR'\nper = 'user'\nwindow = 'day'";
    for (fields, rest, expected) in [
        ("x = { type = 'text', max = 5 }", "", "unknown key `max` in a `text` field"),
        ("x = { type = 'token', pattern = 'a)|(b' }", "", "not a pattern"),
        ("x = { type = 'integer', one_of = ['a'] }", "", "this value is not a number"),
        ("x = { type = 'url', hosts = ['https://a.test'] }", "", "not a host name"),
        ("x = { type = 'url', hosts = ['*'] }", "", "not a host name"),
        ("x = { type = 'path', under = ['data'] }", "", "absolute"),
        ("x = { type = 'path', none_of = ['~/.ssh/**'] }", "", "does not expand `~`"),
        ("x = { type = 'list', items = 'token', none_of = ['a'] }", "", "put `none_of` in `items`"),
        ("x = 'money'", "", "needs either `currency` or `currency_field`"),
        (
            "x = { type = 'money', currency = 'EUR', secret = true, budgets = ['b'] }",
            budget,
            "secret amount",
        ),
        ("x = 'a'", "[types]\na = { type = 'list', items = 'a' }", "contains itself"),
        ("x = { type = 'money', currency = 'USDC' }", "", "another unit needs `decimals`"),
        ("x = { type = 'money', currency = 'ETH', decimals = 18 }", "", "from 0 to 12"),
        (
            "x = { type = 'money', currency = 'USD', decimals = 3, max_per_call = '0.0001 USD' }",
            "",
            "more decimals than USD has (3)",
        ),
        (
            "x = { type = 'money', currency = 'EUR', decimals = 3, budgets = ['b'] }",
            &budget.replace("1 EUR", "0.0001 EUR"),
            "7: `limit` has more decimals",
        ),
        (
            "x = { type = 'money', currency = 'EUR', budgets = ['b'] }",
            &budget.replace("EUR", "EUO"),
            "7: `limit` is not in an ISO 4217 currency",
        ),
        (
            "x = { type = 'money', currency = 'EUR', decimals = 12, budgets = ['b'] }",
            &budget.replace("1 EUR", "10000 EUR"),
            "too large to count",
        ),
        ("x = 'either'", "", "`x` has no type"),
        ("x = { type = 'either', string = 'integer' }", "", "not always written as a JSON string"),
        ("x = { type = 'either', string = 'text', none_of = ['a'] }", "", "unknown key `none_of`"),
        ("x = 'token'", "ignore = ['x']", "both a field and ignored"),
        ("x = 'token'", "ignore = ['_*']", "exact names"),
        ("", "approval = { count = 0 }", "from 1 to 255"),
        ("x = 'any'", "wide = true", "a reason in words"),
        ("", "[custom]\nhours = 1", "unknown field `hours`"),
    ] {
        let (loads, problems) = problems(&checker, &tool(fields, rest));
        assert!(!loads, "{fields} {rest}");
        assert_contains(&problems, expected);
    }
}

#[test]
fn loose_ends_are_named_with_their_lines() {
    let checker = Checker::new(&settings()).unwrap();
    assert_eq!(problems(&checker, REFUNDS), (true, String::new()));
    let uncapped = REFUNDS.replace(r#", max_per_call = "50.00 CNY", budgets = ["refunds"]"#, "");
    assert_contains(&problems(&checker, &uncapped).1, "20: no tool charges the budget `refunds`");
    let (loads, warnings) = problems(&checker, uncapped.split("[budgets").next().unwrap());
    assert!(loads);
    assert_contains(&warnings, "18: the amount `amount` has no cap");
    assert_contains(&problems(&checker, OFFICE).1, "51: the tool `run_shell_command` is wide");

    let warnings = |fields, rest| problems(&checker, &tool(fields, rest)).1;
    assert_contains(&warnings("x = { type = 'text', none_of = ['*DROP*'] }", ""), "no wildcard");
    assert_contains(&warnings("x = 'integer'", "approval.count = 2"), "never applies");
    assert_eq!(warnings("x = { type = 'integer', ask_above = 1 }", "approval.count = 2"), "");
}

#[test]
fn a_policy_saved_on_windows_is_the_same_version() {
    let shell = Shell::new();
    let windows = format!("\u{feff}{}", REFUNDS.replace('\n', "\r\n"));
    shell.write("clean.toml", REFUNDS);
    shell.write("bom.toml", &windows);
    shell
        .write("utf16.toml", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let version =
        |file| shell.run(&format!("policy check {file} --json")).expect(0).text("policy_version");
    assert_eq!(
        [version("bom.toml"), version("utf16.toml")],
        [version("clean.toml"), version("clean.toml")]
    );

    shell.write("latin1.toml", b"# caf\xe9\n");
    shell.run("policy check latin1.toml").expect(2).says("not UTF-8");
    shell.run("policy check /dev/zero").expect(2).says("limits.config_bytes");
}

#[test]
fn check_underlines_the_text_at_fault() {
    let shell = Shell::new();
    shell.write("p.toml", REFUNDS.replace("per =", "pre ="));
    let expected = "\
error: unknown key `pre` in a budget
  --> p.toml:22:1
   |
22 | pre = \"user\"
   | ^^^
   |
   = help: the choices are `limit`, `per`, `window`, `overrun`

p.toml does not load: 1 error
";
    assert_eq!(shell.run("policy check p.toml").expect(1).stdout, expected);
}

#[test]
fn a_budget_cannot_be_per_a_map() {
    let policy = r#"
        budgets.calls = { limit = 5, per = { field = "labels" }, window = "day" }
        [tools.tag]
        action = "write"
        resource = "notes"
        risk = "low"
        budgets = ["calls"]
        fields.labels = { type = "map", values = "token" }
    "#;
    let (loads, said) = problems(&Checker::new(&settings()).unwrap(), policy);
    assert!(!loads && said.contains("is not a single value"), "{said}");
}
