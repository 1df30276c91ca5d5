//! What the model and the log are told of a call that did not run.

use oncegate::{Code, Decision};
use oncegate_api::wire::CallRequest;
use oncegate_executor::{Executor, explain};
use serde_json::json;

use crate::message::{Object, object};

pub(crate) fn refusal(decision: &Decision) -> Object {
    tool_error(&explain(decision)).with("_meta", &object! {"oncegate/decision" => decision})
}

pub(crate) fn tool_error(text: &str) -> Object {
    object! {"content" => json!([{"type": "text", "text": text}]), "isError" => true}
}

/// Logs the JSON-RPC `error` of a message that the upstream could read otherwise than the gate.
pub(crate) async fn record_malformed(executor: &Executor, call: &CallRequest, error: &Object) {
    executor.refuse(call, Decision::new(Code::InvalidArguments, error.text("message"))).await;
}
