//! Our transport, with a connection in each direction. Large messages are loans.

use std::time::Duration;

use microburst_transport::{
    Batch, Config, Handshake, IConnection, IContext, SharedMemory, TcpContext,
};

use super::{Duplex, SMALL};
use crate::partner::Seat;

pub(super) struct Ours<const BYTES: usize> {
    batch: Batch,
    incoming: Box<dyn IConnection>,
    outgoing: Box<dyn IConnection>,
    _context: TcpContext,
}

impl<const BYTES: usize> Duplex for Ours<BYTES> {
    fn open(seat: &Seat) -> Self {
        let port = |process: usize| {
            seat.addresses[process].parse::<std::net::SocketAddr>().unwrap().port()
        };
        let (handshake, mut config) = (Handshake::new("peers"), Config::default());
        config.shared_memory = SharedMemory::Required;
        // The peers never sleep either.
        config.spin = Duration::from_secs(1);
        let mut context = TcpContext::new(config).unwrap();
        let incoming = context.bind(&handshake, port(seat.process)).unwrap();
        let outgoing = context.connect(&handshake, "127.0.0.1", port(1 - seat.process)).unwrap();
        Self { batch: Batch::new(), incoming, outgoing, _context: context }
    }

    #[inline]
    fn send(&mut self, write: impl FnOnce(&mut [u8])) {
        if BYTES == SMALL {
            let mut message = [0; SMALL];
            write(&mut message);
            self.outgoing.send(1, &message).unwrap();
        } else {
            let mut loan = self.outgoing.loan(BYTES, Duration::MAX).unwrap();
            write(&mut loan);
            self.outgoing.send_loan(1, loan).unwrap();
        }
    }

    #[inline]
    fn receive(&mut self, mut read: impl FnMut(&[u8])) {
        if self.incoming.recv_batch(&mut self.batch, Duration::ZERO).unwrap() > 0 {
            self.batch.iter().for_each(|message| read(message.payload));
            self.batch.clear();
        }
    }
}
