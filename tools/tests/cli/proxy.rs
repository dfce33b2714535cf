//! `record --forward`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::packets::storm_batch;
use crate::support::{Scratch, closed_port, numbered};

#[test]
fn the_worker_gets_what_the_recording_holds() {
    for protocol in ["native", "storm"] {
        let (scratch, messages) = (Scratch::new(), numbered(20_000));
        let wire = format!("--protocol {protocol} --topology t");
        let (listener, worker) = scratch.serve(&format!("listen 0 {wire}"));
        let (proxy, address) =
            scratch.serve(&format!("record 0 --out r --forward {worker} {wire}"));
        scratch.send(&format!("{address} {wire}"), &messages).ok();
        proxy.stop("INT").ok();
        assert!(listener.stop("INT").ok().messages() == messages);
        assert!(scratch.run("inspect r --messages").ok().messages() == messages);
        assert_eq!(scratch.run("inspect r --json").json()["connections"][0]["protocol"], protocol);
    }
}

#[test]
fn the_workers_refusal_reaches_the_client() {
    let scratch = Scratch::new();
    let (_listener, worker) = scratch.serve("listen 0 --topology ours");
    let (_proxy, address) = scratch.serve(&format!("record 0 --out r --forward {worker}"));
    scratch.send(&address, &numbered(1)).fails(r#"the server runs topology "ours""#);
}

#[test]
fn every_byte_passes_both_ways_even_those_that_cannot_be_recorded() {
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (proxy, address) =
        scratch.serve(&format!("record 0 --out r --forward {}", server.local_addr().unwrap()));
    let request = [storm_batch(&numbered(2)), b"\xf0\x0d and more".into()].concat();
    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(&request).unwrap();
    client.shutdown(Shutdown::Write).unwrap();

    let (mut accepted, _) = server.accept().unwrap();
    let (mut heard, mut answer) = (Vec::new(), Vec::new());
    accepted.read_to_end(&mut heard).unwrap();
    accepted.write_all(b"\x00answer").unwrap();
    drop(accepted);
    client.read_to_end(&mut answer).unwrap();
    assert_eq!((heard, &answer[..]), (request, &b"\x00answer"[..]));

    proxy.stop("TERM").fails("at offset 32: the peer speaks another protocol");
    assert_eq!(scratch.run("inspect r --messages").ok().messages(), numbered(2));
}

#[test]
fn a_count_ends_the_proxy() {
    let scratch = Scratch::new();
    let (_listener, worker) = scratch.serve("listen 0");
    let (proxy, address) = scratch.serve(&format!("record 0 --out r --forward {worker} --count 5"));
    scratch.send(&address, &numbered(9));
    proxy.finish().ok();
    assert_eq!(scratch.run("inspect r --messages").ok().messages(), numbered(5));
}

#[test]
fn an_absent_worker_is_waited_for_and_then_an_error() {
    let (scratch, (_socket, port)) = (Scratch::new(), closed_port());
    let (proxy, address) =
        scratch.serve(&format!("record 0 --out r --forward {port} --connect-timeout 0.3"));
    proxy.signal("STOP");
    TcpStream::connect(address).unwrap().write_all(&storm_batch(&numbered(7))).unwrap();
    proxy.stop("CONT").fails("waiting up to 300ms").fails("7 messages unsent");
    scratch
        .run(&format!("record {port} --out loop --forward {port}"))
        .fails("the proxy's own address");
}
