//! Our Kryo by itself and against bytes that Storm wrote, and our transport and components with Storm running.

mod captured;
mod interop;
mod kryo;
mod shells;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    let byte = |index| u8::from_str_radix(&text[index..index + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}
