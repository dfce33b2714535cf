//! A TCP relay that a test can break, or lead elsewhere.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub(crate) struct Relay {
    pub(crate) address: String,
    route: Arc<Mutex<Route>>,
}

#[derive(Default)]
struct Route {
    target: Option<String>,
    sockets: Vec<TcpStream>,
}

impl Relay {
    pub(crate) fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), route: Arc::default() };
        relay.lead_to(target);
        let route = Arc::clone(&relay.route);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut route = route.lock().unwrap();
                if let Some(Ok(server)) = route.target.as_ref().map(TcpStream::connect) {
                    forward(&client, &server);
                    forward(&server, &client);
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

    pub(crate) fn cut(&self) {
        let Route { sockets, .. } = std::mem::take(&mut *self.route.lock().unwrap());
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
}
