//! iceoryx2, with a lossless service in each direction, payloads of a fixed type, and uninitialized loans.

use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;

use super::Duplex;
use crate::harness::insist;
use crate::partner::Seat;

/// As much may wait as in our default loan area.
const BUFFER_BYTES: usize = 8 << 20;

pub(super) struct Iceoryx<const BYTES: usize> {
    publisher: Publisher<ipc::Service, [u8; BYTES], ()>,
    subscriber: Subscriber<ipc::Service, [u8; BYTES], ()>,
    _node: Node<ipc::Service>,
}

impl<const BYTES: usize> Duplex for Iceoryx<BYTES> {
    fn open(seat: &Seat) -> Self {
        set_log_level(LogLevel::Error);
        let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled);
        let node = node.create::<ipc::Service>().unwrap();
        let services = [0, 1].map(|writer| {
            let name = format!("microburst-peers{}/{writer}", seat.folder.display());
            node.service_builder(&name.as_str().try_into().unwrap())
                .publish_subscribe::<[u8; BYTES]>()
                .payload_alignment(Alignment::new(64).unwrap())
                .enable_safe_overflow(false)
                .history_size(0)
                .max_publishers(1)
                .max_subscribers(1)
                .subscriber_max_buffer_size((BUFFER_BYTES / BYTES).min(1024))
                .open_or_create()
                .unwrap()
        });
        let (outgoing, incoming) = (&services[seat.process], &services[1 - seat.process]);
        let subscriber = incoming.subscriber_builder().create().unwrap();
        // What is published before its subscriber exists is lost.
        insist(|| outgoing.dynamic_config().number_of_subscribers() > 0);
        let lossless = BackpressureStrategy::RetryUntilDelivered;
        let publisher =
            outgoing.publisher_builder().backpressure_strategy(lossless).create().unwrap();
        Self { publisher, subscriber, _node: node }
    }

    #[inline]
    fn send(&mut self, write: impl FnOnce(&mut [u8])) {
        let loan = self.publisher.loan_uninit().unwrap();
        // SAFETY: shared memory starts as zeros, and any bytes are a payload.
        #[expect(unsafe_code)]
        let mut sample = unsafe { loan.assume_init() };
        write(sample.payload_mut());
        assert_eq!(sample.send(), Ok(1));
    }

    #[inline]
    fn receive(&mut self, mut read: impl FnMut(&[u8])) {
        if let Some(sample) = self.subscriber.receive().unwrap() {
            read(sample.payload());
        }
    }
}
