//! Grants that outlive their task, and grants for a whole site.

use oncegate::audit::Erasure;
use oncegate::{Approver, Call, Code, PolicySource, Revocation};

use crate::support::*;

const GRANTED: &str = "APPROVED_BY_GRANT";
const ASKS: &str = "HUMAN_APPROVAL_REQUIRED";
const DAY: i64 = 86_400;
const FETCH: &str = "
[tools.fetch]
action = 'send'
resource = 'web'
risk = 'medium'
grant = { same = ['url.host'], for = '30d', calls = 9, lasting = true }
fields.url = { type = 'url', ask_unless_vouched = 'url' }
";

fn fetch(url: &str) -> Call {
    call("fetch", &format!(r#"{{"url":"{url}"}}"#))
}

/// What `call` would get in a conversation of its own.
fn next_time(desk: &Desk, call: Call) -> String {
    desk.gate.check(&call.task(desk.begin(""))).code.to_string()
}

#[test]
fn a_lasting_grant_holds_in_later_tasks_of_the_same_user_and_agent_until_its_time_is_up() {
    let desk = Desk::new(FETCH);
    let first = desk.begin("");
    let id = desk.granted(&fetch("https://docs.test/a").task(first));
    desk.gate.end_task(first).unwrap();
    desk.clock.advance(29 * DAY);
    desk.gate.admin().prune().unwrap();

    let later = desk.authorize(&fetch("https://docs.test/b?c").task(desk.begin("")));
    assert_eq!((later.code, later.grant_id), (Code::Ok, Some(id)));
    assert_eq!(desk.would(&fetch("https://docs.test/")), GRANTED);
    let mut other_agent = fetch("https://docs.test/");
    other_agent.caller.agent = "other".into();
    let elsewhere = fetch("https://docs.test/").target("staging");
    for unlike in [by("bob", fetch("https://docs.test/")), other_agent, elsewhere] {
        assert_eq!(desk.gate.check(&unlike).code, Code::HumanApprovalRequired);
    }
    let grant = desk.gate.admin().grant(id).unwrap().unwrap();
    assert_eq!((grant.lasting, grant.task_id, grant.calls_left), (true, None, 8));
    assert_eq!(grant.values, ["docs.test"]);
    desk.clock.advance(DAY);
    assert_eq!(next_time(&desk, fetch("https://docs.test/b")), ASKS);
    assert_replays(&desk.gate);
    let mut backtest = desk.gate.audit().backtest(&PolicySource::new(FETCH), None).unwrap();
    while backtest.advance().unwrap().is_some() {}
    assert_eq!(backtest.prediction().changes.len(), 0);
}

#[test]
fn a_grant_for_a_host_covers_no_other_host_or_port() {
    let desk = Desk::new(FETCH);
    desk.granted(&fetch("https://docs.test/a").task(desk.begin("")));
    for (url, expected) in [
        ("https://DOCS.test:443/b#c", GRANTED),
        ("https://docs.test:8443/a", ASKS),
        ("http://docs.test/a", ASKS),
        ("https://www.docs.test/a", ASKS),
        ("https://docs.test.other.test/a", ASKS),
        ("https://other.test/docs.test?https://docs.test/", ASKS),
    ] {
        assert_eq!(next_time(&desk, fetch(url)), expected, "{url}");
    }
}

#[test]
fn each_url_of_a_list_keeps_its_host_and_without_lasting_a_grant_stays_in_its_task() {
    let list = FETCH.replace("type = 'url'", "type = 'list', items = 'url'");
    let desk = Desk::new(&list.replace(", lasting = true", ""));
    let task = desk.begin("");
    let urls = |hosts: &[&str]| {
        let urls = Vec::from_iter(hosts.iter().map(|host| format!("https://{host}")));
        call("fetch", &serde_json::json!({"url": urls}).to_string())
    };
    desk.granted(&urls(&["a.test/1", "b.test/1"]).task(task));
    let would = |hosts: &[&str]| desk.gate.check(&urls(hosts).task(task)).code.to_string();
    assert_eq!(would(&["b.test/2", "a.test/3", "a.test/4"]), GRANTED);
    assert_eq!(would(&["a.test/1", "b.test/1", "c.test/1"]), ASKS);
    assert_eq!(next_time(&desk, urls(&["a.test/1", "b.test/1"])), ASKS);
}

#[test]
fn a_lasting_grant_answers_for_no_mark() {
    let read =
        "[tools.read]\naction = 'read'\nresource = 'files'\nrisk = 'low'\nmarks = ['private']";
    let desk = Desk::new(&format!("{FETCH}ask_after = ['private']\n{read}"));
    desk.granted(&fetch("https://docs.test/a").task(desk.begin("")));
    let task = desk.begin("");
    assert_eq!(desk.authorize(&call("read", "{}").task(task)).code, Code::Ok);
    assert_contains(&desk.would(&fetch("https://docs.test/b").task(task)), "mark");
}

#[test]
fn whatever_ends_a_grant_ends_a_lasting_one() {
    let endings: [fn(&Desk); 5] = [
        |desk| desk.gate.freeze().and(desk.gate.thaw()).unwrap(),
        |desk| drop(desk.gate.revoke(&Revocation::User("alice".into())).unwrap()),
        |desk| drop(desk.gate.admin().remove_person("bob").unwrap()),
        |desk| drop(desk.gate.audit().erase(&Erasure::User("alice".into())).unwrap()),
        |desk| desk.swap(&FETCH.replace("'medium'", "'high'")),
    ];
    let desk = Desk::new(FETCH);
    for (number, end) in endings.iter().enumerate() {
        let site = format!("https://site{number}.test/");
        let task = desk.begin("");
        desk.granted(&fetch(&site).task(task));
        desk.gate.end_task(task).unwrap();
        assert_eq!(next_time(&desk, fetch(&site)), GRANTED);
        end(&desk);
        assert_eq!(next_time(&desk, fetch(&site)), ASKS, "ending {number}");
    }
    assert_replays(&desk.gate);
}

#[test]
fn an_approval_that_is_taken_back_counts_for_no_quorum_and_no_grant() {
    let desk = Desk::new(&format!("{FETCH}approval = {{ count = 2 }}"));
    let id = desk.pending(&fetch("https://docs.test/a"));
    let [bob, carol, dan] = ["bob", "carol", "dan"].map(Approver::new);
    desk.gate.approve_with(id, &bob, &granting(Some(60), None)).unwrap();
    assert!(desk.gate.retract(id, &carol).is_err());
    desk.gate.retract(id, &bob).unwrap();
    let answers = [&carol, &dan].map(|own| desk.gate.approve_with(id, own, &granting(None, None)));
    assert_eq!(answers.map(|answer| answer.unwrap().grant_id), [None, Some(id)]);
    assert!(desk.gate.retract(id, &dan).is_err());
    desk.clock.advance(DAY);
    assert_eq!(desk.authorize(&fetch("https://docs.test/b")).grant_id, Some(id));
    assert_replays(&desk.gate);
}

#[test]
fn sqlite_a_grant_survives_a_change_to_another_tool_and_a_push_names_those_that_it_would_end() {
    let shell = Shell::with_gate(FETCH);
    let call = r#"fetch {"url":"https://docs.test/a"} --user alice --agent bot --permission *:*"#;
    let id = shell.run(&format!("propose {call} --json")).text("intent_id");
    shell.run(&format!("show {id}")).says("within 30 days, in any task");
    shell.run(&format!("approve {id} --as bob --grant")).expect(0);
    shell.run("grant list").says("url.host: docs.test");

    shell.write("wider.toml", format!("# Payments too.\n{PAY}\n{FETCH}"));
    let pushed = shell.run("policy push wider.toml --activate --json").expect(0).json();
    assert_eq!(pushed["ends_grants"], serde_json::Value::Null);
    shell.write("changed.toml", FETCH.replace("calls = 9", "calls = 8"));
    shell.run("policy push changed.toml").says("activating it would end 1 grant").says(&id);
    let other_page = format!("check {}", call.replace("/a\"", "/b\""));
    shell.run(&other_page).says(GRANTED);
    shell.run("policy push changed.toml --activate").says("this has ended 1 grant");
    shell.run(&other_page).says(ASKS);
}
