//! Work and memory stay bounded, and nothing leaks, when a program or its input is extreme.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use microburst::prelude::*;
use microburst::traffic::Catalog;
use microburst::{Problem, Retained};

use crate::support::*;

#[test]
fn acks_keep_flowing_when_a_fast_bolt_turns_slow() {
    const FAST: u64 = 300_000;
    const SLOW: u64 = 2000;
    for is_dedicated in [false, true] {
        let (mut topology, numbers, verdicts) = numbers(FAST + SLOW);
        let (slow_calls, has_heard) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let (calls, heard) = (Arc::clone(&slow_calls), Arc::clone(&has_heard));
        let work = move |n: Input<u64>, _: &mut Emitter<()>| {
            if n.to_native() >= FAST && !heard.load(Ordering::Relaxed) {
                calls.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(30));
            }
            Ok(())
        };
        let bolt = topology.bolt_fn("work", 1, work).shuffle_grouping(&numbers);
        _ = is_dedicated.then(|| bolt.dedicated_thread());
        let running = topology.build().unwrap().start(Config::default().executors(1)).unwrap();
        verdicts.wait_for(FAST as usize + 1);
        has_heard.store(true, Ordering::Relaxed);
        running.wait().unwrap();
        // Two or three on a quiet machine. A whole budget would be hundreds.
        assert!(
            slow_calls.load(Ordering::Relaxed) < 40,
            "{slow_calls:?} calls before the first ack"
        );
    }
}

#[test]
fn padding_holds_no_bytes_of_earlier_tuples() {
    const PUBLIC: StreamId<String> = StreamId::new("public");
    let (mut topology, numbers, _) = numbers(400);
    let talk = |n: Input<u64>, out: &mut Emitter<String>| match n.to_native() as usize {
        ..300 => Ok(out.emit("\u{7f}".repeat(333))?),
        n => Ok(out.to(PUBLIC)?.unanchored().emit("p".repeat(n % 50))?),
    };
    let mut talker = topology.bolt_fn("talk", 1, talk).shuffle_grouping(&numbers);
    let (secret, public) = (talker.output(), talker.stream(PUBLIC));
    witness(&mut topology, "hear", 1, &Log::default())
        .shuffle_grouping(&secret)
        .shuffle_grouping(&public);
    let tap = Log::<Vec<u8>>::default();
    let tapped = tap.clone();
    let config = Config::default().ring_bytes(4096);
    simulate(topology, config.tap("talk", "public", move |_, payload| tap.push(payload.into())))
        .finish()
        .unwrap();

    let bytes = tapped.take().concat();
    assert!(bytes.len() > 2000 && !bytes.windows(2).any(|pair| pair == [0x7f; 2]));
    assert!(bytes.windows(2).all(|pair| pair != [b'p', 0x7f]));
}

#[test]
fn a_tap_sees_a_slice_as_the_network_would_carry_it() {
    let (mut topology, numbers, _) = numbers(1);
    let spread = |_: Input<u64>, out: &mut Emitter<String>| {
        Ok(out.emit_all((0..100).map(|n| n.to_string()))?)
    };
    let texts = topology.bolt_fn("spread", 1, spread).shuffle_grouping(&numbers).output();
    witness(&mut topology, "hear", 1, &Log::default()).shuffle_grouping(&texts);
    let (topology, tap) = (topology.build().unwrap(), Log::<Vec<u8>>::default());
    let (catalog, tapped) = (Catalog::from_handshake(&topology.handshake()).unwrap(), tap.clone());
    let config =
        Config::default().tap("spread", "default", move |_, payload| tap.push(payload.into()));
    topology.run(config).unwrap();

    let payloads = tapped.take();
    let archives = payloads.iter().flat_map(|payload| catalog.tuples(payload).unwrap().unwrap());
    let texts = archives
        .map(|archive| Retained::<String>::from_bytes(archive.unwrap()).unwrap().to_string());
    assert!(texts.eq((0..100).map(|n| n.to_string())));
}

#[test]
fn a_panic_in_open_and_another_in_drop_end_only_the_run() {
    struct Brittle;

    impl Component for Brittle {
        type Output = ();

        fn open(&mut self, _: &TaskContext) -> Result<(), Failure> {
            panic!("in open")
        }
    }

    impl BasicBolt<u64> for Brittle {
        fn execute(&mut self, _: Input<u64>, _: &mut Emitter<()>) -> Result<(), Failure> {
            Ok(())
        }
    }

    impl Drop for Brittle {
        fn drop(&mut self) {
            panic!("in drop")
        }
    }

    let (mut topology, numbers, _) = numbers(1);
    topology.bolt("brittle", 1, |_| Brittle).shuffle_grouping(&numbers);
    let error = topology.build().unwrap().run(Config::default()).unwrap_err().to_string();
    assert_eq!(
        error,
        "task 1 of `brittle`: panicked: in open; task 1 of `brittle`: panicked: in drop"
    );
}

#[test]
fn the_first_factory_that_fails_stops_the_rest() {
    for is_dedicated in [false, true] {
        let ((mut topology, numbers, _), (called, calls)) = (numbers(1), mpsc::channel());
        let factory = move |_: &TaskContext| -> Result<Witness<u64>, Failure> {
            called.send(())?;
            Err(Failure::new("no database"))
        };
        let bolt = topology.bolt("sink", 64, factory).shuffle_grouping(&numbers);
        _ = is_dedicated.then(|| bolt.dedicated_thread());
        let error = topology.build().unwrap().run(Config::default().executors(2)).unwrap_err();
        assert!(
            matches!(error.report().unwrap().problems[..], [Problem::TaskFailed { .. }]),
            "{error}"
        );
        assert_eq!(calls.iter().count(), 1);
    }
}

#[test]
fn a_failure_that_must_recur_is_not_replayed_and_is_named() {
    let mut topology = TopologyBuilder::new("test");
    let (feed, numbers) = topology.feed::<u64>("numbers", 1);
    let numbers = numbers.output();
    let flood =
        |_: Input<u64>, out: &mut Emitter<u64>| Ok((0..50_000_000).try_for_each(|n| out.emit(n))?);
    let flood = topology.bolt_fn("flood", 1, flood).shuffle_grouping(&numbers).output();
    witness(&mut topology, "sink", 1, &Log::default()).shuffle_grouping(&flood);
    feed.send(1).unwrap();
    let error =
        simulate(topology, Config::default().max_spill_bytes(1 << 20)).finish().unwrap_err();
    assert!(
        error.to_string().contains("of `flood`: more than 1048576 bytes are waiting"),
        "{error}"
    );
    assert_eq!(error.report().unwrap().metrics.of("flood").executed, 1);
}

#[test]
fn a_list_of_too_many_items_of_no_size_is_refused() {
    assert!(Retained::<Vec<Vec<()>>>::new(vec![vec![(); 1000]; 2]).is_ok());
    let mut archive =
        Retained::<Vec<()>>::new(vec![()]).unwrap().as_input().archive_bytes().to_vec();
    *archive.last_chunk_mut().unwrap() = ((1_u32 << 24) + 1).to_le_bytes();
    let refusal = Retained::<Vec<()>>::from_bytes(&archive).unwrap_err().to_string();
    assert_eq!(refusal, "invalid tuple: its lists hold more than 16777216 items of no size");
}

#[test]
fn ten_thousand_tasks_on_each_side_and_as_many_streams_work() {
    const MANY: usize = 10_000;
    let (mut topology, numbers, verdicts) = scripted(0..MANY as u64, MANY, Style::Once);
    let names: Arc<[String]> = (0..MANY).map(|nth| format!("stream-{nth}")).collect();
    let (own_names, seen) = (Arc::clone(&names), Log::default());
    let deal = move |n: Input<u64>, out: &mut Emitter<()>| {
        Ok(out.to(StreamId::<u64>::new(&own_names[n.to_native() as usize]))?.emit(n)?)
    };
    let passed =
        witness(&mut topology, "wide", MANY, &Log::default()).shuffle_grouping(&numbers).output();
    let mut dealer = topology.bolt_fn("deal", 1, deal).shuffle_grouping(&passed);
    let streams: Vec<_> =
        names.iter().map(|name| dealer.stream(StreamId::<u64>::new(name))).collect();
    streams
        .iter()
        .fold(witness(&mut topology, "sink", 1, &seen), |sink, it| sink.shuffle_grouping(it));
    run_simulated(topology);
    assert_eq!((seen.take().len(), verdicts.sorted()), (MANY, all_acked(MANY as u64)));
}
