//! Links that stall, break and move.

use std::io::{ErrorKind, Write};
use std::net::{Ipv6Addr, TcpListener};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use microburst_transport::{Config, Event, IContext, Protocol, Reason, Resolver, SendError};

use crate::proxy::Proxy;
use crate::support::*;

/// The send buffer is far larger than the sockets', so a full one cannot drain into them.
fn small_buffers(config: &mut Config) {
    config.send_buffer_bytes = 1 << 20;
    config.recv_buffer_bytes = 64 << 10;
    config.socket_buffer_bytes = Some(64 << 10);
}

/// Sends numbered tasks until the server's inbox and the client's buffer are both full.
fn clog(host: &mut Host, client: &mut Connection, server: &Connection) -> u32 {
    let mut task = 0;
    host.until(|| {
        let inbox_is_full = server.stats().buffered_bytes >= 64 << 10;
        while client.try_send(task, &[0; 1001]).is_ok() {
            task += 1;
        }
        inbox_is_full.then_some(task)
    })
}

#[test]
fn a_sender_resumes_when_its_link_is_cut_under_back_pressure() {
    let (mut host, port) = (Host::with(small_buffers), Port::new());
    let (mut server, proxy) = (host.bind(&port), Proxy::to(port.address()));
    let mut client = host.connect(&proxy.port);
    let next = clog(&mut host, &mut client, &server);
    proxy.cut();
    let last = next + 2000;
    let sender = thread::spawn(move || {
        (next..=last).for_each(|task| client.send(task, &[0; 1001]).unwrap());
        client
    });

    let mut tasks = Vec::new();
    while tasks.last() != Some(&last) {
        tasks.push(recv(&mut server).task);
    }
    assert!(tasks.is_sorted_by(|a, b| a < b));
    let mut client = sender.join().unwrap();
    assert!(client.close(PATIENCE).unsent.is_empty());
    let stats = client.stats();
    assert_eq!(stats.connections, 2);
    assert!(stats.fate_unknown > 0 && stats.dropped.total() <= 1, "{stats:?}");
    assert_eq!(stats.written, stats.confirmed + stats.fate_unknown);
    assert!((stats.confirmed..=stats.written).contains(&(tasks.len() as u64)));
    assert_balanced(&client);
}

#[test]
fn a_frozen_destination_holds_up_no_other() {
    let (mut host, ports) = (Host::with(small_buffers), [Port::new(), Port::new()]);
    let [frozen, mut lively] = ports.each_ref().map(|port| host.bind(port));
    let [mut to_frozen, mut to_lively] = ports.each_ref().map(|port| host.connect(port));
    clog(&mut host, &mut to_frozen, &frozen);
    for task in 0..2000 {
        to_lively.send(task, &[0; 1001]).unwrap();
        assert_eq!(recv(&mut lively).task, task);
    }
    let stats = to_frozen.stats();
    assert!(stats.queued > 0 && stats.peers[0].address == ports[0].address());
    assert_eq!(to_lively.stats().queued, 0);
}

#[test]
fn a_lone_message_and_the_tail_of_a_burst_leave_with_no_further_call() {
    let (mut near, mut far, port) = (Host::new(), Host::new(), Port::new());
    let (mut server, mut client) = (far.bind(&port), near.connect(&port));
    for burst in [1, 2, 3, 1, 5000, 1, 2] {
        (0..burst).for_each(|task| client.send(task, &[0; 100]).unwrap());
        for task in 0..burst {
            // Well short of a heartbeat, which would flush it too.
            let message = server.recv_timeout(Config::default().silence_timeout / 5).unwrap();
            assert_eq!(message.map(|message| message.task), Some(task));
        }
    }
}

#[test]
fn sends_that_race_with_term_are_all_accounted_for() {
    for _ in 0..20 {
        let (mut near, mut far, port) = (Host::new(), Host::new(), Port::new());
        let (mut server, mut client) = (far.bind(&port), near.connect(&port));
        let sender = thread::spawn(move || {
            let sent = (0..).take_while(|&task| client.send(task, b"racing").is_ok()).count();
            (sent as u64, client.close(Duration::ZERO), client.stats())
        });
        (0..1000).for_each(|task| assert_eq!(recv(&mut server).task, task));
        near.0.term();
        let (sent, report, stats) = sender.join().unwrap();
        assert_eq!((stats.accepted, stats.queued), (sent, 0));
        let first_unsent = stats.written + report.dropped;
        assert!(report.unsent.iter().map(|&(task, _)| u64::from(task)).eq(first_unsent..sent));
    }
}

#[test]
fn a_fragment_never_reaches_the_next_connection() {
    let (mut host, port) = (Host::new(), Port::new());
    let mut server = host.bind(&port);
    let frame = message(Protocol::Native, 1, b"cut somewhere in here");
    for cut in 0..frame.len() {
        let whole = message(Protocol::Native, 2, &[cut as u8]);
        let socket = port.write(&[&greeting(1, cut as u64), &whole, &frame[..cut]].concat());
        assert_eq!(recv(&mut server).payload, [cut as u8][..]);
        drop(socket);
        assert!(matches!(host.ending(&mut server), Reason::Disconnected | Reason::Io(_)));
    }
    assert_eq!(server.try_recv(), Ok(None));
}

#[test]
fn an_old_connection_delivers_nothing_after_a_newer_one() {
    let (mut host, port) = (Host::new(), Port::new());
    let mut server = host.bind(&port);
    let stream = |attempt: u32| {
        [greeting(7, attempt.into()), message(Protocol::Native, attempt, b"")].concat()
    };
    let mut old = port.write(&stream(1));
    assert_eq!(recv(&mut server).task, 1);
    let mut new = port.write(&stream(3));
    assert_eq!(recv(&mut server).task, 3);

    // The write fails if the server's close has already come back as a reset.
    let _ = old.write_all(&message(Protocol::Native, 1, b"late"));
    assert_eq!(farewell(old), Reason::Superseded);
    assert_eq!(farewell(port.write(&stream(2))), Reason::Superseded);
    new.write_all(&message(Protocol::Native, 4, b"")).unwrap();
    assert_eq!(recv(&mut server).task, 4);
}

#[test]
fn a_silent_peer_is_reported_and_replaced() {
    let impatient = |config: &mut Config| config.silence_timeout = Duration::from_secs(2);
    let (mut host, port) = (Host::with(impatient), Port::new());
    let (mut server, proxy) = (host.bind(&port), Proxy::to(port.address()));
    let mut client = host.connect(&proxy.port);
    host.until_up(&mut client);
    proxy.silence();
    client.send(1, b"into the void").unwrap();
    assert_eq!(host.ending(&mut client), Reason::Silent);
    assert_eq!(client.stats().fate_unknown, 1);
    client.send(2, b"").unwrap();
    assert_eq!(recv(&mut server).task, 2);

    let _mute = port.write(&greeting(1, 1));
    host.until(|| (server.stats().failures.get("silent") > Some(&0)).then_some(()));
}

#[test]
fn idle_and_back_pressured_peers_are_not_declared_dead() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let mut host = Host::with(|config| {
        small_buffers(config);
        config.silence_timeout = TIMEOUT;
    });
    let ports = [Port::new(), Port::new()];
    let [mut clogged, idle] = ports.each_ref().map(|port| host.bind(port));
    let [mut to_clogged, to_idle] = ports.each_ref().map(|port| host.connect(port));
    let sent = clog(&mut host, &mut to_clogged, &clogged);
    let start = Instant::now();
    host.until(|| (start.elapsed() > TIMEOUT * 3 / 2).then_some(()));

    (0..sent).for_each(|task| assert_eq!(recv(&mut clogged).task, task));
    for end in [clogged, idle, to_clogged, to_idle] {
        assert_eq!((end.stats().connections, end.stats().last_failure), (1, None));
    }
}

#[test]
fn a_slow_peer_gets_the_last_large_message() {
    let (mut near, mut far, port) = (Host::new(), Host::with(small_buffers), Port::new());
    let (mut server, mut client) = (far.bind(&port), near.connect(&port));
    let sender = thread::spawn(move || {
        client.send(0, &[0; 100_000]).unwrap();
        client.send(1, &vec![7; 4_000_000]).unwrap();
        client.close(PATIENCE)
    });
    // The first message fills the inbox, so the second waits for as long as we do.
    far.until(|| (server.stats().received == 1).then_some(()));
    assert!(!sender.is_finished());
    recv(&mut server);
    assert!(recv(&mut server).payload == vec![7; 4_000_000]);
    assert!(sender.join().unwrap().is_clean());
}

#[test]
fn a_close_that_runs_out_of_time_accounts_for_everything() {
    let (mut host, port) = (Host::with(small_buffers), Port::new());
    let (server, mut client) = (host.bind(&port), host.connect(&port));
    let sent = clog(&mut host, &mut client, &server);
    let (report, stats) = (client.close(Duration::from_millis(30)), client.stats());
    assert_eq!(stats.last_failure, Some(Reason::CloseTimeout));
    assert!(report.fate_unknown > 0 && !report.unsent.is_empty());
    let first_unsent = stats.confirmed + report.fate_unknown + report.dropped;
    assert!(report.unsent.iter().map(|&(task, _)| task).eq(first_unsent as u32..sent));
}

#[test]
fn dropping_a_client_lets_its_messages_leave() {
    let (mut far, port) = (Host::new(), Port::new());
    let mut server = far.bind(&port);
    Host::with(|config| config.linger = PATIENCE).connect(&port).send(1, b"last words").unwrap();
    assert_eq!(recv(&mut server).payload, "last words");
}

#[test]
fn refusal_is_seen_and_retries_back_off() {
    let mut host = Host::with(|config| config.max_backoff = Duration::from_millis(200));
    let (port, start) = (Port::new(), Instant::now());
    let mut client = host.connect(&port);
    client.send(1, b"patient").unwrap();
    let reason = Reason::Io(ErrorKind::ConnectionRefused);
    assert_eq!(host.until(|| client.next_event()), Event::Unreachable { reason });
    host.until(|| (client.stats().failures["connection_refused"] >= 7).then_some(()));
    assert!(start.elapsed() >= Duration::from_millis(5 + 10 + 20 + 40 + 80 + 160) / 2);
    assert_eq!(recv(&mut host.bind(&port)).payload, "patient");
}

#[test]
fn a_name_is_resolved_for_each_attempt_and_a_hung_resolver_holds_up_nobody() {
    let [dead, first, second, other] = [(); 4].map(|()| Port::new());
    let (answer, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    let mut host = Host::with(|config| {
        config.resolver = Resolver::new(move |name, port| {
            assert_eq!((name, port), ("moving.invalid", 1));
            answers.lock().unwrap().recv().unwrap_or(Ok(Vec::new()))
        });
    });
    let mut client = host.0.connect(&handshake(), "moving.invalid", 1).unwrap();
    answer.send(Err(std::io::Error::other("no such name"))).unwrap();
    let reason = host.until(|| client.stats().last_failure);
    assert_eq!(reason, Reason::Unresolved("no such name".into()));

    for port in [&first, &second] {
        let mut server = host.bind(port);
        client.send(1, b"").unwrap();
        answer.send(Ok(vec![dead.address(), port.address()])).unwrap();
        recv(&mut server);
        drop(server);
        assert_eq!(host.ending(&mut client), Reason::Closed);

        // From here the resolver hangs, until the next answer.
        let (mut server, mut bystander) = (host.bind(&other), host.connect(&other));
        bystander.send(2, b"").unwrap();
        assert_eq!(recv(&mut server).task, 2);
    }
}

#[test]
fn the_defaults_are_loopback_and_the_system_resolver() {
    let (mut host, port) = (Host::new(), Port::new());
    assert_eq!(host.bind(&port).local_addr(), Some(port.address()));
    let addresses = Resolver::default().resolve("localhost", port.number).unwrap();
    assert!(addresses.contains(&port.address()));
}

#[test]
#[ignore = "needs an IPv6 loopback address"]
fn ipv6_works_with_and_without_brackets() {
    let mut host = Host::with(|config| config.interface = Ipv6Addr::LOCALHOST.into());
    let mut server = host.0.bind(&handshake(), 0).unwrap();
    for name in ["::1", "[::1]"] {
        let port = server.local_addr().unwrap().port();
        let mut client = host.0.connect(&handshake(), name, port).unwrap();
        client.send(1, name.as_bytes()).unwrap();
        assert_eq!(recv(&mut server).payload, name);
    }
}

#[test]
fn a_server_that_never_answers_times_the_handshake_out() {
    let mut host = Host::with(|config| config.handshake_timeout = Duration::from_millis(50));
    let port = Port::new();
    let _mute = TcpListener::bind(port.address()).unwrap();
    let mut client = host.connect(&port);
    client.send(1, b"kept").unwrap();
    assert_eq!(host.ending(&mut client), Reason::HandshakeTimeout);
    assert_eq!(client.close(Duration::ZERO).unsent, [(1, "kept".into())]);
    assert_eq!(client.send(1, b""), Err(SendError::Closed));
}

#[test]
fn a_panic_while_filling_commits_nothing() {
    let (mut host, port) = (Host::new(), Port::new());
    let (mut server, mut client) = (host.bind(&port), host.connect(&port));
    let overrun = std::panic::AssertUnwindSafe(|| client.try_send_with(1, 8, &mut |_| 9));
    assert!(std::panic::catch_unwind(overrun).is_err());
    client.send(2, b"").unwrap();
    assert_eq!((recv(&mut server).task, client.stats().accepted), (2, 1));
}
