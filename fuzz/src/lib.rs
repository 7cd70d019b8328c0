//! What all targets share. Each calls the entry function that its parser's property test calls too.

use std::alloc::{GlobalAlloc, Layout, System};

pub use libfuzzer_sys::fuzz_target;

/// The most that zstd makes of the 4 KiB that `./dev fuzz` gives a target, and the largest window that it may ask for.
const MAX_ALLOCATION_BYTES: usize = 129 << 20;

/// Fails a larger allocation, which aborts the run. libFuzzer's own limit needs a sanitizer, and so a nightly compiler.
pub struct Capped;

// SAFETY: every call is passed on to the system's allocator, or reports failure with a null pointer.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that the system's allocator needs.
        if layout.size() > MAX_ALLOCATION_BYTES { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the system's allocator made it.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[macro_export]
macro_rules! target {
    ($entry:path) => {
        #[global_allocator]
        static ALLOCATOR: $crate::Capped = $crate::Capped;

        $crate::fuzz_target!(|input: &[u8]| {
            $entry(input);
        });
    };
}
