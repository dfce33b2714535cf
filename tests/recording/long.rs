//! Long recordings: seeking by the index, and rotation.

use std::fs;
use std::io::Cursor;
use std::ops::Range;
use std::time::Duration;

use microburst::recording::{Compression, Existing, Message, Reader, Rotation, Series};

use crate::files::{Owned, read, traffic, write};

/// The numbers of the messages that are read, when those in `wanted` are asked for.
fn narrowed(file: &[u8], wanted: Range<u64>) -> Vec<u64> {
    const FIRST_NS: u64 = 1_000_000;
    let (mut reader, mut found) = (Reader::new(Cursor::new(file)).unwrap(), Vec::new());
    reader.narrow(FIRST_NS + wanted.start..FIRST_NS + wanted.end).unwrap();
    while let Ok(Some(message)) = reader.next_message() {
        found.push(message.time_ns - FIRST_NS);
    }
    found
}

#[test]
fn only_the_chunks_of_a_range_are_read_if_there_is_an_index() {
    for compression in [Compression::None, Compression::Lz4] {
        // Eight messages to a chunk.
        let file = write(&traffic(100), compression);
        assert_eq!(narrowed(&file, 23..41), Vec::from_iter(16..48));
        assert_eq!(narrowed(&file, 99..500), Vec::from_iter(96..100));
        assert_eq!(narrowed(&file, 100..500), [0; 0]);
        assert_eq!(narrowed(&file[..file.len() - 1], 23..41), Vec::from_iter(0..100));
    }
}

#[test]
fn every_message_is_in_the_message_index() {
    let file = write(&traffic(100), Compression::None);
    let summary = mcap::Summary::read(&file).unwrap().unwrap();
    let indexes = summary.chunk_indexes.iter().map(|it| summary.read_message_indexes(&file, it));
    assert_eq!(indexes.flat_map(|it| it.unwrap().into_values()).flatten().count(), 100);
}

/// The messages and the dropped count of each file that is left.
fn rotate(messages: &[Owned], rotation: Rotation) -> Vec<(Vec<Owned>, u64)> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.b.mcap");
    let mut series = Series::create(&path, Compression::None, rotation, Existing::Refuse).unwrap();
    for (n, (time_ns, connection, task, payload)) in (1..).zip(messages) {
        series.write(&Message::new(*time_ns, connection, *task, payload)).unwrap();
        series.note_dropped(2 * n).unwrap();
    }
    series.finish().unwrap();
    assert!(Series::create(&path, Compression::None, rotation, Existing::Refuse).is_err());

    let files = Series::files(&path).unwrap();
    assert_eq!(files.len(), fs::read_dir(&folder).unwrap().count());
    let contents = |file| {
        let (mut reader, (found, end)) =
            (Reader::open(file).unwrap(), read(&fs::read(file).unwrap()));
        end.unwrap();
        // The count is there even if all the notes are skipped.
        reader.narrow(0..0).unwrap();
        (found, reader.dropped())
    };
    files.iter().map(contents).collect()
}

#[test]
fn each_file_of_a_rotation_is_whole_and_the_last_ones_are_kept() {
    let mut messages = traffic(25);
    messages.iter_mut().for_each(|message| message.3.resize(53, 0));
    let expected: Vec<_> =
        messages.chunks(10).map(|it| (it.to_vec(), 2 * it.len() as u64)).collect();
    assert_eq!(rotate(&messages, Rotation::default().after_bytes(1000)), expected);
    let by_time = Rotation::default().after(Duration::from_nanos(10));
    assert_eq!(rotate(&messages, by_time.keep(2)), expected[1..]);
    assert_eq!(rotate(&messages, Rotation::default().after_bytes(1)).len(), 25);
}
