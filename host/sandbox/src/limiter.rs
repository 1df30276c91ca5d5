//! The limit on an instance's memory.

use wasmtime::ResourceLimiter;

#[derive(Debug, thiserror::Error)]
#[error("it needs more than {0} bytes (`limits.guest_memory_bytes`)")]
pub(crate) struct OutOfMemory(usize);

/// Traps at the memory limit, so that a guest cannot go on with a failed allocation.
pub(crate) struct Limiter {
    pub(crate) memory_bytes: usize,
    pub(crate) is_brief: bool,
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        _: usize,
        bytes: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if bytes > self.memory_bytes {
            return Err(OutOfMemory(self.memory_bytes).into());
        }
        Ok(true)
    }

    /// The pool bounds tables.
    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}
