//! Stands between clients and a server on loopback, and can hold back the server's answers.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::thread;

pub(crate) struct Proxy {
    pub(crate) address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    gate: RwLock<()>,
    connections: AtomicUsize,
    request_bytes: AtomicUsize,
}

impl Proxy {
    /// Its threads end with the test process.
    pub(crate) fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, shared) = (listener.local_addr().unwrap().to_string(), Arc::default());
        let proxy = Self { address, shared: Arc::clone(&shared) };
        thread::spawn(move || {
            for client in listener.incoming() {
                shared.connections.fetch_add(1, Ordering::Relaxed);
                let (client, server) = (client.unwrap(), TcpStream::connect(&server).unwrap());
                let (up, down) = (Arc::clone(&shared), Arc::clone(&shared));
                pump(&client, &server, move |len| {
                    _ = up.request_bytes.fetch_add(len, Ordering::Relaxed)
                });
                pump(&server, &client, move |_| drop(down.gate.read()));
            }
        });
        proxy
    }

    pub(crate) fn hold_answers(&self) -> RwLockWriteGuard<'_, ()> {
        self.shared.gate.write().unwrap()
    }

    pub(crate) fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }

    pub(crate) fn request_bytes(&self) -> usize {
        self.shared.request_bytes.load(Ordering::Relaxed)
    }
}

fn pump(from: &TcpStream, to: &TcpStream, before_writing: impl Fn(usize) + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            before_writing(len);
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
