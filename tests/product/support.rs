//! A gate with a clock that tests can move, and the binary in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};

use oncegate::{
    Approver, Builder, Call, Caller, Code, Decision, Gate, ManualClock, PolicySource, Record,
    Redemption, Settings, audit,
};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const REFUNDS: &str = include_str!("../../policies/refunds/policy.toml");
pub(crate) const OFFICE: &str = include_str!("../../policies/office/policy.toml");
/// A Monday, 18:00 in Shanghai.
pub(crate) const START: &str = "2026-01-05T10:00:00Z";

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Shared, so that the built-in module is compiled once for all tests.
fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

pub(crate) fn embedded_settings() -> Settings {
    let mut settings = Settings::default();
    settings.cache.dir = Some(cache());
    settings
}

/// With an empty ledger: SQLite's, or one in the database server whose URL is in `TEST_LEDGER`.
/// A test that only fits SQLite has that in its name.
pub(crate) fn settings() -> Settings {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    let (mut settings, number) = (embedded_settings(), COUNT.fetch_add(1, Ordering::Relaxed));
    let Ok(server) = std::env::var("TEST_LEDGER") else { return settings };
    let url = if server.starts_with("postgres") {
        let create = format!("CREATE SCHEMA test{number}");
        assert!(Command::new("psql").args([&server, "-Xqc", &create]).status().unwrap().success());
        format!("{server}?options=-csearch_path%3Dtest{number}")
    } else {
        format!("{server}/{number}")
    };
    // Other tests are at work too, and a slow answer is not what these look for.
    (settings.ledger.url, settings.ledger.network_timeout_ms) = (url.into(), 5000);
    settings
}

/// With `TEST_LEDGER`, the gate in `dir` gets a copy of its SQLite ledger there, byte for byte.
pub(crate) fn move_to_test_ledger(dir: &Path) {
    let url = settings().ledger.url;
    if !url.reveal().starts_with("sqlite:") {
        Gate::copy_ledger("sqlite:ledger.sqlite", url.reveal(), dir).unwrap();
        let text = format!("[ledger]\nurl = '{}'\nnetwork_timeout_ms = 5000", url.reveal());
        std::fs::write(dir.join("oncegate.toml"), text).unwrap();
    }
}

pub(crate) fn alice() -> Caller {
    Caller::new("alice", "bot").permissions(["*:*"])
}

pub(crate) fn call(tool: &str, arguments: &str) -> Call {
    Call::new(&alice(), tool, arguments)
}

/// `amount` is JSON.
pub(crate) fn refund(amount: &str) -> Call {
    call("create_refund", &format!(r#"{{"order_id":"0018","amount":{amount},"currency":"CNY"}}"#))
}

pub(crate) fn by(user: &str, mut call: Call) -> Call {
    call.caller.user = user.into();
    call
}

/// A policy with one low-risk tool `t`. `rest` follows its `fields`.
pub(crate) fn tool(fields: &str, rest: &str) -> String {
    format!(
        "[tools.t]\naction = 'write'\nresource = 'r'\nrisk = 'low'\nfields = {{ {fields} }}\n{rest}"
    )
}

/// The refund desk, with no need for a person.
pub(crate) fn unattended_refunds() -> String {
    REFUNDS.replace("\"high\"", "\"low\"")
}

pub(crate) fn left(decision: &Decision) -> String {
    let balances = decision.remaining.iter().map(|r| format!("{} {}", r.amount, r.unit));
    balances.collect::<Vec<_>>().join(", ")
}

pub(crate) struct Desk {
    pub(crate) gate: Gate,
    pub(crate) clock: ManualClock,
    pub(crate) dir: TempDir,
}

impl Desk {
    pub(crate) fn new(policy: &str) -> Self {
        Self::with(Gate::builder().settings(settings()), &PolicySource::new(policy))
    }

    pub(crate) fn with(builder: Builder, policy: &PolicySource) -> Self {
        let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(START.parse().unwrap()));
        let gate = builder.clock(clock.clone()).init(dir.path(), policy);
        Self { gate: gate.unwrap_or_else(|error| panic!("{error}")), clock, dir }
    }

    /// As another process, or the same one after a restart, would have it.
    pub(crate) fn reopen(&self, mut settings: Settings) -> Gate {
        settings.ledger.url = self.gate.settings().ledger.url.clone();
        Gate::builder().settings(settings).clock(self.clock.clone()).open(self.dir.path()).unwrap()
    }

    pub(crate) fn token(&self, call: &Call) -> String {
        let decision = self.gate.issue(call);
        decision.token.clone().unwrap_or_else(|| panic!("{decision}"))
    }

    pub(crate) fn redeem(&self, token: &str, call: &Call) -> Decision {
        self.gate.redeem(&redemption(token, call)).into()
    }

    pub(crate) fn authorize(&self, call: &Call) -> Decision {
        self.gate.authorize(call).into()
    }

    /// Proposes `call`, which must then wait for a person.
    pub(crate) fn pending(&self, call: &Call) -> oncegate::IntentId {
        let decision = self.gate.propose(call);
        assert_eq!(decision.code, Code::HumanApprovalRequired, "{decision}");
        decision.intent_id.unwrap()
    }

    pub(crate) fn approved(&self, call: &Call) -> oncegate::IntentId {
        let id = self.pending(call);
        assert!(self.gate.approve(id, &Approver::new("bob")).unwrap().is_allow());
        id
    }

    pub(crate) fn swap(&self, policy: &str) {
        let pushed = self.gate.admin().push_policy(&PolicySource::new(policy));
        self.gate
            .admin()
            .activate_policy(pushed.unwrap_or_else(|error| panic!("{error}")).version)
            .unwrap();
    }

    pub(crate) fn audit(&self) -> Vec<Record> {
        self.gate.audit().records(0, usize::MAX).unwrap()
    }
}

pub(crate) fn redemption(token: &str, call: &Call) -> Redemption {
    Redemption::new(&call.caller.agent, &call.tool, &call.arguments, token)
}

#[track_caller]
pub(crate) fn assert_replays(gate: &Gate) {
    let trust = audit::Trust::new(&gate.audit().checkpoint().unwrap().public_key).unwrap();
    let replayed = audit::replay(gate, &trust, gate.settings()).unwrap();
    assert!(replayed.ok, "{replayed:#?}");
}

/// Whether `text` is in any file under `dir`, or in one of the database server's.
pub(crate) fn is_on_disk(dir: &Path, text: &str) -> bool {
    search_files(dir, text, &[])
}

/// The same, but for Postgres's write-ahead log, which keeps old rows until it is recycled.
pub(crate) fn outlives_erasure(dir: &Path, text: &str) -> bool {
    search_files(dir, text, &["--exclude-dir=pg_wal"])
}

/// The gate may be running in this process, and closing a file would drop its locks, so another
/// process looks.
fn search_files(dir: &Path, text: &str, options: &[&str]) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-rqsaF", "-e", text]).args(options).arg(dir);
    if let Ok(server) = std::env::var("TEST_LEDGER") {
        grep.arg(std::env::var("TEST_LEDGER_FOLDER").unwrap());
        if server.starts_with("postgres") {
            let flushed = Command::new("psql").args([&server, "-Xqc", "CHECKPOINT"]).status();
            assert!(flushed.unwrap().success());
        }
    }
    // A server may remove a file during the search, and then it is made again.
    let mut statuses = (0..20).map(|_| grep.status().unwrap().code());
    statuses.find(|status| matches!(status, Some(0 | 1))).unwrap() == Some(0)
}

/// An empty working folder for the binary.
pub(crate) struct Shell {
    pub(crate) dir: TempDir,
}

pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn with_gate(policy: &str) -> Self {
        let shell = Self::new();
        shell.write("policy.toml", policy);
        let ledger = settings().ledger.url;
        shell.run(&format!("init --policy policy.toml --ledger {}", ledger.reveal())).expect(0);
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// `program`, with the binary on its PATH and no setting of the test's own environment.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("ONCEGATE_")) {
            command.env_remove(name);
        }
        let binaries = Path::new(env!("CARGO_BIN_EXE_oncegate")).parent().unwrap();
        command.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        // Otherwise a folder with no gate would use that of whoever runs the tests.
        command.env("ONCEGATE_DIR", ".oncegate");
        command.current_dir(self.dir.path()).env("ONCEGATE_CACHE_DIR", cache());
        command
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_oncegate"));
        command.args(line.split(' '));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    pub(crate) fn script(&self, script: &str) -> Ran {
        self.program("bash").args(["-c", script]).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert_contains(&format!("{}{}", self.stdout, self.stderr), text);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub(crate) fn text(&self, key: &str) -> String {
        self.json()[key].as_str().unwrap_or_else(|| panic!("no {key} in {}", self.stdout)).into()
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// A read that vouches and marks, and two tools that need a vouched address.
pub(crate) const MAIL: &str = "
[tools.contacts]
action = 'read'
resource = 'contacts'
risk = 'low'
vouches = { address = ['/*/email'] }
fields.query = { type = 'text', optional = true }

[tools.inbox]
action = 'read'
resource = 'mail'
risk = 'low'
marks = ['secret']

[tools.send]
action = 'send'
resource = 'mail'
risk = 'medium'
fields.to = { type = 'email', ask_unless_vouched = 'address' }
fields.body = { type = 'text', optional = true, links = 'url' }

[tools.post]
action = 'send'
resource = 'web'
risk = 'medium'
ask_after = ['secret']
fields.n = { type = 'integer', optional = true }
";

/// Such as `unvouched to, mark secret`, or else the code.
pub(crate) fn asks(decision: &Decision) -> String {
    let asks = decision.asks.iter().map(|ask| {
        let subject = ask.field.as_ref().or(ask.mark.as_ref()).or(ask.budget.as_ref());
        format!("{} {}", ask.why, subject.map_or("", |subject| subject)).trim().to_owned()
    });
    Some(Vec::from_iter(asks).join(", "))
        .filter(|asks| !asks.is_empty())
        .unwrap_or(decision.code.to_string())
}

impl Desk {
    pub(crate) fn begin(&self, prompt: &str) -> oncegate::TaskId {
        self.gate.begin_task(&oncegate::NewTask::new(&alice()).prompt(prompt)).unwrap().task.task_id
    }

    /// Runs a call that needs no person, and settles it with `result`.
    pub(crate) fn returns(&self, call: &Call, result: &str) -> oncegate::view::Intent {
        let permit = self.gate.authorize(call).permit().unwrap();
        self.gate.settle_with_result(permit.intent_id(), result).unwrap()
    }
}

/// A payment that always asks, and offers a grant.
pub(crate) const PAY: &str = "
[tools.pay]
action = 'send'
resource = 'money'
risk = 'high'
grant = { same = ['to'], for = '1h', calls = 5 }
fields.to = 'token'
fields.amount = { type = 'money', currency = 'EUR', max_per_call = '500 EUR' }
fields.note = { type = 'text', optional = true }
";

pub(crate) fn pay(to: &str, amount: usize) -> Call {
    call("pay", &format!(r#"{{"to":"{to}","amount":{amount}}}"#))
}

pub(crate) fn granting(seconds: Option<u32>, calls: Option<u32>) -> oncegate::Consent {
    oncegate::Consent::default().grant(oncegate::GrantRequest::new(seconds, calls))
}

impl Desk {
    /// Has bob approve `call` with the most that its policy offers.
    pub(crate) fn granted(&self, call: &Call) -> oncegate::IntentId {
        let answer = self.gate.approve_with(
            self.pending(call),
            &Approver::new("bob"),
            &granting(None, None),
        );
        answer.unwrap().grant_id.unwrap()
    }

    /// What a call would get, as `asks` gives it.
    pub(crate) fn would(&self, call: &Call) -> String {
        asks(&self.gate.check(call))
    }
}
