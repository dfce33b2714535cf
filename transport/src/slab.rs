//! Buffers that are filled at the back, handed out from the front as `Bytes`, and used again once
//! every view of them is gone.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use crate::PAYLOAD_ALIGN;

/// The usual size of a buffer. Two of them fit a common second-level cache.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;

/// The unused end of an allocation of `size` bytes, all of which were initialised.
#[derive(Default)]
struct Block {
    rest: BytesMut,
    size: usize,
}

impl Block {
    fn new(size: usize) -> Self {
        Self { rest: BytesMut::zeroed(size), size }
    }

    /// Takes the whole allocation back. That fails while a view of it is left.
    #[allow(unsafe_code)]
    fn try_reclaim(&mut self) -> bool {
        self.rest.clear();
        let reclaimed = self.rest.try_reclaim(self.size);
        if reclaimed {
            // SAFETY: `try_reclaim` never allocates, so its `size` bytes of capacity are those that
            // `new` zeroed. Zeroing them again would cost a pass over every byte that we carry.
            unsafe { self.rest.set_len(self.size) };
        }
        reclaimed
    }
}

/// Used blocks, waiting for their views to be dropped. Beyond its limit it forgets the oldest.
pub(crate) struct Pool {
    blocks: VecDeque<Block>,
    bytes: usize,
    limit_bytes: usize,
}

impl Pool {
    /// A pool for a queue of `queue_bytes`, whose consumer may hold as much again.
    pub(crate) fn new(queue_bytes: usize) -> Self {
        let limit_bytes = queue_bytes.saturating_mul(2).saturating_add(8 * BLOCK_BYTES);
        Self { blocks: VecDeque::with_capacity(64), bytes: 0, limit_bytes }
    }

    fn take(&mut self, len: usize) -> Block {
        // The newest free block is the likeliest to be in cache.
        let free =
            self.blocks.iter_mut().rposition(|block| block.size >= len && block.try_reclaim());
        if let Some(block) = free.and_then(|index| self.blocks.remove(index)) {
            self.bytes -= block.size;
            return block;
        }
        let reusable = len <= self.limit_bytes / 2;
        Block::new(if reusable { len.next_power_of_two().max(BLOCK_BYTES) } else { len })
    }

    fn put(&mut self, block: Block) {
        if !(1..=self.limit_bytes).contains(&block.size) {
            return;
        }
        self.bytes += block.size;
        self.blocks.push_back(block);
        while self.bytes > self.limit_bytes {
            self.bytes -= self.blocks.pop_front().map_or(0, |oldest| oldest.size);
        }
    }
}

/// A window on a stream of bytes. A byte's address and its offset in the stream are equal modulo
/// [`PAYLOAD_ALIGN`].
#[derive(Default)]
pub(crate) struct Slab {
    block: Block,
    filled: usize,
    /// The stream offset of the first filled byte, modulo the alignment.
    phase: usize,
}

impl Slab {
    /// For a stream whose first byte counts as being at `offset`.
    pub(crate) fn starting_at(offset: usize) -> Self {
        Self { phase: offset % PAYLOAD_ALIGN, ..Self::default() }
    }

    /// The bytes that are committed and not yet taken.
    #[inline]
    pub(crate) fn filled(&self) -> &[u8] {
        &self.block.rest[..self.filled]
    }

    /// At least `len` bytes behind the filled ones, which move to another block if need be.
    #[inline]
    pub(crate) fn space(&mut self, len: usize, pool: &mut Pool) -> &mut [u8] {
        if self.spare() < len {
            self.relocate(len, pool);
        }
        &mut self.block.rest[self.filled..]
    }

    /// How much [`space`](Self::space) there is without moving.
    #[inline]
    pub(crate) fn spare(&self) -> usize {
        self.block.rest.len() - self.filled
    }

    /// Counts the first `len` bytes of the space as filled.
    #[inline]
    pub(crate) fn commit(&mut self, len: usize) {
        self.filled += len;
    }

    /// Hands out the first `len` filled bytes.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Bytes {
        self.take_mut(len).freeze()
    }

    #[inline]
    fn take_mut(&mut self, len: usize) -> BytesMut {
        let front = self.block.rest.split_to(len);
        self.filled -= len;
        self.phase = (self.phase + len) % PAYLOAD_ALIGN;
        // A block made for one huge message should go when the message does.
        if self.filled == 0 && self.block.size > 32 * BLOCK_BYTES {
            self.block = Block::default();
        }
        front
    }

    /// An aligned payload of up to `max_len` bytes, which `fill` writes and returns the length of.
    /// A slab that is used for this is used for nothing else.
    pub(crate) fn payload(
        &mut self,
        max_len: usize,
        pool: &mut Pool,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Bytes {
        let space = self.space(max_len.next_multiple_of(PAYLOAD_ALIGN), pool);
        let len = fill_payload(&mut space[..max_len], fill);
        self.lend(len, pool).freeze()
    }

    /// The same, for its holder to fill.
    pub(crate) fn lend(&mut self, len: usize, pool: &mut Pool) -> BytesMut {
        let padded_len = len.next_multiple_of(PAYLOAD_ALIGN);
        self.space(padded_len, pool);
        self.commit(padded_len);
        let mut payload = self.take_mut(padded_len);
        payload.truncate(len);
        payload
    }

    #[cold]
    fn relocate(&mut self, len: usize, pool: &mut Pool) {
        let mut block = pool.take(self.filled + len + PAYLOAD_ALIGN);
        block.rest.advance(self.phase.wrapping_sub(block.rest.as_ptr().addr()) % PAYLOAD_ALIGN);
        block.rest[..self.filled].copy_from_slice(self.filled());
        pool.put(std::mem::replace(&mut self.block, block));
    }
}

/// Runs a user's `fill` function, and holds it to its contract.
#[inline(always)]
pub(crate) fn fill_payload(space: &mut [u8], fill: impl FnOnce(&mut [u8]) -> usize) -> usize {
    let (max_len, len) = (space.len(), fill(space));
    assert!(len <= max_len, "{len} bytes were committed, of {max_len} reserved");
    len
}

/// A `fill` function that copies `payload`.
#[inline]
pub(crate) fn copy_of(payload: &[u8]) -> impl FnMut(&mut [u8]) -> usize {
    move |space| {
        space.copy_from_slice(payload);
        payload.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn addresses_follow_stream_offsets_across_blocks() {
        let (mut slab, mut pool) = (Slab::default(), Pool::new(0));
        let mut random = fastrand::Rng::with_seed(1);
        let (mut written, mut taken) = (0, 0);
        for _ in 0..60 {
            let len = random.usize(1..BLOCK_BYTES);
            for byte in &mut slab.space(len, &mut pool)[..len] {
                *byte = (written % 251) as u8;
                written += 1;
            }
            slab.commit(len);
            let front = slab.take(random.usize(1..=written - taken));
            assert_eq!(front.as_ptr().addr() % PAYLOAD_ALIGN, taken % PAYLOAD_ALIGN);
            assert!(front.iter().zip(taken..).all(|(&byte, offset)| byte == (offset % 251) as u8));
            taken += front.len();
        }
    }

    #[test]
    fn a_block_is_reused_only_once_its_views_are_gone() {
        let (mut slab, mut pool) = (Slab::default(), Pool::new(0));
        let mut fill = |byte| slab.payload(200_000, &mut pool, copy_of(&[byte; 200_000]));
        let held = fill(1);
        let addresses: HashSet<_> = (0..50).map(|_| fill(2).as_ptr()).collect();
        assert_eq!(addresses.len(), 2);
        assert_eq!(held, [1; 200_000][..]);
    }
}
