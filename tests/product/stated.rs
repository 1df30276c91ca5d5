//! Limits that a trusted caller states as attributes.

use oncegate::{Call, PolicySource};

use crate::support::*;

const A: &str = "{ attribute = 'a' }";

#[test]
fn each_bound_and_list_takes_an_attribute_as_a_literal() {
    const NO: &str = "VALUE_NOT_ALLOWED";
    let money = "type = 'money', currency = 'USD'";
    let tiers = "{ attribute = 'a', values = { gold = 9, banned = 0 }, default = 1 }";
    type Case<'c> = (&'c str, &'c str, &'c str);
    let cases: [(String, &[Case<'_>]); 15] = [
        (
            format!("type = 'integer', min = {A}"),
            &[("2", "2", "OK"), ("2", "1", NO), ("two", "9", NO), ("", "9", NO)],
        ),
        (format!("type = 'number', max = {A}"), &[("1.5", "1.5", "OK"), ("1.5", "1.51", NO)]),
        (
            format!("type = 'integer', max = {tiers}"),
            &[("gold", "9", "OK"), ("Gold", "2", NO), ("x", "1", "OK"), ("banned", "1", NO)],
        ),
        (
            format!("{money}, max_per_call = {A}"),
            &[
                ("5.00 USD", "5", "OK"),
                ("5", "5.01", "OVER_PER_CALL"),
                ("5 EUR", "1", NO),
                ("-1 USD", "1", NO),
                (r#"["1 EUR","2 USD"]"#, "2", "OK"),
            ],
        ),
        (format!("{money}, ask_above = {A}"), &[("5 USD", "5", "OK"), ("5 USD", "6", "value v")]),
        (
            format!("type = 'text', max_length = {A}"),
            &[("2", r#""ab""#, "OK"), ("1", r#""ab""#, NO)],
        ),
        (
            format!("type = 'list', items = 'integer', max_items = {A}"),
            &[("1", "[1]", "OK"), ("1", "[1,2]", NO)],
        ),
        (
            format!("type = 'token', one_of = {A}"),
            &[
                ("A1", r#""A1""#, "OK"),
                ("*", r#""A1""#, NO),
                ("{A1,B}", r#""A1""#, NO),
                (r#"["x",7]"#, "7", "OK"),
                ("[]", "7", NO),
            ],
        ),
        (
            format!("type = 'token', none_of = {A}"),
            &[
                ("a", r#""A""#, NO),
                ("a*", r#""ab""#, "OK"),
                ("['a']", r#""a""#, NO),
                (r#"["a","!a"]"#, r#""a""#, NO),
            ],
        ),
        (
            format!("type = 'email', ask_unless = {A}"),
            &[
                ("k@A.example", r#""k@a.example""#, "OK"),
                ("*@a.example", r#""k@a.example""#, "value v"),
                ("nobody", r#""k@a.example""#, NO),
            ],
        ),
        (
            format!("type = 'email', domains = {A}"),
            &[("a.example", r#""k@a.example""#, "OK"), ("*.a.example", r#""k@b.a.example""#, NO)],
        ),
        (
            format!("type = 'url', hosts = {A}"),
            &[
                ("a.example", r#""https://a.example""#, "OK"),
                ("a.example", r#""https://b.example""#, NO),
            ],
        ),
        (
            format!("type = 'path', under = {A}"),
            &[
                ("/home/k", r#""/home/k/a""#, "OK"),
                ("/home/k", r#""/home/k/../l""#, NO),
                ("/home/*", r#""/home/k""#, NO),
                ("", r#""/a""#, NO),
            ],
        ),
        (
            format!("type = 'list', items = {{ type = 'token', one_of = {A} }}"),
            &[("x", r#"["x"]"#, "OK"), ("x", r#"["x","y"]"#, NO)],
        ),
        (
            "type = 'token', one_of = { caller = 'user' }".into(),
            &[("", r#""alice""#, "OK"), ("bob", r#""bob""#, NO)],
        ),
    ];
    let desk = Desk::new(REFUNDS);
    for (field, calls) in cases {
        desk.swap(&tool(&format!("v = {{ {field} }}"), ""));
        for (stated, value, expected) in calls {
            let call =
                Call::new(&alice().attribute("a", *stated), "t", format!(r#"{{"v":{value}}}"#));
            assert_eq!(
                asks(&desk.authorize(&call)),
                *expected,
                "{field} with {stated:?} and {value}"
            );
        }
        if field.contains("attribute") {
            let lacking = desk.authorize(&call("t", &format!(r#"{{"v":{}}}"#, calls[0].1)));
            assert_contains(&lacking.message, "no attribute `a`");
        }
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_budget_is_kept_for_each_attribute_or_task_and_counts_items_beside_calls() {
    let policy = |per: &str| {
        let budget =
            format!("budgets = ['b']\n[budgets.b]\nlimit = {A}\nper = {per}\nwindow = 'day'");
        tool("v = { type = 'list', items = 'integer', budgets = ['b'] }", &budget)
    };
    let desk = Desk::new(&policy("{ attribute = 'team' }"));
    let of = |user: &str, team: &str| {
        by(
            user,
            Call::new(&alice().attribute("a", "4").attribute("team", team), "t", r#"{"v":[1,2]}"#),
        )
    };
    let answers = [of("alice", "x"), of("bob", "x"), of("bob", "y"), of("bob", " ")]
        .map(|call| asks(&desk.authorize(&call)));
    assert_eq!(answers, ["OK", "OVER_DAILY_CAP", "OK", "VALUE_NOT_ALLOWED"]);

    desk.swap(&policy("'task'"));
    assert_contains(&desk.authorize(&of("alice", "x")).message, "in no task");
    let (task, other) = (desk.begin(""), desk.begin(""));
    let answers =
        [task, task, other].map(|task| asks(&desk.authorize(&of("alice", "x").task(task))));
    assert_eq!(answers, ["OK", "OVER_DAILY_CAP", "OK"]);
    assert!(
        desk.gate
            .admin()
            .balances(None, 9)
            .unwrap()
            .iter()
            .any(|b| b.owner == Some(format!("task {task}")))
    );
    assert_replays(&desk.gate);
}

#[test]
fn a_stated_limit_that_cannot_work_is_an_error_or_a_warning() {
    let desk = Desk::new(REFUNDS);
    let said = |policy: &str| match desk.gate.admin().push_policy(&PolicySource::new(policy)) {
        Ok(loaded) => loaded.warnings.to_string(),
        Err(error) => error.to_string(),
    };
    let per_order = format!(
        "budgets = ['b']\n[budgets.b]\nlimit = {A}\nper = {{ field = 'v' }}\nwindow = 'day'"
    );
    for (field, rest, part) in [
        ("'token'", &*per_order, "the agent chooses its counter"),
        ("{ type = 'integer', max = { atribute = 'a' } }", "", "closest name is `attribute`"),
        ("{ type = 'integer', max = { attribute = 'a', default = 1 } }", "", "always refused"),
        (
            "{ type = 'integer', max = { attribute = 'a', values = { x = 'many' } } }",
            "",
            "cannot be the limit",
        ),
        ("{ type = 'any', none_of = { attribute = 'a' } }", "wide = 'x'", "names no attribute"),
    ] {
        assert_contains(&said(&tool(&format!("v = {field}"), rest)), part);
    }
    assert_eq!(said(&tool(&format!("v = {{ type = 'token', one_of = {A} }}"), &per_order)), "");
}

#[test]
fn a_lone_value_counts_as_one_item_where_a_list_could_stand() {
    let field = "v = { type = 'either', string = 'token', list = { type = 'list', items = 'token', budgets = ['b'] } }";
    let desk = Desk::new(&tool(field, "[budgets.b]\nlimit = 3\nper = 'user'\nwindow = 'day'"));
    let answers = [r#"["a","b"]"#, r#""c""#, r#""d""#]
        .map(|value| asks(&desk.authorize(&call("t", &format!(r#"{{"v":{value}}}"#)))));
    assert_eq!(answers, ["OK", "OK", "OVER_DAILY_CAP"]);
}
