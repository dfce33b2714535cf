//! The engine against timely dataflow and a bare channel. Each run includes starting its threads.

mod column;
mod costs;
mod numbers;
pub(crate) mod partner;
mod text;
mod timely_driver;
mod timely_words;
pub(crate) mod trident;
mod words;

use crate::harness::Case;
use partner::{Job, in_two_processes};
use timely_words::{columnar, packed, strings};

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
        peer: |size| timely_words::in_threads(size, columnar),
    },
    Case {
        name: "words-acked",
        peer_name: "timely String",
        unit: "M words/s",
        ours: |size| words::ours(size, THREADS, true),
        peer: |size| timely_words::in_threads(size, strings),
    },
    Case {
        name: "words-packed",
        peer_name: "timely packed",
        unit: "M words/s",
        ours: words::packed,
        peer: |size| timely_words::in_threads(size, packed),
    },
    Case {
        name: "words-net",
        peer_name: "timely columnar",
        unit: "M words/s",
        ours: |size| in_two_processes(size, Job::Ours),
        peer: |size| in_two_processes(size, Job::TimelyColumnar),
    },
    Case {
        name: "words-net-acked",
        peer_name: "timely String",
        unit: "M words/s",
        ours: |size| in_two_processes(size, Job::OursAcked),
        peer: |size| in_two_processes(size, Job::TimelyStrings),
    },
    Case {
        name: "many-tasks",
        peer_name: "words-acked",
        unit: "M words/s",
        ours: |size| words::ours(size, 128, true),
        peer: |size| words::ours(size, THREADS, true),
    },
    Case {
        name: "idle-cpu",
        peer_name: "the limit",
        unit: "% of core",
        ours: costs::idle_cpu,
        peer: |_| 1.0,
    },
    Case {
        name: "first-tuple",
        peer_name: "the limit",
        unit: "ms",
        ours: costs::first_tuple,
        peer: |_| 10.0,
    },
];
