//! What the reactor asks of a client or a server.

use std::task::Poll;
use std::time::Instant;

use mio::event::Event;

use crate::wait::Deadline;

/// A client or a server, as the reactor sees it. No method blocks.
///
/// In each turn the reactor passes on the sockets' events through [`ready`](Self::ready), then calls
/// [`step`](Self::step) if there were any or the endpoint is [`due`](Self::due), and then asks for
/// [`take_news`](Self::take_news) and the next due time. To close it, the reactor repeats
/// [`poll_close`](Self::poll_close) until that is ready or time is up, and ends with
/// [`close_now`](Self::close_now).
///
/// Events come only on edges. So an endpoint that leaves work undone in a step must stay due.
pub(super) trait Endpoint: Send + 'static {
    /// Notes an event on one of its sockets. A step follows.
    fn ready(&mut self, socket: usize, event: &Event);

    /// Whether `socket` carries messages, and there is room for more.
    fn accepts_messages_from(&self, _socket: usize) -> bool {
        false
    }

    /// Has the next step read `socket`, though no event has come.
    fn assume_readable(&mut self, _socket: usize) {}

    /// Does a bounded amount of work.
    fn step(&mut self, now: Instant);

    /// When it needs a step, if no socket becomes ready first.
    fn due(&self) -> Deadline;

    /// Whether its user has something new to see, since the last call.
    fn take_news(&mut self) -> bool;

    /// Stops taking messages. It is ready once those that it has need no more waiting for.
    fn poll_close(&mut self, now: Instant) -> Poll<()>;

    /// Closes its sockets for good.
    fn close_now(&mut self, now: Instant);
}
