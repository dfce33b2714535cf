//! Each end in another process, killed again and again under load.

use std::{fs, thread};

use microburst_transport::{Batch, Event, Message, Reason, SendError};

use super::*;
use crate::child::{self, Child};

fn strict_host() -> Host {
    host_with(|config| {
        (config.shared_memory, config.send_buffer_bytes) = (SharedMemory::Required, 64 << 10);
    })
}

/// Most are short. Some go through the loan area, and a few are longer than both it and the ring.
fn payload(number: u32) -> Vec<u8> {
    let words = match number % 1000 {
        999 => 80_000,
        _ if number.is_multiple_of(50) => 10_000,
        rest => 1 + rest % 97,
    };
    number.to_le_bytes().repeat(words as usize)
}

fn try_send(client: &mut Connection, number: u32) -> Result<(), SendError> {
    let payload = payload(number);
    if !number.is_multiple_of(7) {
        return client.try_send(number, &payload);
    }
    let mut loan = client.loan(payload.len(), Duration::ZERO)?;
    loan.copy_from_slice(&payload);
    client.send_loan(number, loan)
}

#[test]
#[ignore = "a process that the test below starts"]
fn sender() {
    let Some(port) = child::argument() else { return };
    let mut host = strict_host();
    let mut client = host.0.connect(&handshake(), "127.0.0.1", port).unwrap();
    (0..u32::MAX).for_each(|number| host.until(|| try_send(&mut client, number).ok()));
}

/// Prints each task, until it is killed.
#[test]
#[ignore = "a process that the test below starts"]
fn receiver() {
    let Some(port) = child::argument() else { return };
    let (mut server, mut batch) = (strict_host().0.bind(&handshake(), port).unwrap(), Batch::new());
    while server.recv_batch(&mut batch, PATIENCE).unwrap() > 0 {
        for message in batch.iter() {
            let verdict = if message.payload == payload(message.task) { "got" } else { "torn" };
            println!("\n{verdict} {}", message.task);
        }
    }
}

fn kill_senders(kills: usize, random: &mut fastrand::Rng) {
    let (mut host, port) = (strict_host(), Port::new());
    let (mut server, mut total) = (host.bind(&port), 0);
    for _ in 0..kills {
        let sender = Child::start("shared_memory::kills::sender", port.number);
        let mut kept = None;
        let mut keep = |message: Message, count: &mut u32| {
            assert!(message.task == *count && message.payload == payload(*count));
            *count += 1;
            // One loan is kept at a time, to be read again after its sender's death.
            if message.task.is_multiple_of(7) {
                kept = Some(message);
            }
        };
        let mut count = 0;
        (0..random.u32(1..3000)).for_each(|_| keep(recv(&mut server), &mut count));
        drop(sender);
        let reason = host.until(|| {
            std::iter::from_fn(|| server.try_recv().unwrap()).for_each(|it| keep(it, &mut count));
            down(&mut server)
        });
        std::iter::from_fn(|| server.try_recv().unwrap()).for_each(|it| keep(it, &mut count));
        assert!(matches!(reason, Reason::Disconnected | Reason::Io(_)), "{reason}");
        assert!(kept.is_some_and(|message| message.payload == payload(message.task)));
        total += u64::from(count);
    }
    let stats = server.stats();
    assert_eq!((stats.received, stats.connections, stats.mapped_bytes), (total, kills as u64, 0));
    eprintln!("{kills} senders killed, {total} messages received");
}

fn kill_receivers(kills: usize, random: &mut fastrand::Rng) {
    let (mut host, port) = (strict_host(), Port::new());
    let (mut client, mut next) = (host.connect(&port), 0);
    for _ in 0..kills {
        let before = client.stats();
        let mut receiver = Child::start("shared_memory::kills::receiver", port.number);
        let lifetime = random.usize(1..3000);
        let killer = thread::spawn(move || {
            let lines = receiver.lines().inspect(|line| assert!(!line.starts_with("torn")));
            let mut tasks = lines.filter_map(|line| line.strip_prefix("got ")?.parse::<u64>().ok());
            let early = Vec::from_iter(tasks.by_ref().take(lifetime));
            drop(receiver);
            Vec::from_iter(early.into_iter().chain(tasks))
        });
        host.until(|| {
            next = (next..next + 1000)
                .find(|&it| try_send(&mut client, it).is_err())
                .unwrap_or(next + 1000);
            down(&mut client)
        });

        // This receiver began exactly where the counters said that the last one's share had ended.
        let (tasks, after) = (killer.join().unwrap(), client.stats());
        let first = before.confirmed + before.dropped.interrupted;
        assert!(tasks.iter().copied().eq(first..first + tasks.len() as u64));
        assert!(tasks.len() as u64 <= after.confirmed - before.confirmed);
        assert_eq!(
            (after.accepted, after.written, after.fate_unknown),
            (next.into(), after.confirmed, 0)
        );
        assert_balanced(&client);
    }
    let (report, stats) = (client.close(Duration::ZERO), client.stats());
    assert_eq!(stats.confirmed + report.dropped + report.unsent.len() as u64, next.into());
    drop(report);
    assert_eq!((stats.connections, client.stats().mapped_bytes), (kills as u64, 0));
    eprintln!("{kills} receivers killed, {next} messages sent, {:?}", stats.dropped);
}

fn down(end: &mut Connection) -> Option<Reason> {
    std::iter::from_fn(|| end.next_event()).find_map(|event| match event {
        Event::Down { reason, .. } => Some(reason),
        _ => None,
    })
}

/// The number of descriptors, and the shared mappings.
fn resources() -> (usize, Vec<String>) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains(" rw-s ")).map(String::from);
    (fs::read_dir("/proc/self/fd").unwrap().count(), shared.collect())
}

/// It has a process to itself, so that no other test's descriptors are counted.
#[test]
#[ignore = "a process that the test below starts"]
fn survivor() {
    let Some(kills) = child::argument() else { return };
    let (before, mut random) = (resources(), fastrand::Rng::with_seed(5));
    kill_senders(kills, &mut random);
    kill_receivers(kills, &mut random);
    assert_eq!(resources(), before);

    // A segment has no name in /dev/shm or anywhere else, so there is no file to leave behind.
    let _ends = connect(&mut host(), &mut host(), &Port::new());
    let (_, mappings) = resources();
    assert_eq!(mappings.iter().filter(|it| it.ends_with("/memfd:microburst (deleted)")).count(), 2);
    assert_eq!(mappings.len(), before.1.len() + 2);
}

#[test]
fn nothing_is_repeated_reordered_torn_miscounted_or_left_behind() {
    Child::start("shared_memory::kills::survivor", 200).pass();
}
