//! JSON that is safe to show on a terminal.

use std::fmt::{Debug, Display, Write};

use anyhow::Result;
use serde::Serialize;

use crate::console::{self, is_unsafe};

pub(crate) fn push(out: &mut String, value: impl Display) {
    write!(out, "{value}").expect("a string takes any text");
}

pub(crate) fn push_string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        if matches!(c, '"' | '\\') {
            out.push('\\');
        }
        push_char(out, c);
    }
    out.push('"');
}

fn push_char(out: &mut String, c: char) {
    if is_unsafe(c) { push(out, format_args!("\\u{:04x}", c as u32)) } else { out.push(c) }
}

pub(crate) fn push_hex(out: &mut String, bytes: &[u8]) {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    out.push('"');
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
    out.push('"');
}

/// JSON has no numbers for NaN and the infinities, so those become strings.
pub(crate) fn push_float(out: &mut String, number: impl Into<f64> + Debug + Copy) {
    let quote = if number.into().is_finite() { "" } else { "\"" };
    push(out, format_args!("{quote}{number:?}{quote}"));
}

pub(crate) fn push_joined<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    push_item: impl Fn(&mut String, T),
) {
    out.push(open);
    for (n, item) in items.into_iter().enumerate() {
        if n > 0 {
            out.push(',');
        }
        push_item(out, item);
    }
    out.push(close);
}

/// Prints `value` on one line.
pub(crate) fn print(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    serde_json::to_string(value)?.chars().for_each(|c| push_char(&mut line, c));
    line.push('\n');
    console::print_last(&line)
}
