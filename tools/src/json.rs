//! JSON that is safe to show on a terminal.

use std::io::{self, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

use crate::console::{self, is_unsafe};

/// Appends `value` to `out`. After an error, a part of it may be there.
pub(crate) fn write(out: impl Write, value: &impl Serialize) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))
}

/// Prints `value` on one line.
pub(crate) fn print(value: &impl Serialize) -> Result<()> {
    let mut line = Vec::new();
    write(&mut line, value)?;
    console::print_last(&(String::from_utf8(line)? + "\n"))
}

/// Bytes, as a string of hex digits.
pub(crate) struct Hex<'a>(pub(crate) &'a [u8]);

impl Serialize for Hex<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&data_encoding::HEXLOWER.encode(self.0))
    }
}

/// JSON has no numbers for NaN and the infinities, so those become strings.
pub(crate) struct Float<F>(pub(crate) F);

impl<F: Into<f64> + Serialize + Copy> Serialize for Float<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.into() {
            number if number.is_finite() => self.0.serialize(serializer),
            number => serializer.collect_str(&number),
        }
    }
}

/// Writes every character that a terminal might obey as `\uXXXX`, and floats as Rust does.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, c)) = text.char_indices().find(|&(_, c)| is_unsafe(c)) {
            write!(out, "{}\\u{:04x}", &text[..at], c as u32)?;
            text = &text[at + c.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        let control = match escape {
            CharEscape::Backspace => 0x08,
            CharEscape::Tab => b'\t',
            CharEscape::LineFeed => b'\n',
            CharEscape::FormFeed => 0x0c,
            CharEscape::CarriageReturn => b'\r',
            other => return CompactFormatter.write_char_escape(out, other),
        };
        CompactFormatter.write_char_escape(out, CharEscape::AsciiControl(control))
    }

    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, number: f32) -> io::Result<()> {
        write!(out, "{number:?}")
    }

    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        write!(out, "{number:?}")
    }
}

/// Takes a limited amount of text. In an archive, pointers may share their targets and items may
/// be empty, so its own size bounds nothing.
pub(crate) struct Limited<'a> {
    out: &'a mut Vec<u8>,
    room: usize,
}

impl<'a> Limited<'a> {
    /// Has room for the text of a payload of this size, in hex and decoded.
    pub(crate) fn for_payload(out: &'a mut Vec<u8>, payload_bytes: usize) -> Self {
        Self { out, room: (1 << 20) + 66 * payload_bytes }
    }
}

impl Write for Limited<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let too_large = || io::Error::other("the tuple is far larger as text than as bytes");
        self.room = self.room.checked_sub(text.len()).ok_or_else(too_large)?;
        self.out.write(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
