//! A circuit through another host. Two clocks never agree well enough, so messages come back.
//!
//! Links are one-way. A client's first message names the port on which it listens, and the server
//! connects to that port at the client's address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use microburst::transport::{Batch, Event, IConnection, IContext, PeerId, TcpContext};

use super::Args;
use super::ends::{Inlet, Outlet};
use super::trial::Circuit;
use crate::console::say;
use crate::net::{Address, Wait, is_final};
use crate::signal::{self, POLL_INTERVAL};

const REPLY_PORT_TASK: u32 = 0;

fn listen(address: SocketAddr, args: &Args) -> Result<(Box<dyn IConnection>, SocketAddr)> {
    let mut config = args.wire.config()?;
    config.interface = address.ip();
    let inbound = TcpContext::new(config)?.bind(&args.handshake(), address.port())?;
    let bound = inbound.local_addr().context("the listener has no address")?;
    Ok((inbound, bound))
}

fn connect(address: SocketAddr, args: &Args) -> Result<Box<dyn IConnection>> {
    let mut context = TcpContext::new(args.wire.config()?)?;
    Ok(context.connect(&args.handshake(), &address.ip().to_string(), address.port())?)
}

pub(super) fn circuit(server: &Address, args: &Args) -> Result<Circuit<impl Outlet, impl Inlet>> {
    let address = server.resolve()?;
    let (mut inbound, reply_to) = listen((interface_towards(address)?, 0).into(), args)?;
    let mut outbound = connect(address, args)?;
    outbound.send(REPLY_PORT_TASK, &reply_to.port().to_le_bytes())?;
    let mut wait = Wait::begin(args.patience);
    while inbound.recv_timeout(POLL_INTERVAL)?.is_none() {
        let stats = outbound.stats();
        match stats.last_failure.filter(|_| stats.peers.is_empty()) {
            Some(reason) if is_final(&reason) => {
                bail!("{server} refuses the connection: {reason}")
            }
            Some(reason) => wait.go_on(server, reason)?,
            None => wait.go_on(server, format_args!("it has to connect back to {reply_to}"))?,
        }
    }
    wait.end(server);
    if let Some(peer) = outbound.stats().peers.first().filter(|_| args.wire.wants_shared_memory()) {
        say!("{server} is reached by {}", peer.medium);
    }
    Ok(Circuit { inlet: (inbound, Batch::new()), outlet: outbound })
}

/// Connecting a UDP socket picks a route, and sends nothing.
fn interface_towards(peer: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer).with_context(|| format!("no route to {peer}"))?;
    Ok(socket.local_addr()?.ip())
}

struct Client {
    address: SocketAddr,
    replies: Option<Box<dyn IConnection>>,
}

pub(super) fn serve(address: &Address, args: &Args) -> Result<()> {
    signal::catch()?;
    signal::limit_farewell();
    let (mut inbound, bound) = listen(address.resolve()?, args)?;
    say!("listening on {bound}");
    let (mut clients, mut batch) = (HashMap::<PeerId, Client>::new(), Batch::new());
    while !signal::stop_requested() {
        inbound.recv_batch(&mut batch, POLL_INTERVAL)?;
        while let Some(event) = inbound.next_event() {
            match event {
                Event::Up { peer, address, .. } => {
                    drop(clients.insert(peer, Client { address, replies: None }))
                }
                Event::Down { peer, .. } => {
                    clients.remove(&peer).into_iter().for_each(Client::hang_up)
                }
                Event::Refused { address, reason } => say!("refused client {address}: {reason}"),
                _ => {}
            }
        }
        for message in batch.iter() {
            let Some(client) = clients.get_mut(&message.peer) else { continue };
            if let Err(error) = client.echo(message.task, message.payload, args) {
                say!("client {}: {error:#}", client.address);
                clients.remove(&message.peer).into_iter().for_each(Client::hang_up);
            }
        }
        for replies in clients.values_mut().filter_map(|client| client.replies.as_mut()) {
            replies.try_flush()?;
        }
    }
    Ok(())
}

impl Client {
    fn echo(&mut self, task: u32, payload: &[u8], args: &Args) -> Result<()> {
        let replies = match (&mut self.replies, task, payload) {
            (Some(replies), ..) => replies,
            (none, REPLY_PORT_TASK, &[low, high]) => none.insert(connect(
                (self.address.ip(), u16::from_le_bytes([low, high])).into(),
                args,
            )?),
            _ => bail!("it is not `microburst bench`"),
        };
        replies.put(payload)
    }

    fn hang_up(self) {
        self.replies.into_iter().for_each(|mut replies| drop(replies.close(Duration::ZERO)));
    }
}
