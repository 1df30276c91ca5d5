//! A session as a task, which is what a coding agent's hook keeps in the ledger.

use oncegate::{Caller, NewTask};

use crate::support::*;

#[test]
fn a_session_is_found_by_its_name_never_expires_and_keeps_its_marks() {
    let desk = Desk::new(&MAIL.replace("[tools.send]", "[tools.send]\nask_after = ['secret']"));
    let in_session = |tool, arguments, name| {
        let mut call = call(tool, arguments);
        call.task = Some(format!("session:{name}"));
        call
    };
    let send = |name| in_session("send", r#"{"to":"kim@example.com"}"#, name);
    let begin = |caller: &Caller, prompt| {
        desk.gate.begin_task(&NewTask::new(caller).session("one").prompt(prompt)).unwrap()
    };
    let caller = send("one").caller;
    let first = begin(&caller, "");
    assert_eq!((first.key.as_str(), first.task.expires_at), ("", None));
    assert_ne!(
        begin(&Caller::new("eve", &caller.agent), "kim@example.com").task.task_id,
        first.task.task_id
    );
    assert_eq!(desk.authorize(&send("one")).asks.len(), 1);
    assert_eq!(begin(&caller, "write to kim@example.com").task.task_id, first.task.task_id);
    assert!(desk.authorize(&send("one")).is_allow() && !desk.authorize(&send("two")).is_allow());

    assert!(desk.authorize(&in_session("inbox", "", "one")).is_allow());
    desk.clock.advance(90 * 86_400);
    assert_eq!(desk.would(&send("one")), "unvouched to, mark secret");
    desk.gate.end_task(first.task.task_id).unwrap();
    assert_ne!(begin(&caller, "kim@example.com").task.task_id, first.task.task_id);
    assert!(desk.authorize(&send("one")).is_allow());
    assert_replays(&desk.gate);
}

#[test]
fn idle_sessions_give_up_their_lapsed_facts_and_live_on() {
    let desk = Desk::new(MAIL);
    let begin = |name: usize| {
        let session = NewTask::new(&alice()).session(name.to_string()).prompt("kim@example.com");
        desk.gate.begin_task(&session).unwrap().task.task_id
    };
    let idle = Vec::from_iter((0..40).map(begin));
    desk.clock.advance(90 * 86_400);
    let fresh = begin(40);
    // The sweep may start anywhere, and rests for a minute after a page with nothing to drop.
    for _ in 0..6 {
        desk.clock.advance(60);
        assert!(desk.authorize(&call("inbox", "")).is_allow());
    }
    for id in idle {
        let task = desk.gate.admin().task(id).unwrap();
        assert_eq!((task.facts, task.state.as_str()), (0, "live"));
    }
    assert_ne!(desk.gate.admin().task(fresh).unwrap().facts, 0);
}
