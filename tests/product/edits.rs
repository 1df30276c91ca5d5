//! An approver changes a call, and approves that.

use oncegate::audit::{self, Erasure, Trust};
use oncegate::{Approver, Code, Consent, Decision, IntentId};

use crate::races::race;
use crate::support::*;

fn edit(desk: &Desk, id: IntentId, name: &str, to: &oncegate::Call) -> oncegate::Result<Decision> {
    desk.gate.approve_with(id, &Approver::new(name), &Consent::default().edit(&to.arguments))
}

#[test]
fn an_edit_of_400_to_18_runs_once_the_old_call_never_and_the_receipt_tells_both() {
    let desk = Desk::new(PAY);
    let old = desk.pending(&pay("kim", 400));
    let new = edit(&desk, old, "bob", &pay("kim", 18)).unwrap();
    assert_eq!(new.code, Code::ApprovedByHuman);
    for refusal in [desk.authorize(&pay("kim", 400)), desk.gate.collect(old).unwrap()] {
        let replacement = refusal.replacement.clone().unwrap();
        assert_eq!((&refusal.code, Some(replacement.intent_id)), (&Code::Rejected, new.intent_id));
        assert_contains(&refusal.message, r#"{"amount":"18.00","to":"kim"}"#);
    }
    let codes = race(|index| desk.authorize(&pay("kim", [18, 400][index % 2])).code);
    assert_eq!(codes.iter().filter(|code| **code == Code::Ok).count(), 1);
    let trust = Trust::new(&desk.gate.audit().checkpoint().unwrap().public_key).unwrap();
    for id in [old, new.intent_id.unwrap()] {
        let records = audit::receipt(&desk.gate, id).unwrap().verify(&trust).unwrap();
        let story = serde_json::to_string(&records).unwrap();
        ["400.00", "18.00", r#""reason_code":"OK""#, "replaced_by"]
            .into_iter()
            .for_each(|part| assert_contains(&story, part));
    }
    assert_replays(&desk.gate);
    desk.gate.audit().erase(&Erasure::User("bob".into())).unwrap();
    assert_eq!(desk.gate.intent(old).unwrap().rejected.unwrap().by, None);
    assert_replays(&desk.gate);
}

#[test]
fn an_edit_that_is_refused_unchanged_or_of_a_secret_changes_nothing() {
    let secret = PAY
        .replace("tools.pay", "tools.hide")
        .replace("optional = true", "optional = true, secret = true");
    let desk = Desk::new(&format!("{PAY}{secret}"));
    let (id, hidden) =
        (desk.pending(&pay("kim", 400)), desk.pending(&call("hide", &pay("kim", 1).arguments)));
    let records = desk.audit().len();
    assert_eq!(edit(&desk, id, "bob", &pay("kim", 501)).unwrap().code, Code::OverPerCall);
    assert_eq!(edit(&desk, id, "bob", &call("pay", "{")).unwrap().code, Code::InvalidArguments);
    assert_contains(
        &edit(&desk, id, "bob", &pay(" kim", 400)).unwrap_err().to_string(),
        "own arguments",
    );
    assert_contains(
        &edit(&desk, hidden, "bob", &pay("kim", 2)).unwrap_err().to_string(),
        "secret fields",
    );
    assert!(
        desk.gate
            .preview_edit(id, &Approver::new("bob"), &pay("kim", 1).arguments)
            .unwrap()
            .is_allow()
    );
    assert_eq!(
        (desk.audit().len(), desk.gate.intent(id).unwrap().state.as_str()),
        (records, "pending")
    );
}

#[test]
fn an_edit_carries_only_its_editors_approval_and_none_if_it_has_a_new_reason() {
    let policy = PAY
        .replace("'high'", "'medium'")
        .replace("max_per_call", "ask_above = '100 EUR', max_per_call");
    let policy = policy
        .replace("fields.to = 'token'", "fields.to = { type = 'token', ask_unless = ['kim'] }");
    let desk = Desk::new(&format!("{policy}approval = {{ count = 2, user_counts = false }}"));
    let approvers = |decision: &Decision| {
        let intent = desk.gate.intent(decision.intent_id.unwrap()).unwrap();
        (
            intent.state.to_string(),
            Vec::from_iter(intent.approvers.into_iter().map(|approval| approval.name)).join(" "),
        )
    };
    let id = desk.pending(&pay("kim", 400));
    desk.gate.approve(id, &Approver::new("carol")).unwrap();
    assert!(edit(&desk, id, "alice", &pay("kim", 1)).is_err());
    let smaller = edit(&desk, id, "bob", &pay("kim", 300)).unwrap();
    assert_eq!(approvers(&smaller), ("pending".into(), "bob".into()));
    let elsewhere = edit(&desk, smaller.intent_id.unwrap(), "carol", &pay("lee", 300)).unwrap();
    assert_eq!(approvers(&elsewhere), ("pending".into(), String::new()));
    let harmless = edit(&desk, elsewhere.intent_id.unwrap(), "bob", &pay("kim", 18)).unwrap();
    assert_eq!(desk.authorize(&pay("kim", 18)).intent_id, harmless.intent_id);
    assert_replays(&desk.gate);
}

#[test]
fn money_in_minor_units_is_summed_up_as_money_and_fields_keep_the_policys_order() {
    let fields = "z = 'text', to = 'email', c = 'currency', n = { type = 'money', as = 'minor', currency_field = 'c' }";
    let desk =
        Desk::new(&tool(fields, "summary = 'Pay {n} {c} or {n}'").replace("'low'", "'high'"));
    let intent = desk
        .gate
        .intent(desk.pending(&call("t", r#"{"z":"","to":"k@x.example","n":1800,"c":"usd"}"#)))
        .unwrap();
    assert_eq!(intent.summary, "Pay 18.00 USD or 18.00 USD");
    let labels = desk.gate.labels(intent.policy_version, "t", intent.arguments.unwrap().as_str());
    let shown = labels
        .iter()
        .map(|label| format!("{} {} {:?}", label.field, label.is_destination, label.money));
    assert_eq!(
        Vec::from_iter(shown),
        [
            "z false None",
            "to true None",
            "c false None",
            "n false None",
            r#"n false Some((18.00, "USD"))"#
        ]
    );
}

#[test]
fn an_edit_cannot_make_a_twin_of_a_request_that_waits() {
    let desk = Desk::new(PAY);
    let (small, large) = (desk.pending(&pay("kim", 18)), desk.pending(&pay("kim", 400)));
    let error = edit(&desk, large, "bob", &pay("kim", 18)).unwrap_err();
    assert_contains(&error.to_string(), &format!("already waits as {small}"));
    assert_eq!(desk.gate.intent(large).unwrap().state.as_str(), "pending");
}
