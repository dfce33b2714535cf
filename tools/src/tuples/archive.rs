//! An rkyv archive as JSON, by its schema alone. The bytes are not trusted.

use microburst::tuple::{MAX_DEPTH, Primitive};

use super::layout::{Field, Kind, Layout, TypeId};
use crate::json::{push, push_float, push_hex, push_string};

type Outcome<T = ()> = Result<T, &'static str>;

const OUT_OF_BOUNDS: &str = "a part of the tuple lies outside its bytes";
/// Inline nesting counts here too, which it does not towards the engine's limit.
const MAX_NESTING: usize = 4 * MAX_DEPTH;

/// Appends the archive's value to `out`, which may grow to `limit` bytes. Pointers may share their
/// targets and items may be empty, so an archive's own size bounds nothing.
pub(super) fn push_archive(
    out: &mut String,
    layout: &Layout,
    bytes: &[u8],
    limit: usize,
) -> Outcome {
    let root = bytes.len().checked_sub(layout.extents[0].size).ok_or(OUT_OF_BOUNDS)?;
    Walk { layout, bytes, out, limit }.value(0, root, 0)
}

struct Walk<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    out: &'a mut String,
    limit: usize,
}

impl<'a> Walk<'a> {
    fn value(&mut self, id: TypeId, at: usize, depth: usize) -> Outcome {
        if depth > MAX_NESTING {
            return Err("the tuple nests too deeply");
        }
        if self.out.len() > self.limit {
            return Err("the tuple is far larger as text than as bytes");
        }
        let depth = depth + 1;
        self.slice(at, self.layout.extents[id].size)?;
        match &self.layout.types[id] {
            Kind::Primitive(primitive) => self.primitive(*primitive, at),
            Kind::List(item) => {
                let len = u32::from_le_bytes(self.array(at + 4)?) as usize;
                self.items(*item, self.target(at, at)?, len, depth)
            }
            Kind::Array(item, len) => self.items(*item, at, *len, depth),
            Kind::Boxed(inner) => self.value(*inner, self.target(at, at)?, depth),
            Kind::Struct(fields) => self.fields(fields, at, 0, depth),
            Kind::Option(inner) => match self.array(at)? {
                [0] => self.primitive(Primitive::Unit, at),
                [1] => self.value(*inner, at + self.layout.extents[*inner].align, depth),
                _ => Err("an option is neither some nor none"),
            },
            Kind::Enum(variants) => {
                let [tag] = self.array(at)?;
                let (name, fields) =
                    variants.get(usize::from(tag)).ok_or("an enum has no such variant")?;
                if fields.is_empty() {
                    push_string(self.out, name);
                    return Ok(());
                }
                self.out.push('{');
                self.key(name);
                self.fields(fields, at, 1, depth)?;
                self.out.push('}');
                Ok(())
            }
        }
    }

    /// Named fields make an object, unnamed ones an array, and a lone unnamed one stands bare.
    fn fields(&mut self, fields: &[Field], at: usize, mut offset: usize, depth: usize) -> Outcome {
        let named = fields.first().is_none_or(|field| field.name != "0");
        let (open, close) = match fields.len() {
            _ if named => ("{", "}"),
            1 => ("", ""),
            _ => ("[", "]"),
        };
        self.out.push_str(open);
        for (n, field) in fields.iter().enumerate() {
            if n > 0 {
                self.out.push(',');
            }
            if named {
                self.key(&field.name);
            }
            let extent = self.layout.extents[field.of];
            offset = offset.next_multiple_of(extent.align);
            self.value(field.of, at + offset, depth)?;
            offset += extent.size;
        }
        self.out.push_str(close);
        Ok(())
    }

    fn key(&mut self, name: &str) {
        push_string(self.out, name);
        self.out.push(':');
    }

    fn items(&mut self, item: TypeId, at: usize, len: usize, depth: usize) -> Outcome {
        let size = self.layout.extents[item].size;
        let bytes = self.slice(at, size.saturating_mul(len))?;
        if matches!(self.layout.types[item], Kind::Primitive(Primitive::U8)) {
            push_hex(self.out, bytes);
            return Ok(());
        }
        self.out.push('[');
        for n in 0..len {
            if n > 0 {
                self.out.push(',');
            }
            self.value(item, at + n * size, depth)?;
        }
        self.out.push(']');
        Ok(())
    }

    fn primitive(&mut self, primitive: Primitive, at: usize) -> Outcome {
        macro_rules! number {
            ($push:ident, $ty:ty) => {{
                let number = <$ty>::from_le_bytes(self.array(at)?);
                $push(self.out, number)
            }};
        }
        match primitive {
            Primitive::Bool => match self.array(at)? {
                [byte @ (0 | 1)] => push(self.out, byte == 1),
                _ => return Err("a boolean is neither true nor false"),
            },
            Primitive::Char => {
                let c = char::from_u32(u32::from_le_bytes(self.array(at)?));
                push_string(
                    self.out,
                    c.ok_or("a character is not Unicode")?.encode_utf8(&mut [0; 4]),
                );
            }
            Primitive::String => {
                let text = str::from_utf8(self.string_bytes(at)?);
                push_string(self.out, text.map_err(|_| "a string is not UTF-8")?);
            }
            Primitive::I8 => number!(push, i8),
            Primitive::I16 => number!(push, i16),
            Primitive::I32 => number!(push, i32),
            Primitive::I64 => number!(push, i64),
            Primitive::I128 => number!(push, i128),
            Primitive::U8 => number!(push, u8),
            Primitive::U16 => number!(push, u16),
            Primitive::U32 => number!(push, u32),
            Primitive::U64 => number!(push, u64),
            Primitive::U128 => number!(push, u128),
            Primitive::F32 => number!(push_float, f32),
            Primitive::F64 => number!(push_float, f64),
            _ => self.out.push_str("null"),
        }
        Ok(())
    }

    /// Up to 8 bytes lie in place, padded with 0xff. A first byte that UTF-8 cannot start with
    /// (`10xxxxxx`) marks a length, whose other bits go around those two, and then a pointer.
    fn string_bytes(&self, at: usize) -> Outcome<&'a [u8]> {
        let word = u32::from_le_bytes(self.array(at)?);
        if word & 0xc0 == 0x80 {
            return self.slice(self.target(at + 4, at)?, (word & 0x3f | word >> 8 << 6) as usize);
        }
        let inline = self.slice(at, 8)?;
        Ok(&inline[..inline.iter().position(|&byte| byte == 0xff).unwrap_or(8)])
    }

    /// Where the offset that is stored `at` leads from `base`.
    fn target(&self, at: usize, base: usize) -> Outcome<usize> {
        base.checked_add_signed(i32::from_le_bytes(self.array(at)?) as isize).ok_or(OUT_OF_BOUNDS)
    }

    fn slice(&self, at: usize, len: usize) -> Outcome<&'a [u8]> {
        self.bytes.get(at..).and_then(|rest| rest.get(..len)).ok_or(OUT_OF_BOUNDS)
    }

    fn array<const N: usize>(&self, at: usize) -> Outcome<[u8; N]> {
        self.slice(at, N)?.try_into().map_err(|_| OUT_OF_BOUNDS)
    }
}

#[cfg(test)]
mod tests {
    use microburst::tuple::Schema;
    use microburst::{Retained, Tuple};

    use super::*;

    #[microburst::tuple]
    struct Order {
        urgent: bool,
        id: u128,
        initial: char,
        names: Vec<String>,
        discount: Option<f64>,
        states: [State; 4],
        digest: Vec<u8>,
        pair: (i8, i64),
        parent: Option<Box<Order>>,
    }

    #[microburst::tuple]
    enum State {
        New,
        Paid(u16),
        Split(u8, f32),
        Sent { to: String, weight: u64 },
    }

    fn order(parent: Option<Order>) -> Order {
        Order {
            urgent: true,
            id: u128::MAX,
            initial: 'é',
            names: ["", "8 bytes!", "\u{1b}nine \"b\"", &"x".repeat(70)].map(String::from).into(),
            discount: parent.as_ref().map(|_| f64::NAN),
            states: [
                State::New,
                State::Paid(7),
                State::Split(1, 0.1),
                State::Sent { to: "a".into(), weight: 9 },
            ],
            digest: vec![0, 255],
            pair: (-1, i64::MIN),
            parent: parent.map(Box::new),
        }
    }

    fn decode(schema: &Schema, bytes: &[u8]) -> Result<String, String> {
        let mut out = String::new();
        push_archive(&mut out, &Layout::of(schema)?, bytes, 100_000)?;
        Ok(out)
    }

    fn archive<T: Tuple>(value: &T) -> Vec<u8> {
        Retained::<T>::new(value).unwrap().as_input().archive_bytes().to_vec()
    }

    #[test]
    fn what_rkyv_wrote_is_read_by_its_schema() {
        let expected = |discount: &str, parent: &str| {
            format!(
                concat!(
                    r#"{{"urgent":true,"id":340282366920938463463374607431768211455,"initial":"é","#,
                    r#""names":["","8 bytes!","\u001bnine \"b\"","{}"],"discount":{},"#,
                    r#""states":["New",{{"Paid":7}},{{"Split":[1,0.1]}},{{"Sent":{{"to":"a","weight":9}}}}],"#,
                    r#""digest":"00ff","pair":[-1,-9223372036854775808],"parent":{}}}"#
                ),
                "x".repeat(70),
                discount,
                parent
            )
        };
        let found = decode(&Schema::of::<Order>(), &archive(&order(Some(order(None)))));
        assert_eq!(found.unwrap(), expected("\"NaN\"", &expected("null", "null")));
        assert_eq!(decode(&Schema::of::<()>(), &[]).unwrap(), "null");
    }

    #[test]
    fn damaged_bytes_give_json_or_an_error() {
        let (schema, intact) = (Schema::of::<Order>(), archive(&order(Some(order(None)))));
        let (mut random, mut errors) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let mut bytes = intact[random.usize(..2)..].to_vec();
            (0..3).for_each(|_| bytes[random.usize(..intact.len() - 1)] = random.u8(..));
            match decode(&schema, &bytes) {
                Ok(text) => drop(serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap()),
                Err(_) => errors += 1,
            }
        }
        assert!(errors > 0);
    }

    #[test]
    fn hostile_schemas_and_archives_are_refused() {
        let cases: [(&str, &[u8], &str); 6] = [
            ("{next:*^0}", &[0; 4], "nests too deeply"),
            ("[unit]", &[0, 0, 0, 0, 255, 255, 255, 255], "far larger"),
            ("{me:?^0}", &[0], "contains itself"),
            ("[[u64;4000000000];4000000000]", &[], "too large"),
            ("[^3]", &[], "outside itself"),
            ("{ip:!ipv4}", &[0; 4], "the layout of !ipv4"),
        ];
        for (shape, bytes, complaint) in cases {
            let error = decode(&format!("rkyv0.8/le/32/aligned {shape}").parse().unwrap(), bytes)
                .unwrap_err();
            assert!(error.contains(complaint), "{shape}: {error}");
        }
    }
}
