//! Inviting people again, removing them, and quorums that too few could meet.

use oncegate::{Actor, Approver, Code, Identity, Role};

use crate::support::*;

#[test]
fn removing_a_person_ends_their_keys_and_their_unspent_approvals() {
    let desk = Desk::new(&format!("{PAY}approval = {{ count = 2 }}"));
    desk.gate.admin().invite(&Identity::new("bob", [Role::Approver])).unwrap();
    let key = |name: &str, role| {
        let mut identity = Identity::new(name, [role]);
        identity.user = Some("Bob".into());
        desk.gate.admin().add_key(&identity, None).unwrap().key
    };
    let keys = [key("phone", Role::Approver), key("assistant", Role::Agent)];
    let approve = |id, name: &str| desk.gate.approve(id, &Approver::new(name)).unwrap();
    let [half, whole, others] = ["a", "b", "c"].map(|to| desk.pending(&pay(to, 1)));
    for (id, name) in
        [(half, "bob"), (whole, "bob"), (whole, "carol"), (others, "carol"), (others, "dan")]
    {
        approve(id, name);
    }
    desk.gate.admin().remove_person("BOB").unwrap();
    assert_eq!(
        keys.map(|key| desk.gate.admin().authenticate(&key).unwrap().is_some()),
        [false, true]
    );
    assert_eq!(approve(half, "carol").code, Code::HumanApprovalRequired);
    assert_eq!(["b", "c"].map(|to| desk.authorize(&pay(to, 1)).is_allow()), [false, true]);
    assert!(desk.gate.admin().remove_person("bob").is_err());
    assert_replays(&desk.gate);
}

#[test]
fn a_second_invitation_warns_of_what_it_drops_and_a_short_quorum_is_reported() {
    let shell = Shell::with_gate(&format!("{PAY}approval = {{ count = 2, groups = ['finance'] }}"));
    shell.run("person invite bob --group finance --role approver,operator").expect(0);
    shell.run("key add Bob --role approver --group finance").expect(0);
    shell.run("status").says("`pay` needs approval by 2 from finance, and the gate knows 1");
    shell.run("person invite carol --group finance --role approver,auditor").expect(0);
    assert_eq!(
        shell
            .run("person invite carol --keep --group hr")
            .expect(0)
            .stderr
            .matches("warning")
            .count(),
        0
    );
    assert!(!shell.run("status").stdout.contains("needs approval"));
    shell.run("person invite carol --group hr").says("the group finance").says("knows 1");
}

#[test]
fn a_second_invitation_changes_only_what_it_is_given() {
    let shell = Shell::with_gate(PAY);
    let ann_after = |options: &str| {
        shell.run(&format!("person invite {options}")).expect(0);
        let ann = &shell.run("person list --json").json()[0]["identity"];
        format!("{} {} {}", ann["name"], ann["roles"], ann["groups"]).replace('"', "")
    };
    assert_eq!(ann_after("ann --role auditor --group hr"), "ann [auditor] [hr]");
    assert_eq!(ann_after("ANN"), "ann [auditor] [hr]");
    assert_eq!(ann_after("ann --group legal"), "ann [auditor] [legal]");
    assert_eq!(ann_after("ann --role operator"), "ann [operator] [legal]");
}

#[test]
fn revoking_a_key_voids_what_was_approved_or_issued_with_it_and_nothing_else() {
    for role in [Role::Approver, Role::ApprovalApp, Role::Issuer] {
        let desk = Desk::new(PAY);
        let [leaked, other] = ["leaked", "other"].map(|name| {
            let id =
                desk.gate.admin().add_key(&Identity::new(name, [role]), None).unwrap().entry.id;
            desk.gate.acting_as(Actor::operator(name).with_credential(&format!("key {id}")))
        });
        for (gate, to) in [(&leaked, "a"), (&other, "b")] {
            if role == Role::Issuer {
                assert!(gate.issue(&pay(to, 5)).is_allow());
            } else {
                let id = desk.pending(&pay(to, 5));
                gate.approve_with(id, &Approver::new("bob"), &granting(None, None)).unwrap();
            }
        }
        assert_eq!(desk.gate.admin().revoke_keys("leaked").unwrap().intents.len(), 1);
        assert_eq!(["a", "b"].map(|to| desk.authorize(&pay(to, 5)).is_allow()), [false, true]);
        let has_grants = role != Role::Issuer;
        assert_eq!(
            ["a", "b"].map(|to| desk.authorize(&pay(to, 4)).is_allow()),
            [false, has_grants]
        );
        assert_replays(&desk.gate);
    }
}

#[test]
fn a_revoked_keys_approval_does_not_count_towards_a_quorum() {
    let desk = Desk::new(&format!("{PAY}approval = {{ count = 2 }}"));
    desk.gate.admin().add_key(&Identity::new("bob", [Role::Approver]), None).unwrap();
    let id = desk.pending(&pay("a", 1));
    desk.gate.approve(id, &Approver::new("Bob")).unwrap();
    desk.gate.admin().revoke_keys("bob").unwrap();
    assert!(desk.gate.approve(id, &Approver::new("carol")).is_err());
    assert_eq!(desk.authorize(&pay("a", 1)).code, Code::HumanApprovalRequired);
    assert_replays(&desk.gate);
}
