//! A peer that breaks the protocol loses its own connection, for a named reason, and nothing else.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use microburst_transport::wire::DecodeError::{Malformed, TooLarge, Version, WrongProtocol};
use microburst_transport::wire::native::Control;
use microburst_transport::{Error, IContext, Protocol, Reason};

use crate::support::*;

fn header(len: u32, task_or_kind: u32) -> Vec<u8> {
    [len, task_or_kind].map(u32::to_le_bytes).concat()
}

#[test]
fn each_bad_stream_is_named_and_counted_while_others_carry_on() {
    const CONTROL: u32 = 1 << 31;
    let (mut host, port) = (Host::with(|config| config.max_message_bytes = 1000), Port::new());
    let (mut server, mut bystander) = (host.bind(&port), host.connect(&port));
    let preamble = || encode(&[Control::Preamble]);
    let out_of_place = Malformed("a control frame that is unknown or out of place");
    let cases = [
        (vec![b"GET / HTTP/1.1\r\n\r\n".into()], WrongProtocol),
        (vec![vec![0]], WrongProtocol),
        (vec![message(Protocol::Storm, 7, b"hello storm")], WrongProtocol),
        (vec![b"\x89MBURST\x02".into()], Version { found: 2 }),
        (vec![preamble(), message(Protocol::Native, 1, b"")], Malformed("a message out of place")),
        (
            vec![preamble(), header(u32::MAX, 1)],
            TooLarge { len: i32::MAX as usize, limit: 4 << 20 },
        ),
        (
            vec![preamble(), header(CONTROL | 8, 1), vec![0; 8]],
            Malformed("a control frame that is too short"),
        ),
        (vec![greeting(1, 1), header(1001, 1)], TooLarge { len: 1001, limit: 1000 }),
        (vec![greeting(1, 1), header(CONTROL, 99)], out_of_place),
        (vec![greeting(1, 1), greeting(1, 2)[8..].into()], out_of_place),
    ];
    for (parts, error) in cases {
        let reason = Reason::from(error);
        let counted =
            |server: &Connection| server.stats().failures.get(reason.name()).map_or(0, |&n| n);
        let before = counted(&server);
        let socket = port.write(&parts.concat());
        assert_eq!(host.ending(&mut server), reason);
        assert_eq!(counted(&server), before + 1);
        assert_eq!(farewell(socket), Reason::Rejected(reason.to_string()));

        bystander.send(5, b"unharmed").unwrap();
        assert_eq!(recv(&mut server).task, 5);
    }
    assert_eq!(bystander.stats().connections, 1);
}

#[test]
fn messages_ahead_of_the_damage_are_delivered() {
    for (protocol, start) in [(Protocol::Native, greeting(1, 1)), (Protocol::Storm, Vec::new())] {
        let (mut host, port) = (Host::with(|config| config.protocol = protocol), Port::new());
        let mut server = host.bind(&port);
        let _socket = port.write(&[start, message(protocol, 1, b"good"), vec![0xee; 16]].concat());
        assert!(matches!(host.ending(&mut server), Reason::BadInput(_)));
        assert_eq!(recv(&mut server).payload, "good");
    }
}

#[test]
fn a_stalled_handshake_times_out() {
    let mut host = Host::with(|config| config.handshake_timeout = Duration::from_millis(50));
    let port = Port::new();
    let mut server = host.bind(&port);
    for sent in [0, 3, 20] {
        let _socket = port.write(&greeting(1, 1)[..sent]);
        assert_eq!(host.ending(&mut server), Reason::HandshakeTimeout);
    }
}

#[test]
fn a_client_above_the_limit_waits_for_a_seat() {
    let (mut host, port) = (Host::with(|config| config.max_peers = 1), Port::new());
    let (mut server, mut seated) = (host.bind(&port), host.connect(&port));
    host.until_up(&mut seated);
    let mut waiting = host.connect(&port);
    waiting.send(2, b"").unwrap();
    assert_eq!(host.ending(&mut server), Reason::TooManyPeers);
    assert_eq!(host.ending(&mut waiting), Reason::TooManyPeers);
    assert!(seated.close(PATIENCE).is_clean());
    assert_eq!(recv(&mut server).task, 2);
}

#[test]
fn a_client_names_what_is_wrong_with_its_server() {
    let welcome = Control::Welcome { silence_timeout: PATIENCE };
    for (answer, error) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".into(), WrongProtocol),
        (b"\x89MBURST\x09".into(), Version { found: 9 }),
        (
            encode(&[Control::Preamble, welcome, Control::Receipt(5)]),
            Malformed("a receipt with a wrong count"),
        ),
    ] {
        let (mut host, port) = (Host::new(), Port::new());
        let listener = TcpListener::bind(port.address()).unwrap();
        let mut client = host.connect(&port);
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&answer).unwrap();
        assert_eq!(host.ending(&mut client), error.into());
    }
}

#[test]
fn a_handshake_that_no_server_would_read_fails_at_once() {
    let (huge, port) = (handshake().with_property("schema", "x".repeat(4 << 20)), Port::new());
    let outcome = Host::new().0.connect(&huge, "127.0.0.1", port.number);
    assert!(matches!(outcome, Err(Error::Config { setting: "the handshake", .. })));
}
