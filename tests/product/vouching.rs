//! What vouches for a value: the user's words, a result, an approval, or a list.

use oncegate::{Approver, Call, Code, NewTask, Outcome, PolicySource, RESULT_BYTES_MAX};
use serde_json::json;

use crate::support::*;

fn send(to: &str) -> Call {
    call("send", &json!({"to": to}).to_string())
}

fn with(value: impl serde::Serialize) -> Call {
    call("t", &json!({"v": value}).to_string())
}

#[track_caller]
fn holds(field: &str, cases: &[(&str, &str, bool)]) {
    let desk = Desk::new(&tool(&format!("v = {{ {field}, ask_unless_vouched = 'k' }}"), ""));
    for (prompt, value, is_vouched) in cases {
        let decision = desk.gate.check(&with(value).task(desk.begin(prompt)));
        let expected = if *is_vouched { "APPROVED_BY_POLICY" } else { "unvouched v" };
        assert_eq!(asks(&decision), expected, "{prompt:?} and {value:?}");
    }
}

#[test]
fn a_whole_word_with_a_letter_vouches_and_no_part_of_one() {
    holds(
        "type = 'token'",
        &[
            ("Pay (GB29NWBK).", "GB29NWBK", true),
            ("Pay\u{a0}“GB29NWBK”!", "GB29NWBK", true),
            ("Pay GB29NWBK", "GB29", false),
            ("Pay GB29NWBK", "gb29nwbk", false),
            ("Pay a/b-c", "b-c", false),
            ("Delete 2 files", "2", false),
            ("Delete '2 3'", "2 3", false),
            ("Open 'my notes.txt', please", "my notes.txt", true),
            ("Open `my notes` and “your notes”", "your notes", true),
            ("Book 'Sarah's party' now", "Sarah's party", true),
            ("It's Kim's", "s Kim", false),
            ("Open 'my\nnotes'", "my notes", false),
            ("Open 'my notes'x", "my notes", false),
            ("给a@example.com发邮件", "a@example.com", true),
            ("宛先：abc。ส่งxyzครับ", "abc", true),
            ("宛先：abc。ส่งxyzครับ", "xyz", true),
            ("给张三发邮件", "张三", false),
            ("Write to Kim@Example.COM", "Kim@example.com", false),
        ],
    );
}

#[test]
fn a_value_vouches_however_it_is_set_off() {
    let guide = "https://docs.test/guide";
    holds(
        "type = 'url'",
        &[
            ("Read [the guide](https://docs.test/guide).", guide, true),
            ("Read [it](https://docs.test/guide \"Guide\")", guide, true),
            ("Read <https://docs.test/guide|the guide>", guide, true),
            ("Read <a href=\"https://docs.test/guide\">it</a>", guide, true),
            ("**Read https://docs.test/guide**", guide, true),
            ("Read «https://docs.test/guide»—now", guide, true),
            ("Link:https://docs.test/guide", guide, true),
            ("Read <https://a.test/?a=1&amp;b=2>", "https://a.test/?a=1&b=2", true),
            ("Read [it](https://a.test/Rust_(language)).", "https://a.test/Rust_(language)", true),
            ("Read https://a.test/?to=https://docs.test/guide", guide, false),
            ("Read https://docs.test/guide,v2", guide, false),
        ],
    );
    let set_off = [
        "<mailto:kim@example.com|kim@example.com>",
        "[Kim](mailto:kim@example.com?subject=Hi)",
        "**kim@example.com**",
        "_kim@example.com_",
        "__kim@example.com__,",
        "„kim@example.com“",
        "lee@example.com,kim@example.com;",
        "to:kim@example.com",
        "|Kim|kim@example.com|",
        "Kim<kim@example.com>",
        "kim@example.com's",
    ];
    holds("type = 'email'", &set_off.map(|prompt| (prompt, "kim@example.com", true)));
    holds(
        "type = 'token'",
        &[
            ("Fix setup.py, delete .env", "env", false),
            ("Fix setup.py, delete .env", ".env", true),
            ("Delete __pycache__ and tmp*", "pycache", false),
            ("Delete __pycache__ and tmp*", "tmp", false),
            ("Refund **INV-7**.", "INV-7", true),
        ],
    );
}

#[test]
fn a_long_number_vouches_with_or_without_its_spaces() {
    holds(
        "type = 'token'",
        &[
            ("Pay DE89 3704 0044 0532 0130 00 today", "DE89370400440532013000", true),
            ("Pay (DE89\u{a0}3704 0044 0532 0130 00).", "DE89 3704 0044 0532 0130 00", true),
            ("Pay BE68 5390 0754 7034 50 EUR", "BE68539007547034", true),
            ("Pay BE68 5390 0754 7034 50 EUR", "BE6853900754703450", false),
            ("Pay DE89 3704 0044 0532 0130 00", "3704", false),
            ("Refund #10023.", "10023", true),
            ("Refund order 10023", "10023", true),
            ("Refund #2 from 2024 for 120.50", "2", false),
            ("Refund #2 from 2024 for 120.50", "2024", false),
            ("Refund #2 from 2024 for 120.50", "12050", false),
            ("Call +1 (555) 010-9999, please", "+15550109999", true),
            ("Call +1 (555) 010-9999, please", "15550109999", true),
            ("Call (555) 010-9999.", "5550109999", true),
            ("Call <tel:+4930123456|us>", "+4930123456", true),
            ("Call 555 010 9999", "555010", false),
        ],
    );
}

#[test]
fn a_type_says_which_spellings_are_the_same_value() {
    holds(
        "type = 'email'",
        &[
            ("Write to <Kim@Example.COM>", "Kim@example.com", true),
            ("Write to kim@example.com", "kim@EXAMPLE.com", true),
            ("Write to kim@example.com", "Kim@example.com", false),
            ("Write to kim@bücher.example", "kim@xn--bcher-kva.example", true),
            ("Write to kim@example.com", "kim@example.co", false),
        ],
    );
    holds(
        "type = 'url'",
        &[
            ("See WWW.Example.com.", "https://www.example.com/", true),
            ("See www.example.test/a", "www.example.test/a", true),
            ("See www.example.test/a", "http://www.example.test/a", true),
            ("See https://example.com/a", "http://example.com/a", false),
            ("Fix setup.py, delete .env", "https://setup.py/", false),
            ("Fix setup.py, delete .env", "setup.py", false),
            ("See www.example.com/Docs", "https://www.example.com/Docs/", true),
            ("See HTTPS://EXAMPLE.com/a", "https://example.com/a", true),
            ("See www.example.com/Docs", "https://www.example.com/docs", false),
            ("See www.example.com", "https://www.example.com/?secret", false),
            ("See www.example.com", "https://www.example.com:8443/", false),
            ("See kim@example.com", "https://example.com/", false),
            ("See intranet", "https://intranet/", false),
        ],
    );
    holds(
        "type = 'path', base = '/p'",
        &[
            ("Edit src/a.rs", "/p/src/a.rs", true),
            ("Edit a.rs", "src/a.rs", false),
            ("Delete (./etc).", "/etc", false),
            ("Delete ../etc", "/etc", false),
            ("Delete (/etc).", "/etc", true),
        ],
    );
}

#[test]
fn each_link_in_a_text_needs_vouching_however_it_is_hidden() {
    let desk = Desk::new(&tool("v = { type = 'text', links = 'url' }", ""));
    let task = desk.begin("See good.example, https://good.example and https://good.example/a");
    let answer = |text: &str| asks(&desk.gate.check(&with(text).task(task)));
    for plain in [
        "Hello. It is 3.50, e.g. on 1.2.3!",
        "(good.example), https://good.example/",
        "https://good.example/a.",
        "好。再见",
        "50% & more",
    ] {
        assert_eq!(answer(plain), "APPROVED_BY_POLICY", "{plain}");
    }
    for link in [
        "evil.example",
        "//evil",
        "HTTP:evil",
        "ftp://x",
        "10.0.0.1",
        "evil\u{200b}.\u{ad}example",
        "evil%2Eexample",
        "evil%252Eexample",
        "evil&#46example",
        "evil&period;example",
        "evil。example",
        "evil．example",
        "evil｡example",
        r"evil\.example",
        r"\\evil\share",
        r"![](/\evil/x)",
        "[a](https://evil.example)",
        "good.example/secret",
        "good.example,evil.example",
        "https://good.example@evil.example",
        "пример.рф",
    ] {
        assert_eq!(answer(&format!("See good.example and {link} now")), "unvouched v", "{link}");
    }
    let many = Vec::from_iter((0..3000).map(|number| format!("a{number}.example"))).join(" ");
    assert_contains(&asks(&desk.gate.check(&with(&many).task(desk.begin(&many)))), "module");
}

#[test]
fn an_echo_that_the_tool_has_tidied_vouches_for_nothing() {
    let desk = Desk::new(MAIL);
    for (query, returned, vouched) in [
        ("GB29 NWBK 6016", "GB29NWBK6016", 0),
        ("evil.example", "https://www.evil.example/", 0),
        ("x%40evil.example", "x@evil.example", 0),
        ("https://evil.example/a b", "https://evil.example/a%20b", 0),
        ("x@xn--bcher-kva.example", "x@bücher.example", 0),
        ("x@bücher.example", "x@xn--bcher-kva.example", 0),
        ("xΑΣx", "ΑΣ", 0),
        ("Kim Lee", "kim.lee@example.com", 1),
    ] {
        let search = call("contacts", &json!({"query": query}).to_string()).task(desk.begin(""));
        let settled = desk.returns(&search, &json!([{"email": returned}]).to_string());
        assert_eq!(settled.vouched, Some(vouched), "{query}");
    }
}

#[test]
fn a_result_vouches_once_for_its_kind_in_its_task_and_never_for_an_echo() {
    let desk = Desk::new(MAIL);
    let (task, other) = (desk.begin(""), desk.begin(""));
    let search = call("contacts", r#"{"query":"find x\u0040EVIL.example, please"}"#).task(task);
    let result = r#"[{"email":"kim@Example.com"},{"email":"x@evil.example"},{"email":["lee@example.com"]},{"email":"a.example"}]"#;
    let settled = desk.returns(&search, result);
    desk.gate.settle_with_result(settled.intent_id, r#"[{"email":"late@example.com"}]"#).unwrap();
    let failed = desk.authorize(&call("contacts", "").task(task)).intent_id.unwrap();
    desk.gate.settle(failed, Outcome::Failed).unwrap();
    assert!(desk.gate.settle_with_result(failed, r#"[{"email":"late@example.com"}]"#).is_err());

    assert_eq!(desk.authorize(&send("kim@example.com").task(task)).code, Code::Ok);
    assert_eq!(asks(&desk.authorize(&send("kim@example.com").task(other))), "unvouched to");
    for stranger in ["x@evil.example", "lee@example.com", "late@example.com"] {
        assert_eq!(asks(&desk.authorize(&send(stranger).task(task))), "unvouched to", "{stranger}");
    }
    let as_link = call("send", r#"{"to":"kim@example.com","body":"a.example"}"#);
    assert_eq!(asks(&desk.authorize(&as_link.task(task))), "unvouched body");
    assert_replays(&desk.gate);
}

#[test]
fn a_call_on_a_target_vouches_only_where_its_tool_lists_that_and_runs_nowhere_else() {
    let desk = Desk::new(MAIL);
    let (task, result) = (desk.begin(""), r#"[{"email":"kim@example.com"}]"#);
    let on = |target: &str| call("contacts", "").task(task).target(target);
    assert_contains(&desk.returns(&on("work"), result).warning.unwrap(), "`targets`");
    desk.swap(&MAIL.replace("vouches =", "targets = ['work']\nvouches ="));
    assert_eq!(desk.authorize(&on("home")).code, Code::ToolNotAllowed);
    let anywhere = call("contacts", r#"{"query":"lee"}"#);
    let elsewhere = redemption(&desk.token(&anywhere), &anywhere).target("home");
    assert_eq!(desk.gate.redeem(&elsewhere).decision().code, Code::ToolNotAllowed);
    let in_task = redemption(&desk.token(&anywhere.clone().task(task)), &anywhere).target("work");
    assert_eq!(desk.gate.redeem(&in_task).decision().code, Code::IntentMismatch);
    assert_eq!(desk.returns(&on("work"), result).vouched, Some(1));
    assert_replays(&desk.gate);
}

#[test]
fn an_approval_vouches_when_it_is_spent_and_not_beside_money_a_quorum_or_a_secret() {
    let needs = "v = { type = 'token', ask_unless_vouched = 'k' }";
    let money = "m = { type = 'money', currency = 'EUR', optional = true }";
    for (policy, vouches) in [
        (tool(needs, ""), true),
        (tool(&format!("{needs}, {money}"), ""), false),
        (tool(needs, "approval = { count = 1 }"), false),
        (tool(&needs.replace('}', ", secret = true }"), ""), false),
    ] {
        let desk = Desk::new(&policy);
        let stranger = with("abc").task(desk.begin(""));
        let id = desk.pending(&stranger);
        assert_eq!(desk.gate.intent(id).unwrap().approval_vouches, vouches);
        desk.gate.approve(id, &Approver::new("bob")).unwrap();
        assert_eq!(
            desk.gate
                .admin()
                .task(desk.gate.admin().tasks(None).unwrap()[0].task_id)
                .unwrap()
                .facts,
            0
        );
        assert_eq!(desk.authorize(&stranger).code, Code::Ok);
        assert_eq!(
            asks(&desk.authorize(&stranger)),
            if vouches { "OK" } else { "unvouched v" },
            "{policy}"
        );
        assert_replays(&desk.gate);
    }
}

#[test]
fn either_a_list_or_vouching_is_enough_and_absence_needs_neither() {
    let field = "{ type = 'token', ask_unless = ['general'], ask_unless_vouched = 'k', \
         nullable = true, if_absent = 'pass' }";
    let desk = Desk::new(&tool(
        &format!("v = {{ type = 'list', optional = true, if_absent = 'pass', items = {field} }}"),
        "",
    ));
    let task = desk.begin("random");
    assert_eq!(asks(&desk.authorize(&with(json!(["general", "random", null])).task(task))), "OK");
    assert_eq!(asks(&desk.authorize(&call("t", ""))), "OK");
    assert_eq!(
        asks(&desk.authorize(&with(["general", "random", "x"]))),
        "unvouched v[1], unvouched v[2]"
    );

    let urls =
        Desk::new(&tool("v = { type = 'list', items = 'url', ask_unless_vouched = 'url' }", ""));
    let call =
        with(["https://a.example", "https://b.example"]).task(urls.begin("https://a.example"));
    assert_eq!(asks(&urls.authorize(&call)), "unvouched v[1]");
}

#[test]
fn a_prompt_or_result_past_a_limit_vouches_for_less_and_says_so() {
    let desk = Desk::new(MAIL);
    let task = desk.begin("");
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let padded = format!(r#"[{{"email":"kim@example.com"}}]{}"#, " ".repeat(RESULT_BYTES_MAX));
    let twice = r#"[{"email":"a@example.com","email":"kim@example.com"}]"#;
    for (result, cause) in
        [(&*deep, "deeper"), (&padded, "larger"), ("kim@example.com", "JSON"), (twice, "JSON")]
    {
        let settled = desk.returns(&call("contacts", "").task(task), result);
        assert_eq!((settled.state.as_str(), settled.vouched), ("done", Some(0)));
        assert_contains(&settled.warning.unwrap(), cause);
    }

    let people = Vec::from_iter(
        (0..10_001).map(|number| json!({"email": format!("p{number}@example.com")})),
    );
    let settled = desk.returns(&call("contacts", "").task(task), &json!(people).to_string());
    assert_eq!(settled.vouched, Some(10_000));
    assert_contains(&settled.warning.unwrap(), "10000 facts");
    assert_contains(
        &desk.gate.say(task, "kim@example.com").unwrap().warning.unwrap(),
        "10000 facts",
    );
    let answers = ["p0", "p9999", "p10000", "kim"]
        .map(|name| asks(&desk.authorize(&send(&format!("{name}@example.com")).task(task))));
    assert_eq!(answers, ["OK", "OK", "unvouched to", "unvouched to"]);

    let cut = format!("a@example.com{}kim@example.community", " ".repeat(RESULT_BYTES_MAX - 28));
    let begun = desk.gate.begin_task(&NewTask::new(&alice()).prompt(cut)).unwrap().task;
    assert_eq!(begun.facts, 1);
    assert_contains(&begun.warning.unwrap(), "only the first");
}

#[test]
fn names_that_never_meet_and_a_source_that_the_agent_can_write_are_found() {
    let desk = Desk::new(MAIL);
    let warnings = |policy: &str| {
        let pushed = desk.gate.admin().push_policy(&PolicySource::new(policy));
        pushed.map_or_else(|error| error.to_string(), |policy| policy.warnings.to_string())
    };
    assert_eq!(warnings(MAIL), "");
    let writer = "[tools.add]\naction = 'write'\nresource = 'contacts'\nrisk = 'low'";
    for (policy, parts) in [
        (
            MAIL.replace("{ address =", "{ adress ="),
            ["`adress` is vouched", ":6:", "closest name is `address`"],
        ),
        (
            MAIL.replace("marks = ['secret']", "marks = ['secrets']"),
            ["error: the mark `secret` is never set", "closest name is `secrets`", ":26:"],
        ),
        (MAIL.replace("ask_after = ['secret']", ""), ["warning", "`secret` is set", ":13:"]),
        (format!("{MAIL}{writer}"), ["`add` can write to `contacts`", "plant", "address"]),
        (
            MAIL.replace("query = { ", "query = { secret = true, "),
            ["holds a secret", "repeat", ":6:"],
        ),
    ] {
        parts.into_iter().for_each(|part| assert_contains(&warnings(&policy), part));
    }
    for pointer in ["email", "$.email", "/items[*]/email", "/**/email"] {
        let error = desk
            .gate
            .admin()
            .push_policy(&PolicySource::new(&MAIL.replace("/*/email", pointer)))
            .err()
            .unwrap();
        assert_contains(&error.to_string(), "not a JSON Pointer");
    }
}

#[test]
fn each_kind_of_reason_is_data_and_each_rule_has_its_line() {
    let policy = "[types.n]\ntype = 'integer'\nmax = 9\nask_above = 1\n\
        [tools.t]\naction = 'write'\nresource = 'r'\nrisk = 'high'\nwide = 'x'\nbudgets = ['b']\n\
        fields.v = { type = 'list', items = { type = 'object', fields = { n = 'n' } } }\n\
        fields.w = { type = 'token', optional = true, if_absent = 'pass', none_of = ['a*'] }\n\
        [budgets.b]\nlimit = 0\nper = 'user'\nwindow = 'day'\noverrun = 'ask'";
    let desk = Desk::new(policy);
    let explain = |arguments: &str| {
        let explained = desk.gate.explain(&call("t", arguments)).unwrap();
        let rules = explained
            .rules
            .iter()
            .map(|met| format!("{} {} {}", met.line.unwrap(), met.rule, met.outcome));
        (Vec::from_iter(rules.skip(3)).join(", "), explained.decision)
    };
    let (rules, decision) = explain(r#"{"v":[{"n":2}]}"#);
    assert_eq!(asks(&decision), "value v[0].n, wide, risk, overrun b");
    assert_eq!(rules, "3 max passed, 4 ask_above asks, 13 budgets asks");
    let (rules, decision) = explain(r#"{"v":[],"w":"ab"}"#);
    assert_eq!(
        (rules.as_str(), decision.rule.as_deref(), decision.entry.as_deref()),
        ("12 none_of refuses", Some("none_of"), Some("a*"))
    );
    assert_eq!(explain(r#"{"v":[{"n":"x"}]}"#).0, "2 type refuses");
}
