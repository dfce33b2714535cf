//! A connected socket, with TLS around it if configured, that never blocks.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;

use mio::event::Event;
use mio::net::TcpStream;
use socket2::{Domain, SockRef, Socket, Type};

use super::plain::Plain;
#[cfg(feature = "tls")]
use super::tls::Session;
use crate::wire::native::Control;
use crate::{Config, Reason};

/// A non-blocking socket for `address`. Buffer sizes only take full effect before it connects.
pub(super) fn new_socket(address: SocketAddr, config: &Config) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    if let Some(bytes) = config.socket_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
        socket.set_recv_buffer_size(bytes)?;
    }
    Ok(socket)
}

pub(super) fn io_failure(error: io::Error) -> Reason {
    #[cfg(feature = "tls")]
    if let Some(cause) = error.get_ref().filter(|cause| cause.is::<rustls::Error>()) {
        return Reason::Tls(cause.to_string());
    }
    Reason::Io(error.kind())
}

/// What a channel reads and writes through.
pub(super) trait Stream: Read + Write + Send {
    /// Ends the outgoing direction.
    fn finish(&mut self) -> io::Result<()>;

    fn plain(&mut self) -> &mut Plain;

    /// Whether a read that does not fill its buffer proves that nothing more has arrived.
    fn short_read_drains(&self) -> bool {
        false
    }

    fn is_handshaking(&self) -> bool {
        false
    }
}

/// Which end of a connection we are.
pub(super) enum Side<'a> {
    Client {
        #[cfg_attr(not(feature = "tls"), expect(dead_code))]
        host: &'a str,
    },
    Server,
}

pub(super) struct Channel {
    stream: Box<dyn Stream>,
    pub(super) address: SocketAddr,
    /// Events come on edges, so this holds from an event until a read finds the socket empty.
    readable: bool,
    /// The end of the stream may wait behind the data, and no further event will tell of it. That holds
    /// for a new socket too, whose first events came before its channel.
    may_have_ended: bool,
    needs_rest: bool,
    /// Control frames that are still to be written.
    outgoing: Vec<u8>,
}

impl Channel {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn new(
        socket: TcpStream,
        address: SocketAddr,
        side: Side<'_>,
        config: &Config,
    ) -> Result<Self, Reason> {
        socket.set_nodelay(true).map_err(io_failure)?;
        // Storm's protocol has no heartbeats, so only this ends a connection to a vanished host.
        SockRef::from(&socket).set_keepalive(true).map_err(io_failure)?;
        #[cfg(feature = "tls")]
        let stream: Box<dyn Stream> = match &config.tls {
            Some(tls) => Box::new(Session::new(tls, Plain::new(socket), side)?),
            None => Box::new(Plain::new(socket)),
        };
        #[cfg(not(feature = "tls"))]
        let stream = Box::new(Plain::new(socket));
        Ok(Self {
            stream,
            address,
            readable: true,
            may_have_ended: true,
            needs_rest: false,
            outgoing: Vec::new(),
        })
    }

    pub(super) fn ready(&mut self, event: &Event) {
        if event.is_read_closed() || event.is_error() {
            self.expect_end();
        }
        self.readable |= event.is_readable();
    }

    pub(super) fn expect_input(&mut self) {
        self.readable = true;
    }

    /// Makes reads go on until they meet the end of the stream, or nothing.
    pub(super) fn expect_end(&mut self) {
        (self.readable, self.may_have_ended) = (true, true);
    }

    pub(super) fn is_readable(&self) -> bool {
        self.readable
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.stream.is_handshaking()
    }

    /// Returns 0 if nothing has arrived. The end of the stream is [`Reason::Disconnected`].
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Reason> {
        let outcome = attempt(|| self.stream.read(buffer));
        self.needs_rest = self.stream.plain().needs_rest();
        match outcome? {
            Some(0) => Err(Reason::Disconnected),
            Some(len) => {
                // This saves a system call for each lone message.
                let drained = len < buffer.len() && self.stream.short_read_drains();
                self.readable = self.may_have_ended || !drained;
                Ok(len)
            }
            None => {
                (self.readable, self.may_have_ended) = (false, false);
                Ok(0)
            }
        }
    }

    /// Whether reads have left something for [`rest`](Self::rest).
    pub(super) fn needs_rest(&self) -> bool {
        self.needs_rest
    }

    /// Uses a turn with nothing to read for what should not hold a message up.
    pub(super) fn rest(&mut self) {
        if std::mem::take(&mut self.needs_rest) && self.stream.plain().rest().is_err() {
            self.expect_end();
        }
    }

    /// Returns 0 if there is no room; an event will tell when there is.
    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> Result<usize, Reason> {
        Ok(attempt(|| self.stream.write_vectored(slices))?.unwrap_or(0))
    }

    /// Queues a control frame for [`flush`](Self::flush).
    pub(super) fn queue(&mut self, control: &Control) {
        control.encode(&mut self.outgoing);
    }

    /// Writes what is queued, and says whether all of it has gone.
    pub(super) fn flush(&mut self) -> Result<bool, Reason> {
        while !self.outgoing.is_empty() {
            match attempt(|| self.stream.write(&self.outgoing))? {
                Some(len @ 1..) => self.outgoing.drain(..len),
                _ => return Ok(false),
            };
        }
        Ok(attempt(|| self.stream.flush())?.is_some())
    }

    /// Ends the outgoing direction, and says whether there was room to.
    pub(super) fn finish(&mut self) -> Result<bool, Reason> {
        Ok(attempt(|| self.stream.finish())?.is_some())
    }
}

/// `None` if the operation would block.
#[inline]
fn attempt<T>(mut operation: impl FnMut() -> io::Result<T>) -> Result<Option<T>, Reason> {
    loop {
        return match operation() {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(io_failure(error)),
        };
    }
}
