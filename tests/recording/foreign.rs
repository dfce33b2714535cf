//! Files that the MCAP specification allows, although our own writer would not make them.

use std::io::Cursor;

use mcap::records::op;
use microburst::recording::{Compression, Error, Reader};

use crate::files::{Owned, read, traffic, write};

/// A copy of a recording by the `mcap` crate, without sequence numbers, and with `attached` before
/// every tenth message.
fn copy(messages: &[Owned], options: mcap::WriteOptions, attached: Option<&[u8]>) -> Vec<u8> {
    let mut writer = options.compression(None).create(Cursor::new(Vec::new())).unwrap();
    let original = write(messages, Compression::None);
    for (n, message) in mcap::MessageStream::new(&original).unwrap().enumerate() {
        if let Some(data) = attached.filter(|_| n % 10 == 0) {
            let (name, media_type) = ("baseline.mcap".into(), "application/octet-stream".into());
            let attachment = mcap::Attachment {
                log_time: 0,
                create_time: 0,
                name,
                media_type,
                data: data.into(),
            };
            writer.attach(&attachment).unwrap();
        }
        writer.write(&mcap::Message { sequence: 0, publish_time: 5, ..message.unwrap() }).unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner().into_inner()
}

fn unchunked() -> mcap::WriteOptions {
    mcap::WriteOptions::new().use_chunks(false)
}

fn assert_reads_as(file: &[u8], messages: &[Owned]) {
    let (found, end) = read(file);
    end.unwrap();
    assert_eq!(found, messages);
}

#[test]
fn messages_need_neither_chunks_nor_checksums_and_may_hold_a_recording() {
    let mut messages = traffic(40);
    messages[3].3 = write(&traffic(20), Compression::None);
    for has_crc in [true, false] {
        assert_reads_as(
            &copy(&messages, unchunked().calculate_data_section_crc(has_crc), None),
            &messages,
        );
    }
}

#[test]
fn a_file_without_chunks_is_read_up_to_a_cut_and_never_gives_wrong_bytes() {
    let messages = traffic(40);
    let mut file = copy(&messages, unchunked(), None);
    let at = file.windows(12).position(|window| window == b"<message 25>").unwrap();
    let (found, end) = read(&file[..at]);
    assert!(found == messages[..25] && matches!(end, Err(Error::Truncated { .. })), "{end:?}");

    file[at] ^= 1;
    let (found, end) = read(&file);
    assert!(found.iter().all(|message| messages.contains(message)));
    assert!(matches!(end, Err(Error::Damaged { .. })), "{end:?}");
}

/// Appends three bytes to each record that may be extended, and drops the indexes and checksums.
fn extend(mut records: &[u8]) -> Vec<u8> {
    let mut extended = Vec::new();
    while let [opcode, rest @ ..] = records {
        let len = u64::from_le_bytes(*rest.first_chunk().unwrap()) as usize;
        let mut body = rest[8..8 + len].to_vec();
        records = &rest[8 + len..];
        match *opcode {
            op::DATA_END => break,
            op::CHUNK => {
                let inner = extend(&body[40..]);
                let len = (inner.len() as u64).to_le_bytes();
                body = [&body[..16], &len, &[0; 8], &len, &inner].concat();
            }
            _ => {}
        }
        body.extend(if *opcode == op::MESSAGE { &b""[..] } else { b"new" });
        extended.extend(record(*opcode, &body));
    }
    extended
}

fn record(opcode: u8, body: &[u8]) -> Vec<u8> {
    [&[opcode][..], &(body.len() as u64).to_le_bytes(), body].concat()
}

#[test]
fn fields_and_records_that_a_later_mcap_adds_are_passed_over() {
    let messages = traffic(40);
    for options in [unchunked(), mcap::WriteOptions::new().chunk_size(Some(500))] {
        let records = extend(&copy(&messages, options, None)[mcap::MAGIC.len()..]);
        let (private, data_end) = (record(0x80, b"private"), record(op::DATA_END, &[0; 4]));
        let footer = record(op::FOOTER, &[0; 20]);
        let file = [mcap::MAGIC, &records, &private, &data_end, &footer, mcap::MAGIC].concat();
        assert_reads_as(&file, &messages);
    }
}

#[test]
fn an_attached_recording_is_counted_and_never_read_however_the_file_is_cut() {
    let (messages, attached) = (traffic(20), write(&traffic(9), Compression::None));
    let file = copy(&messages, mcap::WriteOptions::new(), Some(&attached));
    assert_reads_as(&file, &messages);
    let mut reader = Reader::new(Cursor::new(&file)).unwrap();
    while reader.next_message().unwrap().is_some() {}
    assert_eq!(reader.attachments(), 2);

    for len in (0..file.len()).step_by(7) {
        let (found, end) = read(&file[..len]);
        assert!(messages.starts_with(&found) && end.is_err(), "cut at {len}");
    }
    let mut damaged = file.clone();
    damaged[file.windows(11).rposition(|window| window == b"<message 9>").unwrap()] ^= 1;
    assert_eq!(read(&damaged).0, messages[10..]);
}
