//! Decoding by schema. The input is a shape as text, a zero byte, and an archive.

#![no_main]

use microburst::transport::Handshake;

/// A worker's message that holds one untracked tuple.
fn payload(archive: &[u8]) -> Vec<u8> {
    let (mut payload, len) = (vec![0; 48], archive.len() as u32);
    // The envelope's version and kind, the frame's kind, and its count.
    [0, 1, 16, 24].into_iter().for_each(|at| payload[at] = 1);
    payload[28..32].copy_from_slice(&(32 + len).to_le_bytes());
    payload[32..36].copy_from_slice(&len.to_le_bytes());
    [&payload, archive].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let Some(Ok(shape)) = parts.next().map(str::from_utf8) else { return };
    let bytes = parts.next().unwrap_or_default();
    let handshake = Handshake::new("fuzz")
        .with_property("microburst", "1")
        .with_property("tasks of a", "1-1")
        .with_property("schema of a/default", format!("rkyv0.8/le/32/aligned {shape}"));
    microburst_fuzz::describe(handshake.clone(), &payload(bytes));
    // The same bytes as a whole message, for the envelope and the frame.
    microburst_fuzz::describe(handshake, bytes);
});
