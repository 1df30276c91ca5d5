//! What the library's calls cost, beside the floors under them. `tests/bench/run` makes the table.
//!
//! Each line is a measure and its microseconds. Every measure is taken in each round, in turn, so
//! that a busy machine weighs on all alike. `--bench DIR` adds a gate with a long log, and
//! `--bench check` or `--bench authorize` takes one round of that alone.
#![expect(clippy::unwrap_used, reason = "a benchmark that goes wrong should stop")]

use std::path::Path;
use std::time::Instant;

use oncegate::{
    Call, Caller, Clock, Code, Gate, ManualClock, NewTask, PolicySource, Redemption, SystemClock,
};
use oncegate_sandbox::{Limits, Sandbox};

const ROUNDS: usize = 9;
const CALLS: usize = 1280;
const REFUND: &str = r#"{"order_id":"0018","amount":18,"currency":"cny"}"#;
const OTHERS: &str = "
    [tools.nothing]
    action = 'read'
    resource = 'r'
    risk = 'low'
    [tools.write]
    action = 'write'
    resource = 'r'
    risk = 'low'
    fields = { text = 'text' }";

const VOUCHED_ORDER: &str = "order_id = { type = 'token', ask_unless_vouched = 'order' }";

type Measure<'m> = (String, Box<dyn Fn() -> f64 + 'm>);

fn main() {
    let argument = std::env::args().skip(1).find(|argument| argument != "--bench");
    // The temporary folder may be in memory, where a sync costs nothing.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (cache, mut settings) =
        (folder.path().with_file_name("cache"), oncegate::Settings::default());
    settings.cache.dir = Some(cache.clone());
    let builder = Gate::builder().settings(settings);
    let init = |name, policy: &str| {
        builder.clone().init(folder.path().join(name), &PolicySource::new(policy))
    };
    let roomy = PolicySource::example().config().replace("100.00 CNY", "10000000000.00 CNY");
    let roomy = roomy.replace("\"high\"", "\"low\"");
    let gate = &init("small", &roomy).unwrap();
    if argument.as_deref() == Some("check") {
        return println!(
            "check\t{}",
            [0; 3].map(|_| check(gate, &refund())).into_iter().fold(f64::MAX, f64::min)
        );
    }
    if argument.as_deref() == Some("authorize") {
        return println!("authorize\t{}", authorize(gate));
    }

    let limits = Limits { memory_bytes: 128 << 20, fuel: 1 << 32, output_bytes: 1 << 20 };
    let sandbox = Sandbox::new(limits, Some(&cache), false).unwrap();
    let module = sandbox.compile(PolicySource::example().component()).unwrap();
    let rule = module.load(OTHERS).unwrap().tools.remove("nothing").unwrap().rule;
    let empty_call = || drop(module.instantiate().unwrap().canonicalize(&rule, "{}").unwrap());
    let bare = rusqlite::Connection::open(folder.path().join("bare.sqlite")).unwrap();
    bare.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
        .unwrap();
    let commit = || {
        let mut insert = bare.prepare_cached("INSERT INTO t VALUES (randomblob(64))").unwrap();
        assert_eq!(insert.execute([]), Ok(1));
    };

    let (many, texts) = (many_tools(&roomy), &init("texts", OTHERS).unwrap());
    let (large, rolling) =
        (init("large", &many).unwrap(), charged(&builder, &folder.path().join("rolling"), &roomy));
    let vouching = init("tasks", &roomy.replace(r#"order_id = "token""#, VOUCHED_ORDER)).unwrap();
    let long = argument.map(|dir| builder.clone().open(dir).unwrap());
    let mut measures: Vec<Measure<'_>> = vec![
        measure("instance", || each_us(CALLS, || drop(module.instantiate().unwrap()))),
        measure("empty call", || each_us(CALLS, empty_call)),
        measure("check", || check(gate, &refund())),
        measure("check among 5000 tools", || check(&large, &refund())),
        measure("load 5000 tools", || {
            each_us(1, || drop(large.admin().push_policy(&PolicySource::new(&many)).unwrap()))
        }),
        measure("commit", || each_us(CALLS, commit)),
        measure("authorize", || authorize(gate)),
        measure("authorize, rolling", || authorize(&rolling)),
        measure("redeem, 1 caller", || redeem(gate, 1)),
        measure("redeem, 64 callers", || redeem(gate, 64)),
    ];
    measures.extend(long.iter().map(|long| measure("authorize, long log", || authorize(long))));
    let (quoted, plain) = (r#"A line of a file, with \"quotes\" in it.\n"#, "Prose. ");
    for (size, bytes, line) in [
        ("10 KB", 10_000, quoted),
        ("100 KB", 100_000, quoted),
        ("1 MB", 1_000_000, quoted),
        ("1 MB and no escapes", 1_000_000, plain),
    ] {
        let text = line.repeat(bytes / line.len());
        let call = Call::new(&refund().caller, "write", format!(r#"{{"text": "{text}"}}"#));
        let spend = move || each_us(20, || assert!(texts.authorize(&call).decision().is_allow()));
        measures.push(measure(&format!("authorize, {size}"), spend));
    }
    measures.extend(in_tasks(&vouching));
    for (name, take) in (0..ROUNDS).flat_map(|_| &measures) {
        println!("{name}\t{}", take());
    }
    let spent = gate.admin().balances(None, 1).unwrap().first().unwrap().spent;
    assert_eq!(spent, (18 * 3 * CALLS * ROUNDS).into(), "the ledger has every allow");
}

fn measure<'m>(name: &str, take: impl Fn() -> f64 + 'm) -> Measure<'m> {
    (name.into(), Box::new(take))
}

fn refund() -> Call {
    Call::new(&Caller::new("alice", "bot").permissions(["*:*"]), "create_refund", REFUND)
}

/// Each call looks its order up among a task's facts, and each prompt's words are all different.
fn in_tasks(gate: &Gate) -> [Measure<'_>; 2] {
    let words =
        |count: usize| Vec::from_iter((0..count).map(|number| format!("A{number:05}"))).join(" ");
    let with_words = |count| NewTask::new(&refund().caller).prompt(words(count));
    let full = gate.begin_task(&with_words(10_000)).unwrap().task;
    assert_eq!(full.facts, 10_000);
    let call = Call::new(&refund().caller, "create_refund", REFUND.replace("0018", "A00018"))
        .task(full.task_id);
    assert!(gate.check(&Call::new(&call.caller, &call.tool, &call.arguments)).asks.len() == 1);
    let new = with_words(10_000 / "A00000 ".len());
    [
        measure("authorize, in a task", move || {
            each_us(CALLS, || assert_eq!(gate.authorize(&call).decision().code, Code::Ok))
        }),
        measure("task begin", move || each_us(100, || drop(gate.begin_task(&new).unwrap()))),
    ]
}

fn many_tools(policy: &str) -> String {
    let tool = |number| {
        format!(
            "[tools.tool{number}]\naction = 'write'\nresource = 'r{number}'\nrisk = 'low'\n\
             fields = {{ id = 'token', amount = {{ type = 'money', currency = 'CNY', budgets = ['refunds'] }} }}\n"
        )
    };
    [policy.into()].into_iter().chain((2..5000).map(tool)).collect()
}

/// A gate whose rolling window holds 100,000 charges, spread over its day.
fn charged(builder: &oncegate::Builder, dir: &Path, policy: &str) -> Gate {
    let clock = ManualClock::new(SystemClock.now().plus_seconds(-86_400));
    let policy = PolicySource::new(&policy.replace("\"day\"", "\"24h\""));
    let gate = builder.clone().clock(clock.clone()).init(dir, &policy).unwrap();
    let charge = || {
        clock.set(oncegate::Time::from_unix_ms(clock.now().unix_ms() + 800));
        assert!(gate.authorize(&refund()).decision().is_allow());
    };
    std::thread::scope(|scope| (0..50).for_each(|_| drop(scope.spawn(|| each_us(2000, charge)))));
    builder.clone().open(dir).unwrap()
}

fn check(gate: &Gate, call: &Call) -> f64 {
    each_us(CALLS, || assert!(gate.check(call).is_allow()))
}

fn authorize(gate: &Gate) -> f64 {
    let call = refund();
    each_us(CALLS, || assert_eq!(gate.authorize(&call).decision().code, Code::Ok))
}

fn redeem(gate: &Gate, callers: usize) -> f64 {
    let tokens: Vec<_> = (0..CALLS).map(|_| gate.propose(&refund()).token.unwrap()).collect();
    let spend = |token: &String| {
        let redemption = Redemption::new("bot", "create_refund", REFUND, token);
        assert_eq!(gate.redeem(&redemption).decision().code, Code::Ok);
    };
    let race = || {
        std::thread::scope(|scope| {
            for tokens in tokens.chunks(CALLS / callers) {
                scope.spawn(|| tokens.iter().for_each(spend));
            }
        });
    };
    each_us(1, race) / CALLS as f64
}

fn each_us(times: usize, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..times).for_each(|_| work());
    start.elapsed().as_secs_f64() * 1e6 / times as f64
}
