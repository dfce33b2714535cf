//! Storm's dynamic values as JSON.

use microburst::Value;

use crate::json::{push, push_float, push_hex, push_joined, push_string};

pub(super) fn push_list(out: &mut String, values: &[Value]) {
    push_joined(out, ['[', ']'], values, push_value);
}

pub(super) fn push_object<'a>(
    out: &mut String,
    entries: impl Iterator<Item = (&'a str, &'a Value)>,
) {
    push_joined(out, ['{', '}'], entries, |out, (key, value)| {
        push_string(out, key);
        out.push(':');
        push_value(out, value);
    });
}

/// Whatever decoded the value has limited its depth.
fn push_value(out: &mut String, value: &Value) {
    match value {
        Value::Bool(truth) => push(out, truth),
        Value::Float(x) => push_float(out, *x),
        Value::Double(x) => push_float(out, *x),
        Value::String(text) => push_string(out, text),
        Value::Bytes(bytes) => push_hex(out, bytes),
        Value::List(items) => push_list(out, items),
        Value::Map(entries) if entries.iter().all(|(key, _)| key.as_str().is_some()) => {
            push_object(
                out,
                entries.iter().filter_map(|(key, value)| Some((key.as_str()?, value))),
            );
        }
        Value::Map(entries) => push_joined(out, ['[', ']'], entries, |out, (key, value)| {
            push_joined(out, ['[', ']'], [key, value], push_value);
        }),
        other => match other.as_i64() {
            Some(integer) => push(out, integer),
            None => out.push_str("null"),
        },
    }
}
