//! The checker and the evaluator of rules' conditions.

use oncegate_guest::Module;
use oncegate_guest::guard::{Call, Field, Guard, Tool};
use serde_json::json;

type Rules = Module<oncegate_rules::Rules>;

const FIELDS: [(&str, &str); 7] = [
    ("/amount", "money"),
    ("/count", "integer"),
    ("/day", "date"),
    ("/note", "text"),
    ("/absent", "text"),
    ("/to", "list"),
    ("/to/*", "email"),
];

/// Of a condition that loads and its opposite, one holds, or else neither can be evaluated.
pub(crate) fn condition(text: &str) -> bool {
    let Some(holding) = holds(text).filter(|_| text.ends_with('\n')) else {
        return false;
    };
    if let Some(opposite) = holds(&format!("!({text})")) {
        assert!(holding.is_err() && opposite.is_err() || holding == opposite.map(|held| !held));
    }
    true
}

fn holds(when: &str) -> Option<Result<bool, ()>> {
    let field = |(pointer, kind): (&str, &str)| Field {
        pointer: pointer.into(),
        kind: kind.into(),
        currency: None,
    };
    let tool = Tool {
        name: "pay".into(),
        action: "write".into(),
        resource: "money".into(),
        fields: Some(FIELDS.map(field).into()),
        marks: Vec::new(),
    };
    let config = format!("[rules.r]\nthen = 'ask'\nwhen = {}", json!(when));
    let program = Rules::load(config, vec![tool], true).ok()?.watches.pop()?.program;
    let findings = Rules::judge(program, call());
    let has_failed = findings.iter().any(|finding| finding.reason.contains("cannot judge"));
    Some(if has_failed { Err(()) } else { Ok(!findings.is_empty()) })
}

fn call() -> Call {
    let amount = json!({"amount": "18.00", "currency": "EUR"});
    let typed = json!({
        "args": {"amount": amount, "count": 3, "day": "2026-01-31", "note": "é a", "to": ["a@b.test"]},
        "amounts": [amount],
        "destinations": [{"kind": "email", "value": "a@b.test", "domain": "b.test"}],
    });
    Call {
        tool: "pay".into(),
        arguments: "{}".into(),
        typed: typed.to_string(),
        user: "kim".into(),
        agent: "bot".into(),
        attributes: vec![("tier".into(), "gold".into())],
        target: None,
        task: None,
        now_seconds: 1_800_000_000,
    }
}
