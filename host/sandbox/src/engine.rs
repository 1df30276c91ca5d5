//! Compiles modules, and keeps the pool that their instances come from.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config, Enabled, Engine, PoolingAllocationConfig};

use crate::contract::{self, PolicyIndices};
use crate::limiter::Limiter;
use crate::{Fault, Limits};

// Room for components made from Python and JavaScript, which link many core modules.
const CORE_INSTANCES_MAX: u32 = 64;
const TABLES_MAX: u32 = 8;
const TABLE_ELEMENTS_MAX: usize = 50_000;
const INSTANCE_BYTES_MAX: usize = 4 << 20;
/// Resetting this much by copying is far cheaper than faulting it in again.
const KEEP_RESIDENT_BYTES: usize = 8 << 20;

/// One engine with its pool. Clones share both.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    engine: Engine,
    limits: Limits,
    free_slots: Mutex<u32>,
    slot_freed: Condvar,
    has_compiled: AtomicBool,
}

/// A compiled component that imports nothing and exports the contract.
#[derive(Clone)]
pub struct Module {
    pub(crate) sandbox: Sandbox,
    pub(crate) prepared: InstancePre<Limiter>,
    pub(crate) exports: PolicyIndices,
    contract: String,
}

/// A claim on room in the pool, which fails instead of waiting when it is full.
pub(crate) struct Slot<'s>(&'s Shared);

impl Sandbox {
    /// `cache` will hold native code, so only the gate's own account may write there.
    ///
    /// With `show_panics`, a fault carries the guest's panic message, which may quote a secret.
    pub fn new(limits: Limits, cache: Option<&Path>, show_panics: bool) -> Result<Self, Fault> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let slots = u32::try_from(cores * 2).unwrap_or(u32::MAX).clamp(8, 128);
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

        let mut config = Config::new();
        config.allocation_strategy(pool).consume_fuel(true).coredump_on_trap(show_panics);
        // A decision must come out the same on the auditor's machine.
        config.cranelift_nan_canonicalization(true).wasm_relaxed_simd(false);
        config.wasm_backtrace_max_frames(None).generate_address_map(false);

        let unable = |error| Fault::Host(format!("cannot start the sandbox: {error:#}"));
        if let Some(directory) = cache {
            let mut cache = CacheConfig::new();
            cache.with_directory(directory);
            config.cache(Some(Cache::new(cache).map_err(unable)?));
        }
        let engine = Engine::new(&config).map_err(unable)?;
        let (free_slots, (slot_freed, has_compiled)) = (Mutex::new(slots), Default::default());
        Ok(Self(Arc::new(Shared { engine, limits, free_slots, slot_freed, has_compiled })))
    }

    /// Compiles a component, or takes it from the cache.
    pub fn compile(&self, bytes: &[u8]) -> Result<Module, Fault> {
        contract::check_header(bytes)?;
        let engine = &self.0.engine;
        // The first module has no decisions to give way to, and would starve on a busy machine.
        let gives_way = self.0.has_compiled.swap(true, Ordering::Relaxed);
        let component = on_own_threads(gives_way, || Component::from_binary(engine, bytes))?
            .map_err(|error| {
                Fault::Module(format!(
                    "the component is damaged or past the sandbox's limits: {error:#}"
                ))
            })?;
        let contract = contract::check_interface(engine, &component)?;
        let prepared = Linker::new(engine).instantiate_pre(&component).map_err(contract::misfit)?;
        let exports = PolicyIndices::new(&prepared).map_err(contract::misfit)?;
        Ok(Module { sandbox: self.clone(), prepared, exports, contract })
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Fuel bounds how long any other instance keeps its room.
    pub(crate) fn slot(&self, waits: bool) -> Result<Slot<'_>, Fault> {
        let mut free = self.0.free_slots.lock();
        self.0.slot_freed.wait_while(&mut free, |free| waits && *free == 0);
        *free = free.checked_sub(1).ok_or(Fault::NeedsOwnThread)?;
        Ok(Slot(&self.0))
    }
}

/// Runs `work`, and all that it does in parallel, on threads that may give way to decisions.
fn on_own_threads<T: Send>(gives_way: bool, work: impl FnOnce() -> T + Send) -> Result<T, Fault> {
    let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| {
        // Elsewhere this would slow the whole process.
        if gives_way && cfg!(target_os = "linux") {
            _ = rustix::process::setpriority_process(None, 19);
        }
    });
    let pool = pool.build().map_err(|error| Fault::Host(format!("cannot compile: {error}")))?;
    Ok(pool.install(work))
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free_slots.lock() += 1;
        self.0.slot_freed.notify_one();
    }
}

impl Module {
    /// The interface that it exports, with its version.
    pub fn contract(&self) -> &str {
        &self.contract
    }
}
