//! A secret field is bound by the hash, reaches the executor, and is nowhere else.

use oncegate::{Code, Digest, Gate, PolicySource};

use crate::support::*;

const PASSWORD: &str = "hunter2-correct-horse";

fn policy() -> String {
    let fields = "user = 'token', password = { type = 'token', secret = true, none_of = ['hunter2*!'] }, \
        cards = { type = 'list', optional = true, items = { type = 'object', secret = true, fields = {} } }";
    let rest = "summary = 'Set {password} for {user}'\nbudgets = ['b']\n\
        [budgets.b]\nlimit = 9\nper = { field = 'password' }\nwindow = 'day'";
    tool(fields, rest).replace("'low'", "'high'")
}

fn login(password: &str) -> oncegate::Call {
    call("t", &format!(r#"{{"password":"{password}","user":"visible-name"}}"#))
}

#[test]
fn only_the_executor_gets_a_secret_back() {
    let desk = Desk::new(&policy());
    let id = desk.approved(&login(PASSWORD));
    let collected = desk.gate.collect(id).unwrap();
    let token = collected.token.clone().unwrap();
    let mismatch = desk.redeem(&token, &login(&format!("{PASSWORD}x")));
    assert_eq!(
        (&mismatch.code, &mismatch.fields[..]),
        (&Code::IntentMismatch, &["password".to_owned()][..])
    );
    assert_eq!(desk.gate.intent(id).unwrap().summary, "Set [secret] for visible-name");

    let spent = desk.redeem(&token, &login(PASSWORD));
    assert_eq!(spent.arguments_text.as_ref(), Some(&login(PASSWORD).arguments));
    assert_ne!(
        spent.args_hash,
        Some(Digest::of(login(PASSWORD).arguments)),
        "a plain hash can be guessed"
    );
    assert_eq!(desk.audit().pop().unwrap().replayable, Some(false));

    let shown = (
        collected,
        mismatch,
        desk.gate.check(&login(PASSWORD)),
        desk.gate.admin().balances(None, 9).unwrap(),
        format!("{spent:?}"),
    );
    assert!(!serde_json::to_string(&shown).unwrap().contains(PASSWORD));
    assert!(is_on_disk(desk.dir.path(), "visible-name") && !is_on_disk(desk.dir.path(), PASSWORD));
}

#[test]
fn a_secret_in_a_call_that_goes_wrong_is_nowhere() {
    let desk = Desk::new(&policy());
    let token = desk.token(&login("another"));
    for (name, arguments) in [
        ("tt", r#"{"password":"_","user":"a"}"#),
        ("t", r#"{"pasword":"_","user":"a"}"#),
        ("t", r#"{"password":["_"],"user":"a"}"#),
        ("t", r#"{"password":"_!","user":"a"}"#),
        ("t", r#"{"password":"x","user":{"_":1}}"#),
        ("t", r#"{"password":"x","user":"a","cards":[{"_":1}]}"#),
        ("t", r#"{"password":"_","#),
        ("t", r#""_""#),
    ] {
        let call = call(name, &arguments.replace('_', PASSWORD));
        for decision in
            [desk.gate.propose(&call), desk.redeem(&token, &call), desk.redeem("junk", &call)]
        {
            assert_eq!(decision.verdict, oncegate::Verdict::Deny);
            assert!(!serde_json::to_string(&decision).unwrap().contains(PASSWORD), "{decision}");
        }
    }
    assert!(is_on_disk(desk.dir.path(), "pasword") && !is_on_disk(desk.dir.path(), PASSWORD));
}

#[test]
fn raw_arguments_are_kept_only_when_asked_for_and_never_for_a_tool_with_secrets() {
    let mut settings = settings();
    settings.audit.raw_arguments = true;
    let desk = Desk::with(Gate::builder().settings(settings), &PolicySource::new(&policy()));
    let raw = |name| {
        assert!(!desk.gate.propose(&call(name, r#"{"oops":1}"#)).is_allow());
        desk.audit().pop().unwrap().personal.raw_arguments
    };
    assert_eq!([raw("unknown"), raw("t")], [Some(r#"{"oops":1}"#.into()), None]);
}

#[test]
fn a_call_that_is_refused_for_its_place_leaves_only_that_field_and_a_hash() {
    let file = "{ path = { type = 'path', base = '/p', none_of = ['.env'] }, text = 'text' }";
    let desk = Desk::new(&tool(
        &format!("files = {{ type = 'list', items = {{ type = 'object', fields = {file} }} }}"),
        "",
    ));
    let write = call("t", &format!(r#"{{"files":[{{"path":".env","text":"{PASSWORD}"}}]}}"#));
    let mut unpermitted = write.clone();
    unpermitted.caller.permissions.clear();
    for (call, kept) in [(write, r#"{"files[0].path":"/p/.env"}"#), (unpermitted, "{}")] {
        let decision = desk.authorize(&call);
        let personal = desk.audit().pop().unwrap().personal;
        assert_eq!(personal.arguments.unwrap().as_str(), kept);
        assert_eq!(personal.args_hash.unwrap(), decision.args_hash.unwrap());
    }
    assert!(!is_on_disk(desk.dir.path(), PASSWORD));
    assert_replays(&desk.gate);
}
