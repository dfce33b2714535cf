//! Recordings of the stream `visits`, plain and compressed.

use microburst::prelude::*;
use microburst::recording::ReplaySpout;
use microburst::testkit::Simulation;

use crate::{Visit, golden, visits};

#[test]
fn a_recording_of_version_1_replays() {
    for name in ["plain.mcap", "lz4.mcap"] {
        let mut topology = TopologyBuilder::new("replay");
        let open =
            move |_: &TaskContext| ReplaySpout::<Visit>::open(golden(name), "visits", "default");
        let replayed = topology.spout("replay", 1, open).output();
        let output = topology.output("output", &replayed, 16);
        Simulation::new(topology.build().unwrap(), Config::default()).unwrap().finish().unwrap();
        assert_eq!(output.collect::<Vec<_>>(), visits(), "{name}");
    }
}
