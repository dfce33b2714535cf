//! Feeds and outputs.

use std::thread;

use futures_lite::future;
use microburst::prelude::*;
use microburst::{Feed, FeedError, FlushError, Idle, Output, OutputError};

use crate::support::*;

fn pipe(capacity: usize) -> (TopologyBuilder, Feed<u64>, Output<u64>) {
    let mut topology = TopologyBuilder::new("test");
    let (feed, spout) = topology.feed("feed", capacity);
    let fed = spout.output();
    let output = topology.output("output", &fed, capacity);
    (topology, feed, output)
}

#[test]
fn threads_feed_and_drain_a_topology_through_tiny_handles() {
    let (topology, feed, output) = pipe(1);
    let running = topology.build().unwrap().start(Config::default().ring_bytes(256)).unwrap();
    thread::spawn(move || (0..2000).for_each(|n| feed.send(n).unwrap()));
    assert!(output.eq(0..2000));
    running.wait().unwrap();
}

#[test]
fn futures_do_the_same_on_one_thread() {
    let (topology, feed, output) = pipe(2);
    let running = topology.build().unwrap().start(Config::default().max_pending(4)).unwrap();
    let send = async move {
        for n in 0..500 {
            feed.send_async(n).await.unwrap();
        }
    };
    let receive = async {
        let mut received = Vec::new();
        while let Some(n) = output.recv_async().await {
            received.push(n);
        }
        received
    };
    assert!(future::block_on(future::zip(send, receive)).1.into_iter().eq(0..500));
    running.wait().unwrap();
}

#[test]
fn a_full_output_pushes_back_as_far_as_the_feed() {
    let (topology, feed, output) = pipe(2);
    let mut simulation = simulate(topology, Config::default().max_pending(3));
    let refused = (0..).find_map(|n| {
        simulation.settle();
        feed.try_send(n).err()
    });
    assert_eq!(refused, Some(FeedError::Full(2 + 3 + 2)));
    assert_eq!(feed.send_timeout(9, SECOND / 1000), Err(FeedError::Full(9)));
    assert!(feed.times_full() > 0 && output.times_full() > 0);

    simulation.drain();
    for n in 0..7 {
        assert_eq!(output.try_recv(), Ok(n));
        simulation.settle();
    }
    assert_eq!(
        (feed.send(9), output.try_recv()),
        (Err(FeedError::Closed(9)), Err(OutputError::Ended))
    );
    simulation.finish().unwrap();
}

#[test]
fn a_feed_replays_a_failure_and_gives_back_what_it_could_not_finish() {
    let mut topology = TopologyBuilder::new("test");
    let (feed, spout) = topology.feed::<u64>("feed", 10);
    let (fed, mut tries) = (spout.output(), [0; 3]);
    let picky = move |n: Input<u64>, _: &mut Emitter<()>| {
        let n = n.to_native() as usize;
        tries[n] += 1;
        if n != 1 && tries[n] > 3 { Ok(()) } else { Err(Failure::new("not now")) }
    };
    topology.bolt_fn("picky", 1, picky).all_grouping(&fed);
    (0..3).for_each(|n| feed.send(n).unwrap());
    let error = simulate(topology, Config::default().max_pending(1)).finish().unwrap_err();
    assert_eq!(
        error.to_string(),
        "task 1 of `feed`: a tuple has failed 16 times: task 2 of `picky`: not now"
    );
    assert_eq!(error.report().unwrap().metrics.of("feed").acked, 1);
    assert_eq!(feed.take_unprocessed(), [1, 2]);
}

#[test]
fn a_dropped_output_ends_the_run() {
    let (topology, feed, _) = pipe(1);
    feed.send(1).unwrap();
    let error = simulate(topology, Config::default()).finish().unwrap_err();
    assert_eq!(error.to_string(), "task 2 of `output`: the host dropped its output handle");
    assert_eq!(feed.take_unprocessed(), [1]);
    assert_eq!(feed.flush(PATIENCE), Err(FlushError::Stopped));
}

#[test]
fn handles_close_with_a_topology_that_never_runs() {
    let (topology, feed, output) = pipe(2);
    feed.send(1).unwrap();
    assert_eq!(output.recv_timeout(SECOND / 1000), Err(OutputError::Empty));
    topology.build().unwrap().start(Config::default().executors(0)).unwrap_err();
    assert_eq!((feed.send(2), output.recv()), (Err(FeedError::Closed(2)), None));
    assert_eq!(feed.take_unprocessed(), [1]);
}

#[test]
fn several_threads_share_both_handles_however_they_wait() {
    const EACH: u64 = 300;
    let spin_briefly = Idle::SpinThenPark(SECOND / 100_000);
    for (capacity, idle) in
        [(1, Idle::Park), (3, spin_briefly), (1 << 30, Idle::Park), (4096, Idle::Spin)]
    {
        let (topology, feed, output) = pipe(capacity);
        let (feed, output) = (feed.idle(idle), output.idle(idle));
        let running = topology.build().unwrap().start(Config::default()).unwrap();
        for sender in 0..3 {
            let feed = feed.clone();
            thread::spawn(move || feed.send_all(sender * EACH..(sender + 1) * EACH).unwrap());
        }
        drop(feed);
        let receive = || {
            let mut received = Vec::new();
            while output.recv_many(&mut received, 7) > 0 {}
            let from = |sender| received.iter().filter(move |&&n| n / EACH == sender);
            assert!((0..3).all(|sender| from(sender).is_sorted()));
            received
        };
        let mut all = thread::scope(|scope| {
            [scope.spawn(receive), scope.spawn(receive)].map(|it| it.join().unwrap()).concat()
        });
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3 * EACH));
        running.wait().unwrap();
    }
}

#[test]
fn a_feed_holds_exactly_its_capacity_and_takes_memory_only_as_it_fills() {
    for (capacity, holds) in [(0, 1), (1, 1), (3, 3), (1000, 1000), (300_000, 300_000)] {
        let (_topology, feed, _) = pipe(capacity);
        assert_eq!((0..).find_map(|n| feed.try_send(n).err()), Some(FeedError::Full(holds)));
        assert_eq!(feed.times_full(), 1);
        feed.close();
        assert_eq!(feed.try_send(0), Err(FeedError::Closed(0)));
        assert!(feed.take_unprocessed().into_iter().eq(0..holds));
    }
    let (_topology, feed, _) = pipe(usize::MAX);
    feed.send_all(0..1000).unwrap();
}

#[test]
fn a_send_that_races_a_stop_is_acked_refused_or_given_back() {
    for _ in 0..10 {
        let (topology, feed, output) = pipe(8);
        let running = topology.build().unwrap().start(Config::default().executors(1)).unwrap();
        let sender = feed.clone();
        let sending = thread::spawn(move || sender.send_all(0..));
        let mut accounted = Vec::from_iter((0..20).map(|_| output.recv().unwrap()));
        _ = running.stop(std::time::Duration::ZERO);
        let Err(FeedError::Closed(refused)) = sending.join().unwrap() else {
            panic!("it never ends")
        };
        // The output ends after the spout, which comes first on its executor, has given back its tuples.
        accounted.extend(output);
        accounted.extend(feed.take_unprocessed());
        accounted.sort_unstable();
        accounted.dedup();
        assert!(accounted.into_iter().eq(0..refused));
    }
}

#[test]
fn recv_many_takes_what_is_there_up_to_its_limit() {
    let (topology, feed, output) = pipe(8);
    feed.send_all(0..5).unwrap();
    feed.close();
    run_simulated(topology);
    let mut tuples = vec![9];
    assert_eq!([0, 3, 3, 3].map(|limit| output.recv_many(&mut tuples, limit)), [0, 3, 2, 0]);
    assert_eq!(tuples, [9, 0, 1, 2, 3, 4]);
}

#[test]
fn a_cancelled_future_loses_nothing_and_sends_nothing() {
    let (topology, feed, output) = pipe(1);
    assert_eq!(future::block_on(future::poll_once(output.recv_async())), None);
    feed.send(1).unwrap();
    assert_eq!(future::block_on(future::poll_once(feed.send_async(2))), None);
    feed.close();
    run_simulated(topology);
    assert!(output.eq([1]));
}

/// Holds every receipt until it is asked to flush.
struct Hoarder(Vec<(u64, DetachedReceipt)>, Log<u64>);

impl Component for Hoarder {
    type Output = ();

    fn flush(&mut self, _: &mut Emitter<()>) -> Result<(), Failure> {
        for (number, receipt) in self.0.drain(..) {
            self.1.push(number);
            receipt.ack();
        }
        Ok(())
    }
}

impl Bolt<u64> for Hoarder {
    fn execute(
        &mut self,
        n: Input<u64>,
        receipt: Receipt,
        _: &mut Emitter<()>,
    ) -> Result<(), Failure> {
        self.0.push((n.to_native(), receipt.detach()));
        Ok(())
    }
}

#[test]
fn a_flush_waits_for_the_acks_and_leaves_the_feed_open() {
    let (mut topology, settled) = (TopologyBuilder::new("test"), Log::default());
    let (feed, spout) = topology.feed::<u64>("feed", 16);
    let (fed, log) = (spout.output(), settled.clone());
    topology.bolt("hoarder", 2, move |_| Hoarder(Vec::new(), log.clone())).shuffle_grouping(&fed);
    feed.send(0).unwrap();
    assert_eq!(feed.flush(SECOND / 1000), Err(FlushError::TimedOut));

    let running = topology.build().unwrap().start(Config::default().message_timeout(None)).unwrap();
    for sent in (1..200).step_by(40) {
        feed.send_all(sent..sent + 40).unwrap();
        assert_eq!(feed.flush(PATIENCE), Ok(()));
        assert_eq!(feed.flush(PATIENCE), Ok(()));
        assert!((0..sent + 40).all(|number| settled.contains(&number)));
    }
    feed.close();
    running.wait().unwrap();
    assert_eq!(feed.flush(PATIENCE), Ok(()));
}

#[test]
fn a_flush_does_not_wait_for_what_is_sent_after_it() {
    let (topology, feed, output) = pipe(4);
    let running = topology.build().unwrap().start(Config::default().max_pending(8)).unwrap();
    let sender = feed.clone();
    thread::spawn(move || sender.send_all(0..));
    let receiver = thread::spawn(move || output.count());
    assert!((0..20).all(|_| feed.flush(PATIENCE).is_ok()));
    feed.close();
    assert_eq!(running.wait().unwrap().metrics.of("feed").acked, receiver.join().unwrap() as u64);
}

#[test]
fn a_feed_does_not_replay_a_failure_that_must_recur() {
    let mut topology = TopologyBuilder::new("test");
    let (feed, spout) = topology.feed::<u64>("feed", 1);
    let fed = spout.output();
    let swell = |_: Input<u64>, out: &mut Emitter<String>| Ok(out.emit("x".repeat(2000))?);
    let texts = topology.bolt_fn("swell", 1, swell).all_grouping(&fed).output();
    let _output = topology.output("output", &texts, 1);
    feed.send(1).unwrap();
    let error = simulate(topology, Config::default().max_tuple_bytes(1000)).finish().unwrap_err();
    assert!(error.to_string().contains("above the limit of 1000 bytes"), "{error}");
    assert_eq!(error.report().unwrap().metrics.of("swell").executed, 1);
    assert_eq!(feed.take_unprocessed(), [1]);
}

#[test]
fn a_feed_that_gives_up_names_a_timeout() {
    let (mut topology, mut kept) = (TopologyBuilder::new("test"), Vec::new());
    let (feed, spout) = topology.feed::<u64>("feed", 1);
    let fed = spout.output();
    let keep = move |_, receipt: Receipt, _: &mut Emitter<u64>| kept.push(receipt.detach());
    full_bolt(&mut topology, "keep", keep).all_grouping(&fed);
    feed.send(1).unwrap();
    let error = simulate(topology, Config::default()).finish().unwrap_err().to_string();
    assert!(
        error.contains("16 times: its tree was not complete within the message timeout"),
        "{error}"
    );
}
