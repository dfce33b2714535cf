//! What arrives at this worker's server, from peers and from guests.

use std::time::Duration;

use microburst_transport::{Event, MessageRef, PeerId, Reason, Role};

use super::Network;
use crate::engine::base::TaskId;
use crate::engine::flow::Kind;
use crate::engine::net::message::{Message, Sender};
use crate::engine::net::recovery::Generation;

impl Network {
    /// Handles one batch and returns its size, or `None` while guests are being held back.
    pub(super) fn receive(&mut self) -> Option<usize> {
        // Guests take no credits, so not reading is the only way to slow them. Peers share the socket
        // and must be heard, so with peers a guest's excess is discarded instead.
        if self.peers.is_empty() && !self.outbox.is_drained() {
            return None;
        }
        let mut batch = std::mem::take(&mut self.batch);
        let messages = self.server.recv_batch(&mut batch, Duration::ZERO).unwrap_or(0);
        if messages == 0 {
            self.guests
                .departed
                .drain(..)
                .for_each(|guest| _ = self.guests.connected.remove(&guest));
        }
        while let Some(event) = self.server.next_event() {
            self.on_server_event(event);
        }
        for message in batch.iter() {
            if let Err(cause) = self.deliver(message) {
                self.discarded = (self.discarded.0 + 1, cause);
            }
        }
        batch.clear();
        self.batch = batch;
        Some(messages)
    }

    fn on_server_event(&mut self, event: Event) {
        match event {
            Event::Up { peer, handshake: Some(handshake), .. } if handshake.role == Role::Guest => {
                self.guests.connected.insert(peer);
            }
            Event::Up { peer, .. } => _ = self.members.insert(peer),
            Event::Down { peer: connection, .. } if self.members.remove(&connection) => {
                self.peers.values_mut().for_each(|peer| peer.contact.on_hangup(connection));
                self.review_due = true;
            }
            Event::Down { peer, .. } => self.guests.departed.push(peer),
            Event::Refused { address, reason } => {
                tracing::warn!(%address, %reason, "refused a connection");
                // It may be a stranger, so it only serves to explain a peer that never comes up.
                if matches!(reason, Reason::Mismatch(_)) {
                    self.peers
                        .values_mut()
                        .for_each(|peer| peer.difference = Some(reason.to_string()));
                }
            }
            _ => {}
        }
    }

    fn deliver(&mut self, received: MessageRef) -> Result<(), &'static str> {
        let (sender, message) = Message::parse(received.payload).ok_or("was malformed")?;
        let task =
            TaskId(received.task.try_into().map_err(|_| "was for a task that cannot exist")?);
        if !self.guests.connected.contains(&received.peer) {
            return self.deliver_from_member((received.peer, sender), task, message);
        }
        let frame = match message {
            Message::Data { frame, .. } if frame.header.kind() == Some(Kind::Tuples) => frame,
            _ => return Ok(()),
        };
        let link = *self
            .guests
            .links
            .get(&task)
            .ok_or("was a guest's, for a bolt that is not running here")?;
        if !self.peers.is_empty() && self.outbox.spilled(link) as u64 > self.local.window {
            return Err("was a guest's, for a bolt that could not keep up");
        }
        self.outbox.push_frame(link, frame.header.of_guest(), frame);
        Ok(())
    }

    fn deliver_from_member(
        &mut self,
        (connection, Sender { worker, incarnation }): (PeerId, Sender),
        task: TaskId,
        message: Message,
    ) -> Result<(), &'static str> {
        let (local, run) = (&self.local, &self.run);
        let Some(peer) = self.peers.get_mut(&worker.into()) else {
            // A worker of a larger cluster. It is never answered, so it has nothing to lose here.
            match message {
                Message::Call { terms, .. } => {
                    let difference = local.terms.difference(terms);
                    tracing::warn!(worker, difference, "refused a worker with no place here");
                }
                Message::Status { .. } => {}
                _ => return Err("came from an unknown worker"),
            }
            return Ok(());
        };
        if !peer.contact.on_message(connection, incarnation) {
            return Ok(());
        }
        match message {
            Message::Call { call, terms } if self.members.contains(&connection) => {
                peer.on_call((connection, incarnation), (call, terms), local, run);
            }
            Message::Answer { call, incarnation: ours } if ours == local.sender.incarnation => {
                peer.on_answer(incarnation, call, local, run);
            }
            Message::View(view) if peer.contact.life() == Some(incarnation) => {
                let view = view.iter().map(|&it| Generation(u32::from_le_bytes(it))).collect();
                let mark = |link, kind| self.outbox.push_marker(link, kind);
                self.recovery.update(worker.into(), view, mark);
            }
            _ => return peer.receive((incarnation, task, message), local, &mut self.outbox, run),
        }
        self.review_due = true;
        Ok(())
    }
}
