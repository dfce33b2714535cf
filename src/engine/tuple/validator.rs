//! rkyv's validation, with our limits.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ops::Range;

use microburst_transport::ring::ALIGN;
use rkyv::rancor::{BoxedError, Source};
use rkyv::validation::ArchiveContext;
use rkyv::validation::archive::ArchiveValidator;

/// How deep a tuple from outside the process may nest its lists, boxes and strings.
pub const MAX_DEPTH: usize = 64;

/// The most items of no size, such as `()`, in one tuple or one frame from outside the process. They take no
/// room, so the size of a message does not limit the work that it asks for.
pub(crate) const MAX_ZERO_SIZED_ITEMS: u32 = 1 << 24;

/// The context in which a tuple's `CheckBytes` runs.
#[derive(Debug)]
pub struct Validator<'a> {
    archive: ArchiveValidator<'a>,
    /// Counted here, because rkyv's own limit gives an error that cannot be told from the others.
    depth: usize,
}

/// A valid archive is copied to any multiple of 16 and stays valid, so no part may need more.
#[derive(Debug, thiserror::Error)]
#[error("a part of it needs an alignment above 16")]
struct Overaligned;

#[derive(Debug, thiserror::Error)]
#[error("it nests deeper than {MAX_DEPTH} levels")]
pub(super) struct TooDeep;

impl<'a> Validator<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { archive: ArchiveValidator::new(bytes), depth: 0 }
    }

    #[inline]
    pub(super) fn is_too_deep(&self) -> bool {
        self.depth == MAX_DEPTH
    }
}

// SAFETY: it accepts nothing that rkyv's own validator refuses.
unsafe impl ArchiveContext<BoxedError> for Validator<'_> {
    #[inline]
    fn check_subtree_ptr(&mut self, ptr: *const u8, layout: &Layout) -> Result<(), BoxedError> {
        if layout.align() > ALIGN {
            return Err(Source::new(Overaligned));
        }
        self.archive.check_subtree_ptr(ptr, layout)
    }

    #[inline]
    unsafe fn push_subtree_range(
        &mut self,
        root: *const u8,
        end: *const u8,
    ) -> Result<Range<usize>, BoxedError> {
        self.depth += 1;
        if self.is_too_deep() {
            return Err(Source::new(TooDeep));
        }
        // SAFETY: the caller's duties are the same.
        unsafe { self.archive.push_subtree_range(root, end) }
    }

    #[inline]
    unsafe fn pop_subtree_range(&mut self, range: Range<usize>) -> Result<(), BoxedError> {
        self.depth -= 1;
        // SAFETY: the caller's duties are the same.
        unsafe { self.archive.pop_subtree_range(range) }
    }
}
