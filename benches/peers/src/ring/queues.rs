//! The three rings, each in its fastest documented use.

use disruptor::{BusySpin, EventPoller, Producer as _};
use disruptor::{SingleConsumerBarrier, SingleProducer, SingleProducerBarrier};
use microburst_transport::ring;

use super::{BATCH, Message, number_of};

const SLOTS: usize = 4096;

/// No call waits: a send says whether there was room, and a receive may find nothing.
pub(crate) trait Queue {
    type Sender: Send;
    type Receiver: Send;

    /// Whether `receive_all` itself waits a moment after it has found only a few messages.
    const WAITS_FOR_A_BATCH: bool = false;

    fn ends() -> (Self::Sender, Self::Receiver);

    /// The receiver can see the message as soon as this returns.
    fn send(sender: &mut Self::Sender, number: u64) -> bool;

    /// The quickest way to a lone message.
    fn receive(receiver: &mut Self::Receiver, each: impl FnMut(u64));

    /// Takes all that has been published, and frees its room in one step.
    fn receive_all(receiver: &mut Self::Receiver, each: impl FnMut(u64)) {
        Self::receive(receiver, each);
    }

    /// Sends [`BATCH`] messages, numbered from `first`.
    fn send_batch(sender: &mut Self::Sender, first: u64) -> bool;

    fn receive_batch(receiver: &mut Self::Receiver, each: impl FnMut(u64)) {
        Self::receive(receiver, each);
    }
}

/// A batch is one record, as in the engine.
pub(crate) struct Ours;

impl Queue for Ours {
    type Sender = ring::Producer;
    type Receiver = ring::Consumer;

    const WAITS_FOR_A_BATCH: bool = true;

    fn ends() -> (Self::Sender, Self::Receiver) {
        ring::new(SLOTS * size_of::<Message>())
    }

    #[inline]
    fn send(sender: &mut Self::Sender, number: u64) -> bool {
        sender.push(&Message::new(number).0).map(|()| sender.publish()).is_ok()
    }

    #[inline]
    fn receive(receiver: &mut Self::Receiver, mut each: impl FnMut(u64)) {
        receiver.drain(|record| record.as_chunks().0.iter().map(number_of).for_each(&mut each));
    }

    #[inline]
    fn send_batch(sender: &mut Self::Sender, first: u64) -> bool {
        let len = BATCH * size_of::<Message>();
        let Ok(room) = sender.reserve(len) else { return false };
        for (slot, number) in room[..len].as_chunks_mut().0.iter_mut().zip(first..) {
            *slot = Message::new(number).0;
        }
        sender.commit(len);
        sender.publish();
        true
    }
}

pub(crate) struct Rtrb;

impl Queue for Rtrb {
    type Sender = rtrb::Producer<Message>;
    type Receiver = rtrb::Consumer<Message>;

    fn ends() -> (Self::Sender, Self::Receiver) {
        rtrb::RingBuffer::new(SLOTS)
    }

    #[inline]
    fn send(sender: &mut Self::Sender, number: u64) -> bool {
        sender.push(Message::new(number)).is_ok()
    }

    #[inline]
    fn receive(receiver: &mut Self::Receiver, mut each: impl FnMut(u64)) {
        receiver.pop().iter().for_each(|message| each(number_of(&message.0)));
    }

    #[inline]
    fn receive_all(receiver: &mut Self::Receiver, each: impl FnMut(u64)) {
        if let len @ 1.. = receiver.slots() {
            Self::read_chunk(receiver, len, each);
        }
    }

    #[inline]
    fn send_batch(sender: &mut Self::Sender, first: u64) -> bool {
        let chunk = sender.write_chunk_uninit(BATCH);
        chunk.map(|chunk| chunk.fill_from_iter((first..).map(Message::new))).is_ok()
    }

    #[inline]
    fn receive_batch(receiver: &mut Self::Receiver, each: impl FnMut(u64)) {
        Self::read_chunk(receiver, BATCH, each);
    }
}

impl Rtrb {
    #[inline]
    fn read_chunk(receiver: &mut rtrb::Consumer<Message>, len: usize, each: impl FnMut(u64)) {
        if let Ok(chunk) = receiver.read_chunk(len) {
            let (first, second) = chunk.as_slices();
            first.iter().chain(second).map(|message| number_of(&message.0)).for_each(each);
            chunk.commit_all();
        }
    }
}

pub(crate) struct Disruptor;

impl Queue for Disruptor {
    type Sender = SingleProducer<Message, SingleConsumerBarrier>;
    type Receiver = EventPoller<Message, SingleProducerBarrier>;

    fn ends() -> (Self::Sender, Self::Receiver) {
        let builder = disruptor::build_single_producer(SLOTS, || Message::new(0), BusySpin);
        let (poller, builder) = builder.new_event_poller();
        (builder.build(), poller)
    }

    #[inline]
    fn send(sender: &mut Self::Sender, number: u64) -> bool {
        sender.try_publish(|slot| *slot = Message::new(number)).is_ok()
    }

    /// It takes all that has been published.
    #[inline]
    fn receive(receiver: &mut Self::Receiver, each: impl FnMut(u64)) {
        if let Ok(mut events) = receiver.poll() {
            (&mut events).map(|message| number_of(&message.0)).for_each(each);
        }
    }

    #[inline]
    fn send_batch(sender: &mut Self::Sender, first: u64) -> bool {
        let published = sender.try_batch_publish(BATCH, |slots| {
            slots.zip(first..).for_each(|(slot, number)| *slot = Message::new(number));
        });
        published.is_ok()
    }
}
