//! Recordings: any bytes behind the magic, and a recording of ours with a script of damage.

#![no_main]

use std::io::Cursor;
use std::sync::Arc;

use microburst::recording::{Compression, Connection, MAGIC, Message, Reader, Writer};
use microburst::transport::{Handshake, Protocol};

const MESSAGES: u64 = 12;

fn payload(number: u64) -> Vec<u8> {
    format!("<message {number}>").repeat(1 + number as usize % 3).into()
}

fn recording(compression: Compression) -> Vec<u8> {
    let mut connection = Connection::new(1, Protocol::Native);
    connection.handshake = Some(Handshake::new("t"));
    let (connection, mut writer) =
        (Arc::new(connection), Writer::new(Vec::new(), compression).unwrap());
    for n in 0..MESSAGES {
        writer.write(&Message::new(n, &connection, n as u32 % 2, &payload(n))).unwrap();
        if n % 4 == 3 {
            writer.note_dropped(n).unwrap();
        }
    }
    writer.finish().unwrap()
}

/// Each step is an action, a place in two bytes, and a value.
fn damage(file: &mut Vec<u8>, script: &[u8]) {
    for &[action, low, high, value] in script.as_chunks().0.iter().take(16) {
        let at = usize::from(u16::from_le_bytes([low, high])) % (file.len() + 1);
        let stretch = at..file.len().min(at + usize::from(value));
        match action % 5 {
            0 => file[at..].iter_mut().take(1).for_each(|byte| *byte = value),
            1 => file[stretch].fill(0),
            2 => drop(file.drain(stretch)),
            3 => file.extend_from_within(stretch),
            _ => file.truncate(at),
        }
    }
}

/// The times of the messages, and whether the file was found whole.
fn read(file: &[u8], from_ns: Option<u64>) -> (Vec<u64>, bool) {
    let mut times = Vec::new();
    let end = Reader::new(Cursor::new(file)).and_then(|mut reader| {
        from_ns.map_or(Ok(()), |from_ns| reader.narrow(from_ns..u64::MAX))?;
        while let Some(message) = reader.next_message()? {
            times.push(message.time_ns);
        }
        Ok(())
    });
    (times, end.is_ok())
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (choice, bytes) = input;
    let file = match choice % 3 {
        0 => [MAGIC, bytes].concat(),
        kind => {
            let mut file = recording([Compression::None, Compression::Lz4][usize::from(kind) - 1]);
            damage(&mut file, bytes);
            file
        }
    };
    read(&file, Some(u64::from(choice >> 4)));
    let (times, is_whole) = read(&file, None);
    // Several steps could rebuild a valid file, but one cannot get past the checksums.
    if choice % 3 != 0 && bytes.len() < 8 && is_whole {
        assert!(times.into_iter().eq(0..MESSAGES), "damage went unreported");
    }
});
