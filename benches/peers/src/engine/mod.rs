//! The engine against timely dataflow and a bare channel. Each run includes starting its threads.

mod column;
mod numbers;
mod text;
mod timely_driver;
pub(crate) mod trident;
mod words;

use crate::harness::Case;

/// The threads on each side.
const THREADS: usize = 2;

pub(crate) const CASES: &[Case] = &[
    Case {
        name: "exchange",
        peer_name: "timely",
        unit: "M/s",
        ours: numbers::exchange,
        peer: numbers::timely_exchange,
    },
    Case {
        name: "pipe-acked",
        peer_name: "crossbeam-channel",
        unit: "M/s",
        ours: numbers::pipe_acked,
        peer: numbers::channel_hop,
    },
    Case {
        name: "words",
        peer_name: "timely columnar",
        unit: "M words/s",
        ours: |size| words::ours(size, THREADS, false),
        peer: words::timely_columnar,
    },
    Case {
        name: "words-acked",
        peer_name: "timely String",
        unit: "M words/s",
        ours: |size| words::ours(size, THREADS, true),
        peer: words::timely_strings,
    },
    Case {
        name: "many-tasks",
        peer_name: "words-acked",
        unit: "M words/s",
        ours: |size| words::ours(size, 128, true),
        peer: |size| words::ours(size, THREADS, true),
    },
];
