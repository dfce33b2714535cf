//! Reads Kryo. It believes no length, so memory stays in proportion to the input.

use super::{KryoError, MAX_DEPTH, tag};
use crate::engine::tuple::{Value, Values};

/// A list of nothing but nulls takes no byte per item, so the input's size does not bound these.
const MAX_IMPLIED_NULLS: usize = 1 << 16;

type Result<T> = std::result::Result<T, KryoError>;

pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
    implied_nulls: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, implied_nulls: 0 }
    }

    /// Reads the list that ends the input.
    pub(super) fn finish_with_values(mut self) -> Result<Values> {
        match self.list(1)? {
            Value::List(values) if self.offset == self.bytes.len() => Ok(Values(values)),
            Value::List(_) => Err(self.malformed("more bytes after the values")),
            _ => Err(self.malformed("null in place of the values")),
        }
    }

    pub(super) fn varint(&mut self) -> Result<u32> {
        let value = self.varlong()?;
        value.try_into().map_err(|_| self.malformed("a number above 32 bits"))
    }

    pub(super) fn fixed_i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    fn tagged(&mut self, depth: usize) -> Result<Value> {
        let tag = self.varint()?;
        self.bare(tag, depth)
    }

    /// A value inside `depth` lists and maps.
    fn bare(&mut self, tag: u32, depth: usize) -> Result<Value> {
        Ok(match tag {
            tag::NULL => Value::Null,
            tag::BOOLEAN => Value::Bool(self.flag()?),
            tag::BYTE => Value::Byte(i8::from_le_bytes(self.array()?)),
            tag::SHORT => Value::Short(i16::from_le_bytes(self.array()?)),
            tag::INT => Value::Int(unzigzag(self.varint()?.into()) as i32),
            tag::LONG => Value::Long(unzigzag(self.varlong()?)),
            tag::FLOAT => Value::Float(f32::from_le_bytes(self.array()?)),
            tag::DOUBLE => Value::Double(f64::from_le_bytes(self.array()?)),
            tag::CHAR => {
                let unit = u16::from_le_bytes(self.array()?);
                self.text(&[unit])?
            }
            tag::STRING => self.string()?,
            tag::BYTES => match self.varint()?.checked_sub(1) {
                Some(len) => Value::Bytes(self.take(len as usize)?.to_vec()),
                None => Value::Null,
            },
            tag::ARRAY_LIST | tag::LIST_DELEGATE | tag::HASH_SET | tag::VALUES => {
                self.list(depth + 1)?
            }
            tag::HASH_MAP => self.map(depth + 1)?,
            _ => return Err(KryoError::UnsupportedClass { tag, offset: self.offset }),
        })
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let (of_one_class, Some(len)) = self.flagged_length()? else { return Ok(Value::Null) };
        if depth > MAX_DEPTH {
            return Err(KryoError::TooDeep);
        }
        if !of_one_class || len == 0 {
            return (0..len).map(|_| self.tagged(depth)).collect::<Result<_>>().map(Value::List);
        }
        let tag = self.varint()?;
        if tag == tag::NULL {
            self.implied_nulls += len;
            if self.implied_nulls > MAX_IMPLIED_NULLS {
                return Err(self.malformed("an implausible number of nulls"));
            }
            return Ok(Value::List(vec![Value::Null; len]));
        }
        let has_markers = self.flag()? && !tag::has_length(tag);
        let item =
            |_| if has_markers && !self.flag()? { Ok(Value::Null) } else { self.bare(tag, depth) };
        (0..len).map(item).collect::<Result<_>>().map(Value::List)
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        let Some(len) = self.varint()?.checked_sub(1) else { return Ok(Value::Null) };
        if depth > MAX_DEPTH {
            return Err(KryoError::TooDeep);
        }
        let entry = |_| Ok((self.tagged(depth)?, self.tagged(depth)?));
        (0..len).map(entry).collect::<Result<_>>().map(Value::Map)
    }

    fn string(&mut self) -> Result<Value> {
        let rest = &self.bytes[self.offset..];
        if rest.first().is_some_and(u8::is_ascii) {
            let last = rest.iter().position(|byte| !byte.is_ascii()).unwrap_or(rest.len());
            let chars = self.take(last + 1)?.iter().map(|byte| char::from(byte & 0x7f));
            return Ok(Value::String(chars.collect()));
        }
        let (_, Some(len)) = self.flagged_length()? else { return Ok(Value::Null) };
        let units = (0..len).map(|_| self.utf16_unit()).collect::<Result<Vec<_>>>()?;
        self.text(&units)
    }

    /// Java's strings are UTF-16, and Kryo writes each unit as UTF-8 would a character.
    fn utf16_unit(&mut self) -> Result<u16> {
        let (lead, following) = match self.array()? {
            [lead @ 0x00..0x80] => (lead, 0),
            [lead @ 0xc0..0xe0] => (lead & 0x1f, 1),
            [lead @ 0xe0..0xf0] => (lead & 0x0f, 2),
            _ => return Err(self.malformed("a byte that starts no character")),
        };
        let following = self.take(following)?.iter();
        Ok(following.fold(lead.into(), |unit, byte| unit << 6 | u16::from(byte & 0x3f)))
    }

    fn text(&self, units: &[u16]) -> Result<Value> {
        let text = String::from_utf16(units);
        text.map(Value::String).map_err(|_| self.malformed("half of a surrogate pair"))
    }

    /// A flag and a length, which is absent for null. The first byte has the flag, a bit for
    /// "more", and six bits of the length plus one.
    fn flagged_length(&mut self) -> Result<(bool, Option<usize>)> {
        let [first] = self.array()?;
        let high = if first & 0x40 == 0 { 0 } else { self.varint()? };
        let length = i32::try_from(u64::from(high) << 6 | u64::from(first & 0x3f))
            .map_err(|_| self.malformed("a length above 31 bits"))?;
        Ok((first & 0x80 != 0, (length as usize).checked_sub(1)))
    }

    /// Seven bits a byte, lowest first, but for a ninth byte, which has eight.
    fn varlong(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..56).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(value);
            }
        }
        let [last] = self.array()?;
        Ok(value | u64::from(last) << 56)
    }

    fn flag(&mut self) -> Result<bool> {
        match self.array()? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(self.malformed("a boolean that is neither 0 nor 1")),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.take(N)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let rest = &self.bytes[self.offset..];
        let taken = rest.get(..len).ok_or_else(|| self.malformed("a value that is cut short"))?;
        self.offset += len;
        Ok(taken)
    }

    fn malformed(&self, what: &'static str) -> KryoError {
        KryoError::Malformed { what, offset: self.offset }
    }
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}
