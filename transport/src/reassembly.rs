//! Gathers a stream's bytes into whole frames, and hands their payloads out in place.

use std::ops::RangeInclusive;

use crate::inbox::Inbox;
use crate::slab::{BLOCK_BYTES, Pool, Slab};
use crate::wire::native;
use crate::{PeerId, Reason};

/// A block with less room than this is not worth a read.
const MIN_READ_BYTES: usize = 4096;
/// Frames that are costly to move to the next block, and of which a block holds several.
const LARGE_FRAMES: RangeInclusive<usize> = 2 * MIN_READ_BYTES..=BLOCK_BYTES / 2;
/// A header alone does not prove that a frame is as long as it claims. A peer has to send this much of it
/// before we allocate for the rest.
const UNPROVEN_BYTES: usize = 1 << 20;

/// The bytes of a stream that have been read and not yet delivered.
///
/// [`fill`](Self::fill) it, then take frames off its front with [`deliver_messages`](Self::deliver_messages) and
/// [`discard`](Self::discard). If a part of a frame is left, say so with [`expect`](Self::expect), so that the
/// next `fill` makes room for the whole.
#[derive(Default)]
pub(crate) struct Reassembly {
    stream: Slab,
    /// The least length of the frame that `stream` holds the start of.
    frame_len: usize,
    /// The length of the latest whole frame.
    last_len: usize,
}

impl Reassembly {
    /// For native frames from the first byte on. It counts from offset 8, as if behind a preamble, so that a
    /// payload behind its 8-byte header is aligned.
    pub(crate) fn without_preamble() -> Self {
        Self { stream: Slab::starting_at(native::PREAMBLE_LEN), ..Self::default() }
    }

    /// The stream from its first frame that is not yet delivered.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.stream.filled()
    }

    /// Lets `read` append to the stream, and returns how much it did.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        pool: &mut Pool,
        read: impl FnOnce(&mut [u8]) -> Result<usize, Reason>,
    ) -> Result<usize, Reason> {
        let held = self.stream.filled().len();
        // Until its header says otherwise, we expect a large frame to be followed by one of the same size.
        let alike = held == 0 && LARGE_FRAMES.contains(&self.last_len);
        let frame_len = if alike { self.last_len } else { self.frame_len };
        let wanted = match frame_len {
            ..MIN_READ_BYTES => MIN_READ_BYTES,
            len if held < UNPROVEN_BYTES => len.min(2 * UNPROVEN_BYTES) - held,
            len => len - held,
        };
        let space = self.stream.space(wanted, pool);
        let mut budget = space.len().min(BLOCK_BYTES);
        if LARGE_FRAMES.contains(&frame_len) {
            // Stop short of a frame that would not fit this block.
            budget -= (held + budget) % frame_len;
        }
        let len = read(&mut space[..budget])?;
        self.stream.commit(len);
        Ok(len)
    }

    /// Delivers the whole native messages at the front, up to the first that is above `limit` or the first
    /// control frame. Returns the length of their payloads.
    #[inline]
    pub(crate) fn deliver_messages(
        &mut self,
        peer: PeerId,
        limit: usize,
        inbox: &mut Inbox,
    ) -> u64 {
        let bytes = self.stream.filled();
        let (mut offset, mut last_len, mut payload_bytes) = (0, 0, 0);
        inbox.batch.extend_run(std::iter::from_fn(|| {
            let (task, len) = native::whole_message(&bytes[offset..], limit)?;
            let start = offset + native::HEADER_LEN;
            last_len = native::frame_len(len);
            offset += last_len;
            payload_bytes += len as u64;
            Some((task, start..start + len))
        }));
        if offset > 0 {
            self.last_len = last_len;
            inbox.bytes += offset;
            inbox.batch.end_run(peer, self.stream.take(offset));
        }
        payload_bytes
    }

    /// Drops the first `len` bytes.
    pub(crate) fn discard(&mut self, len: usize) {
        self.stream.take(len);
    }

    /// Notes that the frame at the front is incomplete, and at least `frame_len` bytes long.
    #[inline]
    pub(crate) fn expect(&mut self, frame_len: usize) {
        self.frame_len = frame_len;
    }
}
