//! Packet captures: the messages that clients sent to one server.

mod copies;
mod file;
mod flow;
mod layers;
mod packets;
mod reassembly;
mod resync;
mod segment;
mod survey;

use std::collections::HashMap;
use std::io::Read;

use anyhow::Result;

use copies::Copies;
use flow::Flow;
use packets::each_segment;
use reassembly::Novelty;
use segment::{Ends, Segment};
pub(crate) use survey::{Choice, Server, find_server};

use crate::console::Problems;
use crate::message::Visit;

/// Data that waits behind holes, over all connections. Past this, holes are taken for gaps.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Past this many, the connections that have ended are forgotten.
const FLOWS_KEPT: usize = 4096;

pub(crate) fn read(
    source: impl Read,
    server: &Server,
    problems: &mut Problems,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let (by_ends, copies) = (HashMap::new(), Copies::default());
    let mut flows =
        Flows { by_ends, copies, opened: 0, repeated: 0, held_bytes: 0, problems, visit };
    let (mut other_hosts, mut other_ports) = (0, 0);
    let leftovers = each_segment(source, |segment| {
        let Segment { from, to, .. } = *segment;
        if server.is_at(to) {
            flows.take_from_client(segment)?;
        }
        if server.is_at(from) {
            flows.take_from_server(segment);
        } else if !server.is_at(to) {
            let shares_port = [from.port(), to.port()].contains(&server.port);
            *(if shares_port { &mut other_hosts } else { &mut other_ports }) += 1;
        }
        Ok(())
    })?;
    flows.finish_where(|_| true)?;
    let Flows { opened, repeated, .. } = flows;
    if opened == 0 {
        problems.report(format_args!("no TCP connection to {server}"));
    }
    leftovers.faults.iter().for_each(|fault| problems.report(fault));
    let unused = [
        ("seen before (retransmitted, or on another interface)", repeated),
        (
            &format!("of port {} at other addresses (another server, or before NAT)", server.port),
            other_hosts,
        ),
        ("of other TCP ports", other_ports),
    ];
    if let Some(account) = leftovers.describe(&unused) {
        problems.note(format_args!("read what was sent to {server}, and {account}"));
    }
    Ok(())
}

struct Flows<'a, 'v> {
    /// By client and server.
    by_ends: HashMap<Ends, Flow>,
    copies: Copies,
    /// The segments whose data had been seen already.
    repeated: u64,
    opened: u64,
    held_bytes: usize,
    problems: &'a mut Problems,
    visit: &'a mut Visit<'v>,
}

impl Flows<'_, '_> {
    fn take_from_client(&mut self, segment: &Segment<'_>) -> Result<()> {
        let mut ends = segment.ends();
        if let Some(earlier) = self.copies.observe(segment) {
            self.held_bytes -= self.by_ends.remove(&ends).map_or(0, |copy| copy.held_bytes());
            ends = earlier.first;
        }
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
        self.repeated += u64::from(flow.insert(segment) == Novelty::Repeated);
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

    fn open(&mut self, ends: Ends, first_seq: u32, syn: bool) -> Result<()> {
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
