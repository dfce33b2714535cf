//! What arrives at this worker's server, from peers and from guests.

use std::time::Duration;

use microburst_transport::{Event, MessageRef, Reason, Role};

use super::Network;
use crate::engine::base::TaskId;
use crate::engine::flow::Kind;
use crate::engine::net::ConnectionId;
use crate::engine::net::contact::Freshness;
use crate::engine::net::message::{Message, Sender, Unusable};
use crate::engine::net::recovery::ContactEpoch;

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
                let earlier = self.discarded.map_or(0, |(count, _)| count);
                self.discarded = Some((earlier + 1, cause));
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
            Event::Up { peer, .. } => _ = self.worker_connections.insert(peer),
            Event::Down { peer: connection, .. } if self.worker_connections.remove(&connection) => {
                self.peers.values_mut().for_each(|peer| peer.contact.on_inbound_down(connection));
                self.is_review_due = true;
            }
            Event::Down { peer, .. } => self.guests.departed.push(peer),
            Event::Refused { address, reason } => {
                tracing::warn!(%address, %reason, "refused a connection");
                // We cannot tell who it was, so this ends nothing. It may explain a peer's absence later.
                if matches!(reason, Reason::Mismatch(_)) {
                    self.peers
                        .values_mut()
                        .for_each(|peer| peer.mismatch = Some(reason.to_string()));
                }
            }
            _ => {}
        }
    }

    fn deliver(&mut self, received: MessageRef) -> Result<(), Unusable> {
        let (sender, message) =
            Message::parse(received.payload).ok_or(Unusable("was malformed"))?;
        let task = TaskId(
            received.task.try_into().map_err(|_| Unusable("was for a task that cannot exist"))?,
        );
        if !self.guests.connected.contains(&received.peer) {
            return self.deliver_from_worker((received.peer, sender), task, message);
        }
        let frame = match message {
            Message::Data { frame, .. } if frame.header.kind() == Some(Kind::Tuples) => frame,
            _ => return Ok(()),
        };
        let link = *self
            .guests
            .links
            .get(&task)
            .ok_or(Unusable("was a guest's, for a bolt that is not running here"))?;
        if !self.peers.is_empty() && self.outbox.spilled(link) as u64 > self.this.window {
            return Err(Unusable("was a guest's, for a bolt that could not keep up"));
        }
        self.outbox.push_frame(link, frame.header.of_guest(), frame);
        Ok(())
    }

    fn deliver_from_worker(
        &mut self,
        (connection, Sender { worker, incarnation }): (ConnectionId, Sender),
        task: TaskId,
        message: Message,
    ) -> Result<(), Unusable> {
        let (this, run) = (&self.this, &self.run);
        let Some(peer) = self.peers.get_mut(&worker.into()) else {
            // A worker that was told of more workers than we were. It gets no response, so it sends no frame.
            match message {
                Message::Challenge { settings, .. } => {
                    let difference = this.settings.difference(settings);
                    tracing::warn!(worker, difference, "refused a worker with no place here");
                }
                Message::Status { .. } => {}
                _ => return Err(Unusable("came from an unknown worker")),
            }
            return Ok(());
        };
        if peer.contact.on_message(connection, incarnation) == Freshness::Stale {
            return Ok(());
        }
        match message {
            // A challenge from a connection that has already ended must not count as being connected.
            Message::Challenge { number, settings }
                if self.worker_connections.contains(&connection) =>
            {
                peer.on_challenge((connection, incarnation), (number, settings), this, run);
            }
            Message::Response { challenge, to } if to == this.sender.incarnation => {
                peer.on_response(incarnation, challenge, this, run);
            }
            Message::View(view) if peer.contact.verified() == Some(incarnation) => {
                let view = view.iter().map(|&it| ContactEpoch(u32::from_le_bytes(it))).collect();
                let mark = |link, kind| self.outbox.push_marker(link, kind);
                self.recovery.update(worker.into(), view, mark);
            }
            _ => return peer.receive((incarnation, task, message), this, &mut self.outbox, run),
        }
        self.is_review_due = true;
        Ok(())
    }
}
