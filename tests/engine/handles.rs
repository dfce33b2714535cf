//! Feeds and outputs.

use std::thread;

use futures_lite::future;
use microburst::prelude::*;
use microburst::{Feed, FeedError, Output, OutputError};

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
    assert_eq!(error.to_string(), "task 1 of `feed`: a tuple has failed 16 times");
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
