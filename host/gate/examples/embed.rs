//! An application that embeds the gate: `cargo run --example embed`.

use std::error::Error;

use oncegate::{Approver, Call, Caller, Clearance, Gate, Outcome, Permit, PolicySource};
use serde::Deserialize;

#[derive(Deserialize)]
struct Refund {
    order_id: String,
    amount: String,
    currency: String,
}

/// The tool. It takes a `Permit`, so no path reaches it around the gate, and no permit runs twice.
fn create_refund(gate: &Gate, permit: Permit) -> Result<String, Box<dyn Error>> {
    let Refund { order_id, amount, currency } = permit.arguments()?;
    gate.settle(permit.intent_id(), Outcome::Done)?;
    Ok(format!("refunded {amount} {currency} on order {order_id}"))
}

/// What the application does with each tool call from the model. The answer goes back to it.
fn on_tool_call(gate: &Gate, call: &Call) -> Result<String, Box<dyn Error>> {
    match gate.authorize(call) {
        Clearance::Granted(permit) => create_refund(gate, permit),
        Clearance::Withheld(decision) => Ok(decision.to_string()),
    }
}

fn conversation() -> Result<Vec<String>, Box<dyn Error>> {
    // A real application keeps its state: `Gate::builder().open_or_init(dir, &policy)`.
    let gate = Gate::temporary(&PolicySource::example())?;
    // From the application's session, never from the model.
    let alice = Caller::new("alice", "support-bot").permissions(["write:orders"]);
    let refund = |amount| {
        let arguments = format!(r#"{{"order_id": "0018", "amount": {amount}, "currency": "cny"}}"#);
        Call::new(&alice, "create_refund", arguments)
    };

    let mut answers = vec![on_tool_call(&gate, &refund(18))?];
    for request in gate.intents(&oncegate::view::IntentFilter::pending(), None, 10)? {
        // Show the person `request.arguments`, and approve when they agree.
        answers.push(gate.approve(request.intent_id, &Approver::new("alice"))?.to_string());
    }
    for amount in [400, 18, 18] {
        answers.push(on_tool_call(&gate, &refund(amount))?);
    }
    Ok(answers)
}

fn main() -> Result<(), Box<dyn Error>> {
    conversation().map(|answers| println!("{}", answers.join("\n")))
}

#[test]
fn the_approved_refund_runs_once() {
    let answers = conversation().unwrap();
    let starts = ["pending", "allow", "deny OVER_PER_CALL", "refunded 18.00 CNY", "pending"];
    assert_eq!(answers.len(), starts.len());
    assert!(
        answers.iter().zip(starts).all(|(answer, start)| answer.starts_with(start)),
        "{answers:?}"
    );
}
