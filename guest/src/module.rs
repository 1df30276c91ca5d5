//! Connects a [`Policy`] to the WIT contract.

use std::marker::PhantomData;

use crate::contract::Guest;
use crate::{Call, Diagnostic, Manifest, Object, Policy, Refusal, Terms, Value};

/// The host's own limit is a setting below this one, which only protects the stack.
pub(crate) const DEPTH_MAX: usize = 256;

#[allow(missing_docs, unsafe_code, clippy::all, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        pub_export_macro: true,
        export_macro_name: "export_policy",
        additional_derives: [PartialEq, Eq, serde::Serialize, serde::Deserialize],
    });
}

/// Unlike the standard library's copy, this one starts in the heap that the linker has set aside.
/// Growing the memory would cost each decision two system calls.
#[cfg(target_arch = "wasm32")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// The contract's exports for the policy `P`.
pub struct Module<P>(PhantomData<P>);

impl<P: Policy> Guest for Module<P> {
    fn load(config: String) -> Result<Manifest, Vec<Diagnostic>> {
        keep_panic_message();
        P::load(&config)
    }

    fn canonicalize(rule: Vec<u8>, arguments: String) -> Result<String, Refusal> {
        let rule = decode::<P>(&rule);
        let mut arguments = parse_arguments::<P>(&rule, &arguments)?;
        P::canonicalize(&rule, &mut arguments)?;
        Ok(Value::Object(arguments).to_text())
    }

    fn evaluate(rule: Vec<u8>, call: Call) -> Result<Terms, Refusal> {
        let rule = decode::<P>(&rule);
        P::evaluate(&rule, &call, &parse_arguments::<P>(&rule, &call.arguments)?)
    }
}

#[expect(clippy::expect_used, reason = "only unit tests call this")]
pub(crate) fn decide<P: Policy>(config: &str, call: &Call) -> Result<(String, Terms), Refusal> {
    let tools = P::load(config).expect("the configuration loads").tools;
    let tool = tools.into_iter().find(|tool| tool.name == call.tool);
    let rule = tool.ok_or_else(|| Refusal::new("TOOL_NOT_ALLOWED", "undeclared tool"))?.rule;
    let arguments = Module::<P>::canonicalize(rule.clone(), call.arguments.clone())?;
    let terms = Module::<P>::evaluate(rule, Call { arguments: arguments.clone(), ..call.clone() })?;
    Ok((arguments, terms))
}

#[expect(clippy::expect_used, reason = "a bug in the module, which must end in POLICY_FAULT")]
fn decode<P: Policy>(rule: &[u8]) -> P::Rule {
    keep_panic_message();
    postcard::from_bytes(rule).expect("`Tool::new` was given a `Policy::Rule`")
}

fn parse_arguments<'t, P: Policy>(rule: &P::Rule, text: &'t str) -> Result<Object<'t>, Refusal> {
    let parse =
        if P::keeps_order(rule) { oncegate_json::parse_in_order } else { oncegate_json::parse };
    let invalid = |message: String| Refusal::new("INVALID_ARGUMENTS", message);
    match parse(text, DEPTH_MAX).map_err(|error| invalid(error.to_string()))? {
        Value::Object(mut members) => {
            members.sort();
            Ok(members)
        }
        other => Err(invalid(format!("the arguments are {}, not an object", other.kind()))),
    }
}

/// A trapped instance cannot be called again and has no output, so the message is left in memory
/// between two markers, where `oncegate policy test` looks for it.
fn keep_panic_message() {
    if cfg!(target_arch = "wasm32") {
        std::panic::set_hook(Box::new(|panic| {
            // Built at run time, so that the module's own data does not hold the marker.
            let marker = std::hint::black_box("\0oncegate panic\0").to_ascii_uppercase();
            std::hint::black_box(format!("{marker}{panic}\0").leak());
        }));
    }
}
