//! The WIT contract's bindings, and what to tell an author whose file does not implement it.

use wasmtime::Engine;
use wasmtime::component::Component;

use crate::Fault;

#[allow(missing_docs, unreachable_pub, reason = "generated")]
mod bindings {
    wasmtime::component::bindgen!({ additional_derives: [PartialEq] });
}
pub(crate) use bindings::exports::oncegate::policy::guest;
pub(crate) use bindings::{Policy, PolicyIndices};

/// The interface that a module must export.
pub const CONTRACT: &str = "oncegate:policy/guest@1.0.0";

/// Looks at the header alone, so that the wrong kind of file is refused before any compiling.
pub(crate) fn check_header(bytes: &[u8]) -> Result<(), Fault> {
    match bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', ..] => Err(Fault::Module(
            "this is a core WebAssembly module, not a component; build it with \
             `oncegate policy build`, or wrap it with `wasm-tools component new`"
                .into(),
        )),
        _ => Err(Fault::Module(
            "this is not a WebAssembly component; pass the .wasm file that \
             `oncegate policy build` writes"
                .into(),
        )),
    }
}

pub(crate) fn misfit(error: wasmtime::Error) -> Fault {
    Fault::Module(format!(
        "the component does not fit {CONTRACT}; rebuild it against this version's WIT: {error:#}"
    ))
}

/// Returns the contract that the component exports.
pub(crate) fn check_interface(engine: &Engine, component: &Component) -> Result<String, Fault> {
    let world = component.component_type();
    let imports: Vec<_> = world.imports(engine).take(4).map(|(name, _)| name).collect();
    if !imports.is_empty() {
        return Err(Fault::Module(format!(
            "the component imports {:.300}, but a policy may import nothing; build Rust for \
             wasm32-unknown-unknown, Python with `--stub-wasi`, and JavaScript with `--disable all`",
            imports.join(", ")
        )));
    }
    let exports = || world.exports(engine).map(|(name, _)| name);
    if let Some(name) = exports().find(|name| name.starts_with("oncegate:policy/guest@1.")) {
        return Ok(name.into());
    }
    Err(Fault::Module(match exports().find(|name| name.starts_with("oncegate:policy/")) {
        Some(name) => format!(
            "the component is for the contract version {name:.100}, but this gate speaks \
             {CONTRACT}; rebuild it against this version's WIT, or upgrade the gate"
        ),
        None => format!(
            "the component is not a policy: it does not export {CONTRACT}; build it for the \
             world `policy` (in Rust, with `oncegate_guest::export!`)"
        ),
    }))
}
