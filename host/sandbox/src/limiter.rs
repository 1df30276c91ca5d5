//! The limits on an instance's memory and tables.

use wasmtime::ResourceLimiter;

use crate::Fault;
use crate::room::Growth;

// Room for components made from Python and JavaScript, which link many core modules.
pub(crate) const CORE_INSTANCES_MAX: u32 = 64;
pub(crate) const TABLES_MAX: u32 = 8;
pub(crate) const TABLE_ELEMENTS_MAX: usize = 50_000;

#[derive(Debug, thiserror::Error)]
#[error("it needs more than {0} bytes (`limits.guest_memory_bytes`)")]
pub(crate) struct OutOfMemory(usize);

/// Traps at the memory limit, so that a guest cannot go on with a failed allocation.
pub(crate) struct Limiter {
    memory_bytes: usize,
    growth: Growth,
    /// Whether the memory has been made. What it starts with is the module's, not a call's.
    has_memory: bool,
    /// Whether the last growth was within the module's own maximum.
    may_grow: bool,
    pub(crate) is_brief: bool,
}

impl Limiter {
    pub(crate) fn new(memory_bytes: usize, growth: Growth, is_brief: bool) -> Self {
        Self { memory_bytes, growth, has_memory: false, may_grow: false, is_brief }
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        bytes: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if bytes > self.memory_bytes {
            return Err(OutOfMemory(self.memory_bytes).into());
        }
        self.may_grow = maximum.is_none_or(|maximum| bytes <= maximum);
        if std::mem::replace(&mut self.has_memory, true) && self.may_grow {
            self.growth.add(bytes.saturating_sub(current), self.is_brief)?;
        }
        Ok(true)
    }

    /// What the machine cannot give is not the module's fault, and must not change its answer.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        if std::mem::take(&mut self.may_grow) {
            return Err(Fault::Host(format!("the sandbox is out of memory: {error:#}")).into());
        }
        Ok(())
    }

    fn table_growing(
        &mut self,
        _: usize,
        elements: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(elements <= TABLE_ELEMENTS_MAX)
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES_MAX as usize
    }
}
