//! The pages on which people approve, and operators and auditors look. They are rendered here; the
//! scripts only talk to passkeys, take keys and keep a page fresh.

mod actions;
mod answers;
mod arguments;
mod audit;
mod chain;
mod connect;
mod diff;
mod gate;
mod inbox;
mod render;
mod request;
mod sign_in;
mod story;
mod table;
mod words;

use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use oncegate::view::PersonEntry;
use oncegate::{Gate, Role};
use oncegate_api::Problem;
use serde_json::{Value, json};

use crate::admission::Reads;
use crate::routes::{Answer, Incoming, Routes};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [[&str; 3]; 8] = [
    ["/assets/inbox.js", SCRIPT, include_str!("../../assets/inbox.js")],
    ["/assets/kept.js", SCRIPT, include_str!("../../assets/kept.js")],
    ["/assets/live.js", SCRIPT, include_str!("../../assets/live.js")],
    ["/assets/page.js", SCRIPT, include_str!("../../assets/page.js")],
    ["/assets/passkeys.js", SCRIPT, include_str!("../../assets/passkeys.js")],
    ["/assets/request.js", SCRIPT, include_str!("../../assets/request.js")],
    ["/assets/page.css", "text/css; charset=utf-8", include_str!("../../assets/page.css")],
    ["/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")],
];
const ANYONE: &[Role] = &[Role::Approver, Role::Operator, Role::Auditor];
const OVERSEERS: &[Role] = &[Role::Operator, Role::Auditor];

/// What a page is made from.
struct Visit {
    gate: Gate,
    person: PersonEntry,
    id: String,
    query: String,
    /// Only the part of it that the script keeps fresh.
    is_live: bool,
}

/// A template's name, and what it shows.
type Page = oncegate::Result<(&'static str, Value)>;

type View = fn(&Visit) -> Page;

pub(crate) fn mount(routes: &mut Routes<'_>) {
    // The Freeze button needs its page and that page's script.
    routes.add_brake(Method::GET, "/gate", |request| show(request, OVERSEERS, gate::gate));
    for [path, media_type, text] in ASSETS {
        routes.add_brake(Method::GET, path, move |_| {
            std::future::ready(Ok(([(header::CONTENT_TYPE, media_type)], text).into_response()))
        });
    }
    let pages: [(_, _, View); 5] = [
        ("/", ANYONE, inbox::inbox),
        ("/requests/{id}", ANYONE, request::request),
        ("/answers", ANYONE, answers::answers),
        ("/audit", OVERSEERS, audit::audit),
        ("/gate/{id}", OVERSEERS, gate::part),
    ];
    for (path, roles, view) in pages {
        routes.add(Method::GET, path, move |request| show(request, roles, view));
    }
    routes.add(Method::GET, "/enrol", async |request| {
        own_name(&request)
            .map_or_else(|| render::page(StatusCode::OK, "enrol.html", &json!({})), Ok)
    });
    actions::mount(routes);
    connect::mount(routes);
    sign_in::mount(routes);
}

pub(crate) fn not_found() -> Answer {
    render::problem(Problem::new(StatusCode::NOT_FOUND, "there is no page at this address"))
}

impl Visit {
    /// The query's values that are not empty.
    fn form(&self) -> std::collections::BTreeMap<String, String> {
        let pairs = url::form_urlencoded::parse(self.query.as_bytes())
            .map(|(name, value)| (name.into(), value.trim().to_owned()));
        pairs.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The query's value `name`, if it has one. `kind` says what that must be.
    fn parsed<T: std::str::FromStr>(&self, name: &str, kind: &str) -> oncegate::Result<Option<T>> {
        let parsed = self.form().get(name).map(|text| text.parse()).transpose();
        parsed.map_err(|_| {
            oncegate::Error::Invalid(format!("`{name}` in the address must be {kind}"))
        })
    }

    /// The same query, with `name` set to `value`.
    fn query_with(&self, name: &str, value: impl ToString) -> String {
        let mut form = self.form();
        form.insert(name.into(), value.to_string());
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish()
    }
}

async fn show(request: Incoming, roles: &'static [Role], view: View) -> Answer {
    if let Some(redirect) = own_name(&request) {
        return Ok(redirect);
    }
    let Some(person) = request.person().await? else {
        return sign_in::page(&request);
    };
    let (gate, id) = (request.app.gate.clone(), request.id.clone());
    let (query, is_live) = (
        request.head.uri.query().unwrap_or_default().to_owned(),
        request.header("oncegate-live").is_some(),
    );
    let page = request.work(person.handle, Reads::Page, move || {
        let identity = &person.identity;
        let frame = json!({"name": identity.name, "oversees": identity.has(OVERSEERS), "frozen": gate.admin().brief_status()?.frozen, "live": is_live});
        let shown = match identity.has(roles) {
            true => view(&Visit { gate, person, id, query, is_live }),
            false => Err(oncegate::Error::Forbidden("this page is for operators and auditors".into())),
        };
        Ok(match shown.map_err(Problem::from) {
            Ok((template, page)) => render::page(StatusCode::OK, template, &json!({"frame": frame, "page": page})),
            Err(problem) => render::page(problem.status(), "problem.html", &json!({"frame": frame, "page": problem})),
        })
    });
    page.await?
}

/// Passkeys never work at an IP address, so a page that is asked for at one moves to its name.
fn own_name(request: &Incoming) -> Option<Response> {
    let (app, uri) = (&request.app, &request.head.uri);
    let is_at_address =
        request.header(header::HOST).is_some_and(|host| app.url.ends_with(&format!("//{host}")));
    // On another port is a proxy, which may well send this address as the host.
    let is_own_port = app.site.origin.rsplit(':').next() == app.url.rsplit(':').next();
    let moves = is_at_address && is_own_port && app.site.rp_id == "localhost";
    moves.then(|| Redirect::temporary(&format!("{}{uri}", app.site.origin)).into_response())
}

impl Incoming {
    /// Who is signed in, if anyone.
    async fn person(&self) -> Result<Option<PersonEntry>, Problem> {
        let (gate, session) = (self.app.gate.clone(), self.session());
        let person = self.look_up(move || gate.admin().signed_in(&session)).await?;
        Ok(person.inspect(|person| self.prove(person.handle)))
    }

    /// Cookies ignore ports, so each gate on one host has a name of its own.
    fn cookie_name(&self) -> String {
        let prefix = if self.app.site.origin.starts_with("https:") { "__Host-" } else { "" };
        format!("{prefix}oncegate-{:.12}", self.app.fingerprint)
    }

    /// Empty if there is none.
    fn session(&self) -> String {
        self.cookie("")
    }

    /// Sets the cookie whose name ends with `suffix`. It is `Lax`, so that a link from a chat tool
    /// opens signed in.
    fn set_cookie(&self, response: &mut Response, suffix: &str, value: &str, seconds: u32) {
        let name = self.cookie_name();
        let secure = if self.app.site.origin.starts_with("https:") { "; Secure" } else { "" };
        let cookie = format!(
            "{name}{suffix}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
        );
        if let Ok(cookie) = cookie.try_into() {
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
    }

    fn cookie(&self, suffix: &str) -> String {
        let name = self.cookie_name() + suffix;
        let headers = self.head.headers.get_all(header::COOKIE);
        let mut cookies = headers
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        cookies
            .find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
            .unwrap_or_default()
            .into()
    }
}
