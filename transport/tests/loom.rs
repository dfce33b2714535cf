//! Loom models of the ring, the doorbell, the staging buffer and shared memory. Run with `RUSTFLAGS="--cfg loom"`.
#![cfg(loom)]

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::thread;
use microburst_transport::ring::{self, Consumer, PeekError, Producer, ReserveError};
use microburst_transport::shm::testbed::{self, Receiving, Sending};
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

impl Parker {
    fn park(&self) {
        let mut token = self.token.lock().unwrap();
        while !std::mem::take(&mut *token) {
            token = self.changed.wait(token).unwrap();
        }
    }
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
            self.parker.park();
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

/// One end of shared memory, with what it sleeps on.
struct End<T>(T, Arc<Parker>);

/// A ring of 128 bytes, and room for one loan.
fn shared_memory() -> (End<Sending>, End<Receiving>) {
    let [writer, reader] = [(); 2].map(|()| Arc::new(Parker::default()));
    let (sending, receiving) =
        testbed::pair(128, 128, writer.clone().into(), reader.clone().into());
    (End(sending, writer), End(receiving, reader))
}

impl End<Sending> {
    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Sending) -> Option<T>) -> T {
        attempt(&mut self.0).unwrap_or_else(|| {
            loop {
                self.0.announce_sleep();
                match attempt(&mut self.0) {
                    Some(outcome) => return outcome,
                    None => self.1.park(),
                }
            }
        })
    }
}

impl End<Receiving> {
    /// Sleeps until `count` messages have come, and drops each view once it is copied.
    fn receive(&mut self, count: usize) -> Vec<Vec<u8>> {
        let mut payloads = Vec::new();
        while payloads.len() < count {
            self.0.announce_sleep();
            if !self.0.has_input() {
                self.1.park();
                continue;
            }
            let (batch, error) = self.0.receive();
            assert_eq!(error, None);
            payloads.extend(batch.iter().map(|message| message.payload.to_vec()));
        }
        payloads
    }
}

/// Both ends sleep in these, which makes the search far wider.
fn model_sleepers(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(scenario);
}

#[test]
fn shared_frames_cross_the_wrap_while_both_ends_sleep_and_wake() {
    model_sleepers(|| {
        // Frames of 80 bytes: the second straddles the ring's end, and has to wait for room.
        let (mut writer, mut reader) = shared_memory();
        let sender = thread::spawn(move || {
            for byte in [1, 2] {
                writer.0.send(0, &[byte; 70]);
                writer.until(|it| (it.flush() == Ok(0)).then_some(()));
            }
            writer
        });
        assert_eq!(reader.receive(2), [[1; 70], [2; 70]]);
        assert_eq!(sender.join().unwrap().0.seal().confirmed, 2);
    });
}

#[test]
fn a_loan_is_refilled_only_after_its_last_view_and_its_return_wakes_the_sender() {
    model_sleepers(|| {
        let (mut writer, mut reader) = shared_memory();
        let sender = thread::spawn(move || {
            for byte in [1, 2] {
                let mut loan = writer.until(|it| it.lend(16));
                loan.fill(byte);
                writer.0.send_loan(0, loan).unwrap();
            }
        });
        assert_eq!(reader.receive(2), [[1; 16], [2; 16]]);
        sender.join().unwrap();
    });
}

#[test]
fn a_seal_counts_exactly_what_the_reader_delivers() {
    model(|| {
        let (End(mut sending, _), End(mut receiving, _)) = shared_memory();
        let sender = thread::spawn(move || {
            (0..2).for_each(|task| sending.send(task, b"racing"));
            sending.seal()
        });
        let (first, error) = receiving.receive();
        let stats = sender.join().unwrap();
        let late = if error.is_none() { receiving.receive().0.len() } else { 0 };
        let delivered = first.len() as u64;
        assert_eq!(
            (stats.confirmed, stats.dropped.interrupted, late),
            (delivered, 2 - delivered, 0)
        );
    });
}
