//! Two workers of a topology, over mutual TLS.

use std::net::SocketAddr;
use std::time::Duration;

use microburst::prelude::*;
use microburst::transport::{self, Tls};
use microburst::{Cluster, Report, RunError};
use socket2::{Domain, Socket, Type};

/// A certificate that is its own authority, so only its holders trust each other.
fn new_credentials() -> Tls {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    Tls::from_pem(certificate.as_bytes(), certificate.as_bytes(), key.as_bytes()).unwrap()
}

/// Keeps a loopback port for a worker: bound, but not listening.
fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket
}

/// Feeds numbers to worker 0, has worker 1 square them, and returns what worker 0 got back.
fn squares(credentials: [Tls; 2], patience: Duration) -> (Vec<u64>, Result<Report, RunError>) {
    let ports = [reserve_port(), reserve_port()];
    let addresses = ports.each_ref().map(|port| port.local_addr().unwrap().as_socket().unwrap());
    let [(feed, output, first), (_, _, _second)] = [0, 1].map(|worker| {
        let mut topology = TopologyBuilder::new("squares");
        let (feed, numbers) = topology.feed::<u64>("numbers", 1000);
        let numbers = numbers.output();
        let square = |n: Input<u64>, out: &mut Emitter<u64>| Ok(out.emit(*n * *n)?);
        let squares = topology.bolt_fn("square", 1, square).shuffle_grouping(&numbers).output();
        let output = topology.output("results", &squares, 1000);

        let mut settings = transport::Config::default();
        settings.tls = Some(credentials[worker].clone());
        let cluster = Cluster::new(worker, addresses).transport(settings).peer_timeout(patience);
        let config = Config::default().pin(false).place_on_workers("square", [1]).cluster(cluster);
        (feed, output, topology.build().unwrap().start(config).unwrap())
    });
    // A run that has already failed takes no more.
    let _ = (0..1000).try_for_each(|number| feed.send(number));
    feed.close();
    let outcome = first.wait();
    (output.try_iter().collect(), outcome)
}

#[test]
fn workers_with_trusted_certificates_run_a_topology() {
    let credentials = new_credentials();
    let (results, outcome) = squares([credentials.clone(), credentials], Duration::from_secs(60));
    assert!(outcome.unwrap().is_complete());
    assert!(results.into_iter().eq((0..1000).map(|number| number * number)));
}

#[test]
fn a_worker_with_another_certificate_is_refused_by_name() {
    let (results, outcome) =
        squares([new_credentials(), new_credentials()], Duration::from_secs(3));
    let error = outcome.unwrap_err().to_string();
    assert!(results.is_empty() && error.contains("TLS failed"), "{error}");
}
