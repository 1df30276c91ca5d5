//! Compiles modules, and keeps the pool that their instances come from.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use oncegate_core::Digest;

use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::cache::Cache;
use crate::contract::{self, Exports, GUARD_CONTRACT, GuardExports};
use crate::limiter::{CORE_INSTANCES_MAX, Limiter, TABLE_ELEMENTS_MAX, TABLES_MAX};
use crate::room::Room;
use crate::{Fault, Limits};

const INSTANCE_BYTES_MAX: usize = 4 << 20;
/// Resetting this much by copying is far cheaper than faulting it in again.
const KEEP_RESIDENT_BYTES: usize = 8 << 20;
/// Each slot of the pool reserves over 4 GiB of addresses, so that code needs no bounds checks. The
/// rest of the process gets as much again.
const ADDRESSES_PER_SLOT: u64 = 8 << 30;
/// Without the pool, a memory moves each time that it has grown by this much.
const GROWTH_RESERVATION_BYTES: u64 = 16 << 20;

/// One engine with its pool. Clones share both.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    engine: Engine,
    limits: Limits,
    room: Arc<Room>,
    cache: Option<Cache>,
    has_compiled: AtomicBool,
}

/// A compiled component that imports nothing and exports the contract.
#[derive(Clone)]
pub struct Module {
    pub(crate) sandbox: Sandbox,
    pub(crate) prepared: InstancePre<Limiter>,
    /// `None` for a module that is only a guard.
    pub(crate) exports: Option<Exports>,
    pub(crate) guard: Option<GuardExports>,
    pub(crate) digest: Digest,
}

impl Sandbox {
    /// `cache` will hold native code, so only the gate's own account may write there.
    ///
    /// With `show_panics`, a fault carries the guest's panic message, which may quote a secret.
    pub fn new(limits: Limits, cache: Option<&Path>, show_panics: bool) -> Result<Self, Fault> {
        let unable = |error| Fault::Host(format!("cannot start the sandbox: {error:#}"));
        let mut config = Config::new();
        config.consume_fuel(true).coredump_on_trap(show_panics);
        // A decision must come out the same on the auditor's machine.
        config.cranelift_nan_canonicalization(true).wasm_relaxed_simd(false);
        config.wasm_backtrace_max_frames(None).generate_address_map(false);

        let room = Arc::new(Room::new());
        let engine = match pooled_engine(config.clone(), &limits, room.slots()) {
            Some(engine) => engine,
            None => frugal_engine(config).map_err(unable)?,
        };
        let cache = cache.map(|folder| Cache(folder.into()));
        Ok(Self(Arc::new(Shared {
            engine,
            limits,
            room,
            cache,
            has_compiled: AtomicBool::new(false),
        })))
    }

    /// Compiles a component, or takes it from the cache.
    pub fn compile(&self, bytes: &[u8]) -> Result<Module, Fault> {
        self.compile_hashed(bytes, Digest::of(bytes))
    }

    /// The same for a caller that has their SHA-256, by which the cache knows them.
    pub fn compile_hashed(&self, bytes: &[u8], digest: Digest) -> Result<Module, Fault> {
        contract::check_header(bytes)?;
        let engine = &self.0.engine;
        // The first module has no decisions to give way to, and would starve on a busy machine.
        let gives_way = self.0.has_compiled.swap(true, Ordering::Relaxed);
        let cached = || self.cache()?.component(engine, digest);
        let component = match cached() {
            Some(component) => component,
            None => {
                let _turn = self.cache().and_then(|cache| cache.turn_to_compile(digest));
                cached().map_or_else(|| self.compile_anew(bytes, digest, gives_way), Ok)?
            }
        };
        check_resources(&component, &self.0.limits)?;
        let guard = GuardExports::find(engine, &component)?;
        let exports = Exports::find(engine, &component, guard.is_some())?;
        let prepared = (Linker::new(engine).instantiate_pre(&component))
            .map_err(|error| contract::misfit(contract::CONTRACT, &format!("{error:#}")))?;
        Ok(Module { sandbox: self.clone(), prepared, exports, guard, digest })
    }

    fn compile_anew(
        &self,
        bytes: &[u8],
        digest: Digest,
        gives_way: bool,
    ) -> Result<Component, Fault> {
        let compiled = on_own_threads(gives_way, || Component::from_binary(&self.0.engine, bytes))?;
        let component = compiled.map_err(|error| {
            Fault::Module(format!(
                "the component is damaged or past the sandbox's limits: {error:#}"
            ))
        })?;
        if let Some(cache) = self.cache() {
            cache.keep_component(&component, digest);
        }
        Ok(component)
    }

    pub(crate) fn cache(&self) -> Option<&Cache> {
        self.0.cache.as_ref()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    pub(crate) fn room(&self) -> &Arc<Room> {
        &self.0.room
    }
}

/// The fast engine, if the process may have the addresses that its pool reserves.
fn pooled_engine(mut config: Config, limits: &Limits, slots: u32) -> Option<Engine> {
    if address_cap().is_some_and(|cap| cap < u64::from(slots) * ADDRESSES_PER_SLOT) {
        return None;
    }
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_core_instances(slots * CORE_INSTANCES_MAX)
        .max_core_instances_per_component(CORE_INSTANCES_MAX)
        .total_memories(slots)
        .max_memories_per_component(1)
        .max_memory_size(limits.memory_bytes)
        .total_tables(slots * TABLES_MAX)
        .max_tables_per_component(TABLES_MAX)
        .max_tables_per_module(TABLES_MAX)
        .table_elements(TABLE_ELEMENTS_MAX)
        .max_component_instance_size(INSTANCE_BYTES_MAX)
        .max_core_instance_size(INSTANCE_BYTES_MAX)
        .linear_memory_keep_resident(KEEP_RESIDENT_BYTES)
        .table_keep_resident(KEEP_RESIDENT_BYTES)
        .pagemap_scan(Enabled::Auto);
    Engine::new(config.allocation_strategy(pool)).ok()
}

fn address_cap() -> Option<u64> {
    cfg_select! {
        unix => { rustix::process::getrlimit(rustix::process::Resource::As).current }
        _ => { None }
    }
}

/// An engine that maps each memory when it is needed, and little more of it than is used. It decides
/// alike, with the same fuel, but more slowly.
fn frugal_engine(mut config: Config) -> wasmtime::Result<Engine> {
    config.memory_reservation(0).memory_reservation_for_growth(GROWTH_RESERVATION_BYTES);
    Engine::new(config.memory_guard_size(64 << 10))
}

/// The pool refuses these by itself. A replica that has none must not store what others cannot load.
fn check_resources(component: &Component, limits: &Limits) -> Result<(), Fault> {
    const PAGE_BYTES: u64 = 64 << 10;
    let Some(needs) = component.resources_required() else { return Ok(()) };
    let memory_bytes = needs.max_initial_memory_size.unwrap_or(0).saturating_mul(PAGE_BYTES);
    let fault = if needs.num_memories > 1 {
        "it has more than one memory".into()
    } else if memory_bytes > limits.memory_bytes as u64 {
        "its memory starts larger than `limits.guest_memory_bytes`".into()
    } else if needs.num_tables > TABLES_MAX {
        format!("it has more than {TABLES_MAX} tables")
    } else if needs.max_initial_table_size.unwrap_or(0) > TABLE_ELEMENTS_MAX as u64 {
        format!("a table has more than {TABLE_ELEMENTS_MAX} elements")
    } else {
        return Ok(());
    };
    Err(Fault::Module(format!("the component is past the sandbox's limits: {fault}")))
}

/// Runs `work`, and all that it does in parallel, on threads that may give way to decisions.
fn on_own_threads<T: Send>(gives_way: bool, work: impl FnOnce() -> T + Send) -> Result<T, Fault> {
    let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| {
        if gives_way {
            // Elsewhere this would slow the whole process.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::setpriority_process(None, 19);
        }
    });
    let pool = pool.build().map_err(|error| Fault::Host(format!("cannot compile: {error}")))?;
    Ok(pool.install(work))
}

impl Module {
    /// The interface that it exports, with its version.
    pub fn contract(&self) -> &str {
        self.exports.as_ref().map_or(GUARD_CONTRACT, |exports| &exports.name)
    }

    /// Whether it exports the guard's interface.
    pub fn is_guard(&self) -> bool {
        self.guard.is_some()
    }

    /// The SHA-256 of its component.
    pub fn digest(&self) -> Digest {
        self.digest
    }
}
