//! Each field type: its canonical form, what it refuses, and its bounds.

use oncegate::{Code, Risk};

use crate::support::*;

/// Gives the field `x` each JSON value before an arrow. After the arrow stands its canonical JSON,
/// `same` if that is the value itself, `absent`, `ask`, or the code of its refusal.
#[track_caller]
pub(crate) fn field(definition: &str, rows: &str) {
    let is_wide = ["'any'", "'command'"].iter().any(|name| definition.contains(name));
    let wide = if is_wide { "wide = 'a test'" } else { "" };
    let desk = Desk::new(&tool(&format!("x = {definition}"), wide));
    for row in rows.trim().lines() {
        let (value, expected) = row.trim().split_once(" => ").unwrap();
        let decision = desk.gate.check(&call("t", &format!(r#"{{"x":{value}}}"#)));
        let actual = match &decision.arguments_text {
            Some(_) if decision.risk == Some(Risk::High) => "ask",
            Some(text) if text == "{}" => "absent",
            Some(text) => text.strip_prefix(r#"{"x":"#).unwrap().strip_suffix('}').unwrap(),
            None => decision.code.as_str(),
        };
        let expected = if expected == "same" { value } else { expected };
        assert_eq!(actual, expected, "{definition} given {value}: {decision}");
    }
}

#[test]
fn money() {
    field("{ type = 'money', currency = 'jpy' }", r#"1800.5 => "1801""#);
    field("{ type = 'money', currency = 'KWD', as = 'number' }", "\"1.2345\" => 1.235\n2 => 2.000");
    field(
        "{ type = 'money', currency = 'USD', as = 'minor', max_per_call = '50 USD' }",
        r#""5000" => 5000
        1.8e3 => 1800
        5001 => OVER_PER_CALL
        18.5 => INVALID_ARGUMENTS
        0 => INVALID_ARGUMENTS
        -1 => INVALID_ARGUMENTS
        1e30 => INVALID_ARGUMENTS"#,
    );
    field("{ type = 'money', currency = 'XAU' }", "1 => INVALID_ARGUMENTS");
    field(
        "{ type = 'money', currency = 'EUR', one_of = [5, '9.90'] }",
        "9.9 => \"9.90\"\n6 => VALUE_NOT_ALLOWED",
    );
    field(
        "{ type = 'list', items = { type = 'money', currency = 'EUR', ask_above = '10 EUR', max_per_call = '20 EUR' } }",
        r#"[4,6] => ["4.00","6.00"]
        [6,6] => ask
        [21] => OVER_PER_CALL
        [11,11] => OVER_PER_CALL"#,
    );
    field(
        "{ type = 'object', fields = { c = 'currency', lines = { type = 'list', items = { type = 'money', currency_field = 'c', max_per_call = ['5 EUR', '500 JPY'] } } } }",
        r#"{"c":" jpy ","lines":[400.4]} => {"c":"JPY","lines":["400"]}
        {"c":"USD","lines":[1]} => VALUE_NOT_ALLOWED
        {"c":"EURO","lines":[1]} => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn token_and_text() {
    field(
        "'token'",
        r#"" 00aB 1\n" => "00aB 1"
        9007199254740993 => "9007199254740993"
        1.5 => INVALID_ARGUMENTS
        " " => INVALID_ARGUMENTS
        "a\nb" => INVALID_ARGUMENTS
        "a\u200bb" => INVALID_ARGUMENTS
        "a\u202eb" => INVALID_ARGUMENTS
        "a\u3164b" => INVALID_ARGUMENTS
        "订单" => "订单""#,
    );
    field(
        "{ type = 'token', pattern = 'a|ab' }",
        "\"ab\" => \"ab\"\n\"abc\" => VALUE_NOT_ALLOWED\n\"ca\" => VALUE_NOT_ALLOWED",
    );
    field(
        "{ type = 'text', max_length = 3 }",
        r#"" é\n" => " é\n"
        "abcd" => VALUE_NOT_ALLOWED
        5 => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn numbers_and_booleans() {
    field(
        "'integer'",
        r#""5" => 5
        5.0 => 5
        9007199254740993 => 9007199254740993
        123456789012345678901234567890123 => 123456789012345678901234567890123
        5.5 => INVALID_ARGUMENTS
        "05" => INVALID_ARGUMENTS"#,
    );
    field(
        "{ type = 'number', min = -0.1, ask_above = 5, max = 1e1 }",
        r#""-0.10" => -0.1
        -0.10000000000000000001 => VALUE_NOT_ALLOWED
        5 => 5
        10 => ask
        10.01 => VALUE_NOT_ALLOWED"#,
    );
    field(
        "'boolean'",
        "\"true\" => true\n\"False\" => false\n1 => INVALID_ARGUMENTS\n\"yes\" => INVALID_ARGUMENTS",
    );
}

#[test]
fn dates_and_times() {
    field(
        "{ type = 'date', none_of = [2026-12-25] }",
        r#""20260131" => "2026-01-31"
        "2026-12-25" => VALUE_NOT_ALLOWED
        "2026-02-30" => INVALID_ARGUMENTS
        "01/02/2026" => INVALID_ARGUMENTS
        "2026-01-31T23:00:00-05:00" => INVALID_ARGUMENTS"#,
    );
    field(
        "'timestamp'",
        r#""2026-01-31T17:30:00.500+08:00" => "2026-01-31T09:30:00.5Z"
        "2026-01-31T09:30:00" => INVALID_ARGUMENTS
        "2026-01-31" => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn email_and_url() {
    field(
        "{ type = 'email', domains = ['Example.com', '*.example.org'], none_of = ['ceo@*'] }",
        r#"" Ann+x@EXAMPLE.com" => "Ann+x@example.com"
        "a@mail.example.org" => "a@mail.example.org"
        "a@example.org" => VALUE_NOT_ALLOWED
        "a@mail.example.com" => VALUE_NOT_ALLOWED
        "a@exаmple.com" => VALUE_NOT_ALLOWED
        "CEO@example.com" => VALUE_NOT_ALLOWED
        "a@example.com, b@evil.test" => INVALID_ARGUMENTS
        "Ann <a@example.com>" => "a@example.com"
        "a%evil.test@example.com" => INVALID_ARGUMENTS"#,
    );
    field(
        "{ type = 'url', hosts = ['example.com', 'localhost:8080'] }",
        r#""HTTPS://Example.com:443/a/../b?q" => "https://example.com/b?q"
        "http://localhost:8080" => "http://localhost:8080/"
        "http://localhost:22/" => VALUE_NOT_ALLOWED
        "https://example.com@evil.test/" => INVALID_ARGUMENTS
        "https://example.com.evil.test/" => VALUE_NOT_ALLOWED
        "https://evil.test\\@example.com/" => VALUE_NOT_ALLOWED
        "ftp://example.com/" => VALUE_NOT_ALLOWED
        "example.com" => "https://example.com/"
        "example.com:443/a" => "https://example.com/a"
        "example.com:8443/a" => VALUE_NOT_ALLOWED
        "kim@example.com" => INVALID_ARGUMENTS
        "/a.html" => INVALID_ARGUMENTS"#,
    );
}

#[test]
fn paths() {
    field(
        "{ type = 'path', under = ['/data/'], base = '/data/work', none_of = ['**/.env', '**/.git/**', '*.pem'] }",
        r#""/data" => "/data"
        "./a//b/../c/" => "/data/work/a/c"
        "/data-old/x" => VALUE_NOT_ALLOWED
        "/data/../etc" => VALUE_NOT_ALLOWED
        "../../etc" => VALUE_NOT_ALLOWED
        "a/.ENV" => VALUE_NOT_ALLOWED
        ".git" => VALUE_NOT_ALLOWED
        "a/.Git/hooks/x" => VALUE_NOT_ALLOWED
        "a/key.pem" => VALUE_NOT_ALLOWED
        ".gitignore" => "/data/work/.gitignore"
        "..\\..\\etc" => INVALID_ARGUMENTS
        "a\u0000" => INVALID_ARGUMENTS"#,
    );
    field(
        "{ type = 'path', base = '/p[1]', one_of = ['./docs/**', '**/*.md'], none_of = ['[ab]/**'] }",
        r#""docs/x" => "/p[1]/docs/x"
        "/q/x.md" => "/q/x.md"
        "/home/docs/x" => VALUE_NOT_ALLOWED
        "docs/a/x" => VALUE_NOT_ALLOWED
        "docs/[ab]/x" => VALUE_NOT_ALLOWED"#,
    );
    field(
        "{ type = 'path', ask_unless = ['/docs/*'] }",
        "\"/docs/a\" => \"/docs/a\"\n\"/docs/a/b\" => ask\n\"a\" => INVALID_ARGUMENTS",
    );
}

#[test]
fn lists_objects_and_wide_values() {
    field(
        "{ type = 'list', max_items = 2, items = { type = 'token', nullable = true, if_absent = 'pass', one_of = ['a', 'b-*'] } }",
        r#""[\"a\"]" => ["a"]
        [null,"b-X"] => [null,"b-X"]
        ["B-1"] => VALUE_NOT_ALLOWED
        ["A"] => ["a"]
        ["c"] => VALUE_NOT_ALLOWED
        ["a","a","a"] => VALUE_NOT_ALLOWED
        "a" => INVALID_ARGUMENTS
        null => INVALID_ARGUMENTS"#,
    );
    field(
        "{ type = 'object', fields = { n = { type = 'integer', optional = true, nullable = true } } }",
        r#"{} => {}
        {"n":null} => {"n":null}
        "{\"n\":\"1\"}" => {"n":1}
        "{\"n\":1,\"n\":2}" => INVALID_ARGUMENTS"#,
    );
    field(
        "'any'",
        "{\"b\":[1.50,\"5\"],\"a\":null} => {\"a\":null,\"b\":[1.5,\"5\"]}\nnull => null",
    );
    field("'command'", r#"" ls  -l" => " ls  -l""#);
}

#[test]
fn a_wide_tool_needs_a_person_even_at_low_risk() {
    let desk = Desk::new(&tool("link = 'url'", "wide = 'a test'"));
    assert_eq!(
        desk.authorize(&call("t", r#"{"link":"https://a.test"}"#)).code,
        Code::HumanApprovalRequired
    );
}

#[test]
fn a_named_type_can_be_extended_where_it_is_used() {
    let types =
        "[types.small]\ntype = 'integer'\nmax = 5\n[types]\ntiny = { type = 'small', min = 1 }";
    let desk =
        Desk::new(&tool("x = { type = 'tiny', optional = true, if_absent = 'pass' }", types));
    let code = |arguments| desk.gate.check(&call("t", arguments)).code;
    assert_eq!([code("{}"), code(r#"{"x":5}"#)], [Code::ApprovedByPolicy, Code::ApprovedByPolicy]);
    assert_eq!(
        [code(r#"{"x":0}"#), code(r#"{"x":6}"#)],
        [Code::ValueNotAllowed, Code::ValueNotAllowed]
    );
}

#[test]
fn map() {
    field(
        "{ type = 'map', values = { type = 'integer', max = 9, ask_above = 5 }, max_items = 2, key_pattern = '[a-z]+' }",
        r#"{"b":"1","a":2.0} => {"a":2,"b":1}
        "{\"a\":1}" => {"a":1}
        {} => same
        {"a":6} => ask
        {"a":10} => VALUE_NOT_ALLOWED
        {"A":1} => VALUE_NOT_ALLOWED
        {"a":1,"b":1,"c":1} => VALUE_NOT_ALLOWED
        {"a\u200b":1} => INVALID_ARGUMENTS
        {"a":{}} => INVALID_ARGUMENTS
        [1] => INVALID_ARGUMENTS"#,
    );
    field(
        "{ type = 'map', values = { type = 'money', currency = 'EUR', max_per_call = '10 EUR' } }",
        r#"{"a":6,"b":6} => OVER_PER_CALL"#,
    );
    field(
        "{ type = 'map', values = { type = 'text', links = 'url' } }",
        r#"{"evil.example":"a"} => ask"#,
    );
    let desk =
        Desk::new(&tool("x = { type = 'map', values = { type = 'text', secret = true } }", ""));
    assert!(desk.authorize(&call("t", r#"{"x":{"pin":"hunter2"}}"#)).is_allow());
    assert!(!is_on_disk(desk.dir.path(), "hunter2"));
}

#[test]
fn arguments_that_grow_too_large_in_their_one_spelling_are_invalid() {
    let numbers = format!(r#"{{"x":[{}]}}"#, ["1e99"; 200_000].join(","));
    for (definition, rest) in
        [("{ type = 'list', items = 'number' }", ""), ("'any'", "wide = 'a test'")]
    {
        let decision =
            Desk::new(&tool(&format!("x = {definition}"), rest)).gate.check(&call("t", &numbers));
        assert_eq!(decision.code, Code::InvalidArguments, "{decision}");
    }
}
