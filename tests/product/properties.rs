//! Seeded properties of canonicalization, through the real module.

use oncegate::{Code, Decision};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::*;

fn desk() -> Desk {
    let optional = |kind: &str| format!("{kind} = {{ type = '{kind}', optional = true }}");
    let plain = [
        "currency",
        "token",
        "text",
        "integer",
        "number",
        "boolean",
        "date",
        "timestamp",
        "email",
        "url",
        "any",
    ];
    let rest = "money = { type = 'money', currency = 'EUR', optional = true }, \
        path = { type = 'path', base = '/base', optional = true }, \
        list = { type = 'list', items = 'number', optional = true }";
    Desk::new(&tool(&format!("{}, {rest}", plain.map(optional).join(", ")), "wide = 'a test'"))
}

fn holds<S: Strategy>(values: S, property: impl Fn(S::Value) -> Result<(), TestCaseError>) {
    let config = Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&values, property).unwrap();
}

fn check(desk: &Desk, field: &str, value: &str) -> Decision {
    desk.gate.check(&call("t", &format!(r#"{{"{field}":{value}}}"#)))
}

/// `units` hundredths, as JSON in one of five spellings.
fn spell(units: i64, style: u8) -> String {
    let plain = format!(
        "{}{}.{:02}",
        if units < 0 { "-" } else { "" },
        units.abs() / 100,
        units.abs() % 100
    );
    match style % 5 {
        0 => plain,
        1 => format!("{plain}000"),
        2 => format!("{units}e-2"),
        3 => format!("\" {plain} \""),
        _ => format!("{units}.0E-02"),
    }
}

#[test]
fn canonicalization_is_idempotent() {
    let string = |field: &'static str, pattern: &'static str| {
        pattern.prop_map(move |text| (field, json!(text))).boxed()
    };
    let leaf = prop_oneof![
        any::<f64>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".*".prop_map(Value::from)
    ];
    let tree = leaf.prop_recursive(3, 12, 3, |inner| {
        let members =
            prop::collection::vec((".{0,3}", inner.clone()), 0..3).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), members]
    });
    let values = prop_oneof![
        string("money", "[1-9][0-9]{0,8}(\\.[0-9]{1,40})?"),
        string("currency", " ?(eur|Usd|JPY)"),
        string("token", " ?[a-zA-Z0-9é订 ]{0,8}x\n?"),
        string("text", "(?s).*"),
        string("integer", "-?[1-9][0-9]{0,40}(e[0-9])?"),
        string("number", "-?(0|[1-9][0-9]{0,20})\\.[0-9]{1,20}([eE][+-]?[0-9]{1,2})?"),
        string("boolean", "true|FALSE"),
        string("date", "[0-9]{4}-0[1-9]-1[0-9]"),
        string(
            "timestamp",
            "20[0-9]{2}-0[1-9]-1[0-9]T1[0-9]:30:00(\\.[0-9]{1,9})?(Z|[+-]0[0-9]:30)"
        ),
        string("email", "[a-zA-Z+]{1,5}@[a-zA-Zßé]{1,6}\\.[a-zA-Z]{2}"),
        string(
            "url",
            "[hH]ttps?://[a-zA-Zé]{1,6}(:(80|443|81))?(/[a-z./%2eé ]{0,8}){0,3}(\\?[a-z =é]{0,5})?"
        ),
        string("path", "/?([a-c ]{1,2}|\\.|\\.\\.)(//?([a-c]|\\.|\\.\\.)){0,5}/?"),
        string("list", "\\[(1\\.50|\"2\")(,1e2){0,3}\\]"),
        tree.prop_map(|value| ("any", value)).boxed(),
    ];
    let desk = desk();
    holds(values, |(field, value)| {
        let first = check(&desk, field, &value.to_string());
        let text =
            first.arguments_text.clone().ok_or_else(|| TestCaseError::fail(first.to_string()))?;
        prop_assert_eq!(desk.gate.check(&call("t", &text)).arguments_text, Some(text));
        Ok(())
    });
}

#[test]
fn numbers_share_a_hash_exactly_when_they_are_equal() {
    let desk = desk();
    let fields = prop::sample::select(&["money", "number"][..]);
    holds((fields, 2..1i64 << 52, -1..=1i64, any::<[u8; 2]>()), |(field, units, step, styles)| {
        let [a, b] = [(units, styles[0]), (units + step, styles[1])]
            .map(|(n, style)| check(&desk, field, &spell(n, style)));
        prop_assert!(a.args_hash.is_some() && b.args_hash.is_some());
        prop_assert_eq!(a.args_hash == b.args_hash, step == 0);
        Ok(())
    });
}

#[test]
fn texts_share_a_hash_exactly_when_they_are_equal_however_they_are_escaped_and_ordered() {
    let desk = desk();
    let text = "[aA\"\\\\\n\u{0}é\u{301}😀 ]{0,2}";
    holds((text, text), |(a, b)| {
        let escaped: String = b.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
        let first = desk.gate.check(&call("t", &json!({"boolean": true, "text": a}).to_string()));
        let second = check(&desk, "text", &format!(r#" "{escaped}" , "boolean" : "true""#));
        prop_assert!(first.args_hash.is_some() && second.args_hash.is_some());
        prop_assert_eq!(first.args_hash == second.args_hash, a == b);
        Ok(())
    });
}

#[test]
fn no_input_faults_the_built_in_module() {
    let desk = desk();
    let fields = prop::sample::select(
        &["money", "token", "number", "date", "timestamp", "email", "url", "path", "list"][..],
    );
    let pieces = r#"(https?://|[-+.,:@/\\%\[\]"eETZ 0-9a]|é|😀|2026-01-31|\PC){0,12}"#;
    holds((fields, pieces, any::<bool>()), |(field, text, quoted)| {
        let decision = check(&desk, field, &if quoted { json!(text).to_string() } else { text });
        prop_assert_ne!(decision.code, Code::PolicyFault);
        Ok(())
    });
}
