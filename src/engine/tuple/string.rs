//! `String` as a tuple. Short strings are the commonest field, so they get a path of their own.

#![allow(unsafe_code)]

use std::num::NonZeroU64;

use rkyv::Place;
use rkyv::ser::{Positional, Writer};
use rkyv::string::ArchivedString;
use rkyv::string::repr::{ArchivedStringRepr, INLINE_CAPACITY, OUT_OF_LINE_CAPACITY};

use super::{EncodeError, Encoder, Nesting, Packed, Primitive, Shape, Tuple};

// SAFETY: a string gets the very bytes that rkyv gives it, and a test holds the two together. rkyv's own
// serializer is not inlined, which would keep the encoder out of registers for every string.
unsafe impl Tuple for String {
    const FIXED_SIZE: bool = false;
    type Ref<'a> = &'a str;
    /// Where a long string's bytes begin.
    type RefResolver = usize;

    fn shape(_: &mut Nesting) -> Shape {
        Shape::Primitive(Primitive::String)
    }

    #[inline(always)]
    fn to_ref(text: &Self) -> &str {
        text
    }

    #[inline(always)]
    fn serialize_ref(
        text: &str,
        encoder: &mut Encoder<'_>,
    ) -> Result<Self::RefResolver, EncodeError> {
        let start = encoder.pos();
        if text.len() > OUT_OF_LINE_CAPACITY as usize {
            return Err(EncodeError::NO_ROOM);
        } else if text.len() > INLINE_CAPACITY {
            encoder.write(text.as_bytes())?;
        }
        Ok(start)
    }

    #[inline(always)]
    fn resolve_ref(text: &str, start: usize, out: Place<ArchivedString>) {
        // SAFETY: an archived string is a transparent wrapper of its representation, which is an array of
        // `INLINE_CAPACITY` bytes for a short one. Each arm has the length that its function asks for.
        unsafe {
            if text.len() > INLINE_CAPACITY {
                ArchivedStringRepr::emplace_out_of_line(text, start, out.cast_unchecked());
            } else if INLINE_CAPACITY == 8 {
                out.cast_unchecked::<[u8; 8]>().write(pad(text.as_bytes()).to_le_bytes());
            } else {
                ArchivedStringRepr::emplace_inline(text, out.ptr().cast());
            }
        }
    }
}

const NOT_UTF8: u64 = 0xfe;

/// Up to 16 bytes, filled up with 0xff, which UTF-8 never has.
#[inline(always)]
pub(super) fn pack(text: &str) -> Option<Packed> {
    let (low, high) = match text.as_bytes().split_first_chunk() {
        None => (pad(text.as_bytes()), u64::MAX),
        Some((&first, rest)) if rest.len() <= 8 => (u64::from_le_bytes(first), pad(rest)),
        Some(_) => return None,
    };
    NonZeroU64::new(high ^ NOT_UTF8).map(|high| Packed(low, high))
}

#[inline]
pub(super) fn unpack(Packed(low, high): Packed) -> Option<String> {
    let both = u128::from(low) | u128::from(high.get() ^ NOT_UTF8) << 64;
    // The padding is all ones, and a string's last byte is below 0xc0.
    let len = 16 - both.leading_ones() as usize / 8;
    // A whole block is copied with no call and no branch on the length.
    let mut bytes = both.to_le_bytes().to_vec();
    bytes.truncate(len);
    String::from_utf8(bytes).ok()
}

/// Up to eight bytes, filled up with 0xff. rkyv calls `memcpy` for this and then reads the result back,
/// which stalls on the narrow stores; overlapping loads keep it all in a register.
#[inline(always)]
fn pad(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let packed = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            u64::from(u32::from_le_bytes(first))
                | u64::from(u32::from_le_bytes(last)) << (8 * (len - 4))
        }
        _ if len == 0 => 0,
        _ => [0, len / 2, len - 1]
            .iter()
            .fold(0, |packed, &at| packed | u64::from(bytes[at]) << (8 * at)),
    };
    packed | u64::MAX.unbounded_shl(8 * len as u32)
}
