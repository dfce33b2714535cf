//! Writing and reading back, with every kind of damage in between.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Write};
use std::sync::Arc;

use microburst::recording::{Compression, Connection, Error, Message, Reader, Writer};
use microburst::transport::{Handshake, Protocol};

pub(crate) type Owned = (u64, Arc<Connection>, u32, Vec<u8>);

/// A message record's bytes before its payload.
const HEADER_LEN: usize = 31;

pub(crate) fn traffic(count: u64) -> Vec<Owned> {
    let mut native = Connection::new(1, Protocol::Native);
    native.client = Some("[::1]:4000".parse().unwrap());
    native.handshake = Some(Handshake::new("t").with_property("schema", "Word { \"é\" }"));
    let connections = [Arc::new(native), Arc::new(Connection::new(2, Protocol::Storm))];
    let mut random = fastrand::Rng::with_seed(count);
    (0..count)
        .map(|n| {
            let mut payload = format!("<message {n}>").into_bytes();
            payload.extend((0..random.usize(..20)).map(|_| random.u8(..8)));
            (1_000_000 + n, connections[random.usize(..2)].clone(), random.u32(..2), payload)
        })
        .collect()
}

fn write_to<W: Write>(output: W, messages: &[Owned], compression: Compression) -> Result<W, Error> {
    let mut writer = Writer::new(output, compression)?;
    for chunk in messages.chunks(8) {
        for (time_ns, connection, task, payload) in chunk {
            writer.write(&Message::new(*time_ns, connection, *task, payload))?;
        }
        writer.flush()?;
    }
    writer.finish()
}

pub(crate) fn write(messages: &[Owned], compression: Compression) -> Vec<u8> {
    write_to(Vec::new(), messages, compression).unwrap()
}

pub(crate) fn read(file: &[u8]) -> (Vec<Owned>, Result<(), Error>) {
    let mut messages = Vec::new();
    let end = Reader::new(Cursor::new(file)).and_then(|mut reader| {
        while let Some(Message { time_ns, connection, task, payload, .. }) =
            reader.next_message()?
        {
            messages.push((time_ns, connection.clone(), task, payload.to_vec()));
        }
        Ok(())
    });
    (messages, end)
}

/// Where each message's record lies in an uncompressed file.
fn places(file: &[u8], messages: &[Owned]) -> Vec<std::ops::Range<usize>> {
    let place = |(.., payload): &Owned| {
        let at = file.windows(payload.len()).position(|window| window == payload).unwrap();
        at - HEADER_LEN..at + payload.len()
    };
    messages.iter().map(place).collect()
}

#[test]
fn messages_come_back_with_their_times_connections_and_handshakes() {
    let mut messages = traffic(500);
    messages[7].3.clear();
    messages[9].3 = vec![6; 1 << 20];
    messages[11].2 = u32::MAX;
    for compression in [Compression::None, Compression::Lz4] {
        let (found, end) = read(&write(&messages, compression));
        end.unwrap();
        assert!(found == messages);
    }
}

#[test]
fn another_mcap_reader_sees_exactly_the_payloads() {
    let messages = traffic(100);
    let file = write(&messages, Compression::Lz4);
    let found: Vec<_> = mcap::MessageStream::new(&file).unwrap().map(Result::unwrap).collect();
    assert_eq!(found.len(), messages.len());
    for (found, (time_ns, _, task, payload)) in found.iter().zip(&messages) {
        assert_eq!((found.log_time, &*found.data), (*time_ns, &payload[..]));
        assert_eq!(found.channel.topic, format!("task/{task}"));
    }
}

#[test]
fn a_file_that_another_program_rewrote_reads_the_same() {
    let messages = traffic(100);
    let file = write(&messages, Compression::None);
    for chunked in [true, false] {
        let options = mcap::WriteOptions::new().use_chunks(chunked).chunk_size(Some(500));
        let mut writer = options.create(Cursor::new(Vec::new())).unwrap();
        for message in mcap::MessageStream::new(&file).unwrap() {
            writer.write(&message.unwrap()).unwrap();
        }
        writer.finish().unwrap();
        let (found, end) = read(writer.into_inner().get_ref());
        end.unwrap();
        assert_eq!(found, messages);
    }
}

#[test]
fn a_cut_at_any_byte_keeps_every_whole_message() {
    let messages = traffic(30);
    let file = write(&messages, Compression::None);
    let places = places(&file, &messages);
    for len in 0..file.len() {
        let whole = places.iter().take_while(|place| place.end <= len).count();
        let (found, end) = read(&file[..len]);
        assert_eq!(found, messages[..whole], "cut at {len}");
        let intact = places[..whole].last().map_or(0, |place| place.end);
        let Err(Error::Truncated { offset, .. }) = end else { panic!("cut at {len}: {end:?}") };
        assert!((intact..=len).contains(&(offset as usize)), "cut at {len}, named {offset}");
    }
}

#[test]
fn a_compressed_file_cut_at_any_byte_keeps_a_growing_prefix() {
    let messages = traffic(30);
    let file = write(&messages, Compression::Lz4);
    let mut kept = 0;
    for len in 0..file.len() {
        let (found, end) = read(&file[..len]);
        assert!(matches!(end, Err(Error::Truncated { .. })), "cut at {len}: {end:?}");
        assert!(found.len() >= kept && messages.starts_with(&found), "cut at {len}");
        kept = found.len();
    }
    assert_eq!(kept, messages.len());
}

#[test]
fn a_wrong_byte_anywhere_is_reported_and_costs_only_its_own_message() {
    let messages = traffic(30);
    let file = write(&messages, Compression::None);
    let places = places(&file, &messages);
    let version = file.windows(12).position(|window| window == b"microburst/1").unwrap();
    // A wrong magic or version makes it another kind of file.
    for at in (8..file.len()).filter(|&at| at != version + 11 && at != version - 4) {
        for flip in [0x01, 0x03, 0x80] {
            let mut damaged = file.clone();
            damaged[at] ^= flip;
            let (found, end) = read(&damaged);
            let untouched = messages.iter().zip(&places).filter(|(_, place)| !place.contains(&at));
            assert!(found.iter().eq(untouched.map(|(message, _)| message)), "byte {at} ^ {flip}");
            let Err(Error::Damaged { offset, .. } | Error::Truncated { offset, .. }) = end else {
                panic!("byte {at} ^ {flip}: {end:?}");
            };
            if let Some(place) = places.iter().find(|place| place.contains(&at)) {
                assert_eq!(offset as usize, place.start, "byte {at} ^ {flip}");
            }
        }
    }
}

#[test]
fn a_wrong_byte_in_a_compressed_file_costs_at_most_its_chunk() {
    let messages = traffic(30);
    let file = write(&messages, Compression::Lz4);
    for at in 40..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 0x10;
        let (found, end) = read(&damaged);
        assert!(end.is_err(), "byte {at}");
        assert!(found.len() >= messages.len() - 8, "byte {at}");
        assert!(found.iter().all(|message| messages.contains(message)), "byte {at}");
    }
}

#[test]
fn a_zeroed_stretch_across_chunks_costs_only_what_it_covers() {
    let messages = traffic(200);
    let mut file = write(&messages, Compression::None);
    let places = places(&file, &messages);
    file[places[50].start + 3..places[90].start + 3].fill(0);
    let (found, end) = read(&file);
    assert_eq!(found, [&messages[..50], &messages[91..]].concat());
    let offset = places[50].start;
    assert_eq!(
        end.unwrap_err().to_string(),
        format!("the recording is damaged at offset {offset}")
    );
}

struct Disk<'a> {
    bytes: &'a mut Vec<u8>,
    capacity: usize,
}

impl Write for Disk<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.capacity - self.bytes.len() {
            0 => Err(io::ErrorKind::StorageFull.into()),
            room => self.bytes.write(&bytes[..room.min(bytes.len())]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_is_an_error_and_leaves_a_prefix_of_the_file() {
    let messages = traffic(30);
    let file = write(&messages, Compression::None);
    for capacity in (0..file.len()).step_by(13) {
        let mut bytes = Vec::new();
        let end = write_to(Disk { bytes: &mut bytes, capacity }, &messages, Compression::None);
        assert!(matches!(end, Err(Error::Io(error)) if error.kind() == io::ErrorKind::StorageFull));
        assert_eq!(bytes, file[..capacity]);
    }
}

#[test]
fn other_files_are_refused_by_name() {
    let mcap_file = |profile: &str| {
        let options = mcap::WriteOptions::new().profile(profile);
        let mut writer = options.create(Cursor::new(Vec::new())).unwrap();
        let channel_id = writer.add_channel(0, "/camera", "cdr", &BTreeMap::new()).unwrap();
        let header =
            mcap::records::MessageHeader { channel_id, sequence: 0, log_time: 1, publish_time: 2 };
        writer.write_to_known_channel(&header, b"pixels").unwrap();
        writer.finish().unwrap();
        writer.into_inner().into_inner()
    };
    assert!(matches!(read(b"plain text").1, Err(Error::NotMcap)));
    assert!(matches!(read(&mcap_file("ros2")).1, Err(Error::ForeignTopic(t)) if t == "/camera"));
    assert!(matches!(read(&mcap_file("microburst/2")).1, Err(Error::Version(_))));
}

#[test]
fn the_count_of_dropped_messages_is_kept() {
    let mut writer = Writer::new(Vec::new(), Compression::None).unwrap();
    writer.note_dropped(12).unwrap();
    let mut reader = Reader::new(Cursor::new(writer.finish().unwrap())).unwrap();
    assert_eq!(reader.next_message().unwrap(), None);
    assert_eq!(reader.dropped(), 12);
}
