//! The standing of people who come from an identity provider, as time passes.

use oncegate::{Approver, Error, Finding, Identity, Member, Role};

use crate::support::*;

const RECHECK: i64 = 120;
const GRACE: i64 = 180;

fn kim() -> Member {
    Member { identity: Identity::new("kim", [Role::Approver]), subject: "1".into() }
}

fn check(desk: &Desk, finding: Finding) {
    let [handle] = desk.gate.admin().members_to_check().unwrap()[..] else {
        panic!("nobody is due")
    };
    let check = desk.gate.admin().begin_member_check(handle).unwrap().unwrap();
    assert!(
        desk.gate.admin().begin_member_check(handle).unwrap().is_none(),
        "a token is used twice"
    );
    desk.gate.admin().end_member_check(check, finding).unwrap();
}

#[test]
fn a_provider_that_stays_silent_suspends_a_member_and_ends_nothing() {
    let desk = Desk::new(REFUNDS);
    let session =
        desk.gate.admin().sign_in_member(&kim(), Some("refresh-me"), false).unwrap().session;
    let approve = |amount| desk.gate.approve(desk.pending(&refund(amount)), &Approver::new("Kim"));
    assert!(!is_on_disk(desk.dir.path(), "refresh-me"));
    assert_eq!(desk.gate.admin().members_to_check().unwrap(), []);

    desk.clock.advance(RECHECK);
    check(&desk, Finding::Unknown);
    approve("1").unwrap();
    desk.clock.advance(GRACE);
    assert!(matches!(approve("2"), Err(Error::Forbidden(_))));
    assert!(desk.gate.admin().signed_in(&session).unwrap().is_none());
    // Their API key can still pull a brake.
    desk.gate.admin().refuse_if_disowned("kim").unwrap();

    check(&desk, Finding::Member(kim().into()));
    approve("2").unwrap();
    assert!(desk.gate.admin().signed_in(&session).unwrap().is_some());
    assert!(desk.authorize(&refund("1")).is_allow());
    assert_replays(&desk.gate);
}

#[test]
fn a_check_that_a_new_sign_in_has_overtaken_changes_nothing() {
    let desk = Desk::new(REFUNDS);
    desk.gate.admin().sign_in_member(&kim(), Some("old"), false).unwrap();
    desk.clock.advance(RECHECK);
    let handle = desk.gate.admin().members_to_check().unwrap()[0];
    let late = desk.gate.admin().begin_member_check(handle).unwrap().unwrap();
    let session = desk.gate.admin().sign_in_member(&kim(), Some("new"), false).unwrap().session;
    desk.gate.admin().end_member_check(late, Finding::Disowned).unwrap();
    assert!(desk.gate.admin().signed_in(&session).unwrap().is_some());

    desk.clock.advance(RECHECK);
    check(&desk, Finding::Disowned);
    assert!(desk.gate.admin().signed_in(&session).unwrap().is_none());
    assert!(desk.gate.admin().refuse_if_disowned("kim").is_err());
}

#[test]
fn the_approval_of_a_member_who_cannot_be_checked_ends_with_the_providers_word() {
    let desk = Desk::new(REFUNDS);
    desk.gate.admin().sign_in_member(&kim(), None, false).unwrap();
    desk.gate.approve(desk.pending(&refund("1")), &Approver::new("kim")).unwrap();
    desk.clock.advance(RECHECK + GRACE);
    assert_eq!(desk.gate.admin().members_to_check().unwrap(), []);
    assert!(!desk.authorize(&refund("1")).is_allow());

    desk.gate.admin().sign_in_member(&kim(), None, false).unwrap();
    desk.gate.approve(desk.pending(&refund("2")), &Approver::new("kim")).unwrap();
}
