//! What the reactor asks of a client or a server.

use std::time::Instant;

use mio::event::Event;

use crate::wait::Deadline;

/// A client or a server, as the reactor sees it. No method blocks.
pub(super) trait Endpoint: Send + 'static {
    /// Notes an event on one of its sockets. A step follows.
    fn ready(&mut self, socket: usize, event: &Event);

    /// Has the next step read `socket` though no event came, and says whether it carries messages.
    fn expect_input(&mut self, _socket: usize) -> bool {
        false
    }
    /// Does a bounded amount of work.
    fn step(&mut self, now: Instant);
    /// When it needs a step, if no socket becomes ready first.
    fn due(&self) -> Deadline;
    /// Whether its user has something new to see, since the last call.
    fn take_news(&mut self) -> bool;
    /// Stops taking messages, and says whether the ones it has need no more waiting for.
    fn wind_down(&mut self, now: Instant) -> bool;
    /// Closes its sockets for good.
    fn shut(&mut self, now: Instant);
}
