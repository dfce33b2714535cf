//! JSON that is safe to show on a terminal.

use std::fmt::{Display, Write};

use anyhow::Result;
use serde::Serialize;

use crate::console::{self, is_unsafe};

pub(crate) fn push(out: &mut String, value: impl Display) {
    write!(out, "{value}").expect("a string takes any text");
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

/// Prints `value` on one line.
pub(crate) fn print(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    serde_json::to_string(value)?.chars().for_each(|c| push_char(&mut line, c));
    line.push('\n');
    console::print_last(&line)
}
