//! What a decision costs, beside the floors under it: `cargo bench`.
//!
//! Every measure is taken in each round, in turn, so that a busy machine weighs on all alike.

#![expect(clippy::unwrap_used, reason = "a benchmark that goes wrong should stop")]

use std::process::Command;
use std::time::Instant;

use oncegate::{Call, Caller, Code, Gate, PolicySource, Redemption};
use oncegate_sandbox::{Limits, Sandbox};

const ROUNDS: usize = 9;
const CALLS: usize = 1280;
const REFUND: &str = r#"{"order_id":"0018","amount":18,"currency":"cny"}"#;

fn main() {
    // The temporary folder may be in memory, where a sync costs nothing.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let roomy = PolicySource::example().config().replace("100.00 CNY", "100000000.00 CNY");
    let gate = Gate::init(folder.path(), &PolicySource::new(&roomy)).unwrap();
    let caller = Caller::new("alice", "support-bot").permissions(["*:*"]);
    let call = Call::new(&caller, "create_refund", REFUND);

    let limits = Limits { memory_bytes: 128 << 20, fuel: 1 << 32, output_bytes: 1 << 20 };
    let sandbox = Sandbox::new(limits, Some(&folder.path().join("cache")), false).unwrap();
    let module = sandbox.compile(include_bytes!("../policies/rules/rules.wasm")).unwrap();
    let bare = rusqlite::Connection::open(folder.path().join("bare.sqlite")).unwrap();
    bare.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
        .unwrap();
    let mut insert = bare.prepare("INSERT INTO t VALUES (randomblob(64))").unwrap();

    let redeem = |callers: usize| {
        let tokens: Vec<_> = (0..CALLS).map(|_| gate.issue(&call).token.unwrap()).collect();
        each_us(1, || {
            std::thread::scope(|scope| {
                for tokens in tokens.chunks(CALLS / callers) {
                    scope.spawn(|| tokens.iter().for_each(|token| spend(&gate, token)));
                }
            });
        }) / CALLS as f64
    };
    let mut cli = Command::new(env!("CARGO_BIN_EXE_oncegate"));
    cli.args(["issue", "create_refund", REFUND, "--user=bob", "--agent=cli", "--permission=*:*"]);
    cli.arg("--dir").arg(folder.path());

    let round = |_| {
        let instance = each_us(CALLS, || drop(module.instantiate().unwrap()));
        let check =
            each_us(CALLS, || assert_eq!(gate.check(&call).code, Code::HumanApprovalRequired));
        let commit = each_us(CALLS, || assert_eq!(insert.execute([]), Ok(1)));
        let (alone, crowd) = (redeem(1), redeem(64));
        let command = each_us(5, || assert!(cli.output().unwrap().status.success()));
        [
            ("bare fresh instance", instance, None),
            ("check", check, Some((check / instance, "instance"))),
            ("bare durable SQLite commit", commit, None),
            ("durable redeem, 1 caller", alone, Some((alone / commit, "commit"))),
            ("durable redeem, 64 callers", crowd, Some((crowd / commit, "commit"))),
            ("`oncegate issue`, a whole process", command, None),
        ]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();

    let spent = gate.balances(None, 1).unwrap().first().unwrap().spent;
    assert_eq!(spent, (18 * 2 * CALLS * ROUNDS).into(), "the ledger has every redemption");
    println!("| Measure | Median | Range | Against its floor |\n|---|---|---|---|");
    for (row, (name, _, floor)) in rounds.first().unwrap().iter().enumerate() {
        let measures = || rounds.iter().filter_map(|round| round.get(row));
        let [least, median, most] = spread(measures().map(|measure| measure.1));
        let ratio = floor.map(|(_, floor)| {
            format!(
                "{:.2} × {floor}",
                spread(measures().filter_map(|measure| Some(measure.2?.0)))[1]
            )
        });
        println!(
            "| {name} | {median:.0} µs | {least:.0} to {most:.0} | {} |",
            ratio.unwrap_or_default()
        );
    }
}

fn spend(gate: &Gate, token: &str) {
    let redemption = Redemption::new("support-bot", "create_refund", REFUND, token);
    assert_eq!(gate.redeem(&redemption).decision().code, Code::Ok);
}

fn each_us(times: usize, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..times).for_each(|_| work());
    start.elapsed().as_secs_f64() * 1e6 / times as f64
}

fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| *values.get(index).unwrap())
}
