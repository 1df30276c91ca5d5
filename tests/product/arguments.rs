//! Arguments on the refund desk: one hash for one call, and a named cause for each bad one.

use oncegate::{Code, Digest, Risk};

use crate::support::*;

#[test]
fn respellings_share_one_hash_and_different_calls_do_not() {
    let desk = Desk::new(REFUNDS);
    let hash = |call| desk.gate.check(&call).args_hash.unwrap();
    let canonical = r#"{"amount":"18.00","currency":"CNY","order_id":"0018"}"#;
    assert_eq!(desk.gate.check(&refund("18")).arguments_text.unwrap(), canonical);
    for amount in [
        "18",
        r#""18.0""#,
        r#"" 18.00 ""#,
        "18.004",
        "1.8e1",
        "18.00499999999999999999999999999999999",
    ] {
        assert_eq!(hash(refund(amount)), Digest::of(canonical), "{amount}");
    }
    let reordered = r#"{"currency":"cny","amount":18,"order_id":" 0018"}"#;
    assert_eq!(hash(call("create_refund", reordered)), Digest::of(canonical));
    assert_eq!(
        hash(call("create_refund", &serde_json::to_string(reordered).unwrap())),
        Digest::of(canonical)
    );
    assert_eq!(hash(refund("18.005")), hash(refund("18.01")));
    assert_ne!(hash(refund("18.005")), Digest::of(canonical));
    assert_ne!(
        hash(call("create_refund", &reordered.replace(" 0018", "18"))),
        Digest::of(canonical)
    );
}

#[test]
fn a_bad_amount_names_its_cause_and_is_never_charged() {
    let desk = Desk::new(&unattended_refunds());
    for (amount, cause) in [
        ("-45", "negative"),
        ("0", "above zero"),
        ("0.004", "above zero"),
        (r#""NaN""#, "not a number"),
        ("true", "not a boolean"),
        ("1e400", "too large"),
        ("1e999999999999", "exponent"),
        ("null", "null"),
        ("[45,45]", "not a list"),
        (r#"{"amount":45}"#, "not an object"),
        (r#""1,000""#, "comma"),
        (r#""18,00""#, "comma"),
        (r#""¥18""#, "currency sign"),
        (r#""1_8""#, "underscore"),
        (r#""１８""#, "full-width"),
    ] {
        let decision = desk.authorize(&refund(amount));
        assert_eq!(
            (&decision.code, decision.field.as_deref()),
            (&Code::InvalidArguments, Some("amount")),
            "{amount}"
        );
        assert_contains(&decision.message, cause);
    }
    let missing = desk.authorize(&call("create_refund", r#"{"order_id":"1","currency":"CNY"}"#));
    assert_eq!(
        (missing.code, missing.message.as_str()),
        (Code::InvalidArguments, "`amount` is missing")
    );
    assert_eq!(left(&desk.authorize(&refund("1"))), "99.00 CNY");
}

#[test]
fn the_rounded_amount_is_what_is_limited_shown_charged_and_run() {
    let desk = Desk::new(REFUNDS);
    assert_eq!(desk.gate.issue(&refund("50.01")).code, Code::OverPerCall);
    let issued = desk.gate.issue(&refund("50.004"));
    assert_eq!(
        desk.gate.intent(issued.intent_id.unwrap()).unwrap().summary,
        "Refund 50.00 CNY on order 0018"
    );
    let spent = desk.redeem(&issued.token.unwrap(), &refund("50.004"));
    assert_eq!(left(&spent), "50.00 CNY");
    assert_contains(&spent.arguments_text.unwrap(), r#""amount":"50.00""#);
}

#[test]
fn json_that_two_parsers_could_read_differently_is_refused() {
    let desk = Desk::new(REFUNDS);
    for (arguments, cause) in [
        (r#"{"amount":18,"amount":400}"#, "twice"),
        (r#"{"amount":18,"\u0061mount":400}"#, "twice"),
        (r#""{\"amount\":18,\"amount\":400}""#, "twice"),
        (r#"{"order_id":"\ud800"}"#, "surrogate"),
        ("{} {}", "text after"),
        ("[]", "must be a JSON object"),
        ("{'amount':18}", "double quotes"),
    ] {
        let decision = desk.gate.issue(&call("create_refund", arguments));
        assert_eq!(decision.code, Code::InvalidArguments, "{arguments}");
        assert_contains(&decision.message, cause);
    }
}

#[test]
fn an_undeclared_key_is_refused_whatever_it_holds_and_however_deep() {
    let desk = Desk::new(&tool(
        "a = { type = 'list', optional = true, items = { type = 'object', fields = {} } }",
        "",
    ));
    for empty in ["{}", "[]", "null"] {
        for (arguments, field) in [(r#"{"x":_}"#, "x"), (r#"{"a":[{},{"x":_}]}"#, "a[1].x")] {
            let decision = desk.authorize(&call("t", &arguments.replace('_', empty)));
            assert_eq!(
                (decision.code, decision.field.as_deref()),
                (Code::UnschemedField, Some(field))
            );
        }
    }
}

#[test]
fn a_tool_without_fields_takes_each_spelling_of_nothing() {
    let desk = Desk::new(&tool("", ""));
    for nothing in ["{}", "", " ", r#""""#, "null", r#""{}""#] {
        assert_eq!(
            desk.authorize(&call("t", nothing)).arguments_text.as_deref(),
            Some("{}"),
            "{nothing}"
        );
    }
}

#[test]
fn arguments_pass_just_under_each_limit_and_are_refused_by_name_over_it() {
    let fields = "x = { type = 'any', optional = true }, n = { type = 'list', items = 'integer', optional = true }";
    let desk = Desk::new(&tool(fields, "wide = 'a test'"));
    let answer = |arguments: String| desk.gate.check(&call("t", &arguments));
    let text = |bytes: usize| format!(r#"{{"x":"{}"}}"#, "a".repeat(bytes - 8));
    let nested =
        |depth: usize| format!(r#"{{"x":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    // The densest call of the largest size is the one that needs the most fuel and memory.
    let dense = format!(r#"{{"n": [{}1]}}"#, "1,".repeat((1 << 19) - 5));
    for fitting in [text(1 << 20), nested(64), dense] {
        let decision = answer(fitting);
        assert_eq!(decision.code, Code::HumanApprovalRequired, "{decision}");
    }
    let growing = format!(r#"{{"n":[{}1]}}"#, "1e300,".repeat(4000));
    for (too_much, limit) in [
        (text((1 << 20) + 1), "limits.arguments_bytes"),
        (growing, "limits.arguments_bytes"),
        (nested(65), "limits.arguments_depth"),
        (nested(400_000), "limits.arguments_depth"),
    ] {
        let decision = answer(too_much);
        assert_eq!(decision.code, Code::InvalidArguments);
        assert_contains(&decision.message, limit);
    }
}

#[test]
fn the_office_assistant_checks_permission_before_it_asks_anyone() {
    let desk = Desk::new(OFFICE);
    let email = r#"{"segment":"unpaid_customers","template_id":"payment_reminder"}"#;
    let record = r#"{"table":"t","record_id":"1"}"#;
    for (name, arguments, held, code, risk) in [
        (
            "send_email",
            email,
            "read:customer_email send:customer_email",
            Code::HumanApprovalRequired,
            Risk::High,
        ),
        ("send_email", email, "read:customer_email", Code::PermissionDenied, Risk::High),
        ("send_email", email, "send:customer * send", Code::PermissionDenied, Risk::High),
        ("search_docs", r#"{"query":""}"#, "read:*", Code::ApprovedByPolicy, Risk::Low),
        (
            "query_customer",
            r#"{"customer_id":"1"}"#,
            "*:customer",
            Code::ApprovedByPolicy,
            Risk::Medium,
        ),
        ("delete_record", record, "delete:database", Code::HumanApprovalRequired, Risk::Critical),
        ("transfer", "{}", "*:*", Code::ToolNotAllowed, Risk::Critical),
    ] {
        let mut call = call(name, arguments);
        call.caller.permissions = held.split(' ').map(Into::into).collect();
        let decision = desk.gate.propose(&call);
        assert_eq!(
            (decision.token.is_some(), decision.risk),
            (code == Code::ApprovedByPolicy, Some(risk))
        );
        assert_eq!(decision.code, code, "{name} with {held}");
    }
}
