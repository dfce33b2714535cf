//! Which connections get shared memory, and what the others are told.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;

use microburst_transport::wire::DecodeError::Malformed;
use microburst_transport::wire::native::Control;
use microburst_transport::{Error, Event, Obstacle, Protocol, Reason};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;
use crate::child::{self, Child};
use crate::proxy::Proxy;

/// Sends a message from a new client, and returns the medium as the client and as the server see it.
fn media(near: &mut Host, port: &Port, server: &mut Connection) -> ([Medium; 2], Connection) {
    let mut client = near.connect(port);
    client.send(1, b"any way").unwrap();
    let peer = recv(server).peer;
    let up = std::iter::from_fn(|| server.next_event()).find_map(|event| match event {
        Event::Up { peer: id, medium, .. } if id == peer => Some(medium),
        _ => None,
    });
    ([medium(near, &client), up.unwrap()], client)
}

#[test]
fn one_server_takes_near_and_far_clients_and_both_ends_know_why() {
    let (mut far, port) =
        (host_with(|config| config.max_shared_memory_bytes = SEGMENT_BYTES), Port::new());
    let (mut server, proxy) = (far.bind(&port), Proxy::to(port.address()));
    let mut clients = Vec::new();
    for (mut near, port, expected) in [
        (Host::new(), &port, [Obstacle::Off, Obstacle::PeerOff].map(Medium::Tcp)),
        (host(), &proxy.port, [Medium::Tcp(Obstacle::NotLocal); 2]),
        (host(), &port, [Medium::SharedMemory; 2]),
        (host(), &port, [Medium::Tcp(Obstacle::MemoryLimit); 2]),
    ] {
        let (media, client) = media(&mut near, port, &mut server);
        assert_eq!(media, expected);
        clients.push(client);
    }
    (0..400).for_each(|task| clients[task as usize % 4].send(task, b"").unwrap());
    let mut tasks = Vec::from_iter((0..400).map(|_| recv(&mut server).task));
    tasks.sort_by_key(|task| task % 4);
    assert!(tasks.into_iter().eq((0..4).flat_map(|first| (first..400).step_by(4))));
    assert_eq!([&server, &clients[2]].map(|end| end.stats().mapped_bytes), [SEGMENT_BYTES; 2]);

    drop(clients);
    far.until(|| server.stats().peers.is_empty().then_some(()));
    assert_eq!(media(&mut host(), &port, &mut server).0, [Medium::SharedMemory; 2]);
}

#[test]
fn a_server_with_it_off_and_storms_protocol_stay_on_tcp() {
    let storm = || host_with(|config| config.protocol = Protocol::Storm);
    for (mut near, mut far, expected) in [
        (host(), Host::new(), [Obstacle::PeerOff, Obstacle::Off]),
        (storm(), storm(), [Obstacle::StormProtocol; 2]),
    ] {
        let port = Port::new();
        assert_eq!(media(&mut near, &port, &mut far.bind(&port)).0, expected.map(Medium::Tcp));
    }
}

#[test]
fn where_it_is_required_both_ends_refuse_and_the_messages_are_kept() {
    let strict = || host_with(|config| config.shared_memory = SharedMemory::Required);
    let required = Reason::SharedMemoryRequired;
    let told =
        "shared memory is required, but the peer has shared memory off, or is an older release";
    for (mut near, mut far, at_client, at_server) in [
        (strict(), Host::new(), required(Obstacle::PeerOff), required(Obstacle::Off)),
        (Host::new(), strict(), Reason::Rejected(told.into()), required(Obstacle::PeerOff)),
    ] {
        let port = Port::new();
        let (mut server, mut client) = (far.bind(&port), near.connect(&port));
        client.send(1, b"kept").unwrap();
        assert_eq!((near.ending(&mut client), far.ending(&mut server)), (at_client, at_server));
        assert_eq!(server.stats().connections, 0);
        assert_eq!(client.close(Duration::ZERO).unsent, [(1, "kept".into())]);
    }
    let mut config = Config::default();
    (config.shared_memory, config.protocol) = (SharedMemory::Required, Protocol::Storm);
    assert!(matches!(config.validate(), Err(Error::Config { setting: "shared_memory", .. })));
}

#[test]
fn an_older_release_at_either_end_sees_only_frames_that_it_knows() {
    let (mut host, port) = (host(), Port::new());
    let welcome = encode(&[
        Control::Preamble,
        Control::Welcome { silence_timeout: Config::default().silence_timeout },
    ]);
    let (old_server, mut client) =
        (TcpListener::bind(port.address()).unwrap(), host.connect(&port));
    client.send(7, b"hello").unwrap();
    let (mut socket, _) = old_server.accept().unwrap();
    socket.write_all(&welcome).unwrap();
    // The preamble, a hello with 58 more bytes, and the message.
    let mut written = [0; 8 + 112 + 16];
    socket.read_exact(&mut written).unwrap();
    assert_eq!((&written[8..16], &written[49..53]), (&b"\x5b\0\0\x80\x01\0\0\0"[..], &b"shm1"[..]));
    assert_eq!(written[120..], message(Protocol::Native, 7, b"hello"));
    assert_eq!(medium(&mut host, &client), Medium::Tcp(Obstacle::PeerOff));

    let port = Port::new();
    let mut server = host.bind(&port);
    let mut old_client = port.write(&[greeting(1, 1), message(Protocol::Native, 8, b"")].concat());
    let mut answer = vec![0; welcome.len()];
    old_client.read_exact(&mut answer).unwrap();
    assert_eq!((answer, recv(&mut server).task), (welcome, 8));
}

#[test]
fn a_verdict_that_nobody_asked_for_ends_the_connection() {
    let (mut host, port) = (host(), Port::new());
    let mut server = host.bind(&port);
    let _socket = port.write(&[greeting(1, 1), encode(&[Control::SharedMemory(Ok(()))])].concat());
    let unasked = Reason::from(Malformed("a verdict on shared memory that nobody asked for"));
    assert_eq!(host.ending(&mut server), unasked);

    let (mut off, port) = (Host::new(), Port::new());
    let (listener, mut client) = (TcpListener::bind(port.address()).unwrap(), off.connect(&port));
    let (mut socket, _) = listener.accept().unwrap();
    socket.write_all(&encode(&[Control::Preamble, Control::SharedMemory(Ok(()))])).unwrap();
    assert_eq!(off.ending(&mut client), unasked);
}

#[test]
#[ignore = "the process that the test below starts"]
fn under_limits() {
    let Some(descriptors) = child::argument::<u64>() else { return };
    let limit = |resource, value| {
        setrlimit(resource, Rlimit { current: Some(value), ..getrlimit(resource) }).unwrap();
    };
    let outcome = |spare_descriptors| {
        let (mut host, port) = (caller_driven(), Port::new());
        let mut server = host.bind(&port);
        let mut taken = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        taken.truncate(taken.len() - spare_descriptors);
        let ([at_client, at_server], _) = media(&mut host, &port, &mut server);
        assert_eq!(at_client, at_server);
        at_client
    };
    limit(Resource::Nofile, descriptors);
    // The server runs out at each of its steps in turn, and then the client at each of its own.
    (3..9).for_each(|spare| assert_eq!(outcome(spare), Medium::Tcp(Obstacle::SystemRefused)));
    assert_eq!(outcome(9), Medium::SharedMemory);
    limit(Resource::Fsize, SEGMENT_BYTES as u64 - 1);
    assert_eq!(outcome(9), Medium::Tcp(Obstacle::SystemRefused));
}

#[test]
fn a_lack_of_descriptors_or_a_refused_memfd_leaves_the_connection_on_tcp() {
    Child::start("shared_memory::negotiation::under_limits", 100).pass();
}

#[test]
#[ignore = "the process that the test below starts"]
fn as_nobody() {
    let Some(port) = child::argument() else { return };
    #[allow(unsafe_code)]
    // SAFETY: the call takes no pointer.
    let status = unsafe { libc::setuid(65534) };
    assert_eq!(status, 0);
    let mut host = host();
    let mut client = host.0.connect(&handshake(), "127.0.0.1", port).unwrap();
    client.send(1, b"").unwrap();
    assert_eq!(medium(&mut host, &client), Medium::Tcp(Obstacle::OtherUser));
    assert!(client.close(PATIENCE).is_clean());
}

#[test]
#[ignore = "needs root"]
fn a_peer_of_another_user_stays_on_tcp() {
    let (mut host, port) = (host(), Port::new());
    let mut server = host.bind(&port);
    Child::start("shared_memory::negotiation::as_nobody", port.number).pass();
    assert_eq!(recv(&mut server).task, 1);
    let medium = Medium::Tcp(Obstacle::OtherUser);
    assert!(
        matches!(server.next_event(), Some(Event::Up { medium: found, .. }) if found == medium)
    );
}
