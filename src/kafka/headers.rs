//! A record's headers, borrowed and owned.

use std::{fmt, iter};

/// Stands for a value's length where there is no value.
const ABSENT: u32 = u32::MAX;

/// A [`Record`](super::Record)'s headers, in the order in which they were written.
///
/// A name may come more than once, and a value may be absent. In a name, bytes that are not UTF-8 are
/// replaced by U+FFFD, and a NUL ends it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    /// Each name, then its value, each after its length.
    bytes: &'a [u8],
}

/// One header, as a part of a tuple.
#[microburst_macros::tuple(derive(Debug))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Its name.
    pub name: String,
    /// Its value, if it has one.
    pub value: Option<Vec<u8>>,
}

impl<'a> Headers<'a> {
    /// Each name with its value.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        let mut rest = self.bytes;
        let mut part = move || {
            let len = u32::from_ne_bytes(rest.split_off(..4)?.try_into().ok()?);
            if len == ABSENT { Some(None) } else { rest.split_off(..len as usize).map(Some) }
        };
        iter::from_fn(move || Some((str::from_utf8(part()??).ok()?, part()?)))
    }

    /// The value of the last header with this name.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|header| header.0 == name).last()?.1
    }

    /// A copy that a tuple can hold.
    pub fn to_vec(self) -> Vec<Header> {
        let owned = |(name, value): (&str, Option<&[u8]>)| Header {
            name: name.to_owned(),
            value: value.map(<[u8]>::to_vec),
        };
        self.iter().map(owned).collect()
    }

    /// `bytes` is what [`append`](Self::append) wrote.
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    #[inline]
    pub(super) fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub(super) fn append(bytes: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
        for part in [Some(name.as_bytes()), value] {
            bytes.extend(part.map_or(ABSENT, |part| part.len() as u32).to_ne_bytes());
            bytes.extend(part.unwrap_or_default());
        }
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
