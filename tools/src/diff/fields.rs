//! How two items differ: tuples field by field, and payloads from their first unlike byte.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// A longer value is cut down.
const SHOWN_CHARS: usize = 100;
const SHOWN_BYTES: usize = 32;
/// Below this, values are compared whole.
const MAX_DEPTH: usize = 8;
const MAX_PARTS: usize = 1000;

#[derive(Default)]
pub(super) struct Comparison {
    pub(super) equal_fields: usize,
    /// A line for each field that differs.
    pub(super) changes: Vec<String>,
}

impl Comparison {
    /// Values are compared as text, so that no number is rounded.
    pub(super) fn of_tuples(a: &[u8], b: &[u8]) -> Self {
        let mut comparison = Self::default();
        comparison.add("", &String::from_utf8_lossy(a), &String::from_utf8_lossy(b), 0);
        comparison
    }

    pub(super) fn of_payloads(a: &[u8], b: &[u8]) -> Self {
        let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let [a, b] = [a, b].map(|bytes| payload(&bytes[common..]));
        Self { equal_fields: common, changes: vec![format!("from byte {common}: {a} → {b}")] }
    }

    fn add(&mut self, path: &str, a: &str, b: &str, depth: usize) {
        let (Some(ours), Some(mut theirs)) = (parts(a, depth), parts(b, depth)) else {
            return self.add_values(path, a, b);
        };
        for (name, a) in ours {
            let b = theirs.remove(&name).unwrap_or("nothing");
            self.add(&name.under(path), a, b, depth + 1);
        }
        theirs.into_iter().for_each(|(name, b)| self.add_values(&name.under(path), "nothing", b));
    }

    fn add_values(&mut self, path: &str, a: &str, b: &str) {
        if a == b {
            self.equal_fields += 1;
            return;
        }
        let common = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        let [a, b] = [a, b].map(|text| excerpt(text, common.saturating_sub(SHOWN_CHARS / 2)));
        let colon = if path.is_empty() { "" } else { ": " };
        self.changes.push(format!("{path}{colon}{a} → {b}"));
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Index(usize),
    Field(String),
}

impl Name {
    fn under(&self, path: &str) -> String {
        match self {
            Self::Index(index) => format!("{path}[{index}]"),
            Self::Field(field) if path.is_empty() => field.clone(),
            Self::Field(field) => format!("{path}.{field}"),
        }
    }
}

/// The members of an object or an array.
fn parts(json: &str, depth: usize) -> Option<BTreeMap<Name, &str>> {
    let parts: BTreeMap<_, _> = match json.as_bytes().first().filter(|_| depth < MAX_DEPTH)? {
        b'{' => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            fields.into_iter().map(|(name, value)| (Name::Field(name), value.get())).collect()
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let items = items.into_iter().take(MAX_PARTS + 1).enumerate();
            items.map(|(index, item)| (Name::Index(index), item.get())).collect()
        }
        _ => return None,
    };
    (1..=MAX_PARTS).contains(&parts.len()).then_some(parts)
}

pub(super) fn tuple(json: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(json), 0)
}

/// As text if it is text, and otherwise in hex.
pub(super) fn payload(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => format!("\"{}\"", excerpt(text, 0)),
        _ => {
            let shown = &bytes[..bytes.len().min(SHOWN_BYTES)];
            data_encoding::HEXLOWER.encode(shown)
                + if shown.len() < bytes.len() { "…" } else { "" }
        }
    }
}

fn excerpt(text: &str, skipped: usize) -> String {
    let mut rest = text.chars().skip(skipped);
    let shown: String = rest.by_ref().take(SHOWN_CHARS).collect();
    let dots = |is_cut: bool| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", dots(skipped > 0), dots(rest.next().is_some()))
}
