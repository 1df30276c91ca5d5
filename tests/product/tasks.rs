//! A task's life, its marks, and what it leaves in the ledger and the log.

use oncegate::audit::{self, Erasure, Trust};
use oncegate::{
    Actor, Approver, Call, Caller, Code, Digest, Event, Gate, Identity, NewTask, Outcome,
    PolicySource, Risk, Role, STANDING_TASK, TaskId,
};

use crate::races::race;
use crate::support::*;

const KIM: &str = r#"[{"email":"kim@example.com"}]"#;

fn send(to: &str) -> Call {
    call("send", &format!(r#"{{"to":"{to}"}}"#))
}

fn in_task(task: impl ToString, tool: &str) -> Call {
    call(tool, "{}").task(task)
}

#[test]
fn a_call_is_refused_in_a_task_that_is_unknown_over_or_anothers() {
    let desk = Desk::new(MAIL);
    let (task, ended) = (desk.begin(""), desk.begin(""));
    desk.gate.end_task(ended).unwrap();
    let mut other_agent = in_task(task, "inbox");
    other_agent.caller.agent = "other".into();
    let unknown = ["", "nonsense", &"0".repeat(36)].map(|id| in_task(id, "inbox"));
    for call in unknown.into_iter().chain([
        in_task(ended, "inbox"),
        by("bob", in_task(task, "inbox")),
        other_agent,
    ]) {
        assert_eq!(desk.authorize(&call).code, Code::InvalidTask);
    }
    assert!(desk.gate.say(ended, "more").is_err());
    assert_eq!(
        desk.authorize(&Call::new(&Caller::default(), "inbox", "").task(task)).code,
        Code::Ok
    );
    assert_replays(&desk.gate);
}

#[test]
fn a_call_neither_widens_its_tasks_permissions_nor_overrides_its_attributes() {
    let desk = Desk::new(MAIL);
    let reader = Caller::new("alice", "bot").permissions(["read:*"]).attribute("tier", "basic");
    let task = desk.gate.begin_task(&NewTask::new(&reader)).unwrap().task.task_id;
    assert_eq!(desk.authorize(&in_task(task, "post")).code, Code::PermissionDenied);
    let stating = |caller: Caller| desk.authorize(&Call::new(&caller, "inbox", "").task(task)).code;
    assert_eq!(stating(alice().attribute("tier", "gold")), Code::PermissionDenied);
    assert_eq!(
        stating(Caller::new("alice", "bot").permissions(["*:contacts"])),
        Code::PermissionDenied
    );
    assert_eq!(stating(alice().attribute("team", "a")), Code::Ok);
    let seen = desk.audit().pop().unwrap().personal;
    assert_eq!((seen.permissions, seen.attributes.len()), (vec!["read:*".to_owned()], 2));

    let mut limited = Identity::new("app", [Role::Executor]);
    limited.permissions = vec!["read:contacts".into()];
    let limited = desk.gate.acting_as((&limited).into());
    let unstated = Call::new(&Caller::default(), "inbox", "").task(task);
    assert_eq!(limited.authorize(&unstated).decision().code, Code::PermissionDenied);
    assert!(limited.begin_task(&NewTask::new(&reader)).is_err() && limited.say(task, "x").is_err());
    assert_replays(&desk.gate);
}

#[test]
fn an_approval_in_one_task_is_none_in_another_and_dies_with_its_task() {
    let desk = Desk::new(MAIL);
    let (task, other) = (desk.begin("to kim@example.com"), desk.begin(""));
    let stranger = send("lee@example.com");
    let approved = desk.approved(&stranger.clone().task(task));
    for elsewhere in [stranger.clone(), stranger.clone().task(other)] {
        assert_eq!(asks(&desk.authorize(&elsewhere)), "unvouched to");
    }
    let token = desk.gate.propose(&send("kim@example.com").task(task)).token.unwrap();
    desk.gate.end_task(task).unwrap();
    assert_eq!(desk.redeem(&token, &send("kim@example.com")).code, Code::Revoked);
    assert_eq!(desk.gate.collect(approved).unwrap().code, Code::Revoked);
    assert_replays(&desk.gate);
}

#[test]
fn a_task_lives_eight_hours_past_its_last_use_and_no_clock_brings_it_back() {
    let desk = Desk::new(MAIL);
    let task = desk.begin("kim@example.com");
    for _ in 0..2 {
        desk.clock.advance(8 * 3600 - 1);
        assert_eq!(desk.authorize(&send("kim@example.com").task(task)).code, Code::Ok);
    }
    let waiting = desk.pending(&send("lee@example.com").task(task));
    desk.clock.advance(8 * 3600);
    desk.authorize(&call("contacts", ""));
    desk.clock.advance(-3600);
    assert_eq!(desk.authorize(&send("kim@example.com").task(task)).code, Code::InvalidTask);
    assert_eq!(desk.gate.collect(waiting).unwrap().code, Code::Expired);
    let shown = desk.gate.admin().task(task).unwrap();
    assert_eq!((shown.state.as_str(), shown.facts), ("expired", 0));

    desk.clock.advance(8 * 24 * 3600);
    (0..2).for_each(|_| _ = desk.begin(""));
    assert!(desk.gate.admin().task(task).is_err());
}

#[test]
fn a_tasks_key_dies_with_the_task_and_with_its_makers_key() {
    let desk = Desk::new(MAIL);
    let maker = desk.gate.admin().add_key(&Identity::new("app", [Role::Issuer]), None).unwrap().key;
    let app = desk.gate.acting_as(Actor::executor("app").with_api_key(Some(Digest::of(&maker))));
    let [ended, orphaned] = [(); 2].map(|()| app.begin_task(&NewTask::new(&alice())).unwrap());
    let holder = desk.gate.admin().authenticate(&ended.key).unwrap().unwrap();
    assert_eq!((holder.agent().unwrap(), holder.task), (alice(), Some(ended.task.task_id)));
    let swapped =
        ended.key.replace(&ended.task.task_id.to_string(), &orphaned.task.task_id.to_string());
    assert!(desk.gate.admin().authenticate(&swapped).unwrap().is_none());

    desk.gate.end_task(ended.task.task_id).unwrap();
    assert!(desk.gate.admin().authenticate(&ended.key).unwrap().is_none());
    assert!(desk.gate.admin().authenticate(&orphaned.key).unwrap().is_some());
    desk.gate.admin().revoke_keys("app").unwrap();
    assert!(desk.gate.admin().authenticate(&orphaned.key).unwrap().is_none());
}

#[test]
fn a_mark_is_set_by_the_spend_stays_after_a_failure_and_keeps_to_its_task() {
    let desk = Desk::new(MAIL);
    let (task, other) = (desk.begin(""), desk.begin(""));
    let token = desk.gate.propose(&in_task(task, "inbox")).token.unwrap();
    assert_eq!(desk.authorize(&in_task(task, "post")).code, Code::Ok);
    let read = desk.redeem(&token, &call("inbox", "{}"));
    desk.gate.settle(read.intent_id.unwrap(), Outcome::Failed).unwrap();
    let asked = desk.authorize(&in_task(task, "post"));
    assert_eq!((asks(&asked), asked.risk), ("mark secret".into(), Some(Risk::High)));
    assert_eq!(desk.authorize(&in_task(other, "post")).code, Code::Ok);
    assert_eq!(asks(&desk.authorize(&call("post", ""))), "mark secret");
    assert_replays(&desk.gate);
}

#[test]
fn a_call_in_no_task_marks_each_live_task_of_its_user_and_agent() {
    let desk = Desk::new(MAIL);
    let earlier = desk.begin("");
    let bobs =
        desk.gate.begin_task(&NewTask::new(&Caller::new("bob", "bot"))).unwrap().task.task_id;
    assert_eq!(desk.authorize(&call("inbox", "")).code, Code::Ok);
    assert_eq!(asks(&desk.authorize(&in_task(earlier, "post"))), "mark secret");
    assert_eq!(desk.authorize(&by("bob", in_task(bobs, "post"))).code, Code::Ok);
    assert_eq!(desk.authorize(&in_task(desk.begin(""), "post")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn a_mark_that_nobody_was_shown_voids_a_token_and_an_approval_and_renews_a_request() {
    let desk = Desk::new(&MAIL.replace(
        "fields.n = { type = 'integer',",
        "fields.n = { ask_above = 0, if_absent = 'pass', type = 'integer',",
    ));
    let task = desk.begin("");
    let post = |n: u8| call("post", &format!(r#"{{"n":{n}}}"#)).task(task);
    let token = desk.gate.propose(&post(0)).token.unwrap();
    let (_, waiting, late) =
        (desk.approved(&post(1)), desk.pending(&post(2)), desk.pending(&post(3)));
    desk.authorize(&in_task(task, "inbox"));
    desk.gate.approve(late, &Approver::new("bob")).unwrap();

    assert_eq!(desk.redeem(&token, &post(0)).code, Code::PolicyChanged);
    for n in [1, 3] {
        assert_eq!(desk.authorize(&post(n)).code, Code::PolicyChanged);
    }
    let renewed = desk.authorize(&post(2));
    assert_eq!(asks(&renewed), "value n, mark secret");
    assert!(desk.gate.approve(waiting, &Approver::new("bob")).is_err());
    desk.gate.approve(renewed.intent_id.unwrap(), &Approver::new("bob")).unwrap();
    assert_eq!(desk.authorize(&post(2)).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn of_64_callers_no_send_is_spent_after_the_read_that_marks() {
    let desk = Desk::new(MAIL);
    let replica = desk.reopen(settings());
    let tasks = [(); 4].map(|()| desk.begin(""));
    for task in tasks {
        race(|index| {
            let gate = if index % 2 == 0 { &desk.gate } else { &replica };
            let post = call("post", &format!(r#"{{"n":{index}}}"#)).task(task);
            match (index, index % 3) {
                (31, _) => drop(gate.authorize(&in_task(task, "inbox"))),
                (_, 0) => gate
                    .propose(&post)
                    .token
                    .into_iter()
                    .for_each(|token| _ = gate.redeem(&redemption(&token, &post))),
                _ => drop(gate.authorize(&post)),
            }
        });
    }
    let spent = Vec::from_iter(
        desk.audit().into_iter().filter(|record| record.reason_code == Some(Code::Ok)),
    );
    for task in tasks {
        let last = spent.iter().rfind(|record| record.task_id == Some(task)).unwrap();
        assert_eq!(last.tool.as_deref(), Some("inbox"));
    }
    assert_replays(&desk.gate);
}

#[test]
fn a_swap_of_marks_or_vouching_sets_every_mark_and_drops_what_results_said() {
    let desk = Desk::new(MAIL);
    let task = desk.begin("lee@example.com");
    desk.returns(&in_task(task, "contacts"), KIM);
    let answers = || {
        [send("kim@example.com"), send("lee@example.com"), call("post", "")]
            .map(|call| asks(&desk.authorize(&call.task(task))))
    };
    desk.swap(&format!("# A comment\n{}", MAIL.replace("'web'", "'site'")));
    assert_eq!(answers(), ["OK"; 3]);
    desk.swap(&MAIL.replace("'/*/email'", "'/*/mail'"));
    desk.gate.admin().change_layer("main", oncegate::LayerChange::Rollback).unwrap();
    assert_eq!(answers(), ["unvouched to", "OK", "mark secret"]);
    desk.returns(&in_task(task, "contacts"), KIM);
    assert_eq!(answers()[0], "OK");
    assert_eq!(desk.authorize(&in_task(desk.begin(""), "post")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn a_standing_task_keeps_its_marks_until_it_is_ended_and_its_facts_for_eight_hours() {
    let desk = Desk::new(MAIL);
    race(|_| assert_eq!(desk.authorize(&in_task(STANDING_TASK, "inbox")).code, Code::Ok));
    let [standing] = &desk.gate.admin().tasks(None).unwrap()[..] else {
        panic!("one task for all")
    };
    desk.returns(&in_task(STANDING_TASK, "contacts"), KIM);
    let to_kim = send("kim@example.com").task(STANDING_TASK);
    assert_eq!(desk.authorize(&to_kim).code, Code::Ok);
    desk.clock.advance(30 * 24 * 3600);
    assert_eq!(asks(&desk.authorize(&to_kim)), "unvouched to");
    let asked = desk.authorize(&in_task(STANDING_TASK, "post"));
    assert_contains(&asked.message, &format!("oncegate task end {}", standing.task_id));
    desk.gate.end_task(standing.task_id).unwrap();
    assert_eq!(desk.authorize(&in_task(STANDING_TASK, "post")).code, Code::Ok);
    assert_replays(&desk.gate);
}

#[test]
fn an_approval_with_no_task_answers_through_a_proxy_and_its_marks_go_there() {
    let desk = Desk::new(&MAIL.replace("risk = 'low'\nmarks", "risk = 'high'\nmarks"));
    desk.token(&call("inbox", ""));
    assert_eq!(asks(&desk.authorize(&in_task(STANDING_TASK, "inbox"))), "risk");
    assert_eq!(desk.authorize(&in_task(STANDING_TASK, "inbox").target("a")).code, Code::Ok);
    assert_eq!(asks(&desk.authorize(&in_task(STANDING_TASK, "post"))), "mark secret");
    assert_replays(&desk.gate);
}

#[test]
fn an_attempt_that_has_won_is_told_so_after_its_task() {
    let desk = Desk::new(MAIL);
    let task = desk.begin("");
    let attempt = in_task(task, "post").attempt("1");
    assert_eq!(desk.authorize(&attempt).code, Code::Ok);
    desk.gate.end_task(task).unwrap();
    assert!(desk.authorize(&attempt).same_attempt);
    assert_replays(&desk.gate);
}

#[test]
fn neither_a_prompt_nor_a_result_is_on_disk_and_a_title_is_erased() {
    let desk = Desk::new(MAIL);
    let new =
        NewTask::new(&alice()).prompt("my password is tangerine-sky").title("Quarterly-walrus");
    let begun = desk.gate.begin_task(&new).unwrap();
    let task = begun.task.task_id;
    desk.gate.say(task, "and also marmalade-fog").unwrap();
    let settled = desk.returns(
        &in_task(task, "contacts"),
        r#"[{"email":"pelican@example.com","note":"lantern-oak"}]"#,
    );
    assert_eq!(settled.vouched, Some(1));
    let waiting = desk.pending(&send("lee@example.com").task(task));
    assert_eq!(desk.gate.intent(waiting).unwrap().task_title.as_deref(), Some("Quarterly-walrus"));
    for text in ["tangerine", "marmalade", "pelican", "lantern-oak", &begun.key] {
        assert!(!is_on_disk(desk.dir.path(), text), "{text}");
    }
    assert!(is_on_disk(desk.dir.path(), "Quarterly-walrus"));
    desk.gate.audit().erase(&Erasure::User("ALICE".into())).unwrap();
    assert!(!outlives_erasure(desk.dir.path(), "Quarterly-walrus"));
    assert_eq!(desk.gate.admin().task(task).unwrap().user, "");
    assert!(desk.gate.admin().authenticate(&begun.key).unwrap().is_none());
    assert_replays(&desk.gate);
}

#[test]
fn erasing_by_age_takes_a_title_and_leaves_the_marks() {
    let desk = Desk::new(MAIL);
    let task = desk.gate.begin_task(&NewTask::new(&alice()).title("Rent")).unwrap().task.task_id;
    desk.authorize(&call("inbox", ""));
    desk.clock.advance(10);
    desk.gate.audit().erase(&Erasure::Before(desk.gate.now())).unwrap();
    assert_eq!(desk.gate.admin().task(task).unwrap().title, None);
    assert_eq!(asks(&desk.authorize(&in_task(task, "post"))), "mark secret");
    assert_replays(&desk.gate);
}

#[test]
fn a_receipt_holds_the_record_that_vouched() {
    let desk = Desk::new(MAIL);
    let task = desk.begin("");
    desk.returns(&in_task(task, "contacts"), KIM);
    let id = desk.authorize(&send("kim@example.com").task(task)).intent_id.unwrap();
    let trust = Trust::new(&desk.gate.audit().checkpoint().unwrap().public_key).unwrap();
    let [voucher, spend] = &audit::receipt(&desk.gate, id).unwrap().verify(&trust).unwrap()[..]
    else {
        panic!("two records")
    };
    assert_eq!(
        (voucher.event, spend.personal.needs[0].vouched_by),
        (Event::Settle, Some(voucher.seq))
    );
}

#[test]
fn a_backtest_works_marks_out_and_says_what_it_cannot_know() {
    let desk =
        Desk::new(&MAIL.replace("ask_after = ['secret']", "").replace(", links = 'url'", ""));
    let task = desk.begin("lee@example.com");
    desk.returns(&in_task(task, "contacts"), KIM);
    let with_link = call("send", r#"{"to":"lee@example.com","body":"a.example"}"#);
    for call in [
        call("post", ""),
        call("inbox", ""),
        call("post", ""),
        send("kim@example.com"),
        send("lee@example.com"),
        with_link,
    ] {
        assert_eq!(desk.authorize(&call.task(task)).code, Code::Ok);
    }
    let predict = |candidate: &str| {
        let mut backtest = desk.gate.audit().backtest(&PolicySource::new(candidate), None).unwrap();
        while backtest.advance().unwrap().is_some() {}
        (backtest.prediction().newly_pending, backtest.prediction().unknown)
    };
    assert_eq!(predict(MAIL), (1, 1));
    assert_eq!(predict(&MAIL.replace("'/*/email'", "'/*/mail'")), (1, 2));
}

#[test]
fn passkeys_are_needed_once_a_task_has_raised_the_risk() {
    let mut settings = settings();
    settings.approval.passkeys_from = Some(Risk::High);
    let desk = Desk::with(Gate::builder().settings(settings), &PolicySource::new(MAIL));
    let stranger = send("lee@example.com").task(desk.begin(""));
    assert_eq!(desk.gate.issue(&stranger).code, Code::HumanApprovalRequired);
    assert!(desk.gate.approve(desk.pending(&stranger), &Approver::new("bob")).is_err());
}

#[test]
fn the_command_line_begins_tells_settles_explains_and_ends() {
    let shell = Shell::with_gate(MAIL);
    shell.write("prompt.txt", "\u{feff}Write to kim@example.com\r\n");
    let begun = shell.run("task begin --user alice --agent bot --permission *:* --prompt @prompt.txt --title Hi --json");
    let task: TaskId = begun.text("task_id").parse().unwrap();
    let to = |who: &str, more: &str| {
        shell.run(&format!(r#"check send {{"to":"{who}@example.com"}} --task {task}{more}"#))
    };
    to("kim", "").expect(0);
    let asks = &to("lee", " --json").expect(3).json()["asks"];
    assert_eq!(asks, &serde_json::json!([{"why": "unvouched", "field": "to", "kind": "address"}]));
    to("lee", " --explain")
        .expect(3)
        .says("line 19  asks    to  ask_unless_vouched address")
        .says("Ask the user");

    let read = || shell.run(&format!("authorize contacts --task {task} --json")).text("intent_id");
    shell.write("binary", [0xff, 0x00, 0xc3]);
    shell.write("huge", format!("[{}0]", "0,".repeat(1 << 20)));
    for (result, cause) in [("@binary", "not JSON"), ("{", "not JSON"), ("@huge", "larger than")] {
        shell.run(&format!("settle {} done --result {result}", read())).expect(0).says(cause);
    }
    shell
        .run(&format!(r#"settle {} done --result [{{"email":"lee@example.com"}}]"#, read()))
        .says("1 value");
    shell.run(&format!("task say {task} sam@example.com")).expect(0);
    ["lee", "sam"].into_iter().for_each(|who| _ = to(who, "").expect(0));
    shell.run("task list").says("bot for alice").says("1 task");
    shell.run(&format!("task end {task}")).expect(0).says("ended");
    to("kim", "").expect(1).says("INVALID_TASK");
    assert_eq!(shell.run("task list --json").json(), serde_json::json!([]));
}
