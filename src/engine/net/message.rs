//! What workers say to each other: one of these is the payload of each transport message.
//!
//! ```text
//! envelope  version u8, kind u8, worker u16, incarnation u32, number u64
//! 1 data      number: the flow's position after this frame;  then the frame
//! 2 progress  number: the flow's position;  then untracked tuples so far u64, ended u8
//! 3 credit    number: the position passed on;  then the incarnation that it answers u32
//! 4 status    number: 1 to ask for a drain;  then the phase u8, and why in UTF-8
//! 5 call      number: the connection's;  then the terms, 4 × u64
//! 6 answer    number: the call's;  then the incarnation that it answers u32
//! 7 view      number: 0;  then a generation u32 for each worker
//! ```
//!
//! Numbers are little-endian. A flow is all that one worker sends to one task, which the transport
//! message names, and its position counts frame bytes.

use super::terms::Terms;
use crate::engine::flow::{Frame, Kind};

pub(crate) const VERSION: u8 = 1;
const ENVELOPE: usize = 16;

/// One life of one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sender {
    pub(super) worker: u16,
    pub(super) incarnation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    /// All its tasks have ended, and it waits for the others.
    Done,
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(super) position: u64,
    pub(super) untracked: u64,
    pub(super) ended: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Message<'a> {
    Data {
        position: u64,
        frame: Frame<'a>,
    },
    Progress(Progress),
    Credit {
        position: u64,
        incarnation: u32,
    },
    /// `problem` is empty while the worker's run is complete.
    Status {
        asks_to_drain: bool,
        phase: Phase,
        problem: &'a str,
    },
    Call {
        call: u64,
        terms: Terms,
    },
    Answer {
        call: u64,
        incarnation: u32,
    },
    View(&'a [[u8; 4]]),
}

impl<'a> Message<'a> {
    pub(crate) fn parse(payload: &'a [u8]) -> Option<(Sender, Self)> {
        let (envelope, body) = payload.split_first_chunk::<ENVELOPE>()?;
        let word = u128::from_le_bytes(*envelope);
        let sender = Sender { worker: (word >> 16) as u16, incarnation: (word >> 32) as u32 };
        let number = (word >> 64) as u64;
        let message = match (envelope[0], envelope[1], body) {
            (VERSION, 1, _) => {
                let travels = |kind| {
                    !matches!(
                        kind,
                        Kind::End | Kind::Oversized | Kind::PeerLost | Kind::PeerRestored
                    )
                };
                let is_whole = |frame: &Frame| frame.bytes.len() == body.len();
                let frame = Frame::parse(body)
                    .filter(|it| is_whole(it) && it.header.kind().is_some_and(travels))?;
                Self::Data { position: number, frame }
            }
            (VERSION, 2, [untracked @ .., ended]) => Self::Progress(Progress {
                position: number,
                untracked: u64::from_le_bytes(untracked.try_into().ok()?),
                ended: *ended != 0,
            }),
            (VERSION, 3, _) => Self::Credit {
                position: number,
                incarnation: u32::from_le_bytes(body.try_into().ok()?),
            },
            (VERSION, 4, [phase, problem @ ..]) => Self::Status {
                asks_to_drain: number != 0,
                phase: *[Phase::Running, Phase::Done, Phase::Aborted].get(usize::from(*phase))?,
                problem: str::from_utf8(problem).ok()?,
            },
            (VERSION, 5, _) => {
                Self::Call { call: number, terms: Terms(chunks(body)?.try_into().ok()?) }
            }
            (VERSION, 6, _) => Self::Answer {
                call: number,
                incarnation: u32::from_le_bytes(body.try_into().ok()?),
            },
            (VERSION, 7, _) => Self::View(chunks(body)?),
            _ => return None,
        };
        Some((sender, message))
    }

    /// Calls `write` with the payload's parts, in order.
    pub(super) fn encode<R>(self, sender: Sender, write: impl FnOnce([&[u8]; 3]) -> R) -> R {
        let envelope = |kind: u8, number: u64| {
            let low = u64::from(VERSION) | u64::from(kind) << 8 | u64::from(sender.worker) << 16;
            (u128::from(low | u64::from(sender.incarnation) << 32) | u128::from(number) << 64)
                .to_le_bytes()
        };
        match self {
            Self::Data { position, frame } => write([&envelope(1, position), frame.bytes, &[]]),
            Self::Progress(Progress { position, untracked, ended }) => {
                write([&envelope(2, position), &untracked.to_le_bytes(), &[ended.into()]])
            }
            Self::Credit { position, incarnation } => {
                write([&envelope(3, position), &incarnation.to_le_bytes(), &[]])
            }
            Self::Status { asks_to_drain, phase, problem } => {
                write([&envelope(4, asks_to_drain.into()), &[phase as u8], problem.as_bytes()])
            }
            Self::Call { call, terms } => write([&envelope(5, call), terms.0.as_flattened(), &[]]),
            Self::Answer { call, incarnation } => {
                write([&envelope(6, call), &incarnation.to_le_bytes(), &[]])
            }
            Self::View(view) => write([&envelope(7, 0), view.as_flattened(), &[]]),
        }
    }
}

fn chunks<const N: usize>(bytes: &[u8]) -> Option<&[[u8; N]]> {
    let (chunks, rest) = bytes.as_chunks();
    rest.is_empty().then_some(chunks)
}

/// Replaces `payload` with `frame` as a guest would send it.
pub(crate) fn envelop(frame: Frame, payload: &mut Vec<u8>) {
    payload.clear();
    Message::Data { position: 0, frame }.encode(Sender::default(), |parts| {
        parts.iter().for_each(|part| payload.extend_from_slice(part));
    });
}
