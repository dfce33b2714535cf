//! A TCP stream that keeps the kernel's acknowledgements off the path of a lone message.
//!
//! On a one-way stream Linux acknowledges from inside the read that empties the socket, which holds the
//! message up for about as long as sending it took. So a quiet stream only peeks, and empties the socket
//! when its thread has nothing else to do. In a brisk exchange even that makes the thread late for the next
//! message, so a reader that spins leaves a few messages in the socket, and peeks past them.

use std::io::{self, IoSlice, Read, Write};
use std::mem;
use std::net::Shutdown;

use mio::net::TcpStream;

use super::channel::Stream;

/// A stream is quiet while no more than this arrives between two calls of `acknowledge`.
const QUIET_BYTES: usize = 1024;
/// No TCP segment is longer, and the kernel acknowledges whole ones by itself.
const SEGMENT_BYTES: usize = 64 << 10;
/// The most messages that are left in the socket. A sender's smallest usual window is ten segments.
const MAX_HELD_READS: u32 = 4;
/// Linux acknowledges on arrival once it holds more than 536 bytes.
const MAX_HELD_BYTES: usize = 400;
/// A stream has paused after this many empty reads in a row, which take some tens of microseconds.
const MAX_EMPTY_READS: u32 = 64;

pub(super) struct PlainStream {
    socket: TcpStream,
    may_peek: bool,
    /// The next read peeks.
    is_quiet: bool,
    /// Bytes that a read has returned, and that are still in the socket.
    peeked: usize,
    /// The reads that returned those bytes, and the empty reads since the last of them.
    held_reads: u32,
    empty_reads: u32,
    bytes_since_ack: usize,
    owes_ack: bool,
}

impl PlainStream {
    pub(super) fn new(socket: TcpStream) -> Self {
        let may_peek = cfg!(target_os = "linux");
        Self {
            socket,
            may_peek,
            is_quiet: false,
            peeked: 0,
            held_reads: 0,
            empty_reads: 0,
            bytes_since_ack: 0,
            owes_ack: false,
        }
    }

    /// For a reader that always reads again at once.
    #[cfg(feature = "tls")]
    pub(super) fn without_peeking(mut self) -> Self {
        self.may_peek = false;
        self
    }

    pub(super) fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// Whether the acknowledgement that is owed can wait for another message.
    pub(super) fn can_delay_ack(&self) -> bool {
        self.is_quiet && self.empty_reads < MAX_EMPTY_READS
    }

    /// Makes the next read a real one. A peek past other bytes cannot see the end of the stream.
    pub(super) fn stop_peeking(&mut self) {
        self.is_quiet = false;
    }

    /// Empties the socket of the bytes that were peeked, and lets the kernel acknowledge them.
    pub(super) fn acknowledge(&mut self) -> io::Result<()> {
        self.owes_ack = false;
        self.discard_peeked()?;
        self.is_quiet = mem::take(&mut self.bytes_since_ack) <= QUIET_BYTES && self.may_peek;
        // Leave the kernel answering only every second segment. That would stall a sender whose buffer one
        // segment fills, so a busy stream is acknowledged first. Neither call has to succeed.
        #[cfg(target_os = "linux")]
        {
            let socket = socket2::SockRef::from(&self.socket);
            if !self.is_quiet {
                let _ = socket.set_tcp_quickack(true);
            }
            let _ = socket.set_tcp_quickack(false);
        }
        Ok(())
    }

    /// Peeks at what follows the bytes that were peeked before. `None` if `buffer` is too small for both.
    fn peek_further(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let (start, end) = (self.peeked, self.socket.peek(buffer)?);
        if start > 0 && end == buffer.len() {
            return Ok(None);
        }
        if start > 0 && end <= start {
            self.empty_reads += 1;
            return Err(io::ErrorKind::WouldBlock.into());
        }
        buffer.copy_within(start..end, 0);
        (self.peeked, self.held_reads, self.empty_reads) = (end, self.held_reads + 1, 0);
        self.is_quiet = self.held_reads < MAX_HELD_READS && end <= MAX_HELD_BYTES;
        Ok(Some(end - start))
    }

    fn discard_peeked(&mut self) -> io::Result<()> {
        (self.held_reads, self.empty_reads) = (0, 0);
        while self.peeked > 0 {
            match self.socket.read(&mut [0; 4 * QUIET_BYTES][..self.peeked.min(4 * QUIET_BYTES)])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => self.peeked -= len,
            }
        }
        Ok(())
    }
}

impl Read for PlainStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = if self.is_quiet
            && let Some(len) = self.peek_further(buffer)?
        {
            len
        } else {
            self.stop_peeking();
            self.discard_peeked()?;
            self.socket.read(buffer)?
        };
        self.bytes_since_ack = self.bytes_since_ack.saturating_add(len);
        self.owes_ack |= self.peeked > 0 || len < SEGMENT_BYTES;
        Ok(len)
    }
}

impl Write for PlainStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match slices {
            [only] => self.socket.write(only),
            // `writev` would raise SIGPIPE, which kills a host that does not ignore it.
            #[cfg(target_os = "linux")]
            _ => socket2::SockRef::from(&self.socket)
                .send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
            #[cfg(not(target_os = "linux"))]
            _ => self.socket.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for PlainStream {
    fn finish(&mut self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    fn plain(&mut self) -> &mut PlainStream {
        self
    }

    fn short_read_drains(&self) -> bool {
        cfg!(target_os = "linux")
    }
}

impl Drop for PlainStream {
    /// Closing a socket that holds bytes would reset it, and the peer might lose our farewell.
    fn drop(&mut self) {
        let _ = self.discard_peeked();
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn peeking_repeats_and_loses_nothing_and_leaves_an_orderly_end() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        sender.set_nodelay(true).unwrap();
        let mut plain = PlainStream::new(TcpStream::from_std(listener.accept().unwrap().0));
        let mut random = fastrand::Rng::with_seed(1);
        let mut exchange = |plain: &mut PlainStream, len: usize, piece: usize| {
            let sent: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            sender.write_all(&sent).unwrap();
            let (mut buffer, mut received) = (vec![0; piece], Vec::<u8>::new());
            while received.len() < len {
                match plain.read(&mut buffer) {
                    Ok(len) => received.extend(&buffer[..len]),
                    Err(error) => assert_eq!(error.kind(), io::ErrorKind::WouldBlock),
                }
            }
            assert_eq!(received, sent);
        };
        for (round, len) in [1, 80, 80, 20_000, 3, 3, QUIET_BYTES].repeat(6).into_iter().enumerate()
        {
            exchange(&mut plain, len, [30_000, 7, 30_000, 100][round % 4]);
            if round % 5 % 3 == 1 {
                plain.acknowledge().unwrap();
            }
        }
        (0..2).for_each(|_| plain.acknowledge().unwrap());
        for held in 1..=MAX_HELD_READS as usize {
            assert_eq!(plain.can_delay_ack(), plain.may_peek);
            exchange(&mut plain, 1, 100);
            assert_eq!(plain.peeked, held * usize::from(plain.may_peek));
        }
        assert!(!plain.can_delay_ack());
        drop(plain);
        assert_eq!(sender.read(&mut [0]).unwrap(), 0);
    }
}
