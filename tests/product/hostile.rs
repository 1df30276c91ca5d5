//! Modules that misbehave, from `tests/hostile`. Each is refused, and the next call is unharmed.

use oncegate::{Checker, Code, Gate, PolicySource, Settings};
use wit_component::{ComponentEncoder, StringEncoding};

use crate::support::*;

const WIT: &str = include_str!("../../wit/1.0.0/policy.wit");

fn core_module(name: &str) -> String {
    let read = |name| {
        std::fs::read_to_string(repository().join(format!("tests/hostile/{name}.wat"))).unwrap()
    };
    read("base").replace(";; MISBEHAVIOUR", &read(name))
}

fn component(core: &str, wit: &str) -> PolicySource {
    let mut resolve = wit_parser::Resolve::new();
    let package = resolve.push_str("policy.wit", wit).unwrap();
    let world = resolve.select_world(&[package], None).unwrap();
    let mut core = wat::parse_str(core).unwrap();
    wit_component::embed_component_metadata(&mut core, &resolve, world, StringEncoding::UTF8)
        .unwrap();
    PolicySource::new("")
        .module(ComponentEncoder::default().module(&core).unwrap().encode().unwrap())
}

/// Less fuel, so that endless loops end sooner.
fn impatient() -> Settings {
    let mut settings = settings();
    settings.limits.guest_fuel = 10_000_000;
    settings
}

#[test]
fn a_misbehaving_module_is_a_fault_and_the_next_call_succeeds() {
    for (name, cause) in [
        ("loop", "limits.guest_fuel"),
        ("trap", "unreachable"),
        ("recurse", "stack"),
        ("grow_memory", "limits.guest_memory_bytes"),
        ("huge_answer", "too large"),
        ("wild_pointer", "out of bounds"),
        ("not_json", "not one JSON object"),
        ("unsorted_keys", "canonical layout"),
        ("unstable", "changes its own canonical text"),
        ("undeclared_budget", "did not declare"),
        ("huge_amount", "2^53"),
        ("quorum_of_nobody", "quorum"),
        ("refuse_with_ok", "the gate's own"),
    ] {
        let desk =
            Desk::with(Gate::builder().settings(impatient()), &component(&core_module(name), WIT));
        // More than the pool has places, so that a leaked one would show.
        for _ in 0..140 {
            let decision = desk.authorize(&call("t", r#"{"a":1}"#));
            assert_eq!(decision.code, Code::PolicyFault, "{name}: {decision}");
            assert_contains(&decision.message, cause);
        }
        assert_eq!(desk.audit().pop().unwrap().reason_code, Some(Code::PolicyFault));
        let next = desk.authorize(&call("t", "{}"));
        assert_eq!((&next.code, left(&next).as_str()), (&Code::Ok, "8 t"), "{name}");
    }
}

#[test]
fn a_panic_shows_its_text_only_for_a_tool_with_no_secret() {
    let secret = core_module("panic_with_secret");
    for (core, shows) in
        [(secret.replace("(i32.const 152)", "(i32.const 800)"), true), (secret, false)]
    {
        // Only a temporary gate, as for fixtures, reads a panic's text at all.
        let gate = Gate::builder()
            .settings(embedded_settings())
            .temporary(&component(&core, WIT))
            .unwrap();
        let decision = gate.authorize(&call("t", r#"{"a":"hunter22"}"#)).permit().unwrap_err();
        assert_eq!(decision.code, Code::PolicyFault);
        let log = serde_json::to_string(&gate.audit().records(0, 9).unwrap()).unwrap();
        assert_eq!(
            format!("{decision}{log}").to_lowercase().contains("hunter22"),
            shows,
            "{decision}"
        );
    }
}

#[test]
fn a_file_that_is_no_policy_module_is_refused_with_what_it_is_and_the_active_one_stays() {
    let desk = Desk::with(Gate::builder().settings(impatient()), &PolicySource::example());
    let bytes = |bytes: Vec<u8>| PolicySource::new("").module(bytes);
    let importing = WIT.replace("export guest;", "import now: func() -> u32; export guest;");
    let [next_core, next_wit] =
        [&core_module("trap"), WIT].map(|text| text.replace("@1.0.0", "@3.0.0"));
    let whole = component(&core_module("trap"), WIT).custom_module().unwrap().to_vec();
    for (source, cause) in [
        (bytes(b"[tools]".into()), "not a WebAssembly component"),
        (bytes(wat::parse_str("(module)").unwrap()), "a core WebAssembly module"),
        (
            bytes(wat::parse_str("(component)").unwrap()),
            "does not export oncegate:policy/guest@2.0.0",
        ),
        (bytes(whole[..whole.len() / 2].into()), "damaged"),
        (bytes(vec![0; (64 << 20) + 1]), "limits.module_bytes"),
        (
            component(&core_module("import"), &importing),
            "imports now, but a policy may import nothing",
        ),
        (component(&next_core, &next_wit), "contract version oncegate:policy/guest@3.0.0"),
        (component(&core_module("loop_in_load"), WIT), "limits.guest_fuel"),
    ] {
        assert_contains(&desk.gate.admin().push_policy(&source).err().unwrap().to_string(), cause);
        assert_eq!(desk.gate.check(&refund("18")).code, Code::HumanApprovalRequired);
    }
    assert_eq!(desk.gate.admin().policies().unwrap().len(), 1);
}

#[test]
fn a_component_with_the_right_name_and_the_wrong_types_is_refused() {
    let source = component(&core_module("trap"), &WIT.replace("lifetime,", "lifetime, fortnight,"));
    let error = Checker::new(&settings()).unwrap().load(&source).err().unwrap();
    assert_contains(&error.to_string(), "does not fit oncegate:policy/guest@1.0.0");
}

#[test]
fn no_decision_sees_what_an_earlier_one_left_in_memory() {
    // This module counts its calls in memory, and takes only a count of one as canonical.
    let desk =
        Desk::with(Gate::builder().settings(settings()), &component(&core_module("unstable"), WIT));
    for _ in 0..20 {
        assert_eq!(desk.gate.check(&call("t", r#"{"n":1}"#)).code, Code::ApprovedByPolicy);
    }
}
