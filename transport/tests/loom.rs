//! Loom models of the ring, the doorbell and the staging buffer. Run with `RUSTFLAGS="--cfg loom"`.
#![cfg(loom)]

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::thread;
use microburst_transport::ring::{self, Consumer, PeekError, Producer, ReserveError};
use microburst_transport::staging;
use microburst_transport::wake::Doorbell;

/// Explores up to three preemptions: without a bound, two retrying threads never exhaust the search.
fn model(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

fn push(producer: &mut Producer, record: &[u8]) {
    while producer.push(record) == Err(ReserveError::Full) {
        thread::yield_now();
    }
    producer.publish();
}

fn pop(consumer: &mut Consumer) -> Result<Vec<u8>, PeekError> {
    let record = consumer.peek().map(<[u8]>::to_vec);
    consumer.advance();
    consumer.release();
    record
}

fn pop_until_closed(mut consumer: Consumer) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    loop {
        match pop(&mut consumer) {
            Ok(record) => records.push(record),
            Err(PeekError::Empty) => thread::yield_now(),
            Err(PeekError::Closed) => return records,
        }
    }
}

/// A doorbell whose sleeper really blocks, so that loom reports a lost wake-up as a deadlock.
struct Sleeper {
    bell: Doorbell,
    parker: Arc<Parker>,
}

#[derive(Default)]
struct Parker {
    token: loom::sync::Mutex<bool>,
    changed: loom::sync::Condvar,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.token.lock().unwrap() = true;
        self.changed.notify_one();
    }
}

impl Sleeper {
    fn new() -> Arc<Self> {
        let parker = Arc::new(Parker::default());
        Arc::new(Self { bell: Doorbell::new(Waker::from(parker.clone())), parker })
    }

    fn until(&self, mut done: impl FnMut() -> bool) {
        loop {
            self.bell.announce_sleep();
            if done() {
                return self.bell.retract_sleep();
            }
            let mut token = self.parker.token.lock().unwrap();
            while !std::mem::take(&mut *token) {
                token = self.parker.changed.wait(token).unwrap();
            }
            self.bell.retract_sleep();
        }
    }
}

#[test]
fn a_batch_appears_whole_when_published() {
    model(|| {
        let (mut producer, mut consumer) = ring::new(64);
        let writer = thread::spawn(move || {
            producer.push(b"one").unwrap();
            producer.push(b"two").unwrap();
            producer.publish();
            producer
        });
        if let Ok(first) = pop(&mut consumer) {
            assert_eq!(first, b"one");
            assert_eq!(pop(&mut consumer).unwrap(), b"two");
        }
        writer.join().unwrap();
    });
}

#[test]
fn room_is_reused_across_the_wrap_only_after_release() {
    model(|| {
        // Footprints of 48, 64 and 48 in 128 bytes: the third skips the last 16.
        let records = [vec![1; 17], vec![2; 48], vec![3; 32]];
        let (mut producer, consumer) = ring::new(128);
        let sent = records.clone();
        thread::spawn(move || sent.iter().for_each(|record| push(&mut producer, record)));
        assert_eq!(pop_until_closed(consumer), records);
    });
}

#[test]
fn closed_never_hides_the_last_record() {
    model(|| {
        let (mut producer, consumer) = ring::new(64);
        thread::spawn(move || producer.push(b"last").unwrap());
        assert_eq!(pop_until_closed(consumer), [b"last"]);
    });
}

#[test]
fn the_last_push_races_both_ends_closing() {
    model(|| {
        let (mut producer, mut consumer) = ring::new(64);
        let writer = thread::spawn(move || push(&mut producer, b"last"));
        match pop(&mut consumer) {
            Ok(record) => assert!(record == b"last" && pop(&mut consumer).is_err()),
            Err(error) => assert_eq!(error, PeekError::Empty),
        }
        drop(consumer);
        writer.join().unwrap();
    });
}

#[test]
fn a_sleeping_consumer_is_woken_by_data() {
    model(|| {
        let (mut producer, mut consumer) = ring::new(64);
        let sleeper = Sleeper::new();
        let ringer = sleeper.clone();
        let writer = thread::spawn(move || {
            for record in [b"one", b"two"] {
                push(&mut producer, record);
                ringer.bell.ring();
            }
            producer
        });
        sleeper.until(|| pop(&mut consumer).is_ok_and(|record| record == b"one"));
        sleeper.until(|| pop(&mut consumer).is_ok_and(|record| record == b"two"));
        writer.join().unwrap();
    });
}

#[test]
fn a_sleeping_producer_is_woken_by_room() {
    model(|| {
        let (mut producer, mut consumer) = ring::new(64);
        push(&mut producer, b"one");
        push(&mut producer, b"two");
        let sleeper = Sleeper::new();
        let ringer = sleeper.clone();
        let reader = thread::spawn(move || {
            assert_eq!(pop(&mut consumer).unwrap(), b"one");
            if consumer.take_room_request() {
                ringer.bell.ring();
            }
            consumer
        });
        sleeper.until(|| {
            producer.request_room();
            producer.push(b"three").is_ok()
        });
        reader.join().unwrap();
    });
}

#[test]
fn each_staged_frame_is_taken_once_whenever_the_buffer_is_closed() {
    model(|| {
        let (mut appender, mut taker) = staging::new();
        appender.open(&mut taker, 48);
        let shared = Arc::new(loom::sync::Mutex::new((taker, Vec::new())));
        let take = |(taker, taken): &mut (staging::Taker, Vec<u8>)| {
            let frames = taker.close_and_take();
            assert_eq!(frames.bytes.len() as u64, 16 * frames.count);
            taken.extend(frames.bytes);
        };
        let flusher = thread::spawn({
            let shared = shared.clone();
            move || (0..2).for_each(|_| take(&mut shared.lock().unwrap()))
        });
        for byte in 1..=4 {
            if !appender.has_room(16) {
                let locked = &mut *shared.lock().unwrap();
                take(locked);
                appender.open(&mut locked.0, 48);
            }
            appender.append(16, |space| {
                space.fill(byte);
                16
            });
        }
        flusher.join().unwrap();
        let locked = &mut *shared.lock().unwrap();
        take(locked);
        assert_eq!(locked.1, [[1; 16], [2; 16], [3; 16], [4; 16]].concat());
    });
}
