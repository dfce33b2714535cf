//! One client's stream in a capture, from its segments to its messages.

use std::net::SocketAddr;

use anyhow::Result;
use microburst::transport::wire::native;

use super::reassembly::{Next, Novelty, Piece, Reassembly};
use super::resync::Resync;
use super::segment::Segment;
use crate::console::Problems;
use crate::message::Visit;
use crate::stream::Stream;
use crate::units::counted;

pub(super) struct Flow {
    pub(super) id: u64,
    pub(super) reassembly: Reassembly,
    client: SocketAddr,
    stream: Stream,
    /// Whether the stream is known to start at its first captured byte.
    seen_opening: bool,
    snapped: bool,
    lost: Option<Lost>,
}

/// We do not know where frames start.
struct Lost {
    /// Reported once it is known how far the loss reaches.
    cause: String,
    resync: Resync,
}

impl Flow {
    pub(super) fn new(id: u64, client: SocketAddr, first_seq: u32, seen_opening: bool) -> Self {
        let (reassembly, stream) = (Reassembly::new(first_seq), Stream::new(id, Some(client)));
        Self { id, reassembly, client, stream, seen_opening, snapped: false, lost: None }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.reassembly.held_bytes()
    }

    pub(super) fn insert(&mut self, segment: &Segment<'_>) -> Novelty {
        let Segment { time_ns, push, data, .. } = *segment;
        let seq = segment.seq.wrapping_add(segment.syn.into());
        let novelty = self
            .reassembly
            .insert(seq, Piece { time_ns, push: push || segment.fin, data: data.to_vec() });
        self.snapped |= segment.snapped;
        if segment.fin && !segment.snapped {
            self.reassembly.end_at(seq.wrapping_add(data.len() as u32));
        }
        novelty
    }

    /// Visits the messages that are in order by `now_ns`, or with `None` all that there are.
    pub(super) fn advance(
        &mut self,
        now_ns: Option<u64>,
        problems: &mut Problems,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        while let Some(next) = self.reassembly.pop(now_ns) {
            self.take(next, problems, visit)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self, problems: &mut Problems, visit: &mut Visit<'_>) -> Result<()> {
        self.advance(None, problems, visit)?;
        if let Some(gap) = self.reassembly.missing_tail() {
            self.take(gap, problems, visit)?;
        }
        let client = self.client;
        match (self.lost, self.stream.unfinished()) {
            (Some(Lost { cause, .. }), _) => {
                problems.report(format_args!(
                    "client {client}: {cause}; no message was found after that"
                ));
            }
            (None, Some(fault)) => problems.report(format_args!("client {client}: {fault}")),
            (None, None) => {}
        }
        Ok(())
    }

    fn take(&mut self, next: Next, problems: &mut Problems, visit: &mut Visit<'_>) -> Result<()> {
        let (offset, piece) = match next {
            Next::Data { offset, piece } => (offset, piece),
            Next::Gap { offset, len } => {
                let why =
                    if self.snapped { " (packets were cut short: capture with -s 0)" } else { "" };
                self.lose(format!("a gap of {} at offset {offset}{why}", counted(len, "byte")));
                return Ok(());
            }
        };
        if offset == 0 && !self.seen_opening && !piece.data.starts_with(&native::MAGIC) {
            self.lose("the capture starts mid-stream".into());
        }
        let Some(Lost { cause, resync }) = &mut self.lost else {
            return self.decode(&piece, visit);
        };
        if let Some(boundary) = resync.feed(offset, piece, self.stream.protocol()) {
            let (client, offset) = (self.client, boundary.offset);
            problems.report(format_args!(
                "client {client}: {cause}; reading goes on at offset {offset}"
            ));
            self.lost = None;
            self.stream.resume(boundary.protocol, offset);
            boundary.pieces.iter().try_for_each(|piece| self.decode(piece, visit))?;
        }
        Ok(())
    }

    fn decode(&mut self, piece: &Piece, visit: &mut Visit<'_>) -> Result<()> {
        if let Some(fault) = self.stream.feed(&piece.data, Some(piece.time_ns), visit)? {
            self.lose(fault.to_string());
        }
        Ok(())
    }

    fn lose(&mut self, cause: String) {
        let cause = self.lost.take().map_or(cause, |earlier| earlier.cause);
        self.lost = Some(Lost { cause, resync: Resync::default() });
    }
}
