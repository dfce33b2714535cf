//! Payloads that are written and read in place, and what the ends cost while busy and while idle.

use std::ops::Range;
use std::time::Instant;
use std::{fs, thread};

use microburst_transport::{Batch, LocalNetwork, SendError};

use super::*;
use crate::allocation::allocated_by;

/// Where `bytes` lie in a segment, if they do, by the kernel's list of our mappings.
fn offset_in_segment(bytes: &[u8]) -> Option<usize> {
    let range = |line: &str| -> Option<Range<usize>> {
        let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).ok());
        Some(bounds.next()??..bounds.next()??)
    };
    let (maps, address) = (fs::read_to_string("/proc/self/maps").unwrap(), bytes.as_ptr().addr());
    let mut segments =
        maps.lines().filter(|line| line.contains("memfd:microburst")).filter_map(range);
    segments.find(|range| range.contains(&address)).map(|range| address - range.start)
}

#[test]
fn the_receiver_reads_the_very_bytes_that_were_lent() {
    let (mut server, mut client) = connect(&mut host(), &mut host(), &Port::new());
    let (_first, second) =
        (client.loan(1, PATIENCE).unwrap(), client.loan(1000, PATIENCE).unwrap());
    assert_eq!(offset_in_segment(&second), Some(4096 + RING_BYTES + 128));
    client.send_loan(1, second).unwrap();
    assert_eq!(offset_in_segment(&recv(&mut server).payload), Some(4096 + RING_BYTES + 128));

    for (len, is_in_place) in [(32 << 10, true), (1000, false)] {
        client.send(2, &vec![7; len]).unwrap();
        assert_eq!(offset_in_segment(&recv(&mut server).payload).is_some(), is_in_place);
    }

    let mut local = LocalNetwork::new().context(Config::default()).unwrap();
    let (mut server, mut client) =
        (local.bind(&handshake(), 1).unwrap(), local.connect(&handshake(), "", 1).unwrap());
    let loan = client.loan(1000, PATIENCE).unwrap();
    let address = loan.as_ptr();
    client.send_loan(1, loan).unwrap();
    assert_eq!(recv(&mut server).payload.as_ptr(), address);
}

#[test]
fn a_receiver_that_keeps_its_views_holds_up_loans_but_no_other_message() {
    let mut near = caller_driven();
    let (mut server, mut client) = connect(&mut near, &mut host(), &Port::new());
    let mut views = Vec::new();
    while let Ok(mut loan) = client.loan(LOAN_BYTES / 4, Duration::ZERO) {
        loan.fill(views.len() as u8);
        client.send_loan(1, loan).unwrap();
        views.push(recv(&mut server).payload);
    }
    assert_eq!(views.len(), 4);
    assert_eq!(client.loan(1, Duration::from_millis(5)).err(), Some(SendError::Full));
    client.send(2, &[9; 100_000]).unwrap();
    assert_eq!(client.flush(PATIENCE), Ok(true));
    assert!(recv(&mut server).payload == [9; 100_000][..]);

    // A part of a view keeps the whole loan.
    let part = views.remove(1).slice(..10);
    assert_eq!(client.loan(1, Duration::ZERO).err(), Some(SendError::Full));
    while near.0.drive(Duration::ZERO).unwrap() {}
    let dropper = thread::spawn(move || drop(part));
    let asleep = Instant::now();
    while !near.0.drive(PATIENCE).unwrap() {
        assert!(asleep.elapsed() < PATIENCE, "a returned loan is news");
    }
    client.loan(LOAN_BYTES / 4, Duration::ZERO).unwrap().fill(0xff);
    dropper.join().unwrap();
    assert!(views.iter().zip([0, 2, 3]).all(|(view, byte)| view[..] == [byte; LOAN_BYTES / 4]));
}

#[test]
fn a_loan_returns_when_its_message_is_dropped_with_no_further_call() {
    let (mut server, mut client) = connect(&mut host(), &mut host(), &Port::new());
    for _ in 0..3 {
        let loan = client.loan(LOAN_BYTES, Duration::ZERO).unwrap();
        client.send_loan(1, loan).unwrap();
        drop(recv(&mut server));
    }
    assert!(server.close(Duration::ZERO).is_clean());
}

#[test]
fn another_connections_loans_cannot_grow_a_buffer_without_limit() {
    let mut host = host_with(|config| config.when_full = microburst_transport::WhenFull::Error);
    let port = Port::new();
    let (mut lender, mut client) = (host.connect(&port), host.connect(&port));
    let refusal =
        (0..100).find_map(|_| client.send_loan(1, lender.loan(1000, PATIENCE).unwrap()).err());
    assert_eq!(refusal, Some(SendError::Full));
}

#[test]
fn at_most_256_loans_are_out() {
    let (_server, mut client) = connect(&mut host(), &mut host(), &Port::new());
    let mut loans = Vec::from_iter(std::iter::from_fn(|| client.loan(1, Duration::ZERO).ok()));
    assert_eq!(loans.len(), 256);
    loans.pop();
    assert!(client.loan(1, Duration::ZERO).is_ok());
}

#[test]
fn views_and_loans_outlive_their_connection_and_count_as_mapped_until_they_go() {
    let (mut near, mut far, port) = (host(), host(), Port::new());
    let (mut server, mut client) = connect(&mut near, &mut far, &port);
    let [mut sent, mut held] = [(); 2].map(|()| client.loan(5, PATIENCE).unwrap());
    sent.copy_from_slice(b"first");
    client.send_loan(1, sent).unwrap();
    let view = recv(&mut server).payload;
    assert!(server.close(Duration::ZERO).is_clean());
    near.ending(&mut client);
    assert_eq!((server.stats().mapped_bytes, &view[..]), (SEGMENT_BYTES, &b"first"[..]));
    drop(view);
    assert_eq!(server.stats().mapped_bytes, 0);

    let mut server = far.bind(&port);
    near.until_up(&mut client);
    assert_eq!(client.stats().mapped_bytes, 2 * SEGMENT_BYTES);
    held.copy_from_slice(b"later");
    client.send_loan(2, held).unwrap();
    assert_eq!(recv(&mut server).payload, "later");
    assert_eq!(client.stats().mapped_bytes, SEGMENT_BYTES);
}

/// This thread's calls of `read` and `write`, of which a wake-up is one.
fn reads_and_writes() -> u64 {
    let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
    let calls = counters.lines().filter(|line| line.starts_with("sysc"));
    calls.map(|line| line.split_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_busy_pair_neither_allocates_nor_signals() {
    let (mut server, mut client) =
        connect(&mut caller_driven(), &mut caller_driven(), &Port::new());
    let mut batch = Batch::new();
    let mut rounds = |count| {
        for round in 0..count {
            client.send(1, &[0; 1000][..round % 1000]).unwrap();
            let loan = client.loan(100_000, Duration::ZERO).unwrap();
            client.send_loan(2, loan).unwrap();
            assert_eq!(server.recv_batch(&mut batch, Duration::ZERO), Ok(2));
        }
    };
    rounds(10_000);
    let (before, cost_of_asking) =
        (reads_and_writes(), reads_and_writes().abs_diff(reads_and_writes()));
    assert_eq!(allocated_by(|| rounds(10_000)), 0);
    assert!(reads_and_writes() - before <= 4 * cost_of_asking);
}

#[test]
fn an_idle_pair_sleeps() {
    let mut host = caller_driven();
    let port = Port::new();
    let (mut server, mut client) = (host.bind(&port), host.connect(&port));
    client.send(1, b"").unwrap();
    recv(&mut server);
    let until = Instant::now() + Duration::from_millis(300);
    let turns =
        std::iter::from_fn(|| host.0.drive(until.checked_duration_since(Instant::now())?).ok());
    assert!(turns.count() < 20);
    assert_eq!(medium(&mut host, &client), Medium::SharedMemory);
}
