//! `golden.txt` has the bytes that the first release wrote for each type and variant that it stores.
//! If a test here fails, users' ledgers would not open: change the code, never that file.

use std::fmt::Debug;

use oncegate_core::{
    Action, ApiKey, Approval, Caller, Code, Debit, Digest, HeldPasskey, Identity, Intent, IntentId,
    JsonText, Outcome, OwnerKey, Passkey, Person, Quorum, Risk, Role, State, Time,
};

use super::*;
use crate::counter::{Counter, Sum, Sums};
use crate::values::{
    Allowance, Attempt, AttemptId, BulkRevocation, ClockHistory, Cursor, Listed, StoredPolicy,
    TreeEdge, Upcoming, Watched,
};

#[track_caller]
fn holds<T: Stored + PartialEq + Debug>(name: &str, value: &T) {
    let mut lines = include_str!("golden.txt").lines();
    let golden = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect(name);
    assert_eq!(hex::encode(encode(value).unwrap()), golden, "{name}");
    assert_eq!(&decode::<T>(&hex::decode(golden).unwrap()).unwrap(), value, "{name}");
}

#[track_caller]
fn is<T: Stored + PartialEq + Debug>(value: &T, text: &str) {
    let bytes = encode(value).unwrap();
    assert!(bytes.ends_with(text.as_bytes()), "{}", String::from_utf8_lossy(&bytes));
    assert_eq!(&decode::<T>(&bytes).unwrap(), value);
}

/// Each is another, so that two fields which change places are noticed.
fn at(seconds: i64) -> Time {
    Time::from_unix_ms(1_767_607_200_123).plus_seconds(seconds)
}

fn digest(byte: u8) -> Digest {
    Digest([byte; 32])
}

fn head() -> Head {
    Head {
        deployment: "0123456789abcdef".into(),
        secret_check: Some(digest(1)),
        active: Some(digest(2)),
        frozen: true,
        frozen_seq: 300,
        previous: vec![digest(3)],
        retired_keys: vec!["old".into()],
        pruned_at: at(0),
        revocations: Vec::new(),
        task_rules_seq: 0,
        scoped_freezes: 0,
        upgraded_seq: 0,
        ended_seq: 0,
    }
}

pub(crate) fn intent() -> Intent {
    let approval = Approval {
        name: "bob".into(),
        groups: vec!["ops".into()],
        at: at(1),
        passkey: true,
        credential: None,
    };
    let debit = Debit {
        budget: "refunds".into(),
        owner: OwnerKey([4; 16]),
        amount: "18.00".parse().unwrap(),
        unit: "CNY".into(),
    };
    Intent {
        id: IntentId::new(at(0), [1; 12]),
        stored_with: Some(300),
        state: State::Pending,
        deadline: at(2),
        ttl_seconds: 120,
        caller: Caller::new("zoë", "bot").permissions(["write:orders"]).attribute("tier", "gold"),
        tool: "refund".into(),
        target: None,
        task: None,
        asks: Vec::new(),
        approval_vouches: false,
        action: Action::Write,
        resource: "orders".into(),
        call_id: None,
        only_reads: false,
        risk: Risk::High,
        arguments: Some(JsonText::from_stored(r#"{"a":1}"#)),
        has_secrets: true,
        args_hash: digest(2),
        policy_version: digest(3),
        summary: "Refund".into(),
        ask: Some("why".into()),
        quorum: Quorum::new(2, vec!["hr".into()], true),
        approvals: vec![approval],
        request: Default::default(),
        debits: vec![debit],
        limits: vec!["100.00".parse().unwrap()],
    }
}

fn identity(roles: &[Role]) -> Identity {
    let mut identity = Identity::new("app", roles.iter().copied());
    identity.user = Some("kim".into());
    identity.permissions = vec!["read:*".into()];
    identity.attributes = [("a".into(), "1".into()), ("b".into(), "2".into())].into();
    identity.groups = vec!["ops".into()];
    identity
}

#[test]
fn an_intent_keeps_its_bytes_in_each_state_action_and_risk() {
    let spent =
        |attempt, outcome| State::Spent { at: at(3), executor: "app".into(), attempt, outcome };
    for state in [
        State::Pending,
        State::Approved,
        State::Issued { at: at(3) },
        spent(None, None),
        spent(Some(digest(5)), Some(Outcome::Done)),
        spent(None, Some(Outcome::Failed)),
        State::Rejected { reason: "no".into() },
        State::Void(Code::Expired),
        State::Void(Code::Revoked),
        State::Void(Code::PolicyChanged),
    ] {
        holds(&format!("intent-{}", state.name()), &Intent { state, ..intent() });
    }
    for (action, risk) in [
        (Action::Read, Risk::Low),
        (Action::Send, Risk::Medium),
        (Action::Delete, Risk::Critical),
        (Action::Execute, Risk::High),
    ] {
        let bare = Intent { arguments: None, ask: None, only_reads: true, ..intent() };
        holds(&format!("intent-{action}"), &Intent { action, risk, has_secrets: false, ..bare });
    }
}

#[test]
fn keys_and_people_keep_their_bytes_in_each_role() {
    use Role::{Agent, Approver, Auditor, Executor, Issuer, Operator};
    for role in [Agent, Executor, Issuer, Approver, Operator, Auditor] {
        let key = ApiKey::new(&digest(1), identity(&[role]), at(0), Some(at(1)));
        holds(&format!("key-{role}"), &key);
    }
    let passkey =
        Passkey { id: "id".into(), public_key: "der".into(), algorithm: -7, rp_id: "gate".into() };
    let person = Person {
        identity: identity(&[Approver, Auditor]),
        invitation: Some((digest(1), at(0))),
        passkeys: vec![HeldPasskey { passkey, counter: 300, last_challenge: at(1) }],
        sessions: vec![(digest(2), at(2))],
        membership: None,
    };
    holds("person", &person);
}

#[test]
fn all_other_values_keep_their_bytes() {
    holds("head", &head());
    holds("head-empty", &Head::default());
    holds("index", &vec![Listed { id: intent().id, deadline: at(1), issued: true }]);
    holds("attempt", &Attempt { intent: intent().id, id_key: None });
    holds("text", &String::from("a key or a checkpoint"));
    holds("cursor", &Cursor { seq: 300, holder: u64::MAX, held_until: at(0) });
    holds("tree-edge", &TreeEdge { size: 300, checkpoint: "note".into(), roots: vec![digest(1)] });
    let counter = Counter {
        raises: Default::default(),
        budget: "refunds".into(),
        owner_key: OwnerKey([4; 16]),
        owner: Some("user kim".into()),
        unit: "CNY".into(),
        limit: "100.00".parse().unwrap(),
        sums: Sums(vec![Sum { first: at(0), last: at(5), amount: "18.50".parse().unwrap() }]),
    };
    holds("counter", &counter);
    let policy = StoredPolicy {
        version: digest(1),
        module: digest(2),
        config: digest(3),
        name: "policy.toml".into(),
        pushed_at: at(0),
        signatures: vec!["note".into()],
        inherited_rules: Default::default(),
        layers: [("main".into(), None)].into(),
    };
    holds("policy", &policy);
}

#[test]
fn bookkeeping_keeps_its_text() {
    let (id, hash) = (intent().id, digest(1));
    is(&Attempt { intent: id, id_key: Some(hash) }, &format!(r#"{{"id_key":"{hash}"}}"#));
    let attempts = AttemptId { policies: vec![hash], latest_intent: Some(id) };
    is(&attempts, &format!(r#"{{"policies":["{hash}"],"latest_intent":"{id}"}}"#));
    let entry = oncegate_core::StackEntry { version: hash, targets: Some(["shop".into()].into()) };
    let layers = crate::values::Layers {
        active: Some(oncegate_core::Stack([("a".into(), entry)].into())),
        previous: [("a".into(), vec![hash])].into(),
    };
    let active = format!(r#"{{"a":{{"version":"{hash}","targets":["shop"]}}}}"#);
    is(&layers, &format!(r#"{{"active":{active},"previous":{{"a":["{hash}"]}}}}"#));
    is(&Watched { version: Some(hash) }, &format!(r#"{{"version":"{hash}"}}"#));
    let [latest, peak, charged_until] = [1, 2, 3].map(Time::from_unix_ms);
    let clocks = ClockHistory { latest, peaks: vec![(peak, 9)], charged_until };
    is(&clocks, r#"{"latest":1,"peaks":[[2,9]],"charged_until":3}"#);
    is(&Allowance { since: latest, used_bytes: 2 }, r#"{"since":1,"used_bytes":2}"#);
    is(&Upcoming { version: None, compiling: vec![7] }, r#"{"version":null,"compiling":[7]}"#);
    let revocations = vec![BulkRevocation { seq: 9, at: latest, whose: vec![hash] }];
    is(&Head { revocations, ..head() }, &format!(r#"{{"marks":[[9,1,["{hash}"]]]}}"#));
}

#[test]
fn the_key_spaces_keep_their_bytes() {
    use Space::*;
    let spaces = [
        Head,
        Open,
        Closed,
        Call,
        Waiting,
        Attempt,
        Counter,
        Policy,
        Content,
        SigningKey,
        ApiKey,
        Person,
        Cursor,
        Checkpoint,
        TreeEdge,
        Clock,
        AttemptId,
        Watched,
        Allowance,
        Upcoming,
        Probe,
        Task,
        Facts,
        Pair,
        Sweep,
        Grant,
        GrantsOfScope,
        GrantEnds,
        Promised,
        Answered,
    ];
    assert_eq!(&spaces.map(|space| space as u8), b"hocswabpmkyurneCAWLUPtfgSGiEqR");
}

#[test]
fn no_release_reads_the_head_of_a_later_format() {
    assert_eq!(decode_head(&encode(&head()).unwrap()).unwrap(), (head(), 1));

    let mut bytes = encode_head(&head()).unwrap();
    assert!(postcard::from_bytes::<v1::Head>(&bytes).is_err());
    assert_eq!(decode_head(&bytes).unwrap(), (head(), 3));

    bytes[UNREADABLE_IN_FORMAT_1.len()] = 4;
    assert!(decode_head(&bytes).unwrap_err().to_string().contains("format version 4"));
}

#[test]
fn a_target_follows_the_bytes_of_format_1() {
    let targeted = Intent { target: Some("staging".into()), ..intent() };
    let first = encode(&intent()).unwrap();
    assert_eq!(encode(&targeted).unwrap(), [&first[..], br#"{"target":"staging"}"#].concat());
}

#[test]
fn grants_and_answers_keep_their_text() {
    use oncegate_core::{
        Extras, Grant, GrantOffer, GrantScope, GrantTerms, MoneySum, Replacement, Request,
    };
    let (id, key, terms) = (intent().id, digest(1), GrantTerms::new(60, 5));
    let sums = vec![MoneySum { field: "/0".into(), unit: "EUR".into(), amount: Some(18.into()) }];
    let scope = GrantScope { key, offer: GrantOffer::new(vec!["to".into()], terms), sums };
    let scope_text =
        format!(r#"{{"key":"{key}","same":["to"],"most":[60,5],"sums":[["/0","EUR","18"]]}}"#);
    let offer = Request { scope: Some(scope.clone()), ..Request::default() };
    is(
        &Intent { request: offer, ..intent() },
        &format!(r#"{{"request":{{"scope":{scope_text}}}}}"#),
    );
    let answered = Request {
        was_frozen: false,
        was_resent: false,
        outlived_freeze: false,
        uncorrected: Vec::new(),
        context: Default::default(),
        waits_seconds: None,
        filed_by: Some("app".into()),
        scope: None,
        extras: vec![Extras {
            name: "bob".into(),
            grant: Some(terms),
            overruns: vec!["day".into()],
        }],
        grant_id: Some(id),
        rejected_by: Some("kim".into()),
        replaces: Some(id),
        replacement: Some(Replacement::new(id, JsonText::from_stored("{}"))),
    };
    let text = concat!(
        r#"{"filed_by":"app","extras":[["bob",[60,5],["day"]]],"grant_id":"ID","rejected_by":"kim","#,
        r#""replaces":"ID","replacement":["ID","{}"]}}"#
    );
    is(&Intent { request: answered, ..intent() }, &text.replace("ID", &id.to_string()));
    let grant = Grant {
        id,
        scope,
        user: "kim".into(),
        agent: "bot".into(),
        tool: "pay".into(),
        target: None,
        task: None,
        summary: "Pay".into(),
        values: Vec::new(),
        approvals: intent().approvals,
        terms,
        began_at: Time::from_unix_ms(5),
        began_with: 3,
        used: 2,
    };
    let text = concat!(
        r#""user":"kim","agent":"bot","tool":"pay","target":null,"task":null,"summary":"Pay","#,
        r#""approvals":[["bob",["ops"],1767607201123,true]],"terms":[60,5],"began_at":5,"began_with":3,"used":2}"#
    );
    is(&grant, &format!(r#"{{"id":"{id}","scope":{scope_text},{text}"#));
    is(&crate::values::GrantEnds { ends: vec![(key, 9)] }, &format!(r#"{{"ends":[["{key}",9]]}}"#));
}

#[test]
fn tasks_keep_their_text() {
    use crate::values::{Bucket, Pair, Sweep, Voucher};
    use oncegate_core::{Reason, Task, TaskId, TaskLink, Why};

    let (id, used_at) = (TaskId::new(at(0), [2; 12]), Time::from_unix_ms(5));
    let task = Task {
        session: None,
        id,
        began_with: 3,
        caller: Caller::new("kim", "bot"),
        title: Some("Rent".into()),
        idle_seconds: Some(60),
        used_at,
        used_with: 4,
        end: Some(Code::Expired),
        marks: ["secret".into()].into(),
        facts: 2,
        key: None,
        maker_key: None,
    };
    let text = concat!(
        r#""began_with":3,"user":"kim","agent":"bot","permissions":[],"attributes":{},"#,
        r#""title":"Rent","idle_seconds":60,"used_at":5,"used_with":4,"end":"EXPIRED","#,
        r#""marks":["secret"],"facts":2,"key":null,"maker_key":null}"#
    );
    is(&task, text);
    let pair = Pair { live_tasks: 1, standing: None, marks: [("secret".into(), 9)].into() };
    is(&pair, r#"{"live_tasks":1,"standing":null,"marks":{"secret":9}}"#);
    let bucket =
        Bucket(vec![Voucher { seq: 3, at: used_at, is_result: true, keys: vec![[17; 16]] }]);
    is(&bucket, &format!(r#"{{"vouchers":[[3,5,true,"{}"]]}}"#, "1".repeat(32)));
    is(&crate::values::Session { task: Some(id) }, &format!(r#"{{"task":"{id}"}}"#));
    is(&Sweep { after: Some(id) }, &format!(r#"{{"after":"{id}"}}"#));
    is(&Head { task_rules_seq: 7, ..head() }, r#"{"task_rules_seq":7}"#);

    let asking = Intent { asks: vec![Reason::new(Why::Risk)], ..intent() };
    is(&asking, r#"{"asks":[["risk",[null,null,null,null]]]}"#);
    let task = Some(TaskLink { id, is_standing: true, title: None });
    let text = format!(r#"{{"task":"{id}","is_standing":true,"approval_vouches":true}}"#);
    is(&Intent { task, approval_vouches: true, ..intent() }, &text);
}

#[test]
fn a_field_that_a_later_release_added_is_never_skipped() {
    let mut bytes = encode(&intent()).unwrap();
    bytes.extend(br#"{"only_on_mondays":true}"#);
    assert!(decode::<Intent>(&bytes).unwrap_err().to_string().contains("a newer Oncegate"));
}

#[test]
fn freezes_raises_and_the_archive_keep_their_bytes() {
    use crate::values::{Archive, Postings, Segment, Strikes};
    let (one, two) = (Time::from_unix_ms(1), Time::from_unix_ms(2));
    is(&Head { scoped_freezes: 1, ..head() }, r#"{"scoped_freezes":1}"#);
    let mut freeze = oncegate_core::Freeze::default();
    (freeze.scope, freeze.at, freeze.record) = ("all".into(), one, 9);
    is(&freeze, r#"{"scope":"all","name":null,"reason":null,"by":null,"at":1,"record":9}"#);
    is(
        &Strikes { mismatches: vec![one], refusals: vec![two] },
        r#"{"mismatches":[1],"refusals":[2]}"#,
    );
    let mut counter = Counter::new(&intent().debits[0]);
    counter.raises.add(crate::counter::Raise { from: one, until: two, amount: 5.into() });
    is(&counter, r#"{"raises":[[1,2,"5"]]}"#);
    let archive = Archive {
        place: "/a".into(),
        length: 2,
        trimmed: 1,
        reserved: vec!["r".into()],
        garbage: Vec::new(),
        copied_from: Vec::new(),
    };
    is(&archive, r#"{"place":"/a","length":2,"trimmed":1,"reserved":["r"],"garbage":[]}"#);
    let segment = Segment { name: "s".into(), first: 1, last: 2, digest: Digest([7; 32]) };
    is(&segment, &format!(r#"{{"name":"s","first":1,"last":2,"digest":"{}"}}"#, segment.digest));
    is(&Postings(vec![1, 2]), "\x02\x01\x02");
}
