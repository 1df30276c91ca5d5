//! Seeded properties over random policies: a layer never weakens an answer, and nor does a change
//! that `diff` does not call looser.

use oncegate::{Call, Decision, LayerChange, PolicySource, Quorum, TaskId, Verdict};
use oncegate_diff::Diff;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Each line of a policy, with its choices. The first line of each table has only one.
const LINES: &[&[&str]] = &[
    &[
        "[tools.pay]\nresource = 'r'\nfields.sum.type = 'money'\nfields.sum.currency_field = 'unit'\nfields.unit = 'currency'",
    ],
    &["fields.to.type = 'email'\nfields.n.type = 'integer'\nfields.file.type = 'path'"],
    &["action = 'send'", "action = 'write'"],
    &["risk = 'low'", "risk = 'medium'", "risk = 'low'", "risk = 'high'"],
    &[
        "",
        "approval = { count = 2 }",
        "approval = { groups = ['a'] }",
        "approval = { count = 2, groups = ['a', 'b'], user_counts = false }",
    ],
    &["", "ask_after = ['seen']"],
    &["", "targets = ['x']", "targets = ['x', 'y']"],
    &["", "ignore = ['extra']"],
    &[
        "",
        "fields.sum.max_per_call = ['50 EUR', '500 USD']",
        "fields.sum.max_per_call = ['500 EUR', '50 USD']",
        "fields.sum.max_per_call = '500 EUR'",
    ],
    &[
        "fields.sum.ask_above = ['20 EUR', '20 USD']",
        "fields.sum.ask_above = ['200 EUR', '20 USD']",
        "fields.sum.ask_above = '200 EUR'",
    ],
    &["fields.sum.budgets = ['b']"],
    &["", "fields.to.domains = ['a.test']", "fields.to.domains = ['a.test', 'b.test']"],
    &[
        "",
        "fields.to.ask_unless = ['*@a.test']",
        "fields.to.ask_unless = ['*@a.test', '!eve@a.test']",
    ],
    &["", "fields.to.ask_unless_vouched = 'address'"],
    &["", "fields.to.none_of = ['eve@*']", "fields.to.none_of = ['eve@*', '!eve@a.test']"],
    &[
        "fields.n.optional = true\nfields.n.if_absent = 'pass'",
        "fields.n.optional = true\nfields.n.if_absent = 'ask'",
        "fields.n.optional = true\nfields.n.if_absent = 'refuse'",
        "",
    ],
    &["", "fields.n.max = 5", "fields.n.max = 50"],
    &["", "fields.n.min = 2", "fields.n.min = -5"],
    &[
        "",
        "fields.file.under = ['/a']",
        "fields.file.under = ['/a/b']",
        "fields.file.under = ['/a/b', '/c']",
    ],
    &[
        "",
        "fields.note = { type = 'text', optional = true }",
        "fields.note = { type = 'text', optional = true, max_length = 2 }",
    ],
    &["[tools.look]\naction = 'read'\nresource = 's'\nrisk = 'low'"],
    &["marks = ['seen']", "marks = ['seen', 'other']"],
    &["", "vouches = { address = ['/*'] }"],
    &["[budgets.b]\nper = 'user'\nwindow = 'day'"],
    &["limit = ['1000 EUR', '1000 USD']", "limit = ['60 EUR', '1000 USD']"],
    &["", "overrun = 'ask'"],
    &["[rules.r]\ntools = ['pay']"],
    &[
        "when = 'args.sum.amount > 100'",
        "when = 'args.sum.amount > 400'",
        "when = 'args.to.endsWith(\"b.test\")'",
    ],
    &["", "after = 'seen'"],
    &[
        "then = 'ask'",
        "then = 'refuse'",
        "then = 'ask'\napproval = { groups = ['a'] }",
        "then = 'ask'\napproval = { count = 2, groups = ['b'] }",
    ],
];

const OTHER_LAYERS: &[&str] = &[
    "[rules.r]\nthen = 'ask'",
    "[rules.r]\nwhen = 'amounts.exists(a, a.amount > 30)'\nthen = 'ask'\napproval = { count = 1 }",
    "[rules.r]\ntools = ['pay']\nwhen = 'args.n > 3'\nthen = 'ask'\napproval = { groups = ['b'] }",
    "[rules.r]\nafter = 'seen'\nwhen = 'destinations.exists(to, to.domain != \"a.test\")'\nthen = 'refuse'",
    "[rules.r]\nbudgets = ['OWN']\n[budgets.OWN]\nlimit = 0\nper = 'user'\nwindow = 'day'\noverrun = 'ask'",
    "[rules.r]\nbudgets = ['b']\n[budgets.b]\nlimit = '9999 EUR'\nper = 'user'\nwindow = 'day'",
    "[tools.OWN]\naction = 'read'\nresource = 'o'\nrisk = 'low'\nvouches = { address = ['/*'] }",
    "[tools.OWN]\naction = 'read'\nresource = 'o'\nrisk = 'low'\nmarks = ['seen']",
    "[tools.pay]\naction = 'read'\nresource = 'r'\nrisk = 'low'",
];
const ADDRESSES: [&str; 4] = ["kim@a.test", "eve@a.test", "kim@b.test", "eve@c.test"];

#[derive(Debug)]
enum Answer {
    Passes,
    Asks(Quorum),
    Refused,
}

fn pick<'c, T>(random: &mut StdRng, choices: &'c [T]) -> &'c T {
    &choices[random.random_range(0..choices.len())]
}

fn random_lines(random: &mut StdRng) -> Vec<&'static str> {
    // Most settings are left out, or most calls would be refused.
    let choose = |choices: &[&'static str]| {
        if random.random_bool(0.5) { choices[0] } else { *pick(random, choices) }
    };
    LINES.iter().copied().map(choose).collect()
}

fn random_calls(random: &mut StdRng, count: usize) -> Vec<Call> {
    let one = |_| {
        let sum = pick(random, &[1, 10, 30, 70, 150, 450, 600]);
        let unit = pick(random, &["EUR", "EUR", "USD"]);
        let to = pick(random, &ADDRESSES);
        let file = pick(random, &["/a/b/1", "/a/b/1", "/a/1", "/c/1"]);
        let n = pick(random, &["", r#","n":3"#, r#","n":4"#, r#","n":0"#, r#","n":20"#]);
        let more = pick(random, &["", "", "", "", r#","note":"abc""#, r#","extra":1"#]);
        let mut call = call(
            "pay",
            &format!(r#"{{"sum":{sum},"unit":"{unit}","to":"{to}","file":"{file}"{n}{more}}}"#),
        );
        call.target = pick(random, &[Some("x"), Some("x"), Some("y"), None]).map(Into::into);
        call
    };
    (0..count).map(one).collect()
}

/// Half of the calls are in a task in which each tool that reads has run, and returned every address.
fn answers(desk: &Desk, calls: &[Call]) -> Vec<Answer> {
    let [fresh, used]: [TaskId; 2] = [desk.begin("kim@a.test"), desk.begin("")];
    for tool in
        desk.gate.active_policy().unwrap().manifest.tools.keys().filter(|tool| *tool != "pay")
    {
        let read = call(tool, "{}").task(used);
        if let Decision { verdict: Verdict::Pending, intent_id: Some(id), .. } =
            desk.gate.propose(&read)
        {
            desk.gate.approve(id, &oncegate::Approver::new("bob")).unwrap();
        }
        desk.returns(&read, &serde_json::json!(ADDRESSES).to_string());
    }
    let answer = |(call, task): (&Call, TaskId)| {
        let call = call.clone().task(task);
        match desk.gate.check(&call).verdict {
            Verdict::Allow => Answer::Passes,
            Verdict::Deny => Answer::Refused,
            Verdict::Pending => {
                let id = desk.pending(&call);
                let quorum = desk.gate.intent(id).unwrap().quorum;
                desk.gate.withdraw(id).unwrap();
                Answer::Asks(quorum)
            }
        }
    };
    calls.iter().zip([fresh, used].into_iter().cycle()).map(answer).collect()
}

/// Returns how many answers are stricter.
#[track_caller]
fn assert_none_is_weaker(old: &[Answer], new: &[Answer], calls: &[Call], case: &str) -> usize {
    let is_weaker = |old: &Answer, new: &Answer| match (old, new) {
        (Answer::Asks(old), Answer::Asks(new)) => !new.is_as_strict_as(old),
        (Answer::Passes, _) | (_, Answer::Refused) => false,
        _ => true,
    };
    for ((old, new), call) in old.iter().zip(new).zip(calls) {
        assert!(!is_weaker(old, new), "{case}\n{}: from {old:?} to {new:?}", call.arguments);
    }
    old.iter().zip(new).filter(|(old, new)| is_weaker(new, old)).count()
}

#[test]
fn no_added_layer_gives_a_declared_tool_a_weaker_answer() {
    let mut stricter = 0;
    for seed in 0..10 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut case = format!("# seed {seed}\n{}", random_lines(random).join("\n"));
        let desk = Desk::new(&case);
        let calls = random_calls(random, 40);
        let mut before = answers(&desk, &calls);
        for layer in ["a", "n", "z"] {
            let policy = pick(random, OTHER_LAYERS).replace("OWN", layer);
            case = format!("{case}\n# layer {layer}\n{policy}");
            let pushed = desk.gate.admin().push_policy(&PolicySource::new(&policy).in_layer(layer));
            assert_eq!(
                pushed.is_err(),
                policy.contains("[tools.pay]") || policy.contains("[budgets.b]"),
                "{case}"
            );
            let Ok(version) = pushed.map(|pushed| pushed.version) else { continue };
            desk.gate
                .admin()
                .change_layer(layer, LayerChange::Activate { version, replaces: None })
                .unwrap();
            let after = answers(&desk, &calls);
            stricter += assert_none_is_weaker(&before, &after, &calls, &case);
            before = after;
        }
    }
    assert!(stricter > 30, "{stricter}");
}

#[test]
fn where_diff_finds_nothing_looser_no_call_gets_a_weaker_answer() {
    let (mut tried, mut stricter) = (0, 0);
    for seed in 0..6 {
        let random = &mut StdRng::seed_from_u64(seed);
        let lines = random_lines(random);
        let old = lines.join("\n");
        let desk = Desk::new(&old);
        let calls = random_calls(random, 40);
        let before = answers(&desk, &calls);
        for (index, choices) in LINES.iter().enumerate() {
            let mut changed = lines.clone();
            changed[index] = *pick(random, choices);
            let new = changed.join("\n");
            let diff =
                Diff::between(Some(&PolicySource::new(&old)), Some(&PolicySource::new(&new)));
            assert_eq!(diff.looser.is_empty() && diff.stricter.is_empty(), old == new, "{new}");
            if old != new && diff.looser.is_empty() {
                desk.swap(&new);
                let case = format!(
                    "seed {seed}: `{}` becomes `{}` in\n{old}",
                    lines[index], changed[index]
                );
                stricter += assert_none_is_weaker(&before, &answers(&desk, &calls), &calls, &case);
                tried += 1;
            }
        }
    }
    assert!(tried > 25 && stricter > 50, "{tried} {stricter}");
}
