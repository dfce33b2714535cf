//! Contexts, ports and hand-driven peers.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use microburst_transport::wire::native::{Control, Hello};
use microburst_transport::wire::{Decoder, Direction, Frame};
use microburst_transport::{
    Config, Event, Handshake, IConnection, IContext, Message, Protocol, Reason, TcpContext,
};
use socket2::{Domain, Socket, Type};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Connection = Box<dyn IConnection>;

pub(crate) fn handshake() -> Handshake {
    Handshake::new("test")
}

/// A context with the background driver, and the waits that tests need of it.
pub(crate) struct Host(pub(crate) TcpContext);

impl Host {
    pub(crate) fn new() -> Self {
        Self::with(|_| ())
    }

    pub(crate) fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.max_backoff = Duration::from_millis(20);
        config.linger = Duration::ZERO;
        adjust(&mut config);
        Self(TcpContext::new(config).unwrap())
    }

    pub(crate) fn bind(&mut self, port: &Port) -> Connection {
        self.0.bind(&handshake(), port.number).unwrap()
    }

    pub(crate) fn connect(&mut self, port: &Port) -> Connection {
        self.0.connect(&handshake(), "127.0.0.1", port.number).unwrap()
    }

    /// Polls whenever the context has news, and now and then for counters, which make none.
    pub(crate) fn until<T>(&mut self, mut poll: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(answer) = poll() {
                return answer;
            }
            assert!(Instant::now() < deadline, "waited in vain");
            self.0.drive(Duration::from_millis(5)).unwrap();
        }
    }

    pub(crate) fn until_up(&mut self, connection: &mut Connection) {
        self.until(|| events(connection).find(|event| matches!(event, Event::Up { .. })));
    }

    /// Why the next connection ends or is refused.
    pub(crate) fn ending(&mut self, connection: &mut Connection) -> Reason {
        self.until(|| {
            events(connection).find_map(|event| match event {
                Event::Down { reason, .. } | Event::Refused { reason, .. } => Some(reason),
                _ => None,
            })
        })
    }
}

fn events(connection: &mut Connection) -> impl Iterator<Item = Event> {
    std::iter::from_fn(|| connection.next_event())
}

pub(crate) fn recv(server: &mut Connection) -> Message {
    server.recv_timeout(PATIENCE).unwrap().expect("a message")
}

pub(crate) fn assert_balanced(client: &Connection) {
    let stats = client.stats();
    assert_eq!(stats.accepted, stats.written + stats.queued + stats.dropped.total(), "{stats:?}");
}

/// A loopback port that is this test's alone. It refuses connections until a server binds it.
pub(crate) struct Port {
    pub(crate) number: u16,
    _reservation: Option<Socket>,
}

impl Port {
    pub(crate) fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let number = socket.local_addr().unwrap().as_socket().unwrap().port();
        // Elsewhere the reservation would keep out the test's server too.
        Self { number, _reservation: cfg!(target_os = "linux").then_some(socket) }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    /// A bare socket that has written `bytes` here.
    pub(crate) fn write(&self, bytes: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    }
}

pub(crate) fn encode(controls: &[Control]) -> Vec<u8> {
    let mut bytes = Vec::new();
    controls.iter().for_each(|control| control.encode(&mut bytes));
    bytes
}

/// The start of a native client's stream.
pub(crate) fn greeting(client: u64, attempt: u64) -> Vec<u8> {
    let hello = Hello::new(client, attempt, PATIENCE, handshake());
    encode(&[Control::Preamble, Control::Hello(Box::new(hello))])
}

pub(crate) fn message(protocol: Protocol, task: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    protocol.encode_message(task, payload, &mut bytes).unwrap();
    bytes
}

/// Reads a native server's stream from its start to its farewell.
pub(crate) fn farewell(mut socket: TcpStream) -> Reason {
    let mut decoder = Decoder::new(Protocol::Native, Direction::ToClient);
    loop {
        while let Some(frame) = decoder.next_frame().unwrap() {
            if let Frame::Native(Control::Farewell(reason)) = frame {
                return *reason;
            }
        }
        let mut buffer = [0; 256];
        let len = socket.read(&mut buffer).unwrap();
        assert!(len > 0, "the server left without a farewell");
        decoder.feed(&buffer[..len]);
    }
}
