use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

const MS: Duration = Duration::from_millis(1);

fn batch(partition: i32, offsets: impl IntoIterator<Item = i64>) -> Batch {
    let mut batch = Batch::default();
    for offset in offsets {
        let (key, value) = (None, Some(&offset.to_le_bytes()[..]));
        batch.push(Record {
            topic: "",
            partition,
            offset,
            timestamp_millis: None,
            key,
            value,
            headers: None,
        });
    }
    batch
}

fn jump_to(offset: i64) -> Batch {
    Batch::empty(0, Position { offset, ..Position::default() })
}

fn ledger_of(offsets: impl IntoIterator<Item = i64>, limit: Option<u32>) -> Ledger {
    let mut ledger = Ledger::new(RetryPolicy { limit, ..RetryPolicy::default() });
    ledger.admit(batch(0, offsets));
    ledger
}

fn progress(ledger: &mut Ledger) -> i64 {
    ledger.take_standings()[0].position.offset
}

#[test]
fn successive_failures_wait_10_20_and_40_ms() {
    let mut ledger = ledger_of([7], None);
    let mut attempt = ledger.next_fresh().unwrap();
    let mut now = Instant::now();
    for delay in [10 * MS, 20 * MS, 40 * MS] {
        ledger.fail(attempt, "", now);
        assert_eq!(ledger.next_retry_at(), Some(now + delay));
        assert!(ledger.next_retry(now + delay / 2).is_none());
        now += delay;
        attempt = ledger.next_retry(now).unwrap();
    }
}

#[test]
fn a_replay_is_due_at_once_and_uses_up_no_retry() {
    let mut ledger = ledger_of([7], Some(1));
    let (mut attempt, now) = (ledger.next_fresh().unwrap(), Instant::now());
    for _ in 0..3 {
        ledger.replay(attempt, now);
        attempt = ledger.next_retry(now).unwrap();
    }
    ledger.fail(attempt, "", now);
    assert!(ledger.next_retry(now + 10 * MS).unwrap().given_up().is_none());
    assert_eq!(progress(&mut ledger), 7);
}

#[test]
fn the_earliest_due_is_retried_first() {
    let mut ledger = ledger_of([101, 102], None);
    let (first, second) = (ledger.next_fresh().unwrap(), ledger.next_fresh().unwrap());
    let now = Instant::now();
    ledger.fail(first, "", now);
    let first = ledger.next_retry(now + 10 * MS).unwrap();
    ledger.fail(first, "", now + 10 * MS);
    ledger.fail(second, "", now + 10 * MS);
    for offset in [102, 101] {
        let attempt = ledger.next_retry(now + 100 * MS).unwrap();
        assert_eq!(ledger.record("", &attempt).offset, offset);
    }
}

#[test]
fn past_the_limit_a_record_holds_progress_until_its_dead_letter_is_acked() {
    let mut ledger = ledger_of([7], Some(2));
    let mut attempt = ledger.next_fresh().unwrap();
    let now = Instant::now();
    for given_up in [None, None, Some("third"), Some("third")] {
        let why = ["first", "second", "third", "fourth"][attempt.failures as usize];
        ledger.fail(attempt, why, now);
        attempt = ledger.next_retry(now + 1000 * MS).unwrap();
        assert_eq!(attempt.given_up().map(|it| &*it.reason), given_up);
        assert_eq!(progress(&mut ledger), 7);
    }
    ledger.ack(attempt);
    let standing = ledger.take_standings().remove(0);
    assert_eq!(
        (standing.position.offset, standing.counts.acked, standing.counts.dead_letters),
        (8, 0, 1)
    );
}

#[test]
fn a_jump_forward_waits_for_earlier_records() {
    let mut ledger = ledger_of([5], None);
    ledger.admit(jump_to(900));
    let attempt = ledger.next_fresh().unwrap();
    assert_eq!(progress(&mut ledger), 5);
    ledger.ack(attempt);
    assert_eq!(progress(&mut ledger), 900);
}

#[test]
fn after_a_rewind_old_records_are_delivered_but_do_not_move_progress() {
    let mut ledger = ledger_of([5], None);
    let old = ledger.next_fresh().unwrap();
    ledger.admit(jump_to(0));
    ledger.admit(batch(0, 0..10));
    for _ in 0..9 {
        let attempt = ledger.next_fresh().unwrap();
        ledger.ack(attempt);
    }
    assert_eq!(progress(&mut ledger), 9);
    assert!(!ledger.is_settled());
    ledger.ack(old);
    assert_eq!(progress(&mut ledger), 9);
}

#[test]
fn records_before_a_truncation_still_hold_progress() {
    let mut ledger = ledger_of([3, 7], None);
    let (kept, _lost) = (ledger.next_fresh().unwrap(), ledger.next_fresh().unwrap());
    ledger.admit(jump_to(5));
    ledger.admit(jump_to(12));
    assert_eq!(progress(&mut ledger), 3);
    ledger.ack(kept);
    assert_eq!(progress(&mut ledger), 12);
}

#[test]
fn progress_is_the_lowest_unacked_offset_in_any_order_of_events() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = random.bool().then_some(1);
        let mut ledger = Ledger::new(RetryPolicy { limit, ..RetryPolicy::default() });
        let (mut unacked, mut ends) = ([const { BTreeSet::new() }; 3], [0; 3]);
        let (mut in_flight, mut held_bytes, mut now) = (Vec::new(), 0, Instant::now());

        for step in 0.. {
            now += MS;
            match random.u8(..20) {
                0 if step < 500 => {
                    let lane = random.usize(..3);
                    let with_gaps = (ends[lane]..ends[lane] + 8).filter(|_| random.bool());
                    let offsets: Vec<_> = with_gaps.chain([ends[lane] + 8]).collect();
                    unacked[lane].extend(offsets.iter().copied());
                    ends[lane] += 9;
                    let batch = batch(lane as i32, offsets);
                    held_bytes += batch.memory_bytes();
                    ledger.admit(batch);
                }
                1..10 => in_flight.extend(ledger.next_retry(now).or_else(|| ledger.next_fresh())),
                verdict if !in_flight.is_empty() => {
                    let attempt = in_flight.swap_remove(random.usize(..in_flight.len()));
                    let record = ledger.record("", &attempt);
                    assert_eq!(record.value.unwrap(), record.offset.to_le_bytes(), "seed {seed}");
                    if verdict < 13 {
                        ledger.fail(attempt, "", now);
                    } else {
                        assert!(unacked[record.partition as usize].remove(&record.offset));
                        ledger.ack(attempt);
                    }
                }
                _ if step >= 500 && unacked.iter().all(BTreeSet::is_empty) => break,
                _ => assert!(step < 100_000, "seed {seed} stalled"),
            }
            for standing in ledger.take_standings() {
                let lane = standing.partition as usize;
                let expected = unacked[lane].first().unwrap_or(&ends[lane]);
                assert_eq!(standing.position.offset, *expected, "seed {seed}");
            }
        }
        assert!(ledger.is_settled());
        assert_eq!(ledger.take_freed_bytes(), held_bytes, "seed {seed}");
    }
}
