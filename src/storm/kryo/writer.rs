//! Writes Kryo, making each choice as Kryo does, so that the bytes are the same.

use super::{KryoError, MAX_DEPTH, tag};
use crate::engine::tuple::Value;

type Result<T = ()> = std::result::Result<T, KryoError>;

#[derive(Default)]
pub(super) struct Writer(Vec<u8>);

impl Writer {
    /// Writes the list that ends the output.
    pub(super) fn finish_with_values(mut self, values: &[Value]) -> Result<Vec<u8>> {
        self.list(values, 1)?;
        Ok(self.0)
    }

    pub(super) fn varint(&mut self, value: u32) {
        self.varlong(value.into());
    }

    pub(super) fn fixed_i64(&mut self, value: i64) {
        self.0.extend(value.to_le_bytes());
    }

    fn tagged(&mut self, value: &Value, depth: usize) -> Result {
        self.varint(tag_of(value));
        self.bare(value, depth)
    }

    /// A value inside `depth` lists and maps.
    fn bare(&mut self, value: &Value, depth: usize) -> Result {
        match value {
            Value::Null => {}
            Value::Bool(truth) => self.0.push(u8::from(*truth)),
            Value::Byte(number) => self.0.extend(number.to_le_bytes()),
            Value::Short(number) => self.0.extend(number.to_le_bytes()),
            Value::Int(number) => self.varlong(zigzag((*number).into())),
            Value::Long(number) => self.varlong(zigzag(*number)),
            Value::Float(number) => self.0.extend(number.to_le_bytes()),
            Value::Double(number) => self.0.extend(number.to_le_bytes()),
            Value::String(text) => self.string(text)?,
            Value::Bytes(bytes) => {
                self.varint(java_length(bytes.len() + 1)?);
                self.0.extend(bytes);
            }
            Value::List(_) | Value::Map(_) if depth == MAX_DEPTH => return Err(KryoError::TooDeep),
            Value::List(items) => self.list(items, depth + 1)?,
            Value::Map(entries) => {
                self.varint(java_length(entries.len() + 1)?);
                for (key, value) in entries {
                    self.tagged(key, depth + 1)?;
                    self.tagged(value, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn list(&mut self, items: &[Value], depth: usize) -> Result {
        let mut classes = items.iter().map(tag_of).filter(|&tag| tag != tag::NULL);
        let class = classes.next().unwrap_or(tag::NULL);
        let of_one_class = !items.is_empty() && classes.all(|other| other == class);
        self.flagged_length(of_one_class, items.len())?;
        if !of_one_class {
            return items.iter().try_for_each(|item| self.tagged(item, depth));
        }
        self.varint(class);
        if class == tag::NULL {
            return Ok(());
        }
        let has_nulls = items.contains(&Value::Null);
        self.0.push(has_nulls.into());
        for item in items {
            match item {
                Value::Null => self.0.push(if class == tag::STRING { 0x80 } else { 0 }),
                _ if has_nulls && !tag::has_length(class) => self.0.push(1),
                _ => {}
            }
            self.bare(item, depth)?;
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result {
        if let [head @ .., last] = text.as_bytes()
            && (2..=32).contains(&text.len())
            && text.is_ascii()
        {
            self.0.extend(head);
            self.0.push(last | 0x80);
            return Ok(());
        }
        self.flagged_length(true, text.encode_utf16().count())?;
        for unit in text.encode_utf16() {
            let following = |shift: u32| 0x80 | (unit >> shift) as u8 & 0x3f;
            match unit {
                ..0x80 => self.0.push(unit as u8),
                0x80..0x800 => self.0.extend([0xc0 | (unit >> 6) as u8, following(0)]),
                0x800.. => self.0.extend([0xe0 | (unit >> 12) as u8, following(6), following(0)]),
            }
        }
        Ok(())
    }

    fn flagged_length(&mut self, flag: bool, len: usize) -> Result {
        let length = java_length(len + 1)?;
        let (low, high) = (length as u8 & 0x3f, length >> 6);
        self.0.push(u8::from(flag) << 7 | u8::from(high > 0) << 6 | low);
        if high > 0 {
            self.varint(high);
        }
        Ok(())
    }

    fn varlong(&mut self, mut value: u64) {
        for _ in 0..8 {
            if value < 0x80 {
                break;
            }
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

pub(super) fn java_length(len: usize) -> Result<u32> {
    i32::try_from(len).map(i32::cast_unsigned).map_err(|_| KryoError::TooLong)
}

fn tag_of(value: &Value) -> u32 {
    match value {
        Value::Null => tag::NULL,
        Value::Bool(_) => tag::BOOLEAN,
        Value::Byte(_) => tag::BYTE,
        Value::Short(_) => tag::SHORT,
        Value::Int(_) => tag::INT,
        Value::Long(_) => tag::LONG,
        Value::Float(_) => tag::FLOAT,
        Value::Double(_) => tag::DOUBLE,
        Value::String(_) => tag::STRING,
        Value::Bytes(_) => tag::BYTES,
        Value::List(_) => tag::ARRAY_LIST,
        Value::Map(_) => tag::HASH_MAP,
    }
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}
