//! The codecs: the bytes that `docs/protocol.md` shows, and streams that are split or damaged.

use std::time::Duration;

use microburst_transport::wire::native::{Control, Hello};
use microburst_transport::wire::{DecodeError, Decoder, Direction, Frame, storm};
use microburst_transport::{Handshake, Mismatch, Protocol, Reason, Role};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct Stream<'a> {
    protocol: Protocol,
    direction: Direction,
    frames: Vec<Frame<'a>>,
}

impl Stream<'_> {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for frame in &self.frames {
            match frame {
                Frame::Message { task, payload } => {
                    self.protocol.encode_message(*task, payload, &mut bytes).unwrap();
                }
                Frame::Native(control) => control.encode(&mut bytes),
                Frame::Storm(control) => control.encode(&mut bytes),
                _ => unreachable!(),
            }
        }
        bytes
    }

    fn decode<'p>(
        &self,
        pieces: impl IntoIterator<Item = &'p [u8]>,
        mut take: impl FnMut(Frame<'_>),
    ) -> Result<Decoder, DecodeError> {
        let mut decoder = Decoder::new(self.protocol, self.direction);
        for piece in pieces {
            decoder.feed(piece);
            while let Some(frame) = decoder.next_frame()? {
                take(frame);
            }
        }
        Ok(decoder)
    }

    fn assert_decodes_from<'p>(&self, pieces: impl IntoIterator<Item = &'p [u8]>) {
        let mut expected = self.frames.iter();
        let decoder =
            self.decode(pieces, |frame| assert_eq!(Some(&frame), expected.next())).unwrap();
        assert_eq!((expected.len(), decoder.pending()), (0, 0));
        assert_eq!(decoder.position(), self.encode().len() as u64);
    }
}

fn native(direction: Direction, frames: impl IntoIterator<Item = Control>) -> Stream<'static> {
    let frames = [Control::Preamble].into_iter().chain(frames).map(Frame::Native).collect();
    Stream { protocol: Protocol::Native, direction, frames }
}

fn client_stream<'a>(messages: impl IntoIterator<Item = Frame<'a>>) -> Stream<'a> {
    let handshake = Handshake::new("demo").with_role(Role::Guest).with_property("k", "v");
    let hello = Hello::new(0x1122_3344_5566_7788, 1, Duration::from_secs(15), handshake);
    let mut stream = native(Direction::ToServer, [Control::Hello(hello.into())]);
    stream.frames.extend(messages);
    stream.frames.extend([Control::Heartbeat, Control::Goodbye].map(Frame::Native));
    stream
}

fn server_stream(reason: Reason) -> Stream<'static> {
    let welcome = Control::Welcome { silence_timeout: Duration::from_secs(15) };
    native(Direction::ToClient, [welcome, Control::Receipt(1), Control::Farewell(reason.into())])
}

fn storm_stream<'a>(messages: impl IntoIterator<Item = Frame<'a>>) -> Stream<'a> {
    use storm::Control::*;
    let bare = [EndOfBatch, Close, Ok, Failure, SaslTokenRequest, SaslComplete];
    let controls = bare.into_iter().chain([LoadReport(b"1"), BackPressure(b"22"), SaslToken(b"")]);
    let frames = messages.into_iter().chain(controls.map(Frame::Storm)).collect();
    Stream { protocol: Protocol::Storm, direction: Direction::ToServer, frames }
}

const HELLO: Frame<'static> = Frame::Message { task: 7, payload: b"hello" };

/// Streams that have every kind of frame between them.
fn samples() -> Vec<Stream<'static>> {
    let text = String::from;
    let reasons = [
        Reason::Closed,
        Reason::Superseded,
        Reason::TooManyPeers,
        Reason::Rejected(text("why")),
        Mismatch::Guest.into(),
        Mismatch::Topology { server: text("a"), client: text("b") }.into(),
        Mismatch::Property { name: text("n"), server: Some(text("é")), client: None }.into(),
        Mismatch::PropertyOrder { name: text("n") }.into(),
    ];
    reasons
        .map(server_stream)
        .into_iter()
        .chain([client_stream([HELLO]), storm_stream([HELLO])])
        .collect()
}

#[test]
fn the_native_protocol_has_its_golden_bytes() {
    let client = "
        89 4d 42 55 52 53 54 01
        2b 00 00 80 01 00 00 00
        88 77 66 55 44 33 22 11 01 00 00 00 00 00 00 00
        98 3a 00 00 01 04 00 00 00 64 65 6d 6f
        01 00 00 00 01 00 00 00 6b 01 00 00 00 76
        00 00 00 00 00 00 00 00 00 00 00 00 00
        05 00 00 00 07 00 00 00 68 65 6c 6c 6f 00 00 00
        00 00 00 80 03 00 00 00 00 00 00 00 00 00 00 00
        00 00 00 80 05 00 00 00 00 00 00 00 00 00 00 00";
    let server = "
        89 4d 42 55 52 53 54 01
        04 00 00 80 02 00 00 00 98 3a 00 00 00 00 00 00
        08 00 00 80 04 00 00 00 01 00 00 00 00 00 00 00
        01 00 00 80 06 00 00 00 00 00 00 00 00 00 00 00";
    for (stream, hex) in [(client_stream([HELLO]), client), (server_stream(Reason::Closed), server)]
    {
        let golden = hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap());
        assert_eq!(stream.encode(), Vec::from_iter(golden));
    }
}

#[test]
fn every_frame_survives_a_split_at_every_byte() {
    for stream in samples() {
        let bytes = stream.encode();
        stream.assert_decodes_from(bytes.chunks(1));
        (0..=bytes.len())
            .for_each(|cut| stream.assert_decodes_from([&bytes[..cut], &bytes[cut..]]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn random_splits_decode_alike(
        messages in prop::collection::vec((0..32_768u32, prop::collection::vec(any::<u8>(), 0..70)), 0..20),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..20),
    ) {
        let frames = || messages.iter().map(|(task, payload)| Frame::Message { task: *task, payload });
        for stream in [client_stream(frames()), storm_stream(frames())] {
            let bytes = stream.encode();
            let mut cuts = Vec::from_iter(cuts.iter().map(|cut| cut.index(bytes.len())));
            cuts.extend([0, bytes.len()]);
            cuts.sort_unstable();
            stream.assert_decodes_from(cuts.windows(2).map(|ends| &bytes[ends[0]..ends[1]]));
        }
    }

    #[test]
    fn damage_has_one_outcome_however_it_is_split(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        for stream in samples() {
            let mut bytes = stream.encode();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            let [whole, bytewise] = [bytes.len(), 1].map(|size| {
                let mut frames = Vec::new();
                let end = stream.decode(bytes.chunks(size), |frame| frames.push(format!("{frame:?}")));
                (frames, end.map(|decoder| decoder.pending()))
            });
            prop_assert_eq!(whole, bytewise);
        }
    }
}
