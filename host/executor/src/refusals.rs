//! What a model is told of a call that did not run.

use oncegate::{Code, Decision, Error};

/// Only an outage is called one, since a model will try that again.
pub fn undecided(error: Error) -> Decision {
    let code = match error {
        Error::TooLarge(_) | Error::Invalid(_) => Code::InvalidArguments,
        Error::Forbidden(_) | Error::CredentialLapsed => Code::PermissionDenied,
        _ => Code::Unavailable,
    };
    Decision::new(code, error.to_string())
}

/// What was wrong, and whether trying again can help.
pub fn explain(decision: &Decision) -> String {
    let advice = match (&decision.code, &decision.approval_url, decision.intent_id) {
        (Code::HumanApprovalRequired, Some(url), _) => &format!(
            "Show the user this link: {url} Once the call is approved there, make it again with the same arguments."
        ),
        (Code::HumanApprovalRequired, None, Some(id)) => &format!(
            "Once a person has approved intent {id}, make the call again with the same arguments."
        ),
        (Code::InvalidArguments | Code::UnschemedField, ..) => {
            "Correct the arguments and try again."
        }
        (Code::Rejected, ..) if decision.replacement.is_some() => {
            "The edited call is the one that may run."
        }
        (Code::ValueNotAllowed, ..) => "This value will never pass; another may.",
        (Code::Unavailable | Code::TooManyPending | Code::PolicyChanged, ..) => {
            "Trying again shortly may help."
        }
        (Code::OverDailyCap | Code::OverBudget | Code::ReadOnly, ..) => {
            "Trying again now will not help; tell the user."
        }
        _ => "Trying again will not help; tell the user.",
    };
    format!("The gate did not run this call ({}): {}. {advice}", decision.code, decision.message)
}
