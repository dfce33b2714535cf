//! Serializing into memory that is already there.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::error::Error;
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use rkyv::rancor::{self, Fallible};
use rkyv::ser::allocator::SubAllocator;
use rkyv::ser::{Allocator, Positional, Writer};
use rkyv::util::AlignedVec;
use rkyv::{Archive, Place};

use super::{AsTuple, Input, Tuple};
use crate::engine::base::impl_debug;

/// The rkyv serializer of tuples. It writes into a fixed space and never allocates.
pub struct Encoder<'a> {
    space: &'a mut [u8],
    len: usize,
    scratch: SubAllocator<'a>,
}

impl_debug!(Encoder<'a> { len });

/// A value could not be serialized.
#[derive(Debug)]
pub struct EncodeError {
    /// `None` means that the space or the scratch ran out, so that more of them may help.
    refusal: Option<Box<rancor::BoxedError>>,
}

impl EncodeError {
    pub(super) const NO_ROOM: Self = Self { refusal: None };

    /// Whether the tuple was too large, as opposed to refused by a field's own serializer.
    pub(crate) fn is_too_large(&self) -> bool {
        self.refusal.is_none()
    }
}

impl Encoder<'_> {
    /// Writes the root of an archive, after its out-of-line parts.
    #[doc(hidden)]
    #[inline(always)]
    pub fn write_root<V: Archive>(
        &mut self,
        value: &V,
        resolver: V::Resolver,
    ) -> Result<(), EncodeError> {
        // The space holds earlier tuples' bytes, which must not show through the padding. The root is at least
        // as long as its alignment, and overwrites the zeros that are too many.
        let alignment = align_of::<V::Archived>();
        if !self.len.is_multiple_of(alignment) {
            let padding = self.space.get_mut(self.len..self.len + alignment);
            padding.ok_or(EncodeError::NO_ROOM)?.fill(0);
            self.len = self.len.next_multiple_of(alignment);
        }
        // rkyv's `resolve_aligned` does the same, but is not inlined.
        let mut root = MaybeUninit::<V::Archived>::uninit();
        // SAFETY: the pointer is aligned and its bytes are initialized, for as long as the place lives.
        // They are zeroed where they lie, because a move would not keep the padding.
        let place = unsafe {
            root.as_mut_ptr().write_bytes(0, 1);
            Place::new_unchecked(self.len, root.as_mut_ptr())
        };
        value.resolve(resolver, place);
        self.write(place.as_slice())
    }
}

impl Fallible for Encoder<'_> {
    type Error = EncodeError;
}

impl Positional for Encoder<'_> {
    #[inline]
    fn pos(&self) -> usize {
        self.len
    }
}

impl Writer for Encoder<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        let end = self.len + bytes.len();
        self.space.get_mut(self.len..end).ok_or(EncodeError::NO_ROOM)?.copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }
}

// SAFETY: both calls go to rkyv's own allocator.
unsafe impl Allocator for Encoder<'_> {
    unsafe fn push_alloc(&mut self, layout: Layout) -> Result<NonNull<[u8]>, EncodeError> {
        // SAFETY: the caller's duties are the same.
        unsafe { self.scratch.push_alloc(layout) }.map_err(|rancor::Failure| EncodeError::NO_ROOM)
    }

    unsafe fn pop_alloc(&mut self, ptr: NonNull<u8>, layout: Layout) -> Result<(), EncodeError> {
        // SAFETY: the caller's duties are the same.
        unsafe { self.scratch.pop_alloc(ptr, layout) }
            .map_err(|rancor::Failure| EncodeError::NO_ROOM)
    }
}

/// Reusable memory for encoding: rkyv's scratch, and a buffer for a tuple that is not written
/// straight to where it will travel.
#[derive(Default)]
pub(crate) struct Staging {
    archive: AlignedVec,
    /// Only its spare capacity is used.
    scratch: Vec<u8>,
    /// For a tuple that is changed before it is forwarded.
    pub(crate) edited: AlignedVec,
}

impl Staging {
    const INITIAL_BYTES: usize = 1024;
    const KEPT_BYTES: usize = 2 << 20;

    /// Encodes `value` at the start of `space`, and returns its length if it fits.
    #[inline(always)]
    pub(crate) fn encode_into<T: Tuple>(
        &mut self,
        value: &impl AsTuple<T>,
        space: &mut [u8],
    ) -> Option<usize> {
        encode(value, space, self.scratch.spare_capacity_mut()).ok()
    }

    /// Encodes `value` in the buffer, which grows as needed, and refuses it above `limit` bytes.
    pub(crate) fn encode<T: Tuple>(
        &mut self,
        value: &impl AsTuple<T>,
        limit: usize,
    ) -> Result<&[u8], EncodeError> {
        loop {
            let room = self.archive.len().min(limit);
            match encode(value, &mut self.archive[..room], self.scratch.spare_capacity_mut()) {
                Ok(len) => return Ok(&self.archive[..len]),
                // Scratch holds a resolver per element, which may outweigh the element's archive.
                Err(error) if error.is_too_large() && self.scratch.capacity() / 8 < limit => {
                    self.grow(limit);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn grow(&mut self, limit: usize) {
        let size = (2 * self.scratch.capacity()).max(Self::INITIAL_BYTES);
        self.scratch = Vec::with_capacity(size);
        if self.archive.len() < limit {
            self.archive = AlignedVec::new();
            self.archive.reserve_exact(size.min(limit));
            self.archive.resize(size.min(limit), 0);
        }
    }

    /// Gives back the memory that an unusually large tuple took.
    #[inline]
    pub(crate) fn trim(&mut self) {
        if self.archive.len().max(self.edited.len()) > Self::KEPT_BYTES {
            *self = Self::default();
        }
    }
}

/// Lends `visit` an archive of `value` on the stack, if its type has a size that is fixed and small.
#[inline(always)]
pub(crate) fn with_small_archive<T: Tuple, R>(
    value: &impl AsTuple<T>,
    visit: impl FnOnce(Input<T>) -> R,
) -> Option<R> {
    #[repr(align(16))]
    struct Aligned([u8; 128]);

    if !T::FIXED_SIZE || size_of::<T::Archived>() > size_of::<Aligned>() {
        return None;
    }
    let mut space = Aligned([0; _]);
    let len = encode(value, &mut space.0, &mut []).ok()?;
    // SAFETY: a type of fixed size has no opaque field, so its archive is valid. It is aligned like any in a frame.
    Some(visit(unsafe { Input::trusted(&space.0[..len]) }))
}

#[inline(always)]
fn encode<T: Tuple>(
    value: &impl AsTuple<T>,
    space: &mut [u8],
    scratch: &mut [MaybeUninit<u8>],
) -> Result<usize, EncodeError> {
    let mut encoder = Encoder { space, len: 0, scratch: SubAllocator::new(scratch) };
    value.encode(&mut encoder)?;
    Ok(encoder.len)
}

impl fmt::Display for EncodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.refusal {
            Some(refusal) => refusal.fmt(f),
            None => f.write_str("the tuple is too large"),
        }
    }
}

impl Error for EncodeError {}

impl rancor::Trace for EncodeError {
    fn trace<R: fmt::Debug + fmt::Display + Send + Sync + 'static>(self, trace: R) -> Self {
        Self { refusal: self.refusal.map(|refusal| Box::new(refusal.trace(trace))) }
    }
}

impl rancor::Source for EncodeError {
    fn new<E: Error + Send + Sync + 'static>(source: E) -> Self {
        Self { refusal: Some(Box::new(rancor::Source::new(source))) }
    }
}
