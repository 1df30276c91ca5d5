//! One fresh instance of a module, and the limits on it.

use oncegate_core::{Caller, Manifest, Time};
use wasmtime::{Store, Trap, WasmCoreDump};

use crate::contract::{Policy, guest, misfit};
use crate::limiter::{Limiter, OutOfMemory};
use crate::room::Slot;
use crate::{Evaluation, Fault, LoadError, Module, Stop, checked};

const BRIEF_FUEL: u64 = 4_000_000;

/// A module's memory and fuel for one decision. Dropping it wipes both.
pub struct Instance<'m> {
    store: Store<Limiter>,
    exports: Policy,
    fuel: u64,
    /// Last, so that it is released after the store has gone back to the pool.
    _slot: Slot<'m>,
}

impl Module {
    /// Has the module read its configuration.
    pub fn load(&self, config: &str) -> Result<Manifest, LoadError> {
        let limits = self.sandbox.limits();
        let fuel = limits.fuel.saturating_mul(1 + (config.len() as u64 >> 20));
        // A manifest's size follows the configuration's, not a call's.
        let output_bytes = limits.output_bytes.max(config.len().saturating_mul(8));
        Instance::new(self, fuel, output_bytes, false).map_err(LoadError::Module)?.load(config)
    }

    /// A fresh instance, for one decision.
    pub fn instantiate(&self) -> Result<Instance<'_>, Fault> {
        let limits = self.sandbox.limits();
        Instance::new(self, limits.fuel, limits.output_bytes, false)
    }

    /// The same, for a thread that others wait for. It gives up with [`Fault::NeedsOwnThread`] rather
    /// than wait for room, or work for more than about a millisecond.
    pub fn instantiate_briefly(&self) -> Result<Instance<'_>, Fault> {
        let limits = self.sandbox.limits();
        Instance::new(self, limits.fuel.min(BRIEF_FUEL), limits.output_bytes, true)
    }
}

impl<'m> Instance<'m> {
    fn new(
        module: &'m Module,
        fuel: u64,
        output_bytes: usize,
        is_brief: bool,
    ) -> Result<Self, Fault> {
        let _slot = module.sandbox.room().slot(is_brief)?;
        let limiter = Limiter::new(module.sandbox.limits().memory_bytes, _slot.growth(), is_brief);
        let mut store = Store::new(module.prepared.engine(), limiter);
        store.limiter(|limiter| limiter);
        store.set_hostcall_fuel(output_bytes);
        let instance = store.set_fuel(fuel).and_then(|()| module.prepared.instantiate(&mut store));
        // The module's own code can only trap here; whatever else goes wrong is the machine's.
        let instance =
            instance.map_err(|error| match error.is::<Trap>() || error.is::<OutOfMemory>() {
                true => fault(&error, &store),
                false => Fault::Host(format!("the sandbox cannot make an instance: {error:#}")),
            })?;
        let exports = module.exports.load(&mut store, &instance).map_err(misfit)?;
        Ok(Self { store, exports, fuel, _slot })
    }

    fn load(mut self, config: &str) -> Result<Manifest, LoadError> {
        let answer = self.exports.oncegate_policy_guest().call_load(&mut self.store, config);
        match answer.map_err(|error| LoadError::Module(fault(&error, &self.store)))? {
            Ok(manifest) => checked::manifest(manifest, config).map_err(LoadError::Module),
            Err(errors) if errors.is_empty() => Err(LoadError::Module(Fault::Module(
                "the module refused the configuration and gave no reason".into(),
            ))),
            Err(errors) => Err(LoadError::Config(checked::diagnostics(errors, config))),
        }
    }

    /// The module's spelling of `arguments`. The gate checks that it is canonical JSON.
    pub fn canonicalize(&mut self, rule: &[u8], arguments: &str) -> Result<String, Stop> {
        let guest = self.exports.oncegate_policy_guest();
        let answer = guest.call_canonicalize(&mut self.store, rule, arguments);
        answer.map_err(|error| fault(&error, &self.store))?.map_err(checked::refusal)
    }

    /// The module's terms for a canonical call.
    pub fn evaluate(
        &mut self,
        rule: &[u8],
        tool: &str,
        arguments: &str,
        caller: &Caller,
        now: Time,
    ) -> Result<Evaluation, Stop> {
        let call = guest::Call {
            tool: tool.into(),
            arguments: arguments.into(),
            user: caller.user.clone(),
            agent: caller.agent.clone(),
            permissions: caller.permissions.clone(),
            attributes: caller.attributes.clone().into_iter().collect(),
            now_seconds: now.unix_seconds(),
        };
        let answer =
            self.exports.oncegate_policy_guest().call_evaluate(&mut self.store, rule, &call);
        let terms =
            answer.map_err(|error| fault(&error, &self.store))?.map_err(checked::refusal)?;
        Ok(checked::terms(terms)?)
    }

    /// The fuel burnt so far.
    pub fn fuel_used(&self) -> u64 {
        self.fuel.saturating_sub(self.store.get_fuel().unwrap_or(0))
    }
}

fn fault(error: &wasmtime::Error, store: &Store<Limiter>) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    if store.data().is_brief && error.downcast_ref() == Some(&Trap::OutOfFuel) {
        return Fault::NeedsOwnThread;
    }
    let cause = error.root_cause().to_string();
    Fault::Module(match (error.downcast_ref::<Trap>(), panic_message(error, store)) {
        (_, Some(panic)) => format!("the module {panic}"),
        (Some(Trap::OutOfFuel), _) => "the module ran out of fuel (`limits.guest_fuel`)".into(),
        (Some(trap), _) => format!("the module stopped with a {trap}"),
        (None, _) if cause.contains("fuel") => {
            "the module's answer is too large for `limits.arguments_bytes`".into()
        }
        (None, _) => format!("the module failed: {cause:.300}"),
    })
}

/// The SDK leaves a panic's message in memory between two markers.
fn panic_message(error: &wasmtime::Error, store: &Store<Limiter>) -> Option<String> {
    let memory = error.downcast_ref::<WasmCoreDump>()?.memories().first()?.data(store);
    let mut pieces = memory.split(|byte| *byte == 0).rev().peekable();
    while let Some(piece) = pieces.next() {
        if piece.starts_with(b"panicked at") && pieces.peek() == Some(&&b"ONCEGATE PANIC"[..]) {
            return Some(format!("{:.1000}", String::from_utf8_lossy(piece).replace('\n', " ")));
        }
    }
    None
}
