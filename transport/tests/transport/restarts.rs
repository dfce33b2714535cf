//! A receiver in another process, killed again and again under load.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use microburst_transport::{Batch, IContext};

use crate::child::{self, Child};
use crate::support::*;

const KILLS: usize = 50;

fn payload(number: u32) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + number as usize % 97)
}

/// Prints the tasks of each batch, until it is killed or its sender is gone.
#[test]
#[ignore = "the receiver that the test below starts"]
fn receiver() {
    let Some(port) = child::argument() else { return };
    let mut server = Host::new().0.bind(&handshake(), port).unwrap();
    let mut batch = Batch::new();
    while server.recv_batch(&mut batch, PATIENCE).unwrap() > 0 {
        for message in batch.iter() {
            let verdict = if message.payload == payload(message.task) { "got" } else { "damaged" };
            writeln!(std::io::stdout(), "\n{verdict} {}", message.task).unwrap();
        }
    }
}

fn start_receiver(port: &Port) -> (Child, impl Iterator<Item = u32> + use<>) {
    let mut child = Child::start("restarts::receiver", port.number);
    let lines = child.lines().inspect(|line| assert!(!line.starts_with("damaged"), "{line}"));
    (child, lines.filter_map(|line| line.strip_prefix("got ")?.parse().ok()))
}

#[test]
fn nothing_arrives_twice_or_out_of_order_and_the_counters_add_up() {
    static STOP: AtomicBool = AtomicBool::new(false);
    let port = Port::new();
    let mut client = Host::with(|config| config.socket_buffer_bytes = Some(100_000)).connect(&port);
    let sender = thread::spawn(move || {
        for number in (0..).take_while(|_| !STOP.load(Relaxed)) {
            client.send(number, &payload(number)).unwrap();
        }
        client.send(u32::MAX, &payload(u32::MAX)).unwrap();
        (client.close(PATIENCE), client)
    });

    let (mut arrived, mut random) = (Vec::new(), fastrand::Rng::with_seed(3));
    for _ in 0..KILLS {
        let (receiver, mut tasks) = start_receiver(&port);
        arrived.extend(tasks.by_ref().take(random.usize(1..2000)));
        drop(receiver);
        arrived.extend(tasks);
    }
    let (_receiver, tasks) = start_receiver(&port);
    let mut tasks = tasks.inspect(|_| STOP.store(true, Relaxed));
    let last_run = Vec::from_iter(tasks.by_ref().take_while(|&task| task != u32::MAX));
    let (report, client) = sender.join().unwrap();

    assert!(last_run.windows(2).all(|pair| pair[0] + 1 == pair[1]), "a gap with no kill");
    arrived.extend(last_run);
    assert!(arrived.is_sorted_by(|a, b| a < b));
    let stats = client.stats();
    assert_balanced(&client);
    assert_eq!(stats.connections, KILLS as u64 + 1);
    assert_eq!((report.unsent.len(), stats.queued), (0, 0));
    assert_eq!(stats.written, stats.confirmed + stats.fate_unknown);
    assert!(stats.fate_unknown > 0 && (arrived.len() as u64) < stats.written);
    assert!(report.dropped <= KILLS as u64, "one message at most is cut by a kill");
}
