//! rkyv's validation, with our limits on depth and alignment.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::num::NonZeroUsize;
use std::ops::Range;

use microburst_transport::ring::ALIGN;
use rkyv::rancor::{BoxedError, Source};
use rkyv::validation::ArchiveContext;
use rkyv::validation::archive::ArchiveValidator;

/// How deep a tuple from outside the process may nest its lists, boxes and strings.
pub const MAX_DEPTH: usize = 64;

/// The context in which a tuple's `CheckBytes` runs.
#[derive(Debug)]
pub struct Validator<'a>(ArchiveValidator<'a>);

/// A valid archive is copied to any multiple of 16 and stays valid, so no part may need more.
#[derive(Debug, thiserror::Error)]
#[error("a part of it needs an alignment above 16")]
struct Overaligned;

impl<'a> Validator<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(ArchiveValidator::with_max_depth(bytes, NonZeroUsize::new(MAX_DEPTH)))
    }
}

// SAFETY: it accepts nothing that rkyv's own validator refuses.
unsafe impl ArchiveContext<BoxedError> for Validator<'_> {
    #[inline]
    fn check_subtree_ptr(&mut self, ptr: *const u8, layout: &Layout) -> Result<(), BoxedError> {
        if layout.align() > ALIGN {
            return Err(Source::new(Overaligned));
        }
        self.0.check_subtree_ptr(ptr, layout)
    }

    #[inline]
    unsafe fn push_subtree_range(
        &mut self,
        root: *const u8,
        end: *const u8,
    ) -> Result<Range<usize>, BoxedError> {
        // SAFETY: the caller's duties are the same.
        unsafe { self.0.push_subtree_range(root, end) }
    }

    #[inline]
    unsafe fn pop_subtree_range(&mut self, range: Range<usize>) -> Result<(), BoxedError> {
        // SAFETY: the caller's duties are the same.
        unsafe { self.0.pop_subtree_range(range) }
    }
}
