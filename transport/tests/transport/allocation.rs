//! What the transport allocates, counted on the thread that drives it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use microburst_transport::{Batch, Config, Driver, IContext, LocalNetwork, Protocol};

use crate::support::*;

thread_local! {
    static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        // SAFETY: our caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: our caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub(crate) fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED_BYTES.get();
    work();
    ALLOCATED_BYTES.get() - before
}

fn caller_driven(protocol: Protocol) -> Host {
    Host::with(|config| (config.driver, config.protocol) = (Driver::Caller, protocol))
}

#[test]
fn a_steady_stream_allocates_nothing() {
    let contexts: [Box<dyn IContext>; 3] = [
        Box::new(caller_driven(Protocol::Native).0),
        Box::new(caller_driven(Protocol::Storm).0),
        Box::new(LocalNetwork::new().context(Config::default()).unwrap()),
    ];
    for mut context in contexts {
        let mut server = context.bind(&handshake(), 0).unwrap();
        let port = server.local_addr().unwrap().port();
        let mut client = context.connect(&handshake(), "127.0.0.1", port).unwrap();
        let mut batch = Batch::new();
        let mut rounds = |count| {
            for round in 0..count {
                let (mut due, len) = [(1, 16), (100, 64), (3, 65_536), (40, 999)][round % 4];
                (0..due).for_each(|_| client.try_send(1, &[0; 65_536][..len]).unwrap());
                while due > 0 {
                    due -= server.recv_batch(&mut batch, PATIENCE).unwrap();
                    batch.iter().for_each(|message| drop(message.to_message()));
                }
            }
        };
        rounds(400);
        // A pool may still gain a block when a read falls in a new place. Each of these runs
        // moves 24 MB, in 14,400 messages.
        let quietest = (0..4).map(|_| allocated_by(|| rounds(400))).min();
        assert_eq!(quietest, Some(0));
    }
}

#[test]
fn a_claimed_length_is_not_believed_before_its_bytes_come() {
    let (mut host, port) = (caller_driven(Protocol::Storm), Port::new());
    let mut server = host.bind(&port);
    let allocated = allocated_by(|| {
        for claim in [100_000_000_u32, 2_000_000_000] {
            port.write(&[&[0, 1][..], &claim.to_be_bytes(), &[0; 5000]].concat());
            host.ending(&mut server);
        }
        assert_eq!(server.recv_timeout(Duration::ZERO), Ok(None));
    });
    assert!(allocated < 8 << 20, "{allocated} bytes");
}
