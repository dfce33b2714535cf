//! What workers say to each other: one of these is the payload of each transport message.
//!
//! ```text
//! envelope  version u8, kind u8, worker u16, incarnation u32, number u64
//! 1 data      number: the flow's position after this frame;  then the frame
//! 2 progress  number: the flow's position;  then untracked tuples so far u64, ended u8
//! 3 credit    number: the position passed on;  then the incarnation that it answers u32
//! 4 status    number: the placement's fingerprint;  then the phase u8, and why in UTF-8
//! ```
//!
//! Numbers are little-endian. A flow is all that one worker sends to one task, which the transport
//! message names, and its position counts frame bytes.

use crate::flow::{Frame, Kind};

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
        placement: u64,
        phase: Phase,
        problem: &'a str,
    },
}

impl<'a> Message<'a> {
    pub(crate) fn parse(payload: &'a [u8]) -> Option<(Sender, Self)> {
        let (envelope, body) = payload.split_first_chunk::<ENVELOPE>()?;
        let word = u128::from_le_bytes(*envelope);
        let sender = Sender { worker: (word >> 16) as u16, incarnation: (word >> 32) as u32 };
        let number = (word >> 64) as u64;
        let message = match (envelope[0], envelope[1], body) {
            (VERSION, 1, _) => {
                let travels =
                    |kind| !matches!(kind, Kind::End | Kind::Beside | Kind::Cut | Kind::Mended);
                let is_whole = |frame: &Frame| frame.bytes.len() == body.len();
                let frame = Frame::parse(body)
                    .filter(|it| is_whole(it) && it.run.kind().is_some_and(travels))?;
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
                placement: number,
                phase: *[Phase::Running, Phase::Done, Phase::Aborted].get(usize::from(*phase))?,
                problem: str::from_utf8(problem).ok()?,
            },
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
            Self::Status { placement, phase, problem } => {
                write([&envelope(4, placement), &[phase as u8], problem.as_bytes()])
            }
        }
    }
}

/// Replaces `payload` with `frame` as a guest would send it.
pub(crate) fn envelop(frame: Frame, payload: &mut Vec<u8>) {
    payload.clear();
    Message::Data { position: 0, frame }.encode(Sender::default(), |parts| {
        parts.iter().for_each(|part| payload.extend_from_slice(part));
    });
}
