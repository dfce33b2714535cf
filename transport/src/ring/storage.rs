//! The memory under a ring. It knows nothing of who may touch which part.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;

use super::ALIGN;

/// Two cache lines, because adjacent-line prefetch pairs them.
#[repr(C, align(128))]
struct Block(UnsafeCell<[u8; 128]>);

// SAFETY: a block is plain bytes, and the accessors below leave exclusion to their callers.
unsafe impl Sync for Block {}

/// Initialised, aligned bytes that two threads or processes share. Clones are handles to the same bytes.
#[derive(Clone)]
pub(crate) struct Storage {
    base: NonNull<u8>,
    /// Keeps the bytes alive. The box makes it one word, so that a producer still fits a cache line.
    _owner: Arc<Box<dyn Send + Sync>>,
    /// Loom cannot see through raw pointers, so each access also touches these stand-ins.
    #[cfg(loom)]
    shadow: Arc<[loom::cell::UnsafeCell<()>]>,
}

// SAFETY: the owner is `Send`, and keeps the bytes valid on any thread.
unsafe impl Send for Storage {}
// SAFETY: every access to the bytes is unsafe, and leaves exclusion to its caller.
unsafe impl Sync for Storage {}

impl Storage {
    /// `len` zeroed bytes on the heap, at a multiple of 128.
    pub(crate) fn new(len: usize) -> Self {
        const { assert!(align_of::<Block>().is_multiple_of(ALIGN)) };
        let blocks = 0..len.div_ceil(size_of::<Block>());
        let blocks: Arc<[Block]> = blocks.map(|_| Block(UnsafeCell::new([0; 128]))).collect();
        Self {
            base: NonNull::from(&*blocks).cast(),
            _owner: Arc::new(Box::new(blocks)),
            #[cfg(loom)]
            shadow: (0..len / ALIGN).map(|_| Default::default()).collect(),
        }
    }

    /// The bytes at `base`.
    ///
    /// # Safety
    /// They are initialised, and stay readable and writable from any thread until `owner` is dropped.
    #[cfg(all(target_os = "linux", not(loom)))]
    pub(crate) unsafe fn over(base: NonNull<u8>, owner: impl Send + Sync + 'static) -> Self {
        Self { base, _owner: Arc::new(Box::new(owner)) }
    }

    /// Copies the bytes at `at`, without making a reference to them.
    ///
    /// # Safety
    /// The range is in bounds.
    #[inline]
    pub(crate) unsafe fn copy_to(&self, at: usize, buffer: &mut [u8]) {
        if buffer.is_empty() {
            return;
        }
        #[cfg(loom)]
        self.cells(at, buffer.len()).for_each(|cell| cell.with(|_| ()));
        // SAFETY: the caller vouches for the source, and a mutable slice overlaps nothing that is in use.
        unsafe { self.base().add(at).copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
    }

    /// # Safety
    /// The range is in bounds, and nobody writes to it during `'a`, which the storage outlives.
    #[inline]
    pub(crate) unsafe fn read<'a>(&self, at: usize, len: usize) -> &'a [u8] {
        #[cfg(loom)]
        self.cells(at, len).for_each(|cell| cell.with(|_| ()));
        // SAFETY: the bytes are initialised, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.base().add(at), len) }
    }

    /// # Safety
    /// The range is in bounds, and nobody else touches it during `'a`, which the storage outlives.
    #[inline]
    pub(crate) unsafe fn write<'a>(&self, at: usize, len: usize) -> &'a mut [u8] {
        #[cfg(loom)]
        self.cells(at, len).for_each(|cell| cell.with_mut(|_| ()));
        // SAFETY: the bytes are initialised, and the caller vouches for the rest.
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
    pub(crate) fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    #[cfg(loom)]
    fn cells(&self, at: usize, len: usize) -> impl Iterator<Item = &loom::cell::UnsafeCell<()>> {
        self.shadow[at / ALIGN..(at + len).div_ceil(ALIGN)].iter()
    }
}
