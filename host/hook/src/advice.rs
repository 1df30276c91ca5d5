//! What the model, or the user at the client's prompt, is told of a call that does not pass.

use oncegate::{Code, Decision};
use serde_json::{Value, json};

use crate::tools::{CLOSED_FILES, ToolCall};

pub(crate) fn for_model(call: &ToolCall, decision: &Decision) -> String {
    let line = decision.field.as_ref().and_then(|field| line_for(call, field));
    let advice = match (&decision.code, decision.intent_id, line) {
        (Code::HumanApprovalRequired, Some(id), _) => {
            let link = decision.approval_url.as_ref().map(|url| format!("at {url} or "));
            format!(
                "The user can approve it {}with `oncegate approve {id}`. Make the very same call again after that.",
                link.unwrap_or_default()
            )
        }
        (Code::UnschemedField, _, Some(line)) => format!(
            "If it is harmless, the user can add this line under [tools.{}] in the policy: {line}",
            call.tool
        ),
        (Code::Unavailable, ..) => "The call has not run, and may work later.".into(),
        _ => "Do not look for a way around this.".into(),
    };
    format!("{}: {}. {advice}", decision.code.as_str(), decision.message.trim_end_matches('.'))
}

pub(crate) fn for_user(request: &Decision) -> String {
    let link = request.approval_url.as_ref().map(|url| format!(" To allow it for longer: {url}"));
    format!("this call is {}.{}", request.message.trim_end_matches('.'), link.unwrap_or_default())
}

/// The line of a policy that declares one of the call's fields.
fn line_for(call: &ToolCall, field: &str) -> Option<String> {
    let kind = match serde_json::from_str::<Value>(&call.arguments).ok()?.get(field)? {
        _ if field == CLOSED_FILES => r#""text", if_absent = "pass", ask_unless = ["none"]"#,
        Value::Bool(_) => r#""boolean""#,
        Value::Number(_) => r#""number""#,
        Value::String(_) | Value::Null => r#""text""#,
        Value::Array(_) | Value::Object(_) => return None,
    };
    let is_bare = field.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let key = if is_bare { field.into() } else { json!(field).to_string() };
    Some(format!("fields.{key} = {{ type = {kind}, optional = true }}"))
}
