//! `String` as a tuple. Short strings are the commonest field, so they get a path of their own.

#![allow(unsafe_code)]

use rkyv::Place;
use rkyv::string::repr::INLINE_CAPACITY;
use rkyv::string::{ArchivedString, StringResolver};

use super::{EncodeError, Encoder, Nesting, Primitive, Shape, Tuple};

// SAFETY: rkyv archives the string, except for a short one, which gets the very bytes that rkyv gives
// it. A test holds the two together.
unsafe impl Tuple for String {
    const FIXED_SIZE: bool = false;
    type Ref<'a> = &'a str;
    /// `None` for a short string.
    type RefResolver = Option<StringResolver>;

    fn shape(_: &mut Nesting) -> Shape {
        Shape::Primitive(Primitive::String)
    }

    #[inline(always)]
    fn serialize_ref(
        text: &str,
        encoder: &mut Encoder<'_>,
    ) -> Result<Self::RefResolver, EncodeError> {
        if INLINE_CAPACITY == 8 && text.len() <= INLINE_CAPACITY {
            return Ok(None);
        }
        ArchivedString::serialize_from_str(text, encoder).map(Some)
    }

    #[inline(always)]
    fn resolve_ref(text: &str, resolver: Self::RefResolver, out: Place<ArchivedString>) {
        match resolver {
            Some(resolver) => ArchivedString::resolve_from_str(text, resolver, out),
            None => {
                // SAFETY: the archived string is these eight bytes, and an array needs no alignment.
                let bytes = unsafe { out.cast_unchecked::<[u8; 8]>() };
                bytes.write(pad(text.as_bytes()).to_le_bytes());
            }
        }
    }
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
