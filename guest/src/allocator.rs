//! Each decision gets a fresh instance, and most are over within a few dozen KiB. So the first
//! allocations only move a pointer, and are never freed. Longer work goes on in a real heap.

#![allow(
    unsafe_code,
    reason = "an allocator cannot be safe code, and this one runs inside the sandbox"
)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

// Unlike the standard library's copy, this one starts in the heap that the linker has set aside.
// Growing the memory would cost each decision two system calls.
use dlmalloc::GlobalDlmalloc as Heap;

const ARENA_BYTES: usize = 64 << 10;

struct Allocator {
    arena: UnsafeCell<[u8; ARENA_BYTES]>,
    used: AtomicUsize,
}

// SAFETY: a module has one thread.
unsafe impl Sync for Allocator {}

#[global_allocator]
static ALLOCATOR: Allocator =
    Allocator { arena: UnsafeCell::new([0; ARENA_BYTES]), used: AtomicUsize::new(0) };

impl Allocator {
    fn start(&self) -> *mut u8 {
        self.arena.get().cast()
    }

    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.start().addr()) < ARENA_BYTES
    }
}

// SAFETY: the arena hands out each byte once, aligned and within its bounds. All else is the heap's.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used = self.used.load(Relaxed);
        let offset = used + self.start().wrapping_add(used).align_offset(layout.align());
        let end = offset.saturating_add(layout.size());
        if end > ARENA_BYTES {
            return unsafe { Heap.alloc(layout) };
        }
        self.used.store(end, Relaxed);
        self.start().wrapping_add(offset)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.holds(block) {
            unsafe { Heap.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !self.holds(block) {
            return unsafe { Heap.realloc(block, layout, size) };
        }
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !moved.is_null() {
            unsafe { block.copy_to_nonoverlapping(moved, layout.size().min(size)) };
        }
        moved
    }
}
