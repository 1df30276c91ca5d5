//! What runs is what the caller meant: nothing else runs in its place, and an honest call passes.

use oncegate::Code;

use crate::fields::field;
use crate::support::*;

#[test]
fn what_only_looks_like_a_relative_path_is_refused() {
    field(
        "{ type = 'path', under = ['/project'], base = '/project' }",
        r#""~/notes.txt" => INVALID_ARGUMENTS
        "~" => INVALID_ARGUMENTS
        " ~kim/notes.txt" => INVALID_ARGUMENTS
        "$HOME/notes.txt" => INVALID_ARGUMENTS
        "${HOME}/notes.txt" => INVALID_ARGUMENTS
        "$(pwd)/notes.txt" => INVALID_ARGUMENTS
        "$env:USERPROFILE/notes.txt" => INVALID_ARGUMENTS
        "%USERPROFILE%/notes.txt" => INVALID_ARGUMENTS
        "C:/Users/kim" => INVALID_ARGUMENTS
        "file:///etc/passwd" => INVALID_ARGUMENTS
        "s3://bucket/key" => INVALID_ARGUMENTS
        "kim@host:notes.txt" => INVALID_ARGUMENTS
        "'/etc/passwd'" => INVALID_ARGUMENTS
        " /etc/passwd" => VALUE_NOT_ALLOWED
        "notes.txt~" => "/project/notes.txt~"
        "routes/$id.tsx" => "/project/routes/$id.tsx"
        "$id.tsx" => "/project/$id.tsx"
        "~$report.docx" => "/project/~$report.docx"
        "./~/a" => "/project/~/a"
        "12:30.log" => "/project/12:30.log"
        "@types/a%20b" => "/project/@types/a%20b""#,
    );
}

#[test]
fn minor_units_with_a_point_are_ambiguous() {
    field(
        "{ type = 'money', currency = 'USD', as = 'minor' }",
        r#""20.00" => INVALID_ARGUMENTS
        20.0 => INVALID_ARGUMENTS
        2.000e1 => INVALID_ARGUMENTS
        "2000" => 2000"#,
    );
}

#[test]
fn decimals_allow_other_units_and_other_steps() {
    field(
        "{ type = 'money', currency = 'MGA', as = 'minor', decimals = 0, max_per_call = '1000.00 MGA' }",
        "1000 => same\n100000 => OVER_PER_CALL",
    );
    field(
        "{ type = 'money', currency = 'USD', decimals = 3, max_per_call = '0.001 USD' }",
        "0.001 => \"0.001\"\n0.002 => OVER_PER_CALL",
    );
    field(
        "{ type = 'object', fields = { c = { type = 'currency', none_of = ['DAI'] }, \
         n = { type = 'money', currency_field = 'c', decimals = { USDC = 6, DAI = 9 }, max_per_call = ['1 USDC', '5 JPY'] } } }",
        r#"{"c":"usdc","n":0.5} => {"c":"USDC","n":"0.500000"}
        {"c":"JPY","n":4.6} => {"c":"JPY","n":"5"}
        {"c":"USDC","n":1.000001} => OVER_PER_CALL
        {"c":"DAI","n":1} => VALUE_NOT_ALLOWED
        {"c":"USDT","n":1} => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn a_budget_counts_exactly_whatever_steps_its_fields_use() {
    for (unit, options, limit, amount, rest) in [
        ("USDC", "decimals = 6", "1", "0.600001", "0.399999"),
        ("USD", "decimals = 4", "0.005", "0.0026", "0.0024"),
        ("MGA", "decimals = 0, as = 'minor'", "1000", "600", "400.00"),
    ] {
        let desk = Desk::new(&tool(
            &format!("x = {{ type = 'money', currency = '{unit}', {options}, budgets = ['b'] }}"),
            &format!("[budgets.b]\nlimit = '{limit} {unit}'\nper = 'user'\nwindow = 'lifetime'"),
        ));
        let pay = || desk.authorize(&call("t", &format!(r#"{{"x":{amount}}}"#)));
        assert_eq!(left(&pay()), format!("{rest} {unit}"));
        assert_eq!(pay().code, Code::OverBudget);
    }
}

#[test]
fn null_or_an_empty_string_leaves_an_optional_field_out() {
    for kind in [
        "'integer'",
        "'token'",
        "'date'",
        "'boolean'",
        "'email'",
        "'path', base = '/a'",
        "'list', items = 'text'",
        "'text', one_of = ['a'], if_absent = 'pass'",
    ] {
        field(&format!("{{ type = {kind}, optional = true }}"), "null => absent\n\"\" => absent");
    }
    field("{ type = 'text', optional = true }", "null => absent\n\"\" => same");
    field("{ type = 'date', optional = true, nullable = true }", "null => same\n\"\" => absent");
    field("{ type = 'any', optional = true }", "null => same\n\"\" => same");
    field("'integer'", "null => INVALID_ARGUMENTS\n\"\" => INVALID_ARGUMENTS");
}

#[test]
fn the_policy_says_what_absence_means() {
    for (meaning, code) in [
        ("pass", Code::ApprovedByPolicy),
        ("ask", Code::HumanApprovalRequired),
        ("refuse", Code::ValueNotAllowed),
    ] {
        let desk = Desk::new(&tool(
            &format!(
                "x = {{ type = 'list', optional = true, nullable = true, if_absent = '{meaning}', \
                 items = {{ type = 'money', currency = 'EUR', max_per_call = '5 EUR' }} }}"
            ),
            "",
        ));
        assert!(desk.gate.active_policy().unwrap().warnings.problems.is_empty());
        let answer = |arguments| desk.gate.check(&call("t", arguments)).code;
        for nothing in ["{}", r#"{"x":null}"#, r#"{"x":""}"#, r#"{"x":[]}"#] {
            assert_eq!(answer(nothing), code, "{meaning}: {nothing}");
        }
        assert_eq!(answer(r#"{"x":[5]}"#), Code::ApprovedByPolicy);
    }
}

#[test]
fn an_address_with_a_name_runs_bare() {
    field(
        "'email'",
        r#""Kim Lee <kim@Example.com>" => "kim@example.com"
        "\"Lee, Kim\" <kim@example.com>" => "kim@example.com"
        "<kim@example.com>" => "kim@example.com"
        "kim@example.com <kim@example.com>" => "kim@example.com"
        "ceo@example.com <kim@evil.test>" => INVALID_ARGUMENTS
        "ceo＠example.com <kim@evil.test>" => INVALID_ARGUMENTS
        "akim@example.com <kim@example.com>" => INVALID_ARGUMENTS
        "Ann <a@example.com>, Kim <kim@example.com>" => INVALID_ARGUMENTS
        "Kim\nBcc: x <kim@example.com>" => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn an_ignored_argument_is_not_hashed_shown_or_run() {
    let desk = Desk::new(&tool("x = 'integer'", "ignore = ['toolCallId']").replace("low", "high"));
    let retry = |id| call("t", &format!(r#"{{"toolCallId":"{id}","x":1}}"#));
    desk.approved(&retry("call-first"));
    assert_eq!(desk.authorize(&retry("call-second")).arguments_text.unwrap(), r#"{"x":1}"#);
    assert!(!serde_json::to_string(&desk.audit()).unwrap().contains("call-first"));
    assert_eq!(desk.authorize(&call("t", r#"{"id":1,"x":1}"#)).code, Code::UnschemedField);
}

#[test]
fn an_either_keeps_the_kind_that_was_sent_and_holds_each_to_its_own_type() {
    field(
        "{ type = 'either', string = 'email', list = { type = 'list', items = { type = 'integer', max = 5 } } }",
        r#""a@B.test" => "a@b.test"
        ["5"] => [5]
        [6] => VALUE_NOT_ALLOWED
        5 => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn an_ordered_value_is_shown_bound_and_run_in_the_order_that_was_sent() {
    let desk = Desk::new(&tool("q = { type = 'any', ordered = true }", "wide = 'a test'"));
    let sent = call("t", r#"{"q":{"sort":{"year":-1,"name":1}}}"#);
    let id = desk.approved(&sent);
    assert_contains(
        &serde_json::to_string(&desk.gate.intent(id).unwrap()).unwrap(),
        &sent.arguments,
    );

    let token = desk.gate.collect(id).unwrap().token.unwrap();
    let reordered = call("t", r#"{"q":{"sort":{"name":1,"year":-1}}}"#);
    assert_eq!(desk.redeem(&token, &reordered).code, Code::IntentMismatch);
    assert_eq!(desk.redeem(&token, &sent).arguments_text, Some(sent.arguments));
}
