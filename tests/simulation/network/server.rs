//! The receiving end of a worker's connections.

use std::collections::VecDeque;
use std::net::SocketAddr;

use microburst::rkyv::util::AlignedVec;
use microburst::transport::wire::Frame;
use microburst::transport::wire::native::Control;
use microburst::transport::{Bytes, Config, Event, Handshake, Message, Reason};

use super::Conditions;
use super::stream::{End, Stream};

pub(super) struct Server {
    handshake: Handshake,
    config: Config,
    inbox: VecDeque<Message>,
    inbox_bytes: usize,
    pub(super) events: VecDeque<Event>,
}

impl Server {
    pub(super) fn new(handshake: Handshake, config: Config) -> Self {
        Self { handshake, config, inbox: VecDeque::new(), inbox_bytes: 0, events: VecDeque::new() }
    }

    pub(super) fn accept(&mut self, stream: &mut Stream, greeting: &[u8], address: SocketAddr) {
        stream.decoder.feed(greeting);
        while let Some(frame) = stream.decoder.next_frame().expect("a greeting decodes") {
            if let Frame::Native(Control::Hello(hello)) = frame {
                self.handshake.admit(&hello.handshake, &self.config).expect("the workers agree");
                let (peer, handshake) = (stream.peer, Some(hello.handshake));
                self.events.push_back(Event::up(peer, address, handshake));
            }
        }
    }

    /// Takes in what has arrived while there is room, and says whether there is a new event.
    pub(super) fn read(&mut self, stream: &mut Stream, conditions: &mut Conditions) -> bool {
        if stream.server_end == End::Gone {
            return false;
        }
        while let Some(arrival) = stream.next_arrival() {
            if self.inbox_bytes >= conditions.settings.buffer_bytes || !conditions.is_due(arrival) {
                return false;
            }
            stream.feed_decoder();
            while let Some(frame) = stream.decoder.next_frame().expect("a stream decodes") {
                let Frame::Message { task, payload } = frame else { panic!("{frame:?}") };
                let mut aligned = AlignedVec::<16>::new();
                aligned.extend_from_slice(payload);
                self.inbox_bytes += payload.len();
                self.inbox.push_back(Message::new(task, stream.peer, Bytes::from_owner(aligned)));
            }
        }
        let has_failed = matches!(stream.server_end, End::FailsAt(at) if conditions.is_due(at));
        if has_failed {
            self.let_go(stream, Reason::Disconnected);
        }
        has_failed
    }

    pub(super) fn let_go(&mut self, stream: &mut Stream, reason: Reason) {
        if std::mem::replace(&mut stream.server_end, End::Gone) != End::Gone {
            self.events.push_back(Event::Down { peer: stream.peer, reason });
        }
    }

    pub(super) fn has_messages(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub(super) fn take(&mut self, limit: usize) -> impl Iterator<Item = Message> {
        let taken = self.inbox.drain(..limit.min(self.inbox.len()));
        taken.inspect(|message| self.inbox_bytes -= message.payload.len())
    }
}
