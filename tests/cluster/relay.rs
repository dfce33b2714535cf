//! A TCP relay that a test can break, or lead elsewhere.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub(crate) struct Relay {
    pub(crate) address: String,
    route: Arc<Mutex<Route>>,
    bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Route {
    target: Option<String>,
    sockets: Vec<TcpStream>,
}

impl Relay {
    pub(crate) fn to(target: &str) -> Self {
        Self::breaking_at(target, &[])
    }

    /// Whenever its count of bytes passes one of `cuts`, it swallows what it has just read and hangs up.
    pub(crate) fn breaking_at(target: &str, cuts: &[usize]) -> Self {
        let cuts = cuts.to_vec();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            route: Arc::default(),
            bytes: Arc::default(),
        };
        relay.lead_to(target);
        let (route, bytes) = (Arc::clone(&relay.route), Arc::clone(&relay.bytes));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut route = route.lock().unwrap();
                if let Some(Ok(server)) = route.target.as_ref().map(TcpStream::connect) {
                    forward(&client, &server, &bytes, cuts.clone());
                    forward(&server, &client, &Arc::default(), Vec::new());
                    route.sockets.extend([client, server]);
                }
            }
        });
        relay
    }

    /// Only new connections go there.
    pub(crate) fn lead_to(&self, target: &str) {
        self.route.lock().unwrap().target = Some(target.into());
    }

    /// What it has read from its clients.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::SeqCst)
    }

    pub(crate) fn cut(&self) {
        let Route { sockets, .. } = std::mem::take(&mut *self.route.lock().unwrap());
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

fn forward(from: &TcpStream, to: &TcpStream, bytes: &Arc<AtomicUsize>, cuts: Vec<usize>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let bytes = Arc::clone(bytes);
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        let mut copy = || -> io::Result<()> {
            while let len @ 1.. = from.read(&mut buffer)? {
                let before = bytes.fetch_add(len, Ordering::SeqCst);
                if cuts.iter().any(|cut| (before..before + len).contains(cut)) {
                    return from.shutdown(Shutdown::Both);
                }
                to.write_all(&buffer[..len])?;
            }
            Ok(())
        };
        copy().and(to.shutdown(Shutdown::Write))
    });
}
