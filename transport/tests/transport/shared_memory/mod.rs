//! What shared memory adds to the contract, which `conformance` checks over it too.

mod faults;
mod kills;
mod loans;
mod negotiation;

use std::time::Duration;

use microburst_transport::{Config, Driver, IContext, Medium, SharedMemory};

use crate::support::*;

const RING_BYTES: usize = 4096;
const LOAN_BYTES: usize = 256 << 10;
const SEGMENT_BYTES: usize = 4096 + RING_BYTES + LOAN_BYTES;

/// A context with small segments.
fn host_with(adjust: impl FnOnce(&mut Config)) -> Host {
    Host::with(|config| {
        config.shared_memory = SharedMemory::WhenPossible;
        (config.send_buffer_bytes, config.loan_bytes) = (RING_BYTES, LOAN_BYTES);
        adjust(config);
    })
}

fn host() -> Host {
    host_with(|_| ())
}

/// Nothing happens in such a context between the test's calls, as if its process were frozen.
fn caller_driven() -> Host {
    host_with(|config| (config.driver, config.spin) = (Driver::Caller, Duration::ZERO))
}

/// What carries the newest connection, once there is one.
fn medium(host: &mut Host, end: &Connection) -> Medium {
    host.until(|| end.stats().peers.iter().max_by_key(|peer| peer.peer).map(|peer| peer.medium))
}

/// A server and a client that are connected through shared memory.
fn connect(near: &mut Host, far: &mut Host, port: &Port) -> (Connection, Connection) {
    let (server, client) = (far.bind(port), near.connect(port));
    let peer = near.until(|| {
        far.0.drive(Duration::ZERO).unwrap();
        client.stats().peers.pop()
    });
    assert_eq!(peer.medium, Medium::SharedMemory);
    (server, client)
}
