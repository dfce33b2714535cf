//! Storm's framing, which is the same in both directions.

#![no_main]

use microburst::transport::Protocol;
use microburst::transport::wire::Direction;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (piece, stream) = input;
    microburst_fuzz::decode_in_pieces(Protocol::Storm, Direction::ToServer, stream, piece.into());
});
