//! A link between a client and a server that a test can cut or silence.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::Port;

pub(crate) struct Proxy {
    pub(crate) port: Port,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
    stopped: Arc<AtomicBool>,
}

struct Link {
    sockets: [TcpStream; 2],
    silenced: AtomicBool,
}

impl Proxy {
    pub(crate) fn to(server: SocketAddr) -> Self {
        let proxy = Self { port: Port::new(), links: Arc::default(), stopped: Arc::default() };
        let listener = TcpListener::bind(proxy.port.address()).unwrap();
        let (links, stopped) = (proxy.links.clone(), proxy.stopped.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(server) else { continue };
                let link = Arc::new(Link { sockets: [client, server], silenced: false.into() });
                links.lock().unwrap().push(link.clone());
                for from in 0..2 {
                    let link = link.clone();
                    thread::spawn(move || link.forward(from));
                }
            }
        });
        proxy
    }

    /// Closes the present connections. Later ones work.
    pub(crate) fn cut(&self) {
        self.links.lock().unwrap().drain(..).for_each(|link| link.close());
    }

    /// Stops forwarding on the present connections, and leaves them open, as a loss of power does.
    pub(crate) fn silence(&self) {
        self.links.lock().unwrap().iter().for_each(|link| link.silenced.store(true, SeqCst));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        self.port.write(b"");
        self.cut();
    }
}

impl Link {
    fn forward(&self, from: usize) {
        let (mut source, mut sink) = (&self.sockets[from], &self.sockets[1 - from]);
        let mut buffer = vec![0; 16 << 10];
        while let Ok(len @ 1..) = source.read(&mut buffer) {
            if self.silenced.load(SeqCst) || sink.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        if !self.silenced.load(SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}
