//! Every connection of a local network, and the delivery of their messages.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;

use crate::inbox::{Inbox, Reading, footprint};
use crate::journal::Journal;
use crate::loan::{Loan, Memory};
use crate::medium::Medium;
use crate::slab::{Pool, Slab};
use crate::{Config, Error, Handshake, Message, PeerId, PeerStats, Reason, Stats};

/// Names a context, a client or a server. A connection's entry lives as long as its handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u64);

/// What a server sees as the address of a client.
const CLIENT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const FIRST_FREE_PORT: u16 = 49152;

/// The state of a whole network, behind its one lock.
///
/// Nothing happens between calls: each call that could let a client connect or a message move makes that
/// happen before it returns. So a connected client has messages queued only while its server's inbox is full,
/// or its server has paused reading it.
#[derive(Default)]
pub(super) struct Registry {
    last_id: Id,
    pub(super) clients: BTreeMap<Id, Client>,
    pub(super) servers: BTreeMap<Id, Server>,
    /// A thread has gone to sleep on this registry since the last wake-up, which is a system call.
    pub(super) has_sleepers: bool,
}

/// What clients and servers have alike.
pub(super) struct End {
    context: Id,
    config: Arc<Config>,
    handshake: Handshake,
    /// The server's.
    pub(super) address: SocketAddr,
    pub(super) journal: Journal,
    pub(super) is_open: bool,
}

pub(super) struct Client {
    pub(super) end: End,
    pairing: Option<Pairing>,
    pub(super) queue: VecDeque<(u32, Bytes)>,
    pub(super) queued_bytes: usize,
    slab: Slab,
    pool: Pool,
}

/// A client's connection to a server.
struct Pairing {
    server: Id,
    /// The connection's id at the client, and at the server.
    peers: (PeerId, PeerId),
    messages: u64,
    reading: Reading,
}

pub(super) struct Server {
    pub(super) end: End,
    pub(super) inbox: Inbox,
    /// The connected clients, in the order of their next turns.
    clients: VecDeque<Id>,
}

impl End {
    fn new(context: Id, config: Arc<Config>, handshake: Handshake, port: u16) -> Self {
        let address = SocketAddr::new(config.interface, port);
        Self { context, config, handshake, address, journal: Journal::default(), is_open: true }
    }
}

impl Pairing {
    fn stats(&self, peer: PeerId, address: SocketAddr) -> PeerStats {
        PeerStats { peer, address, messages: self.messages, medium: Medium::InProcess }
    }
}

impl Client {
    pub(super) fn lend(&mut self, len: usize) -> Loan {
        Loan(Memory::Heap(self.slab.lend(len, &mut self.pool)))
    }

    pub(super) fn has_room(&self, len: usize) -> bool {
        self.queue.is_empty()
            || self.queued_bytes + footprint(len) <= self.end.config.send_buffer_bytes
    }

    pub(super) fn stats(&self) -> Stats {
        let peer = |pairing: &Pairing| pairing.stats(pairing.peers.0, self.end.address);
        Stats {
            queued: self.queue.len() as u64,
            buffered_bytes: self.queued_bytes,
            peers: self.pairing.iter().map(peer).collect(),
            ..self.end.journal.stats.clone()
        }
    }

    /// Moves the oldest message to `server`. `None` if there is no message, or no connection that is read.
    fn deliver_oldest(&mut self, server: &mut Server) -> Option<()> {
        let pairing = self.pairing.as_mut().filter(|it| it.reading == Reading::Allowed)?;
        let (task, payload) = self.queue.pop_front()?;
        self.queued_bytes -= footprint(payload.len());
        pairing.messages += 1;
        let (ours, theirs) = (&mut self.end.journal, &mut server.end.journal);
        ours.stats.written += 1;
        ours.stats.confirmed += 1;
        theirs.stats.received += 1;
        theirs.stats.received_bytes += payload.len() as u64;
        theirs.news = true;
        server.inbox.push(Message::new(task, pairing.peers.1, payload));
        Some(())
    }
}

/// The entry of a connection whose handle is alive.
pub(super) fn entry<T>(entries: &mut BTreeMap<Id, T>, id: Id) -> &mut T {
    entries.get_mut(&id).expect("an entry is removed only with its handle")
}

impl Registry {
    pub(super) fn next_id(&mut self) -> Id {
        self.last_id.0 += 1;
        self.last_id
    }

    pub(super) fn bind(
        &mut self,
        context: Id,
        config: Arc<Config>,
        handshake: Handshake,
        port: u16,
    ) -> Result<Id, Error> {
        let mut candidates = if port == 0 { FIRST_FREE_PORT..=u16::MAX } else { port..=port };
        let Some(port) = candidates.find(|&port| self.listener(port).is_none()) else {
            let address = SocketAddr::new(config.interface, port);
            return Err(Error::Bind { address, cause: ErrorKind::AddrInUse.into() });
        };
        let (id, inbox) = (self.next_id(), Inbox::new(config.recv_buffer_bytes));
        let end = End::new(context, config, handshake, port);
        self.servers.insert(id, Server { end, inbox, clients: VecDeque::new() });
        self.retry_waiting(port);
        Ok(id)
    }

    pub(super) fn connect(
        &mut self,
        context: Id,
        config: Arc<Config>,
        handshake: Handshake,
        port: u16,
    ) -> Id {
        let client = Client {
            pairing: None,
            queue: VecDeque::new(),
            queued_bytes: 0,
            slab: Slab::default(),
            pool: Pool::new(config.send_buffer_bytes.saturating_add(config.recv_buffer_bytes)),
            end: End::new(context, config, handshake, port),
        };
        let id = self.next_id();
        self.clients.insert(id, client);
        self.try_connect(id, port);
        id
    }

    /// Sends a message for which the client has room.
    pub(super) fn send(
        &mut self,
        id: Id,
        task: u32,
        max_len: usize,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) {
        let client = entry(&mut self.clients, id);
        let payload = client.slab.payload(max_len, &mut client.pool, fill);
        self.enqueue(id, task, payload);
    }

    /// Queues an aligned payload, and passes it on if it can.
    pub(super) fn enqueue(&mut self, id: Id, task: u32, payload: Bytes) {
        let client = entry(&mut self.clients, id);
        client.end.journal.stats.accepted += 1;
        client.queued_bytes += footprint(payload.len());
        client.queue.push_back((task, payload));
        let server =
            client.pairing.as_ref().map(|pairing| entry(&mut self.servers, pairing.server));
        if let Some(server) = server.filter(|server| !server.inbox.is_full()) {
            client.deliver_oldest(server);
        }
    }

    /// Fills a server's inbox from its clients' queues, a message from each in turn.
    pub(super) fn refill(&mut self, id: Id) {
        let server = entry(&mut self.servers, id);
        let mut idle_turns = 0;
        while idle_turns < server.clients.len() && !server.inbox.is_full() {
            let client = entry(&mut self.clients, server.clients[0]);
            server.clients.rotate_left(1);
            let passed = client.deliver_oldest(server).is_some();
            client.end.journal.news |= passed;
            idle_turns = if passed { 0 } else { idle_turns + 1 };
        }
    }

    pub(super) fn set_reading(&mut self, server: Id, peer: PeerId, reading: Reading) {
        let mut pairings = self.clients.values_mut().filter_map(|client| client.pairing.as_mut());
        if let Some(pairing) = pairings.find(|it| it.server == server && it.peers.1 == peer) {
            pairing.reading = reading;
            self.refill(server);
        }
    }

    pub(super) fn server_stats(&self, id: Id) -> Stats {
        let server = &self.servers[&id];
        let pairings =
            server.clients.iter().filter_map(|client| self.clients[client].pairing.as_ref());
        Stats {
            buffered_bytes: server.inbox.bytes,
            peers: pairings.map(|pairing| pairing.stats(pairing.peers.1, CLIENT_ADDRESS)).collect(),
            ..server.end.journal.stats.clone()
        }
    }

    pub(super) fn take_news(&mut self, context: Id) -> bool {
        let clients = self.clients.values_mut().map(|client| &mut client.end);
        let ends = clients.chain(self.servers.values_mut().map(|server| &mut server.end));
        let ours = ends.filter(|end| end.context == context);
        ours.fold(false, |news, end| news | std::mem::take(&mut end.journal.news))
    }

    pub(super) fn is_drained(&self, context: Id) -> bool {
        let mut ours = self.clients.values().filter(|client| client.end.context == context);
        ours.all(|client| client.queue.is_empty())
    }

    pub(super) fn close_all(&mut self, context: Id) {
        let clients = self.clients.iter().filter(|(_, client)| client.end.context == context);
        Vec::from_iter(clients.map(|(&id, _)| id)).into_iter().for_each(|id| self.close_client(id));
        let servers = self.servers.iter().filter(|(_, server)| server.end.context == context);
        Vec::from_iter(servers.map(|(&id, _)| id)).into_iter().for_each(|id| self.close_server(id));
    }

    pub(super) fn close_client(&mut self, id: Id) {
        let client = entry(&mut self.clients, id);
        client.end.is_open = false;
        let port = client.end.address.port();
        if client.pairing.is_some() {
            self.disconnect(id);
            // The server may have refused another client for having too many.
            self.retry_waiting(port);
        }
    }

    pub(super) fn close_server(&mut self, id: Id) {
        let server = entry(&mut self.servers, id);
        server.end.is_open = false;
        for client in server.clients.clone() {
            self.disconnect(client);
        }
    }

    fn listener(&self, port: u16) -> Option<Id> {
        let mut open = self.servers.iter().filter(|(_, server)| server.end.is_open);
        open.find(|(_, server)| server.end.address.port() == port).map(|(&id, _)| id)
    }

    fn retry_waiting(&mut self, port: u16) {
        let waiting = self.clients.iter().filter(|(_, Client { end, pairing, .. })| {
            end.is_open && pairing.is_none() && end.address.port() == port
        });
        Vec::from_iter(waiting.map(|(&id, _)| id))
            .into_iter()
            .for_each(|id| self.try_connect(id, port));
    }

    fn try_connect(&mut self, client_id: Id, port: u16) {
        let listener = self.listener(port);
        let Client { end: client, pairing, .. } = entry(&mut self.clients, client_id);
        let Some(server_id) = listener else {
            return client.journal.unreachable(Reason::Io(ErrorKind::ConnectionRefused));
        };
        let Server { end: server, clients, .. } = entry(&mut self.servers, server_id);
        let verdict = if clients.len() < server.config.max_peers {
            server.handshake.admit(&client.handshake, &server.config).map_err(Reason::from)
        } else {
            Err(Reason::TooManyPeers)
        };
        if let Err(reason) = verdict {
            server.journal.refused(CLIENT_ADDRESS, reason.clone());
            return client.journal.refused(client.address, reason);
        }
        let peers = (
            client.journal.up(client.address, None, Medium::InProcess),
            server.journal.up(CLIENT_ADDRESS, Some(client.handshake.clone()), Medium::InProcess),
        );
        *pairing =
            Some(Pairing { server: server_id, peers, messages: 0, reading: Reading::Allowed });
        clients.push_back(client_id);
        self.refill(server_id);
    }

    fn disconnect(&mut self, id: Id) {
        let client = entry(&mut self.clients, id);
        let Some(pairing) = client.pairing.take() else { return };
        let server = entry(&mut self.servers, pairing.server);
        server.clients.retain(|&other| other != id);
        client.end.journal.down(pairing.peers.0, Reason::Closed);
        server.end.journal.down(pairing.peers.1, Reason::Closed);
    }
}
