//! Every connection of a local network, and the moves between them.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;

use crate::inbox::{Inbox, footprint};
use crate::journal::Journal;
use crate::slab::{Pool, Slab};
use crate::{Config, Error, Handshake, Message, PeerId, PeerStats, Reason, Stats};

/// Names a context, a client or a server. A connection's entry lives as long as its handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u64);

/// What a server sees as the address of a client.
const CLIENT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const FIRST_FREE_PORT: u16 = 49152;

#[derive(Default)]
pub(super) struct Switchboard {
    last_id: Id,
    pub(super) clients: BTreeMap<Id, Client>,
    pub(super) servers: BTreeMap<Id, Server>,
    /// A thread has gone to sleep on this board since the last wake-up, which is a system call.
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
    link: Option<Link>,
    pub(super) queue: VecDeque<(u32, Bytes)>,
    pub(super) queued_bytes: usize,
    slab: Slab,
    pool: Pool,
}

struct Link {
    server: Id,
    /// The connection's id at the client, and at the server.
    peers: (PeerId, PeerId),
    messages: u64,
}

pub(super) struct Server {
    pub(super) end: End,
    pub(super) inbox: Inbox,
    /// The linked clients, in the order of their next turns.
    clients: VecDeque<Id>,
}

impl End {
    fn new(context: Id, config: Arc<Config>, handshake: Handshake, port: u16) -> Self {
        let address = SocketAddr::new(config.interface, port);
        Self { context, config, handshake, address, journal: Journal::default(), is_open: true }
    }
}

impl Client {
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.queue.is_empty()
            || self.queued_bytes + footprint(len) <= self.end.config.send_buffer_bytes
    }

    pub(super) fn stats(&self) -> Stats {
        let peer = |link: &Link| PeerStats::new(link.peers.0, self.end.address, link.messages);
        Stats {
            queued: self.queue.len() as u64,
            buffered_bytes: self.queued_bytes,
            peers: self.link.iter().map(peer).collect(),
            ..self.end.journal.stats.clone()
        }
    }

    /// Moves the oldest message to `server`, and says whether there was one.
    fn pass_one(&mut self, server: &mut Server) -> bool {
        let Some(link) = &mut self.link else { return false };
        let Some((task, payload)) = self.queue.pop_front() else { return false };
        self.queued_bytes -= footprint(payload.len());
        link.messages += 1;
        let (ours, theirs) = (&mut self.end.journal, &mut server.end.journal);
        ours.stats.written += 1;
        ours.stats.confirmed += 1;
        theirs.stats.received += 1;
        theirs.stats.received_bytes += payload.len() as u64;
        theirs.news = true;
        server.inbox.push(Message::new(task, link.peers.1, payload));
        true
    }
}

/// The entry of a connection whose handle is alive.
pub(super) fn entry<T>(entries: &mut BTreeMap<Id, T>, id: Id) -> &mut T {
    entries.get_mut(&id).expect("an entry is removed only with its handle")
}

impl Switchboard {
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
        self.introduce_all(port);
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
            link: None,
            queue: VecDeque::new(),
            queued_bytes: 0,
            slab: Slab::default(),
            pool: Pool::new(config.send_buffer_bytes.saturating_add(config.recv_buffer_bytes)),
            end: End::new(context, config, handshake, port),
        };
        let id = self.next_id();
        self.clients.insert(id, client);
        self.introduce(id, port);
        id
    }

    /// Queues a message for which the client has room, and passes it on if it can.
    pub(super) fn send(
        &mut self,
        id: Id,
        task: u32,
        max_len: usize,
        fill: &mut dyn FnMut(&mut [u8]) -> usize,
    ) {
        let client = entry(&mut self.clients, id);
        let payload = client.slab.payload(max_len, &mut client.pool, fill);
        client.end.journal.stats.accepted += 1;
        client.queued_bytes += footprint(payload.len());
        client.queue.push_back((task, payload));
        let server = client.link.as_ref().map(|link| entry(&mut self.servers, link.server));
        if let Some(server) = server.filter(|server| !server.inbox.is_full()) {
            client.pass_one(server);
        }
    }

    /// Fills a server's inbox from its clients' queues, a message from each in turn.
    pub(super) fn refill(&mut self, id: Id) {
        let server = entry(&mut self.servers, id);
        let mut idle_turns = 0;
        while idle_turns < server.clients.len() && !server.inbox.is_full() {
            let client = entry(&mut self.clients, server.clients[0]);
            server.clients.rotate_left(1);
            let passed = client.pass_one(server);
            client.end.journal.news |= passed;
            idle_turns = if passed { 0 } else { idle_turns + 1 };
        }
    }

    pub(super) fn server_stats(&self, id: Id) -> Stats {
        let server = &self.servers[&id];
        let links = server.clients.iter().filter_map(|client| self.clients[client].link.as_ref());
        Stats {
            buffered_bytes: server.inbox.bytes,
            peers: links
                .map(|link| PeerStats::new(link.peers.1, CLIENT_ADDRESS, link.messages))
                .collect(),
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

    pub(super) fn shut_all(&mut self, context: Id) {
        let clients = self.clients.iter().filter(|(_, client)| client.end.context == context);
        Vec::from_iter(clients.map(|(&id, _)| id)).into_iter().for_each(|id| self.shut_client(id));
        let servers = self.servers.iter().filter(|(_, server)| server.end.context == context);
        Vec::from_iter(servers.map(|(&id, _)| id)).into_iter().for_each(|id| self.shut_server(id));
    }

    pub(super) fn shut_client(&mut self, id: Id) {
        let end = &mut entry(&mut self.clients, id).end;
        end.is_open = false;
        let port = end.address.port();
        if self.unlink(id) {
            // Its seat may be what another client was refused for.
            self.introduce_all(port);
        }
    }

    pub(super) fn shut_server(&mut self, id: Id) {
        let server = entry(&mut self.servers, id);
        server.end.is_open = false;
        for client in server.clients.clone() {
            self.unlink(client);
        }
    }

    fn listener(&self, port: u16) -> Option<Id> {
        let mut open = self.servers.iter().filter(|(_, server)| server.end.is_open);
        open.find(|(_, server)| server.end.address.port() == port).map(|(&id, _)| id)
    }

    fn introduce_all(&mut self, port: u16) {
        let waiting = self.clients.iter().filter(|(_, Client { end, link, .. })| {
            end.is_open && link.is_none() && end.address.port() == port
        });
        Vec::from_iter(waiting.map(|(&id, _)| id))
            .into_iter()
            .for_each(|id| self.introduce(id, port));
    }

    fn introduce(&mut self, client_id: Id, port: u16) {
        let listener = self.listener(port);
        let Client { end: client, link, .. } = entry(&mut self.clients, client_id);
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
            client.journal.up(client.address, None),
            server.journal.up(CLIENT_ADDRESS, Some(client.handshake.clone())),
        );
        *link = Some(Link { server: server_id, peers, messages: 0 });
        clients.push_back(client_id);
        self.refill(server_id);
    }

    fn unlink(&mut self, id: Id) -> bool {
        let client = entry(&mut self.clients, id);
        let Some(link) = client.link.take() else { return false };
        let server = entry(&mut self.servers, link.server);
        server.clients.retain(|&other| other != id);
        client.end.journal.down(link.peers.0, Reason::Closed);
        server.end.journal.down(link.peers.1, Reason::Closed);
        true
    }
}
