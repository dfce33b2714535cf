//! Picks the server port of a capture, when the user has named none.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Result, bail};
use microburst::transport::wire::{Frame, native, storm};

use super::each_segment;
use crate::stream;

/// Fails unless exactly one port is evidently a worker's, or is the only one that was dialled.
pub(crate) fn find_server_port(source: impl Read) -> Result<u16> {
    let mut bytes_to = BTreeMap::<u16, usize>::new();
    let (mut dialled, mut dialling, mut workers) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let faults = each_segment(source, |segment| {
        let (from, to) = (segment.from.port(), segment.to.port());
        if segment.syn {
            let (client, server) = if segment.ack.is_some() { (to, from) } else { (from, to) };
            dialled.insert(server);
            dialling.insert(client);
        }
        if !segment.data.is_empty() {
            *bytes_to.entry(to).or_default() += segment.data.len();
            if !workers.contains(&to) && is_from_a_client(segment.data) {
                workers.insert(to);
            }
        }
        Ok(())
    })?;
    bytes_to.retain(|port, _| dialled.contains(port) || !dialling.contains(port));
    workers.retain(|port| bytes_to.contains_key(port));
    if !workers.is_empty() {
        bytes_to.retain(|port, _| workers.contains(port));
    }
    let mut ports: Vec<_> = bytes_to.into_iter().collect();
    ports.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    match (&ports[..], faults.into_iter().next()) {
        ([(port, _)], _) => Ok(*port),
        ([], Some(fault)) => Err(fault),
        ([], None) => bail!("the capture holds no TCP data"),
        _ => {
            let busiest =
                ports.iter().take(8).map(|(port, bytes)| format!("{port} ({bytes} bytes)"));
            bail!(
                "pick the server with --port: data goes to {}",
                busiest.collect::<Vec<_>>().join(", ")
            )
        }
    }
}

/// Whether `data` is a native client's greeting, or starts with a whole batch of a Storm client.
fn is_from_a_client(data: &[u8]) -> bool {
    let mut decoder = stream::decoder(stream::protocol_of(data[0]));
    decoder.feed(data);
    let mut has_message = false;
    while let Ok(Some(frame)) = decoder.next_frame() {
        match frame {
            Frame::Native(native::Control::Hello(_)) => return true,
            Frame::Storm(storm::Control::EndOfBatch) => return has_message,
            frame => has_message |= matches!(frame, Frame::Message { .. }),
        }
    }
    false
}
