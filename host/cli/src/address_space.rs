//! Running under a cap on address space (`ulimit -v`). Without one, nothing here changes anything.

use tokio::runtime::{Builder, Runtime};

/// Left alone, mimalloc reserves 1 GiB at a time, and glibc 64 MiB for each of many threads.
#[cfg(unix)]
const FRUGAL_ALLOCATORS: [(&str, &str); 2] =
    [("MIMALLOC_ARENA_RESERVE", "64MiB"), ("MALLOC_ARENA_MAX", "1")];
const STACK_BYTES: u64 = 2 << 20;

/// Starts this command again with allocators that reserve little, since they read their settings
/// before `main`. Call it before anything has been read or written.
#[cfg(unix)]
pub(crate) fn fit_allocators() {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    let unset: Vec<_> = FRUGAL_ALLOCATORS
        .into_iter()
        .filter(|(name, _)| std::env::var_os(name).is_none())
        .collect();
    if cap_bytes().is_none() || unset.is_empty() {
        return;
    }
    let mut arguments = std::env::args_os();
    if let (Ok(program), Some(name)) = (std::env::current_exe(), arguments.next()) {
        // This returns only if it fails, and the command may well fit as it is.
        _ = Command::new(program).arg0(name).args(arguments).envs(unset).exec();
    }
}

/// A runtime whose threads for blocking work take at most an eighth of the cap for their stacks.
pub(crate) fn runtime() -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if let Some(cap) = cap_bytes() {
        builder.max_blocking_threads((cap / 8 / STACK_BYTES).clamp(16, 512) as usize);
    }
    builder.enable_all().build()
}

fn cap_bytes() -> Option<u64> {
    cfg_select! {
        unix => { rustix::process::getrlimit(rustix::process::Resource::As).current }
        _ => { None }
    }
}
