//! When a caller that spins may read a socket without asking the poll first.
//!
//! Asking costs a system call on each message's path, a tenth of a round trip over loopback. It tells
//! nothing new while all input comes from one socket.

use std::time::{Duration, Instant};

use mio::Token;

/// The longest that a spinning caller goes without polling, and so the most that other sockets wait.
const POLL_GAP: Duration = Duration::from_micros(20);
/// A socket is the only one in use once it has been readable this often in a row.
const STREAK: u32 = 8;

/// Watches the polls for a socket that is the only one with input.
#[derive(Default)]
pub(super) struct DirectRead {
    latest: Option<Token>,
    streak: u32,
    polled_at: Option<Instant>,
}

impl DirectRead {
    pub(super) fn on_poll(&mut self, readable: impl Iterator<Item = Token>, now: Instant) {
        for token in readable {
            let is_same = self.latest.replace(token) == Some(token);
            self.streak = if is_same { self.streak.saturating_add(1) } else { 1 };
        }
        self.polled_at = Some(now);
    }

    /// The socket to read in place of polling.
    pub(super) fn socket(&self, now: Instant) -> Option<Token> {
        self.latest.filter(|_| self.has_polled_within(POLL_GAP, now) && self.streak >= STREAK)
    }

    pub(super) fn has_polled_within(&self, gap: Duration, now: Instant) -> bool {
        self.polled_at.is_some_and(|at| now - at < gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sole_busy_socket_is_read_directly_and_the_poll_is_never_put_off_for_long() {
        let (mut direct_read, now) = (DirectRead::default(), Instant::now());
        for _ in 0..STREAK {
            assert_eq!(direct_read.socket(now), None);
            direct_read.on_poll([Token(1)].into_iter(), now);
        }
        assert_eq!(direct_read.socket(now), Some(Token(1)));
        assert_eq!(direct_read.socket(now + POLL_GAP), None);

        direct_read.on_poll([].into_iter(), now + POLL_GAP);
        assert_eq!(direct_read.socket(now + POLL_GAP), Some(Token(1)));
        direct_read.on_poll([Token(2), Token(1)].into_iter(), now + POLL_GAP);
        assert_eq!(direct_read.socket(now + POLL_GAP), None);
    }
}
