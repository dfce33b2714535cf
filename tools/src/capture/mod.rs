//! Packet captures: the messages that clients sent to one server port.

mod file;
mod flow;
mod reassembly;
mod resync;
mod segment;
mod survey;

use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddr;

use anyhow::Result;

use file::CaptureFile;
use flow::Flow;
use segment::Segment;
pub(crate) use survey::find_server_port;

use crate::console::Problems;
use crate::message::Visit;

/// Data that waits behind holes, over all connections. Past this, holes are taken for gaps.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Past this many, the connections that have ended are forgotten.
const FLOWS_KEPT: usize = 4096;

pub(crate) fn read(
    source: impl Read,
    port: u16,
    problems: &mut Problems,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut flows = Flows { by_ends: HashMap::new(), opened: 0, held_bytes: 0, problems, visit };
    let faults = each_segment(source, |segment| {
        if segment.to.port() == port {
            flows.take_from_client(segment)?;
        }
        if segment.from.port() == port {
            flows.take_from_server(segment);
        }
        Ok(())
    })?;
    flows.finish_where(|_| true)?;
    if flows.opened == 0 {
        problems.report(format_args!("no TCP connection to port {port}"));
    }
    faults.iter().for_each(|fault| problems.report(fault));
    Ok(())
}

/// Returns what was wrong with the file. Only `take` makes it fail.
fn each_segment(
    source: impl Read,
    mut take: impl FnMut(&Segment<'_>) -> Result<()>,
) -> Result<Vec<anyhow::Error>> {
    let (mut file, mut faults, mut unsupported) =
        (CaptureFile::new(source), Vec::new(), Vec::new());
    while file.advance().map_err(|fault| faults.push(fault)) == Ok(true) {
        let Ok(packet) = file.packet().map_err(|fault| faults.push(fault)) else {
            break;
        };
        match packet.as_ref().map_or(Ok(None), Segment::of) {
            Ok(Some(segment)) => take(&segment)?,
            Err(link) if !unsupported.contains(&link.0) => {
                unsupported.push(link.0);
                faults.push(link.into());
            }
            Ok(None) | Err(_) => {}
        }
    }
    Ok(faults)
}

struct Flows<'a, 'v> {
    /// By client and server.
    by_ends: HashMap<(SocketAddr, SocketAddr), Flow>,
    opened: u64,
    held_bytes: usize,
    problems: &'a mut Problems,
    visit: &'a mut Visit<'v>,
}

impl Flows<'_, '_> {
    fn take_from_client(&mut self, segment: &Segment<'_>) -> Result<()> {
        let ends = (segment.from, segment.to);
        let first_seq = segment.seq.wrapping_add(segment.syn.into());
        let opens = match self.by_ends.get(&ends) {
            // A new connection may use the ports of an old one.
            Some(flow) => segment.syn && flow.reassembly.first_seq() != first_seq,
            None => segment.syn || !segment.data.is_empty(),
        };
        if opens {
            self.open(ends, first_seq, segment.syn)?;
        }
        let Some(flow) = self.by_ends.get_mut(&ends) else {
            return Ok(());
        };
        self.held_bytes -= flow.held_bytes();
        flow.insert(segment);
        let crowded = self.held_bytes + flow.held_bytes() > MAX_HELD_BYTES;
        flow.advance(Some(segment.time_ns), self.problems, self.visit)?;
        self.held_bytes += flow.held_bytes();
        if crowded
            && let Some(fullest) = self.by_ends.values_mut().max_by_key(|flow| flow.held_bytes())
        {
            self.held_bytes -= fullest.held_bytes();
            fullest.advance(None, self.problems, self.visit)?;
        }
        Ok(())
    }

    fn take_from_server(&mut self, segment: &Segment<'_>) {
        let (ends, Some(ack)) = ((segment.to, segment.from), segment.ack) else {
            return;
        };
        match self.by_ends.get_mut(&ends) {
            Some(flow) if !segment.syn && !segment.reset => flow.reassembly.acknowledge(ack),
            None if segment.syn => {
                self.opened += 1;
                self.by_ends.insert(ends, Flow::new(self.opened, ends.0, ack, true));
            }
            _ => {}
        }
    }

    fn open(&mut self, ends: (SocketAddr, SocketAddr), first_seq: u32, syn: bool) -> Result<()> {
        self.opened += 1;
        if self.opened.is_multiple_of(FLOWS_KEPT as u64) {
            let recent = self.opened - FLOWS_KEPT as u64 / 2;
            self.finish_where(|flow| flow.id < recent && flow.reassembly.is_complete())?;
        }
        match self.by_ends.insert(ends, Flow::new(self.opened, ends.0, first_seq, syn)) {
            Some(old) => self.finish(old),
            None => Ok(()),
        }
    }

    fn finish_where(&mut self, is_due: impl Fn(&Flow) -> bool) -> Result<()> {
        let due = self.by_ends.extract_if(|_, flow| is_due(flow));
        let mut flows: Vec<_> = due.map(|(_, flow)| flow).collect();
        flows.sort_by_key(|flow| flow.id);
        flows.into_iter().try_for_each(|flow| self.finish(flow))
    }

    fn finish(&mut self, flow: Flow) -> Result<()> {
        self.held_bytes -= flow.held_bytes();
        flow.finish(self.problems, self.visit)
    }
}
