//! One fresh instance of a module, and the limits on it.

use oncegate_core::{Digest, Manifest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::component::{self, ComponentExportIndex, ComponentNamedList, Lift, Lower};
use wasmtime::{Store, Trap, WasmCoreDump};

use crate::contract::{CONTRACT, Exports, Version, guest, misfit};
use crate::limiter::{Limiter, OutOfMemory};
use crate::room::Slot;
use crate::{
    Check, Circumstances, Evaluation, Fact, Fault, Label, LoadError, Module, Reading, Stop,
    checked, checked_approvals, checked_routes, checked_tasks,
};

const BRIEF_FUEL: u64 = 4_000_000;

/// A module's memory and fuel for one decision. Dropping it wipes both.
pub struct Instance<'m> {
    store: Store<Limiter>,
    instance: component::Instance,
    module: &'m Module,
    /// What guards will read of the call, as a JSON list.
    reads: Option<&'m str>,
    fuel: u64,
    /// Last, so that it is released after the store has gone back to the pool.
    _slot: Slot<'m>,
}

impl Module {
    /// Has the module read its configuration.
    pub fn load(&self, config: &str) -> Result<Manifest, LoadError> {
        let mut manifest = Manifest::default();
        let mut has_rules = self.guard.is_some();
        if self.exports.is_some() {
            let key = Digest::of_parts(&[CONTRACT.as_bytes(), config.as_bytes()]);
            let loaded = self.load_once(key, config.len(), |instance| instance.load(config))?;
            let extras = loaded.extras.clone();
            has_rules &= extras.iter().all(|extra| extra.name != "no-rules");
            manifest = checked_tasks::loaded(loaded, config)?;
            checked_routes::add(&mut manifest, &extras, config)?;
        }
        manifest.has_rules = has_rules;
        Ok(manifest)
    }

    /// The answer of `load` to the input that has this `key` and size, from the cache if it is there.
    pub(crate) fn load_once<Answer: Serialize + DeserializeOwned>(
        &self,
        key: Digest,
        input_bytes: usize,
        load: impl FnOnce(&mut Instance<'_>) -> Result<Answer, LoadError>,
    ) -> Result<Answer, LoadError> {
        let limits = self.sandbox.limits();
        let key = Digest::of_parts(&[&self.digest.0, format!("{limits:?}").as_bytes(), &key.0]);
        let cache = self.sandbox.cache();
        if let Some(answer) = cache.and_then(|cache| cache.loaded(key)) {
            return Ok(answer);
        }
        let fuel = limits.fuel.saturating_mul(1 + (input_bytes as u64 >> 20));
        // The answer's size follows the configuration's, not a call's.
        let output_bytes = limits.output_bytes.max(input_bytes.saturating_mul(16));
        let mut instance = Instance::new(self, fuel, output_bytes, false)?;
        let answer = load(&mut instance)?;
        let is_worth_keeping = instance.fuel_used() > BRIEF_FUEL;
        drop(instance);
        if let Some(cache) = cache.filter(|_| is_worth_keeping) {
            cache.keep_loaded(key, &answer);
        }
        Ok(answer)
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
        Ok(Self { store, instance, module, reads: None, fuel, _slot })
    }

    fn load(&mut self, config: &str) -> Result<guest::Loaded, LoadError> {
        self.exports()?.check_types(&mut self.store, self.instance)?;
        let load = self.exports()?.load;
        let answer: Result<guest::Loaded, Vec<guest::Diagnostic>> = match self.exports()?.version {
            Version::Two { .. } => self.call(load, (config,))?,
            Version::One { .. } => {
                let answer: Result<guest::Manifest, _> = self.call(load, (config,))?;
                answer.map(|manifest| guest::Loaded {
                    manifest,
                    task_rules: Vec::new(),
                    approval_rules: Vec::new(),
                    extras: Vec::new(),
                })
            }
        };
        answer.map_err(|errors| checked::refused_config(errors, config))
    }

    /// The module that it is an instance of.
    pub fn module(&self) -> &'m Module {
        self.module
    }

    /// Has the module's terms come with the call's values, as far as `reads` lists them, for guards.
    pub fn expect_guards(&mut self, reads: &'m str) {
        self.reads = Some(reads);
    }

    fn exports(&self) -> Result<&'m Exports, Fault> {
        self.module
            .exports
            .as_ref()
            .ok_or_else(|| Fault::Module("the module is only a guard".into()))
    }

    fn context(&self, circumstances: Circumstances<'_>) -> guest::Context {
        let typed = self.reads.map(|reads| guest::Extra {
            name: "typed".into(),
            value: reads.into(),
            required: false,
        });
        guest::Context {
            target: circumstances.target.map(Into::into),
            task: circumstances.task.map(|id| id.to_string()),
            extras: Vec::from_iter(typed),
        }
    }

    /// The module's spelling of `arguments`. The gate checks that it is canonical JSON.
    pub fn canonicalize(&mut self, rule: &[u8], arguments: &str) -> Result<String, Stop> {
        let answer: Result<String, guest::Refusal> =
            self.call(self.exports()?.canonicalize, (rule, arguments))?;
        answer.map_err(checked::refusal)
    }

    /// [`Instance::canonicalize`], with the module's terms for that spelling.
    pub fn read(
        &mut self,
        rule: &[u8],
        tool: &str,
        arguments: &str,
        circumstances: Circumstances<'_>,
    ) -> Result<Reading, Stop> {
        let Version::Two { decide, .. } = self.exports()?.version else {
            let arguments = self.canonicalize(rule, arguments)?;
            let terms = self.evaluate(rule, tool, &arguments, circumstances);
            return Ok(Reading { arguments, terms });
        };
        let call = circumstances.call(tool, arguments);
        let answer: Result<guest::Decision, guest::Refusal> =
            self.call(decide, (rule, &call, &self.context(circumstances)))?;
        let decision = answer.map_err(checked::refusal)?;
        Ok(Reading {
            arguments: decision.arguments,
            terms: checked_tasks::outcome(decision.outcome),
        })
    }

    /// The module's terms for a canonical call.
    pub fn evaluate(
        &mut self,
        rule: &[u8],
        tool: &str,
        arguments: &str,
        circumstances: Circumstances<'_>,
    ) -> Result<Evaluation, Stop> {
        let Version::One { evaluate } = self.exports()?.version else {
            let again = self.read(rule, tool, arguments, circumstances)?;
            return if again.arguments == arguments {
                again.terms
            } else {
                Err(Fault::unstable().into())
            };
        };
        let answer: Result<guest::Terms, guest::Refusal> =
            self.call(evaluate, (rule, &circumstances.call(tool, arguments)))?;
        Ok(checked::terms(answer.map_err(checked::refusal)?)?)
    }

    /// What the result of a canonical call vouches for.
    pub fn vouch(
        &mut self,
        rule: &[u8],
        tool: &str,
        arguments: &str,
        circumstances: Circumstances<'_>,
        result: &str,
    ) -> Result<Vec<Fact>, Fault> {
        let Version::Two { vouch, .. } = self.exports()?.version else { return Ok(Vec::new()) };
        self.call(vouch, (rule, &circumstances.call(tool, arguments), result))
    }

    /// The rules in `config` that a call meets.
    pub fn explain(
        &mut self,
        config: &str,
        rule: &[u8],
        tool: &str,
        arguments: &str,
        circumstances: Circumstances<'_>,
    ) -> Result<Vec<Check>, Fault> {
        let Version::Two { explain, .. } = self.exports()?.version else { return Ok(Vec::new()) };
        let (call, context) = (circumstances.call(tool, arguments), self.context(circumstances));
        Ok(checked_tasks::checks(self.call(explain, (config, rule, &call, &context))?, config))
    }

    /// How to show canonical `arguments` to an approver.
    pub fn describe(&mut self, rule: &[u8], arguments: &str) -> Result<Vec<Label>, Fault> {
        let Version::Two { describe, .. } = self.exports()?.version else { return Ok(Vec::new()) };
        checked_approvals::labels(self.call(describe, (rule, arguments))?)
    }

    pub(crate) fn call<Parameters: ComponentNamedList + Lower, Answer: Lift + 'static>(
        &mut self,
        function: ComponentExportIndex,
        parameters: Parameters,
    ) -> Result<Answer, Fault> {
        let function =
            (self.instance.get_typed_func::<Parameters, (Answer,)>(&mut self.store, function))
                .map_err(|error| misfit(self.module.contract(), &format!("{error:#}")))?;
        match function.call(&mut self.store, parameters) {
            Ok((answer,)) => Ok(answer),
            Err(error) => Err(fault(&error, &self.store)),
        }
    }

    /// The fuel burnt so far.
    pub fn fuel_used(&self) -> u64 {
        self.fuel.saturating_sub(self.store.get_fuel().unwrap_or(0))
    }
}

impl Circumstances<'_> {
    fn call(&self, tool: &str, arguments: &str) -> guest::Call {
        guest::Call {
            tool: tool.into(),
            arguments: arguments.into(),
            user: self.caller.user.clone(),
            agent: self.caller.agent.clone(),
            permissions: self.caller.permissions.clone(),
            attributes: self.caller.attributes.clone().into_iter().collect(),
            now_seconds: self.now.unix_seconds(),
        }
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
