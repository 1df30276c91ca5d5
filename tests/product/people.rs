//! Inviting people again, removing them, and quorums that too few could meet.

use oncegate::{Approver, Code, Identity, Role};

use crate::support::*;

#[test]
fn removing_a_person_ends_their_keys_and_their_unspent_approvals() {
    let desk = Desk::new(&format!("{PAY}approval = {{ count = 2 }}"));
    desk.gate.invite(&Identity::new("bob", [Role::Approver])).unwrap();
    let key = |name: &str, role| {
        let mut identity = Identity::new(name, [role]);
        identity.user = Some("Bob".into());
        desk.gate.add_key(&identity, None).unwrap().key
    };
    let keys = [key("phone", Role::Approver), key("assistant", Role::Agent)];
    let approve = |id, name: &str| desk.gate.approve(id, &Approver::new(name)).unwrap();
    let [half, whole, others] = ["a", "b", "c"].map(|to| desk.pending(&pay(to, 1)));
    for (id, name) in
        [(half, "bob"), (whole, "bob"), (whole, "carol"), (others, "carol"), (others, "dan")]
    {
        approve(id, name);
    }
    desk.gate.remove_person("BOB").unwrap();
    assert_eq!(keys.map(|key| desk.gate.authenticate(&key).unwrap().is_some()), [false, true]);
    assert_eq!(approve(half, "carol").code, Code::HumanApprovalRequired);
    assert_eq!(["b", "c"].map(|to| desk.authorize(&pay(to, 1)).is_allow()), [false, true]);
    assert!(desk.gate.remove_person("bob").is_err());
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
    shell
        .run("person invite carol")
        .says("the group finance")
        .says("the role auditor")
        .says("knows 1");
}
