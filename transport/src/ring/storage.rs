//! The memory under a ring. It knows nothing of who may touch which part.

use std::cell::UnsafeCell;
use std::sync::Arc;

use super::ALIGN;

/// Two cache lines, because adjacent-line prefetch pairs them.
#[repr(C, align(128))]
struct Block(UnsafeCell<[u8; 128]>);

// SAFETY: a block is plain bytes, and the accessors below leave exclusion to their callers.
unsafe impl Sync for Block {}

/// Zeroed, aligned bytes that two threads share. Clones are handles to the same bytes.
#[derive(Clone)]
pub(crate) struct Storage {
    blocks: Arc<[Block]>,
    /// Loom cannot see through raw pointers, so each access also touches these stand-ins.
    #[cfg(loom)]
    shadow: Arc<[loom::cell::UnsafeCell<()>]>,
}

impl Storage {
    pub(crate) fn new(len: usize) -> Self {
        const { assert!(align_of::<Block>().is_multiple_of(ALIGN)) };
        let blocks = 0..len.div_ceil(size_of::<Block>());
        Self {
            blocks: blocks.map(|_| Block(UnsafeCell::new([0; 128]))).collect(),
            #[cfg(loom)]
            shadow: (0..len / ALIGN).map(|_| Default::default()).collect(),
        }
    }

    /// # Safety
    /// The range is in bounds, and nobody writes to it during `'a`, which the storage outlives.
    #[inline]
    pub(crate) unsafe fn read<'a>(&self, at: usize, len: usize) -> &'a [u8] {
        #[cfg(loom)]
        self.cells(at, len).for_each(|cell| cell.with(|_| ()));
        // SAFETY: the bytes were zeroed at birth, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.base().add(at), len) }
    }

    /// # Safety
    /// The range is in bounds, and nobody else touches it during `'a`, which the storage outlives.
    #[inline]
    pub(crate) unsafe fn write<'a>(&self, at: usize, len: usize) -> &'a mut [u8] {
        #[cfg(loom)]
        self.cells(at, len).for_each(|cell| cell.with_mut(|_| ()));
        // SAFETY: the bytes were zeroed at birth, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.base().add(at), len) }
    }

    /// Hints that the cache line at `at` is about to be written.
    #[inline]
    pub(crate) fn prefetch_for_write(&self, at: usize) {
        let address = self.base().wrapping_add(at);
        // The intrinsic would only fetch for reading, unless the user's build names a CPU.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch has no effect that a program can see, whatever the address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        }
        let _ = address;
    }

    /// Hints that the cache line at `at` is about to be read.
    #[inline]
    pub(crate) fn prefetch_for_read(&self, at: usize) {
        let address = self.base().wrapping_add(at);
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: as above, and every x86-64 has SSE.
        unsafe {
            std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
        let _ = address;
    }

    #[inline]
    fn base(&self) -> *mut u8 {
        self.blocks.as_ptr().cast_mut().cast()
    }

    #[cfg(loom)]
    fn cells(&self, at: usize, len: usize) -> impl Iterator<Item = &loom::cell::UnsafeCell<()>> {
        self.shadow[at / ALIGN..(at + len).div_ceil(ALIGN)].iter()
    }
}
