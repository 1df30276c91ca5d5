//! What the pages' script posts. A browser names the posting page's origin, and it must be the gate's.

use axum::http::{Method, StatusCode, header};
use oncegate::view::PersonEntry;
use oncegate::{
    Actor, Approver, Assertion, Digest, Enrolment, Error, FreezeScope, Gate, IntentId, JsonText,
    Purpose, Role, SignedAnswer, Site, Verdict,
};
use oncegate_api::Problem;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{arguments, render};
use crate::admission::Reads;
use crate::body;
use crate::routes::{Answer, Incoming, Routes};

const PASSKEY: &str = "passkey";

struct Action {
    gate: Gate,
    site: Site,
    fingerprint: Digest,
    /// A changed one goes back in the cookie.
    session: String,
}

/// What a signature is asked for.
#[derive(Deserialize)]
#[serde(tag = "to", rename_all = "snake_case", deny_unknown_fields)]
enum Asked {
    Enrol { invitation: String },
    SignIn {},
    Approve { id: IntentId, args_hash: Digest },
    Reject { id: IntentId, args_hash: Digest, reason: String },
    Answer { answer: SignedAnswer },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signed {
    asked: Asked,
    assertion: Assertion,
    /// For an edit, its canonical arguments.
    arguments: Option<String>,
    /// Whom the passkey says that it is for.
    handle: Option<Digest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edited {
    id: IntentId,
    /// The JSON text of each argument that has changed.
    changes: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Chosen {
    id: IntentId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    frozen: bool,
    scope: Option<String>,
    name: Option<String>,
    reason: Option<String>,
}

pub(super) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/ui/challenge", |request| act(request, challenge));
    routes.add(Method::POST, "/ui/answer", |request| act(request, answer));
    routes.add(Method::POST, "/ui/edit", |request| act(request, preview));
    routes.add(Method::POST, "/ui/revoke-grant", |request| {
        act(request, |action, Chosen { id }| {
            let operator = action.person(Role::Operator);
            let identity = operator.or_else(|_| action.person(Role::Approver))?.identity;
            let giver = (!identity.has(&[Role::Operator])).then(|| Approver::from(&identity));
            let gate = action.gate.acting_as(Actor::from(&identity).with_credential(PASSKEY));
            gate.admin().revoke_grant(id, giver.as_ref()).map(|_| json!({}))
        })
    });
    routes.add(Method::POST, "/ui/retract", |request| {
        act(request, |action, Chosen { id }| {
            let identity = action.person(Role::Approver)?.identity;
            action.gate.retract(id, &Approver::from(&identity)).map(|()| json!({}))
        })
    });
    routes.add(Method::POST, "/ui/enrol", |request| {
        act(request, |action, enrolment: Enrolment| {
            action.session = action.gate.admin().enrol(&enrolment, &action.site)?;
            Ok(json!({}))
        })
    });
    routes.add(Method::POST, "/ui/sign-in", |request| {
        act(request, |action, signed: Signed| {
            let handle =
                signed.handle.ok_or_else(|| Error::Invalid("this passkey names nobody".into()))?;
            action.session =
                action.gate.admin().sign_in(handle, &signed.assertion, &action.site)?;
            Ok(json!({}))
        })
    });
    routes.add(Method::POST, "/ui/sign-out", |request| {
        act(request, |action, _: Value| {
            action.gate.admin().sign_out(&std::mem::take(&mut action.session)).map(|()| json!({}))
        })
    });
    routes.add_brake(Method::POST, "/ui/switch", switch);
}

async fn switch(mut request: Incoming) -> Answer {
    require_own_page(&request)?;
    let Switch { frozen, scope, name, reason } = body::parse(&request.small_body().await?)?;
    let person = with_role(request.person().await?, Role::Operator)?;
    let gate = request.app.gate.acting_as(Actor::from(&person.identity).with_credential(PASSKEY));
    let scope = FreezeScope::from_parts(scope.as_deref().unwrap_or("all"), name);
    let scope = scope.ok_or_else(|| Error::Invalid("name the agent, user or tool".into()))?;
    let work = move || {
        if frozen {
            gate.freeze_scope(&scope, reason.as_deref())
        } else {
            gate.thaw_scope(&scope, reason.as_deref())
        }
    };
    request.work(person.handle, Reads::OneIntent, work).await?;
    crate::routes::json(StatusCode::OK, &json!({}))
}

fn require_own_page(request: &Incoming) -> Result<(), Problem> {
    let origin = &request.app.site.origin;
    if request.header(header::ORIGIN) == Some(origin) {
        return Ok(());
    }
    Err(Problem::new(StatusCode::FORBIDDEN, format!("this is only for the pages at {origin}")))
}

fn with_role(person: Option<PersonEntry>, role: Role) -> oncegate::Result<PersonEntry> {
    let person = person.filter(|person| person.identity.has(&[role]));
    person.ok_or_else(|| Error::Forbidden(format!("sign in as an {role} first")))
}

async fn act<T: DeserializeOwned + Send + 'static>(
    mut request: Incoming,
    work: fn(&mut Action, T) -> oncegate::Result<Value>,
) -> Answer {
    require_own_page(&request)?;
    let (app, session) = (request.app.clone(), request.session());
    let body = request.small_body().await?;
    let mut action = Action {
        gate: app.gate.acting_as(Actor::default().with_credential(PASSKEY)),
        site: app.site.clone(),
        fingerprint: app.fingerprint,
        session: session.clone(),
    };
    // The body is parsed only in its turn, since its tree can be many times its size.
    let parse_and_work =
        move || -> Result<_, Problem> { Ok((work(&mut action, body::parse(&body)?)?, action)) };
    let (output, action) = app.work(move |_| Ok(parse_and_work())).await??;
    let mut response = crate::routes::json(StatusCode::OK, &output)?;
    if action.session != session {
        let seconds = if action.session.is_empty() {
            0
        } else {
            app.gate.settings().lifetimes.session_seconds
        };
        request.set_cookie(&mut response, "", &action.session, seconds);
    }
    Ok(response)
}

fn challenge(action: &mut Action, asked: Asked) -> oncegate::Result<Value> {
    let person = match &asked {
        Asked::Enrol { invitation } => Some(action.gate.admin().invited(invitation)?),
        Asked::SignIn {} => None,
        Asked::Approve { .. } | Asked::Reject { .. } | Asked::Answer { .. } => {
            Some(action.person(Role::Approver)?)
        }
    };
    let challenge = action.gate.admin().challenge(asked.purpose());
    Ok(
        json!({"rp_id": action.site.rp_id, "gate": action.fingerprint, "person": person, "fresh": challenge}),
    )
}

fn answer(action: &mut Action, signed: Signed) -> oncegate::Result<Value> {
    let handle = action.person(Role::Approver)?.handle;
    if let Asked::Answer { answer } = &signed.asked {
        let answers = action.gate.admin().answer_all_signed(
            handle,
            answer,
            signed.arguments.as_deref(),
            &signed.assertion,
            &action.site,
        )?;
        return Ok(json!({"answers": answers}));
    }
    let decision = action.gate.admin().answer_signed(
        handle,
        signed.asked.purpose(),
        &signed.assertion,
        &action.site,
    )?;
    Ok(json!({"code": decision.code}))
}

/// What an edit would run as, for the person to read before they sign it.
fn preview(action: &mut Action, Edited { id, changes }: Edited) -> oncegate::Result<Value> {
    let (gate, identity) = (&action.gate, action.person(Role::Approver)?.identity);
    let intent = gate.intent_among(&oncegate_api::visible_to(&identity), id)?;
    let parse = |text| oncegate_json::parse_in_order(text, gate.settings().limits.arguments_depth);
    let Some(Ok(oncegate_json::Value::Object(mut members))) =
        intent.arguments.as_ref().map(|text| parse(text.as_str()))
    else {
        return Err(Error::Conflict("the arguments are no longer kept with this request".into()));
    };
    for (name, text) in &changes {
        let value = parse(text)
            .map_err(|error| Error::Invalid(format!("`{name:.64}` must be JSON: {error}")))?;
        *members
            .get_mut(name)
            .ok_or_else(|| Error::Invalid(format!("the call has no `{name:.64}`")))? = value;
    }
    let typed = JsonText::from(&oncegate_json::Value::Object(members));
    let decision = gate.preview_edit(id, &Approver::from(&identity), typed.as_str())?;
    let (Some(text), Some(version), false) =
        (&decision.arguments, decision.policy_version, decision.verdict == Verdict::Deny)
    else {
        return Err(Error::Invalid(format!("the policy refuses this edit: {}", decision.message)));
    };
    let waits = (decision.verdict == Verdict::Pending).then_some(&decision.message);
    let html = render::part(
        "edited.html",
        &json!({"arguments": arguments::rows(gate, version, &intent.tool, text), "waits": waits}),
    )?;
    Ok(
        json!({"html": html, "arguments": text.as_str(), "args_hash": decision.args_hash, "is_as_typed": arguments::read_the_same(&typed, text)}),
    )
}

impl Action {
    fn person(&self, role: Role) -> oncegate::Result<PersonEntry> {
        with_role(self.gate.admin().signed_in(&self.session)?, role)
    }
}

impl Asked {
    fn purpose(&self) -> Purpose<'_> {
        match self {
            Self::Enrol { .. } => Purpose::Enrol,
            Self::SignIn {} => Purpose::SignIn,
            Self::Answer { answer } => Purpose::Answer(answer),
            Self::Approve { id, args_hash } => Purpose::Approve(*id, *args_hash),
            Self::Reject { id, args_hash, reason } => Purpose::Reject(*id, *args_hash, reason),
        }
    }
}
