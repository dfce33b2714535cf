//! Turns text into UTF-8, piece by piece. PowerShell writes UTF-16.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    const SNIFFED_BYTES: usize = 6;

    /// Goes by a byte-order mark, or else by the zeros that UTF-16 puts beside ASCII.
    pub(crate) fn of(head: &[u8]) -> Self {
        match head {
            [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, 1..0x80, 0, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, 0, 1..0x80, ..] => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }
}

#[derive(Default)]
pub(super) struct Transcoder {
    encoding: Option<Encoding>,
    /// Bytes that mean nothing until more follow.
    held: Vec<u8>,
}

impl Transcoder {
    /// Never valid in UTF-8, so broken UTF-16 fails its line as broken UTF-8 does.
    const INVALID: u8 = 0xff;

    pub(super) fn feed(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        self.held.extend_from_slice(bytes);
        if self.encoding.is_none() && self.held.len() < Encoding::SNIFFED_BYTES && !is_last {
            return;
        }
        let unit = match self.encoding.get_or_insert_with(|| Encoding::of(&self.held)) {
            Encoding::Utf8 => return out.append(&mut self.held),
            Encoding::Utf16Le => u16::from_le_bytes,
            Encoding::Utf16Be => u16::from_be_bytes,
        };
        let mut units = self.held.as_chunks().0;
        if let [rest @ .., last] = units
            && (0xd800..0xdc00).contains(&unit(*last))
        {
            units = rest;
        }
        for c in char::decode_utf16(units.iter().copied().map(unit)) {
            match c {
                Ok(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => out.push(Self::INVALID),
            }
        }
        self.held.drain(..2 * units.len());
        if is_last && !self.held.is_empty() {
            out.push(Self::INVALID);
        }
    }
}
