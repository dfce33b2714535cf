//! Picks the server of a capture, as far as the user has not named it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use microburst::transport::wire::{Frame, native, storm};

use super::copies::Copies;
use super::packets::each_segment;
use super::segment::Segment;
use crate::stream;

/// What the user has said of the server.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Choice {
    /// The server's port in a packet capture [default: the only one that it holds]
    #[arg(long, value_name = "N")]
    pub(crate) port: Option<u16>,
    /// The server's address in a packet capture (repeat it, or list several with commas)
    #[arg(long = "host", value_name = "IP", value_delimiter = ',')]
    pub(crate) hosts: Vec<IpAddr>,
}

/// The server whose clients are read.
pub(crate) struct Server {
    pub(crate) port: u16,
    /// None stands for any.
    pub(crate) hosts: Vec<IpAddr>,
}

impl Server {
    pub(super) fn is_at(&self, address: SocketAddr) -> bool {
        address.port() == self.port && (self.hosts.is_empty() || self.hosts.contains(&address.ip()))
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(IpAddr::to_string).collect();
        let of = if hosts.is_empty() { "" } else { " of " };
        write!(f, "port {}{of}{}", self.port, hosts.join(" and "))
    }
}

/// What a capture shows of one address.
#[derive(Default)]
struct Endpoint {
    bytes_received: usize,
    was_dialled: bool,
    has_dialled: bool,
    /// It was sent what a worker's client sends.
    is_worker: bool,
    /// What was sent to it was seen again on the way to another address.
    is_translated: bool,
}

/// Fails unless one server is evidently a worker, or is the only one that was dialled.
pub(crate) fn find_server(source: impl Read, choice: &Choice) -> Result<Server> {
    let hosts = choice.hosts.clone();
    if let (Some(port), [_, ..]) = (choice.port, &hosts[..]) {
        return Ok(Server { port, hosts });
    }
    let (mut endpoints, mut copies) = (BTreeMap::new(), Copies::default());
    let leftovers = each_segment(source, |segment| {
        observe(segment, &mut endpoints, &mut copies);
        Ok(())
    })?;
    endpoints.retain(|address, endpoint| {
        (endpoint.bytes_received > 0 && (endpoint.was_dialled || !endpoint.has_dialled))
            && choice.port.is_none_or(|port| port == address.port())
            && (hosts.is_empty() || hosts.contains(&address.ip()))
    });
    prefer(&mut endpoints, |endpoint| !endpoint.is_translated);
    if choice.port.is_none() {
        let workers = endpoints.iter().filter(|(_, endpoint)| endpoint.is_worker);
        let ports: BTreeSet<_> = workers.map(|(address, _)| address.port()).collect();
        endpoints.retain(|address, _| ports.is_empty() || ports.contains(&address.port()));
    }

    let ports = busiest_first(&endpoints, SocketAddr::port);
    let port = match (&ports[..], choice.port) {
        ([(port, _)], _) => *port,
        ([], Some(port)) => port,
        ([], None) => {
            let remark = leftovers.describe(&[]).map(|it| format!("; {it}")).unwrap_or_default();
            let whose = if hosts.is_empty() { "" } else { " for that --host" };
            match leftovers.faults.into_iter().next() {
                Some(fault) => return Err(fault),
                None => bail!("the capture holds no TCP data{whose}{remark}"),
            }
        }
        _ => bail!("pick the server with --port: data goes to {}", list(&ports)),
    };
    let found = busiest_first(&endpoints, SocketAddr::ip);
    match found[..] {
        [] | [_] => {}
        // One server on both stacks.
        [(first, _), (second, _)] if first.is_ipv4() != second.is_ipv4() => {}
        _ if !hosts.is_empty() => {}
        _ => bail!("pick the server with --host: data goes to port {port} of {}", list(&found)),
    }
    Ok(Server { port, hosts: found.into_iter().map(|(host, _)| host).collect() })
}

fn observe(
    segment: &Segment<'_>,
    endpoints: &mut BTreeMap<SocketAddr, Endpoint>,
    copies: &mut Copies,
) {
    let Segment { from, to, data, .. } = *segment;
    if segment.syn {
        let (client, server) = if segment.ack.is_some() { (to, from) } else { (from, to) };
        endpoints.entry(server).or_default().was_dialled = true;
        endpoints.entry(client).or_default().has_dialled = true;
    }
    if let Some(earlier) = copies.observe(segment).filter(|earlier| earlier.latest.1 != to) {
        endpoints.entry(earlier.latest.1).or_default().is_translated = true;
    }
    if !data.is_empty() {
        let receiver = endpoints.entry(to).or_default();
        receiver.bytes_received += data.len();
        receiver.is_worker = receiver.is_worker || is_from_a_client(data);
    }
}

/// Keeps the endpoints that pass `test`, unless none does.
fn prefer(endpoints: &mut BTreeMap<SocketAddr, Endpoint>, test: impl Fn(&Endpoint) -> bool) {
    if endpoints.values().any(&test) {
        endpoints.retain(|_, endpoint| test(endpoint));
    }
}

/// The bytes that went to each port, or to each host.
fn busiest_first<K: Ord>(
    endpoints: &BTreeMap<SocketAddr, Endpoint>,
    key: impl Fn(&SocketAddr) -> K,
) -> Vec<(K, usize)> {
    let mut totals = BTreeMap::<K, usize>::new();
    for (address, endpoint) in endpoints {
        *totals.entry(key(address)).or_default() += endpoint.bytes_received;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    totals
}

fn list(totals: &[(impl Display, usize)]) -> String {
    const SHOWN: usize = 8;
    let shown = totals.iter().take(SHOWN).map(|(key, bytes)| format!("{key} ({bytes} bytes)"));
    let rest = (totals.len() > SHOWN).then(|| format!("and {} more", totals.len() - SHOWN));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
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
