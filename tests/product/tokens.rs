//! Tokens: what they bind, and what cannot be done to them.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use oncegate::{Algorithm, Code, Error, Gate, KeySigner, PolicySource, Signer, VerifyingKey};
use serde_json::{Value, json};

use crate::support::*;

fn part(token: &str, index: usize) -> Vec<u8> {
    BASE64.decode(token.split('.').nth(index).unwrap()).unwrap()
}

fn with_part(token: &str, index: usize, bytes: impl AsRef<[u8]>) -> String {
    let mut parts: Vec<_> = token.split('.').map(String::from).collect();
    parts[index] = BASE64.encode(bytes);
    parts.join(".")
}

fn edited(token: &str, index: usize, key: &str, value: Value) -> String {
    let mut object: Value = serde_json::from_slice(&part(token, index)).unwrap();
    object[key] = value;
    with_part(token, index, object.to_string())
}

fn own_key(desk: &Desk) -> KeySigner {
    KeySigner::from_pem(&std::fs::read_to_string(desk.dir.path().join("keys/signing.key")).unwrap())
        .unwrap()
}

#[test]
fn any_change_to_a_token_is_tampering_under_each_algorithm() {
    for algorithm in [Algorithm::Es256, Algorithm::Hs256, Algorithm::EdDsa, Algorithm::Rs256] {
        let desk = Desk::with(
            Gate::builder().settings(settings()).algorithm(algorithm),
            &PolicySource::example(),
        );
        let token = desk.token(&refund("18"));
        let claims: serde_json::Map<_, _> = serde_json::from_slice(&part(&token, 1)).unwrap();
        let names = [
            "agent",
            "amount",
            "args_hash",
            "aud",
            "exp",
            "iat",
            "iss",
            "jti",
            "policy_version",
            "sub",
            "tool",
        ];
        assert!(names.iter().all(|name| claims.contains_key(*name)));
        assert_eq!(claims["amount"], json!(["18.00 CNY"]));

        let mut signature = part(&token, 2);
        signature[0] ^= 1;
        let mut forgeries = vec![
            with_part(&token, 2, signature),
            String::new(),
            "a.b.c".into(),
            format!("{token}."),
        ];
        forgeries.push(with_part(&edited(&token, 0, "alg", json!("none")), 2, ""));
        forgeries.extend(["HS384", "ES384"].map(|alg| edited(&token, 0, "alg", json!(alg))));
        forgeries.extend(["kid", "typ"].map(|key| edited(&token, 0, key, json!("mallory"))));
        for (name, value) in claims {
            forgeries.push(edited(
                &token,
                1,
                &name,
                value.as_i64().map_or(json!("mallory"), |n| json!(n + 1)),
            ));
        }
        for forgery in forgeries {
            let decision = desk.redeem(&forgery, &refund("18"));
            assert_eq!(
                (decision.code, decision.intent_id),
                (Code::IntentTampered, None),
                "{forgery}"
            );
        }
        assert!(!is_on_disk(desk.dir.path(), "mallory"), "nothing in a forged token is logged");
        assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Ok);
        assert!(!is_on_disk(desk.dir.path(), token.rsplit('.').next().unwrap()));
        assert_eq!(
            desk.gate.admin().jwks().unwrap() == r#"{"keys":[]}"#,
            algorithm == Algorithm::Hs256
        );
    }
}

#[test]
fn a_good_token_is_bound_to_its_agent_tool_and_deployment() {
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&refund("18"));
    let mut by_another_agent = refund("18");
    by_another_agent.caller.agent = "other".into();
    assert_eq!(desk.redeem(&token, &by_another_agent).code, Code::WrongAgent);
    assert_eq!(
        desk.redeem(&token, &call("read_order", r#"{"order_id":"0018"}"#)).code,
        Code::IntentMismatch
    );
    assert_eq!(desk.redeem(&token, &call("delete_customer", "{}")).code, Code::ToolNotAllowed);

    let same_key = Desk::with(
        Gate::builder().settings(settings()).signer(own_key(&desk)),
        &PolicySource::example(),
    );
    for elsewhere in [Desk::new(REFUNDS), same_key] {
        assert_eq!(elsewhere.redeem(&token, &refund("18")).code, Code::IntentTampered);
    }
    assert_eq!(desk.redeem(&token, &refund("18")).code, Code::Ok);
}

#[test]
fn a_second_valid_signature_over_a_spent_token_is_a_replay() {
    const ORDER: [u128; 2] =
        [0xffffffff_00000000_ffffffff_ffffffff, 0xbce6faad_a7179e84_f3b9cac2_fc632551];
    let desk = Desk::new(REFUNDS);
    let token = desk.token(&refund("18"));
    let signature = part(&token, 2);
    let half = |start: usize| u128::from_be_bytes(signature[start..start + 16].try_into().unwrap());
    let (low, borrow) = ORDER[1].overflowing_sub(half(48));
    let high = ORDER[0] - half(32) - u128::from(borrow);
    let twin =
        with_part(&token, 2, [&signature[..32], &high.to_be_bytes(), &low.to_be_bytes()].concat());
    assert_ne!(twin, token);
    assert_eq!(
        [&token, &twin].map(|token| desk.redeem(token, &refund("18")).code),
        [Code::Ok, Code::Replay]
    );
}

#[test]
fn a_stolen_signing_key_cannot_stand_in_for_an_approval() {
    let desk = Desk::new(REFUNDS);
    let (token, waiting) = (desk.token(&refund("18")), desk.pending(&refund("18")));
    let forged = edited(&token, 1, "jti", json!(waiting));
    let signature = own_key(&desk).sign(forged.rsplit_once('.').unwrap().0.as_bytes()).unwrap();
    assert_eq!(
        desk.redeem(&with_part(&forged, 2, signature), &refund("18")).code,
        Code::IntentTampered
    );
}

#[test]
fn a_life_above_the_maximum_is_refused_at_issue_and_at_redemption() {
    let desk = Desk::new(REFUNDS);
    let codes = [120, 121, u64::MAX, 0].map(|ttl| desk.gate.issue(&refund("1").ttl(ttl)).code);
    assert_eq!(
        codes,
        [Code::ApprovedByHuman, Code::TtlTooLong, Code::TtlTooLong, Code::InvalidArguments]
    );
    let mut stricter = settings();
    stricter.lifetimes.token_seconds = 60;
    let clearance =
        desk.reopen(stricter).redeem(&redemption(&desk.token(&refund("1")), &refund("1")));
    assert_eq!(clearance.decision().code, Code::TtlTooLong);
}

#[test]
fn a_token_expires_at_its_exp_and_a_slower_clock_does_not_revive_it() {
    let desk = Desk::new(REFUNDS);
    let [early, late] = [0; 2].map(|_| desk.token(&refund("1").ttl(10)));
    desk.clock.advance(9);
    assert_eq!(desk.redeem(&early, &refund("1")).code, Code::Ok);
    for step in [1, -5] {
        desk.clock.advance(step);
        assert_eq!(desk.redeem(&late, &refund("1")).code, Code::Expired);
    }
}

#[test]
fn a_failing_signer_refuses_the_call_and_loses_no_approval() {
    struct Flaky(KeySigner, Arc<AtomicBool>);
    impl Signer for Flaky {
        fn verifying_key(&self) -> &VerifyingKey {
            self.0.verifying_key()
        }
        fn sign(&self, message: &[u8]) -> oncegate::Result<Vec<u8>> {
            if self.1.load(Ordering::SeqCst) {
                Err(Error::Unavailable("down".into()))
            } else {
                self.0.sign(message)
            }
        }
    }
    let down = Arc::new(AtomicBool::new(true));
    let signer = Flaky(own_key(&Desk::new(REFUNDS)), down.clone());
    let desk =
        Desk::with(Gate::builder().settings(settings()).signer(signer), &PolicySource::example());
    assert_eq!(desk.gate.issue(&refund("18")).code, Code::Unavailable);
    assert_eq!(desk.audit().pop().unwrap().reason_code, Some(Code::Unavailable));

    let id = desk.approved(&refund("18"));
    assert_eq!(desk.gate.collect(id).unwrap().code, Code::Unavailable);
    down.store(false, Ordering::SeqCst);
    assert_eq!(
        desk.redeem(&desk.gate.collect(id).unwrap().token.unwrap(), &refund("18")).code,
        Code::Ok
    );
}

#[test]
fn sqlite_keys_and_ledger_are_for_their_owner_alone() {
    let shell = Shell::new();
    shell.script("umask 000; unset ONCEGATE_CACHE_DIR; oncegate init").expect(0);
    for name in ["", "keys", "keys/signing.key", "keys/secret.key", "ledger.sqlite", "cache"] {
        let mode =
            std::fs::metadata(shell.path(".oncegate").join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}
