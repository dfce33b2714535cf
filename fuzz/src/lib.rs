//! What the fuzz targets share. The tool is a binary, so its parsers are compiled here from its sources.

#![allow(dead_code, unused_imports, reason = "only part of each of the tool's modules is used")]

#[path = "../../tools/src/capture/mod.rs"]
mod capture;
#[path = "../../tools/src/console.rs"]
mod console;
#[path = "../../tools/src/json.rs"]
mod json;
#[path = "../../tools/src/message.rs"]
mod message;
#[path = "../../tools/src/stream.rs"]
mod stream;
#[path = "../../tools/src/tuples/mod.rs"]
mod tuples;
#[path = "../../tools/src/units.rs"]
mod units;

/// Smaller than the tool's, so that short inputs cross the ends of blocks.
mod input {
    pub(crate) const BLOCK_BYTES: usize = 64;
}

use std::sync::Arc;

use microburst::recording::Connection;
use microburst::transport::wire::{Decoder, Direction};
use microburst::transport::{Handshake, Protocol};

/// However a stream is cut into pieces, it gives the same frames and the same error.
pub fn decode_in_pieces(protocol: Protocol, direction: Direction, stream: &[u8], piece: usize) {
    let decode = |piece: usize| {
        let (mut decoder, mut frames) = (Decoder::new(protocol, direction), Vec::new());
        for bytes in stream.chunks(piece.max(1)) {
            decoder.feed(bytes);
            loop {
                match decoder.next_frame() {
                    Ok(Some(frame)) => frames.push(format!("{frame:?}")),
                    Ok(None) => break,
                    Err(error) => return (frames, decoder.position(), Some(error)),
                }
            }
        }
        (frames, decoder.position(), None)
    };
    assert_eq!(decode(piece), decode(stream.len()));
}

/// Damage to a capture is a problem to report, and never ends the reading with an error.
pub fn read_capture(file: &[u8], port: u16) {
    let port = capture::find_server_port(file).unwrap_or(port);
    capture::read(file, port, &mut console::Problems::silent(), &mut |_| Ok(())).unwrap();
}

/// Whatever a handshake and a payload hold, the tool describes them in valid JSON.
pub fn describe(handshake: Handshake, payload: &[u8]) {
    let mut connection = Connection::new(1, Protocol::Native);
    connection.handshake = Some(handshake);
    let connection = Some(&Arc::new(connection));
    let mut text = String::from(r#"{"task":1"#);
    let message = message::Message { time_ns: None, connection, task: 1, payload };
    tuples::Decoder::default().describe(&message, &mut text);
    text.push('}');
    serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap();
}
