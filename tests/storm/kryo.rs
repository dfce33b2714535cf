//! The Kryo reader and writer, on good input and bad.

use fastrand::Rng;
use microburst::kryo::{Anchor, KryoError, StormTuple, decode_values, encode_values};
use microburst::{Value, Values, values};

use crate::{hex, unhex};

/// Often of one class, since Kryo packs such lists differently. A map has one entry at most, so
/// that Java cannot reorder it.
pub(crate) fn random_list(random: &mut Rng, depth: u32) -> Vec<Value> {
    let class = random.bool().then(|| random.u8(..12));
    let len = if depth == 0 && random.u8(..8) == 0 { 70 } else { random.usize(..5) };
    let item = |_| {
        let class = if random.u8(..5) == 0 { 0 } else { class.unwrap_or_else(|| random.u8(..12)) };
        random_value(random, class, depth)
    };
    (0..len).map(item).collect()
}

fn random_value(random: &mut Rng, class: u8, depth: u32) -> Value {
    let number = random.i64(..) >> random.u32(..64);
    let len = [0, 1, 2, 32, 33, 63, 200][random.usize(..7)];
    match class {
        1 => random.bool().into(),
        2 => (number as i8).into(),
        3 => (number as i16).into(),
        4 => (number as i32).into(),
        5 => number.into(),
        6 => (number as f32 / 7.0).into(),
        7 => (number as f64 / 7.0).into(),
        8 => {
            let highest = ['\x7f', '\u{7ff}', char::MAX][random.usize(..3)];
            String::from_iter((0..len).map(|_| random.char(..=highest))).into()
        }
        9 => Vec::from_iter((0..len).map(|_| random.u8(..))).into(),
        10 if depth < 3 => random_list(random, depth + 1).into(),
        11 if depth < 3 => {
            let mut items = random_list(random, depth + 1).into_iter();
            Value::Map(items.next().zip(items.next()).into_iter().collect())
        }
        _ => Value::Null,
    }
}

fn random_tuple(random: &mut Rng) -> StormTuple {
    let mut tuple =
        StormTuple::new(random.i32(-1..300), random.u32(1..9), Values(random_list(random, 0)));
    for _ in 0..random.u8(..3) {
        tuple.anchors.push(Anchor { root: random.i64(..), edge: random.i64(..) });
    }
    tuple
}

#[test]
fn lists_have_the_layouts_that_storm_gives_them() {
    for (values, expected) in [
        (values![], "01"),
        (values![Value::Null], "8200"),
        (values![42, -42], "8302005453"),
        (values!["k", Value::Null, "v"], "840301826b808276"),
        (values!["k", Value::Null, 5_i64], "0403826b00090a"),
        (values![i64::MIN], "820900ffffffffffffffffff"),
        (values!["😀"], "82030083eda0bdedb880"),
    ] {
        assert_eq!(hex(&encode_values(&values).unwrap()), expected);
        assert_eq!(decode_values(&unhex(expected)), Ok(values));
    }
}

#[test]
fn tuples_survive_a_round_trip() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        let tuple = random_tuple(&mut random);
        assert_eq!(StormTuple::decode(&tuple.encode().unwrap()), Ok(tuple));
    }
}

#[test]
fn a_cut_tuple_is_an_error_and_a_damaged_one_is_no_panic() {
    let mut random = Rng::with_seed(2);
    for _ in 0..2000 {
        let mut bytes = random_tuple(&mut random).encode().unwrap();
        let place = random.usize(..bytes.len());
        assert!(matches!(StormTuple::decode(&bytes[..place]), Err(KryoError::Malformed { .. })));
        bytes[place] = random.u8(..);
        if let Ok(tuple) = StormTuple::decode(&bytes) {
            assert!(tuple.encode().is_ok());
        }
    }
}

#[test]
fn bad_input_is_named() {
    for (bytes, message) in [
        ("0100", "not a Kryo tuple: more bytes after the values at byte 1"),
        ("00", "not a Kryo tuple: null in place of the values at byte 1"),
        ("0210", "the Kryo class with tag 16, at byte 2, is not supported"),
        ("ffffffff0f00", "not a Kryo tuple: an implausible number of nulls at byte 6"),
        ("7fffffff0f", "not a Kryo tuple: a value that is cut short at byte 5"),
        ("020bffffffff07", "not a Kryo tuple: a value that is cut short at byte 7"),
        ("020382eda0bd", "not a Kryo tuple: half of a surrogate pair at byte 6"),
    ] {
        assert_eq!(decode_values(&unhex(bytes)).unwrap_err().to_string(), message);
    }
}

#[test]
fn nesting_has_one_limit_for_reading_and_writing() {
    let nested = |depth| Values((1..depth).fold(vec![], |inner, _| vec![Value::List(inner)]));
    let deepest = encode_values(&nested(64)).unwrap();
    assert_eq!(decode_values(&deepest), Ok(nested(64)));
    assert_eq!(encode_values(&nested(65)), Err(KryoError::TooDeep));
    assert_eq!(decode_values(&[&[0x02, 0x0d], &deepest[..]].concat()), Err(KryoError::TooDeep));
    assert_eq!(decode_values(&[0x02, 0x0e].repeat(100_000)), Err(KryoError::TooDeep));
}
