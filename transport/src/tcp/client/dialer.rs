//! From a host name to a connected socket: wait, look the name up, try each address.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use mio::net::TcpStream;

use super::backoff::Backoff;
use crate::tcp::channel::{Channel, Side, io_failure, new_socket};
use crate::tcp::reactor::Io;
use crate::wait::Deadline;
use crate::{Config, Reason};

/// Makes a client's attempts to connect, one at a time.
///
/// Call [`step`](Self::step) when it is [`due`](Self::due) or its socket has an event. An attempt goes through
/// the [`Stage`]s in order, and ends with a channel or an error. Call [`retry`](Self::retry) after the error,
/// or when that channel has ended, to plan the next one. No call blocks: names are looked up on a thread.
pub(super) struct Dialer {
    io: Io,
    config: Arc<Config>,
    host: String,
    port: u16,
    backoff: Backoff,
    stage: Stage,
    /// When the stage is over, whatever else happens.
    deadline: Instant,
    /// The latest answer.
    addresses: Vec<SocketAddr>,
    /// A lookup that is under way. There is one at most, so a hung resolver costs one thread.
    lookup: Option<mpsc::Receiver<io::Result<Vec<SocketAddr>>>>,
}

enum Stage {
    Waiting,
    Resolving,
    Connecting { socket: TcpStream, index: usize },
}

impl Dialer {
    pub(super) fn new(io: Io, config: Arc<Config>, host: &str, port: u16, seed: u64) -> Self {
        let bare = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']'));
        Self {
            io,
            host: bare.unwrap_or(host).to_owned(),
            port,
            backoff: Backoff::new(config.min_backoff, config.max_backoff, seed),
            config,
            stage: Stage::Waiting,
            deadline: Instant::now(),
            addresses: Vec::new(),
            lookup: None,
        }
    }

    pub(super) fn due(&self) -> Deadline {
        Deadline::At(self.deadline)
    }

    pub(super) fn is_connecting(&self) -> bool {
        matches!(self.stage, Stage::Connecting { .. })
    }

    /// Abandons any attempt, and plans the next.
    pub(super) fn retry(&mut self, was_up_for: Duration, now: Instant) {
        self.backoff.was_up_for(was_up_for);
        self.stage = Stage::Waiting;
        self.deadline = now + self.backoff.next_delay();
    }

    /// Moves the attempt on.
    pub(super) fn step(&mut self, now: Instant) -> Result<Option<Channel>, Reason> {
        let expired = now >= self.deadline;
        match std::mem::replace(&mut self.stage, Stage::Waiting) {
            Stage::Waiting if expired => self.resolve(now)?,
            Stage::Waiting => {}
            Stage::Resolving => self.await_answer(now)?,
            Stage::Connecting { socket, index } => match is_connected(&socket) {
                Ok(true) => {
                    let side = Side::Client { host: &self.host };
                    return Channel::new(socket, self.addresses[index], side, &self.config)
                        .map(Some);
                }
                Ok(false) if !expired => self.stage = Stage::Connecting { socket, index },
                Ok(false) => self.connect(index + 1, Reason::Io(ErrorKind::TimedOut), now)?,
                Err(error) => self.connect(index + 1, io_failure(error), now)?,
            },
        }
        Ok(None)
    }

    fn resolve(&mut self, now: Instant) -> Result<(), Reason> {
        if let Ok(ip) = self.host.parse::<IpAddr>() {
            self.addresses = vec![SocketAddr::new(ip, self.port)];
            return self.connect_first("no address", now);
        }
        if self.lookup.is_none() {
            let (answer, lookup) = mpsc::sync_channel(1);
            let (resolver, io) = (self.config.resolver.clone(), self.io.clone());
            let (host, port) = (self.host.clone(), self.port);
            let look_up = move || {
                if answer.send(resolver.resolve(&host, port)).is_ok() {
                    io.request_step();
                }
            };
            thread::Builder::new().name("mb-resolve".into()).spawn(look_up).map_err(io_failure)?;
            self.lookup = Some(lookup);
        }
        self.deadline = now + self.config.handshake_timeout;
        self.await_answer(now)
    }

    fn await_answer(&mut self, now: Instant) -> Result<(), Reason> {
        let answer = match self.lookup.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Ok(answer)) => answer,
            // The addresses that we had are a better bet than none.
            Some(Err(mpsc::TryRecvError::Empty)) if now >= self.deadline => {
                return self.connect_first("the lookup timed out", now);
            }
            Some(Err(mpsc::TryRecvError::Empty)) => {
                self.stage = Stage::Resolving;
                return Ok(());
            }
            _ => Err(io::Error::other("the resolver panicked")),
        };
        self.lookup = None;
        self.addresses = answer.map_err(|error| Reason::Unresolved(error.to_string()))?;
        self.connect_first("it has no address", now)
    }

    fn connect_first(&mut self, why_none: &str, now: Instant) -> Result<(), Reason> {
        self.connect(0, Reason::Unresolved(why_none.into()), now)
    }

    /// Starts on the first address from `first` that allows it, or gives the last failure.
    fn connect(&mut self, first: usize, mut failure: Reason, now: Instant) -> Result<(), Reason> {
        for (index, &address) in self.addresses.iter().enumerate().skip(first) {
            match self.open(address) {
                Ok(socket) => {
                    self.stage = Stage::Connecting { socket, index };
                    self.deadline = now + self.config.handshake_timeout;
                    return Ok(());
                }
                Err(error) => failure = io_failure(error),
            }
        }
        Err(failure)
    }

    fn open(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = new_socket(address, &self.config)?;
        match socket.connect(&address.into()) {
            #[cfg(unix)]
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => outcome?,
        }
        let mut socket = TcpStream::from_std(socket.into());
        self.io.register(&mut socket, 0)?;
        Ok(socket)
    }
}

fn is_connected(socket: &TcpStream) -> io::Result<bool> {
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    match socket.peer_addr() {
        // With no listener on a local port, the system may pick that port as our own, and TCP then
        // connects the socket to itself. Reset it, so that the server finds its port free.
        Ok(peer) if peer == socket.local_addr()? => {
            socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
            Err(ErrorKind::ConnectionRefused.into())
        }
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
        Err(error) => Err(error),
    }
}
