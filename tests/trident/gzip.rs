//! Gzipped files, through both file spouts.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use microburst::FileSpout;
use microburst::prelude::*;
use microburst::testkit::Simulation;
use microburst::trident::{Count, MapState, MemoryMap, Opaque, Transactional, TridentBuilder};

use crate::logs::Logs;
use crate::support::{Dice, contents, run, tally, text};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn read_with_file_spout(logs: &Logs, name: &str) -> Result<Vec<String>, String> {
    let (mut topology, path) = (TopologyBuilder::new("gzip"), logs.path(name));
    let lines = topology.spout("lines", 1, move |_| FileSpout::open(&path)).output();
    let lines = topology.output("output", &lines, usize::MAX);
    let simulation = Simulation::new(topology.build().unwrap(), Config::default()).unwrap();
    simulation.finish().map_err(|error| error.to_string())?;
    Ok(lines.map(|line| format!("{} {}", line.number, line.text)).collect())
}

#[test]
fn all_members_are_read_and_a_file_that_is_cut_short_is_named() {
    let logs = Logs::new();
    let packed = [gzip("\u{feff}a\r\nb"), gzip("b\nc")].concat();
    logs.append("whole.gz", &packed);
    logs.append("cut.gz", &packed[..packed.len() - 5]);
    for read in [read_with_file_spout, |logs: &Logs, name: &str| logs.read(&[name])] {
        assert_eq!(read(&logs, "whole.gz").unwrap(), ["1 a", "2 bb", "3 c"]);
        assert!(read(&logs, "cut.gz").unwrap_err().contains("cut.gz: "));
    }
    assert!(logs.read(&["whole.gz"]).unwrap().is_empty());
}

#[test]
fn failed_batches_are_read_again_from_the_middle() {
    let (logs, text) = (Logs::new(), text(1, 8000));
    logs.append("text.gz", gzip(&text));
    let (topology, dice) = (TridentBuilder::new("gzip"), Dice::new(1, 4));
    let (files, counts) =
        (logs.files(&["text.gz"]).batch_lines(700), MapState::opaque(MemoryMap::new()));
    let lines = topology.stream("again", 1, Transactional(files.clone()));
    let lines = lines.merge(topology.stream("anew", 1, Opaque(files)));
    let lines = lines.group_by_ref(|line| line.text.as_str());
    let totals = lines.persistent_aggregate("counts", &counts, Count).new_values().aggregate(Count);
    totals.flat_map(move |_, _: &mut Emitter<()>| dice.trip());
    assert!(run(topology).unwrap().metrics.of("again-master").failed > 0);
    assert_eq!(contents(&counts), tally(text.repeat(2).lines().map(String::from)));
}

#[test]
fn a_log_that_its_rotation_has_gzipped_goes_on() {
    let logs = Logs::new();
    let compress = |name: &str| {
        logs.append(&format!("{name}.1.gz"), gzip("a\nb\nlast"));
        fs::remove_file(logs.path(name)).unwrap();
    };
    logs.append("app.log", "a\n");
    assert_eq!(logs.read(&["app.log"]).unwrap(), ["1 a"]);
    compress("app.log");
    assert_eq!(logs.read(&["app.log.1.gz"]).unwrap(), ["2 b", "3 last"]);

    logs.append("web.log", "a\n");
    let mut run = logs.start(Transactional(logs.files(&["web.log"]).follow()));
    assert_eq!(run.news(), ["1 a"]);
    compress("web.log");
    assert_eq!(run.news(), ["2 b", "3 last"]);
}
