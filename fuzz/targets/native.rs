//! The native protocol, in both directions and from each stage of a connection.

#![no_main]

use std::time::Duration;

use microburst::transport::wire::Direction;
use microburst::transport::wire::native::{Control, Hello};
use microburst::transport::{Handshake, Protocol};

libfuzzer_sys::fuzz_target!(|input: (bool, u8, u8, &[u8])| {
    let (is_to_server, stage, piece, bytes) = input;
    let silence_timeout = Duration::from_secs(1);
    let hello = Hello::new(1, 1, silence_timeout, Handshake::new("fuzz"));
    let (direction, greeting) = match is_to_server {
        true => (Direction::ToServer, Control::Hello(Box::new(hello))),
        false => (Direction::ToClient, Control::Welcome { silence_timeout }),
    };
    let mut stream = Vec::new();
    let opening = [Control::Preamble, greeting];
    opening[..usize::from(stage % 3)].iter().for_each(|frame| frame.encode(&mut stream));
    stream.extend(bytes);
    microburst_fuzz::decode_in_pieces(Protocol::Native, direction, &stream, piece.into());
});
