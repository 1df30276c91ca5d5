//! The way in to the pages: with a passkey alone, or through the company's identity provider.

use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use oncegate_api::Problem;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{own_name, render};
use crate::identity::{CALLBACK_PATH, SignIn};
use crate::routes::{Answer, Incoming, Routes};

/// The end of the name of the cookie that holds a [`Begun`].
const BEGUN: &str = "-sign-in";
const BEGUN_SECONDS: u32 = 600;
const NEXT_BYTES_MAX: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Wish {
    /// The page to show afterwards.
    next: String,
    /// To enrol another passkey.
    passkey: bool,
}

/// What a browser keeps while it is at the provider.
#[derive(Serialize, Deserialize)]
struct Begun {
    secret: String,
    wish: Wish,
}

pub(super) fn mount(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/sign-in", async |request: Incoming| match own_name(&request) {
        Some(redirect) => Ok(redirect),
        None => begin(&request).await.or_else(render::problem),
    });
    routes.add(Method::GET, CALLBACK_PATH, async |request: Incoming| {
        finish(&request).await.or_else(render::problem)
    });
}

/// What is shown instead of a page to someone who is not signed in.
pub(super) fn page(request: &Incoming) -> Answer {
    let next = request.head.uri.path_and_query().map_or("/", |own| own.as_str());
    let next = String::from_iter(url::form_urlencoded::byte_serialize(next.as_bytes()));
    let context = json!({"has_provider": request.app.identities.sign_in.is_some(), "next": next});
    render::page(StatusCode::UNAUTHORIZED, "sign-in.html", &context)
}

async fn begin(request: &Incoming) -> Answer {
    let mut wish: Wish = request.query()?;
    if wish.next.len() > NEXT_BYTES_MAX {
        wish.next.clear();
    }
    let secret = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
    let page = provider(request)?.begin(&secret).await?;
    let begun = BASE64_URL_SAFE_NO_PAD.encode(json!(Begun { secret, wish }).to_string());
    let mut response = Redirect::to(page.as_str()).into_response();
    request.set_cookie(&mut response, BEGUN, &begun, BEGUN_SECONDS);
    Ok(response)
}

async fn finish(request: &Incoming) -> Answer {
    let app = &request.app;
    let provider = provider(request)?;
    let begun = BASE64_URL_SAFE_NO_PAD.decode(request.cookie(BEGUN)).ok();
    let Some(Begun { secret, wish }) = begun.and_then(|json| serde_json::from_slice(&json).ok())
    else {
        let detail = "the sign-in failed: its state is unknown to this browser, or is too old";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    };
    let (member, refresh_token) =
        provider.finish(&secret, request.query()?, app.gate.now()).await?;
    let signed_in = app.work(move |gate| {
        SignIn::acting(gate).admin().sign_in_member(&member, refresh_token.as_deref(), wish.passkey)
    });
    let signed_in = signed_in.await?;

    // After the gate's own origin, no path can lead to another site.
    let is_path =
        wish.next.starts_with('/') && wish.next.bytes().all(|byte| byte.is_ascii_graphic());
    let path = match signed_in.invitation {
        Some(code) => format!("/enrol#{code}"),
        None if is_path => wish.next,
        None => "/".into(),
    };
    let location = [(header::LOCATION, format!("{}{path}", app.site.origin))];
    let mut response = (StatusCode::SEE_OTHER, location).into_response();
    let seconds = app.gate.settings().lifetimes.session_seconds;
    request.set_cookie(&mut response, "", &signed_in.session, seconds);
    request.set_cookie(&mut response, BEGUN, "", 0);
    Ok(response)
}

fn provider(request: &Incoming) -> Result<&SignIn, Problem> {
    request.app.identities.sign_in.as_ref().ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "this gate has no `identity.client_id` to sign in with")
    })
}
