//! The log says why a call was refused.

use oncegate::audit::{Erasure, Search};
use oncegate::{Approver, Code, Record};

use crate::support::*;

const FIELDS: &str = "to = { type = 'email', none_of = ['*@rival.example'] }";

fn last(desk: &Desk) -> Record {
    desk.gate.audit().records(0, 1000).unwrap().pop().unwrap()
}

fn found(desk: &Desk, text: &str) -> usize {
    let mut search = Search::default();
    search.text = Some(text.into());
    desk.gate.audit().search_audit(&search).unwrap().items.len()
}

#[test]
fn a_refusals_record_says_why_and_its_message_can_be_erased() {
    let desk = Desk::new(&tool(FIELDS, ""));
    let mut refused = call("t", r#"{"to":"kim@rival.example"}"#);
    refused.caller.attributes.insert("ticket".into(), "T-4711".into());
    let decision = desk.authorize(&refused);
    let record = last(&desk);
    assert_eq!(record.rule.as_deref(), Some("none_of"));
    assert_eq!(record.entry.as_deref(), Some("*@rival.example"));
    assert_eq!(record.personal.field.as_deref(), Some("to"));
    assert_eq!(record.personal.message, Some(decision.message));
    assert_eq!((found(&desk, "t-4711"), found(&desk, "rules out")), (1, 1));

    desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap();
    assert_eq!((found(&desk, "t-4711"), found(&desk, "rules out")), (0, 0));
    assert_eq!(found(&desk, "none_of"), 1);
}

#[test]
fn a_refusal_by_the_ledger_names_its_budget() {
    let budget = "budgets = ['b']\n[budgets.b]\nlimit = 1\nper = 'user'\nwindow = 'day'";
    let desk = Desk::new(&tool(FIELDS, budget));
    let send = call("t", r#"{"to":"kim@example.com"}"#);
    assert_eq!(desk.authorize(&send).code, Code::Ok);
    assert_eq!(last(&desk).personal.message, None);
    let message = desk.authorize(&send).message;
    let record = last(&desk);
    assert_eq!((record.entry.as_deref(), record.personal.message), (Some("b"), Some(message)));
}

#[test]
fn a_message_that_quotes_a_call_with_no_canonical_form_is_not_kept() {
    let desk = Desk::new(&tool(FIELDS, ""));
    let decision = desk.authorize(&call("t", r#"{"to":"a@example.com","hunter2":"hunter2"}"#));
    assert!(decision.message.contains("hunter2"));
    assert_eq!(last(&desk).personal.message, None);
    desk.authorize(&call("t", r#"{"to":"a@example.com","key":"hunter2"}"#));
    assert!(last(&desk).personal.message.unwrap().contains("`key`"));
}

#[test]
fn a_rejections_words_stay_in_its_approvers_record_alone() {
    let desk = Desk::new(&tool(FIELDS, "").replace("low", "high"));
    let send = call("t", r#"{"to":"kim@example.com"}"#);
    let id = desk.authorize(&send).intent_id.unwrap();
    desk.gate.reject(id, &Approver::new("bob"), "not on my watch").unwrap();
    assert!(desk.authorize(&send).message.contains("not on my watch"));
    assert_eq!(found(&desk, "not on my watch"), 1);
}
