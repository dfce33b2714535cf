//! An rkyv archive as JSON, by its schema alone. The bytes are not trusted.

use microburst::tuple::{MAX_DEPTH, Primitive};
use serde::ser::{Error, Serialize, SerializeMap, Serializer};

use super::ignored::Ignored;
use super::layout::{Field, Kind, Layout, TypeId};
use crate::json::{Float, Hex};

type Outcome<T> = Result<T, &'static str>;

const OUT_OF_BOUNDS: &str = "a part of the tuple lies outside its bytes";
/// Inline nesting counts here too, which it does not towards the engine's limit.
const MAX_NESTING: usize = 4 * MAX_DEPTH;

/// Write it to a [`Limited`](crate::json::Limited), since its text can be of any size.
pub(super) struct Archive<'a> {
    pub(super) layout: &'a Layout,
    pub(super) bytes: &'a [u8],
    pub(super) ignored: &'a Ignored,
}

/// A value inside an archive.
#[derive(Clone, Copy)]
struct Part<'a> {
    archive: &'a Archive<'a>,
    of: TypeId,
    at: usize,
    depth: usize,
}

/// The fields of a struct or a variant, the first of which is at least `offset` bytes into it.
struct Record<'a> {
    whole: Part<'a>,
    fields: &'a [Field],
    offset: usize,
}

impl Serialize for Archive<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let root = self.bytes.len().checked_sub(self.layout.extents[0].size);
        let at = root.ok_or_else(|| S::Error::custom(OUT_OF_BOUNDS))?;
        Part { archive: self, of: 0, at, depth: 0 }.serialize(serializer)
    }
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.write(serializer).map_err(S::Error::custom)?
    }
}

/// The outer error is the archive's fault, and the inner one comes from the serializer.
type Written<S> = Outcome<Result<<S as Serializer>::Ok, <S as Serializer>::Error>>;

impl Part<'_> {
    fn inner(self, of: TypeId, at: usize) -> Self {
        Self { of, at, depth: self.depth + 1, ..self }
    }

    fn write<S: Serializer>(self, serializer: S) -> Written<S> {
        let Self { archive, of, at, depth } = self;
        if depth > MAX_NESTING {
            return Err("the tuple nests too deeply");
        }
        let Layout { types, extents } = archive.layout;
        archive.slice(at, extents[of].size)?;
        match &types[of] {
            Kind::Primitive(primitive) => archive.primitive(*primitive, at, serializer),
            Kind::List(item) => {
                let len = u32::from_le_bytes(archive.array(at + 4)?) as usize;
                self.inner(*item, archive.target(at, at)?).write_run(len, serializer)
            }
            Kind::Array(item, len) => self.inner(*item, at).write_run(*len, serializer),
            Kind::Boxed(inner) => self.inner(*inner, archive.target(at, at)?).write(serializer),
            Kind::Struct(fields) => {
                Ok(Record { whole: self, fields, offset: 0 }.serialize(serializer))
            }
            Kind::Option(inner) => match archive.array(at)? {
                [0] => Ok(serializer.serialize_none()),
                [1] => self.inner(*inner, at + extents[*inner].align).write(serializer),
                _ => Err("an option is neither some nor none"),
            },
            Kind::Enum(variants) => {
                let [tag] = archive.array(at)?;
                let (name, fields) =
                    variants.get(usize::from(tag)).ok_or("an enum has no such variant")?;
                Ok(match fields.is_empty() {
                    true => serializer.serialize_str(name),
                    false => {
                        serializer.collect_map([(name, Record { whole: self, fields, offset: 1 })])
                    }
                })
            }
        }
    }

    /// Writes `len` items, of which this is the first.
    fn write_run<S: Serializer>(self, len: usize, serializer: S) -> Written<S> {
        let Layout { types, extents } = self.archive.layout;
        let size = extents[self.of].size;
        let bytes = self.archive.slice(self.at, size.saturating_mul(len))?;
        Ok(match types[self.of] {
            Kind::Primitive(Primitive::U8) => Hex(bytes).serialize(serializer),
            _ => serializer.collect_seq((0..len).map(|n| Self { at: self.at + n * size, ..self })),
        })
    }
}

/// Named fields make an object, unnamed ones an array, and a lone unnamed one stands bare.
impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { whole, fields, mut offset } = *self;
        let mut place = |field: &Field| {
            let extent = whole.archive.layout.extents[field.of];
            let start = offset.next_multiple_of(extent.align);
            offset = start + extent.size;
            whole.inner(field.of, whole.at + start)
        };
        match fields {
            [only] if only.name == "0" => place(only).serialize(serializer),
            [first, ..] if first.name == "0" => serializer.collect_seq(fields.iter().map(place)),
            _ => {
                let mut object = serializer.serialize_map(None)?;
                for field in fields {
                    let part = place(field);
                    if !whole.archive.ignored.covers(&field.name) {
                        object.serialize_entry(&field.name, &part)?;
                    }
                }
                object.end()
            }
        }
    }
}

impl<'a> Archive<'a> {
    fn primitive<S: Serializer>(
        &self,
        primitive: Primitive,
        at: usize,
        serializer: S,
    ) -> Written<S> {
        macro_rules! read {
            ($ty:ty) => {
                <$ty>::from_le_bytes(self.array(at)?)
            };
        }
        Ok(match primitive {
            Primitive::Bool => match read!(u8) {
                byte @ (0 | 1) => serializer.serialize_bool(byte == 1),
                _ => return Err("a boolean is neither true nor false"),
            },
            Primitive::Char => serializer
                .serialize_char(char::from_u32(read!(u32)).ok_or("a character is not Unicode")?),
            Primitive::String => {
                let text = str::from_utf8(self.string_bytes(at)?);
                serializer.serialize_str(text.map_err(|_| "a string is not UTF-8")?)
            }
            Primitive::I8 => serializer.serialize_i8(read!(i8)),
            Primitive::I16 => serializer.serialize_i16(read!(i16)),
            Primitive::I32 => serializer.serialize_i32(read!(i32)),
            Primitive::I64 => serializer.serialize_i64(read!(i64)),
            Primitive::I128 => serializer.serialize_i128(read!(i128)),
            Primitive::U8 => serializer.serialize_u8(read!(u8)),
            Primitive::U16 => serializer.serialize_u16(read!(u16)),
            Primitive::U32 => serializer.serialize_u32(read!(u32)),
            Primitive::U64 => serializer.serialize_u64(read!(u64)),
            Primitive::U128 => serializer.serialize_u128(read!(u128)),
            Primitive::F32 => Float(read!(f32)).serialize(serializer),
            Primitive::F64 => Float(read!(f64)).serialize(serializer),
            _ => serializer.serialize_unit(),
        })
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
    use crate::json::{self, Limited};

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
        let (layout, mut out) = (&Layout::of(schema)?, Vec::new());
        let archive = Archive { layout, bytes, ignored: &Ignored::default() };
        json::write(Limited::for_payload(&mut out, 0), &archive)
            .map_err(|error| error.to_string())?;
        Ok(String::from_utf8(out).unwrap())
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
