//! The WIT contract's bindings, and what to tell an author whose file does not implement it.
//!
//! Version 2 keeps each type of version 1 as it was, so one set of bindings serves both.

use wasmtime::component::{Component, ComponentExportIndex, Instance, TypedFunc};
use wasmtime::{Engine, Store};

use crate::Fault;
use crate::limiter::Limiter;

#[allow(missing_docs, unreachable_pub, dead_code, reason = "generated")]
mod bindings {
    wasmtime::component::bindgen!({ additional_derives: [PartialEq, serde::Serialize, serde::Deserialize] });
}

pub(crate) use bindings::exports::oncegate::policy::guest;

/// The interface that a new module should export.
pub(crate) const CONTRACT: &str = "oncegate:policy/guest@2.0.0";
/// The interface that a guard exports.
pub(crate) const GUARD_CONTRACT: &str = "oncegate:guard/guard@1.0.0";

/// Where a component has the contract's functions.
#[derive(Clone)]
pub(crate) struct Exports {
    /// The interface, with its version.
    pub(crate) name: String,
    pub(crate) load: ComponentExportIndex,
    pub(crate) canonicalize: ComponentExportIndex,
    pub(crate) version: Version,
}

#[derive(Clone, Copy)]
pub(crate) enum Version {
    One {
        evaluate: ComponentExportIndex,
    },
    Two {
        decide: ComponentExportIndex,
        vouch: ComponentExportIndex,
        explain: ComponentExportIndex,
        describe: ComponentExportIndex,
    },
}

type Rule<'r> = &'r [u8];
type Answer<T> = (Result<T, guest::Refusal>,);
type Canonicalize<'a> = TypedFunc<(Rule<'a>, &'a str), Answer<String>>;
type Evaluate<'a> = TypedFunc<(Rule<'a>, &'a guest::Call), Answer<guest::Terms>>;
type Decide<'a> =
    TypedFunc<(Rule<'a>, &'a guest::Call, &'a guest::Context), Answer<guest::Decision>>;
type Vouch<'a> = TypedFunc<(Rule<'a>, &'a guest::Call, &'a str), (Vec<guest::Fact>,)>;
type Describe<'a> = TypedFunc<(Rule<'a>, &'a str), (Vec<guest::Label>,)>;
type Explain<'a> =
    TypedFunc<(&'a str, Rule<'a>, &'a guest::Call, &'a guest::Context), (Vec<guest::Check>,)>;

impl Exports {
    pub(crate) fn find(
        engine: &Engine,
        component: &Component,
        is_guard: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some(name) = check_interface(engine, component, is_guard)? else { return Ok(None) };
        let interface = component.get_export_index(None, &name);
        let function = |function: &str| {
            let found = component.get_export_index(interface.as_ref(), function);
            found.ok_or_else(|| misfit(&name, &format!("it lacks `{function}`")))
        };
        let version = match name.starts_with(VERSION_1) {
            true => Version::One { evaluate: function("evaluate")? },
            false => Version::Two {
                decide: function("decide")?,
                vouch: function("vouch")?,
                explain: function("explain")?,
                describe: function("describe")?,
            },
        };
        let (load, canonicalize) = (function("load")?, function("canonicalize")?);
        Ok(Some(Self { name, load, canonicalize, version }))
    }

    /// Holds the types of the functions that loading does not call.
    pub(crate) fn check_types(
        &self,
        store: &mut Store<Limiter>,
        instance: Instance,
    ) -> Result<(), Fault> {
        let mut check = || -> wasmtime::Result<()> {
            let _: Canonicalize<'_> = instance.get_typed_func(&mut *store, self.canonicalize)?;
            match self.version {
                Version::One { evaluate } => {
                    let _: Evaluate<'_> = instance.get_typed_func(&mut *store, evaluate)?;
                }
                Version::Two { decide, vouch, explain, describe } => {
                    let _: Describe<'_> = instance.get_typed_func(&mut *store, describe)?;
                    let _: Decide<'_> = instance.get_typed_func(&mut *store, decide)?;
                    let _: Vouch<'_> = instance.get_typed_func(&mut *store, vouch)?;
                    let _: Explain<'_> = instance.get_typed_func(&mut *store, explain)?;
                }
            }
            Ok(())
        };
        check().map_err(|error| misfit(&self.name, &format!("{error:#}")))
    }
}

/// Where a component has the guard's functions.
#[derive(Clone, Copy)]
pub(crate) struct GuardExports {
    pub(crate) load: ComponentExportIndex,
    pub(crate) judge: ComponentExportIndex,
}

impl GuardExports {
    pub(crate) fn find(engine: &Engine, component: &Component) -> Result<Option<Self>, Fault> {
        let world = component.component_type();
        let Some((interface, _)) =
            world.exports(engine).find(|(name, _)| name.starts_with("oncegate:guard/"))
        else {
            return Ok(None);
        };
        let index = component
            .get_export_index(None, interface)
            .filter(|_| interface.starts_with("oncegate:guard/guard@1."));
        let function =
            |name| index.as_ref().and_then(|index| component.get_export_index(Some(index), name));
        // Skipping it would drop its rules.
        let (load, judge) = function("load").zip(function("judge")).ok_or_else(|| {
            Fault::Module(format!(
                "the component exports {interface:.100}, but this gate speaks {GUARD_CONTRACT}"
            ))
        })?;
        Ok(Some(Self { load, judge }))
    }
}

const VERSION_1: &str = "oncegate:policy/guest@1.";
const VERSION_2: &str = "oncegate:policy/guest@2.";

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

pub(crate) fn misfit(contract: &str, cause: &str) -> Fault {
    Fault::Module(format!(
        "the component does not fit {contract:.100}; rebuild it against the WIT of the contract \
         version {CONTRACT}: {cause}"
    ))
}

/// Returns the policy's contract that the component exports. Only a guard may have none.
fn check_interface(
    engine: &Engine,
    component: &Component,
    is_guard: bool,
) -> Result<Option<String>, Fault> {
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
    // One that exports both must not lose the conditions of the later.
    for version in [VERSION_2, VERSION_1] {
        if let Some(name) = exports().find(|name| name.starts_with(version)) {
            return Ok(Some(name.into()));
        }
    }
    Err(Fault::Module(match exports().find(|name| name.starts_with("oncegate:policy/")) {
        Some(name) => format!(
            "the component is for the contract version {name:.100}, but this gate speaks \
             {CONTRACT}; rebuild it against this version's WIT, or upgrade the gate"
        ),
        None if is_guard => return Ok(None),
        None => format!(
            "the component is not a policy: it does not export {CONTRACT}; \
             build it for the world `policy` (in Rust, with `oncegate_guest::export!`)"
        ),
    }))
}
